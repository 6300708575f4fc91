//! One of a table's small hash tables, shared by its clones until one of them writes.

use hashbrown::HashTable;
use triomphe::Arc;

use super::hashing::rehash;
use crate::memory::prefetch;
use crate::store::Record;

#[derive(Clone)]
pub struct Segment {
    pub records: Arc<HashTable<Record>>,
    /// No deadline noted in this segment is earlier.
    pub earliest: u64,
    /// Where hashbrown's buckets end and its control bytes start, and one less than their number. With these the three
    /// cache misses of a lookup can start at once. They are only hints, and harmless when stale.
    middle: usize,
    bucket_mask: usize,
}

impl Segment {
    pub fn new(capacity: usize, earliest: u64) -> Self {
        Self { records: Arc::new(HashTable::with_capacity(capacity)), earliest, middle: 0, bucket_mask: 0 }
    }

    #[inline]
    pub fn records_mut(&mut self) -> &mut HashTable<Record> {
        if !self.records.is_unique() {
            self.unshare();
        }
        Arc::make_mut(&mut self.records)
    }

    #[cold]
    fn unshare(&mut self) {
        self.prefetch();
        Arc::make_mut(&mut self.records);
        self.renew_hints();
    }

    /// Returns the record's bucket.
    #[inline]
    pub fn insert(&mut self, hash: u64, record: Record) -> usize {
        let bucket = self.records_mut().insert_unique(hash, record, rehash).bucket_index();
        self.take_hints_from(bucket);
        bucket
    }

    pub fn renew_hints(&mut self) {
        self.take_hints_from(self.records.iter_buckets().next().unwrap_or(0));
    }

    #[inline]
    fn take_hints_from(&mut self, bucket: usize) {
        if let Some(record) = self.records.get_bucket(bucket) {
            self.middle = std::ptr::from_ref(record).addr() + (bucket + 1) * size_of::<Record>();
            self.bucket_mask = self.records.num_buckets() - 1;
        }
    }

    #[inline(always)]
    pub fn prefetch_bucket(&self, hash: u64) {
        let bucket = hash as usize & self.bucket_mask;
        // Sixteen control bytes are read at once, and may lie in two cache lines.
        prefetch(self.middle + bucket);
        prefetch(self.middle + bucket + 15);
        prefetch(self.middle.wrapping_sub((bucket + 1) * size_of::<Record>()));
    }

    /// Before a pass over every record, so that their cache misses overlap.
    pub fn prefetch(&self) {
        self.records.iter().for_each(Record::prefetch);
    }
}
