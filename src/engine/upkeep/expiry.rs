//! Deleting the overdue keys that no command comes across, within about a second.
//!
//! A pass sweeps every database, a slice at a time, and each slice follows the last at once until the pass is done.

use crate::commands::EXPIRY_BATCH;
use crate::engine::{Conditions, Exclusive};
use crate::store::Sweep;

/// The next pass waits this many times as long as the last one worked, up to `LONGEST_REST_MILLIS` from its start.
const REST_RATIO: u64 = 50;
const LONGEST_REST_MILLIS: u64 = 500;
/// A slice is short, unless its pass is falling behind because clients leave it so few turns.
const SLICE_NANOS: std::ops::RangeInclusive<u64> = 500_000..=25_000_000;
/// For each of these that a pass has lasted, its slices take as long again as clients had between them.
const HASTE_MILLIS: u64 = 400;

#[derive(Default)]
pub struct Expiry {
    pass: Option<ExpiryPass>,
    /// When the next pass starts, in milliseconds since the Unix epoch.
    next_start: u64,
}

#[derive(Default)]
struct ExpiryPass {
    db: usize,
    sweep: Sweep,
    /// Keys that were found due, with their databases.
    due: Vec<(usize, Box<[u8]>)>,
    started_millis: u64,
    worked_nanos: u64,
    paused_micros: u64,
}

impl ExpiryPass {
    /// Does some microseconds of work, and returns whether there is more.
    fn step(&mut self, sole: &mut Exclusive) -> bool {
        while let Some((db, key)) = self.due.pop() {
            let fields_before = sole.worker.notes.expired_fields.get();
            expire_key(sole, db, &key);
            // One hash can have any number of overdue fields.
            if sole.worker.notes.expired_fields.get() - fields_before >= EXPIRY_BATCH as u64 {
                self.due.push((db, key));
                return true;
            }
        }
        let (db, now) = (self.db, sole.moment().now);
        if db == sole.config().databases {
            return false;
        }
        if !sole.state.store.sweep(db, &mut self.sweep, now, |key| self.due.push((db, key.into()))) {
            (self.db, self.sweep) = (db + 1, Sweep::default());
        }
        true
    }
}

/// Deletes every overdue key at once.
pub fn expire_all(sole: &mut Exclusive) {
    let mut pass = ExpiryPass::default();
    while sole.may_delete() && pass.step(sole) {}
}

pub(super) fn expire_key(sole: &mut Exclusive, db: usize, key: &[u8]) {
    sole.write(db, |mut tx| tx.expire(db, key));
    sole.commit();
}

/// Does a slice of a pass, if one is due, and returns whether the next should follow at once.
pub(super) fn sweep(sole: &mut Exclusive) -> bool {
    let (now, micros, pass) = (sole.moment().now, sole.worker.frozen_micros, sole.state.expiry.pass.take());
    // The upper bound is for a clock that has been set back.
    let is_resting = (now + 1..=now + LONGEST_REST_MILLIS).contains(&sole.state.expiry.next_start);
    if is_resting || !sole.may_delete() || sole.engine.status.has(Conditions::ACTIVE_EXPIRY_OFF) {
        return false;
    }
    let mut pass =
        pass.unwrap_or_else(|| ExpiryPass { started_millis: now, paused_micros: micros, ..ExpiryPass::default() });
    let (gap_nanos, age) = (micros.saturating_sub(pass.paused_micros) * 1000, now.saturating_sub(pass.started_millis));
    let allowed = (gap_nanos.saturating_mul(age) / HASTE_MILLIS).clamp(*SLICE_NANOS.start(), *SLICE_NANOS.end());
    let (started, mut has_more) = (sole.worker.clock.read(), true);
    while has_more && sole.worker.clock.read() - started < allowed {
        has_more = pass.step(sole);
    }
    let worked = sole.worker.clock.elapsed_nanos() - started;
    pass.worked_nanos += worked;
    sole.stats().sweep_nanos.add(worked);
    sole.stats().unfinished_sweeps.add(has_more.into());
    pass.paused_micros = sole.worker.clock.unix_micros();
    if has_more {
        sole.state.expiry.pass = Some(pass);
    } else {
        let rest = (pass.worked_nanos * REST_RATIO / 1_000_000).min(LONGEST_REST_MILLIS);
        sole.state.expiry.next_start = pass.started_millis + rest;
    }
    // A pass that took long has left keys behind it that are due already.
    has_more || age > LONGEST_REST_MILLIS
}
