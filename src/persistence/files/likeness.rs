//! Whether the data, as a Redis log builds it, ever comes to be what a snapshot holds. If so, the log is no older.
//!
//! One key that differs is enough to say "not yet", so the search rests until a transaction names that key.

use std::collections::VecDeque;

use super::dataset::{are_sources_of, key_count};
use crate::engine::State;
use crate::rdb::Loaded;
use crate::store::digest::{self, Digest};
use crate::store::{Record, Store};

/// Redis 6 reads the clock again for the deadline that it logs.
const DEADLINE_SLACK_MILLIS: u64 = 1000;
/// The search ends once it has hashed this many times the snapshot's keys, and so many bytes more.
const MAX_PASSES: usize = 64;
const SPARE_EFFORT: usize = 1 << 30;

struct DigestedKey {
    db: usize,
    name: Box<[u8]>,
    deadline: Option<u64>,
    value: Digest,
}

pub struct Likeness {
    /// The snapshot's small keys, which are cheap to compare, and its large ones. Each starts where the search is.
    keys: [VecDeque<DigestedKey>; 2],
    /// How many keys each database has, if any.
    counts: Vec<(usize, usize)>,
    libraries: Vec<Vec<u8>>,
    /// A key that differed, and has not been named since.
    witness: Option<Box<[u8]>>,
    effort_left: usize,
    pub was_reached: bool,
}

impl DigestedKey {
    fn find<'a>(&self, store: &'a Store) -> Option<&'a Record> {
        store.databases()[self.db].table().get(&self.name)
    }

    fn is_like(&self, record: &Record) -> bool {
        let [own, other] = [self.deadline, record.deadline()].map(|deadline| deadline.unwrap_or(u64::MAX));
        own.abs_diff(other) <= DEADLINE_SLACK_MILLIS && self.value == digest::of_value(record)
    }
}

impl Likeness {
    pub fn to(snapshot: Loaded) -> Self {
        let (mut keys, mut effort_left) = (<[VecDeque<_>; 2]>::default(), SPARE_EFFORT);
        for (db, database) in snapshot.store.databases().iter().enumerate() {
            for record in database.table().iter() {
                let (name, deadline, value) = (record.key().into(), record.deadline(), digest::of_value(record));
                keys[usize::from(record.as_large().is_some())].push_back(DigestedKey { db, name, deadline, value });
                effort_left += MAX_PASSES * record.memory();
            }
        }
        let counts = snapshot.store.databases().iter().map(|database| database.table().len()).enumerate();
        let counts = counts.filter(|(_, count)| *count > 0).collect();
        Self { keys, counts, libraries: snapshot.libraries, witness: None, effort_left, was_reached: false }
    }

    pub fn key_count(&self) -> usize {
        self.keys.iter().map(VecDeque::len).sum()
    }

    pub fn is_searching(&self) -> bool {
        !self.was_reached && self.effort_left > 0
    }

    /// Call it with each transaction. Returns whether the data must be compared after it.
    pub fn may_be_reached_by(&mut self, transaction: &[u8]) -> bool {
        self.witness.take_if(|name| memchr::memmem::find(transaction, name).is_some());
        self.is_searching() && self.witness.is_none()
    }

    pub fn compare(&mut self, state: &State) {
        if self.counts.iter().any(|(db, count)| state.store.databases()[*db].table().len() != *count) {
            return;
        }
        for keys in &mut self.keys {
            for _ in 0..keys.len() {
                let record = keys[0].find(&state.store);
                self.effort_left = self.effort_left.saturating_sub(record.map_or(0, Record::memory));
                if !record.is_some_and(|record| keys[0].is_like(record)) {
                    self.witness = Some(keys[0].name.clone());
                    return;
                }
                keys.rotate_left(1);
            }
        }
        self.was_reached =
            key_count(&state.store) == self.key_count() && are_sources_of(&state.catalogue.libraries, &self.libraries);
    }

    /// Whether the snapshot holds all that `state` does, unchanged, and whether `state` holds all of the snapshot's keys.
    pub fn overlap(&self, state: &State) -> (bool, bool) {
        let is_shared = |key: &&DigestedKey| key.find(&state.store).is_some_and(|record| key.is_like(record));
        let shared = self.keys.iter().flatten().filter(is_shared).count();
        let has_libraries = state.catalogue.libraries.sources().all(|own| self.libraries.iter().any(|it| it == own));
        (shared == key_count(&state.store) && has_libraries, shared == self.key_count())
    }
}
