//! The record of changes that lets a script be undone.
//!
//! Each step holds only what its change destroyed, so the cost follows the change and not the size of the key.
//! Once a step holds all that a key was, no more are kept for that key, so filling a new one costs a single step.
//! A long or large record ends in a snapshot, so that neither its size nor the time to undo depends on what follows.
//! Lua state is not restored: a library's local variables keep their new values.

use std::ops::Range;

use super::{Database, LargeUndo, Record};
use crate::text::{copy_bytes, same_bytes};

/// Buffers that have grown past this are let go once no script has needed them for a while.
const KEPT_BYTES: usize = 256 * 1024;

/// About so many new keys can be filled in turn at no cost in steps.
const REPLACEMENTS: usize = 32;

/// A key, saved once however many steps change it.
#[derive(Clone, Copy, Default)]
pub(super) struct SavedKey {
    pub db: u32,
    len: u32,
    start: usize,
}

pub(super) enum Change {
    /// The key held this.
    Replaced(Option<Record>),
    /// The step's bytes stood where these do now.
    Spliced {
        start: u32,
        len: u32,
        count: u8,
    },
    Deadline(u64),
    Large(LargeUndo),
    Flushed(Box<Database>),
    SwappedWith(usize),
}

pub(super) struct Step {
    pub key: SavedKey,
    pub bytes: Range<usize>,
    pub change: Change,
}

#[derive(Default)]
pub(super) struct Undo {
    pub recording: bool,
    pub steps: Vec<Step>,
    pub bytes: Vec<u8>,
    /// The size of the parts of collections that the steps keep alive.
    pub retained: usize,
    /// The size of the values that have been stored since the savepoint, whether or not they are still there.
    pub created: usize,
    /// The data as it was after the last step. Nothing is recorded from there on.
    pub checkpoint: Option<Vec<Database>>,
    /// By a key's hash, the step that may have replaced it whole. Only looking at that step tells.
    replacements: [u32; REPLACEMENTS],
    has_needed_room: bool,
}

impl SavedKey {
    pub fn range(self) -> Range<usize> {
        self.start..self.start + self.len as usize
    }
}

/// Keys and changed bytes are mostly short, and then need no call to copy.
#[inline(always)]
fn append(out: &mut Vec<u8>, bytes: &[u8]) {
    const SHORT: usize = 32;
    if bytes.len() > SHORT {
        return out.extend_from_slice(bytes);
    }
    let start = out.len();
    out.extend_from_slice(&[0; SHORT]);
    copy_bytes(&mut out[start..start + bytes.len()], bytes);
    out.truncate(start + bytes.len());
}

impl Undo {
    #[inline(always)]
    pub fn save_key(&mut self, db: usize, key: &[u8]) -> SavedKey {
        let start = self.bytes.len();
        append(&mut self.bytes, key);
        SavedKey { db: db as u32, len: key.len() as u32, start }
    }

    #[inline(always)]
    pub fn push(&mut self, key: SavedKey, change: impl FnOnce() -> Change, bytes: &[u8]) {
        let start = self.bytes.len();
        if !bytes.is_empty() {
            append(&mut self.bytes, bytes);
        }
        // The step is made once there is room for it, and so in its place: copying it there would stall the processor.
        let bytes = start..self.bytes.len();
        while self.steps.len() == self.steps.capacity() {
            self.steps.reserve(1);
        }
        self.steps.push(Step { key, bytes, change: change() });
    }

    /// Whether undoing will put back the whole of this key anyway.
    #[inline(always)]
    pub fn covers(&self, db: usize, key: &[u8], hash: u64) -> bool {
        self.steps.get(self.replacements[hash as usize % REPLACEMENTS] as usize).is_some_and(|step| {
            matches!(step.change, Change::Replaced(_))
                && step.key.db as usize == db
                && same_bytes(&self.bytes[step.key.range()], key)
        })
    }

    /// Notes that the next step replaces a key.
    #[inline(always)]
    pub fn expect_replacement(&mut self, hash: u64) {
        self.replacements[hash as usize % REPLACEMENTS] = self.steps.len() as u32;
    }

    /// Keeps the steps so far from covering any later change.
    pub fn forget_replacements(&mut self) {
        self.replacements.fill(u32::MAX);
    }

    /// Records a change to a whole database, after which a key may be another than the one that a step replaced.
    pub fn push_for_database(&mut self, db: usize, change: Change) {
        self.forget_replacements();
        self.push(SavedKey { db: db as u32, ..SavedKey::default() }, || change, &[]);
    }

    /// The most memory that the steps can be holding, besides whole keys from before the savepoint.
    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.steps.len() * size_of::<Step>() + self.bytes.len() + self.retained + self.created
    }

    /// Stops recording and forgets the steps.
    #[inline]
    pub fn reset(&mut self) {
        if self.checkpoint.is_some() {
            super::reclaim::release(self.steps.len(), std::mem::take(self));
        }
        self.has_needed_room |= self.steps.len() * size_of::<Step>() + self.bytes.len() > KEPT_BYTES;
        self.recording = false;
        self.retained = 0;
        self.steps.clear();
        self.bytes.clear();
    }

    /// Lets go of the room that has not been needed since the last time.
    pub fn trim(&mut self) {
        if !std::mem::take(&mut self.has_needed_room) {
            self.steps.shrink_to(KEPT_BYTES / size_of::<Step>());
            self.bytes.shrink_to(KEPT_BYTES);
        }
    }
}
