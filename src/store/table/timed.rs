//! Finding the records that have a deadline, however few they are.
//!
//! There is no index by deadline for writes to maintain. A bit marks each segment that may hold such a record, a bit in
//! its bucket marks the record, and the segment knows a lower bound on its deadlines.

use smallvec::SmallVec;

use super::Table;
use crate::store::Record;

/// The indexes of the segments whose bound is not `u64::MAX`.
#[derive(Clone, Default)]
pub(super) struct TimedSegments(SmallVec<[u64; 2]>);

impl TimedSegments {
    pub fn set(&mut self, index: usize, is_timed: bool) {
        if is_timed && index / 64 >= self.0.len() {
            self.0.resize(index / 64 + 1, 0);
        }
        if let Some(word) = self.0.get_mut(index / 64) {
            *word = *word & !(1 << (index % 64)) | u64::from(is_timed) << (index % 64);
        }
    }

    fn last_before(&self, end: usize) -> Option<usize> {
        let last = end.min(self.0.len() * 64).checked_sub(1)?;
        let (index, word) = match self.0[last / 64] & u64::MAX >> (63 - last % 64) {
            0 => self.0[..last / 64].iter().copied().enumerate().rfind(|(_, word)| *word != 0)?,
            word => (last / 64, word),
        };
        Some(index * 64 + word.ilog2() as usize)
    }
}

/// Where a record was. After a change to the table there may be another there, or none.
#[derive(Clone, Copy)]
pub struct Spot {
    /// The partition's, which a table leaves at 0.
    pub(in crate::store) slot: u16,
    pub(in crate::store) segment: usize,
    pub(in crate::store) position: u32,
}

impl Spot {
    #[inline(always)]
    pub(super) fn new(segment: usize, position: usize) -> Self {
        Self { slot: 0, segment, position: position as u32 }
    }
}

impl Table {
    /// False if it has never held a deadline.
    #[inline(always)]
    pub(in crate::store) fn may_be_timed(&self) -> bool {
        !self.timed.0.is_empty()
    }

    /// A quick look: it is false only if nothing is due before `now`.
    #[inline(always)]
    pub(in crate::store) fn may_have_due(&self, now: u64) -> bool {
        self.segments.len() > 16 || self.segments.iter().any(|segment| segment.earliest < now)
    }

    /// The last segment before `end` that may hold a deadline.
    pub(in crate::store) fn timed_segment_before(&self, end: usize) -> Option<usize> {
        self.timed.last_before(end)
    }

    /// Whether a segment may hold a deadline before `now`.
    pub(in crate::store) fn may_be_due(&self, index: usize, now: u64) -> bool {
        self.segments[index].earliest < now
    }

    /// Visits the records of a segment that may have a deadline, and tightens its bound.
    #[inline]
    pub(in crate::store) fn review(&mut self, index: usize, mut visit: impl FnMut(Spot, &Record)) {
        let segment = &mut self.segments[index];
        segment.review(|position, record| {
            visit(Spot::new(index, position), record);
            record.next_deadline()
        });
        self.timed.set(index, segment.earliest != u64::MAX);
    }

    /// Every record that has a deadline or a part with one, and some that once had.
    pub(in crate::store) fn timed(&self) -> impl Iterator<Item = &Record> {
        let segments = self.segments.iter().filter(|segment| segment.earliest != u64::MAX);
        segments.flat_map(|segment| segment.timed().map(|(_, record)| record))
    }
}
