//! Rows that stand alone in a record: a small collection, or one chunk of a list.
//!
//! ```text
//! flags | earliest deadline (8 bytes, if timed) | for each label: length, label | rows
//! ```
//!
//! The record's count is the low byte of the number of rows, and the flags hold the rest.

use std::ops::Range;

use smallvec::SmallVec;

use super::rows::Overlay;
use super::{Buffer, Coded, Edit, Rows, Splice, label_of};
use crate::store::{Kind, OpenKey, Record};

bitflags::bitflags! {
    #[derive(Clone, Copy, Default, PartialEq, Eq)]
    pub struct PackingFlags: u8 {
        const HIGH_LEN = 0b111;
        /// Redis would have moved it to a table by now, so scans go through it in pages.
        const OUTGROWN = 1 << 3;
        /// A hash whose rows have a third column, of deadlines.
        const TIMED = 1 << 4;
        const FIRST_LABEL = 1 << 5;
        const SECOND_LABEL = 1 << 6;
        /// Not rows at all: a set of integers.
        const INTEGERS = 1 << 7;
    }
}

/// Redis lists a hash, set or sorted set whole, and in a fixed order, until it is given a longer item than this.
const LONGEST_LISTED: usize = 64;

impl PackingFlags {
    /// What holding these items means for a hash, set or sorted set.
    #[inline(always)]
    pub fn for_items<'t>(items: impl IntoIterator<Item = &'t [u8]>) -> Self {
        if items.into_iter().any(|item| item.len() > LONGEST_LISTED) { Self::OUTGROWN } else { Self::empty() }
    }
}

const LABELS: [PackingFlags; 2] = [PackingFlags::FIRST_LABEL, PackingFlags::SECOND_LABEL];

/// Reads the header of a record's value. It is empty for a missing key or a large collection.
pub struct Small;

impl Small {
    /// Where a timed hash keeps its earliest deadline.
    pub const EARLIEST: Range<usize> = 1..9;

    #[inline(always)]
    pub fn flags_of(record: Option<&Record>) -> PackingFlags {
        Self::flags(record.map_or(&[], Record::value))
    }

    #[inline(always)]
    fn flags(bytes: &[u8]) -> PackingFlags {
        PackingFlags::from_bits_retain(bytes.first().copied().unwrap_or(0))
    }

    #[inline(always)]
    pub fn len(record: &Record) -> usize {
        usize::from((Self::flags(record.value()) & PackingFlags::HIGH_LEN).bits()) << 8 | record.count()
    }

    #[inline(always)]
    pub fn rows(record: Option<&Record>, width: usize) -> Rows<'_> {
        let (bytes, items) = record.map_or((&[][..], 0), |record| (record.value(), Self::len(record) * width));
        let end = bytes.len() - items;
        Self::rows_in(bytes, end, &bytes[end..], width)
    }

    #[inline(always)]
    fn rows_in<'a>(bytes: &'a [u8], end: usize, heads: &'a [u8], width: usize) -> Rows<'a> {
        let flags = Self::flags(bytes);
        let mut start = if flags.contains(PackingFlags::TIMED) { Self::EARLIEST.end } else { end.min(1) };
        let mut label = |flag| match flags.contains(flag) {
            true => {
                let label = &bytes[start + 1..][..bytes[start].into()];
                start += 1 + label.len();
                label
            }
            false => &[][..],
        };
        let labels = [label(LABELS[0]), label(LABELS[1])];
        Rows { bytes, payloads: (start, end), heads, width, labels, apart: &[] }
    }
}

impl Edit<'_> {
    /// The record's count afterwards.
    #[inline(always)]
    pub fn count(&self) -> u8 {
        self.lens[1] as u8
    }

    /// Changes a record that has a header. Each splice must give it the new count.
    #[inline(always)]
    pub fn apply_to_small(&self, target: &mut impl Splice) {
        self.apply(target);
        if self.lens[0] >> 8 != self.lens[1] >> 8 {
            let flags = Small::flags(target.bytes()) - PackingFlags::HIGH_LEN;
            target.splice(0..1, 1)[0] = flags.bits() | (self.lens[1] >> 8) as u8;
        }
    }
}

/// Splices that count as one change of a key.
struct InKey<'k, 'a> {
    key: &'k mut OpenKey<'a>,
    count: u8,
    has_begun: bool,
}

impl Splice for InKey<'_, '_> {
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        self.key.record().map_or(&[], Record::value)
    }

    #[inline(always)]
    fn splice(&mut self, range: Range<usize>, len: usize) -> &mut [u8] {
        if std::mem::replace(&mut self.has_begun, true) {
            self.key.count_with_previous();
        }
        self.key.splice(range, len, self.count)
    }
}

