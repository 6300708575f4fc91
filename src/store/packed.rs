//! Items laid end to end in one run of bytes: how small hashes, sets and lists are stored.
//!
//! ```text
//! length (1 byte, under 255) | bytes
//! 0xff | length (4 bytes)    | bytes
//! ```
//!
//! A list's items are framed: the length follows as well, mirrored, so that they can be read from either end.

use smallvec::SmallVec;

use crate::text::{copy_bytes, same_bytes};

/// The most items in a packed collection, or in one chunk of a list.
pub const MAX_ITEMS: usize = 128;
/// The most bytes in a packed hash or set. It is room for `MAX_ITEMS` of the longest pairs that Redis keeps in order.
pub const MAX_BYTES: usize = MAX_ITEMS * 2 * size(64);

const LONG: u8 = 0xff;

/// Where a packed value is put together. Small ones stay on the stack.
pub type Buffer = SmallVec<[u8; 512]>;

/// The bytes that an item of this length takes.
#[inline]
pub const fn size(len: usize) -> usize {
    len + if len < LONG as usize { 1 } else { 5 }
}

#[inline]
pub const fn framed_size(len: usize) -> usize {
    2 * size(len) - len
}

/// Writes an item at the start of `out`, and returns what is left of that.
#[inline(always)]
pub fn write<'a>(out: &'a mut [u8], item: &[u8]) -> &'a mut [u8] {
    let (room, rest) = out.split_at_mut(size(item.len()));
    let (header, body) = room.split_at_mut(room.len() - item.len());
    match header {
        [short] => *short = item.len() as u8,
        long => {
            long[0] = LONG;
            long[1..].copy_from_slice(&(item.len() as u32).to_le_bytes());
        }
    }
    copy_bytes(body, item);
    rest
}

/// Fills `out`, which is [`framed_size`] long.
#[inline]
pub fn write_framed(out: &mut [u8], item: &[u8]) {
    match write(out, item) {
        [short] => *short = item.len() as u8,
        long => {
            long[..4].copy_from_slice(&(item.len() as u32).to_le_bytes());
            long[4] = LONG;
        }
    }
}

/// Adds `len` bytes to a buffer and returns them to be filled.
#[inline]
pub fn grow(buffer: &mut Buffer, len: usize) -> &mut [u8] {
    let start = buffer.len();
    buffer.resize(start + len, 0);
    &mut buffer[start..]
}

/// Equality for scans. Names in one collection tend to share a prefix, so the last byte goes first.
#[inline(always)]
pub fn same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && a.last() == b.last() && same_bytes(a, b)
}

/// Reads items. It holds the bytes that are yet to be read.
#[derive(Clone, Copy, Default)]
pub struct Items<'a>(pub &'a [u8]);

impl<'a> Iterator for Items<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (item, rest) = match self.0.split_first()? {
            (&LONG, rest) => {
                let (len, rest) = rest.split_first_chunk()?;
                rest.split_at_checked(u32::from_le_bytes(*len) as usize)?
            }
            (&len, rest) => rest.split_at_checked(len.into())?,
        };
        self.0 = rest;
        Some(item)
    }
}

/// Reads framed items from either end.
#[derive(Clone, Copy, Default)]
pub struct Framed<'a>(pub &'a [u8]);

impl<'a> Iterator for Framed<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        if let Some(len) = self.0.first().filter(|len| **len != LONG) {
            let (frame, rest) = self.0.split_at_checked(usize::from(*len) + 2)?;
            self.0 = rest;
            return Some(&frame[1..frame.len() - 1]);
        }
        let item = Items(self.0).next()?;
        self.0 = &self.0[framed_size(item.len())..];
        Some(item)
    }
}

impl DoubleEndedIterator for Framed<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let (len, edge) = match self.0.split_last()? {
            (&LONG, rest) => (u32::from_le_bytes(*rest.last_chunk()?) as usize, 5),
            (&len, _) => (len.into(), 1),
        };
        let (rest, frame) = self.0.split_at(self.0.len() - len - 2 * edge);
        self.0 = rest;
        Some(&frame[edge..edge + len])
    }
}
