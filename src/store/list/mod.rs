//! Lists. A list is a run of packed chunks, and a small one has a single chunk: the key's own record.

mod builder;
mod chunks;
mod edit;

use std::ops::Range;

pub use builder::ListBuilder;
pub use chunks::Chunks;

use super::packed::{Item, Member, Rows, Small};
use super::{Kind, Record, Type};

/// A change at the front of a chunk moves all of it, so chunks stay small. A single item may be larger.
const MAX_CHUNK_BYTES: usize = 4000;
const MAX_CHUNK_ITEMS: usize = 1024;

#[inline]
fn fits(count: usize, bytes: usize) -> bool {
    count <= 1 || count <= MAX_CHUNK_ITEMS && bytes <= MAX_CHUNK_BYTES
}

#[inline(always)]
fn rows_of(chunk: &Record) -> Rows<'_> {
    Small::rows(Some(chunk), 1)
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

#[expect(clippy::len_without_is_empty, reason = "a list that exists is never empty")]
impl<'a> ListView<'a> {
    #[inline]
    pub fn len(self) -> usize {
        self.large.map_or_else(|| Small::len(self.record), Chunks::len)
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

    pub fn iter(self) -> impl Iterator<Item = Item<'a>> {
        (0..self.chunk_count()).flat_map(move |chunk| rows_of(self.chunk(chunk)).names())
    }

    /// Visits items that are in range, starting from an end. This is quicker than [`ListView::iter`].
    #[inline]
    pub fn visit(self, mut indexes: Range<usize>, from: End, mut visit: impl FnMut(&Member<'a>)) {
        while !indexes.is_empty() {
            let (chunk, within) = self.locate(if from == End::Left { indexes.start } else { indexes.end - 1 });
            let rows = rows_of(self.chunk(chunk));
            rows.visit_items(rows.take_span(within, &mut indexes, from == End::Right), from == End::Right, &mut visit);
        }
    }

    /// The index must be in range.
    #[inline]
    pub fn get(self, index: usize) -> Item<'a> {
        let (chunk, within) = self.locate(index);
        let rows = rows_of(self.chunk(chunk));
        rows.item(rows.row(within), 0)
    }

    #[inline]
    pub fn peek(self, end: End) -> Item<'a> {
        let rows = rows_of(self.chunk(if end == End::Left { 0 } else { self.chunk_count() - 1 }));
        rows.item(if end == End::Left { rows.start() } else { rows.back(rows.end(), 1) }, 0)
    }

    /// Gives the index of each `item` among the `depth` nearest an end, in that order, until `visit` returns false.
    #[inline]
    pub fn search(self, item: &[u8], from: End, depth: usize, mut visit: impl FnMut(usize) -> bool) {
        let (mut passed, last) = (0, self.len() - 1);
        (0..self.chunk_count()).all(|step| {
            let rows = rows_of(self.chunk(if from == End::Left { step } else { self.chunk_count() - 1 - step }));
            let wanted = rows.code(item, 0);
            let is_it = rows.matcher(&wanted);
            let step = |row| {
                passed += 1;
                passed <= depth
                    && (!is_it(row) || visit(if from == End::Left { passed - 1 } else { last + 1 - passed }))
            };
            if from == End::Left { rows.starts().all(step) } else { rows.starts().rev().all(step) }
        });
    }
}
