//! Memory that `maxmemory` leaves out, because it waits for a replica or a client and evicting keys would not free it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

use super::general::LARGE_BLOCK;

/// In small blocks, and in large ones.
static EXEMPT: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; _];

/// Keep it beside the memory that it stands for, so that the two go together.
#[derive(Default)]
pub struct Exemption([usize; 2]);

impl Exemption {
    /// From now on it stands for one buffer of this capacity, and so many more bytes in small blocks.
    #[inline]
    pub fn cover(&mut self, capacity: usize, scattered: usize) {
        let new = if capacity > LARGE_BLOCK { [scattered, capacity] } else { [scattered + capacity, 0] };
        for ((total, old), new) in EXEMPT.iter().zip(&mut self.0).zip(new) {
            if *old != new {
                total.fetch_add(new.wrapping_sub(std::mem::replace(old, new)), Relaxed);
            }
        }
    }
}

impl Drop for Exemption {
    #[inline]
    fn drop(&mut self) {
        self.cover(0, 0);
    }
}

/// The exempt bytes in small blocks, and in large ones.
#[inline]
pub(super) fn totals() -> [usize; 2] {
    EXEMPT.each_ref().map(|total| total.load(Relaxed))
}

/// A buffer that is exempt as a whole, spare room included.
#[derive(Default)]
pub struct ExemptBuffer {
    bytes: Vec<u8>,
    exemption: Exemption,
}

impl ExemptBuffer {
    /// `beside` is the bytes in small blocks that are held for as long as it is.
    pub fn new(bytes: Vec<u8>, beside: usize) -> Self {
        let mut exemption = Exemption::default();
        exemption.cover(bytes.capacity(), beside);
        Self { bytes, exemption }
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.exemption.cover(self.bytes.capacity(), 0);
    }

    pub fn into_vec(self) -> Vec<u8> {
        self.bytes
    }

    /// It stays exempt until the last slice of it has gone.
    pub fn share(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for ExemptBuffer {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
