//! A run of stream entries in one allocation. It is the unit of approximate trimming, and of copying on write.
//!
//! ```text
//! node:  name count | names | entries
//! entry: body length × 4 + flags | ms − base | seq (− base, in the same ms) | body | size, to be read backwards
//! body:  values, if the entry has the node's names; or else field count | names and values
//! ```
//!
//! Numbers are varints, and strings are [`Item`]s, each after its head. A deleted entry is only flagged, until its node is empty.

use std::ops::Range;

use smallvec::SmallVec;

use super::StreamId;
use crate::store::Record;
use crate::store::packed::{Coded, Item};

const DELETED: u8 = 1;
const SHARES_NAMES: u8 = 2;
/// A size of this or more is written as four bytes and then this.
const LONG: u8 = u8::MAX;

#[derive(Clone)]
pub struct StreamNode {
    /// No entry is lower.
    base: StreamId,
    /// The id of the newest entry that is not deleted.
    pub(super) last: StreamId,
    pub(super) bytes: Record,
    /// Where the first entry that is not deleted starts.
    start: u32,
    live: u32,
    pub(super) written: u32,
}

type Strings<'a> = SmallVec<[Coded<'a>; 8]>;

#[inline]
fn strings_len(strings: &[Coded]) -> usize {
    strings.iter().map(|string| 1 + string.size()).sum()
}

#[inline]
fn write_strings<'r>(room: &'r mut [u8], strings: &[Coded]) -> &'r mut [u8] {
    strings.iter().fold(room, |room, string| string.write_after_head(room))
}

/// Numbers of seven bits to a byte, lowest first.
mod varint {
    #[inline]
    pub fn len(number: u64) -> usize {
        (number | 1).ilog2() as usize / 7 + 1
    }

    #[inline]
    pub fn write(room: &mut [u8], mut number: u64) -> &mut [u8] {
        let mut at = 0;
        while number >= 0x80 {
            room[at] = number as u8 | 0x80;
            (number, at) = (number >> 7, at + 1);
        }
        room[at] = number as u8;
        &mut room[at + 1..]
    }

    #[inline]
    pub fn read(bytes: &mut &[u8]) -> u64 {
        let (mut number, mut shift) = (0, 0);
        while let Some(byte) = bytes.split_off_first() {
            number |= u64::from(byte & 0x7f) << shift;
            if *byte < 0x80 {
                break;
            }
            shift += 7;
        }
        number
    }
}

