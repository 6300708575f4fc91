//! Reading, searching and changing a run of rows.
//!
//! ```text
//! payloads, row by row | heads, row by row
//! ```
//!
//! With the heads side by side, no step of a walk waits for the one before it, and rows can be read from either end.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::Member;
use super::item::{APART, BATCH, Coded, Item, end_of, size_at, size_before};
use crate::store::Record;
use crate::text::{copy_bytes, first_word};

/// Up to this many bytes between an edit's payloads and its heads are copied, to make the edit a single splice.
const SHORT_GAP: usize = 128;

#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// The payloads lie at `payloads` in here. What follows them lets a read take whole words.
    pub(super) bytes: &'a [u8],
    pub(super) payloads: (usize, usize),
    pub(super) heads: &'a [u8],
    /// Items in a row: one to three.
    pub(super) width: usize,
    /// Of the first two columns.
    pub(super) labels: [&'a [u8]; 2],
    /// The items that are kept apart, in order.
    pub(super) apart: &'a [Record],
}

/// The place of an item, or the end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct At {
    pub(super) head: usize,
    pub(super) offset: usize,
}

impl At {
    /// The same place once a span that does not hold it has been removed.
    #[inline(always)]
    pub fn without(self, span: &Range<Self>) -> Self {
        let (heads, bytes) = (span.end.head - span.start.head, span.end.offset - span.start.offset);
        if self.head < span.end.head { self } else { Self { head: self.head - heads, offset: self.offset - bytes } }
    }
}

