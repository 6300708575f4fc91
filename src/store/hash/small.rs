//! A packed hash, in order of insertion.
//!
//! ```text
//! (name | value)*                                  the record's count is the number of fields
//! earliest deadline | (name | value | deadline)*   the same, plus `TIMED`
//! ```
//!
//! A hash takes the second layout when one of its fields is first given a deadline. Deadlines are 8 bytes; 0 is none.

use std::ops::Range;

use super::Field;
use crate::store::Record;
use crate::store::packed::{self, Items, MAX_BYTES, MAX_ITEMS};

const TIMED: usize = MAX_ITEMS;
const DEADLINE_LEN: usize = size_of::<u64>();

#[derive(Clone, Copy, Default)]
pub struct Small<'a> {
    pub bytes: &'a [u8],
    pub len: usize,
    pub is_timed: bool,
}

#[inline]
pub fn encode_deadline(deadline: Option<u64>) -> [u8; DEADLINE_LEN] {
    deadline.map_or(0, |deadline| deadline.max(1)).to_le_bytes()
}

#[inline]
fn take_deadline(bytes: &mut &[u8]) -> Option<u64> {
    let (deadline, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(u64::from_le_bytes(*deadline)).filter(|deadline| *deadline != 0)
}

impl<'a> Small<'a> {
    /// Empty for a large hash.
    #[inline]
    pub fn of(record: &'a Record) -> Self {
        let is_timed = record.count() > TIMED;
        Self { bytes: record.value(), len: record.count() - if is_timed { TIMED } else { 0 }, is_timed }
    }

    /// The record's count, were there this many fields.
    #[inline]
    pub fn count_for(self, len: usize) -> u8 {
        (len + if self.is_timed { TIMED } else { 0 }) as u8
    }

    /// The bytes that each deadline takes, the earliest among them.
    #[inline]
    pub fn deadline_len(self) -> usize {
        if self.is_timed { DEADLINE_LEN } else { 0 }
    }

    #[inline]
    pub fn size_of(self, field: Field) -> usize {
        packed::size(field.name.len()) + packed::size(field.value.len()) + self.deadline_len()
    }

    /// Whether this layout can have `len` fields, with `field` in the place of `replaced` bytes.
    #[inline]
    pub fn has_room(self, len: usize, field: Field, replaced: usize) -> bool {
        len + usize::from(self.is_timed) <= MAX_ITEMS
            && self.bytes.len() - replaced + self.size_of(field) <= MAX_BYTES
            && (self.is_timed || field.deadline.is_none())
    }

    #[inline]
    pub fn earliest(mut self) -> Option<u64> {
        if self.is_timed { take_deadline(&mut self.bytes) } else { None }
    }

    #[inline(always)]
    fn read(self, items: &mut Items<'a>) -> Option<Field<'a>> {
        let (name, value) = (items.next()?, items.next()?);
        Some(Field { name, value, deadline: if self.is_timed { take_deadline(&mut items.0) } else { None } })
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Field<'a>> {
        let mut items = Items(&self.bytes[self.deadline_len()..]);
        std::iter::from_fn(move || self.read(&mut items))
    }

    /// A field, and where it lies.
    #[inline(always)]
    pub fn find(self, name: &[u8]) -> Option<(Field<'a>, Range<usize>)> {
        let mut items = Items(&self.bytes[self.deadline_len()..]);
        loop {
            let start = self.bytes.len() - items.0.len();
            let field = self.read(&mut items)?;
            if packed::same(field.name, name) {
                return Some((field, start..self.bytes.len() - items.0.len()));
            }
        }
    }
}

/// Fills `out`, which is [`Small::size_of`] long.
#[inline(always)]
pub fn write(out: &mut [u8], field: Field) {
    if let Ok(room) = <&mut [u8; DEADLINE_LEN]>::try_from(packed::write(packed::write(out, field.name), field.value)) {
        *room = encode_deadline(field.deadline);
    }
}
