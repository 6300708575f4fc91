//! The global allocator: mimalloc, with a count of the bytes in use.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering};

use mimalloc::MiMalloc;

/// A thread adds to the shared total only once it is this far out, so that allocating writes no shared cache line.
const MAX_DRIFT: usize = 16 * 1024;
/// Blocks whose size is a multiple of this, up to `SPARE_SIZES` times, are kept for reuse.
const GRAIN: usize = 16;
const SPARE_SIZES: usize = 32;
/// Nearly all blocks longer than this are buffers.
pub(super) const LARGE_BLOCK: usize = 64 * 1024;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static TOTAL: AtomicIsize = AtomicIsize::new(0);
static IN_LARGE_BLOCKS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static LOCAL: ThreadHeap = const { ThreadHeap { drift: Cell::new(0), spare: [const { Cell::new(ptr::null_mut()) }; _] } };
}

struct ThreadHeap {
    drift: Cell<isize>,
    /// The block of each size that was freed last. It is still in the cache, which mimalloc's next one seldom is.
    spare: [Cell<*mut u8>; SPARE_SIZES],
}

impl ThreadHeap {
    #[inline]
    fn count(&self, change: isize) {
        self.drift.set(self.drift.get() + change);
        if self.drift.get().unsigned_abs() > MAX_DRIFT {
            TOTAL.fetch_add(self.drift.take(), Ordering::Relaxed);
        }
    }

    fn free_spares(&self) {
        for (block, grains) in self.spare.iter().zip(1..).filter(|(block, _)| !block.get().is_null()) {
            // SAFETY: the block was allocated with this layout, and has been freed by its owner.
            unsafe { MiMalloc.dealloc(block.take(), Layout::from_size_align_unchecked(grains * GRAIN, 8)) }
        }
    }
}

impl Drop for ThreadHeap {
    fn drop(&mut self) {
        TOTAL.fetch_add(self.drift.get(), Ordering::Relaxed);
        self.free_spares();
    }
}

/// Frees the blocks that this thread keeps for reuse.
pub fn free_spare_blocks() {
    LOCAL.with(ThreadHeap::free_spares);
}

pub fn used() -> usize {
    (TOTAL.load(Ordering::Relaxed) + LOCAL.with(|local| local.drift.get())).max(0) as usize
}

/// The part of the memory in use that is in large blocks.
pub fn in_large_blocks() -> usize {
    IN_LARGE_BLOCKS.load(Ordering::Relaxed)
}

/// Takes back what other threads have freed for this one, and gives free pages to the system: all, or those long idle.
pub fn collect(all: bool) {
    // It does nothing on a thread that has never allocated.
    drop(std::hint::black_box(Box::new(0u8)));
    mimalloc::collect(all);
}

/// By default mimalloc keeps free pages for four seconds, and for good unless they make up a whole huge page.
pub fn return_pages_promptly() {
    // Milliseconds, which it multiplies by four.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 50);
    // KiB.
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_min_size, 64);
}

/// Notes that a block of `new` bytes has taken the place of one of `old` bytes. Either may be none.
#[inline]
fn count(old: usize, new: usize) {
    let change = new as isize - old as isize;
    if LOCAL.try_with(|local| local.count(change)).is_err() {
        TOTAL.fetch_add(change, Ordering::Relaxed);
    }
    if new > LARGE_BLOCK {
        IN_LARGE_BLOCKS.fetch_add(new, Ordering::Relaxed);
    }
    if old > LARGE_BLOCK {
        IN_LARGE_BLOCKS.fetch_sub(old, Ordering::Relaxed);
    }
}

/// Swaps `block`, which may be null, for this thread's spare one of the layout, which may be too.
#[inline]
fn swap_spare(layout: Layout, block: *mut u8) -> *mut u8 {
    if layout.align() != 8 || !layout.size().is_multiple_of(GRAIN) || layout.size() > SPARE_SIZES * GRAIN {
        return block;
    }
    LOCAL.try_with(|local| local.spare[layout.size() / GRAIN - 1].replace(block)).unwrap_or(block)
}

struct Counting;

// SAFETY: every block comes from mimalloc, and is reused only for the layout that it was freed with.
unsafe impl GlobalAlloc for Counting {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        let spare = swap_spare(layout, ptr::null_mut());
        // SAFETY: the caller upholds the same contract.
        if spare.is_null() { unsafe { MiMalloc.alloc(layout) } } else { spare }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        // SAFETY: the caller upholds the same contract.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(layout.size(), 0);
        let block = swap_spare(layout, block);
        if !block.is_null() {
            // SAFETY: the caller upholds the same contract, or did for the block that was spare.
            unsafe { MiMalloc.dealloc(block, layout) }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(layout.size(), new_size);
        // SAFETY: the caller upholds the same contract.
        unsafe { MiMalloc.realloc(block, layout, new_size) }
    }
}
