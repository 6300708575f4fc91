//! Adding, changing and removing the record of a key that has been looked up.

use super::hashing::{rehash, segment_bits};
use super::{MERGE_LOAD, SPLIT_LOAD, Table};
use crate::store::Record;

/// Where a key is, or would go.
pub struct Place<'a> {
    pub(super) table: &'a mut Table,
    pub(super) hash: u64,
    pub(super) segment: usize,
    /// Still valid after the segment is copied, since a copy has the same layout.
    pub(super) bucket: Option<usize>,
}

impl Place<'_> {
    #[inline]
    pub fn hash(&self) -> u64 {
        self.hash
    }

    #[inline]
    pub fn get(&self) -> Option<&Record> {
        self.table.segments[self.segment].records.get_bucket(self.bucket?)
    }

    #[inline]
    pub fn get_mut(&mut self) -> Option<&mut Record> {
        let bucket = self.bucket?;
        self.table.segments[self.segment].records_mut().get_bucket_mut(bucket)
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
        let segment = &mut table.segments[self.segment];
        if segment.records.len() == segment.records.capacity() {
            segment.prefetch();
        }
        self.bucket = Some(segment.insert(self.hash, record));
        None
    }

    #[inline]
    pub fn remove(&mut self) -> Option<Record> {
        let (bucket, table) = (self.bucket.take()?, &mut *self.table);
        let records = table.segments[self.segment].records_mut();
        let (record, _) = records.get_bucket_entry(bucket).ok()?.remove();
        if records.num_buckets() > 16 * (records.len() + 1) {
            records.shrink_to_fit(rehash);
            table.segments[self.segment].renew_hints();
        }
        table.len -= 1;
        if table.len < (table.segments.len() - 1) * MERGE_LOAD {
            table.merge();
            self.segment = table.segment_of(segment_bits(self.hash));
        }
        Some(record)
    }

    #[inline]
    pub(in crate::store) fn note_deadline(&mut self, deadline: u64) {
        let earliest = &mut self.table.segments[self.segment].earliest;
        *earliest = deadline.min(*earliest);
    }
}
