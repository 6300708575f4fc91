//! Listpacks, in which Redis stores small collections and the entries of streams.
//!
//! ```text
//! total bytes (u32) | item count (u16, 65535 = unknown) | items | 0xff
//! item: tag and value | the size of those, to be read backwards
//! ```

use std::ops::Deref;

use super::{Error, Result};
use crate::text::{NumberText, parse_integer};

const HEADER_LEN: usize = 6;
const END: u8 = 0xff;
const DAMAGED: Error = Error::Damaged("a listpack is malformed");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListpackItem<'a> {
    Integer(i64),
    Bytes(&'a [u8]),
}

impl<'a> ListpackItem<'a> {
    /// The item as a client would see it.
    #[inline]
    pub fn text(self) -> ListpackText<'a> {
        match self {
            Self::Integer(number) => ListpackText::Number(NumberText::integer(number)),
            Self::Bytes(bytes) => ListpackText::Bytes(bytes),
        }
    }

    #[inline]
    pub fn integer(self) -> Result<i64> {
        match self {
            Self::Integer(number) => Ok(number),
            Self::Bytes(bytes) => parse_integer(bytes).ok_or(Error::Damaged("an item is not an integer")),
        }
    }
}

pub enum ListpackText<'a> {
    Number(NumberText),
    Bytes(&'a [u8]),
}

impl Deref for ListpackText<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Number(number) => number,
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for ListpackText<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// The items of a listpack, each checked as it is read.
#[derive(Clone)]
pub struct ListpackItems<'a> {
    rest: &'a [u8],
    /// How many more items the header promises, if it knows.
    promised: Option<u16>,
}

impl<'a> ListpackItems<'a> {
    pub fn new(listpack: &'a [u8]) -> Result<Self> {
        let [a, b, c, d, e, f, rest @ .., END] = listpack else { return Err(DAMAGED) };
        let promised = Some(u16::from_le_bytes([*e, *f])).filter(|count| *count != u16::MAX);
        let whole = u32::from_le_bytes([*a, *b, *c, *d]) as usize == listpack.len();
        if whole && promised.is_none_or(|count| (count == 0) == rest.is_empty()) {
            Ok(Self { rest, promised })
        } else {
            Err(DAMAGED)
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// The next item, which must be there.
    #[inline]
    pub fn item(&mut self) -> Result<ListpackItem<'a>> {
        self.read().ok_or(DAMAGED)
    }

    #[inline]
    fn read(&mut self) -> Option<ListpackItem<'a>> {
        // Taken, so that an error ends the iteration.
        let rest = std::mem::take(&mut self.rest);
        let bytes = |start: usize, len: usize| Some((ListpackItem::Bytes(rest.get(start..start + len)?), start + len));
        let integer = |len: usize| Some((ListpackItem::Integer(signed(rest.get(1..1 + len)?)), 1 + len));
        let (item, size) = match *rest {
            [tag @ ..0x80, ..] => (ListpackItem::Integer(tag.into()), 1),
            [tag @ 0x80..0xc0, ..] => bytes(1, usize::from(tag & 0x3f))?,
            [tag @ 0xc0..0xe0, low, ..] => {
                (ListpackItem::Integer((i16::from_be_bytes([tag, low]) << 3 >> 3).into()), 2)
            }
            [tag @ 0xe0..=0xef, low, ..] => bytes(2, u16::from_be_bytes([tag & 0x0f, low]).into())?,
            [0xf0, a, b, c, d, ..] => bytes(5, u32::from_le_bytes([a, b, c, d]) as usize)?,
            [tag @ 0xf1..=0xf3, ..] => integer(usize::from(tag - 0xf1) + 2)?,
            [0xf4, ..] => integer(8)?,
            _ => return None,
        };
        let rest = rest.get(size + trailer_len(size)..)?;
        if let Some(count) = &mut self.promised {
            *count = count.checked_sub(1).filter(|left| (*left == 0) == rest.is_empty())?;
        }
        self.rest = rest;
        Some(item)
    }
}

impl<'a> Iterator for ListpackItems<'a> {
    type Item = Result<ListpackItem<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        (!self.is_empty()).then(|| self.item())
    }
}

