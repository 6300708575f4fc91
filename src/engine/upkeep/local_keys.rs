//! What a replica changes of its own accord: it expires the keys that its own clients wrote, which no primary will
//! ever delete, and it stores the counts of `PFCOUNT`.

use std::collections::BTreeSet;

use super::expiry::expire_key;
use crate::engine::{Caller, Conditions, Entry, Exclusive, State};
use crate::protocol::Args;
use crate::store::{KeyName, Kind, Record, Store};

const SLICE_NANOS: u64 = 1_000_000;

/// The keys that have a deadline, or a part with one.
#[derive(Default)]
pub struct LocalKeys {
    by_deadline: BTreeSet<(u64, KeyName)>,
    deadlines: hashbrown::HashMap<KeyName, u64>,
}

impl LocalKeys {
    pub fn count(&self) -> usize {
        self.deadlines.len()
    }

    /// Files a key under the deadline that it has now, or forgets it.
    fn update(&mut self, store: &Store, name: KeyName) {
        let deadline = store.databases()[name.db].table().get(&name.key).map_or(u64::MAX, Record::next_deadline);
        if let Some((name, old)) = self.deadlines.remove_entry(&name) {
            self.by_deadline.remove(&(old, name));
        }
        if deadline != u64::MAX {
            self.by_deadline.insert((deadline, name.clone()));
            self.deadlines.insert(name, deadline);
        }
    }
}

/// Follows a client's write on a replica.
#[cold]
pub fn note_write(State { store, local_keys, .. }: &mut State, db: usize, entry: &Entry, args: Args) {
    entry.spec.for_each_key(args, |position, _| {
        local_keys.update(store, KeyName { db, key: args[position].into() });
    });
}

/// On a replica, forgets the overdue keys that a read has noted. Returns whether counts to store are left.
pub fn keep_only_stale_counts(sole: &Exclusive) -> bool {
    let is_plain_replica = sole.engine.status.conditions() - Conditions::LINK_DOWN == Conditions::REPLICA;
    if !is_plain_replica || sole.caller != Caller::Client {
        return false;
    }
    let is_live_string = |record: &Record| record.kind() == Kind::String && !record.is_overdue(sole.moment().now);
    let mut noted = sole.worker.notes.overdue.borrow_mut();
    noted.retain(|name| sole.state.store.databases()[name.db].table().get(&name.key).is_some_and(is_live_string));
    !noted.is_empty()
}

/// Expires a slice of the local keys, and returns whether the next should follow at once.
pub(super) fn expire(sole: &mut Exclusive) -> bool {
    let held = Conditions::LOADING | Conditions::DISK_FAILED | Conditions::WRITES_PAUSED;
    if sole.engine.status.has(held | Conditions::ACTIVE_EXPIRY_OFF) {
        return false;
    }
    let (now, started) = (sole.moment().now, sole.worker.clock.read());
    while let Some((_, name)) = sole.state.local_keys.by_deadline.first().filter(|(at, _)| *at < now).cloned() {
        if sole.worker.clock.read() - started > SLICE_NANOS {
            return true;
        }
        expire_key(sole, name.db, &name.key);
        sole.state.local_keys.update(&sole.state.store, name);
    }
    false
}
