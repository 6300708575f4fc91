//! Rows by the name that they start with: the large form of a hash or a set, and the index of a sorted set.
//!
//! A bucket is a block of some twenty rows, so a row costs about three bytes more than its items. Buckets split and
//! merge one at a time.

mod buckets;
mod scan;

use std::ops::Range;

pub use buckets::Buckets;
use buckets::bucket_bits;
pub use scan::scan_small;
use smallvec::SmallVec;

use super::hash_key;
use super::packed::{At, Block, BlockBuilder, Coded, Label, Rows, label_of};

/// On average, the rows and the bytes of a bucket at which another one splits.
const SPLIT_ROWS: usize = 16;
const SPLIT_BYTES: usize = 512;
/// With fewer rows than this it does not, however long they are.
const MIN_SPLIT_ROWS: usize = 4;
/// A bulk load trusts a claimed length only this far.
const MAX_RESERVED: usize = 1 << 16;
/// What a bucket takes besides its rows.
const BUCKET_OVERHEAD: usize = size_of::<Block>() + 16;

/// Rows of `WIDTH` items. A text of more than `INLINE` bytes is kept apart.
#[derive(Clone)]
pub struct Members<const WIDTH: usize, const INLINE: usize> {
    buckets: Buckets,
    len: usize,
    /// The bytes of the rows, and the same with the items that are kept apart.
    size: usize,
    memory: usize,
    labels: [Label; 2],
}

/// Where a name is, or would go. It holds until the next change.
pub struct Lookup<'n> {
    bucket: usize,
    pub hash: u64,
    pub name: Coded<'n>,
    pub row: Option<At>,
}

impl<const WIDTH: usize, const INLINE: usize> Members<WIDTH, INLINE> {
    /// Takes its labels from the texts of a row. Call [`Members::settle`] once those that were expected have come.
    pub fn expecting(len: usize, typical: &[&[u8]]) -> Self {
        Self::with_buckets(len.clamp(1, MAX_RESERVED).div_ceil(SPLIT_ROWS), typical)
    }

    fn with_buckets(buckets: usize, typical: &[&[u8]]) -> Self {
        let label =
            |column: usize| typical.get(column).map_or(&[][..], |text| label_of(text)).iter().copied().collect();
        Self { buckets: Buckets::new(buckets), len: 0, size: 0, memory: 0, labels: [label(0), label(1)] }
    }

