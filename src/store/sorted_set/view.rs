//! Reading a sorted set, whichever form it has. Every range is first turned into ranks.

use std::ops::Range;

use super::large::LargeSortedSet;
use crate::store::members::scan_small;
use crate::store::order::pairs::{self, Name, Weight, weight_at};
use crate::store::packed::{At, Item, Rows, Small};
use crate::store::{Member, Record};

/// The default is an empty set, which is what a missing key acts as.
#[derive(Clone, Copy, Default)]
pub struct SortedSetView<'a> {
    record: Option<&'a Record>,
    large: Option<&'a LargeSortedSet>,
}

impl<'a> SortedSetView<'a> {
    #[inline]
    pub(super) fn new(record: &'a Record) -> Self {
        Self { record: Some(record), large: record.collection() }
    }

    /// None if the set is large.
    #[inline(always)]
    fn rows(self) -> Rows<'a> {
        Small::rows(self.record, 2)
    }

    #[inline]
    pub fn len(self) -> usize {
        self.large.map_or_else(|| self.record.map_or(0, Small::len), |set| set.order.len())
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn score(self, member: &[u8]) -> Option<f64> {
        self.large.map_or_else(|| Some(self.rank_in_rows(member)?.1), |set| set.score(member))
    }

    pub fn is_packed(self) -> bool {
        self.large.is_none()
    }

    pub fn get(self, rank: usize) -> Option<(Member<'a>, f64)> {
        self.take_run(&mut (rank..self.len().min(rank + 1)), false).map(|(rows, span)| pair_at(&rows, span.start))
    }

    /// A member's rank from the lowest, and its score.
    pub fn rank(self, member: &[u8]) -> Option<(usize, f64)> {
        self.large.map_or_else(|| self.rank_in_rows(member), |set| set.rank(member))
    }

    #[inline(always)]
    fn rank_in_rows(self, member: &[u8]) -> Option<(usize, f64)> {
        let rows = self.rows();
        rows.find(&rows.code(member, 0)).map(|row| (rows.index(row), weight_at(&rows, row)))
    }

    /// The ranks after the scores that are `too_low`, up to the first that is `too_high`. It may stop at `enough` of them.
    #[inline]
    pub fn ranks_by_score(
        self,
        too_low: impl Fn(f64) -> bool,
        too_high: impl Fn(f64) -> bool,
        enough: usize,
    ) -> Range<usize> {
        let (is_before, is_within) = (|score, _: Name| too_low(score), |score, _: Name| !too_high(score));
        let Some(LargeSortedSet { members, order }) = self.large else {
            let rows = self.rows();
            let start = match rows.is_empty() || !pairs::passes(&rows, rows.start(), is_before) {
                true => rows.start(),
                false => pairs::partition(&rows, rows.start(), is_before),
            };
            let is_none = start == rows.end() || !pairs::passes(&rows, start, is_within);
            let end = if is_none { start } else { pairs::partition(&rows, start, is_within) };
            return rows.index(start)..rows.index(end);
        };
        let (start, first) = match order.first() {
            Some(first) if !too_low(first) => (0, Some(first)),
            _ => order.seek(members.label(), is_before),
        };
        start..if !too_high(f64::INFINITY) {
            order.len()
        } else if first.is_some_and(&too_high) {
            start
        } else if (1..=order.len() - start).contains(&enough) && !too_high(order.weight_at(start + enough - 1)) {
            start + enough
        } else {
            order.seek(members.label(), is_within).0.max(start)
        }
    }

    /// The same by member, for sets whose scores are all equal.
    pub fn ranks_by_member(self, too_low: impl Fn(&[u8]) -> bool, too_high: impl Fn(&[u8]) -> bool) -> Range<usize> {
        let (is_before, is_within) = (|_: f64, name: Name| too_low(&name()), |_: f64, name: Name| !too_high(&name()));
        let Some(LargeSortedSet { members, order }) = self.large else {
            let rows = self.rows();
            // Where scores differ, only a walk stops where Redis does.
            let is_level = rows.is_empty()
                || weight_at::<f64>(&rows, rows.start()) == weight_at::<f64>(&rows, rows.row(rows.len() - 1));
            let pass = |from, test: &dyn Fn(f64, Name) -> bool| match is_level {
                true => pairs::partition(&rows, from, test),
                false => pairs::pass_while(&rows, from, test),
            };
            let start = pass(rows.start(), &is_before);
            return rows.index(start)..rows.index(pass(start, &is_within));
        };
        let start = order.seek(members.label(), is_before).0;
        start..order.seek(members.label(), is_within).0.max(start)
    }

    /// Takes the first or last of `ranks`, with as many more as lie beside it.
    #[inline(always)]
    fn take_run(self, ranks: &mut Range<usize>, descending: bool) -> Option<(Rows<'a>, Range<At>)> {
        (ranks.start < ranks.end).then(|| match self.large {
            Some(set) => set.order.take_run(set.members.label(), ranks, descending),
            None => (self.rows(), self.rows().span(std::mem::take(ranks))),
        })
    }

    /// Members with their scores, from the lowest.
    pub fn iter(self) -> impl Iterator<Item = (Member<'a>, f64)> {
        self.range(0..self.len())
    }

    pub fn range(self, mut ranks: Range<usize>) -> impl Iterator<Item = (Member<'a>, f64)> {
        let runs = std::iter::from_fn(move || self.take_run(&mut ranks, false));
        runs.flat_map(|(rows, span)| rows.starts_in(span).map(move |row| pair_at(&rows, row)))
    }

    /// Visits a range from its lowest rank up, or from its highest down. This is quicker than an iterator.
    #[inline]
    pub fn visit(self, mut ranks: Range<usize>, descending: bool, mut visit: impl FnMut(&Member<'a>, f64)) {
        while let Some((rows, span)) = self.take_run(&mut ranks, descending) {
            rows.visit(span, descending, |at| f64::of(rows.take(at, 1)), |[member], score| visit(member, score));
        }
    }

    /// Shows `visit` the members of a range whose scores pass `test`, unspelled, until it returns false.
    #[inline]
    pub fn sift(
        self,
        mut ranks: Range<usize>,
        test: impl Fn(f64) -> bool,
        mut visit: impl FnMut(Item<'a>, f64) -> bool,
    ) {
        while let Some((rows, Range { start: mut row, end })) = self.take_run(&mut ranks, false) {
            while row != end {
                let mut at = rows.skip(row, 1);
                let score = f64::of(rows.take(&mut at, 1));
                if test(score) && !visit(rows.item(row, 0), score) {
                    return;
                }
                row = at;
            }
        }
    }

    /// One step of `ZSCAN`. Returns the next cursor.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(&Member<'a>, f64)) -> u64 {
        let visit = |rows: &Rows<'a>, span| {
            rows.visit(span, false, |at| f64::of(rows.take(at, 1)), |[member], score| visit(member, score));
        };
        match self.large {
            Some(set) => set.members.scan(cursor, count, visit),
            None => scan_small(self.rows(), self.record.is_some_and(Record::is_outgrown), cursor, count, visit),
        }
    }
}

#[inline(always)]
fn pair_at<'a>(rows: &Rows<'a>, row: At) -> (Member<'a>, f64) {
    (rows.item(row, 0).text(), weight_at(rows, row))
}
