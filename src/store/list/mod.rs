//! Lists. A list is a run of packed chunks, and a small one has a single chunk: the key's own record.

mod builder;
mod chunks;
mod edit;

use std::ops::Range;

pub use builder::ListBuilder;
pub use chunks::Chunks;

use super::packed::{self, Framed, MAX_ITEMS};
use super::{Kind, Record, Type};

/// A change at the front of a chunk moves all of it, so chunks stay small. A single item may be larger.
const MAX_CHUNK_BYTES: usize = 4000;

#[inline]
fn fits(count: usize, bytes: usize) -> bool {
    count <= 1 || count <= MAX_ITEMS && bytes <= MAX_CHUNK_BYTES
}

pub struct List;

impl Type for List {
    const KIND: Kind = Kind::List;
    type View<'a> = ListView<'a>;

    #[inline]
    fn view(record: &Record, _: u64) -> ListView<'_> {
        ListView { record, large: record.collection() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Left,
    Right,
}

#[derive(Clone, Copy)]
pub struct ListView<'a> {
    record: &'a Record,
    large: Option<&'a Chunks>,
}

/// Where the item with this index starts in a chunk, found from the nearer end.
#[inline]
fn offset(chunk: &Record, index: usize) -> usize {
    let mut items = Framed(chunk.value());
    if index <= chunk.count() / 2 {
        (0..index).for_each(|_| _ = items.next());
        chunk.value().len() - items.0.len()
    } else {
        (index..chunk.count()).for_each(|_| _ = items.next_back());
        items.0.len()
    }
}

#[expect(clippy::len_without_is_empty, reason = "a list that exists is never empty")]
impl<'a> ListView<'a> {
    #[inline]
    pub fn len(self) -> usize {
        self.large.map_or(self.record.count(), Chunks::len)
    }

    #[inline]
    fn chunk_count(self) -> usize {
        self.large.map_or(1, Chunks::chunk_count)
    }

    #[inline]
    fn chunk(self, chunk: usize) -> &'a Record {
        self.large.map_or(self.record, |large| large.chunk(chunk))
    }

    #[inline]
    fn locate(self, index: usize) -> (usize, usize) {
        self.large.map_or((0, index), |large| large.locate(index))
    }

    #[inline]
    fn items_of(self, chunks: Range<usize>) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        chunks.flat_map(move |chunk| Framed(self.chunk(chunk).value()))
    }

    #[inline]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        self.items_of(0..self.chunk_count())
    }

    /// The items from an index on.
    #[inline]
    pub fn iter_from(self, index: usize) -> impl Iterator<Item = &'a [u8]> {
        let (chunk, within) = self.locate(index.min(self.len()));
        let first = self.chunk(chunk);
        Framed(&first.value()[offset(first, within)..]).chain(self.items_of(chunk + 1..self.chunk_count()))
    }

    #[inline]
    pub fn get(self, index: usize) -> Option<&'a [u8]> {
        self.iter_from(index).next()
    }

    #[inline]
    pub fn peek(self, end: End) -> &'a [u8] {
        let item = match end {
            End::Left => Framed(self.chunk(0).value()).next(),
            End::Right => Framed(self.chunk(self.chunk_count() - 1).value()).next_back(),
        };
        item.unwrap_or_default()
    }

    /// Gives the index of each `item` among the `depth` nearest an end, in that order, until `visit` returns false.
    #[inline]
    pub fn search(self, item: &[u8], from: End, depth: usize, mut visit: impl FnMut(usize) -> bool) {
        let (mut passed, last) = (0, self.len() - 1);
        let mut step = |candidate: &[u8]| {
            let index = if from == End::Left { passed } else { last - passed };
            passed += 1;
            passed <= depth && (!packed::same(candidate, item) || visit(index))
        };
        match from {
            End::Left => self.iter().all(&mut step),
            End::Right => self.iter().rev().all(&mut step),
        };
    }
}
