//! Makes a hash in bulk. Every choice between a hash's forms is made here.

use super::small::{self, Small};
use super::{Field, Hash};
use crate::store::packed::{self, Buffer};
use crate::store::{Duplicate, Kind, Members, Record};

#[derive(Default)]
pub struct HashBuilder {
    packed: Buffer,
    packed_len: usize,
    is_timed: bool,
    large: Option<Members<Hash>>,
    expected: usize,
}

impl HashBuilder {
    /// `len` is only a hint, and may come from untrusted input.
    #[inline]
    pub fn expecting(len: usize) -> Self {
        Self { expected: len, ..Self::default() }
    }

    #[inline]
    fn small(&self) -> Small<'_> {
        Small { bytes: &self.packed, len: self.packed_len, is_timed: self.is_timed }
    }

    #[inline]
    pub fn add(&mut self, name: &[u8], value: &[u8], deadline: Option<u64>) -> Result<(), Duplicate> {
        let is_new = self.small().find(name).is_none() && self.push(Field { name, value, deadline });
        if is_new { Ok(()) } else { Err(Duplicate) }
    }

    /// Adds a field that is not among the packed ones. Returns false if it is among the others.
    #[inline]
    pub(super) fn push(&mut self, field: Field) -> bool {
        let len = self.expected.max(self.packed_len + 1);
        if self.large.is_none() && field.deadline.is_some() && !self.is_timed {
            let packed = Buffer::from_slice(&small::encode_deadline(None));
            self.move_into(Self { packed, is_timed: true, ..Self::expecting(self.expected) });
        }
        if self.large.is_none() && !self.small().has_room(len, field, 0) {
            self.move_into(Self { large: Some(Members::expecting(len)), ..Self::default() });
        }
        if let Some(large) = &mut self.large {
            return large.load(field.name, || field.to_record());
        }
        let size = self.small().size_of(field);
        small::write(packed::grow(&mut self.packed, size), field);
        self.packed_len += 1;
        true
    }

    #[inline(never)]
    fn move_into(&mut self, mut other: Self) {
        self.small().iter().for_each(|field| _ = other.push(field));
        *self = other;
    }

    /// `None` if nothing was added.
    #[inline]
    pub fn finish(mut self, key: &[u8]) -> Option<Record> {
        if let Some(large) = self.large.take() {
            return Some(Record::large(key, large));
        }
        if self.is_timed {
            let earliest = small::encode_deadline(self.small().iter().filter_map(|field| field.deadline).min());
            self.packed[..earliest.len()].copy_from_slice(&earliest);
        }
        let count = self.small().count_for(self.packed_len);
        (self.packed_len > 0).then(|| Record::packed(Kind::Hash, key, &self.packed, count))
    }
}