impl<'a> Rows<'a> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.rows_in(self.heads.len())
    }

    /// Spares a division where the width is not a constant.
    #[inline(always)]
    pub(super) fn rows_in(&self, items: usize) -> usize {
        match self.width {
            1 => items,
            2 => items / 2,
            _ => items / 3,
        }
    }

    #[inline(always)]
    pub fn width(&self) -> usize {
        self.width
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// The bytes of the payloads and heads.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.payloads.1 - self.payloads.0 + self.heads.len()
    }

    #[inline(always)]
    pub fn start(&self) -> At {
        At { head: 0, offset: self.payloads.0 }
    }

    #[inline(always)]
    pub fn end(&self) -> At {
        At { head: self.heads.len(), offset: self.payloads.1 }
    }

    /// The number of the row that holds a place.
    #[inline(always)]
    pub fn index(&self, at: At) -> usize {
        self.rows_in(at.head)
    }

    /// The place that is so many items further on.
    #[inline(always)]
    pub fn skip(&self, at: At, items: usize) -> At {
        let heads = &self.heads[at.head..at.head + items];
        let offset = heads.iter().fold(at.offset, |offset, head| offset + size_at(*head, self.bytes, offset));
        At { head: at.head + items, offset }
    }

    #[inline(always)]
    pub fn back(&self, at: At, items: usize) -> At {
        let heads = &self.heads[at.head - items..at.head];
        let offset = heads.iter().rfold(at.offset, |offset, head| offset - size_before(*head, self.bytes, offset));
        At { head: at.head - items, offset }
    }

    /// The start of a row, or the end, found from the nearer side.
    #[inline(always)]
    pub fn row(&self, index: usize) -> At {
        let items = index * self.width;
        match items <= self.heads.len() / 2 {
            true => self.skip(self.start(), items),
            false => self.back(self.end(), self.heads.len() - items),
        }
    }

    #[inline(always)]
    pub fn span(&self, rows: Range<usize>) -> Range<At> {
        let start = self.row(rows.start);
        let items = rows.len() * self.width;
        start..if start.head + items == self.heads.len() { self.end() } else { self.skip(start, items) }
    }

    /// Takes from `ranks` those that are in this run. The first of them, or with `descending` the last, is row `index`.
    #[inline(always)]
    pub fn take_span(&self, index: usize, ranks: &mut Range<usize>, descending: bool) -> Range<At> {
        let rows = match descending {
            true => (index + 1).saturating_sub(ranks.len())..index + 1,
            false => index..self.len().min(index + ranks.len()),
        };
        if descending {
            ranks.end -= rows.len()
        } else {
            ranks.start += rows.len()
        }
        self.span(rows)
    }

    #[inline(always)]
    pub fn next_row(&self, row: At) -> At {
        match self.width {
            1 => self.skip(row, 1),
            2 => self.skip(row, 2),
            _ => self.skip(row, 3),
        }
    }

    /// From the start of a row to that of the next.
    #[inline(always)]
    pub fn whole(&self, row: At) -> Range<At> {
        row..self.next_row(row)
    }

    /// The item at a place in `column`.
    #[inline(always)]
    pub fn item(&self, at: At, column: usize) -> Item<'a> {
        match self.heads[at.head] {
            APART => self.apart[self.apart_before(at)].value().into(),
            head => Item::read(head, &self.bytes[at.offset..], self.labels.get(column).copied().unwrap_or_default()),
        }
    }

    /// The same, and moves on past it.
    #[inline(always)]
    pub fn take(&self, at: &mut At, column: usize) -> Item<'a> {
        let item = self.item(*at, column);
        *at = self.skip(*at, 1);
        item
    }

    /// The record of an item that is kept apart.
    #[inline]
    pub fn record(&self, at: At) -> Option<&'a Record> {
        (self.heads[at.head] == APART).then(|| &self.apart[self.apart_before(at)])
    }

    #[inline(always)]
    pub(super) fn apart_before(&self, at: At) -> usize {
        #[inline(never)]
        fn count(heads: &[u8]) -> usize {
            heads.iter().filter(|head| **head == APART).count()
        }
        if self.apart.is_empty() { 0 } else { count(&self.heads[..at.head]) }
    }

    /// Starts loading the items that are kept apart.
    #[inline]
    pub fn prefetch_apart(&self) {
        self.apart.iter().for_each(Record::prefetch);
    }

    #[inline(always)]
    fn prefetch_apart_in(&self, span: &Range<At>) {
        self.apart[self.apart_before(span.start)..self.apart_before(span.end)].iter().for_each(Record::prefetch);
    }

    #[inline(always)]
    pub fn label(&self, column: usize) -> &'a [u8] {
        self.labels[column]
    }

    /// A text in the form that it has in `column`.
    #[inline(always)]
    pub fn code<'t>(&self, text: &'t [u8], column: usize) -> Coded<'t> {
        Coded::new(text, self.labels[column])
    }

    /// The start of each row.
    #[inline(always)]
    pub fn starts(self) -> Starts<'a> {
        self.starts_in(self.all())
    }

    #[inline(always)]
    pub fn starts_in(self, span: Range<At>) -> Starts<'a> {
        Starts { rows: self, span }
    }

    /// The first item of each row.
    #[inline(always)]
    pub fn names(self) -> impl DoubleEndedIterator<Item = Item<'a>> {
        self.starts().map(move |row| self.item(row, 0))
    }

    /// Tells whether the item at a place is `wanted`.
    #[inline(always)]
    pub fn matcher<'m>(&'m self, wanted: &'m Coded) -> impl Fn(At) -> bool + 'm {
        let (distance, sample, mask) = wanted.sample();
        #[inline(always)]
        move |at| {
            let word = first_word(self.bytes.get(at.offset + distance..).unwrap_or_default());
            // One branch for both, as the heads alone often agree.
            (word ^ sample) & mask | u64::from(self.heads[at.head] ^ wanted.head) == 0
                && wanted.confirms(&self.bytes[at.offset..], || &self.apart[self.apart_before(at)])
        }
    }

    /// The first row that starts with `name`.
    #[inline(always)]
    pub fn find(&self, name: &Coded) -> Option<At> {
        let mut from = self.start();
        loop {
            let (distance, sample, mask) = name.sample();
            let search = match self.width {
                1 => next_like::<1>,
                2 => next_like::<2>,
                _ => next_like::<3>,
            };
            let at = search(self.bytes, self.heads, from, (name.head, distance, sample, mask));
            if at.head == self.heads.len() {
                return None;
            }
            if name.confirms(&self.bytes[at.offset..], || &self.apart[self.apart_before(at)]) {
                return Some(at);
            }
            from = self.next_row(at);
        }
    }

    /// Shows `visit` the first `TEXTS` items of each row in a span, and what `rest` takes of the others.
    ///
    /// This is the quick way to read many. Spelled out together, items overlap in the processor, and their bytes have
    /// reached the cache by the time that they are read.
    #[inline(always)]
    pub fn visit<const TEXTS: usize, R: Copy>(
        &self,
        mut span: Range<At>,
        descending: bool,
        rest: impl Fn(&mut At) -> R,
        mut visit: impl FnMut(&[Member<'a>; TEXTS], R),
    ) {
        self.prefetch_apart_in(&span);
        let (mut texts, mut rests) = (ArrayVec::<_, BATCH>::new(), ArrayVec::<_, BATCH>::new());
        while span.start.head < span.end.head {
            while span.start.head < span.end.head && !texts.is_full() {
                let mut at = if descending { self.back(span.end, self.width) } else { span.start };
                let row = at;
                for column in 0..TEXTS {
                    self.take(&mut at, column).push_to(&mut texts);
                }
                rests.push(rest(&mut at));
                if descending { span.end = row } else { span.start = at }
            }
            for (texts, rest) in texts.as_chunks().0.iter().zip(&rests) {
                visit(texts, *rest);
            }
            texts.clear();
            rests.clear();
        }
    }

    /// The same for rows of one item.
    #[inline(always)]
    pub fn visit_items(&self, span: Range<At>, descending: bool, mut visit: impl FnMut(&Member<'a>)) {
        self.visit(span, descending, |_| (), |[text], ()| visit(text));
    }

    #[inline(always)]
    pub fn all(&self) -> Range<At> {
        self.start()..self.end()
    }

    /// Where `new` can be written over the item at a place, if that moves nothing.
    #[inline(always)]
    pub fn overlay(&self, at: At, new: &Coded) -> Option<Overlay> {
        let (old, size) = (self.heads[at.head], new.size());
        (size_at(old, self.bytes, at.offset) == size).then(|| Overlay {
            payload: at.offset..at.offset + size,
            head: (old != new.head).then_some(self.payloads.1 + at.head),
        })
    }

    /// Plans to put `new` in the place of some items.
    #[inline(always)]
    pub fn edit<'e>(&self, span: Range<At>, new: &'e [Coded<'e>]) -> Edit<'e> {
        let old = &self.heads[span.start.head..span.end.head];
        Edit {
            payloads: span.start.offset..span.end.offset,
            heads: self.payloads.1 + span.start.head..self.payloads.1 + span.end.head,
            keeps_heads: old.len() == new.len() && old.iter().zip(new).all(|(old, new)| *old == new.head),
            apart: self.apart_before(span.start)..self.apart_before(span.end),
            lens: [self.len(), self.rows_in(self.heads.len() - old.len() + new.len())],
            new,
        }
    }
}

/// The next row that starts with this head and [`Coded::sample`], or else the end of the heads.
///
/// It is a function of its own so that all that the loop needs stays in registers.
#[inline(never)]
fn next_like<const WIDTH: usize>(bytes: &[u8], heads: &[u8], from: At, wanted: (u8, usize, u64, u64)) -> At {
    let (head, distance, sample, mask) = wanted;
    let (window, mut offset) = (bytes.get(distance..).unwrap_or_default(), from.offset);
    let (mut rows, whole_words) = (heads[from.head..].as_chunks::<WIDTH>().0.iter(), window.len().saturating_sub(7));
    while let Some(row) = rows.next() {
        let word = if offset < whole_words {
            first_word(&window[offset..offset + 8])
        } else {
            std::hint::cold_path();
            first_word(window.get(offset..).unwrap_or_default())
        };
        if (word ^ sample) & mask == 0 && row[0] == head {
            return At { head: heads.len() - WIDTH * (rows.len() + 1), offset };
        }
        offset = end_of(row, bytes, offset);
    }
    At { head: heads.len(), offset }
}

pub struct Starts<'a> {
    rows: Rows<'a>,
    span: Range<At>,
}

impl Iterator for Starts<'_> {
    type Item = At;

    #[inline(always)]
    fn next(&mut self) -> Option<At> {
        let Self { rows, span } = self;
        let row = span.start;
        (row.head < span.end.head).then(|| span.start = rows.next_row(row)).map(|()| row)
    }
}

impl DoubleEndedIterator for Starts<'_> {
    #[inline(always)]
    fn next_back(&mut self) -> Option<At> {
        let Self { rows, span } = self;
        (span.start.head < span.end.head).then(|| span.end = rows.back(span.end, rows.width)).map(|()| span.end)
    }
}

