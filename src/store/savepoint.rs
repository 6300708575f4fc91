//! Points that a transaction can go back to. One may lie within another, as a script's does in a `MULTI` block's.

use super::undo::Change;
use super::{Changes, Moment, Store, Tracking, reclaim};

/// Fewer steps than this are undone in some tens of milliseconds.
const CHECKPOINT_STEPS: usize = 1 << 16;
/// After a snapshot, writes copy the segments that they touch. Waiting for a step per so many keys pays for that.
const CHECKPOINT_KEYS_PER_STEP: usize = 32;
/// Steps that hold more than this give way to a snapshot, however few they are.
const CHECKPOINT_BYTES: usize = 32 << 20;

/// The point that [`Store::roll_back`] returns to.
#[must_use]
pub struct StoreSavepoint {
    steps: usize,
    count: u64,
    written: usize,
    events: usize,
    trail: usize,
}

impl Changes {
    #[cold]
    fn begin_inner(&mut self) {
        if self.undo.checkpoint.is_some() {
            self.outer_undo = Some(Box::new(std::mem::take(&mut self.undo)));
        }
        self.undo.retained += self.undo.created;
        self.undo.forget_replacements();
    }

    /// Drops the steps that no savepoint needs any more.
    #[inline]
    fn end_savepoint(&mut self) {
        self.open_savepoints -= 1;
        if self.open_savepoints == 0 || self.outer_undo.is_some() {
            self.undo.reset();
        }
        if let Some(outer) = self.outer_undo.take_if(|_| self.open_savepoints == 0) {
            reclaim::release(outer.steps.len(), outer);
        }
    }
}

impl Store {
    /// Starts recording undo. End it with [`Store::keep`] or [`Store::roll_back`]. At most two are open at once.
    #[inline]
    pub fn savepoint(&mut self) -> StoreSavepoint {
        if self.has_savepoint() {
            self.changes.begin_inner();
        }
        let Changes { count, undo, open_savepoints, interests, events, trail, .. } = &mut self.changes;
        (undo.recording, undo.created, *open_savepoints) = (true, 0, *open_savepoints + 1);
        let (steps, written) = (undo.steps.len(), interests.mark());
        StoreSavepoint { steps, count: *count, written, events: events.pending.len(), trail: trail.len() }
    }

    #[inline]
    pub fn has_savepoint(&self) -> bool {
        self.changes.open_savepoints > 0
    }

    /// The size of the values that have been stored since the savepoint, whether or not they are still there.
    #[inline]
    pub fn created_bytes(&self) -> usize {
        self.changes.undo.created
    }

    #[inline]
    pub fn keep(&mut self, _: StoreSavepoint) {
        self.changes.end_savepoint();
    }

    /// Call it a few times a second.
    pub fn trim_undo(&mut self) {
        self.changes.undo.trim();
    }

    /// Call it between writes to `db`. It bounds the memory and the time that undoing takes, however many follow.
    #[inline]
    pub fn bound_undo(&mut self, db: usize) {
        let undo = &self.changes.undo;
        if undo.recording && (undo.steps.len() >= CHECKPOINT_STEPS || undo.held_bytes() >= CHECKPOINT_BYTES) {
            self.consider_checkpoint(db);
        }
    }

    #[cold]
    pub(super) fn consider_checkpoint(&mut self, db: usize) {
        let undo = &mut self.changes.undo;
        let is_long = undo.steps.len() >= self.databases[db].keys.len() / CHECKPOINT_KEYS_PER_STEP;
        if is_long || undo.held_bytes() >= CHECKPOINT_BYTES {
            (undo.recording, undo.checkpoint) = (false, Some(self.databases.clone()));
        }
    }

    pub fn roll_back(&mut self, savepoint: StoreSavepoint) {
        let outer = self.changes.outer_undo.take_if(|_| self.changes.open_savepoints == 1);
        let mut undo = outer.map_or_else(|| std::mem::take(&mut self.changes.undo), |outer| *outer);
        if let Some(databases) = undo.checkpoint.take() {
            self.databases = databases;
            self.recount_bytes();
        }
        let (moment, bytes) = (Moment::loading(0, Tracking::Recency), &undo.bytes);
        for step in undo.steps.drain(savepoint.steps..).rev() {
            let db = step.key.db as usize;
            match step.change {
                Change::Flushed(old) => {
                    self.changes.data_bytes += old.keys.bytes();
                    self.databases[db] = *old;
                }
                Change::SwappedWith(other) => self.databases.swap(db, other),
                change => self.open(db, &bytes[step.key.range()], &moment).revert(change, &bytes[step.bytes]),
            }
        }
        undo.forget_replacements();
        undo.recording = true;
        self.changes.undo = undo;
        self.changes.end_savepoint();
        self.changes.count = savepoint.count;
        self.changes.interests.roll_back(savepoint.written);
        self.changes.events.pending.truncate(savepoint.events);
        self.changes.trail.truncate(savepoint.trail);
    }
}
