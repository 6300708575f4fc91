//! Changes to a list. Callers keep indexes in range.

use std::ops::Range;

use super::{Chunks, End, List, ListBuilder, ListView, fits, offset};
use crate::store::packed::{self, Framed, MAX_ITEMS};
use crate::store::{Editor, Record};

/// Neighbouring items in one chunk. With no items, it is a place to insert at.
struct Span {
    chunk: usize,
    bytes: Range<usize>,
    items: usize,
}

impl ListView<'_> {
    /// Up to `items` items from an index on, as far as its chunk goes.
    #[inline]
    fn span(self, index: usize, items: usize) -> Span {
        let (chunk, within) = self.locate(index);
        let record = self.chunk(chunk);
        let items = items.min(record.count() - within);
        Span { chunk, bytes: offset(record, within)..offset(record, within + items), items }
    }
}

impl Editor<'_, List> {
    /// 0 if the key is missing.
    #[inline]
    pub fn item_count(&self) -> usize {
        self.view().map_or(0, ListView::len)
    }

    /// Pushes the items one after another.
    #[inline]
    pub fn push(&mut self, end: End, items: &[&[u8]]) {
        if self.exists() {
            for item in items {
                self.insert(if end == End::Left { 0 } else { self.item_count() }, item);
            }
            return;
        }
        let mut list = ListBuilder::default();
        match end {
            End::Left => items.iter().rev().for_each(|item| list.push(item)),
            End::Right => items.iter().for_each(|item| list.push(item)),
        }
        if let Some(record) = list.finish(self.key()) {
            self.put_value(record);
        }
    }

    /// Does nothing to a missing list.
    #[inline]
    pub fn insert(&mut self, index: usize, item: &[u8]) {
        if let Some(list) = self.view() {
            self.write(list.span(index, 0), item);
        }
    }

    #[inline]
    pub fn set(&mut self, index: usize, item: &[u8]) {
        if let Some(list) = self.view() {
            self.write(list.span(index, 1), item);
        }
    }

    /// Removes up to `count` items from an end.
    #[inline]
    pub fn trim(&mut self, end: End, count: usize) {
        let len = self.item_count();
        self.remove_range(if end == End::Left { 0..count.min(len) } else { len.saturating_sub(count)..len });
    }

    #[inline]
    fn remove_range(&mut self, mut range: Range<usize>) {
        // At most three rounds: the rest of one chunk, whole chunks, and the start of another.
        while let Some(list) = self.view().filter(|_| !range.is_empty()) {
            let (span, len) = (list.span(range.start, range.len()), list.len());
            let count = list.chunk(span.chunk).count();
            if range.len() == len {
                self.remove_emptied();
            } else if span.items < count {
                self.fill(span.chunk, span.bytes, None, count - span.items);
            } else {
                let end = if range.end == len { list.chunk_count() } else { list.locate(range.end).0 };
                self.replace_chunks(span.chunk..end, Vec::new());
            }
            range.end -= len - self.item_count();
        }
    }

    /// Removes the items at these indexes, which are in ascending order.
    pub fn remove_at(&mut self, indexes: &[usize]) {
        let (Some(list), Some(first), Some(last)) = (self.view(), indexes.first(), indexes.last()) else { return };
        if indexes.len() == list.len() {
            return self.remove_emptied();
        }
        if indexes.len() <= MAX_ITEMS {
            return indexes.iter().rev().for_each(|index| self.remove_range(*index..index + 1));
        }
        let ((first_chunk, within), (last_chunk, _)) = (list.locate(*first), list.locate(*last));
        let (mut kept, mut doomed, mut start) = (ListBuilder::default(), indexes.iter().peekable(), first - within);
        for chunk in (first_chunk..=last_chunk).map(|chunk| list.chunk(chunk)) {
            if doomed.peek().is_some_and(|index| **index < start + chunk.count()) {
                let items = (start..).zip(Framed(chunk.value()));
                items.filter(|(index, _)| doomed.next_if_eq(&index).is_none()).for_each(|(_, item)| kept.push(item));
            } else {
                kept.share_chunk(chunk);
            }
            start += chunk.count();
        }
        self.replace_chunks(first_chunk..last_chunk + 1, kept.into_chunks());
    }

    /// Puts one item in the place of a span.
    #[inline]
    fn write(&mut self, span: Span, item: &[u8]) {
        let Some(chunk) = self.view().map(|list| list.chunk(span.chunk)) else { return };
        let count = chunk.count() - span.items + 1;
        match fits(count, chunk.value().len() - span.bytes.len() + packed::framed_size(item.len())) {
            true => self.fill(span.chunk, span.bytes, Some(item), count),
            false => self.overflow(span, item),
        }
    }

    /// Puts an item, or nothing, in the place of some bytes of a chunk, which then has `count` items.
    #[inline]
    fn fill(&mut self, chunk: usize, bytes: Range<usize>, item: Option<&[u8]>, count: usize) {
        let (size, count) = (item.map_or(0, |item| packed::framed_size(item.len())), count as u8);
        let write = |room: &mut [u8]| item.into_iter().for_each(|item| packed::write_framed(room, item));
        let in_large = self.change_large(|large: &mut Chunks, changed| {
            write(large.splice(chunk, bytes.clone(), (size, count), changed));
        });
        if in_large.is_none() {
            write(self.splice(bytes, size, count));
        }
    }

    /// Writes an item that its chunk has no room for.
    #[cold]
    fn overflow(&mut self, Span { chunk, bytes, items }: Span, item: &[u8]) {
        let Some(list) = self.view() else { return };
        let (record, mut new) = (list.chunk(chunk), ListBuilder::default());
        let (before, after) = (&record.value()[..bytes.start], &record.value()[bytes.end..]);
        let replaced = if items == 0 && chunk == 0 && before.is_empty() {
            new.push(item);
            0..0
        } else if items == 0 && after.is_empty() {
            new.push(item);
            chunk + 1..chunk + 1
        } else {
            // Both halves are left with room, so that more insertions here do not split again at once.
            for (index, item) in Framed(before).chain([item]).chain(Framed(after)).enumerate() {
                if index == record.count().div_ceil(2) {
                    new.close_chunk();
                }
                new.push(item);
            }
            chunk..chunk + 1
        };
        if list.large.is_none() {
            let large = Chunks::new(vec![record.renamed(&[]).with_deadline(None)]);
            let record = Record::large(self.key(), large);
            self.put_value(record);
        }
        self.replace_chunks(replaced, new.into_chunks());
    }

    fn replace_chunks(&mut self, range: Range<usize>, new: Vec<Record>) {
        self.change_large(|large: &mut Chunks, changed| large.replace(range, new, changed));
    }
}
