//! Writing out committed effects: once for all the connections that are ready, and before any of them replies.
//!
//! The log gets each round first, and the replicas only what the log has taken. A round that the log refuses is held
//! and tried again; meanwhile writes are refused, and its own writers get an error in place of their replies.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::Server;
use super::persistence::Fault;
use crate::commands::Encoded;
use crate::config::{AppendFsync, Config};
use crate::engine::{Conditions, Taken};
use crate::persistence::Synced;
use crate::protocol::{Error, Outcome};

#[derive(Default)]
pub struct Commit {
    /// Whoever holds it is flushing.
    round: Mutex<Round>,
    /// The outbox position that has been written out.
    flushed: AtomicU64,
}

#[derive(Default)]
struct Round {
    effects: Encoded,
    /// Where the effects end, while the log has yet to take them.
    held: Option<Taken>,
}

/// What has to be safe before a connection's replies may leave.
#[derive(Clone, Copy, Default)]
pub struct Unsettled {
    /// The outbox's position when the latest of them was made.
    pub position: u64,
    /// They acknowledge writes.
    pub wrote: bool,
    /// The edition of the libraries that they acknowledge, or 0.
    pub libraries: u64,
}

/// When replies may leave. After an error, writes must not be acknowledged.
pub enum Release {
    Now(Outcome),
    Later(Pin<Box<dyn Future<Output = Outcome> + Send>>),
}

impl Server {
    /// Returns once everything committed so far may be shown to a client.
    #[inline]
    pub async fn settle(&self) {
        let position = self.engine.outbox.position();
        tokio::task::yield_now().await;
        self.flush_to(position);
    }

    /// Every reply passes here. The first one of a round writes the log for all of them.
    #[inline]
    pub fn release(self: &Arc<Self>, Unsettled { position, wrote, libraries }: Unsettled, config: &Config) -> Release {
        self.flush_to(position);
        let syncs_always = config.appendfsync == AppendFsync::Always && config.appendonly;
        if wrote && !self.is_flushed(position) {
            Release::Now(Err(self.unlogged()))
        } else if wrote && (syncs_always || libraries != 0 || self.persistence.is_replacing()) {
            let server = self.clone();
            Release::Later(Box::pin(async move { server.persistence.until_durable(position, libraries).await }))
        } else {
            Release::Now(Ok(()))
        }
    }

    /// Waits until the log has everything that is committed, as a replica's acknowledgement promises.
    pub async fn until_logged(&self) -> Outcome {
        let position = self.engine.outbox.position();
        super::net::let_others_run().await;
        self.flush_to(position);
        if !self.is_flushed(position) {
            return Err(self.unlogged());
        }
        if self.persistence.is_replacing() { self.persistence.until_durable(position, 0).await } else { Ok(()) }
    }

    #[cold]
    fn unlogged(&self) -> Error {
        self.fault(Fault::Append).unwrap_or_else(|| Fault::Append.error("it failed a moment ago"))
    }

    #[inline]
    fn is_flushed(&self, position: u64) -> bool {
        self.commit.flushed.load(Ordering::Acquire) >= position
    }

    #[inline]
    fn flush_to(&self, position: u64) {
        if !self.is_flushed(position) {
            self.flush();
        }
    }

    pub fn flush(&self) {
        self.flush_round(&mut self.commit.round.lock());
    }

    /// Cuts back the three buffers that effects pass through.
    pub async fn trim_effects(&self) {
        self.engine.exclusive().await.state_mut().effects.encoded.trim();
        self.engine.outbox.trim();
        self.commit.round.lock().effects.trim();
    }

    /// Runs `then` at a point where the log has everything that was committed.
    pub fn flush_then<T>(&self, then: impl FnOnce() -> T) -> Result<T, Error> {
        let round = &mut *self.commit.round.lock();
        self.flush_round(round);
        if round.held.is_none() { Ok(then()) } else { Err(self.unlogged()) }
    }

    /// Tries again whatever the log has refused.
    pub fn retry_flush(&self) {
        let round = &mut *self.commit.round.lock();
        if let Some(taken) = round.held {
            self.write_out(round, taken);
        }
        self.flush_round(round);
        if round.held.is_none() {
            self.note(Fault::Space, &self.persistence.log.reserve(0));
            self.clear(Fault::Append);
        }
    }

    /// Jumps to another stream at `offset`. What is left of the old one is dropped, like the data that it belongs to.
    pub fn restart_stream<T>(&self, offset: u64, restart_log: impl FnOnce() -> T) -> T {
        let round = &mut *self.commit.round.lock();
        let taken = self.engine.outbox.take(&mut Encoded::default());
        *round = Round::default();
        self.commit.flushed.store(taken.position, Ordering::Release);
        self.engine.outbox.set_offset(offset);
        restart_log()
    }

    /// Makes sure that the log has room for `bytes` more than are waiting for it, or else starts refusing writes.
    pub fn reserve(&self, bytes: usize) -> Outcome {
        // Writes are being refused already, and reads should not pay for asking the disk.
        if self.engine.status.has(Conditions::DISK_FAILED) {
            return Ok(());
        }
        let (outbox, flushed) = (&self.engine.outbox, self.commit.flushed.load(Ordering::Acquire));
        let room = self.persistence.log.reserve(outbox.position() - flushed + bytes as u64);
        match room {
            Ok(room) => outbox.room_until.store(flushed + room, Ordering::Relaxed),
            Err(_) => self.note(Fault::Space, &room),
        }
        room.map(drop).map_err(|cause| Fault::Space.error(cause))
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
        let log = &self.persistence.log;
        let appended = log.append(&round.effects, Synced { ticket: taken.position, offset: taken.offset });
        round.held = appended.is_err().then_some(taken);
        if appended.is_err() {
            return self.note(Fault::Append, &appended);
        }
        self.replication.forward(&round.effects, taken.offset);
        round.effects.clear();
        self.commit.flushed.store(taken.position, Ordering::Release);
        // A failure refuses the writes that come next.
        let _ = self.reserve(0);
    }
}
