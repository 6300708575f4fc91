//! Makes a hash in bulk. Every choice between a hash's forms is made here.

use super::large::LargeHash;
use super::{code_deadline, earliest_in, fields_of, small};
use crate::store::packed::{PackingFlags, Rows, SmallBuilder};
use crate::store::{Duplicate, Kind, Record};

#[derive(Default)]
pub struct HashBuilder {
    small: SmallBuilder,
    large: Option<LargeHash>,
    expected: usize,
    /// Those that it starts with.
    flags: PackingFlags,
}

impl HashBuilder {
    /// `len` is only a hint, and may come from untrusted input.
    #[inline]
    pub fn expecting(len: usize) -> Self {
        Self { expected: len, ..Self::default() }
    }

    /// For a copy of a hash that has these flags, or is to get them.
    #[inline]
    pub(super) fn with_flags(len: usize, flags: PackingFlags) -> Self {
        Self { flags: flags & (PackingFlags::OUTGROWN | PackingFlags::TIMED), ..Self::expecting(len) }
    }

    #[inline(always)]
    fn rows(&self) -> Rows<'_> {
        self.small.rows(small::width(self.small.flags()))
    }

    #[inline]
    pub fn add(&mut self, name: &[u8], value: &[u8], deadline: Option<u64>) -> Result<(), Duplicate> {
        if self.push(name, value, deadline, true) { Ok(()) } else { Err(Duplicate) }
    }

    /// Returns false for a duplicate. Without `checks`, one among the packed fields goes unnoticed.
    pub(super) fn push(&mut self, name: &[u8], value: &[u8], deadline: Option<u64>, checks: bool) -> bool {
        if self.large.is_none() {
            let timed = if deadline.is_some() { PackingFlags::TIMED } else { PackingFlags::empty() };
            let (rows, flags) =
                (self.rows(), self.flags | self.small.flags() | PackingFlags::for_items([name, value]) | timed);
            let len = self.expected.max(rows.len() + 1);
            if !small::fits(flags, len, rows.size() + name.len() + value.len()) {
                self.move_into(Self { large: Some(LargeHash::expecting(len, name, value)), ..Self::default() });
            } else if rows.is_empty() {
                self.small.begin(flags, &[name, value]);
            } else if !self.small.flags().contains(timed) {
                self.move_into(Self::with_flags(self.expected, flags));
            } else {
                self.small.mark(flags);
            }
        }
        if let Some(large) = &mut self.large {
            return large.load(name, value, deadline);
        }
        let rows = self.rows();
        let (name, value, width) = (rows.code(name, 0), rows.code(value, 1), rows.width());
        if checks && rows.find(&name).is_some() {
            return false;
        }
        [name, value, code_deadline(deadline)][..width].iter().for_each(|item| self.small.push(item));
        true
    }

    #[inline(never)]
    fn move_into(&mut self, mut other: Self) {
        for field in fields_of(self.rows()) {
            other.push(&field.name.text(), &field.value.text(), field.deadline, false);
        }
        *self = other;
    }

    /// `None` if nothing was added.
    #[inline]
    pub fn finish(&mut self, key: &[u8]) -> Option<Record> {
        if let Some(mut large) = self.large.take() {
            large.fields.settle();
            return Some(Record::large(key, large));
        }
        let flags = self.small.flags();
        if flags.contains(PackingFlags::TIMED) {
            self.small.set_earliest(earliest_in(self.rows()).unwrap_or(0));
        }
        self.small.finish(Kind::Hash, key, small::width(flags))
    }
}