/// A two's complement number of one to eight bytes, least significant first.
#[inline]
pub(super) fn signed(bytes: &[u8]) -> i64 {
    let mut word = [0; 8];
    word[8 - bytes.len()..].copy_from_slice(bytes);
    i64::from_le_bytes(word) >> (64 - 8 * bytes.len())
}

/// Seven bits to a byte, but the format moves on one size early from the second step.
#[inline]
fn trailer_len(size: usize) -> usize {
    match size {
        ..128 => 1,
        128..16_383 => 2,
        16_383..2_097_151 => 3,
        2_097_151..268_435_455 => 4,
        _ => 5,
    }
}

/// Builds listpacks, one after another, in the same memory. The caller keeps each below 4 GiB.
pub struct Builder {
    bytes: Vec<u8>,
    count: usize,
}

impl Default for Builder {
    fn default() -> Self {
        Self { bytes: vec![0; HEADER_LEN], count: 0 }
    }
}

impl Builder {
    pub fn clear(&mut self) {
        self.bytes.truncate(HEADER_LEN);
        self.count = 0;
    }

    /// The bytes used so far.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Adds a string. One that spells an integer is stored as that integer, as Redis expects.
    pub fn string(&mut self, string: &[u8]) {
        match (parse_integer(string), string.len()) {
            (Some(number), _) => self.integer(number),
            (_, len @ ..0x40) => self.push(&[0x80 | len as u8], string),
            (_, len @ ..0x1000) => self.push(&(0xe000 | len as u16).to_be_bytes(), string),
            (_, len) => self.push(&((len as u64) << 8 | 0xf0).to_le_bytes()[..5], string),
        }
    }

    pub fn integer(&mut self, number: i64) {
        let bytes = number.to_le_bytes();
        match number {
            0..0x80 => self.push(&bytes[..1], &[]),
            -0x1000..0x1000 => self.push(&[0xc0 | bytes[1] & 0x1f], &bytes[..1]),
            -0x8000..0x8000 => self.push(&[0xf1], &bytes[..2]),
            -0x80_0000..0x80_0000 => self.push(&[0xf2], &bytes[..3]),
            -0x8000_0000..0x8000_0000 => self.push(&[0xf3], &bytes[..4]),
            _ => self.push(&[0xf4], &bytes),
        }
    }

    #[inline]
    fn push(&mut self, tag: &[u8], value: &[u8]) {
        self.bytes.extend_from_slice(tag);
        self.bytes.extend_from_slice(value);
        let size = tag.len() + value.len();
        let last = trailer_len(size) - 1;
        self.bytes.extend((0..=last).map(|at| (size >> (7 * (last - at))) as u8 & 0x7f | u8::from(at > 0) << 7));
        self.count += 1;
    }

    /// Closes the listpack. Call [`Builder::clear`] before starting the next.
    pub fn finish(&mut self) -> &[u8] {
        self.bytes.push(END);
        let total = self.bytes.len() as u32;
        self.bytes[..4].copy_from_slice(&total.to_le_bytes());
        self.bytes[4..HEADER_LEN].copy_from_slice(&u16::try_from(self.count).unwrap_or(u16::MAX).to_le_bytes());
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_of_every_width_come_back() {
        let numbers = (0..64).flat_map(|bit| [1i64 << bit, (1i64 << bit).wrapping_sub(1), !(1 << bit), -1 << bit]);
        let mut items: Vec<Vec<u8>> = numbers.map(|number| number.to_string().into()).collect();
        items.extend([0, 63, 64, 125, 126, 4095, 4096, 16_377, 16_378, 16_379].map(|len| vec![b'x'; len]));
        let mut builder = Builder::default();
        items.iter().for_each(|item| builder.string(item));
        let read: Vec<_> =
            ListpackItems::new(builder.finish()).unwrap().map(|item| item.unwrap().text().to_vec()).collect();
        assert_eq!(read, items);
    }

    #[test]
    fn a_wrong_count_is_damage() {
        for count in [0, 1, 3] {
            let listpack = [11, 0, 0, 0, count, 0, 7, 1, 8, 1, END];
            assert!(ListpackItems::new(&listpack).and_then(Iterator::collect::<Result<Vec<_>>>).is_err());
        }
    }
}
