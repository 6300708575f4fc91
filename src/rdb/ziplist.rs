//! Ziplists, which Redis used before version 7 where it now uses listpacks.
//!
//! ```text
//! total bytes (u32) | offset of the last item (u32) | item count (u16) | items | 0xff
//! item: size of the item before (1 or 5 bytes) | tag and value
//! ```

use super::listpack::{ListpackItem, signed};
use super::{Error, Result};

const HEADER_LEN: usize = 10;
const DAMAGED: Error = Error::Damaged("a ziplist is malformed");

/// The items of a ziplist, each checked as it is read.
pub struct ZiplistItems<'a>(&'a [u8]);

impl<'a> ZiplistItems<'a> {
    pub fn new(ziplist: &'a [u8]) -> Result<Self> {
        match ziplist.split_first_chunk::<HEADER_LEN>() {
            Some((&[a, b, c, d, ..], [items @ .., 0xff]))
                if u32::from_le_bytes([a, b, c, d]) as usize == ziplist.len() =>
            {
                Ok(Self(items))
            }
            _ => Err(DAMAGED),
        }
    }

    fn read(&mut self) -> Option<ListpackItem<'a>> {
        // Taken, so that an error ends the iteration.
        let ([..0xfe, rest @ ..] | [0xfe, _, _, _, _, rest @ ..]) = std::mem::take(&mut self.0) else { return None };
        let bytes = |start: usize, len: usize| Some((ListpackItem::Bytes(rest.get(start..start + len)?), start + len));
        let integer = |len: usize| Some((ListpackItem::Integer(signed(rest.get(1..1 + len)?)), 1 + len));
        let (item, size) = match *rest {
            [len @ ..0x40, ..] => bytes(1, len.into())?,
            [tag @ 0x40..0x80, low, ..] => bytes(2, u16::from_be_bytes([tag & 0x3f, low]).into())?,
            [0x80, a, b, c, d, ..] => bytes(5, u32::from_be_bytes([a, b, c, d]) as usize)?,
            [0xfe, ..] => integer(1)?,
            [0xc0, ..] => integer(2)?,
            [0xf0, ..] => integer(3)?,
            [0xd0, ..] => integer(4)?,
            [0xe0, ..] => integer(8)?,
            [tag @ 0xf1..=0xfd, ..] => (ListpackItem::Integer((tag - 0xf1).into()), 1),
            _ => return None,
        };
        self.0 = &rest[size..];
        Some(item)
    }
}

impl<'a> Iterator for ZiplistItems<'a> {
    type Item = Result<ListpackItem<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.0.is_empty()).then(|| self.read().ok_or(DAMAGED))
    }
}
