//! Strings, which are also counters, bitmaps and HyperLogLogs.
//!
//! A short one lies in its key's record. A long one is a row of pieces, so that renaming it copies nothing, and a write
//! while a snapshot shares it copies one piece.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;

use super::keyspace::word_for;
use super::{Collection, Editor, Kind, Record, Type};
use crate::text::copy_bytes;

/// The longest string that lies in its key's record.
const MAX_SHORT: usize = 16 * 1024;
/// With their headers, 34 pieces fill a page of the slab.
const PIECE_LEN: usize = 60 * 1024;

pub struct Str;

impl Type for Str {
    const KIND: Kind = Kind::String;
    type View<'a> = StrView<'a>;

    #[inline(always)]
    fn view(record: &Record, _: u64) -> StrView<'_> {
        record.collection().map_or_else(|| StrView::Short(record.value()), StrView::Long)
    }
}

impl Record {
    #[inline(always)]
    pub fn string(key: &[u8], value: &[u8]) -> Self {
        Self::expiring_string(key, value, None)
    }

    #[inline(always)]
    pub fn expiring_string(key: &[u8], value: &[u8], deadline: Option<u64>) -> Self {
        match value.len() {
            ..=MAX_SHORT => Self::packed_with_word(Kind::String, key, value, 0, word_for(deadline)),
            _ => Self::long_string(key, value).with_deadline(deadline),
        }
    }

    #[inline(never)]
    fn long_string(key: &[u8], value: &[u8]) -> Self {
        Self::string_of_parts(key, value.len(), |key, range| Self::packed(Kind::String, key, &value[range], 0))
    }

    /// A string of `len` bytes. `part` makes a record, with the given key, for each range that [`StrView::run_at`] gives.
    #[inline(always)]
    pub fn string_of_parts(key: &[u8], len: usize, mut part: impl FnMut(&[u8], Range<usize>) -> Self) -> Self {
        if len <= MAX_SHORT {
            return part(key, 0..len);
        }
        let mut pieces = Vec::with_capacity(len.div_ceil(PIECE_LEN));
        for start in (0..len).step_by(PIECE_LEN) {
            pieces.push(part(b"", start..len.min(start + PIECE_LEN)));
        }
        Self::large(key, LongString { pieces, len })
    }
}

#[derive(Clone, Copy)]
pub enum StrView<'a> {
    Short(&'a [u8]),
    Long(&'a LongString),
}

impl Default for StrView<'_> {
    #[inline]
    fn default() -> Self {
        Self::Short(&[])
    }
}

impl<'a> StrView<'a> {
    #[inline(always)]
    pub fn len(self) -> usize {
        match self {
            Self::Short(bytes) => bytes.len(),
            Self::Long(long) => long.len,
        }
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The bytes from `offset` on that lie together: some, unless it is at or past the end.
    #[inline(always)]
    pub fn run_at(self, offset: usize) -> &'a [u8] {
        let run = match self {
            Self::Short(bytes) => bytes.get(offset..),
            Self::Long(long) => long.pieces.get(offset / PIECE_LEN).and_then(|it| it.value().get(offset % PIECE_LEN..)),
        };
        run.unwrap_or_default()
    }

    /// What the string has of `range`, run by run.
    #[inline(always)]
    pub fn runs(self, Range { mut start, end }: Range<usize>) -> impl Iterator<Item = &'a [u8]> {
        std::iter::from_fn(move || {
            let run = self.run_at(start);
            let run = &run[..run.len().min(end.saturating_sub(start))];
            start += run.len();
            (!run.is_empty()).then_some(run)
        })
    }

    /// What the string has of `range`. It is copied only if it lies in several pieces.
    #[inline(always)]
    pub fn part(self, range: Range<usize>) -> Cow<'a, [u8]> {
        let (run, len) = (self.run_at(range.start), range.end.min(self.len()).saturating_sub(range.start));
        run.get(..len).map_or_else(|| Cow::Owned(self.joined(range)), Cow::Borrowed)
    }

    #[cold]
    fn joined(self, range: Range<usize>) -> Vec<u8> {
        Vec::from_iter(self.runs(range)).concat()
    }

    #[inline(always)]
    pub fn whole(self) -> Cow<'a, [u8]> {
        match self {
            Self::Short(bytes) => bytes.into(),
            Self::Long(long) => self.part(0..long.len),
        }
    }
}

#[derive(Clone)]
pub struct LongString {
    /// All but the last are `PIECE_LEN` long.
    pieces: Vec<Record>,
    len: usize,
}

/// The step's bytes stood at `start`, in a string of `len` bytes.
pub struct Overwritten {
    start: u32,
    len: u32,
}

/// Keeps a piece alive. A write to the string meanwhile goes to a copy.
struct HeldPiece(Record);

