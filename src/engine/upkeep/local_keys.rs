//! What a replica changes of its own accord: it expires the keys that its own clients wrote, which no primary will
//! ever delete, and it stores the counts of `PFCOUNT`.

use std::collections::VecDeque;

use super::expiry::expire_key;
use crate::engine::{Caller, Conditions, Entry, Exclusive, State};
use crate::protocol::Args;
use crate::store::{KeyName, Kind, Record, Store};

const SLICE_KEYS: usize = 1000;

/// The keys take turns at being checked, and leave once they have no deadline.
#[derive(Default)]
pub struct LocalKeys {
    queue: VecDeque<KeyName>,
    queued: hashbrown::HashSet<KeyName>,
}

fn is_volatile(store: &Store, name: &KeyName) -> bool {
    let has_deadline = |record: &Record| record.deadline().is_some() || record.has_part_with_deadline();
    store.databases()[name.db].table().get(&name.key).is_some_and(has_deadline)
}

/// Follows a client's write on a replica.
#[cold]
pub fn note_write(State { store, local_keys, .. }: &mut State, db: usize, entry: &Entry, args: Args) {
    entry.spec.for_each_key(args, |position, _| {
        let name = KeyName { db, key: args[position].into() };
        if is_volatile(store, &name) && local_keys.queued.insert(name.clone()) {
            local_keys.queue.push_back(name);
        }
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

/// Checks a slice of the local keys, and returns whether the next should follow at once.
pub(super) fn expire(sole: &mut Exclusive) -> bool {
    let held = Conditions::LOADING | Conditions::DISK_FAILED | Conditions::WRITES_PAUSED;
    if sole.engine.status.has(held | Conditions::ACTIVE_EXPIRY_OFF) {
        return false;
    }
    let queue = &mut sole.state.local_keys.queue;
    let (slice, mut gone): (Vec<_>, _) = (queue.drain(..queue.len().min(SLICE_KEYS)).collect(), 0);
    for name in slice {
        expire_key(sole, name.db, &name.key);
        if is_volatile(&sole.state.store, &name) {
            sole.state.local_keys.queue.push_back(name);
        } else {
            sole.state.local_keys.queued.remove(&name);
            gone += 1;
        }
    }
    gone > SLICE_KEYS / 10
}
