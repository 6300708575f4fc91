//! Keys, values, expiry, undo and snapshots. No I/O, no Lua, no protocol.
//!
//! Everything is shared by reference count and copied on write in small pieces, so a snapshot is a cheap clone that
//! another thread can read without a lock.

#[cfg(test)]
mod collection_tests;
mod custody;
mod defragment;
pub mod digest;
mod events;
mod hash;
mod interests;
mod keyspace;
#[cfg(test)]
mod keyspace_tests;
mod kinds;
mod list;
mod members;
mod open_key;
mod order;
mod packed;
pub mod reclaim;
mod record;
mod rehome;
mod savepoint;
mod set;
mod shared;
mod sorted_set;
pub mod stream;
mod string;
mod table;
mod trail;
pub mod tree;
mod undo;
mod usage;

use custody::Custody;
pub use defragment::{Defragmenter, Looked};
pub use events::{Event, EventClasses, Events};
pub use hash::{Count, Field, FieldValue, Hash, HashBuilder, HashView};
pub use interests::{Interests, KeyName};
use keyspace::Partition;
pub use keyspace::{Database, Keyspace, Sweep};
pub use kinds::{Collection, Kind, Large, LargeUndo, LargeVariant, Type};
pub use list::{End, List, ListBuilder, ListView};
pub use members::Duplicate;
pub use open_key::{Editor, OpenKey};
pub use packed::{Item, Member};
pub use record::{MAX_LEN, Record};
pub use savepoint::StoreSavepoint;
pub use set::{Set, SetBuilder, SetView};
pub use sorted_set::{InvalidSortedSet, SortedSet, SortedSetBuilder, SortedSetView};
pub use string::{Str, StrView};
pub use table::{Spot, Table, hash_key};
pub use trail::{Mark, Trail};
pub use tree::Tree;
use triomphe::Arc;
use undo::{Change, Undo};
pub use usage::{Moment, Tracking};

use crate::cluster::Holding;
use crate::config::Config;

/// How a store keeps its keys.
#[derive(Clone, Copy)]
pub enum Layout {
    Databases(usize),
    /// One database, with a partition for each slot.
    Slots,
}

impl From<&Config> for Layout {
    fn from(config: &Config) -> Self {
        if config.cluster_enabled { Self::Slots } else { Self::Databases(config.databases) }
    }
}

impl From<usize> for Layout {
    fn from(databases: usize) -> Self {
        Self::Databases(databases)
    }
}

/// All the data at one point in time. It stands for its databases.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub databases: Vec<Database>,
    pub holding: Option<std::sync::Arc<Holding>>,
    /// The keys of a move that has not been committed.
    pub incoming: Option<Database>,
}

impl std::ops::Deref for Snapshot {
    type Target = [Database];

    fn deref(&self) -> &[Database] {
        &self.databases
    }
}

pub struct Store {
    databases: Vec<Database>,
    changes: Changes,
    /// Each snapshot has a reference to it.
    hold: Arc<()>,
    custody: Option<Box<Custody>>,
}

/// What follows from a change, besides the new data.
#[derive(Default)]
struct Changes {
    count: u64,
    data_bytes: usize,
    undo: Undo,
    open_savepoints: u8,
    /// The outer savepoint's undo, once it has ended in a snapshot and an inner one has needed its place.
    outer_undo: Option<Box<Undo>>,
    interests: Interests,
    events: Events,
    trail: Trail,
}

impl Store {
    pub fn new(layout: impl Into<Layout>) -> Self {
        Self::of_databases(match layout.into() {
            Layout::Databases(count) => vec![Database::default(); count],
            Layout::Slots => vec![Keyspace::new(true).into()],
        })
    }

    fn of_databases(databases: Vec<Database>) -> Self {
        let mut store = Self { databases, changes: Changes::default(), hold: Arc::new(()), custody: None };
        store.recount_bytes();
        store
    }

    #[inline]
    pub fn databases(&self) -> &[Database] {
        &self.databases
    }

