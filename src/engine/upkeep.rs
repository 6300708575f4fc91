//! The work that no client asks for: active expiry, and the eviction and garbage that commands have left.

use super::{Conditions, Transaction};
use crate::commands::EXPIRY_BATCH;
use crate::store::Sweep;

/// Keys examined in one slice, which keeps a slice under a millisecond.
const SLICE_KEYS: usize = 2000;
/// The sweep hurries while more than one in this many of the keys it examines is overdue.
const HURRY_RATIO: usize = 25;

impl Transaction<'_> {
    /// Does a slice of upkeep, and returns whether the next should follow at once.
    pub fn upkeep(&mut self) -> bool {
        let sweeps = self.may_delete() && !self.engine.status.has(Conditions::ACTIVE_EXPIRY_OFF);
        (sweeps && self.sweep()) | self.expire_local_keys() | self.evict_some() | self.worker.interpreter.upkeep()
    }

    /// Deletes every overdue key at once.
    pub fn expire_all(&mut self) {
        for db in 0..self.config().databases {
            let (now, may_delete) = (self.moment.now, self.may_delete());
            let Some(state) = self.state_mut().ok().filter(|_| may_delete) else { return };
            let due = state.store.sweep(db, now, usize::MAX).due;
            due.iter().for_each(|key| self.expire_key(db, key));
        }
    }

    fn expire_key(&mut self, db: usize, key: &[u8]) {
        if self.write(db, |mut tx| tx.expire(db, key)).is_ok() {
            self.commit();
        }
    }

    fn sweep(&mut self) -> bool {
        let (now, databases) = (self.moment.now, self.config().databases);
        let (mut examined, mut found, fields_before) = (0, 0, self.worker.notes.expired_fields.get());
        for _ in 0..databases {
            let Ok(state) = self.state_mut() else { break };
            let db = state.sweeping_db;
            let Sweep { due, examined: more, .. } = state.store.sweep(db, now, SLICE_KEYS - examined);
            // Each slice starts in the next database, so that a big one cannot starve the others.
            state.sweeping_db = (db + 1) % databases;
            (examined, found) = (examined + more, found + due.len());
            for key in due {
                // One hash can have any number of overdue fields. What is left stays due.
                if self.worker.notes.expired_fields.get() - fields_before >= SLICE_KEYS as u64 {
                    return true;
                }
                self.expire_key(db, &key);
            }
            if examined >= SLICE_KEYS {
                return found * HURRY_RATIO > examined;
            }
        }
        self.worker.notes.expired_fields.get() - fields_before >= EXPIRY_BATCH as u64
    }
}
