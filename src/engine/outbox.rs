//! Committed effects on their way to the log and the replicas.
//!
//! It has a lock of its own, so that writing them out never waits for a script.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::commands::{Encoded, Targets};
use crate::protocol::Outcome;
use crate::scripting::Libraries;

type MakeRoom = dyn Fn(usize) -> Outcome + Send + Sync;

#[derive(Default)]
pub struct Outbox {
    waiting: Mutex<Encoded>,
    /// Both change only under the lock.
    position: AtomicU64,
    offset: AtomicU64,
    /// The store's change count, as of the latest turn.
    changes: AtomicU64,
    /// The libraries, and the offset of the turn that made them. The edition moves on under this lock.
    libraries: Mutex<(Libraries, u64)>,
    libraries_edition: AtomicU64,
    /// The position up to which the log has room set aside.
    pub room_until: AtomicU64,
    /// Asks the log to set aside room for what is waiting, and so many more bytes.
    pub make_room: OnceLock<Box<MakeRoom>>,
}

/// Where the effects that were taken end.
#[derive(Clone, Copy, Debug)]
pub struct Taken {
    pub position: u64,
    pub offset: u64,
}

impl Outbox {
    /// Counts every byte ever added. A reply may go out once the position at which it was made has been flushed.
    #[inline]
    pub fn position(&self) -> u64 {
        self.position.load(Ordering::Acquire)
    }

    /// The replication offset: it counts the bytes that replicas get.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.offset.load(Ordering::Acquire)
    }

    /// Starts counting from another history's offset. Flush first.
    pub fn set_offset(&self, offset: u64) {
        let _waiting = self.waiting.lock();
        self.offset.store(offset, Ordering::Release);
    }

    /// Takes whole transactions out of `effects`, and returns the offset after them.
    #[inline]
    pub fn append(&self, effects: &mut Encoded) -> u64 {
        if effects.bytes.is_empty() {
            return self.offset();
        }
        let streamed: usize = effects.for_target(Targets::REPLICAS).map(<[u8]>::len).sum();
        let mut waiting = self.waiting.lock();
        self.offset.store(self.offset() + streamed as u64, Ordering::Release);
        self.position.store(self.position() + effects.bytes.len() as u64, Ordering::Release);
        waiting.append(effects);
        self.offset()
    }

    /// Takes what an exclusive turn leaves behind.
    #[inline]
    pub(super) fn collect(&self, state: &mut super::State) {
        let offset = self.append(&mut state.effects.encoded);
        self.changes.store(state.store.change_count(), Ordering::Relaxed);
        if !state.catalogue.libraries.is(&state.collected_libraries) {
            state.collected_libraries = state.catalogue.libraries.clone();
            let mut latest = self.libraries.lock();
            *latest = (state.collected_libraries.clone(), offset);
            self.libraries_edition.fetch_add(1, Ordering::Release);
        }
    }

    /// Refuses `bytes` of effects that the log would have no room for, while that can still be done cleanly.
    #[inline]
    pub fn check_room(&self, bytes: usize) -> Outcome {
        if self.position() + bytes as u64 <= self.room_until.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.make_room.get().map_or(Ok(()), |make_room| make_room(bytes))
    }

    pub fn change_count(&self) -> u64 {
        self.changes.load(Ordering::Relaxed)
    }

    /// Counts the turns that have changed the libraries.
    #[inline]
    pub fn libraries_edition(&self) -> u64 {
        self.libraries_edition.load(Ordering::Acquire)
    }

    /// The latest libraries, their edition, and an offset at which they held.
    pub fn libraries(&self) -> (Libraries, u64, u64) {
        let latest = self.libraries.lock();
        (latest.0.clone(), self.libraries_edition(), latest.1)
    }

    pub fn trim(&self) {
        self.waiting.lock().trim();
    }

    /// Exchanges everything that is waiting for the empty buffer `into`.
    #[inline]
    pub fn take(&self, into: &mut Encoded) -> Taken {
        let mut waiting = self.waiting.lock();
        std::mem::swap(&mut *waiting, into);
        Taken { position: self.position(), offset: self.offset() }
    }
}
