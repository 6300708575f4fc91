//! Records by key: the keyspace, and the members of large collections.
//!
//! The table is a row of small hash tables that split one at a time (linear hashing), so it grows without a pause.
//! A clone shares them, and a write copies only the one it touches.

mod hashing;
mod place;
mod segment;

use smallvec::SmallVec;
use triomphe::Arc;

pub use self::hashing::hash_key;
use self::hashing::{SHARES, rehash, segment_bits};
pub use self::place::Place;
use self::segment::Segment;
use super::Record;
use crate::memory::prefetch;
use crate::text::same_bytes;

/// Records per segment, on average, at which another segment splits.
const SPLIT_LOAD: usize = 72;
const MERGE_LOAD: usize = SPLIT_LOAD / 3;
/// The buckets of a segment at its fullest.
const FULL_BUCKETS: usize = 256;
const NO_BUCKET: usize = usize::MAX;
const CURSOR_END: u64 = 1 << 32;

/// The value is nearly always wanted next, so its cache misses overlap the key's.
#[inline(always)]
fn is_named(record: &Record, key: &[u8]) -> bool {
    record.prefetch_with_value();
    same_bytes(record.key(), key)
}

/// Whether the segment at `index`, of `count`, still holds the keys of a half that is yet to be split off.
fn is_unsplit(index: usize, count: usize) -> bool {
    index | (count.next_power_of_two() / 2) >= count
}

#[derive(Clone)]
pub struct Table {
    segments: Vec<Segment>,
    /// One less than the number of segments rounded up to a power of two.
    mask: usize,
    len: usize,
}

impl Default for Table {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl Table {
    /// For a bulk load of a known size. Removing records from a table that is still mostly empty shrinks it again.
    pub fn with_capacity(records: usize) -> Self {
        let count = records.div_ceil(SPLIT_LOAD).max(1);
        let mut table = Self { segments: Vec::with_capacity(count), mask: count.next_power_of_two() - 1, len: 0 };
        for index in 0..count {
            let share = if count < SHARES.len() { 16 } else { SHARES[index % SHARES.len()] };
            let expected = (records * share / 16 / (table.mask + 1)) << usize::from(is_unsplit(index, count));
            // Outgrowing its room would cost a segment a cache miss for every record.
            let leeway = if count > 1 { 2 * expected.isqrt() } else { 0 };
            table.segments.push(Segment::new(expected + leeway, u64::MAX));
        }
        table
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    fn segment_of(&self, bits: u32) -> usize {
        let index = bits as usize & self.mask;
        if index < self.segments.len() { index } else { index & (self.mask >> 1) }
    }

    #[inline]
    fn segment_for(&self, hash: u64) -> &Segment {
        &self.segments[self.segment_of(segment_bits(hash))]
    }

    #[inline(never)]
    pub fn get(&self, key: &[u8]) -> Option<&Record> {
        let hash = hash_key(key);
        let segment = self.segment_for(hash);
        segment.prefetch_bucket(hash);
        segment.records.iter_hash(hash).find(|record| is_named(record, key))
    }

    /// Starts loading what leads to a key with this hash. It waits for nothing.
    #[inline(always)]
    pub fn prefetch_bucket(&self, hash: u64) {
        let segment = self.segment_for(hash);
        prefetch(Arc::as_ptr(&segment.records).addr());
        segment.prefetch_bucket(hash);
    }

    /// The record that a key with this hash probably names. It is not read, but starts to load.
    #[inline(always)]
    pub fn guess(&self, hash: u64) -> Option<&Record> {
        self.segment_for(hash).records.iter_hash(hash).next().inspect(|record| record.prefetch_with_value())
    }

    /// Looks `key` up once, for any number of reads and changes.
    #[inline(always)]
    pub fn place(&mut self, key: &[u8]) -> Place<'_> {
        let (hash, bucket) = self.find(key);
        let segment = self.segment_of(segment_bits(hash));
        Place { table: self, hash, segment, bucket: (bucket != NO_BUCKET).then_some(bucket) }
    }

