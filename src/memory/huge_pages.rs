//! Keeping a small server small.
//!
//! Huge pages speed up lookups in much data, but mimalloc starts one for each kind of buffer, which would add some
//! megabytes to any server. So the process takes no new ones between its start and the time when it has grown.

use parking_lot::Mutex;
use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};

/// From so many bytes of one kind on, huge pages waste little.
pub(super) const WORTHWHILE: usize = 16 << 20;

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
