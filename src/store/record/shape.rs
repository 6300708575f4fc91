//! The arithmetic of a record's layout.

use super::{FULL_WORD_LEN, HEADER_LEN, LONG, Lengths, Outside, SHORT_WORD_LEN};

/// From a value of this length on, a key has room for a deadline, so that giving it one copies little.
const ALWAYS_WORDED: usize = 512;

/// Where the parts of a record lie.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub word_len: usize,
    pub is_long: bool,
    pub key_len: usize,
    pub value_len: usize,
}

impl Shape {
    #[inline(always)]
    pub fn fitting(word: u64, key_len: usize, value_len: usize) -> Self {
        let word_len = match word >> (8 * SHORT_WORD_LEN) {
            0 if word == 0 && (value_len < ALWAYS_WORDED || key_len == 0) => 0,
            0 => SHORT_WORD_LEN,
            _ => FULL_WORD_LEN,
        };
        Self { word_len, is_long: key_len >= LONG.into() || value_len > u16::MAX.into(), key_len, value_len }
    }

    #[inline(always)]
    pub fn key_start(self) -> usize {
        HEADER_LEN + self.word_len + if self.is_long { size_of::<Lengths>() } else { 0 }
    }

    #[inline(always)]
    pub fn value_start(self) -> usize {
        self.key_start() + self.key_len
    }

    #[inline(always)]
    pub fn outside_start(self) -> usize {
        self.value_start().next_multiple_of(align_of::<Outside>())
    }

    #[inline(always)]
    pub fn len(self, is_large: bool) -> usize {
        if is_large { self.outside_start() + size_of::<Outside>() } else { self.value_start() + self.value_len }
    }
}
