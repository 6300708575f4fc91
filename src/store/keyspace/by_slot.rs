//! A partition for each slot that has keys, so that a slot can be counted, copied, taken out or put in as a whole.
//!
//! The counts and marks of a group of slots lag for the one partition that is *open*, which writes change directly.
//! They catch up when another is opened, so no write has to know of them.

use super::Partition;
use crate::cluster::{SLOTS, SlotSet};
use crate::memory::prefetch;
use crate::store::{Record, Spot};

const GROUP_LEN: usize = u128::BITS as usize;
const GROUPS: usize = SLOTS as usize / GROUP_LEN;
/// A slot's keys are tried at random so many times for one that has a deadline, before its marks are searched.
const VOLATILE_TRIES: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum KeyClass {
    All,
    /// The keys that have a deadline.
    Volatile,
}

#[derive(Clone)]
pub(super) struct BySlot {
    /// Made when the first of a group's slots gets a key. They stand apart from the rest, which a read does not need.
    members: [Option<Box<GroupMembers>>; GROUPS],
    groups: [SlotGroup; GROUPS],
    open: Option<u16>,
    /// The hashes with a field that expires, in all partitions but the open one.
    partly_volatile: usize,
    /// Every slot without keys has a clone of this, and so holds no memory of its own.
    empty: Partition,
}

#[derive(Clone, Copy, Default)]
struct SlotGroup {
    /// By [`KeyClass`].
    counts: [usize; 2],
    /// A bit for each slot that has keys, and for each whose keys may have a deadline.
    used: u128,
    timed: u128,
}

#[derive(Clone)]
struct GroupMembers {
    partitions: [Partition; GROUP_LEN],
    /// Each slot's part of the group's counts, side by side for a random pick.
    counts: [[u32; 2]; GROUP_LEN],
}

impl Default for BySlot {
    fn default() -> Self {
        let (members, groups) = ([const { None }; _], [SlotGroup::default(); _]);
        Self { members, groups, open: None, partly_volatile: 0, empty: Partition::default() }
    }
}

impl GroupMembers {
    #[cold]
    fn all_like(empty: &Partition) -> Box<Self> {
        Box::new(Self { partitions: std::array::from_fn(|_| empty.clone()), counts: [[0; 2]; _] })
    }
}

/// The group, and the place in it.
#[inline(always)]
fn place_of(slot: u16) -> (usize, usize) {
    (usize::from(slot) / GROUP_LEN % GROUPS, usize::from(slot) % GROUP_LEN)
}

#[inline(always)]
fn counts_of(partition: &Partition) -> [usize; 2] {
    [partition.table.len(), partition.tally.volatile]
}

impl BySlot {
    /// It may be empty.
    #[inline(always)]
    pub fn get(&self, slot: u16) -> Option<&Partition> {
        let (group, index) = place_of(slot);
        Some(&self.members[group].as_ref()?.partitions[index])
    }

    /// A slot's partition, to be changed.
    #[inline(never)]
    pub fn open(&mut self, slot: u16) -> &mut Partition {
        let ((group, index), was_open) = (place_of(slot), self.open == Some(slot));
        if !was_open {
            self.close();
            self.open = Some(slot);
        }
        let members = self.members[group].get_or_insert_with(|| GroupMembers::all_like(&self.empty));
        let partition = &mut members.partitions[index];
        if !was_open {
            self.partly_volatile -= partition.tally.partly_volatile;
        }
        partition
    }

    #[inline(always)]
    fn close(&mut self) {
        let Some((group, index)) = self.open.take().map(place_of) else { return };
        let (Some(members), group) = (&mut self.members[group], &mut self.groups[group]) else { return };
        let partition = &mut members.partitions[index];
        self.partly_volatile += partition.tally.partly_volatile;
        let counts = counts_of(partition).map(|count| count as u32);
        let counted = std::mem::replace(&mut members.counts[index], counts);
        if counts != counted {
            for (class, count) in group.counts.iter_mut().enumerate() {
                *count = *count + counts[class] as usize - counted[class] as usize;
            }
            group.used = group.used & !(1 << index) | u128::from(counts[0] > 0) << index;
            group.timed &= group.used;
        }
        if counts[0] == 0 {
            *partition = self.empty.clone();
        } else if partition.table.may_be_timed() {
            group.timed |= 1 << index;
        }
    }

    /// The open slot, with its count as it is and as its group has it.
    fn open_counts(&self, class: KeyClass) -> Option<(u16, usize, usize)> {
        let (group, index) = place_of(self.open?);
        let GroupMembers { partitions, counts } = self.members[group].as_deref()?;
        Some((self.open?, counts_of(&partitions[index])[class as usize], counts[index][class as usize] as usize))
    }

    pub fn count(&self, class: KeyClass) -> usize {
        let (_, now, counted) = self.open_counts(class).unwrap_or_default();
        self.groups.iter().map(|group| group.counts[class as usize]).sum::<usize>() + now - counted
    }

    pub fn partly_volatile(&self) -> usize {
        self.partly_volatile + self.open.and_then(|slot| self.get(slot)).map_or(0, |open| open.tally.partly_volatile)
    }

    /// The slot of a key that is picked with equal chances.
    pub fn random_slot(&self, class: KeyClass) -> Option<u16> {
        self.slot_at(class, fastrand::choice(0..self.count(class))?)
    }

