//! The allocator, which counts the bytes in use for `maxmemory` and `INFO`, and hints for the processor's cache.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::time::Duration;

use mimalloc::MiMalloc;

/// A thread adds to the shared total only once it is this far out, so that allocating writes no shared cache line.
const MAX_DRIFT: usize = 16 * 1024;
/// Blocks whose size is a multiple of this, up to `SPARE_SIZES` times, are kept for reuse: most records.
const GRAIN: usize = 16;
const SPARE_SIZES: usize = 32;
const RETURN_PERIOD: Duration = Duration::from_secs(1);

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static TOTAL: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static LOCAL: Local = const { Local { drift: Cell::new(0), spare: [const { Cell::new(ptr::null_mut()) }; _] } };
}

struct Local {
    drift: Cell<isize>,
    /// The block of each size that was freed last. It is still in the cache, which mimalloc's next one seldom is.
    spare: [Cell<*mut u8>; SPARE_SIZES],
}

impl Local {
    #[inline]
    fn count(&self, change: isize) {
        self.drift.set(self.drift.get() + change);
        if self.drift.get().unsigned_abs() > MAX_DRIFT {
            TOTAL.fetch_add(self.drift.take(), Ordering::Relaxed);
        }
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        TOTAL.fetch_add(self.drift.get(), Ordering::Relaxed);
        for (block, grains) in self.spare.iter().zip(1..).filter(|(block, _)| !block.get().is_null()) {
            // SAFETY: the block was allocated with this layout, and has been freed by its owner.
            unsafe { MiMalloc.dealloc(block.get(), Layout::from_size_align_unchecked(grains * GRAIN, 8)) }
        }
    }
}

/// The bytes that have been allocated and not freed.
pub fn used() -> usize {
    (TOTAL.load(Ordering::Relaxed) + LOCAL.with(|local| local.drift.get())).max(0) as usize
}

/// Takes a thread for good. Mimalloc returns free pages to the system only in passing, so an idle server never would.
pub fn return_free_pages() -> ! {
    unsafe extern "C" {
        // SAFETY: this is mimalloc's declaration, and any thread may call it at any time.
        safe fn mi_collect(force: bool);
    }
    // It does nothing on a thread that has never allocated.
    drop(std::hint::black_box(Box::new(0u8)));
    loop {
        std::thread::sleep(RETURN_PERIOD);
        mi_collect(false);
    }
}

/// Starts loading the cache line at an address, which need not be valid.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch is a hint, and is harmless at any address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(ptr::without_provenance(address)) }
    }
}

#[inline(always)]
pub fn prefetch_range(addresses: Range<usize>) {
    const LINE: usize = 64;
    (addresses.start / LINE..addresses.end.div_ceil(LINE)).for_each(|line| prefetch(line * LINE));
}

#[inline]
fn count(change: isize) {
    if LOCAL.try_with(|local| local.count(change)).is_err() {
        TOTAL.fetch_add(change, Ordering::Relaxed);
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
        count(layout.size() as isize);
        let spare = swap_spare(layout, ptr::null_mut());
        // SAFETY: the caller upholds the same contract.
        if spare.is_null() { unsafe { MiMalloc.alloc(layout) } } else { spare }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller upholds the same contract.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        let block = swap_spare(layout, block);
        if !block.is_null() {
            // SAFETY: the caller upholds the same contract, or did for the block that was spare.
            unsafe { MiMalloc.dealloc(block, layout) }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(new_size as isize - layout.size() as isize);
        // SAFETY: the caller upholds the same contract.
        unsafe { MiMalloc.realloc(block, layout, new_size) }
    }
}
