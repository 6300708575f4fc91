//! What a replica changes of its own accord: it expires the keys that its own clients wrote, which no primary will
//! ever delete, and it stores the counts of `PFCOUNT`.

use std::collections::VecDeque;

use super::{Caller, Conditions, Entry, Transaction};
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

impl Transaction<'_> {
    /// Follows a client's write on a replica.
    #[cold]
    pub(super) fn note_local_write(&mut self, entry: &Entry, args: Args) {
        let db = self.session.db;
        let Ok(state) = self.state_mut() else { return };
        entry.spec.for_each_key(args, |position, _| {
            let name = KeyName { db, key: args[position].into() };
            if is_volatile(&state.store, &name) && state.local_keys.queued.insert(name.clone()) {
                state.local_keys.queue.push_back(name);
            }
        });
    }

    /// On a replica, forgets the overdue keys that a read has noted. Returns whether counts to store are left.
    pub(super) fn keep_only_stale_counts(&self) -> bool {
        let is_plain_replica = self.engine.status.conditions() - Conditions::LINK_DOWN == Conditions::REPLICA;
        let Some(state) = self.access.state().filter(|_| is_plain_replica && self.caller == Caller::Client) else {
            return false;
        };
        let is_live_string = |record: &Record| record.kind() == Kind::String && !record.is_overdue(self.moment.now);
        let mut noted = self.worker.notes.overdue.borrow_mut();
        noted.retain(|name| state.store.databases()[name.db].table().get(&name.key).is_some_and(is_live_string));
        !noted.is_empty()
    }

    /// Checks a slice of the local keys, and returns whether the next should follow at once.
    pub(super) fn expire_local_keys(&mut self) -> bool {
        let held = Conditions::LOADING | Conditions::DISK_FAILED | Conditions::WRITES_PAUSED;
        let is_held = self.engine.status.has(held | Conditions::ACTIVE_EXPIRY_OFF);
        let Some(state) = self.state_mut().ok().filter(|_| !is_held) else { return false };
        let queue = &mut state.local_keys.queue;
        let (slice, mut gone): (Vec<_>, _) = (queue.drain(..queue.len().min(SLICE_KEYS)).collect(), 0);
        for name in slice {
            if self.write(name.db, |mut tx| tx.expire(name.db, &name.key)).is_ok() {
                self.commit();
            }
            let Ok(state) = self.state_mut() else { break };
            if is_volatile(&state.store, &name) {
                state.local_keys.queue.push_back(name);
            } else {
                state.local_keys.queued.remove(&name);
                gone += 1;
            }
        }
        gone > SLICE_KEYS / 10
    }
}