    /// A key's hash and bucket: two words, which are returned in registers.
    #[inline(never)]
    fn find(&self, key: &[u8]) -> (u64, usize) {
        let hash = hash_key(key);
        let segment = self.segment_for(hash);
        segment.prefetch_bucket(hash);
        let is_it = |bucket: &usize| segment.records.get_bucket(*bucket).is_some_and(|record| is_named(record, key));
        (hash, segment.records.iter_hash_buckets(hash).find(is_it).unwrap_or(NO_BUCKET))
    }

    #[inline]
    pub fn insert(&mut self, record: Record) -> Option<Record> {
        self.place(record.key()).put(record)
    }

    #[inline]
    pub fn remove(&mut self, key: &[u8]) -> Option<Record> {
        self.place(key).remove()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Record> {
        self.segments.iter().flat_map(|segment| {
            segment.prefetch();
            segment.records.iter()
        })
    }

    /// Visits every record and lets go of each segment once past it, so that a snapshot holds less as it is written.
    pub fn consume<E>(self, mut visit: impl FnMut(&Record) -> Result<(), E>) -> Result<(), E> {
        self.segments.into_iter().try_for_each(|segment| {
            segment.prefetch();
            segment.records.iter().try_for_each(&mut visit)
        })
    }

    /// Visits about `count` records and returns the next cursor, or 0 at the end.
    ///
    /// The cursor is a position among the reversed segment bits. Splits and merges keep that order, so a record that
    /// is present throughout a scan is visited exactly once.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(&'a Record)) -> u64 {
        let (mut from, mut wanted) = (cursor % CURSOR_END, count.max(1));
        while wanted > 0 && from < CURSOR_END {
            let index = self.segment_of((from as u32).reverse_bits());
            let unsplit = is_unsplit(index, self.segments.len());
            let width = CURSOR_END >> (self.mask.count_ones() - u32::from(unsplit));
            let segment = &self.segments[index];
            let end = (from / width + 1) * width;
            if end - from == width && segment.records.len() <= wanted {
                segment.prefetch();
                segment.records.iter().for_each(&mut visit);
                (from, wanted) = (end, wanted - segment.records.len());
                continue;
            }
            // No branch here depends on a record, so the cache misses overlap.
            let mut positions = SmallVec::<[u32; FULL_BUCKETS]>::from_elem(0, segment.records.len());
            positions.iter_mut().zip(segment.records.iter()).for_each(|(bits, it)| *bits = segment_bits(rehash(it)));
            positions.iter_mut().for_each(|bits| *bits = bits.reverse_bits().wrapping_sub(from as u32));
            let (step, mut last) = (width / (positions.len() as u64 + 1), 0);
            let mut found = 0;
            while found < wanted && from + last < end - 1 {
                last = (end - 1 - from).min(last + 1 + step.saturating_mul((wanted - found) as u64).min(width));
                found = positions.iter().filter(|distance| **distance <= last as u32).count();
            }
            let near = positions.iter().zip(segment.records.iter()).filter(|(distance, _)| **distance <= last as u32);
            near.for_each(|(_, record)| visit(record));
            (from, wanted) = (from + last + 1, wanted.saturating_sub(found));
        }
        from % CURSOR_END
    }

    /// Picks a record, with close to equal chances.
    pub fn random(&self) -> Option<&Record> {
        if self.is_empty() {
            return None;
        }
        let least_buckets = if self.segments.len() == 1 { 1 } else { FULL_BUCKETS };
        loop {
            let records = &self.segments[fastrand::usize(..self.segments.len())].records;
            if let Some(record) = records.get_bucket(fastrand::usize(..records.num_buckets().max(least_buckets))) {
                return Some(record);
            }
        }
    }

    /// The bytes that the table takes besides its records.
    pub fn overhead(&self) -> usize {
        let per_segment = size_of::<Segment>() + size_of_val(&*self.segments[0].records) + size_of::<usize>();
        self.segments.len() * (per_segment + self.segments[0].records.allocation_size())
    }

    pub(super) fn segment_count(&self) -> usize {
        self.segments.len()
    }

    /// Visits a segment's records if one may be due before `now`. `visit` returns when to look at that record again.
    pub(super) fn review(&mut self, index: usize, now: u64, visit: impl FnMut(&Record) -> u64) {
        if let Some(segment) = self.segments.get_mut(index).filter(|segment| segment.earliest < now) {
            segment.prefetch();
            segment.earliest = segment.records.iter().map(visit).min().unwrap_or(u64::MAX);
        }
    }

