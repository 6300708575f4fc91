//! The id of a stream entry.

use std::ops::Deref;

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
        let mut text = IdText { bytes: [b'-'; 41], len: 0 };
        for number in [self.ms, self.seq] {
            let (mut digits, start) = (itoa::Buffer::new(), text.len + usize::from(text.len > 0));
            let digits = digits.format(number).as_bytes();
            text.len = start + digits.len();
            text.bytes[start..text.len].copy_from_slice(digits);
        }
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
