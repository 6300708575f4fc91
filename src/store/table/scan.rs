//! Walking a table a few records at a time, while it changes.
//!
//! A walk goes through the keys in order of their segment bits, reversed. Splits and merges keep that order, so a record
//! that is present throughout is visited exactly once. A walk stops only at multiples of a step that suits the table's
//! size, and the cursor is the position reversed again, so it is below the length rounded up to a power of two.

use smallvec::SmallVec;

use super::hashing::{rehash, segment_bits};
use super::{Segment, Table, is_unsplit};
use crate::store::Record;

const END: u64 = 1 << 32;

impl Table {
    /// Visits about `count` records and returns the next cursor, or 0 at the end.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(&'a Record)) -> u64 {
        let (mut from, mut wanted) = (u64::from((cursor as u32).reverse_bits()), count.max(1));
        while wanted > 0 && from < END {
            let index = self.segment_of((from as u32).reverse_bits());
            let width = END >> (self.mask.count_ones() - u32::from(is_unsplit(index, self.segments.len())));
            let (segment, end) = (&self.segments[index], (from / width + 1) * width);
            // Taking part of a segment costs as much as taking it all, so the count gives way a little.
            let found = if end - from == width && segment.len() <= wanted.saturating_add(count / 4) {
                segment.prefetch();
                segment.iter().for_each(&mut visit);
                from = end;
                segment.len()
            } else if wanted < count / 4 {
                break;
            } else {
                let step = (END / self.len.next_power_of_two() as u64).clamp(1, width);
                scan_part(segment, Part { from: &mut from, end, width, step }, wanted, &mut visit)
            };
            wanted = wanted.saturating_sub(found);
        }
        (from as u32).reverse_bits().into()
    }
}

/// What is left of a segment that covers `width` positions.
struct Part<'a> {
    from: &'a mut u64,
    end: u64,
    width: u64,
    step: u64,
}

/// Moves `from` on past at least `wanted` records, or to the end. Returns how many it visited.
fn scan_part<'a>(segment: &'a Segment, part: Part, wanted: usize, mut visit: impl FnMut(&'a Record)) -> usize {
    let Part { from, end, width, step } = part;
    // No branch here depends on a record, so the cache misses overlap.
    let mut records = SmallVec::<[&Record; 256]>::new();
    segment.iter().for_each(|record| records.push(record));
    let mut distances: SmallVec<[u32; 256]> = records.iter().map(|record| segment_bits(rehash(record))).collect();
    distances.iter_mut().for_each(|bits| *bits = bits.reverse_bits().wrapping_sub(*from as u32));
    let (spacing, mut to, mut last, mut found) = (width / (records.len() as u64 + 1), *from, 0, 0);
    while found < wanted && to < end {
        to = end.min((to + 1 + spacing.saturating_mul((wanted - found) as u64).min(width)).next_multiple_of(step));
        last = (to - 1 - *from) as u32;
        found = distances.iter().filter(|distance| **distance <= last).count();
    }
    distances.iter().zip(records).filter(|(distance, _)| **distance <= last).for_each(|(_, record)| visit(record));
    *from = to;
    found
}
