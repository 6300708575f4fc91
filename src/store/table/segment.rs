//! One of a table's small hash tables, shared by its clones until one of them writes.
//!
//! A record lies in the bucket that its hash names, or else in the next one with room, so a lookup nearly always reads
//! one cache line. There may be any number of buckets, so a segment is never much emptier than it has to be.
//! The buckets are in the order of a scan, so a short scan reads only a few.

use std::ops::RangeInclusive;

use super::bucket::{Bucket, SLOTS, Slots, Tag};
use super::hashing::{SEGMENT_SHIFT, SKEWED_BITS, rehash};
use crate::memory::prefetch;
use crate::memory::slab::SharedSlice;
use crate::store::Record;

/// Records per bucket, at which a segment grows.
const MOST_PER_BUCKET: usize = 6;
/// The same, below which it shrinks.
const LEAST_PER_BUCKET: usize = 2;
/// A record's position is its bucket times this, plus its slot.
pub const STRIDE: usize = SLOTS + 1;

#[derive(Clone)]
pub struct Segment {
    buckets: SharedSlice<Bucket>,
    len: u32,
    /// How many segment bits its keys have in common.
    depth: u8,
    /// Where the byte of a hash lies that chooses the bucket: after those bits, and after the skewed ones.
    shift: u8,
    /// No deadline noted in this segment is earlier.
    pub earliest: u64,
}

static REVERSED: [u8; 256] = {
    let (mut reversed, mut byte) = ([0; _], 0);
    while byte < reversed.len() {
        reversed[byte] = (byte as u8).reverse_bits();
        byte += 1;
    }
    reversed
};

#[inline(always)]
fn after(index: usize, buckets: usize) -> usize {
    if index + 1 == buckets { 0 } else { index + 1 }
}

impl Segment {
    pub fn new(capacity: usize, depth: u32, earliest: u64) -> Self {
        let buckets = SharedSlice::from_fn(capacity / MOST_PER_BUCKET + 1, |_| Bucket::default());
        Self { buckets, len: 0, depth: depth as u8, shift: (SEGMENT_SHIFT + depth.max(SKEWED_BITS)) as u8, earliest }
    }

    /// With room to grow by a quarter, since each growth reads every key.
    pub fn for_growing(len: usize, depth: u32, earliest: u64) -> Self {
        Self::new(len + len / 4, depth, earliest)
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn depth(&self) -> u32 {
        self.depth.into()
    }

    /// The bucket at which the search for a hash starts.
    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        (usize::from(REVERSED[usize::from((hash >> self.shift) as u8)]) * self.buckets.len()) >> 8
    }

    /// All positions are below this.
    pub fn end(&self) -> usize {
        self.buckets.len() * STRIDE
    }

    /// The position of the first record that may have this hash and that `is_it` accepts.
    #[inline(always)]
    pub fn find(&self, hash: u64, mut is_it: impl FnMut(&Record) -> bool) -> Option<(usize, &Record)> {
        let first = self.home(hash);
        let mut index = first;
        loop {
            let bucket = self.buckets.get(index)?;
            for slot in bucket.matching(Tag::of(hash)) {
                if let Some(Some(record)) = bucket.records.get(slot)
                    && is_it(record)
                {
                    return Some((index * STRIDE + slot, record));
                }
            }
            index = after(index, self.buckets.len());
            if !bucket.was_passed() || index == first {
                return None;
            }
        }
    }

    #[inline(always)]
    pub fn get(&self, position: usize) -> Option<&Record> {
        self.buckets.get(position / STRIDE)?.records.get(position % STRIDE)?.as_ref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, position: usize) -> Option<&mut Record> {
        self.buckets_mut().get_mut(position / STRIDE)?.records.get_mut(position % STRIDE)?.as_mut()
    }

    #[inline(always)]
    fn buckets_mut(&mut self) -> &mut [Bucket] {
        if self.buckets.is_shared() {
            self.unshare();
        }
        self.buckets.get_mut().expect("it has just been copied")
    }

    /// The copy has its records in the same positions.
    #[cold]
    fn unshare(&mut self) {
        self.prefetch();
        self.buckets = SharedSlice::from_fn(self.buckets.len(), |index| self.buckets[index].clone());
    }

    /// Adds a record whose key is not here yet, and returns its position.
    #[inline(always)]
    pub fn insert(&mut self, hash: u64, tag: Tag, record: Record) -> usize {
        if self.len() >= self.buckets.len() * MOST_PER_BUCKET {
            self.rebuild();
        }
        self.len += 1;
        let (mut index, buckets) = (self.home(hash), self.buckets_mut());
        loop {
            if let Some(slot) = buckets[index].vacant().next() {
                buckets[index].put(slot, tag, record);
                return index * STRIDE + slot;
            }
            buckets[index].count_passed(1);
            index = after(index, buckets.len());
        }
    }

    /// Takes out the record at `position`, which has this hash.
    #[inline(always)]
    pub fn remove(&mut self, hash: u64, position: usize) -> Option<Record> {
        let (mut index, buckets) = (self.home(hash), self.buckets_mut());
        let (_, record) = buckets[position / STRIDE].take(position % STRIDE)?;
        while index != position / STRIDE {
            buckets[index].count_passed(-1);
            index = after(index, buckets.len());
        }
        self.len -= 1;
        if self.len() < (self.buckets.len() - 1) * LEAST_PER_BUCKET {
            self.rebuild();
        }
        Some(record)
    }

