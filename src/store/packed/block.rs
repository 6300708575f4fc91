//! Some rows of a large collection. Their labels are the collection's, and bulky items have records of their own.

use std::ops::Range;

use smallvec::SmallVec;

use super::item::APART;
use super::{At, Coded, Edit, Rows, Splice};
use crate::store::Record;

/// A search reads the heads, which come last, and on average half of the rest.
const PREFETCHED: usize = 768;

#[derive(Clone, Default)]
pub struct Block {
    bytes: Option<Record>,
    apart: Box<[Record]>,
    len: u32,
    /// Repeats the record's, so that all of it can start to load at once.
    size: u32,
}

impl Splice for Record {
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        self.value()
    }

    #[inline(always)]
    fn splice(&mut self, range: Range<usize>, len: usize) -> &mut [u8] {
        self.resize(range, len, 0)
    }
}

impl Block {
    /// The number of rows.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// The bytes of the rows.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// The same with the items that are kept apart.
    pub fn memory(&self) -> usize {
        self.size() + self.apart.iter().map(memory_apart).sum::<usize>()
    }

    #[inline(always)]
    pub fn rows<'a>(&'a self, width: usize, labels: [&'a [u8]; 2]) -> Rows<'a> {
        let bytes = self.bytes.as_ref().map_or(&[][..], Record::value);
        let end = bytes.len() - self.len() * width;
        Rows { bytes, payloads: (0, end), heads: &bytes[end..], width, labels, apart: &self.apart }
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        if let Some(record) = &self.bytes {
            record.prefetch_value(0..self.size().min(PREFETCHED));
            if self.size() > PREFETCHED {
                record.prefetch_value(self.size() - 1..self.size());
            }
            if !self.apart.is_empty() {
                crate::memory::prefetch(self.apart.as_ptr().addr());
            }
        }
    }

    /// Returns how many bytes it has added, counting the items that are kept apart.
    #[inline(always)]
    pub fn edit(&mut self, edit: &Edit) -> isize {
        let record = self.bytes.get_or_insert_with(|| Record::piece(&[]));
        edit.apply(record);
        (self.len, self.size) = (edit.lens[1] as u32, record.value().len() as u32);
        let is_apart = !edit.apart.is_empty() || edit.new.iter().any(|item| item.head == APART);
        edit.growth() + if is_apart { self.exchange_apart(edit.apart.clone(), edit.new) } else { 0 }
    }

    pub fn relocate(&mut self) {
        self.bytes.iter_mut().chain(&mut self.apart).for_each(|record| _ = record.relocate());
    }

    pub fn apart(&self) -> &[Record] {
        &self.apart
    }

    #[inline(never)]
    fn exchange_apart(&mut self, range: Range<usize>, new: &[Coded]) -> isize {
        let new: SmallVec<[Record; 2]> = new.iter().filter_map(Coded::record).collect();
        let total = |records: &[Record]| records.iter().map(memory_apart).sum::<usize>() as isize;
        let growth = total(&new) - total(&self.apart[range.clone()]);
        let mut apart = std::mem::take(&mut self.apart).into_vec();
        apart.reserve_exact(new.len().saturating_sub(range.len()));
        apart.splice(range, new);
        self.apart = apart.into();
        growth
    }
}

fn memory_apart(record: &Record) -> usize {
    record.allocated() + size_of::<Record>()
}

/// Makes blocks from new rows, or from those of others that have the same labels.
#[derive(Default)]
pub struct BlockBuilder {
    payloads: SmallVec<[u8; 1024]>,
    heads: SmallVec<[u8; 128]>,
    apart: Vec<Record>,
    len: usize,
}

impl BlockBuilder {
    #[inline(always)]
    pub fn copy(&mut self, rows: &Rows, span: Range<At>) -> &mut Self {
        self.payloads.extend_from_slice(&rows.bytes[span.start.offset..span.end.offset]);
        self.heads.extend_from_slice(&rows.heads[span.start.head..span.end.head]);
        self.apart.extend_from_slice(&rows.apart[rows.apart_before(span.start)..rows.apart_before(span.end)]);
        self.len += rows.rows_in(span.end.head - span.start.head);
        self
    }

    #[inline(always)]
    pub fn copy_all(&mut self, rows: &Rows) -> &mut Self {
        self.copy(rows, rows.all())
    }

    #[inline(always)]
    pub fn push<const WIDTH: usize>(&mut self, row: &[Coded; WIDTH]) {
        for item in row {
            item.append_to(&mut self.payloads);
            self.heads.push(item.head);
            if item.head == APART {
                self.apart.extend(item.record());
            }
        }
        self.len += 1;
    }

    /// Leaves the builder empty.
    pub fn finish(&mut self) -> Block {
        self.payloads.extend_from_slice(&self.heads);
        let (len, size) = (self.len as u32, self.payloads.len() as u32);
        let bytes = (len > 0).then(|| Record::piece(&self.payloads));
        self.payloads.clear();
        self.heads.clear();
        self.len = 0;
        Block { bytes, apart: std::mem::take(&mut self.apart).into(), len, size }
    }
}
