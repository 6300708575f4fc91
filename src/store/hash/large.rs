//! A large hash: its fields by name, and those that expire in order of deadline too.

use super::{Field, FieldValue, code_deadline};
use crate::store::members::{Buckets, Lookup, Members};
use crate::store::open_key::Changed;
use crate::store::order::{Order, Pair};
use crate::store::packed::Buffer;
use crate::store::{Collection, Record};

/// Longer names and values are kept apart, so that a change to a bucket moves little.
const LONGEST_INLINE: usize = 255;

#[derive(Clone)]
pub struct LargeHash {
    pub(super) fields: Members<3, LONGEST_INLINE>,
    /// By [`turn_of`].
    pub(super) deadlines: Option<Box<Order<u64>>>,
}

/// A field's place among the deadlines. Many share a millisecond, and bits of the hash spare comparing their names.
///
/// Deadlines after the year 10000 count as that early, so for those the earliest is only a bound.
#[inline]
fn turn_of(deadline: u64, hash: u64) -> u64 {
    deadline.min(u64::MAX >> 16) << 16 | hash & 0xffff
}

#[inline]
pub(super) fn deadline_of(turn: u64) -> u64 {
    turn >> 16
}

/// The step's bytes are the field's name, and then its old value unless that was kept apart.
pub enum FieldUndo {
    Added,
    Had { name_len: u32, apart: Option<Record>, deadline: u64 },
}

impl LargeHash {
    pub(super) fn expecting(len: usize, name: &[u8], value: &[u8]) -> Self {
        Self { fields: Members::expecting(len, &[name, value]), deadlines: None }
    }

    /// Stores a value and a deadline, or removes the field.
    #[inline(always)]
    fn put(&mut self, name: &[u8], lookup: &Lookup, old_deadline: Option<u64>, new: Option<(&[u8], Option<u64>)>) {
        let deadline = new.and_then(|(_, deadline)| deadline).map(|deadline| deadline.max(1));
        match new.map(|(value, _)| [lookup.name, self.fields.code_value(value), code_deadline(deadline)]) {
            Some(row) if lookup.row.is_some() => self.fields.replace(lookup, &row[1..]),
            Some(row) => self.fields.insert(lookup, &row),
            None => self.fields.remove(lookup),
        }
        if deadline != old_deadline {
            self.reschedule(name, lookup, old_deadline, deadline);
        }
    }

    #[inline(never)]
    fn reschedule(&mut self, name: &[u8], lookup: &Lookup, old: Option<u64>, new: Option<u64>) {
        let (order, label) = (self.deadlines.get_or_insert_default(), self.fields.label());
        let pair = |deadline| Pair { weight: turn_of(deadline, lookup.hash), name, coded: lookup.name };
        old.into_iter().for_each(|old| order.remove(label, &pair(old)));
        new.into_iter().for_each(|new| order.insert(label, &pair(new)));
    }

    /// For a hash that is still being built. Returns false, and changes nothing, if the name is taken.
    #[inline]
    pub(super) fn load(&mut self, name: &[u8], value: &[u8], deadline: Option<u64>) -> bool {
        let (_, lookup) = self.fields.find(name);
        lookup.row.is_none().then(|| self.put(name, &lookup, None, Some((value, deadline)))).is_some()
    }

    /// Shows `decide` the field. It returns nothing to leave that alone, or else what is to be there.
    #[inline(always)]
    pub(super) fn update<V: FieldValue>(
        &mut self,
        name: &[u8],
        changed: &mut Changed<Self>,
        decide: impl FnOnce(Option<Field>) -> Option<Option<(V, Option<u64>)>>,
    ) -> bool {
        let (rows, lookup) = self.fields.find(name);
        let old = lookup.row.map(|row| Field::at(&rows, row));
        let Some(new) = decide(old) else { return false };
        match lookup.row.zip(old).filter(|_| changed.is_recording()) {
            Some((row, old)) => report(name, old, rows.record(rows.skip(row, 1)), changed),
            None => changed.report(FieldUndo::Added, name),
        }
        let new = new.as_ref().map(|(value, deadline)| (value.text(), *deadline));
        let new = new.as_ref().map(|(value, deadline)| (&**value, *deadline));
        self.put(name, &lookup, old.and_then(|old| old.deadline), new);
        true
    }

    /// Does nothing to a missing field. A value that is kept apart is not copied.
    pub(super) fn set_deadline(&mut self, name: &[u8], deadline: Option<u64>, changed: &mut Changed<Self>) {
        let (rows, lookup) = self.fields.find(name);
        let Some(row) = lookup.row else { return };
        let (old, deadline) = (Field::at(&rows, row), deadline.map(|deadline| deadline.max(1)));
        report(name, old, rows.record(rows.skip(row, 1)), changed);
        let old = old.deadline;
        self.fields.replace(&lookup, &[code_deadline(deadline)]);
        self.reschedule(name, &lookup, old, deadline);
    }
}

#[inline(never)]
fn report(name: &[u8], old: Field, apart: Option<&Record>, changed: &mut Changed<LargeHash>) {
    let mut bytes = Buffer::from_slice(name);
    match apart {
        Some(record) => changed.retains(record.allocated()),
        None => old.value.with(|value| bytes.extend_from_slice(value)),
    }
    let (name_len, deadline) = (name.len() as u32, old.deadline.unwrap_or(0));
    changed.report(FieldUndo::Had { name_len, apart: apart.cloned(), deadline }, &bytes);
}

impl Collection for LargeHash {
    type Undo = FieldUndo;

    fn undo(&mut self, step: FieldUndo, bytes: &[u8]) {
        let (name, old) = match &step {
            FieldUndo::Added => (bytes, None),
            FieldUndo::Had { name_len, apart, deadline } => {
                let (name, value) = bytes.split_at(*name_len as usize);
                (name, Some((apart.as_ref().map_or(value, Record::value), (*deadline != 0).then_some(*deadline))))
            }
        };
        let (rows, lookup) = self.fields.find(name);
        self.put(name, &lookup, lookup.row.and_then(|row| Field::at(&rows, row).deadline), old);
    }

    fn relocate(&mut self, from: usize) -> Option<usize> {
        let fields = |from| self.fields.relocate_showing(from, |_| {});
        self.deadlines.as_deref_mut().unwrap_or(&mut Order::default()).relocate(from, fields)
    }

    fn allocations(&self) -> usize {
        self.fields.allocations()
    }

    #[inline]
    fn memory(&self) -> usize {
        self.fields.memory() + self.deadlines.as_deref().map_or(0, Order::memory)
    }

    #[inline]
    fn by_name(&self) -> Option<&Buckets> {
        Some(self.fields.buckets())
    }

    #[inline]
    fn next_deadline(&self) -> Option<u64> {
        self.deadlines.as_ref()?.first().map(deadline_of)
    }
}