    /// Fits the number of buckets to the records.
    #[cold]
    fn rebuild(&mut self) {
        let old = std::mem::replace(self, Self::for_growing(self.len() + 1, self.depth(), self.earliest));
        old.drain(|hash, tag, record| _ = self.insert(hash, tag, record));
    }

    /// Hands over every record, with its hash.
    #[inline(always)]
    pub fn drain(mut self, mut take: impl FnMut(u64, Tag, Record)) {
        self.prefetch();
        for bucket in self.buckets_mut() {
            for slot in bucket.occupied() {
                if let Some((tag, record)) = bucket.take(slot) {
                    take(rehash(&record), tag, record);
                }
            }
        }
    }

    #[inline(always)]
    pub fn mark_timed(&mut self, position: usize) {
        if !self.buckets[position / STRIDE].is_timed(position % STRIDE) {
            self.buckets_mut()[position / STRIDE].set_timed(position % STRIDE, true);
        }
    }

    #[inline(always)]
    fn chosen(&self, slots: impl Fn(&Bucket) -> Slots) -> impl Iterator<Item = (usize, &Record)> {
        self.buckets.iter().enumerate().flat_map(move |(index, bucket)| {
            slots(bucket).filter_map(move |slot| Some((index * STRIDE + slot, bucket.records.get(slot)?.as_ref()?)))
        })
    }

    /// Every record, with its position.
    #[inline(always)]
    pub fn entries(&self) -> impl Iterator<Item = (usize, &Record)> {
        self.chosen(Bucket::occupied)
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = &Record> {
        self.entries().map(|(_, record)| record)
    }

    /// The records with these ranks in a scan, which are all this segment's, and some others.
    #[inline]
    pub fn around_ranks(&self, ranks: RangeInclusive<u32>) -> impl Iterator<Item = &Record> + Clone {
        let (home, all) = (|rank: &u32| self.home(u64::from(rank.reverse_bits()) << SEGMENT_SHIFT), self.buckets.len());
        let is_in_order = (SKEWED_BITS..=u32::BITS - u8::BITS).contains(&self.depth());
        let (first, mut last) = if is_in_order { (home(ranks.start()), home(ranks.end())) } else { (0, all - 1) };
        while last + 1 - first < all && self.buckets[last % all].was_passed() {
            last += 1;
        }
        let (buckets, wrapped) =
            (&self.buckets[first..all.min(last + 1)], &self.buckets[..(last + 1).saturating_sub(all)]);
        buckets
            .iter()
            .chain(wrapped)
            .flat_map(|bucket| bucket.occupied().filter_map(|slot| bucket.records.get(slot)?.as_ref()))
    }

    /// The records for which a deadline has been noted.
    pub fn timed(&self) -> impl Iterator<Item = (usize, &Record)> {
        self.chosen(Bucket::timed)
    }

    /// Visits the records for which a deadline has been noted. `visit` returns the deadline now, or `u64::MAX`.
    #[inline(always)]
    pub fn review(&mut self, mut visit: impl FnMut(usize, &Record) -> u64) {
        self.timed().for_each(|(_, record)| record.prefetch_header());
        self.earliest = u64::MAX;
        for index in 0..self.buckets.len() {
            for slot in self.buckets[index].timed() {
                let position = index * STRIDE + slot;
                let deadline = self.get(position).map_or(u64::MAX, |record| visit(position, record));
                self.earliest = self.earliest.min(deadline);
                if let (u64::MAX, Some(buckets)) = (deadline, self.buckets.get_mut()) {
                    buckets[index].set_timed(slot, false);
                }
            }
        }
    }

    /// Moves the buckets if they should move, and visits every record. A shared segment is left alone.
    pub fn relocate(&mut self, visit: impl FnMut(&mut Record)) {
        self.prefetch_headers();
        let should_move = self.buckets.should_move();
        let Some(buckets) = self.buckets.get_mut() else { return };
        buckets.iter_mut().flat_map(|bucket| bucket.records.iter_mut().flatten()).for_each(visit);
        if should_move {
            self.buckets = SharedSlice::from_fn(buckets.len(), |index| std::mem::take(&mut buckets[index]));
        }
    }

    /// Starts loading the bucket for a hash, and the next, which one lookup in ten goes on to.
    #[inline(always)]
    pub fn prefetch_bucket(&self, hash: u64) {
        let bucket = self.buckets.as_ptr().wrapping_add(self.home(hash));
        prefetch(bucket.addr());
        prefetch(bucket.wrapping_add(1).addr());
    }

    #[inline(always)]
    pub fn prefetch_for_writing(&self) {
        self.buckets.prefetch_owners();
    }

    /// Before a pass over every key, so that their cache misses overlap.
    pub fn prefetch(&self) {
        self.iter().for_each(Record::prefetch);
    }

    pub fn prefetch_headers(&self) {
        self.iter().for_each(Record::prefetch_header);
    }
}
