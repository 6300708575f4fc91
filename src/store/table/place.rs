//! Adding, changing and removing the record of a key that has been looked up.

use super::bucket::Tag;
use super::hashing::segment_bits;
use super::{MERGE_LOAD, SPLIT_LOAD, Table};
use crate::store::Record;

/// Where a key is, or would go.
pub struct Place<'a> {
    pub(super) table: &'a mut Table,
    pub(super) hash: u64,
    pub(super) segment: usize,
    /// Still valid after the segment is copied, since a copy has the same layout.
    pub(super) position: Option<usize>,
}

impl Place<'_> {
    #[inline]
    pub fn hash(&self) -> u64 {
        self.hash
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&Record> {
        self.table.segments[self.segment].get(self.position?)
    }

    #[inline(always)]
    pub fn get_mut(&mut self) -> Option<&mut Record> {
        self.table.segments[self.segment].get_mut(self.position?)
    }

    /// Stores a record that has this place's key, and returns the one it replaced.
    #[inline]
    pub fn put(&mut self, record: Record) -> Option<Record> {
        if let Some(old) = self.get_mut() {
            return Some(std::mem::replace(old, record));
        }
        let table = &mut *self.table;
        table.len += 1;
        if table.len > table.segments.len() * SPLIT_LOAD {
            table.split();
        }
        self.segment = table.segment_of(segment_bits(self.hash));
        self.position = Some(table.segments[self.segment].insert(self.hash, Tag::of(self.hash), record));
        None
    }

    #[inline]
    pub fn remove(&mut self) -> Option<Record> {
        let table = &mut *self.table;
        let record = table.segments[self.segment].remove(self.hash, self.position.take()?)?;
        table.len -= 1;
        if table.len < (table.segments.len() - 1) * MERGE_LOAD {
            table.merge();
            self.segment = table.segment_of(segment_bits(self.hash));
        }
        Some(record)
    }

    /// Has the record looked at once the deadline has passed. `u64::MAX` is none.
    #[inline]
    pub(in crate::store) fn note_deadline(&mut self, deadline: u64) {
        let Some(position) = self.position.filter(|_| deadline != u64::MAX) else { return };
        let segment = &mut self.table.segments[self.segment];
        if segment.earliest == u64::MAX {
            self.table.timed.set(self.segment, true);
        }
        segment.earliest = deadline.min(segment.earliest);
        segment.mark_timed(position);
    }
}
