//! A small set of integers, sorted.
//!
//! ```text
//! width (1 byte: 2, 4 or 8) | integers of that width, little-endian
//! ```
//!
//! Its record's count is 0, which tells it from a packed set of strings.

use crate::store::packed::{self, Buffer};

pub const MAX_INTEGERS: usize = 512;

#[inline]
pub fn width_of(value: i64) -> usize {
    match value {
        -0x8000..0x8000 => 2,
        -0x8000_0000..0x8000_0000 => 4,
        _ => 8,
    }
}

/// Fills `out`, which is as long as the set is wide.
#[inline]
pub fn write(out: &mut [u8], value: i64) {
    out.copy_from_slice(&value.to_le_bytes()[..out.len()]);
}

pub fn encode(sorted: &[i64]) -> Buffer {
    let width = sorted.first().into_iter().chain(sorted.last()).map(|value| width_of(*value)).max().unwrap_or(2);
    let mut buffer = Buffer::from_slice(&[width as u8]);
    let rooms = packed::grow(&mut buffer, width * sorted.len()).chunks_exact_mut(width);
    rooms.zip(sorted).for_each(|(room, value)| write(room, *value));
    buffer
}

#[derive(Clone, Copy)]
pub enum Integers<'a> {
    Narrow(&'a [[u8; 2]]),
    Medium(&'a [[u8; 4]]),
    Wide(&'a [[u8; 8]]),
}

impl<'a> Integers<'a> {
    pub const EMPTY: Self = Self::Narrow(&[]);

    #[inline]
    pub fn read(bytes: &'a [u8]) -> Self {
        match bytes {
            [2, rest @ ..] => Self::Narrow(rest.as_chunks().0),
            [4, rest @ ..] => Self::Medium(rest.as_chunks().0),
            [_, rest @ ..] | rest => Self::Wide(rest.as_chunks().0),
        }
    }

    #[inline]
    pub fn width(self) -> usize {
        match self {
            Self::Narrow(_) => 2,
            Self::Medium(_) => 4,
            Self::Wide(_) => 8,
        }
    }

    #[inline]
    pub fn len(self) -> usize {
        match self {
            Self::Narrow(values) => values.len(),
            Self::Medium(values) => values.len(),
            Self::Wide(values) => values.len(),
        }
    }

    /// Where in the record's value the integer with this index starts.
    #[inline]
    pub fn offset(self, index: usize) -> usize {
        1 + index * self.width()
    }

    #[inline]
    pub fn get(self, index: usize) -> i64 {
        match self {
            Self::Narrow(values) => i16::from_le_bytes(values[index]).into(),
            Self::Medium(values) => i32::from_le_bytes(values[index]).into(),
            Self::Wide(values) => i64::from_le_bytes(values[index]),
        }
    }

    #[inline]
    pub fn search(self, value: i64) -> Result<usize, usize> {
        match self {
            Self::Narrow(values) => values.binary_search_by_key(&value, |bytes| i16::from_le_bytes(*bytes).into()),
            Self::Medium(values) => values.binary_search_by_key(&value, |bytes| i32::from_le_bytes(*bytes).into()),
            Self::Wide(values) => values.binary_search_by_key(&value, |bytes| i64::from_le_bytes(*bytes)),
        }
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = i64> {
        (0..self.len()).map(move |index| self.get(index))
    }
}
