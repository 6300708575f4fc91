//! One numbered database, and the search for its overdue keys.
//!
//! There is no index by deadline for writes to maintain. Each table segment knows a lower bound on its deadlines, and a
//! sweep looks only into the segments whose bound has passed.

use super::{Hash, Kind, Record, Table, Type, reclaim};

/// The word of a record that never expires.
pub const NO_DEADLINE: u64 = 0;

/// Random picks before a search, for a database in which few keys have a deadline.
const VOLATILE_DRAWS: usize = 8;

#[inline]
pub(super) fn word_for(deadline: Option<u64>) -> u64 {
    deadline.map_or(NO_DEADLINE, |deadline| deadline.max(1))
}

impl Record {
    /// When the key or field expires, in milliseconds since the Unix epoch.
    #[inline]
    pub fn deadline(&self) -> Option<u64> {
        Some(self.word()).filter(|word| *word != NO_DEADLINE)
    }

    #[inline]
    pub fn with_deadline(self, deadline: Option<u64>) -> Self {
        self.with_word(word_for(deadline))
    }

    /// A string, or a field of a large hash.
    #[inline]
    pub fn expiring(kind: Kind, key: &[u8], value: &[u8], deadline: Option<u64>) -> Self {
        Self::packed_with_word(kind, key, value, 0, word_for(deadline))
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
    pub(super) fn next_deadline(&self) -> u64 {
        self.deadline().unwrap_or(u64::MAX).min(self.part_deadline().unwrap_or(u64::MAX))
    }

    #[inline]
    fn part_deadline(&self) -> Option<u64> {
        if self.kind() == Kind::Hash { Hash::view(self, 0).next_deadline() } else { None }
    }
}

/// The keys that have a deadline.
#[derive(Clone, Default)]
pub(super) struct Volatile {
    count: usize,
    deadline_sum: u128,
}

impl Volatile {
    #[inline]
    pub fn exchange(&mut self, old: u64, new: u64) {
        self.count = self.count + usize::from(new != NO_DEADLINE) - usize::from(old != NO_DEADLINE);
        self.deadline_sum = self.deadline_sum + u128::from(new) - u128::from(old);
    }
}

/// A clone is a point-in-time copy that shares its memory with the original.
#[derive(Clone, Default)]
pub struct Database {
    pub(super) table: Table,
    pub(super) volatile: Volatile,
    sweep_position: usize,
}

/// What one step of a sweep came across.
#[derive(Default)]
pub struct Sweep {
    /// Keys that are overdue, or have an overdue part.
    pub due: Vec<Box<[u8]>>,
    pub examined: usize,
    /// The sweep has passed the last segment, and will start over.
    pub wrapped: bool,
}

impl Database {
    /// Every key, overdue or not.
    #[inline]
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Whether the key is there and not overdue.
    pub fn holds(&self, key: &[u8], now: u64) -> bool {
        self.table.get(key).is_some_and(|record| !record.is_overdue(now))
    }

    pub fn into_table(mut self) -> Table {
        std::mem::take(&mut self.table)
    }

    /// How many keys have a deadline.
    pub fn volatile_len(&self) -> usize {
        self.volatile.count
    }

    /// The mean time that keys with a deadline have left.
    pub fn average_ttl(&self, now: u64) -> u64 {
        (self.volatile.deadline_sum.checked_div(self.volatile.count as u128).unwrap_or(0) as u64).saturating_sub(now)
    }

    /// A random key; with `volatile`, one that has a deadline.
    pub fn sample(&self, volatile: bool) -> Option<&Record> {
        if !volatile {
            return self.table.random();
        }
        let draws = std::iter::from_fn(|| self.table.random()).take(VOLATILE_DRAWS);
        (self.volatile.count > 0).then(|| draws.chain(self.table.near_deadlines()).find(|r| r.deadline().is_some()))?
    }

    /// Whether any hash has a field that expires. This may look at every key.
    pub fn has_part_with_deadline(&self) -> bool {
        self.table.near_deadlines().any(Record::has_part_with_deadline)
    }

    /// Stores a record without counting that as a change, and returns the one it replaced.
    #[inline]
    pub(super) fn load(&mut self, record: Record) -> Option<Record> {
        let (word, deadline) = (record.word(), record.next_deadline());
        let mut place = self.table.place(record.key());
        let old = place.put(record);
        place.note_deadline(deadline);
        self.volatile.exchange(old.as_ref().map_or(NO_DEADLINE, Record::word), word);
        old
    }

    /// Carries the sweep on until it has examined about `budget` keys. What it finds stays due until it is removed.
    pub(super) fn sweep(&mut self, now: u64, budget: usize) -> Sweep {
        let mut sweep = Sweep::default();
        while sweep.examined < budget && !sweep.wrapped {
            self.table.review(self.sweep_position, now, |record| {
                sweep.examined += 1;
                if record.next_deadline() < now {
                    sweep.due.push(record.key().into());
                }
                record.next_deadline()
            });
            self.sweep_position += 1;
            if self.sweep_position >= self.table.segment_count() {
                self.sweep_position = 0;
                sweep.wrapped = true;
            }
        }
        sweep
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if !self.table.is_empty() {
            reclaim::release(self.table.len(), std::mem::take(&mut self.table));
        }
    }
}
