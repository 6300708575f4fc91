//! The allocator, which counts the bytes in use for `maxmemory` and `INFO`.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::time::Duration;

use mimalloc::MiMalloc;

/// A thread adds to the shared total only once it is this far out, so that allocating writes no shared cache line.
const MAX_DRIFT: usize = 16 * 1024;
const RETURN_PERIOD: Duration = Duration::from_secs(1);

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static TOTAL: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static DRIFT: Drift = const { Drift(Cell::new(0)) };
}

struct Drift(Cell<isize>);

impl Drop for Drift {
    fn drop(&mut self) {
        TOTAL.fetch_add(self.0.get(), Ordering::Relaxed);
    }
}

/// The bytes that have been allocated and not freed.
pub fn used() -> usize {
    (TOTAL.load(Ordering::Relaxed) + DRIFT.with(|drift| drift.0.get())).max(0) as usize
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

#[inline]
fn count(change: isize) {
    let overflow = DRIFT.try_with(|Drift(drift)| {
        drift.set(drift.get() + change);
        if drift.get().unsigned_abs() > MAX_DRIFT { drift.take() } else { 0 }
    });
    match overflow.unwrap_or(change) {
        0 => {}
        bytes => drop(TOTAL.fetch_add(bytes, Ordering::Relaxed)),
    }
}

struct Counting;

// SAFETY: every call is passed on to mimalloc unchanged.
unsafe impl GlobalAlloc for Counting {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller upholds the same contract.
        unsafe { MiMalloc.alloc(layout) }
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
        // SAFETY: the caller upholds the same contract.
        unsafe { MiMalloc.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(new_size as isize - layout.size() as isize);
        // SAFETY: the caller upholds the same contract.
        unsafe { MiMalloc.realloc(block, layout, new_size) }
    }
}
