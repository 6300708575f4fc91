//! One table of keys with its running totals, and the searches for its overdue keys and for keys to evict.

use crate::store::{Hash, Kind, Record, Spot, Table, Type};

/// The word of a record that never expires.
pub const NO_DEADLINE: u64 = 0;

#[inline]
pub fn word_for(deadline: Option<u64>) -> u64 {
    deadline.map_or(NO_DEADLINE, |deadline| deadline.max(1))
}

impl Record {
    /// When the key expires, in milliseconds since the Unix epoch.
    #[inline]
    pub fn deadline(&self) -> Option<u64> {
        Some(self.word()).filter(|word| *word != NO_DEADLINE)
    }

    #[inline]
    pub fn with_deadline(self, deadline: Option<u64>) -> Self {
        self.with_word(word_for(deadline))
    }

    #[inline]
    pub fn is_overdue(&self, horizon: u64) -> bool {
        self.deadline().is_some_and(|deadline| deadline < horizon)
    }

    /// Whether this is a hash with a field that expires.
    #[inline]
    pub fn has_part_with_deadline(&self) -> bool {
        self.part_deadline().is_some()
    }

    /// When the key or its first part expires; `u64::MAX` for never.
    #[inline]
    pub fn next_deadline(&self) -> u64 {
        self.deadline().unwrap_or(u64::MAX).min(self.part_deadline().unwrap_or(u64::MAX))
    }

    #[inline]
    fn part_deadline(&self) -> Option<u64> {
        if self.kind() == Kind::Hash { Hash::view(self, 0).next_deadline() } else { None }
    }
}

/// Running totals over a partition's keys.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(8))]
pub struct Tally {
    /// Of the keys that have a deadline.
    pub(super) volatile: usize,
    pub(super) deadline_sum: u128,
    /// The hashes with a field that expires.
    pub(super) partly_volatile: usize,
    pub bytes: usize,
}

impl Tally {
    /// Notes that one record has taken the place of another. `all_bytes` is the total over every database.
    #[inline(always)]
    pub fn exchange(&mut self, all_bytes: &mut usize, old: Option<&Record>, new: Option<&Record>) {
        let bytes = |record: Option<&Record>| record.map_or(0, |record| record.memory() + Table::BYTES_PER_RECORD);
        self.reweigh(all_bytes, bytes(old), bytes(new));
        self.exchange_deadline(old.map_or(NO_DEADLINE, Record::word), new.map_or(NO_DEADLINE, Record::word));
        self.exchange_parts(
            old.is_some_and(Record::has_part_with_deadline),
            new.is_some_and(Record::has_part_with_deadline),
        );
    }

    /// Notes whether a key had a part with a deadline, and whether it has one now.
    #[inline(always)]
    pub fn exchange_parts(&mut self, had: bool, has: bool) {
        if had != has {
            self.partly_volatile = self.partly_volatile + usize::from(has) - usize::from(had);
        }
    }

    #[inline(always)]
    pub fn reweigh(&mut self, all_bytes: &mut usize, old: usize, new: usize) {
        (self.bytes, *all_bytes) = (self.bytes + new - old, *all_bytes + new - old);
    }

    #[inline(always)]
    pub fn exchange_deadline(&mut self, old: u64, new: u64) {
        self.volatile = self.volatile + usize::from(new != NO_DEADLINE) - usize::from(old != NO_DEADLINE);
        self.deadline_sum = self.deadline_sum + u128::from(new) - u128::from(old);
    }
}

/// Two cache lines, of which a lookup reads only the first.
#[derive(Clone, Default)]
#[repr(C, align(64))]
pub struct Partition {
    pub table: Table,
    pub tally: Tally,
    /// The segment that the last sample ended with.
    sampled: usize,
}

const _: () = assert!(size_of::<Partition>() == 128);

impl Partition {
    /// Visits about `count` keys, or all if there are fewer; with `volatile`, keys that have a deadline.
    ///
    /// It goes on from the last sample, so every key has its turn.
    #[inline]
    pub fn sample(&mut self, volatile: bool, count: usize, mut visit: impl FnMut(Spot, &Record)) {
        let mut wanted = count.min(if volatile { self.tally.volatile } else { self.table.len() });
        while wanted > 0 {
            let mut visit = |spot, record: &Record| {
                if !volatile || record.deadline().is_some() {
                    wanted = wanted.saturating_sub(1);
                    visit(spot, record);
                }
            };
            let (table, end) = (&mut self.table, self.sampled);
            if volatile {
                let next = table.timed_segment_before(end).or_else(|| table.timed_segment_before(usize::MAX));
                let Some(next) = next else { return };
                self.sampled = next;
                table.review(next, &mut visit);
            } else {
                self.sampled = end.wrapping_sub(1).min(table.segment_count() - 1);
                table.visit_segment(self.sampled, &mut visit);
            }
        }
    }

    /// Stores a record without counting that as a change, and returns the one it replaced.
    #[inline]
    pub fn load(&mut self, record: Record, all_bytes: &mut usize) -> Option<Record> {
        let deadline = record.next_deadline();
        let mut place = self.table.place(record.key());
        let old = place.put(record);
        place.note_deadline(deadline);
        self.tally.exchange(all_bytes, old.as_ref(), place.get());
        old
    }

    /// Sweeps the segments before `before` while the budget lasts, and returns whether any may be left.
    pub fn sweep(&mut self, before: &mut usize, budget: &mut usize, now: u64, mut due: impl FnMut(&[u8])) -> bool {
        while *budget > 0 {
            let Some(index) = self.table.timed_segment_before(*before) else { return false };
            (*before, *budget) = (index, *budget - 1);
            if self.table.may_be_due(index, now) {
                self.table.review(index, |_, record| {
                    *budget = budget.saturating_sub(1);
                    if record.next_deadline() < now {
                        due(record.key());
                    }
                });
            }
        }
        true
    }
}