    /// The records of the segments in which a deadline was noted, starting from a random one.
    pub(super) fn near_deadlines(&self) -> impl Iterator<Item = &Record> {
        let (before, after) = self.segments.split_at(fastrand::usize(..self.segments.len()));
        after.iter().chain(before).filter(|segment| segment.earliest != u64::MAX).flat_map(|s| s.records.iter())
    }

    #[cold]
    fn split(&mut self) {
        let new = self.segments.len();
        self.mask = (new + 1).next_power_of_two() - 1;
        let (mask, old) = (self.mask, new & (self.mask >> 1));
        let source = &mut self.segments[old];
        source.prefetch();
        let records = std::mem::take(source.records_mut());
        let mut halves = [(); 2].map(|()| Segment::new(records.len() / 2, source.earliest));
        for record in records {
            let hash = rehash(&record);
            let half = usize::from(segment_bits(hash) as usize & mask == new);
            halves[half].insert(hash, record);
        }
        let [stays, moves] = halves;
        *source = stays;
        self.segments.push(moves);
    }

    #[cold]
    fn merge(&mut self) {
        let Some(mut last) = self.segments.pop() else { return };
        let target = self.segments.len() & (self.mask >> 1);
        self.mask = self.segments.len().next_power_of_two() - 1;
        let target = &mut self.segments[target];
        target.earliest = target.earliest.min(last.earliest);
        last.prefetch();
        for record in last.records_mut().drain() {
            target.insert(rehash(&record), record);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    fn contents(table: &Table) -> BTreeMap<Vec<u8>, Vec<u8>> {
        table.iter().map(|record| (record.key().to_vec(), record.value().to_vec())).collect()
    }

    #[test]
    fn agrees_with_a_map_and_leaves_clones_alone() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut table, mut model) = (Table::default(), BTreeMap::new());
        for insert_chance in [90, 50, 5, 70, 0] {
            let (clone, model_then) = (table.clone(), model.clone());
            for _ in 0..12_000 {
                let (key, value) = (random.u16(..3000).to_le_bytes(), random.u32(..).to_le_bytes());
                let (got, expected) = match random.u8(..100) < insert_chance {
                    true => (table.insert(Record::string(&key, &value)), model.insert(key.to_vec(), value.to_vec())),
                    false => (table.remove(&key), model.remove(&key[..])),
                };
                assert_eq!(got.as_ref().map(Record::value), expected.as_deref());
            }
            assert_eq!((table.len(), contents(&table)), (model.len(), model.clone()));
            assert_eq!(contents(&clone), model_then);
            assert!(model.contains_key(table.random().unwrap().key()));
        }
    }

    #[test]
    fn a_table_sized_for_a_load_holds_it() {
        for len in [0, 1, 73, 200, 1000, 5000u32] {
            let mut table = Table::with_capacity(len as usize);
            (0..len).for_each(|key| drop(table.insert(Record::string(&key.to_le_bytes(), b""))));
            assert!((0..len).all(|key| table.get(&key.to_le_bytes()).is_some()));
            let mut scanned = 0;
            assert_eq!((table.scan(0, usize::MAX, |_| scanned += 1), scanned), (0, len));
        }
    }

    #[test]
    fn a_scan_visits_each_lasting_key_once_while_the_table_grows_and_shrinks() {
        let mut table = Table::default();
        let lasting: BTreeSet<_> = (0..500u32).map(|n| n.to_le_bytes().to_vec()).collect();
        lasting.iter().for_each(|key| drop(table.insert(Record::string(key, b"stays"))));
        let (mut seen, mut cursor) = (Vec::new(), 0);
        for round in 0.. {
            cursor = table.scan(cursor, 40, |r| seen.extend((r.value() == b"stays").then(|| r.key().to_vec())));
            if cursor == 0 {
                break;
            }
            for key in (1000..4000u32).map(u32::to_le_bytes) {
                drop(if round % 2 == 0 { table.insert(Record::string(&key, b"")) } else { table.remove(&key) });
            }
        }
        seen.sort();
        assert_eq!(seen, Vec::from_iter(lasting));
    }
}