impl AsRef<[u8]> for HeldPiece {
    fn as_ref(&self) -> &[u8] {
        self.0.value()
    }
}

impl LongString {
    /// A range within the string, as it is now, without a copy.
    pub fn share(&self, Range { start, end }: Range<usize>) -> impl Iterator<Item = Bytes> {
        (start / PIECE_LEN..end.div_ceil(PIECE_LEN)).map(move |index| {
            let (piece, offset) = (Bytes::from_owner(HeldPiece(self.pieces[index].clone())), index * PIECE_LEN);
            piece.slice(start.saturating_sub(offset)..piece.len().min(end - offset))
        })
    }

    /// Cuts the string, or pads it with zeros.
    fn set_len(&mut self, len: usize) {
        self.pieces.truncate(len.div_ceil(PIECE_LEN));
        for index in self.pieces.len().saturating_sub(1)..len.div_ceil(PIECE_LEN) {
            if index == self.pieces.len() {
                self.pieces.push(Record::piece(&[]));
            }
            let (piece, new) = (&mut self.pieces[index], PIECE_LEN.min(len - index * PIECE_LEN));
            let old = piece.value().len();
            if new != old {
                piece.resize(old.min(new)..old, new.saturating_sub(old), 0);
            }
        }
        self.len = len;
    }

    fn write(&mut self, mut offset: usize, mut bytes: &[u8]) {
        if offset + bytes.len() > self.len {
            self.set_len(offset + bytes.len());
        }
        while !bytes.is_empty() {
            let start = offset % PIECE_LEN;
            let (now, later) = bytes.split_at(bytes.len().min(PIECE_LEN - start));
            copy_bytes(self.pieces[offset / PIECE_LEN].value_mut(start..start + now.len()), now);
            (offset, bytes) = (offset + now.len(), later);
        }
    }
}

impl Collection for LongString {
    type Undo = Overwritten;

    fn undo(&mut self, Overwritten { start, len }: Overwritten, bytes: &[u8]) {
        self.write(start as usize, bytes);
        self.set_len(len as usize);
    }

    fn allocations(&self) -> usize {
        self.pieces.len()
    }

    #[inline]
    fn memory(&self) -> usize {
        let ends = self.pieces.first().zip(self.pieces.last());
        let pieces = ends.map_or(0, |(first, last)| first.allocated() * (self.pieces.len() - 1) + last.allocated());
        pieces + size_of_val(&*self.pieces)
    }

    fn relocate(&mut self, from: usize) -> Option<usize> {
        const AT_ONCE: usize = 16;
        self.pieces.iter_mut().skip(from).take(AT_ONCE).for_each(|piece| _ = piece.relocate());
        Some(from + AT_ONCE).filter(|next| *next < self.pieces.len())
    }
}

/// Callers keep a string within [`MAX_LEN`](super::MAX_LEN).
impl Editor<'_, Str> {
    /// The string; empty if the key is missing.
    #[inline(always)]
    pub fn string(&self) -> StrView<'_> {
        self.view().unwrap_or_default()
    }

    /// Replaces the whole string and keeps its deadline.
    #[inline(always)]
    pub fn set(&mut self, value: &[u8]) {
        match self.view() {
            Some(StrView::Short(old)) if value.len() <= MAX_SHORT => {
                let old = 0..old.len();
                copy_bytes(self.splice(old, value.len(), 0), value);
            }
            _ => {
                let record = Record::expiring_string(self.key(), value, self.deadline());
                self.put(record);
            }
        }
    }

    /// Puts `bytes` at `offset`, after padding the string with zeros to reach it. This counts as a change.
    #[inline(always)]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        if !self.exists() {
            self.set(b"");
        }
        match (self.string(), offset + bytes.len()) {
            (StrView::Short(old), end @ ..=MAX_SHORT) => {
                let (start, old_end) = (offset.min(old.len()), end.min(old.len()));
                copy_bytes(&mut self.splice(start..old_end, end - start, 0)[offset - start..], bytes);
            }
            _ => self.write_long(offset, bytes),
        }
    }

    #[inline(never)]
    fn write_long(&mut self, offset: usize, bytes: &[u8]) {
        if let StrView::Short(old) = self.string() {
            let mut long = LongString { pieces: Vec::new(), len: 0 };
            long.write(0, old);
            long.write(offset, bytes);
            let key = self.key();
            return self.put_value(Record::large(key, long));
        }
        self.change_large(|long: &mut LongString, changed| {
            let saved = if changed.is_recording() { offset..offset + bytes.len() } else { 0..0 };
            let step = Overwritten { start: offset.min(long.len) as u32, len: long.len as u32 };
            changed.report(step, &StrView::Long(long).part(saved));
            long.write(offset, bytes);
        });
    }
}
