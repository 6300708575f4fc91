//! A small set of integers, sorted. Each is kept as its distance from a base, in as few bytes as the spread needs.
//!
//! ```text
//! flags, whose low bits are the width less one | the base, as an item after its head | distances, signed
//! ```

use crate::store::packed::{Buffer, Coded, Item, PackingFlags};
use crate::text::first_word;

pub const MAX_INTEGERS: usize = 512;

fn width_of(distance: i64) -> usize {
    (72 - (distance ^ distance >> 63).leading_zeros() as usize) / 8
}

/// Takes at least one.
pub fn encode(sorted: &[i64]) -> Buffer {
    let (low, high) = (sorted[0], sorted[sorted.len() - 1]);
    // Some room is left on both sides, so that a set whose members drift is seldom rebuilt.
    let half = high.abs_diff(low).div_ceil(2);
    let centred = width_of(half.saturating_add(half / 8 + 64).try_into().unwrap_or(i64::MAX));
    let (base, width) = match width_of(low).max(width_of(high)) {
        plain if (plain - centred.min(plain)) * sorted.len() <= plain => (0, plain),
        _ => (low.midpoint(high), centred),
    };
    let (mut bytes, coded) =
        (Buffer::from_slice(&[PackingFlags::INTEGERS.bits() | (width - 1) as u8]), Coded::integer(base));
    bytes.resize(2 + coded.size() + width * sorted.len(), 0);
    let rooms = coded.write_after_head(&mut bytes[1..]).chunks_exact_mut(width);
    rooms.zip(sorted).for_each(|(room, value)| crate::text::copy_bytes(room, &(value - base).to_le_bytes()[..width]));
    bytes
}

#[derive(Clone, Copy)]
pub struct Integers<'a> {
    bytes: &'a [u8],
    base: i64,
    start: u8,
    width: u8,
    len: u16,
}

impl<'a> Integers<'a> {
    pub const EMPTY: Self = Self { bytes: &[], base: 0, start: 0, width: 1, len: 0 };

    #[inline(always)]
    pub fn read(bytes: &'a [u8]) -> Self {
        let (width, mut distances) = ((bytes[0] & PackingFlags::HIGH_LEN.bits()) + 1, &bytes[1..]);
        let base = Item::take(&mut distances).integer().unwrap_or(0);
        let (start, len) = ((bytes.len() - distances.len()) as u8, distances.len() as u16 / u16::from(width));
        Self { bytes, base, start, width, len }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len.into()
    }

    /// Where in the record's value the integer with this index starts.
    #[inline(always)]
    pub fn offset(self, index: usize) -> usize {
        usize::from(self.start) + index * usize::from(self.width)
    }

    /// The bytes that stand for a value, and how many of them count, unless it is out of reach.
    #[inline]
    pub fn code(self, value: i64) -> Option<([u8; 8], usize)> {
        let distance = value.checked_sub(self.base).filter(|distance| width_of(*distance) <= self.width.into())?;
        Some((distance.to_le_bytes(), self.width.into()))
    }

    #[inline(always)]
    pub fn get(self, index: usize) -> i64 {
        // The eight bytes that end with it, or else start with it.
        let unused = 64 - 8 * u32::from(self.width);
        let word = match self.bytes[..self.offset(index + 1)].last_chunk() {
            Some(word) => u64::from_le_bytes(*word),
            None => first_word(&self.bytes[self.offset(index)..]) << unused,
        };
        self.base + (word as i64 >> unused)
    }

    #[inline]
    pub fn search(self, value: i64) -> Result<usize, usize> {
        let (mut low, mut len) = (0, self.len());
        while len > 1 {
            let middle = low + len / 2;
            low = std::hint::select_unpredictable(self.get(middle) <= value, middle, low);
            len -= len / 2;
        }
        match (len > 0).then(|| self.get(low)) {
            Some(found) if found == value => Ok(low),
            found => Err(low + usize::from(found.is_some_and(|found| found < value))),
        }
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = i64> {
        (0..self.len()).map(move |index| self.get(index))
    }
}
