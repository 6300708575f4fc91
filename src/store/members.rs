//! The large form of a hash or a set: a table with a record for each field or member.
//!
//! Fields that expire are also kept in order of deadline.

use std::marker::PhantomData;

use super::deadlines::Deadlines;
use super::open_key::Changed;
use super::{Collection, LargeVariant, Record, Table};

/// A bulk load trusts a claimed length only this far.
const MAX_RESERVED: usize = 1 << 16;

pub struct Members<T> {
    table: Table,
    /// What the records take.
    bytes: usize,
    deadlines: Option<Box<Deadlines>>,
    kind: PhantomData<fn() -> T>,
}

impl<T> Members<T> {
    pub(super) fn expecting(len: usize) -> Self {
        Self { table: Table::with_capacity(len.min(MAX_RESERVED)), bytes: 0, deadlines: None, kind: PhantomData }
    }

    #[inline]
    pub(super) fn table(&self) -> &Table {
        &self.table
    }

    #[inline]
    pub(super) fn deadlines(&self) -> Option<&Deadlines> {
        self.deadlines.as_deref()
    }

    /// Shows `decide` the member of that name, and stores the record it returns, if any. Gives back the one replaced.
    #[inline]
    fn store(&mut self, name: &[u8], decide: impl FnOnce(Option<&Record>) -> Option<Record>) -> Option<Option<Record>> {
        let mut place = self.table.place(name);
        let new = decide(place.get())?;
        self.bytes += new.allocated();
        let expiring = new.deadline().map(|_| new.clone());
        let old = place.put(new);
        old.iter().for_each(|old| self.forget(old));
        if let Some(expiring) = expiring {
            self.deadlines.get_or_insert_default().insert(expiring);
        }
        Some(old)
    }

    #[inline]
    fn take(&mut self, name: &[u8]) -> Option<Record> {
        self.table.remove(name).inspect(|old| self.forget(old))
    }

    #[inline]
    fn forget(&mut self, old: &Record) {
        self.bytes -= old.allocated();
        if let Some(deadlines) = self.deadlines.as_mut().filter(|_| old.deadline().is_some()) {
            deadlines.remove(old);
        }
    }

    /// For a collection that is still being built. Returns false, and changes nothing, if the name is taken.
    #[inline]
    pub(super) fn load(&mut self, name: &[u8], record: impl FnOnce() -> Record) -> bool {
        self.store(name, |old| old.is_none().then(record)).is_some()
    }
}

impl<T> Members<T>
where
    Self: LargeVariant<Undo = Option<Record>>,
{
    /// Shows `decide` the member of that name, and stores the record it returns, if any.
    #[inline]
    pub(super) fn update(
        &mut self,
        name: &[u8],
        changed: &mut Changed<Self>,
        decide: impl FnOnce(Option<&Record>) -> Option<Record>,
    ) -> bool {
        self.store(name, decide).map(|old| Self::report(name, old, changed)).is_some()
    }

    #[inline]
    pub(super) fn remove(&mut self, name: &[u8], changed: &mut Changed<Self>) -> bool {
        self.take(name).map(|old| Self::report(name, Some(old), changed)).is_some()
    }

    #[inline]
    fn report(name: &[u8], old: Option<Record>, changed: &mut Changed<Self>) {
        match old {
            Some(old) => {
                changed.retains(old.allocated());
                changed.report(Some(old), &[]);
            }
            None => changed.report(None, name),
        }
    }
}

impl<T> Clone for Members<T> {
    fn clone(&self) -> Self {
        Self { table: self.table.clone(), bytes: self.bytes, deadlines: self.deadlines.clone(), kind: PhantomData }
    }
}

impl<T> Collection for Members<T> {
    /// The member as it was; or `None`, with its name as the step's bytes, if it is new.
    type Undo = Option<Record>;

    fn undo(&mut self, old: Option<Record>, name: &[u8]) {
        match old {
            Some(old) => drop(self.store(old.key(), |_| Some(old.clone()))),
            None => drop(self.take(name)),
        }
    }

    fn allocations(&self) -> usize {
        self.table.len()
    }

    fn memory(&self) -> usize {
        size_of::<Self>() + self.bytes + self.table.overhead() + self.deadlines().map_or(0, Deadlines::memory)
    }

    #[inline]
    fn by_name(&self) -> Option<&Table> {
        Some(&self.table)
    }

    #[inline]
    fn next_deadline(&self) -> Option<u64> {
        self.deadlines()?.first()
    }
}

/// A builder was given a field or member that it already has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Duplicate;
