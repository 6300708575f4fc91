//! The two allocators: a slab for records, and mimalloc for everything else.

mod exemption;
mod general;
mod huge_pages;
mod prefetch;
pub mod slab;

use std::time::Duration;

pub use exemption::{ExemptBuffer, Exemption};
pub use general::free_spare_blocks;
pub use prefetch::{prefetch, prefetch_range};

/// A free page that is not wanted again within one or two of these goes back to the system.
const RETURN_PERIOD: Duration = Duration::from_millis(250);

/// The bytes that have been allocated and not freed.
pub fn used() -> usize {
    general::used() + slab::used()
}

/// The bytes in use that are not exempt.
#[derive(Clone, Copy)]
pub struct Liable {
    pub in_small_blocks: usize,
    /// Nearly all of these are buffers.
    pub in_large_blocks: usize,
}

#[inline]
pub fn liable() -> Liable {
    let ([exempt_small, exempt_large], large) = (exemption::totals(), general::in_large_blocks());
    Liable {
        in_small_blocks: used().saturating_sub(large + exempt_small),
        in_large_blocks: large.saturating_sub(exempt_large),
    }
}

/// Lets go of the free memory that this thread keeps at hand. For threads that free much, and then rest.
pub fn tidy_thread() {
    slab::flush_cache();
    general::collect(false);
}

/// Gives all free pages back to the system now.
pub fn purge() {
    slab::flush_cache();
    slab::return_pages(true);
    general::collect(true);
}

/// Takes a thread for good.
pub fn return_free_pages() -> ! {
    huge_pages::hold_off();
    general::return_pages_promptly();
    let mut advice = huge_pages::ArenaAdvice::default();
    loop {
        advice.review(general::used(), general::in_large_blocks());
        std::thread::sleep(RETURN_PERIOD);
        slab::return_pages(false);
        general::collect(false);
    }
}
