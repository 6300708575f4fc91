//! The id of a stream entry.

use std::ops::Deref;

use crate::text::{NumberText, copy_bytes};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId {
    pub ms: u64,
    pub seq: u64,
}

impl StreamId {
    pub const MIN: Self = Self::new(0, 0);
    pub const MAX: Self = Self::new(u64::MAX, u64::MAX);

    pub const fn new(ms: u64, seq: u64) -> Self {
        Self { ms, seq }
    }

    /// A number that orders as the id does.
    #[inline]
    pub fn to_bits(self) -> u128 {
        u128::from(self.ms) << 64 | u128::from(self.seq)
    }

    #[inline]
    pub fn from_bits(bits: u128) -> Self {
        Self::new((bits >> 64) as u64, bits as u64)
    }

    #[inline]
    pub fn next(self) -> Option<Self> {
        self.to_bits().checked_add(1).map(Self::from_bits)
    }

    pub fn previous(self) -> Option<Self> {
        self.to_bits().checked_sub(1).map(Self::from_bits)
    }

    #[inline]
    pub fn text(self) -> IdText {
        let (ms, seq) = (NumberText::integer(self.ms), NumberText::integer(self.seq));
        let mut text = IdText { bytes: [b'-'; 41], len: ms.len() + 1 + seq.len() };
        copy_bytes(&mut text.bytes[..ms.len()], &ms);
        copy_bytes(&mut text.bytes[ms.len() + 1..text.len], &seq);
        text
    }
}

/// An id as `ms-seq`, held on the stack.
pub struct IdText {
    bytes: [u8; 41],
    len: usize,
}

impl Deref for IdText {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}
