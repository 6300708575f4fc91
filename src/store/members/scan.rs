//! Going through rows in pages, in an order that no change of form or size disturbs.
//!
//! A row's position is its bucket bits reversed, so a bucket is a range of positions. A cursor is a position reversed
//! again. A row that is present throughout a scan is visited exactly once.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Members, bucket_bits};
use crate::store::hash_key;
use crate::store::packed::{At, Rows};

const END: u64 = 1 << 32;

struct Pager {
    /// The rows before this position have been visited.
    from: u64,
    wanted: usize,
    /// A page ends at a multiple of this, which keeps cursors as small as Redis's.
    grain: u64,
}

impl Pager {
    fn new(cursor: u64, count: usize, len: usize) -> Self {
        let grain = (END / len.next_power_of_two() as u64).max(1);
        Self { from: (cursor as u32).reverse_bits().into(), wanted: count.max(1), grain }
    }

    fn cursor(&self) -> u64 {
        (self.from as u32).reverse_bits().into()
    }

    /// Goes on among the rows that hold one `width` of positions.
    #[inline]
    fn advance<'a>(&mut self, rows: Rows<'a>, width: u64, mut visit: impl FnMut(&Rows<'a>, Range<At>)) {
        let end = (self.from / width + 1) * width;
        if end - self.from == width && rows.len() <= self.wanted {
            (self.from, self.wanted) = (end, self.wanted - rows.len());
            return visit(&rows, rows.all());
        }
        let position = |row| u64::from(bucket_bits(rows.item(row, 0).with(hash_key)).reverse_bits());
        let ahead = rows.starts().map(|row| (position(row), row)).filter(|(position, _)| *position >= self.from);
        let mut ahead: SmallVec<[_; 48]> = ahead.collect();
        self.from = end;
        if ahead.len() > self.wanted {
            let (_, (last, _), rest) = ahead.select_nth_unstable_by_key(self.wanted - 1, |(position, _)| *position);
            let next = (*last / self.grain + 1) * self.grain;
            if rest.iter().any(|(position, _)| *position >= next) {
                self.from = next;
            }
        }
        for (_, row) in ahead.iter().filter(|(position, _)| *position < self.from) {
            visit(&rows, rows.whole(*row));
            self.wanted = self.wanted.saturating_sub(1);
        }
    }
}

/// As [`Members::scan`], for a small collection. Only one that Redis would keep in a table has more than one page.
#[inline]
pub fn scan_small<'a>(
    rows: Rows<'a>,
    is_outgrown: bool,
    cursor: u64,
    count: usize,
    visit: impl FnMut(&Rows<'a>, Range<At>),
) -> u64 {
    let mut pager = if is_outgrown { Pager::new(cursor, count, rows.len()) } else { Pager::new(0, usize::MAX, 0) };
    pager.advance(rows, END, visit);
    pager.cursor()
}

impl<const WIDTH: usize, const INLINE: usize> Members<WIDTH, INLINE> {
    /// Visits about `count` rows, in spans, and returns the next cursor, or 0 at the end.
    #[inline]
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(&Rows<'a>, Range<At>)) -> u64 {
        let mut pager = Pager::new(cursor, count, self.len);
        while pager.wanted > 0 && pager.from < END {
            let index = self.buckets.index_for(pager.cursor() as u32);
            let rows = self.fetch(index);
            rows.prefetch_apart();
            pager.advance(rows, END >> self.buckets.depth_of(index), &mut visit);
        }
        pager.cursor()
    }
}
