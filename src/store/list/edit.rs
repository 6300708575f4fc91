//! Changes to a list. Callers keep indexes in range.

use std::ops::Range;

use super::{Chunks, End, List, ListBuilder, ListView, fits, rows_of};
use crate::store::packed::{At, Edit, Rows, Small};
use crate::store::{Editor, Record};

/// More scattered items than this are removed by copying the others.
const FEW_ITEMS: usize = 128;

impl<'a> ListView<'a> {
    /// The chunk that holds an index, its rows, and up to `items` of them from there on.
    #[inline(always)]
    fn span(self, index: usize, items: usize) -> (usize, Rows<'a>, Range<At>) {
        let (chunk, within) = self.locate(index);
        let rows = rows_of(self.chunk(chunk));
        (chunk, rows, rows.span(within..rows.len().min(within + items)))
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
        self.write(index, 0, item);
    }

    #[inline]
    pub fn set(&mut self, index: usize, item: &[u8]) {
        self.write(index, 1, item);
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
            let ((chunk, rows, span), len) = (list.span(range.start, range.len()), list.len());
            if range.len() == len {
                self.remove_emptied();
            } else if span != rows.all() {
                self.edit_chunk(chunk, &rows.edit(span, &[]));
            } else {
                let end = if range.end == len { list.chunk_count() } else { list.locate(range.end).0 };
                self.replace_chunks(chunk..end, Vec::new());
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
        if indexes.len() <= FEW_ITEMS {
            return indexes.iter().rev().for_each(|index| self.remove_range(*index..index + 1));
        }
        let ((first_chunk, within), (last_chunk, _)) = (list.locate(*first), list.locate(*last));
        let (mut kept, mut doomed, mut start) = (ListBuilder::default(), indexes.iter().peekable(), first - within);
        for chunk in (first_chunk..=last_chunk).map(|chunk| list.chunk(chunk)) {
            if doomed.peek().is_some_and(|index| **index < start + Small::len(chunk)) {
                let items = (start..).zip(rows_of(chunk).names());
                items
                    .filter(|(index, _)| doomed.next_if_eq(&index).is_none())
                    .for_each(|(_, item)| kept.push(&item.text()));
            } else {
                kept.share_chunk(chunk);
            }
            start += Small::len(chunk);
        }
        self.replace_chunks(first_chunk..last_chunk + 1, kept.take_chunks());
    }

    /// Puts one item in the place of `replaced` others: none or one.
    #[inline]
    fn write(&mut self, index: usize, replaced: usize, item: &[u8]) {
        let Some((chunk, rows, span)) = self.view().map(|list| list.span(index, replaced)) else { return };
        let row = [rows.code(item, 0)];
        let edit = rows.edit(span.clone(), &row);
        match fits(edit.lens[1], rows.size().wrapping_add_signed(edit.growth())) {
            true => self.edit_chunk(chunk, &edit),
            false => self.overflow(chunk, span, item),
        }
    }

    #[inline]
    fn edit_chunk(&mut self, chunk: usize, edit: &Edit) {
        if self.change_large(|large: &mut Chunks, changed| large.edit(chunk, edit, changed)).is_none() {
            self.edit_rows(edit);
        }
    }

    /// Writes an item that its chunk has no room for.
    #[cold]
    fn overflow(&mut self, chunk: usize, span: Range<At>, item: &[u8]) {
        let Some(list) = self.view() else { return };
        let (record, mut new) = (list.chunk(chunk), ListBuilder::default());
        let rows = rows_of(record);
        let replaced = if chunk == 0 && span.end == rows.start() {
            new.push(item);
            0..0
        } else if span.start == rows.end() {
            new.push(item);
            chunk + 1..chunk + 1
        } else {
            // Both halves are left with room, so that more insertions here do not split again at once.
            let items = |span| rows.starts_in(span).map(|row| rows.item(row, 0));
            let all = items(rows.start()..span.start).chain([item.into()]).chain(items(span.end..rows.end()));
            for (index, item) in all.enumerate() {
                if index == rows.len().div_ceil(2) {
                    new.close_chunk();
                }
                new.push(&item.text());
            }
            chunk..chunk + 1
        };
        if list.large.is_none() {
            let large = Chunks::new(vec![record.renamed(&[]).with_deadline(None)]);
            let record = Record::large(self.key(), large);
            self.put_value(record);
        }
        self.replace_chunks(replaced, new.take_chunks());
    }

    fn replace_chunks(&mut self, range: Range<usize>, new: Vec<Record>) {
        self.change_large(|large: &mut Chunks, changed| large.replace(range, new, changed));
    }
}
