//! Which clients have read which keys. A replica's readers add to it side by side.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::store::{hash_key, reclaim};

/// Enough that readers seldom meet, and that growing one takes well under a millisecond at the default limit.
const SHARDS: usize = 256;
/// The limit that holds whatever `tracking-table-max-keys` says, since names can be long and readers many.
const MAX_BYTES: usize = 1 << 30;

/// In rising order.
pub type Ids = SmallVec<[u64; 2]>;
type Row = (Box<[u8]>, Ids);

pub struct Readers {
    shards: Box<[CachePadded<Mutex<ReaderTable>>]>,
    keys: AtomicUsize,
    pairs: AtomicUsize,
    name_bytes: AtomicUsize,
}

#[derive(Default)]
struct ReaderTable {
    rows: HashTable<Row>,
    /// The latest edition of the data in which a key of this shard changed, listed or not.
    changed_in: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Enrolment {
    Already,
    InTime,
    /// The reader is on a snapshot, and the key may have changed since that was taken.
    TooLate,
}

impl Default for Readers {
    fn default() -> Self {
        let shards = (0..SHARDS).map(|_| CachePadded::default()).collect();
        Self { shards, keys: 0.into(), pairs: 0.into(), name_bytes: 0.into() }
    }
}

impl Readers {
    fn shard(&self, hash: u64) -> &Mutex<ReaderTable> {
        // A shard's own table uses the lowest and the highest bits.
        &self.shards[(hash >> 32) as usize % SHARDS]
    }

    /// `edition` is that of the data that was read. `is_reader` tells which clients still cache.
    pub fn register(&self, key: &[u8], client: u64, edition: u64, is_reader: impl Fn(u64) -> bool) -> Enrolment {
        let hash = hash_key(key);
        let ReaderTable { rows, changed_in } = &mut *self.shard(hash).lock();
        let row = rows.entry(hash, |(name, _)| **name == *key, |(name, _)| hash_key(name)).or_insert_with(|| {
            self.keys.fetch_add(1, Relaxed);
            self.name_bytes.fetch_add(key.len(), Relaxed);
            (key.into(), Ids::new())
        });
        let ids = &mut row.into_mut().1;
        if ids.binary_search(&client).is_ok() {
            return Enrolment::Already;
        }
        // A key that never changes would otherwise collect every client that ever came.
        if ids.spilled() && ids.len() == ids.capacity() {
            let before = ids.len();
            ids.retain(|id| is_reader(*id));
            ids.reserve(ids.len());
            self.pairs.fetch_sub(before - ids.len(), Relaxed);
        }
        ids.insert(ids.partition_point(|id| *id < client), client);
        self.pairs.fetch_add(1, Relaxed);
        if *changed_in > edition { Enrolment::TooLate } else { Enrolment::InTime }
    }

    /// Forgets a key that has changed in `edition`, and returns its readers.
    pub fn take(&self, key: &[u8], edition: u64) -> Ids {
        let hash = hash_key(key);
        let shard = &mut *self.shard(hash).lock();
        shard.changed_in = edition;
        let row = shard.rows.find_entry(hash, |(name, _)| **name == *key).ok().map(|row| row.remove().0);
        row.map(|row| self.account_for_removal(shard, row).1).unwrap_or_default()
    }

    /// Forgets a random key.
    pub fn take_any(&self) -> Option<Row> {
        let from_anywhere = |len| (0..len).cycle().skip(fastrand::usize(..len)).take(len);
        from_anywhere(SHARDS).find_map(|index| {
            let shard = &mut *self.shards[index].lock();
            let rows = &mut shard.rows;
            let row = from_anywhere(rows.num_buckets()).find_map(|at| Some(rows.get_bucket_entry(at).ok()?.remove().0));
            row.map(|row| self.account_for_removal(shard, row))
        })
    }

    fn account_for_removal(&self, shard: &mut ReaderTable, row: Row) -> Row {
        self.keys.fetch_sub(1, Relaxed);
        self.pairs.fetch_sub(row.1.len(), Relaxed);
        self.name_bytes.fetch_sub(row.0.len(), Relaxed);
        if shard.rows.len() < shard.rows.num_buckets() / 16 {
            shard.rows.shrink_to_fit(|(name, _)| hash_key(name));
        }
        row
    }

    /// Forgets every key, as any may have changed in `edition`.
    pub fn clear(&self, edition: u64) {
        // With every shard held, no reader on a snapshot is half way through the counts.
        let mut shards: Vec<_> = self.shards.iter().map(|shard| shard.lock()).collect();
        let emptied = || ReaderTable { changed_in: edition, ..ReaderTable::default() };
        let old: Vec<_> = shards.iter_mut().map(|shard| std::mem::replace(&mut **shard, emptied())).collect();
        self.pairs.store(0, Relaxed);
        self.name_bytes.store(0, Relaxed);
        reclaim::release(self.keys.swap(0, Relaxed), old);
    }

    /// A `max_keys` of 0 is no limit.
    pub fn exceeds(&self, max_keys: usize) -> bool {
        let keys = self.key_count();
        let bytes = keys * size_of::<Row>() + self.pair_count() * size_of::<u64>() + self.name_bytes.load(Relaxed);
        max_keys != 0 && keys > max_keys || bytes > MAX_BYTES
    }

    pub fn key_count(&self) -> usize {
        self.keys.load(Relaxed)
    }

    pub fn pair_count(&self) -> usize {
        self.pairs.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_of_an_older_edition_is_late_only_once_and_only_near_a_change() {
        let readers = Readers::default();
        assert!(readers.take(b"k", 5).is_empty());
        assert_eq!(readers.register(b"k", 1, 4, |_| true), Enrolment::TooLate);
        assert_eq!(readers.register(b"k", 1, 4, |_| true), Enrolment::Already);
        assert_eq!(readers.register(b"k", 2, 5, |_| true), Enrolment::InTime);
        assert_eq!(*readers.take(b"k", 6), [1, 2]);
        readers.clear(7);
        assert_eq!(readers.register(b"other", 1, 6, |_| true), Enrolment::TooLate);
    }

    #[test]
    fn clients_that_have_left_do_not_pile_up_on_a_key() {
        let readers = Readers::default();
        for client in 1..=10_000 {
            readers.register(b"k", client, 0, |id| id == 1);
        }
        assert!(readers.pair_count() <= 4);
        let (key, ids) = readers.take_any().unwrap();
        assert_eq!((&*key, ids[0], ids[ids.len() - 1]), (&b"k"[..], 1, 10_000));
        assert_eq!((readers.key_count(), readers.pair_count(), readers.take_any()), (0, 0, None));
    }
}