impl Record {
    /// Whether Redis would keep this hash, set or sorted set in a table.
    pub fn is_outgrown(&self) -> bool {
        self.as_large().is_some() || Small::flags(self.value()).contains(PackingFlags::OUTGROWN)
    }
}

impl OpenKey<'_> {
    /// Changes the rows in the key's own record.
    #[inline(always)]
    pub(in crate::store) fn edit_rows(&mut self, edit: &Edit) {
        edit.apply_to_small(&mut InKey { key: self, count: edit.count(), has_begun: false });
    }

    /// The same, for the usual change: to a counter, a time or a state.
    #[inline(always)]
    pub(in crate::store) fn overlay_item(&mut self, Overlay { payload, head }: Overlay, new: &Coded) {
        let count = self.record().map_or(0, Record::count) as u8;
        let mut key = InKey { key: self, count, has_begun: false };
        if head.is_none() || !payload.is_empty() {
            new.write(key.splice(payload.clone(), payload.len()));
        }
        if let Some(head) = head {
            key.splice(head..head + 1, 1)[0] = new.head;
        }
    }

    /// Marks those rows as outgrown if `flags` are, as a part of the edit before.
    #[inline(always)]
    pub(in crate::store) fn mark_rows(&mut self, flags: PackingFlags) {
        if flags.contains(PackingFlags::OUTGROWN)
            && let old = Small::flags_of(self.record())
            && !old.contains(PackingFlags::OUTGROWN)
        {
            self.amend_header(0, &[(old | PackingFlags::OUTGROWN).bits()]);
        }
    }

    /// Overwrites some of their header, as a part of the edit before.
    pub(in crate::store) fn amend_header(&mut self, start: usize, bytes: &[u8]) {
        let count = self.record().map_or(0, Record::count) as u8;
        InKey { key: self, count, has_begun: true }
            .splice(start..start + bytes.len(), bytes.len())
            .copy_from_slice(bytes);
    }
}

/// Makes such a record, an item at a time.
#[derive(Default)]
pub struct SmallBuilder {
    bytes: Buffer,
    heads: SmallVec<[u8; 64]>,
}

impl SmallBuilder {
    /// Writes the header, with labels from the texts of the first row.
    #[inline(always)]
    pub fn begin(&mut self, flags: PackingFlags, first_row: &[&[u8]]) {
        self.bytes.push(flags.bits());
        if flags.contains(PackingFlags::TIMED) {
            self.bytes.resize(Small::EARLIEST.end, 0);
        }
        for (text, flag) in first_row.iter().zip(LABELS) {
            let label = label_of(text);
            if !label.is_empty() {
                self.mark(flag);
                self.bytes.push(label.len() as u8);
                self.bytes.extend_from_slice(label);
            }
        }
    }

    #[inline(always)]
    pub fn has_begun(&self) -> bool {
        !self.bytes.is_empty()
    }

    #[inline(always)]
    pub fn flags(&self) -> PackingFlags {
        Small::flags(&self.bytes)
    }

    #[inline(always)]
    pub fn mark(&mut self, flags: PackingFlags) {
        self.bytes[0] |= flags.bits();
    }

    pub fn set_earliest(&mut self, deadline: u64) {
        self.bytes[Small::EARLIEST].copy_from_slice(&deadline.to_le_bytes());
    }

    #[inline(always)]
    pub fn rows(&self, width: usize) -> Rows<'_> {
        Small::rows_in(&self.bytes, self.bytes.len(), &self.heads, width)
    }

    #[inline(always)]
    pub fn push(&mut self, item: &Coded) {
        item.append_to(&mut self.bytes);
        self.heads.push(item.head);
    }

    #[inline(always)]
    pub fn code<'t>(&self, text: &'t [u8], column: usize) -> Coded<'t> {
        self.rows(1).code(text, column)
    }

    #[inline(always)]
    pub fn push_text(&mut self, text: &[u8], column: usize) {
        self.push(&self.code(text, column));
    }

    /// Gives `None` if there are no rows, and leaves the builder empty.
    #[inline]
    pub fn finish(&mut self, kind: Kind, key: &[u8], width: usize) -> Option<Record> {
        let len = self.heads.len() / width;
        let record = (len > 0).then(|| {
            self.mark(PackingFlags::from_bits_retain((len >> 8) as u8));
            self.bytes.extend_from_slice(&self.heads);
            Record::packed(kind, key, &self.bytes, len as u8)
        });
        self.bytes.clear();
        self.heads.clear();
        record
    }
}