/// Callers keep a node under 4 GiB.
impl StreamNode {
    pub fn new<'s>(base: StreamId, names: impl Iterator<Item = &'s [u8]>) -> Self {
        let names: Strings = names.map(Coded::plain).collect();
        let (count, mut bytes) = (names.len() as u64, Record::piece(&[]));
        let len = varint::len(count) + strings_len(&names);
        write_strings(varint::write(bytes.resize(0..0, len, 0), count), &names);
        Self { base, last: base, bytes, start: len as u32, live: 0, written: 0 }
    }

    pub fn base(&self) -> StreamId {
        self.base
    }

    /// The entries that are not deleted.
    #[inline]
    pub fn len(&self) -> usize {
        self.live as usize
    }

    pub fn is_empty(&self) -> bool {
        self.live == 0
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.bytes.value().len()
    }

    #[inline]
    pub fn names(&self) -> impl ExactSizeIterator<Item = Item<'_>> {
        let mut bytes = self.bytes.value();
        (0..varint::read(&mut bytes) as usize).map(move |_| Item::take(&mut bytes))
    }

    /// Adds an entry with a higher id than any here. `strings` are values alone if the entry `shares_names`.
    #[inline]
    pub fn push<'s>(&mut self, id: StreamId, shares_names: bool, strings: impl Iterator<Item = &'s [u8]>) {
        let mut coded = Strings::new();
        strings.for_each(|string| coded.push(Coded::new(string, &[])));
        let fields = (!shares_names).then_some(coded.len() as u64 / 2);
        let body_len = fields.map_or(0, varint::len) + strings_len(&coded);
        let head = (body_len as u64) << 2 | u64::from(if shares_names { SHARES_NAMES } else { 0 });
        let numbers = [head, id.ms - self.base.ms, id.seq - if id.ms == self.base.ms { self.base.seq } else { 0 }];
        let (size, end) = (numbers.map(varint::len).iter().sum::<usize>() + body_len, self.size());
        let room = self.bytes.resize(end..end, size + trailer_len(size), 0);
        match write_strings(numbers.into_iter().chain(fields).fold(room, varint::write), &coded) {
            [short] => *short = size as u8,
            long => long.copy_from_slice(&(u64::from(LONG) << 32 | size as u64).to_le_bytes()[..5]),
        }
        (self.last, self.live, self.written) = (id, self.live + 1, self.written + 1);
    }

    /// Takes back the last push, in a node that has earlier entries.
    pub(super) fn pop(&mut self) {
        let start = self.entry_before(self.size()).start;
        self.bytes.resize(start..self.size(), 0, 0);
        (self.live, self.written) = (self.live - 1, self.written - 1);
        self.find_last();
    }

    fn find_last(&mut self) {
        self.last = self.entries().next_back().map_or(self.base, |last| last.id);
    }

    /// The id of the newest entry, even if that is deleted. `XSETID` can go below it.
    #[inline]
    pub(super) fn highest_written(&self) -> StreamId {
        if self.live == self.written { self.last } else { self.entry_before(self.size()).id }
    }

    #[inline]
    pub(super) fn delete(&mut self, offset: usize) {
        self.bytes.resize(offset..offset + 1, 1, 0)[0] |= DELETED;
        self.live -= 1;
        if offset == self.start as usize {
            self.start = self.entries().next().map_or(self.size(), |first| first.start) as u32;
        } else if self.entry_at(offset).id == self.last {
            self.find_last();
        }
    }

    pub(super) fn restore(&mut self, offset: usize) {
        self.bytes.resize(offset..offset + 1, 1, 0)[0] &= !DELETED;
        self.live += 1;
        self.start = self.start.min(offset as u32);
        self.last = self.last.max(self.entry_at(offset).id);
    }

    #[inline]
    fn entry_at(&self, start: usize) -> StreamEntry<'_> {
        let mut rest = &self.bytes.value()[start..];
        let [head, ms, seq] = [(); 3].map(|()| varint::read(&mut rest));
        let id = StreamId::new(self.base.ms + ms, seq + if ms == 0 { self.base.seq } else { 0 });
        let body = &rest[..(head >> 2) as usize];
        let body_end = self.size() - rest.len() + body.len();
        StreamEntry { id, node: self, body, flags: head as u8, start, end: body_end + trailer_len(body_end - start) }
    }

    #[inline]
    fn entry_before(&self, end: usize) -> StreamEntry<'_> {
        self.entry_at(match self.bytes.value()[..end] {
            [.., a, b, c, d, LONG] => end - 5 - u32::from_le_bytes([a, b, c, d]) as usize,
            [.., size] => end - 1 - usize::from(size),
            [] => unreachable!("names come first"),
        })
    }

    #[inline]
    pub fn entries(&self) -> NodeEntries<'_> {
        self.entries_from(self.start as usize)
    }

    #[inline]
    pub(super) fn entries_from(&self, offset: usize) -> NodeEntries<'_> {
        NodeEntries { node: self, offsets: offset..self.size() }
    }

    /// The entries from `low` to `high`.
    #[inline]
    pub(super) fn between(&self, low: StreamId, high: StreamId) -> NodeEntries<'_> {
        NodeEntries {
            node: self,
            offsets: self.offset_of(low)..high.next().map_or(self.size(), |id| self.offset_of(id)),
        }
    }

    /// Where the first entry at or after `id` starts, searching from the end that is likely to be nearer.
    pub(super) fn offset_of(&self, id: StreamId) -> usize {
        let (mut offset, mut end) = (self.start as usize, self.size());
        if id > self.last {
            return end;
        }
        if id.to_bits() > self.base.to_bits().midpoint(self.last.to_bits()) {
            while end > offset
                && let entry = self.entry_before(end)
                && entry.id >= id
            {
                end = entry.start;
            }
            return end;
        }
        while id > self.base
            && let entry = self.entry_at(offset)
            && entry.id < id
        {
            offset = entry.end;
        }
        offset
    }
}

#[inline]
fn trailer_len(size: usize) -> usize {
    if size < LONG.into() { 1 } else { 5 }
}

#[derive(Clone, Copy)]
pub struct StreamEntry<'a> {
    pub id: StreamId,
    node: &'a StreamNode,
    body: &'a [u8],
    flags: u8,
    pub(super) start: usize,
    pub(super) end: usize,
}

impl<'a> StreamEntry<'a> {
    /// Whether its field names are its node's.
    #[inline]
    pub fn shares_names(&self) -> bool {
        self.flags & SHARES_NAMES != 0
    }

    /// Names with their values.
    #[inline]
    pub fn fields(&self) -> impl ExactSizeIterator<Item = (Item<'a>, Item<'a>)> + use<'a> {
        let (mut body, mut names) = (self.body, self.shares_names().then(|| self.node.bytes.value()));
        let count = varint::read(names.as_mut().unwrap_or(&mut body)) as usize;
        (0..count).map(move |_| (Item::take(names.as_mut().unwrap_or(&mut body)), Item::take(&mut body)))
    }
}

/// Skips deleted entries.
pub struct NodeEntries<'a> {
    node: &'a StreamNode,
    offsets: Range<usize>,
}

impl<'a> Iterator for NodeEntries<'a> {
    type Item = StreamEntry<'a>;

    #[inline]
    fn next(&mut self) -> Option<StreamEntry<'a>> {
        while !self.offsets.is_empty() {
            let entry = self.node.entry_at(self.offsets.start);
            self.offsets.start = entry.end;
            if entry.flags & DELETED == 0 {
                return Some(entry);
            }
        }
        None
    }
}

impl DoubleEndedIterator for NodeEntries<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        while !self.offsets.is_empty() {
            let entry = self.node.entry_before(self.offsets.end);
            self.offsets.end = entry.start;
            if entry.flags & DELETED == 0 {
                return Some(entry);
            }
        }
        None
    }
}
