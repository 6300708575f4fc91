//! Walking a table a few records at a time, while it changes.
//!
//! A walk goes through the keys in order of their *rank*: their segment bits, reversed. Splits and merges keep that order,
//! so a record that is present throughout is visited exactly once. A walk stops only at multiples of a step that suits
//! the table's size, and the cursor is the rank reversed again, so it is below the length rounded up to a power of two.

use super::Table;
use super::hashing::{rehash, segment_bits};
use crate::store::Record;

const END: u64 = 1 << 32;

impl Table {
    /// Visits about `count` records and returns the next cursor, or 0 at the end.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(&'a Record)) -> u64 {
        let (mut from, mut wanted) = (u64::from((cursor as u32).reverse_bits()), count.max(1));
        while wanted > 0 && from < END {
            let segment = &self.segments[self.segment_of((from as u32).reverse_bits())];
            let width = END >> segment.depth();
            let end = (from / width + 1) * width;
            if end - from == width && segment.len() <= wanted {
                segment.prefetch();
                segment.iter().for_each(&mut visit);
                (from, wanted) = (end, wanted - segment.len());
                continue;
            }
            // It aims a little high, since a second try costs as much as the first.
            let (aim, step) = (wanted.min(segment.len()) as u64 + 2, END / self.len.next_power_of_two() as u64);
            let to = end.min((from + width * aim / segment.len().max(1) as u64).next_multiple_of(step.max(1)));
            let nearby = segment.around_ranks(from as u32..=(to - 1) as u32);
            nearby.clone().for_each(Record::prefetch);
            nearby.for_each(|record| {
                if (from..to).contains(&segment_bits(rehash(record)).reverse_bits().into()) {
                    wanted = wanted.saturating_sub(1);
                    visit(record);
                }
            });
            from = to;
        }
        (from as u32).reverse_bits().into()
    }
}
