//! The keys of one numbered database: in one partition, or in cluster mode in one for each slot that has keys.

mod by_slot;
mod partition;

use triomphe::Arc;

use self::by_slot::{BySlot, KeyClass};
pub(super) use self::partition::{NO_DEADLINE, Partition, Tally, word_for};
use super::{Record, Spot, Table, reclaim};
use crate::cluster::{SLOTS, SlotSet, key_slot};
use crate::memory::prefetch;

/// The segments and keys that one step of a sweep looks at.
const SWEEP_STEP: usize = 128;

/// A clone is a point-in-time copy that shares its memory with the original.
#[derive(Clone, Default)]
pub struct Database {
    pub(super) keys: Keyspace,
    /// In a snapshot, it tells the store that the snapshot still exists.
    pub(super) _hold: Option<Arc<()>>,
}

/// Records by key. Where a method takes a key's slot, that only saves working it out again.
#[derive(Clone, Default)]
pub struct Keyspace {
    /// Empty if there are slots.
    whole: Partition,
    slots: Option<Box<BySlot>>,
}

/// A walk through a database's segments. It goes backwards, so that a merge never moves a key behind it.
pub struct Sweep {
    /// Only the partitions before this are left; and of the last, only the segments before that.
    partitions: u16,
    segments: usize,
}

impl Default for Sweep {
    fn default() -> Self {
        Self { partitions: SLOTS, segments: usize::MAX }
    }
}

#[inline(always)]
fn slot_of(key: &[u8], known: Option<u16>) -> u16 {
    debug_assert!(known.is_none_or(|slot| slot == key_slot(key)));
    known.unwrap_or_else(|| unknown_slot(key))
}

/// Out of line, so that the many places that look a key up stay small.
#[inline(never)]
fn unknown_slot(key: &[u8]) -> u16 {
    key_slot(key)
}

impl Keyspace {
    pub(super) fn new(by_slot: bool) -> Self {
        Self { whole: Partition::default(), slots: by_slot.then(Box::default) }
    }

    #[inline(always)]
    pub fn is_by_slot(&self) -> bool {
        self.slots.is_some()
    }

