//! Hints for the processor's cache.
#![allow(unsafe_code)]

use std::ops::Range;

/// Starts loading the cache line at an address, which need not be valid.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch is a hint, and is harmless at any address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address)) }
    }
}

#[inline(always)]
pub fn prefetch_range(addresses: Range<usize>) {
    const LINE: usize = 64;
    (addresses.start / LINE..addresses.end.div_ceil(LINE)).for_each(|line| prefetch(line * LINE));
}