    /// The slot of a key, by its place in order of slot.
    fn slot_at(&self, class: KeyClass, mut place: usize) -> Option<u16> {
        let (open, now, counted) = self.open_counts(class).unwrap_or_default();
        let (open_group, open_index) = place_of(open);
        let mut is_within = |count: usize, has_open: bool| {
            let count = if has_open { count + now - counted } else { count };
            place.checked_sub(count).map(|rest| place = rest).is_none()
        };
        let group = (0..GROUPS).find(|at| is_within(self.groups[*at].counts[class as usize], *at == open_group))?;
        let counts = &self.members[group].as_ref()?.counts;
        let is_open = |at: usize| (group, at) == (open_group, open_index);
        let index = (0..GROUP_LEN).find(|at| is_within(counts[*at][class as usize] as usize, is_open(*at)))?;
        Some((group * GROUP_LEN + index) as u16)
    }

    /// Each key is picked by itself. A slot's keys are no fair sample of all, since they may share a tag.
    pub fn sample(&mut self, class: KeyClass, count: usize, mut visit: impl FnMut(Spot, &Record)) {
        let (total, volatile) = (self.count(class), matches!(class, KeyClass::Volatile));
        if total <= count {
            let slots = (0..total).filter_map(|place| self.slot_at(class, place)).collect::<SlotSet>();
            return slots.iter().for_each(|slot| {
                self.open(slot).sample(volatile, count, |spot, record| visit(Spot { slot, ..spot }, record));
            });
        }
        let slots: Vec<_> = (0..count).filter_map(|_| self.slot_at(class, fastrand::usize(..total))).collect();
        slots.iter().filter_map(|slot| self.get(*slot)).for_each(|it| prefetch(std::ptr::from_ref(it).addr()));
        for slot in slots {
            let picks = std::iter::from_fn(|| self.get(slot)?.table.random_spot());
            match picks.take(VOLATILE_TRIES).find(|(_, record)| !volatile || record.deadline().is_some()) {
                Some((spot, record)) => visit(Spot { slot, ..spot }, record),
                None => self.open(slot).sample(volatile, 1, |spot, record| visit(Spot { slot, ..spot }, record)),
            }
        }
    }

    fn used_in(&self, group: usize) -> u128 {
        let open = self.open.map(place_of).filter(|(open, _)| *open == group);
        self.groups[group].used | open.map_or(0, |(_, index)| 1 << index)
    }

    /// The first slot from `from` on that has keys, or is open.
    pub fn used_from(&self, from: u16) -> Option<u16> {
        let (first, index) = (usize::from(from) / GROUP_LEN, usize::from(from) % GROUP_LEN);
        (first..GROUPS).find_map(|group| {
            match self.used_in(group) & u128::MAX << if group == first { index } else { 0 } {
                0 => None,
                marks => Some((group * GROUP_LEN) as u16 + marks.trailing_zeros() as u16),
            }
        })
    }

    /// The last slot before `end` that has a mark, and whose partition is wanted.
    #[inline(always)]
    fn last_before(
        &mut self,
        end: u16,
        marks: impl Fn(&SlotGroup) -> u128,
        is_wanted: impl Fn(&Partition) -> bool,
    ) -> Option<u16> {
        self.close();
        let (last, index) = place_of(end.checked_sub(1)?);
        for (at, group) in self.groups[..=last].iter().enumerate().rev() {
            let Some(members) = &self.members[at] else { continue };
            let mut marks = marks(group) & u128::MAX >> if at == last { GROUP_LEN - 1 - index } else { 0 };
            while let Some(index) = marks.checked_ilog2() {
                if is_wanted(&members.partitions[index as usize]) {
                    return Some((at * GROUP_LEN) as u16 + index as u16);
                }
                marks ^= 1 << index;
            }
        }
        None
    }

    pub fn used_before(&mut self, end: u16) -> Option<u16> {
        self.last_before(end, |group| group.used, |_| true)
    }

    /// The last slot before `end` that may hold a deadline before `now`.
    pub fn due_before(&mut self, end: u16, now: u64) -> Option<u16> {
        self.last_before(end, |group| group.timed, |partition| partition.table.may_have_due(now))
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Partition> {
        let slots = std::iter::successors(self.used_from(0), |slot| self.used_from(slot + 1));
        slots.filter_map(|slot| self.get(slot))
    }

    pub fn into_partitions(self) -> impl Iterator<Item = Partition> {
        self.members.into_iter().flatten().flat_map(|members| members.partitions)
    }

    fn has_keys(&self, slot: u16) -> bool {
        self.get(slot).is_some_and(|partition| !partition.table.is_empty())
    }

    pub fn copy_of(&self, wanted: &SlotSet) -> Box<Self> {
        let mut copy = Box::<Self>::default();
        for slot in wanted.iter().filter(|slot| self.has_keys(*slot)) {
            self.get(slot).inspect(|partition| copy.open(slot).clone_from(partition));
        }
        copy
    }

    pub fn split_off(&mut self, wanted: &SlotSet) -> Box<Self> {
        let mut taken = Box::<Self>::default();
        wanted.iter().for_each(|slot| self.pass(slot, &mut taken));
        self.close();
        for (members, group) in self.members.iter_mut().zip(&self.groups) {
            members.take_if(|_| group.used == 0);
        }
        taken
    }

    pub fn absorb(&mut self, mut other: Self) {
        let mut end = SLOTS;
        while let Some(slot) = other.used_before(end) {
            other.pass(slot, self);
            end = slot;
        }
    }

    /// Gives a slot's keys to another, which has none in it.
    fn pass(&mut self, slot: u16, to: &mut Self) {
        if self.has_keys(slot) {
            std::mem::swap(self.open(slot), to.open(slot));
        }
    }
}