    pub fn len(&self) -> usize {
        self.slots.as_ref().map_or(self.whole.table.len(), |slots| slots.count(KeyClass::All))
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The table that would hold a key.
    #[inline(always)]
    pub fn table_for(&self, key: &[u8], slot: Option<u16>) -> &Table {
        match &self.slots {
            None => &self.whole.table,
            Some(_) => self.of_slot(slot_of(key, slot)),
        }
    }

    /// Only for a keyspace that is by slot.
    #[inline(always)]
    pub fn of_slot(&self, slot: u16) -> &Table {
        let Some(slots) = &self.slots else { return &self.whole.table };
        &slots.get(slot).unwrap_or(&self.whole).table
    }

    /// The same, and it starts loading all of the slot's partition, which is rarely in the cache.
    #[inline(always)]
    pub fn prefetch_slot(&self, slot: u16) -> &Table {
        let Some(slots) = &self.slots else { return &self.whole.table };
        let partition = slots.get(slot).unwrap_or(&self.whole);
        let start = std::ptr::from_ref(partition).addr();
        (0..size_of::<Partition>() / 64).for_each(|line| prefetch(start + 64 * line));
        &partition.table
    }

    #[inline(always)]
    pub fn get(&self, key: &[u8]) -> Option<&Record> {
        self.table_for(key, None).get(key)
    }

    #[inline(always)]
    pub(super) fn partition_for(&mut self, key: &[u8], slot: Option<u16>) -> &mut Partition {
        match &mut self.slots {
            None => &mut self.whole,
            Some(slots) => slots.open(slot_of(key, slot)),
        }
    }

    /// Partitions are numbered by their slots. A sole one has the number 0.
    pub(super) fn partition_before(&mut self, end: u16) -> Option<(u16, &mut Partition)> {
        match &mut self.slots {
            None => (end > 0).then_some((0, &mut self.whole)),
            Some(slots) => slots.used_before(end).map(|slot| (slot, slots.open(slot))),
        }
    }

    fn partitions(&self) -> impl Iterator<Item = &Partition> {
        std::iter::once(&self.whole).chain(self.slots.iter().flat_map(|slots| slots.partitions()))
    }

    /// In order of slot, if it is by slot.
    pub fn iter(&self) -> impl Iterator<Item = &Record> {
        self.partitions().flat_map(|partition| partition.table.iter())
    }

    /// Whatever is there now.
    #[inline]
    pub fn at(&self, spot: Spot) -> Option<&Record> {
        self.of_slot(spot.slot).at(spot)
    }

    /// Picks a record, with close to equal chances.
    pub fn random(&self) -> Option<&Record> {
        let slot = self.slots.as_ref().map_or(Some(0), |slots| slots.random_slot(KeyClass::All))?;
        self.of_slot(slot).random()
    }

    /// As [`Table::scan`]. By slot, a cursor is the slot and above it that slot's own cursor, as in Redis.
    ///
    /// `only` is a slot beyond which no key is wanted.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, only: Option<u16>, mut visit: impl FnMut(&'a Record)) -> u64 {
        let Some(slots) = &self.slots else { return self.whole.table.scan(cursor, count, visit) };
        let (mut from, mut inner, mut wanted) = ((cursor % u64::from(SLOTS)) as u16, cursor / u64::from(SLOTS), count);
        while let Some(slot) = only.map_or_else(|| slots.used_from(from), |only| (only >= from).then_some(only)) {
            inner = if slot == from { inner } else { 0 };
            if wanted > 0 {
                inner = self.of_slot(slot).scan(inner, wanted, |record| {
                    wanted = wanted.saturating_sub(1);
                    visit(record);
                });
                if inner == 0 {
                    from = slot + 1;
                    continue;
                }
            }
            return inner * u64::from(SLOTS) + u64::from(slot);
        }
        0
    }

    /// About how many bytes the tables take besides their records.
    pub fn overhead(&self) -> usize {
        self.len() * Table::BYTES_PER_RECORD
    }

    /// About what the keys and values take.
    pub fn bytes(&self) -> usize {
        self.partitions().map(|partition| partition.tally.bytes).sum()
    }

    /// The same for some slots of a keyspace that is by slot.
    pub fn bytes_in(&self, wanted: &SlotSet) -> usize {
        wanted.iter().filter_map(|slot| self.slots.as_ref()?.get(slot)).map(|partition| partition.tally.bytes).sum()
    }

    /// A point-in-time copy of some slots. It takes a step for each of their segments, and looks at no key.
    pub(super) fn copy_of(&self, wanted: &SlotSet) -> Self {
        Self { whole: Partition::default(), slots: self.slots.as_ref().map(|slots| slots.copy_of(wanted)) }
    }

    /// Takes some slots out. Unless it is by slot, that means looking at every key.
    pub(super) fn split_off(&mut self, wanted: &SlotSet) -> Self {
        if let Some(slots) = &mut self.slots {
            return Self { whole: Partition::default(), slots: Some(slots.split_off(wanted)) };
        }
        let (mut taken, all) = (Self::default(), std::mem::take(&mut self.whole));
        for record in all.table.iter() {
            let side = if wanted.contains(key_slot(record.key())) { &mut taken } else { &mut *self };
            side.whole.load(record.clone(), &mut side.whole.tally.bytes.clone());
        }
        taken
    }

    /// Takes over the keys of another, whose slots it has none in.
    pub(super) fn absorb(&mut self, other: Self) {
        match (&mut self.slots, other) {
            (Some(slots), Self { slots: Some(others), .. }) => slots.absorb(*others),
            (_, other) => other.iter().for_each(|record| {
                let partition = self.partition_for(record.key(), None);
                partition.load(record.clone(), &mut partition.tally.bytes.clone());
            }),
        }
    }

