//! Records by key.
//!
//! The table is a row of small hash tables that split one at a time (linear hashing), so it grows without a pause.
//! A clone shares them, and a write copies only the one it touches.

mod bucket;
mod hashing;
mod place;
mod scan;
mod segment;
mod timed;

use smallvec::SmallVec;

pub use self::hashing::hash_key;
use self::hashing::{SHARES, segment_bits};
pub use self::place::Place;
use self::segment::{STRIDE, Segment};
pub use self::timed::Spot;
use self::timed::TimedSegments;
use super::Record;
use crate::text::same_bytes;

/// Records per segment, on average, at which another segment splits.
const SPLIT_LOAD: usize = 96;
const MERGE_LOAD: usize = SPLIT_LOAD / 3;
/// The positions of a segment at its fullest.
const FULL_POSITIONS: usize = 48 * STRIDE;
const NOWHERE: usize = usize::MAX;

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
#[repr(C)]
pub struct Table {
    /// A slot's table mostly has one, which then costs no cache miss of its own.
    segments: SmallVec<[Segment; 1]>,
    /// One less than the number of segments rounded up to a power of two.
    mask: usize,
    len: usize,
    timed: TimedSegments,
}

impl Default for Table {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl Table {
    /// About what the table takes for each record, besides the record.
    pub const BYTES_PER_RECORD: usize = 13;

    /// For a bulk load of a known size. Removing records from a table that is still mostly empty shrinks it again.
    pub fn with_capacity(records: usize) -> Self {
        let count = records.div_ceil(SPLIT_LOAD).max(1);
        let (segments, mask) = (SmallVec::with_capacity(count), count.next_power_of_two() - 1);
        let mut table = Self { segments, mask, len: 0, timed: TimedSegments::default() };
        for index in 0..count {
            let share = if count < SHARES.len() { 16 } else { SHARES[index % SHARES.len()] };
            let depth = table.mask.count_ones() - u32::from(is_unsplit(index, count));
            let expected = (records * share / 16) >> depth;
            // Outgrowing its room would cost a segment a cache miss for every record.
            let leeway = if count > 1 { expected.isqrt() } else { 0 };
            table.segments.push(Segment::new(expected + leeway, depth, u64::MAX));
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
        self.segment_for(hash).find(hash, |record| is_named(record, key)).map(|(_, record)| record)
    }

    /// Starts loading what leads to a key with this hash. It waits for nothing.
    #[inline(always)]
    pub fn prefetch_bucket(&self, hash: u64) {
        let segment = self.segment_for(hash);
        segment.prefetch_bucket(hash);
        segment.prefetch_for_writing();
    }

    /// The record that a key with this hash probably names. It is not read, but starts to load.
    #[inline(always)]
    pub fn guess(&self, hash: u64) -> Option<&Record> {
        self.segment_for(hash).find(hash, |_| true).map(|(_, record)| record).inspect(|it| it.prefetch_with_value())
    }

    /// Looks `key` up once, for any number of reads and changes.
    #[inline(always)]
    pub fn place(&mut self, key: &[u8]) -> Place<'_> {
        let (hash, position) = self.find(key);
        let segment = self.segment_of(segment_bits(hash));
        Place { table: self, hash, segment, position: (position != NOWHERE).then_some(position) }
    }

    /// A key's hash and position: two words, which are returned in registers.
    #[inline(never)]
    fn find(&self, key: &[u8]) -> (u64, usize) {
        let hash = hash_key(key);
        let segment = self.segment_for(hash);
        segment.prefetch_for_writing();
        (hash, segment.find(hash, |record| is_named(record, key)).map_or(NOWHERE, |(position, _)| position))
    }