/// Bytes that hold rows.
pub trait Splice {
    fn bytes(&self) -> &[u8];
    /// Makes `range` `len` bytes long and returns it to be filled.
    fn splice(&mut self, range: Range<usize>, len: usize) -> &mut [u8];
}

/// The bytes that an item of the same size takes over.
pub struct Overlay {
    pub(super) payload: Range<usize>,
    /// Unless it stays the same.
    pub(super) head: Option<usize>,
}

/// A change to some rows that no longer borrows them.
pub struct Edit<'e> {
    payloads: Range<usize>,
    heads: Range<usize>,
    keeps_heads: bool,
    pub(super) apart: Range<usize>,
    /// The number of rows before and after.
    pub lens: [usize; 2],
    pub(super) new: &'e [Coded<'e>],
}

impl Edit<'_> {
    #[inline(always)]
    fn new_size(&self) -> usize {
        self.new.iter().map(Coded::size).sum()
    }

    /// How many bytes it adds.
    #[inline(always)]
    pub fn growth(&self) -> isize {
        (self.new_size() + self.new.len()) as isize - (self.payloads.len() + self.heads.len()) as isize
    }

    #[inline(always)]
    fn write_payloads<'o>(&self, room: &'o mut [u8]) -> &'o mut [u8] {
        self.new.iter().fold(room, |room, item| item.write(room))
    }

    #[inline(always)]
    pub(super) fn apply(&self, target: &mut impl Splice) {
        let (size, gap) = (self.new_size(), self.payloads.end..self.heads.start);
        let write_heads = |room: &mut [u8]| room.iter_mut().zip(self.new).for_each(|(head, item)| *head = item.head);
        if self.keeps_heads {
            self.write_payloads(target.splice(self.payloads.clone(), size));
        } else if gap.len() <= SHORT_GAP {
            let mut between = ArrayVec::<u8, SHORT_GAP>::new();
            between.try_extend_from_slice(&target.bytes()[gap]).expect("the gap is short");
            let room = target.splice(self.payloads.start..self.heads.end, size + between.len() + self.new.len());
            let (gap, heads) = self.write_payloads(room).split_at_mut(between.len());
            copy_bytes(gap, &between);
            write_heads(heads);
        } else {
            write_heads(target.splice(self.heads.clone(), self.new.len()));
            if size + self.payloads.len() > 0 {
                self.write_payloads(target.splice(self.payloads.clone(), size));
            }
        }
    }
}
