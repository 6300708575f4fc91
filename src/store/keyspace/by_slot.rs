//! A partition for each slot that has keys, so that a slot can be counted, copied, taken out or put in as a whole.
//!
//! The counts and marks of a group of slots lag for the one partition that is *open*, which writes change directly.
//! They catch up when another is opened, so no write has to know of them.

use triomphe::Arc;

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
    groups: [SlotGroup; GROUPS],
    open: Option<u16>,
    /// The hashes with a field that expires, in all partitions but the open one.
    partly_volatile: usize,
    /// The latest to be emptied, for a slot whose only key comes and goes.
    spare: Option<Arc<Partition>>,
}

#[derive(Clone, Default)]
struct SlotGroup {
    cells: Option<Box<[SlotCell; GROUP_LEN]>>,
    /// By [`KeyClass`].
    counts: [usize; 2],
    /// A bit for each slot that has a partition, and for each whose partition may hold a deadline.
    used: u128,
    timed: u128,
}

#[derive(Clone, Default)]
struct SlotCell {
    partition: Option<Arc<Partition>>,
    /// Its part of the group's counts, kept here so that a random pick follows no pointers.
    counts: [u32; 2],
}

impl Default for BySlot {
    fn default() -> Self {
        Self { groups: std::array::from_fn(|_| SlotGroup::default()), open: None, partly_volatile: 0, spare: None }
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

#[inline(always)]
fn partly_volatile_in(partition: Option<&Partition>) -> usize {
    partition.map_or(0, |partition| partition.tally.partly_volatile)
}

impl SlotGroup {
    #[inline(always)]
    fn cell(&mut self, index: usize) -> &mut SlotCell {
        #[cold]
        fn empty_cells() -> Box<[SlotCell; GROUP_LEN]> {
            Box::new(std::array::from_fn(|_| SlotCell::default()))
        }
        &mut self.cells.get_or_insert_with(empty_cells)[index]
    }

    #[inline(always)]
    fn set_counts(&mut self, index: usize, new: [usize; 2]) {
        let new = [new[0] as u32, new[1] as u32];
        let old = std::mem::replace(&mut self.cell(index).counts, new);
        for (class, count) in self.counts.iter_mut().enumerate() {
            *count = *count + new[class] as usize - old[class] as usize;
        }
    }

    fn set(&mut self, index: usize, partition: Option<Arc<Partition>>) -> Option<Arc<Partition>> {
        let mark = |marks: u128, is_set: bool| marks & !(1 << index) | u128::from(is_set) << index;
        self.set_counts(index, partition.as_deref().map_or([0; 2], counts_of));
        self.used = mark(self.used, partition.is_some());
        self.timed = mark(self.timed, partition.as_ref().is_some_and(|it| it.table.may_be_timed()));
        std::mem::replace(&mut self.cell(index).partition, partition)
    }
}

impl BySlot {
    #[inline(always)]
    pub fn get(&self, slot: u16) -> Option<&Partition> {
        self.shared(slot).map(|partition| &**partition)
    }

    #[inline(always)]
    fn shared(&self, slot: u16) -> Option<&Arc<Partition>> {
        let (group, index) = place_of(slot);
        self.groups[group].cells.as_ref()?[index].partition.as_ref()
    }

    /// A slot's partition, to be changed. One is made if it has none.
    #[inline(never)]
    pub fn open(&mut self, slot: u16) -> &mut Partition {
        let ((group, index), was_open) = (place_of(slot), self.open == Some(slot));
        if !was_open {
            self.close();
            self.open = Some(slot);
        }
        if self.shared(slot).is_none() {
            self.fill(slot);
        }
        let cell = self.groups[group].cell(index);
        let partition = Arc::make_mut(cell.partition.as_mut().expect("it has just been made"));
        if !was_open {
            self.partly_volatile -= partition.tally.partly_volatile;
        }
        partition
    }

    #[cold]
    fn fill(&mut self, slot: u16) {
        let (group, index) = place_of(slot);
        self.groups[group].set(index, Some(self.spare.take().unwrap_or_default()));
    }

    #[inline(always)]
    fn close(&mut self) {
        let Some(slot) = self.open.take() else { return };
        let (group, index) = place_of(slot);
        let group = &mut self.groups[group];
        let Some(cells) = &group.cells else { return };
        let SlotCell { partition: Some(partition), counts: counted } = &cells[index] else { return };
        let (counts, may_be_timed) = (counts_of(partition), partition.table.may_be_timed());
        self.partly_volatile += partition.tally.partly_volatile;
        if counts[0] == 0 {
            self.spare = group.set(index, None);
            return;
        }
        if counts[0] != counted[0] as usize || counts[1] != counted[1] as usize {
            group.set_counts(index, counts);
        }
        if may_be_timed {
            group.timed |= 1 << index;
        }
    }

    /// The open slot, with its count as it is and as its group has it.
    fn open_counts(&self, class: KeyClass) -> Option<(u16, usize, usize)> {
        let (group, index) = place_of(self.open?);
        let cell = &self.groups[group].cells.as_ref()?[index];
        Some((self.open?, counts_of(cell.partition.as_ref()?)[class as usize], cell.counts[class as usize] as usize))
    }

    pub fn count(&self, class: KeyClass) -> usize {
        let (_, now, counted) = self.open_counts(class).unwrap_or_default();
        self.groups.iter().map(|group| group.counts[class as usize]).sum::<usize>() + now - counted
    }

    pub fn partly_volatile(&self) -> usize {
        self.partly_volatile + partly_volatile_in(self.open.and_then(|slot| self.get(slot)))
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
        let cells = self.groups[group].cells.as_ref()?;
        let is_open = |at: usize| (group, at) == (open_group, open_index);
        let index = (0..GROUP_LEN).find(|at| is_within(cells[*at].counts[class as usize] as usize, is_open(*at)))?;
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

    pub fn used_from(&self, from: u16) -> Option<u16> {
        let (first, index) = (usize::from(from) / GROUP_LEN, usize::from(from) % GROUP_LEN);
        (first..GROUPS).find_map(|group| {
            match self.groups[group].used & u128::MAX << if group == first { index } else { 0 } {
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
            let Some(cells) = &group.cells else { continue };
            let mut marks = marks(group) & u128::MAX >> if at == last { GROUP_LEN - 1 - index } else { 0 };
            while let Some(index) = marks.checked_ilog2() {
                if cells[index as usize].partition.as_deref().is_some_and(&is_wanted) {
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
        let cells = self.groups.iter().filter_map(|group| group.cells.as_deref()).flatten();
        cells.filter_map(|cell| cell.partition.as_deref())
    }

    pub fn into_partitions(self) -> impl Iterator<Item = Partition> {
        let cells = self.groups.into_iter().filter_map(|group| group.cells).flat_map(|cells| *cells);
        cells.filter_map(|cell| cell.partition).map(Arc::unwrap_or_clone)
    }

    fn set(&mut self, slot: u16, partition: Option<Arc<Partition>>) -> Option<Arc<Partition>> {
        self.close();
        let (group, index) = place_of(slot);
        self.partly_volatile += partly_volatile_in(partition.as_deref());
        self.partly_volatile -= partly_volatile_in(self.get(slot));
        let has_work = partition.is_some() || self.groups[group].cells.is_some();
        has_work.then(|| self.groups[group].set(index, partition))?
    }

    pub fn copy_of(&self, wanted: &SlotSet) -> Box<Self> {
        let mut copy = Box::<Self>::default();
        wanted.iter().for_each(|slot| drop(copy.set(slot, self.shared(slot).cloned())));
        copy
    }

    pub fn split_off(&mut self, wanted: &SlotSet) -> Box<Self> {
        let mut taken = Box::<Self>::default();
        wanted.iter().for_each(|slot| drop(taken.set(slot, self.set(slot, None))));
        self.groups.iter_mut().filter(|group| group.used == 0).for_each(|group| *group = SlotGroup::default());
        taken
    }

    pub fn absorb(&mut self, mut other: Self) {
        let mut end = SLOTS;
        while let Some(slot) = other.used_before(end) {
            self.set(slot, other.set(slot, None));
            end = slot;
        }
    }
}