    /// Whatever is there now.
    #[inline]
    pub fn at(&self, spot: Spot) -> Option<&Record> {
        self.segments.get(spot.segment)?.get(spot.position as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Record> {
        self.segments.iter().flat_map(|segment| {
            segment.prefetch();
            segment.iter()
        })
    }

    /// Visits every record and lets go of each segment once past it, so that a snapshot holds less as it is written.
    pub fn consume<E>(self, mut visit: impl FnMut(&Record) -> Result<(), E>) -> Result<(), E> {
        self.segments.into_iter().try_for_each(|segment| {
            segment.prefetch();
            segment.iter().try_for_each(&mut visit)
        })
    }

    /// Picks a record, with close to equal chances.
    pub fn random(&self) -> Option<&Record> {
        self.random_spot().map(|(_, record)| record)
    }

    pub(super) fn random_spot(&self) -> Option<(Spot, &Record)> {
        if self.is_empty() {
            return None;
        }
        let least_end = if self.segments.len() == 1 { 1 } else { FULL_POSITIONS };
        loop {
            let index = fastrand::usize(..self.segments.len());
            let position = fastrand::usize(..self.segments[index].end().max(least_end));
            if let Some(record) = self.segments[index].get(position) {
                return Some((Spot::new(index, position), record));
            }
        }
    }

    pub(super) fn segment_count(&self) -> usize {
        self.segments.len()
    }

    /// Visits the records of a segment, whose keys are a fair sample of all.
    #[inline]
    pub(super) fn visit_segment(&self, index: usize, mut visit: impl FnMut(Spot, &Record)) {
        self.segments[index].prefetch_headers();
        self.segments[index].entries().for_each(|(position, record)| visit(Spot::new(index, position), record));
    }

    /// Moves a segment out of a page that is being emptied, and offers its records for moving too.
    pub(super) fn relocate(&mut self, index: usize, visit: impl FnMut(&mut Record)) {
        self.segments[index].relocate(visit);
    }

    #[cold]
    fn split(&mut self) {
        let new = self.segments.len();
        self.mask = (new + 1).next_power_of_two() - 1;
        let (mask, old) = (self.mask, new & (self.mask >> 1));
        let (len, earliest) = (self.segments[old].len(), self.segments[old].earliest);
        let source =
            std::mem::replace(&mut self.segments[old], Segment::for_growing(len / 2, mask.count_ones(), earliest));
        self.segments.push(Segment::for_growing(len / 2, mask.count_ones(), earliest));
        self.timed.set(new, earliest != u64::MAX);
        source.drain(|hash, tag, record| {
            let half = if segment_bits(hash) as usize & mask == new { new } else { old };
            self.segments[half].insert(hash, tag, record);
        });
    }

    #[cold]
    fn merge(&mut self) {
        let Some(last) = self.segments.pop() else { return };
        let (count, index) = (self.segments.len(), self.segments.len() & (self.mask >> 1));
        self.mask = count.next_power_of_two() - 1;
        let target = &mut self.segments[index];
        let mut merged =
            Segment::for_growing(target.len() + last.len(), last.depth() - 1, target.earliest.min(last.earliest));
        self.timed.set(count, false);
        self.timed.set(index, merged.earliest != u64::MAX);
        last.drain(|hash, tag, record| _ = merged.insert(hash, tag, record));
        std::mem::replace(target, merged).drain(|hash, tag, record| _ = target.insert(hash, tag, record));
        if count < self.segments.capacity() / 4 {
            self.segments.grow(2 * count);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    impl Table {
        fn insert(&mut self, record: Record) -> Option<Record> {
            self.place(record.key()).put(record)
        }

        fn remove(&mut self, key: &[u8]) -> Option<Record> {
            self.place(key).remove()
        }
    }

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
        [(30, 1), (500, 40), (4000, 70)].into_iter().for_each(|(keys, count)| scan_while_changing(keys, count));
    }

    fn scan_while_changing(lasting_keys: u32, count: usize) {
        let mut table = Table::default();
        let lasting: BTreeSet<_> = (5000..5000 + lasting_keys).map(|n| n.to_le_bytes().to_vec()).collect();
        lasting.iter().for_each(|key| drop(table.insert(Record::string(key, b"stays"))));
        let (mut seen, mut cursor) = (Vec::new(), 0);
        for round in 0.. {
            cursor = table.scan(cursor, count, |r| seen.extend((r.value() == b"stays").then(|| r.key().to_vec())));
            assert!(cursor < table.len().next_power_of_two() as u64);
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
