//! Committed effects on their way to the log and the replicas.
//!
//! It has a lock of its own, so that writing them out never waits for a script.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::{Encoded, Targets};
use crate::protocol::Outcome;

/// The space where effects are stored.
pub trait Room: Send + Sync {
    /// Sets space aside for what waits in the outbox and so many more bytes, and moves [`Outbox::room_until`] on.
    fn reserve(&self, bytes: usize) -> Outcome;
}

#[derive(Default)]
pub struct Outbox {
    waiting: Mutex<Encoded>,
    /// Both change only under the lock.
    position: AtomicU64,
    offset: AtomicU64,
    /// The position up to which the log has room set aside.
    pub room_until: AtomicU64,
    pub room: OnceLock<Arc<dyn Room>>,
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

    /// Refuses `bytes` of effects that the log would have no room for, while that can still be done cleanly.
    #[inline]
    pub fn check_room(&self, bytes: usize) -> Outcome {
        if self.position() + bytes as u64 <= self.room_until.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.room.get().map_or(Ok(()), |room| room.reserve(bytes))
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting.lock().bytes.len()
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
