//! Where huge pages are worth their memory.
//!
//! Huge pages speed up lookups in much data, but mimalloc starts one for each kind of buffer, which would add some
//! megabytes to any server. So the process takes no new ones between its start and the time when it has grown.
//! And the kernel makes a huge page wherever a small one is in use, which would bring back memory that was returned.
#![allow(unsafe_code)]

use std::ops::Range;

use parking_lot::Mutex;
use rustix::mm::{self, Advice};
use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};

/// From so many bytes of one kind on, huge pages waste little.
pub(super) const WORTHWHILE: usize = 16 << 20;
/// Where mimalloc asks for its arenas. The kernel puts nothing there of its own accord.
const ARENA_ADDRESSES: Range<usize> = 2 << 40..30 << 40;

#[derive(PartialEq)]
enum HeapStage {
    Starting,
    HeldOff,
    Grown,
}

static STAGE: Mutex<HeapStage> = Mutex::new(HeapStage::Starting);

/// What was allocated at the start, and is used all the time, keeps its huge pages.
pub(super) fn hold_off() {
    let mut stage = STAGE.lock();
    // If whoever started the process has turned them off, they stay off.
    if *stage == HeapStage::Starting && transparent_huge_pages_are_disabled() == Ok(false) {
        let _ = disable_transparent_huge_pages(true);
        *stage = HeapStage::HeldOff;
    }
}

pub(super) fn allow() {
    if std::mem::replace(&mut *STAGE.lock(), HeapStage::Grown) == HeapStage::HeldOff {
        let _ = disable_transparent_huge_pages(false);
    }
}

/// A refusal costs only speed or memory. So do gaps in the range, which are passed over.
pub(super) fn advise(addresses: Range<usize>, is_huge: bool) {
    let advice = if is_huge { Advice::LinuxHugepage } else { Advice::LinuxNoHugepage };
    // SAFETY: neither advice changes what any address holds.
    let _ = unsafe { mm::madvise(std::ptr::without_provenance_mut(addresses.start), addresses.len(), advice) };
}

/// Gives the general allocator huge pages only while it holds much, with few holes in it.
#[derive(Default)]
pub(super) struct ArenaAdvice {
    most_in_small_blocks: usize,
    is_huge: Option<bool>,
}

impl ArenaAdvice {
    pub fn review(&mut self, used: usize, in_large_blocks: usize) {
        // Large blocks come and go, and leave whole huge pages free.
        let in_small_blocks = used.saturating_sub(in_large_blocks);
        self.most_in_small_blocks = self.most_in_small_blocks.max(in_small_blocks);
        let holes = self.most_in_small_blocks - in_small_blocks;
        let is_huge = used >= WORTHWHILE && holes <= used / 4;
        if self.is_huge.replace(is_huge) != Some(is_huge) {
            advise(ARENA_ADDRESSES, is_huge);
        }
        if is_huge {
            allow();
        }
    }
}
