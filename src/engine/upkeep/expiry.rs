//! Deleting the overdue keys that no command comes across.

use crate::commands::EXPIRY_BATCH;
use crate::engine::{Conditions, Exclusive};
use crate::store::Sweep;

/// Keys examined in one slice, which keeps a slice under a millisecond.
const SLICE_KEYS: usize = 2000;
/// The sweep hurries while more than one in this many of the keys it examines is overdue.
const HURRY_RATIO: usize = 25;

#[derive(Default)]
pub struct Expiry {
    next_db: usize,
}

/// Deletes every overdue key at once.
pub fn expire_all(sole: &mut Exclusive) {
    let databases = if sole.may_delete() { sole.config().databases } else { 0 };
    for db in 0..databases {
        let due = sole.state.store.sweep(db, sole.worker.moment.now, usize::MAX).due;
        due.iter().for_each(|key| expire_key(sole, db, key));
    }
}

pub(super) fn expire_key(sole: &mut Exclusive, db: usize, key: &[u8]) {
    sole.write(db, |mut tx| tx.expire(db, key));
    sole.commit();
}

/// Examines a slice of the keys, and returns whether the next should follow at once.
pub(super) fn sweep(sole: &mut Exclusive) -> bool {
    if !sole.may_delete() || sole.engine.status.has(Conditions::ACTIVE_EXPIRY_OFF) {
        return false;
    }
    let (now, databases) = (sole.moment().now, sole.config().databases);
    let (mut examined, mut found, fields_before) = (0, 0, sole.worker.notes.expired_fields.get());
    for _ in 0..databases {
        let db = sole.state.expiry.next_db;
        let Sweep { due, examined: more, .. } = sole.state.store.sweep(db, now, SLICE_KEYS - examined);
        // Each slice starts in the next database, so that a big one cannot starve the others.
        sole.state.expiry.next_db = (db + 1) % databases;
        (examined, found) = (examined + more, found + due.len());
        for key in due {
            // One hash can have any number of overdue fields. What is left stays due.
            if sole.worker.notes.expired_fields.get() - fields_before >= SLICE_KEYS as u64 {
                return true;
            }
            expire_key(sole, db, &key);
        }
        if examined >= SLICE_KEYS {
            return found * HURRY_RATIO > examined;
        }
    }
    sole.worker.notes.expired_fields.get() - fields_before >= EXPIRY_BATCH as u64
}
