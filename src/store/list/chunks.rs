//! The large form of a list: a queue of packed chunks, none of them empty.
//!
//! Each chunk carries the position of its first item, so an index is found by binary search. Positions are relative: a
//! change renumbers whichever side of it has fewer chunks, which is none at either end. A change in the middle always
//! follows a scan for its place, and that costs more.

use std::collections::VecDeque;
use std::ops::Range;

use crate::store::open_key::Changed;
use crate::store::packed::{Edit, Small, Splice};
use crate::store::{Collection, Record, reclaim};

#[derive(Clone)]
struct Chunk {
    start: isize,
    items: Record,
}

#[derive(Clone, Default)]
pub struct Chunks {
    chunks: VecDeque<Chunk>,
    len: usize,
    /// What the chunks' records take.
    bytes: usize,
}

pub enum ChunksUndo {
    /// The step's bytes stood where these do now, in a chunk that had this count and `growth` fewer items.
    Spliced { chunk: u32, start: u32, len: u32, count: u8, growth: i16 },
    /// `old` stood where these chunks do now.
    Replaced { start: u32, len: u32, old: Box<[Record]> },
}

impl Chunks {
    pub(super) fn new(chunks: Vec<Record>) -> Self {
        let mut list = Self::default();
        list.exchange(0..0, chunks);
        list
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn chunk_count(&self) -> usize {
        self.chunks.len()
    }

    #[inline]
    pub(super) fn chunk(&self, chunk: usize) -> &Record {
        &self.chunks[chunk].items
    }

    /// The chunk that holds an index, and the index within it. The list's length falls at the end of the last chunk.
    #[inline]
    pub(super) fn locate(&self, index: usize) -> (usize, usize) {
        let last = self.chunks.len() - 1;
        let position = self.chunks[0].start + index as isize;
        let chunk = match index {
            0 => 0,
            _ if position >= self.chunks[last].start => last,
            _ => self.chunks.partition_point(|chunk| chunk.start <= position) - 1,
        };
        (chunk, (position - self.chunks[chunk].start) as usize)
    }

    #[inline]
    pub(super) fn edit(&mut self, chunk: usize, edit: &Edit, changed: &mut Changed<Self>) {
        let growth = edit.lens[1] as i16 - edit.lens[0] as i16;
        self.change(chunk, growth, |items| {
            edit.apply_to_small(&mut InChunk { items, chunk, count: edit.count(), growth: Some(growth), changed });
        });
    }

    /// Puts other chunks in the place of some.
    pub(super) fn replace(&mut self, range: Range<usize>, new: Vec<Record>, changed: &mut Changed<Self>) {
        let (start, len) = (range.start as u32, new.len() as u32);
        let mut old = self.exchange(range, new);
        if changed.is_recording() {
            changed.retains(old.iter().map(Record::allocated).sum());
        } else {
            reclaim::release(old.len(), std::mem::take(&mut old));
        }
        changed.report(ChunksUndo::Replaced { start, len, old: old.into() }, &[]);
    }

    /// Changes a chunk, which then has `growth` more items.
    #[inline(always)]
    fn change(&mut self, chunk: usize, growth: i16, change: impl FnOnce(&mut Record)) {
        let shift = self.renumber(chunk..chunk + 1, growth.into());
        let Chunk { start, items } = &mut self.chunks[chunk];
        *start += shift;
        self.bytes -= items.allocated();
        change(items);
        self.bytes += items.allocated();
    }

    fn exchange(&mut self, range: Range<usize>, new: Vec<Record>) -> Vec<Record> {
        let at = range.start;
        let end = self.chunks.front().map_or(0, |first| first.start) + self.len as isize;
        let start = self.chunks.get(at).map_or(end, |chunk| chunk.start);
        let old: Vec<_> = self.chunks.drain(range).map(|chunk| chunk.items).collect();
        let total = |records: &[Record], of: fn(&Record) -> usize| records.iter().map(of).sum::<usize>();
        self.bytes = self.bytes + total(&new, Record::allocated) - total(&old, Record::allocated);
        let growth = total(&new, Small::len) as isize - total(&old, Small::len) as isize;
        let mut start = start + self.renumber(at..at, growth);

        // Rotating costs only the shorter side, and lets any number of chunks be pushed at the back.
        let after = self.chunks.len() - at;
        self.chunks.rotate_right(after);
        for items in new {
            let count = Small::len(&items) as isize;
            self.chunks.push_back(Chunk { start, items });
            start += count;
        }
        self.chunks.rotate_left(after);
        if self.chunks.capacity() > 8 * self.chunks.len().max(4) {
            self.chunks.shrink_to(2 * self.chunks.len());
        }
        old
    }

    /// Renumbers one side of `chunks` so that they can hold `growth` more items. Returns how far their own start moves.
    #[inline]
    fn renumber(&mut self, chunks: Range<usize>, growth: isize) -> isize {
        self.len = self.len.wrapping_add_signed(growth);
        if growth == 0 {
            0
        } else if chunks.start < self.chunks.len() - chunks.end {
            (0..chunks.start).for_each(|chunk| self.chunks[chunk].start -= growth);
            -growth
        } else {
            (chunks.end..self.chunks.len()).for_each(|chunk| self.chunks[chunk].start += growth);
            0
        }
    }
}

/// Splices that count as one change of a list.
struct InChunk<'c, 'l, 'a> {
    items: &'c mut Record,
    chunk: usize,
    count: u8,
    /// Reported with the first of them.
    growth: Option<i16>,
    changed: &'c mut Changed<'l, 'a, Chunks>,
}

impl Splice for InChunk<'_, '_, '_> {
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        self.items.value()
    }

    #[inline(always)]
    fn splice(&mut self, range: Range<usize>, len: usize) -> &mut [u8] {
        let growth = self.growth.take().unwrap_or_else(|| {
            self.changed.count_with_previous();
            0
        });
        let (chunk, start, count) = (self.chunk as u32, range.start as u32, self.items.count() as u8);
        let step = ChunksUndo::Spliced { chunk, start, len: len as u32, count, growth };
        self.changed.report(step, &self.items.value()[range.clone()]);
        self.items.resize(range, len, self.count)
    }
}

impl Collection for Chunks {
    type Undo = ChunksUndo;

    fn undo(&mut self, step: ChunksUndo, bytes: &[u8]) {
        let span = |start: u32, len: u32| start as usize..start as usize + len as usize;
        match step {
            ChunksUndo::Spliced { chunk, start, len, count, growth } => self.change(chunk as usize, -growth, |items| {
                items.resize(span(start, len), bytes.len(), count).copy_from_slice(bytes);
            }),
            ChunksUndo::Replaced { start, len, old } => drop(self.exchange(span(start, len), old.into())),
        }
    }

    fn relocate(&mut self, from: usize) -> Option<usize> {
        self.chunks.get_mut(from)?.items.relocate();
        Some(from + 1)
    }

    fn allocations(&self) -> usize {
        self.chunks.len()
    }

    fn memory(&self) -> usize {
        size_of::<Self>() + self.bytes + self.chunks.capacity() * size_of::<Chunk>()
    }
}
