//! Lets a loop over many bytes use the widest vectors that this processor has.
#![allow(unsafe_code)]

/// Runs `work`, compiled for this processor as far as it is inlined: mark it and what it calls `#[inline(always)]`.
#[inline]
pub(super) fn widest<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512bw,avx512vbmi,avx512vpopcntdq,popcnt")]
        fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }

        #[target_feature(enable = "avx2,popcnt")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }

        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
            let has_avx512 = is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512vbmi")
                && is_x86_feature_detected!("avx512vpopcntdq");
            // SAFETY: the processor has the features that each is compiled for.
            return unsafe { if has_avx512 { with_avx512(work) } else { with_avx2(work) } };
        }
    }
    work()
}
