//! Writing out committed effects: once for all the connections that are ready, and before any of them replies.
//!
//! The log gets each round first, and the replicas only what the log has taken. A round that the log refuses is held
//! and tried again; meanwhile writes are refused, and its own writers get an error in place of their replies.

mod faults;
mod syncer;

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::faults::DiskFault;
use self::faults::DiskFaults;
use self::syncer::{Durable, Syncer};
use super::files::{Disk, Log, Reach};
use crate::effects::{Encoded, Room, Taken};
use crate::engine::{Conditions, Engine};
use crate::protocol::{Error, Outcome};

/// Is given each round that the log has taken, and the replication offset after it.
type Recipient = Box<dyn Fn(&Encoded, u64) + Send + Sync>;

pub struct Commit {
    engine: Arc<Engine>,
    pub log: Arc<Log>,
    pub faults: DiskFaults,
    /// How much has reached the disk for certain.
    pub durable: watch::Sender<Durable>,
    syncer: Syncer,
    recipient: OnceLock<Recipient>,
    /// Whoever holds it is flushing.
    round: Mutex<Round>,
    /// The outbox position that has been written out.
    flushed: AtomicU64,
    /// A full sync has swapped the data, but not yet the files.
    pub(super) is_replacing: AtomicBool,
}

#[derive(Default)]
struct Round {
    effects: Encoded,
    /// Where the effects end, while the log has yet to take them.
    held: Option<Taken>,
}

impl Commit {
    pub(super) fn new(engine: Arc<Engine>, disk: Arc<dyn Disk>) -> Self {
        let (log, durable, recipient, round, flushed, is_replacing) = Default::default();
        let (faults, syncer) = (DiskFaults::new(engine.clone()), Syncer::new(disk));
        Self { engine, log, faults, durable, syncer, recipient, round, flushed, is_replacing }
    }

    /// Names who gets each round after the log. Only the first call counts.
    pub fn pass_on_to(&self, recipient: impl Fn(&Encoded, u64) + Send + Sync + 'static) {
        self.recipient.get_or_init(|| Box::new(recipient));
    }

    /// While this holds, a crash would recover the data from before a full sync, so writers wait.
    #[inline]
    pub(super) fn is_replacing(&self) -> bool {
        self.is_replacing.load(Ordering::Relaxed)
    }

    /// Returns once everything committed so far may be shown to a client.
    #[inline]
    pub async fn settle(&self) {
        let position = self.engine.outbox.position();
        tokio::task::yield_now().await;
        // What the log refuses is shown all the same: it is in memory.
        let _ = self.flush_to(position);
    }

    /// Waits until the log has everything that is committed, as a replica's acknowledgement promises.
    pub async fn until_logged(&self) -> Outcome {
        let position = self.engine.outbox.position();
        let_others_run().await;
        self.flush_to(position)?;
        if self.is_replacing() { self.until_durable(position, 0).await } else { Ok(()) }
    }

    #[cold]
    fn unlogged(&self) -> Error {
        self.faults.get(DiskFault::Append).unwrap_or_else(|| DiskFault::Append.error("it failed a moment ago"))
    }

    #[inline]
    fn is_flushed(&self, position: u64) -> bool {
        self.flushed.load(Ordering::Acquire) >= position
    }

    #[inline]
    pub(super) fn flush_to(&self, position: u64) -> Outcome {
        if !self.is_flushed(position) {
            self.flush();
        }
        if self.is_flushed(position) { Ok(()) } else { Err(self.unlogged()) }
    }

    pub fn flush(&self) {
        self.flush_round(&mut self.round.lock());
    }

    /// Cuts back the three buffers that effects pass through.
    pub async fn trim_effects(&self) {
        self.engine.exclusive().await.state_mut().effects.encoded.trim();
        self.engine.outbox.trim();
        self.round.lock().effects.trim();
    }

    /// Runs `then` at a point where the log has everything that was committed.
    pub fn flush_then<T>(&self, then: impl FnOnce() -> T) -> Result<T, Error> {
        let round = &mut *self.round.lock();
        self.flush_round(round);
        if round.held.is_none() { Ok(then()) } else { Err(self.unlogged()) }
    }

    /// Tries again whatever the log has refused.
    pub(super) fn retry_flush(&self) {
        let round = &mut *self.round.lock();
        if let Some(taken) = round.held {
            self.write_out(round, taken);
        }
        self.flush_round(round);
        if round.held.is_none() {
            self.faults.note(DiskFault::Space, &self.log.reserve(0));
            self.faults.clear(DiskFault::Append);
        }
    }

    /// Jumps to another stream at `offset`. What is left of the old one is dropped, like the data that it belongs to.
    pub(super) fn restart_stream<T>(&self, offset: u64, restart_log: impl FnOnce() -> T) -> T {
        let round = &mut *self.round.lock();
        let taken = self.engine.outbox.take(&mut Encoded::default());
        *round = Round::default();
        self.flushed.store(taken.position, Ordering::Release);
        self.engine.outbox.set_offset(offset);
        restart_log()
    }

    #[inline]
    fn flush_round(&self, round: &mut Round) {
        if round.held.is_none() {
            let taken = self.engine.outbox.take(&mut round.effects);
            if !round.effects.bytes.is_empty() {
                self.write_out(round, taken);
            }
        }
    }

    #[inline]
    fn write_out(&self, round: &mut Round, taken: Taken) {
        let log = &self.log;
        let appended = log.append(&round.effects, Reach { position: taken.position, offset: taken.offset });
        round.held = appended.is_err().then_some(taken);
        if appended.is_err() {
            return self.faults.note(DiskFault::Append, &appended);
        }
        self.recipient.get().inspect(|recipient| recipient(&round.effects, taken.offset));
        round.effects.clear();
        self.flushed.store(taken.position, Ordering::Release);
        // A failure refuses the writes that come next.
        let _ = self.reserve(0);
    }
}

impl Room for Commit {
    /// A failure starts refusing writes.
    fn reserve(&self, bytes: usize) -> Outcome {
        // Writes are being refused already, and reads should not pay for asking the disk.
        if self.engine.status.has(Conditions::DISK_FAILED) {
            return Ok(());
        }
        let (outbox, flushed) = (&self.engine.outbox, self.flushed.load(Ordering::Acquire));
        let room = self.log.reserve(outbox.position() - flushed + bytes as u64);
        match room {
            Ok(room) => outbox.room_until.store(flushed + room, Ordering::Relaxed),
            Err(_) => self.faults.note(DiskFault::Space, &room),
        }
        room.map(drop).map_err(|cause| DiskFault::Space.error(cause))
    }
}

/// Lets the tasks that are ready run. Unlike `yield_now`, it does not ask the kernel for more.
async fn let_others_run() {
    let mut has_waited = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