    /// Makes each bucket once. `row` completes the row with an index, of at least one. `None` if a name occurs twice.
    #[inline]
    pub fn from_rows<'n>(
        len: usize,
        name: impl Fn(usize) -> &'n [u8],
        row: impl Fn(usize, Coded<'n>) -> [Coded<'n>; WIDTH],
    ) -> Option<Self> {
        let size: usize = (0..len).map(|index| name(index).len()).filter(|len| *len <= INLINE).sum();
        let buckets = len.div_ceil(SPLIT_ROWS).max((size / SPLIT_BYTES).min(len / MIN_SPLIT_ROWS));
        let mut members = Self::with_buckets(buckets, &[name(len / 2)]);
        // Each bucket's rows are chained through their indexes.
        let (mut lasts, mut earlier) = (vec![usize::MAX; buckets], Vec::with_capacity(len));
        for index in 0..len {
            let hash = hash_key(name(index));
            earlier.push((std::mem::replace(&mut lasts[members.buckets.index_for(bucket_bits(hash))], index), hash));
        }
        let (mut block, mut hashes) = (BlockBuilder::default(), SmallVec::<[u64; 64]>::new());
        for (bucket, last) in lasts.into_iter().enumerate() {
            let chain = |from: usize| {
                std::iter::successors(Some(from), |at| Some(earlier.get(*at)?.0)).take_while(|at| *at < len)
            };
            for index in chain(last) {
                let hash = earlier[index].1;
                if hashes.contains(&hash) && chain(last).filter(|other| name(*other) == name(index)).count() > 1 {
                    return None;
                }
                hashes.push(hash);
                block.push(&row(index, members.code_name(name(index), hash)));
            }
            hashes.clear();
            let block = block.finish();
            (members.size, members.memory) = (members.size + block.size(), members.memory + block.memory());
            *members.buckets.get_mut(bucket) = block;
        }
        Some(Self { len, ..members })
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn buckets(&self) -> &Buckets {
        &self.buckets
    }

    /// That of the names.
    #[inline(always)]
    pub fn label(&self) -> &[u8] {
        &self.labels[0]
    }

    #[inline(always)]
    pub fn memory(&self) -> usize {
        self.memory_inline() + (self.memory - self.size)
    }

    /// The same without the items that are kept apart.
    #[inline(always)]
    pub fn memory_inline(&self) -> usize {
        self.size + self.buckets.len() * BUCKET_OVERHEAD
    }

    /// About how many allocations dropping it would free.
    pub fn allocations(&self) -> usize {
        self.buckets.len() + self.len.min((self.memory - self.size) / INLINE)
    }

    #[inline(always)]
    fn rows_of<'a>(&'a self, block: &'a Block) -> Rows<'a> {
        block.rows(WIDTH, [&self.labels[0], &self.labels[1]])
    }

    /// The rows of a bucket that may not be in the cache.
    #[inline(always)]
    fn fetch(&self, bucket: usize) -> Rows<'_> {
        let block = self.buckets.get(bucket);
        block.prefetch();
        self.rows_of(block)
    }

    /// A name in the form that it has here.
    #[inline(always)]
    pub fn code_name<'n>(&self, name: &'n [u8], hash: u64) -> Coded<'n> {
        Coded::new(name, self.label()).apart_over(INLINE, hash as u8)
    }

    /// The same for the second column.
    #[inline(always)]
    pub fn code_value<'v>(&self, value: &'v [u8]) -> Coded<'v> {
        Coded::new(value, &self.labels[1]).apart_over(INLINE, 0)
    }

    /// The rows among which a name belongs, and where it is.
    #[inline(always)]
    pub fn find<'n>(&self, name: &'n [u8]) -> (Rows<'_>, Lookup<'n>) {
        let hash = hash_key(name);
        let bucket = self.buckets.index_for(bucket_bits(hash));
        self.buckets.get(bucket).prefetch();
        let (name, rows) = (self.code_name(name, hash), self.rows_of(self.buckets.get(bucket)));
        (rows, Lookup { bucket, hash, name, row: rows.find(&name) })
    }

    #[inline(always)]
    pub fn get(&self, name: &[u8]) -> Option<(Rows<'_>, At)> {
        let (rows, lookup) = self.find(name);
        Some((rows, lookup.row?))
    }

    /// Adds a row whose name was not found.
    #[inline(always)]
    pub fn insert(&mut self, lookup: &Lookup, row: &[Coded; WIDTH]) {
        let end = self.rows_of(self.buckets.get(lookup.bucket)).end();
        self.edit(lookup.bucket, end..end, row);
        let buckets = self.buckets.len();
        if self.len > buckets * SPLIT_ROWS || self.size > buckets * SPLIT_BYTES && self.len > buckets * MIN_SPLIT_ROWS {
            self.split();
        }
    }

    /// Replaces the last items of a row that is there.
    #[inline(always)]
    pub fn replace(&mut self, lookup: &Lookup, last: &[Coded]) {
        if let Some(row) = lookup.row {
            let rows = self.rows_of(self.buckets.get(lookup.bucket));
            let start = rows.skip(row, WIDTH - last.len());
            self.edit(lookup.bucket, start..rows.skip(start, last.len()), last);
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, lookup: &Lookup) {
        if let Some(row) = lookup.row {
            self.edit(lookup.bucket, self.rows_of(self.buckets.get(lookup.bucket)).whole(row), &[]);
            self.settle();
        }
    }

    #[inline(always)]
    fn edit(&mut self, bucket: usize, span: Range<At>, new: &[Coded]) {
        let edit = self.rows_of(self.buckets.get(bucket)).edit(span, new);
        self.len = self.len + edit.lens[1] - edit.lens[0];
        self.size = self.size.wrapping_add_signed(edit.growth());
        self.memory = self.memory.wrapping_add_signed(self.buckets.get_mut(bucket).edit(&edit));
    }

    /// Merges buckets while there are too many.
    #[inline(always)]
    pub fn settle(&mut self) {
        while let spare @ 1.. = self.buckets.len() - 1
            && (self.len < 2 * spare || 2 * self.len < spare * SPLIT_ROWS && 2 * self.size < spare * SPLIT_BYTES)
        {
            self.merge();
        }
    }

    #[inline(never)]
    fn split(&mut self) {
        self.buckets.push();
        let indexes = [self.buckets.source_of_last(), self.buckets.len() - 1];
        let (rows, mut halves) = (self.fetch(indexes[0]), [(); 2].map(|()| BlockBuilder::default()));
        rows.prefetch_apart();
        for row in rows.starts() {
            let index = self.buckets.index_for(bucket_bits(rows.item(row, 0).with(hash_key)));
            halves[usize::from(index == indexes[1])].copy(&rows, rows.whole(row));
        }
        indexes.into_iter().zip(&mut halves).for_each(|(index, half)| *self.buckets.get_mut(index) = half.finish());
    }

    #[inline(never)]
    fn merge(&mut self) {
        let (target, last) = (self.buckets.source_of_last(), self.buckets.pop());
        let both = BlockBuilder::default().copy_all(&self.fetch(target)).copy_all(&self.rows_of(&last)).finish();
        *self.buckets.get_mut(target) = both;
    }

    /// As [`Collection::relocate`](super::Collection::relocate). `visit` gets each block that is not shared.
    pub fn relocate_showing(&mut self, from: usize, visit: impl FnMut(&Block)) -> Option<usize> {
        self.buckets.relocate(from, visit)
    }

    /// The rows of each bucket.
    #[inline]
    pub fn runs(&self) -> impl Iterator<Item = Rows<'_>> {
        let last = self.buckets.len() - 1;
        (0..=last).map(move |index| {
            self.buckets.get(last.min(index + 2)).prefetch();
            self.rows_of(self.buckets.get(index))
        })
    }

    /// Picks a row, with close to equal chances.
    #[inline]
    pub fn random(&self) -> Option<(Rows<'_>, At)> {
        // A bucket that is yet to be split has up to twice the average.
        let most = if self.buckets.len() == 1 { 1 } else { 2 * self.len / self.buckets.len() + 12 };
        let draw = || {
            let bucket = fastrand::usize(..self.buckets.len());
            let len = self.buckets.get(bucket).len();
            let index = Some(fastrand::usize(..most.max(len))).filter(|index| *index < len)?;
            let rows = self.fetch(bucket);
            Some((rows, rows.row(index)))
        };
        (self.len > 0).then(|| std::iter::repeat_with(draw).flatten().next())?
    }
}

/// A builder was given a field or member that it already has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Duplicate;