    /// Visits about `count` keys, or all if there are fewer; with `volatile`, keys that have a deadline.
    #[inline]
    pub(super) fn sample(&mut self, volatile: bool, count: usize, visit: impl FnMut(Spot, &Record)) {
        match &mut self.slots {
            None => self.whole.sample(volatile, count, visit),
            Some(slots) => slots.sample(if volatile { KeyClass::Volatile } else { KeyClass::All }, count, visit),
        }
    }

    /// Takes a sweep some microseconds further, and returns whether it has more to do.
    ///
    /// `due` gets the keys that are overdue or have an overdue part. They stay due until they are removed.
    pub(super) fn sweep(&mut self, sweep: &mut Sweep, now: u64, mut due: impl FnMut(&[u8])) -> bool {
        let mut budget = SWEEP_STEP;
        let Some(slots) = &mut self.slots else { return self.whole.sweep(&mut sweep.segments, &mut budget, now, due) };
        while let Some(slot) = slots.due_before(sweep.partitions, now) {
            if std::mem::replace(&mut sweep.partitions, slot + 1) != slot + 1 {
                sweep.segments = usize::MAX;
            }
            budget = budget.saturating_sub(1);
            if slots.open(slot).sweep(&mut sweep.segments, &mut budget, now, &mut due) {
                return true;
            }
            *sweep = Sweep { partitions: slot, segments: usize::MAX };
        }
        false
    }
}

impl From<Keyspace> for Database {
    fn from(keys: Keyspace) -> Self {
        Self { keys, _hold: None }
    }
}

impl Database {
    /// Every key, overdue or not.
    #[inline(always)]
    pub fn table(&self) -> &Keyspace {
        &self.keys
    }

    /// Whether the key is there and not overdue.
    pub fn holds(&self, key: &[u8], now: u64) -> bool {
        self.keys.get(key).is_some_and(|record| !record.is_overdue(now))
    }

    /// See [`Table::consume`].
    pub fn consume<E>(mut self, mut visit: impl FnMut(&Record) -> Result<(), E>) -> Result<(), E> {
        let Keyspace { whole, slots } = std::mem::take(&mut self.keys);
        let mut partitions = std::iter::once(whole).chain(slots.into_iter().flat_map(|slots| slots.into_partitions()));
        partitions.try_for_each(|partition| partition.table.consume(&mut visit))
    }

    /// How many keys have a deadline.
    pub fn volatile_len(&self) -> usize {
        self.keys.slots.as_ref().map_or(self.keys.whole.tally.volatile, |slots| slots.count(KeyClass::Volatile))
    }

    /// How many hashes have a field that expires.
    pub fn partly_volatile_len(&self) -> usize {
        self.keys.slots.as_ref().map_or(self.keys.whole.tally.partly_volatile, |slots| slots.partly_volatile())
    }

    /// The mean time that keys with a deadline have left. In cluster mode, that of the first slots which have such keys.
    pub fn average_ttl(&self, now: u64) -> u64 {
        const SAMPLED_SLOTS: usize = 128;
        let tallies = self.keys.partitions().map(|partition| &partition.tally).filter(|tally| tally.volatile > 0);
        let (sum, count) = (tallies.take(self.volatile_len().min(SAMPLED_SLOTS)))
            .fold((0, 0), |(sum, count), tally| (sum + tally.deadline_sum, count + tally.volatile as u128));
        (sum.checked_div(count).unwrap_or(0) as u64).saturating_sub(now)
    }

    /// Whether any hash has a field that expires. This may look at every key.
    pub fn has_part_with_deadline(&self) -> bool {
        self.keys.partitions().any(|partition| partition.table.timed().any(Record::has_part_with_deadline))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if !self.keys.is_empty() {
            reclaim::release(self.keys.len(), std::mem::take(&mut self.keys));
        }
    }
}