    /// Looks a key up for writing. An overdue key is still there: the caller decides what becomes of it.
    #[inline(always)]
    pub fn open<'a>(&'a mut self, db: usize, key: &'a [u8], moment: &'a Moment) -> OpenKey<'a> {
        self.open_in_slot(db, key, None, moment)
    }

    /// The same for a caller that may know the key's slot.
    #[inline(always)]
    pub fn open_in_slot<'a>(
        &'a mut self,
        db: usize,
        key: &'a [u8],
        slot: Option<u16>,
        moment: &'a Moment,
    ) -> OpenKey<'a> {
        let Partition { table, tally, .. } = self.databases[db].keys.partition_for(key, slot);
        OpenKey::new(table.place(key), tally, &mut self.changes, db, key, moment)
    }

    /// Sizes the table that would hold `key` for a bulk load, if it is empty.
    pub fn reserve(&mut self, db: usize, key: &[u8], count: usize) {
        let table = &mut self.databases[db].keys.partition_for(key, None).table;
        if table.is_empty() {
            *table = Table::with_capacity(count);
        }
    }

    /// Adds a record to a store that is being loaded aside, and returns the one it replaced.
    #[inline]
    pub fn load(&mut self, db: usize, record: Record, moment: &Moment) -> Option<Record> {
        moment.first_use(&record);
        self.databases[db].keys.partition_for(record.key(), None).load(record, &mut self.changes.data_bytes)
    }

    pub fn flush(&mut self, db: usize, now: u64) {
        let empty = Keyspace::new(self.databases[db].keys.is_by_slot());
        let old = std::mem::replace(&mut self.databases[db], empty.into());
        self.changes.interests.note_writes(|name| name.db == db && old.holds(&name.key, now));
        self.changes.trail.add(Mark::Everything, &[]);
        self.changes.count += old.keys.len() as u64;
        self.changes.data_bytes -= old.keys.bytes();
        if self.changes.undo.recording && !old.keys.is_empty() {
            self.changes.undo.push_for_database(db, Change::Flushed(Box::new(old)));
        }
    }

    pub fn swap(&mut self, first: usize, second: usize, now: u64) {
        let (pair, databases) = ([first, second], &self.databases);
        let affected = |name: &KeyName| pair.iter().any(|db| databases[*db].holds(&name.key, now));
        self.changes.interests.note_writes(|name| first != second && pair.contains(&name.db) && affected(name));
        self.databases.swap(first, second);
        self.changes.trail.add(Mark::Everything, &[]);
        self.changes.count += 1;
        if self.changes.undo.recording {
            self.changes.undo.push_for_database(first, Change::SwappedWith(second));
        }
    }

    /// Takes over the data of a store that was loaded aside, which has as many databases.
    pub fn replace_data(&mut self, loaded: Self, now: u64) {
        assert_eq!(self.databases.len(), loaded.databases.len());
        let old = std::mem::replace(&mut self.databases, loaded.databases);
        self.custody = loaded.custody;
        self.recount_bytes();
        self.changes.trail.add(Mark::Everything, &[]);
        let new = &self.databases;
        self.changes
            .interests
            .note_writes(|name| old[name.db].holds(&name.key, now) || new[name.db].holds(&name.key, now));
    }

    fn recount_bytes(&mut self) {
        self.changes.data_bytes = self.databases.iter().map(|database| database.keys.bytes()).sum();
    }

    pub fn snapshot(&self) -> Snapshot {
        let copy = |database: &Database| Database { keys: database.keys.clone(), _hold: Some(self.hold.clone()) };
        let incoming = self.incoming().map(|incoming| copy(&incoming.databases[0]));
        Snapshot { databases: self.databases.iter().map(copy).collect(), holding: self.holding().cloned(), incoming }
    }

    /// About what the keys and values would take if nothing were shared, as after a restart.
    #[inline]
    pub fn data_bytes(&self) -> usize {
        self.changes.data_bytes
    }

    /// Whether a snapshot, or the freeing of values in the background, may hold data that is no longer here.
    #[inline]
    pub fn is_holding_more(&self) -> bool {
        !self.hold.is_unique() || reclaim::waiting() > 0
    }

    /// See [`Keyspace::sweep`].
    pub fn sweep(&mut self, db: usize, sweep: &mut Sweep, now: u64, due: impl FnMut(&[u8])) -> bool {
        self.databases[db].keys.sweep(sweep, now, due)
    }

    /// Visits about `count` keys of each database; with `volatile`, keys that have a deadline.
    #[inline]
    pub fn sample(&mut self, volatile: bool, count: usize, mut visit: impl FnMut(usize, Spot, &Record)) {
        for (db, database) in self.databases.iter_mut().enumerate() {
            database.keys.sample(volatile, count, |spot, record| visit(db, spot, record));
        }
    }

    /// Counts every change that has not been undone.
    #[inline]
    pub fn change_count(&self) -> u64 {
        self.changes.count
    }

    #[inline]
    pub fn interests(&self) -> &Interests {
        &self.changes.interests
    }

    #[inline]
    pub fn interests_mut(&mut self) -> &mut Interests {
        &mut self.changes.interests
    }

    #[inline]
    pub fn events(&mut self) -> &mut Events {
        &mut self.changes.events
    }

    #[inline]
    pub fn trail(&mut self) -> &mut Trail {
        &mut self.changes.trail
    }

    /// The memory that unsent events hold.
    #[inline]
    pub fn event_bytes(&self) -> usize {
        self.changes.events.pending.len() * size_of::<Event>()
    }
}

impl From<Snapshot> for Store {
    fn from(Snapshot { databases, holding, incoming }: Snapshot) -> Self {
        let incoming = incoming.map(|incoming| Self::of_databases(vec![incoming]));
        Self { custody: holding.map(|holding| Custody::new(holding, incoming)), ..Self::of_databases(databases) }
    }
}
