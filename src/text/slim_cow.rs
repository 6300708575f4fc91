//! `Cow<'static, [u8]>` in two words instead of three.
//!
//! Errors use it, so that a command's outcome travels in registers. With a `Cow`, copying outcomes through memory was
//! nearly 2% of the profile of a function that makes a few reads.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::ptr::NonNull;

/// No slice is long enough to need this bit of its length.
const OWNED: usize = 1 << (usize::BITS - 1);

pub struct SlimCow {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it is a `&'static [u8]` or a `Box<[u8]>`.
unsafe impl Send for SlimCow {}
// SAFETY: as above.
unsafe impl Sync for SlimCow {}

impl SlimCow {
    pub const fn borrowed(bytes: &'static [u8]) -> Self {
        Self { start: NonNull::from_ref(bytes).cast(), len: bytes.len() }
    }

    pub fn owned(bytes: Box<[u8]>) -> Self {
        Self { len: bytes.len() | OWNED, start: NonNull::from_mut(Box::leak(bytes)).cast() }
    }

    #[inline]
    fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.start, self.len & !OWNED)
    }
}

impl Deref for SlimCow {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are static, or live until this is dropped.
        unsafe { self.bytes().as_ref() }
    }
}

impl Clone for SlimCow {
    fn clone(&self) -> Self {
        if self.len & OWNED == 0 { Self { ..*self } } else { Self::owned(self[..].into()) }
    }
}

impl PartialEq for SlimCow {
    fn eq(&self, other: &Self) -> bool {
        self[..] == other[..]
    }
}

impl Eq for SlimCow {}

impl Drop for SlimCow {
    #[inline]
    fn drop(&mut self) {
        if self.len & OWNED != 0 {
            // SAFETY: `owned` leaked this box, and nothing else refers to it.
            drop(unsafe { Box::from_raw(self.bytes().as_ptr()) });
        }
    }
}
