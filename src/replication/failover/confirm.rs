//! Holding a primary's replies until the in-sync set has what they rest on, and checking its lease as they leave.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use super::machine::Time;
use super::now;
use crate::engine::{Client, Conditions, Engine, Signals};
use crate::persistence::{Proof, Release, Unsettled};
use crate::protocol::{Error, Outcome};

const UNCONFIRMED: Error = Error::fixed("UNCONFIRMED The in-sync replicas have not confirmed it");
const UNSURE: Error = Error::fixed("MASTERDOWN This server may no longer be the primary");

pub struct Confirmations {
    engine: Arc<Engine>,
    leads: AtomicBool,
    /// The first offset that is not confirmed. Even offset 0 needs an ACK.
    unconfirmed: AtomicU64,
    /// What the outbox's position was ahead of its offset when the term began. The gap only grows.
    gap: AtomicU64,
    /// In nanoseconds.
    serves_until: AtomicU64,
    holds_until: AtomicU64,
    /// A connection has one, and all are woken many times a second.
    waiters: Mutex<Vec<(u64, Waker)>>,
    pub(super) has_served_writes: AtomicBool,
    /// A fault for tests to catch: replies leave unconfirmed.
    pub are_skipped: AtomicBool,
}

#[derive(Clone, Copy)]
struct Claim {
    offset: u64,
    proof: Proof,
    wrote: bool,
}

impl Confirmations {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        let (leads, unconfirmed, gap, serves_until, holds_until) = Default::default();
        let (waiters, has_served_writes, are_skipped) = Default::default();
        Self { engine, leads, unconfirmed, gap, serves_until, holds_until, waiters, has_served_writes, are_skipped }
    }

    /// Call it in the turn in which the server becomes the primary.
    pub(super) fn begin_term(&self, holds_until: Time) {
        let outbox = &self.engine.outbox;
        // A heartbeat cannot come between the two, since the caller holds the standing.
        self.gap.store(outbox.position().wrapping_sub(outbox.offset()), SeqCst);
        self.unconfirmed.store(0, SeqCst);
        self.has_served_writes.store(false, SeqCst);
        self.set_lease(Time::ZERO, holds_until);
        self.leads.store(true, SeqCst);
    }

    pub(super) fn end_term(&self) {
        self.leads.store(false, SeqCst);
        self.set_lease(Time::ZERO, Time::ZERO);
    }

    pub(super) fn set_lease(&self, serves_until: Time, holds_until: Time) {
        self.holds_until.store(holds_until.as_nanos() as u64, SeqCst);
        self.serves_until.store(serves_until.as_nanos() as u64, SeqCst);
        self.wake(u64::MAX);
    }

    /// Every required replica has the stream up to `offset`, which is `u64::MAX` if none is required.
    pub(in crate::replication) fn confirm(&self, offset: u64) {
        if self.unconfirmed.fetch_max(offset.saturating_add(1), SeqCst) <= offset {
            self.wake(offset);
        }
    }

    /// A replica is required from now on, for what is yet to be written.
    pub(super) fn require_more(&self) {
        self.unconfirmed.fetch_min(self.engine.outbox.offset() + 1, SeqCst);
    }

    fn wake(&self, up_to: u64) {
        self.waiters.lock().extract_if(.., |(offset, _)| *offset <= up_to).for_each(|(_, waker)| waker.wake());
    }

    pub(super) fn is_all_confirmed(&self) -> bool {
        self.unconfirmed.load(SeqCst) > self.engine.outbox.offset()
    }

    pub(super) fn has_lease(&self) -> bool {
        (now().as_nanos() as u64) < self.serves_until.load(SeqCst)
    }

    /// A client has written. Call it within that turn.
    #[inline]
    pub fn note_write(&self) {
        if !self.has_served_writes.load(Relaxed) {
            self.has_served_writes.store(true, SeqCst);
        }
    }

    /// Adds the in-sync set's conditions to the log's.
    pub fn release(self: &Arc<Self>, logged: Release, unsettled: Unsettled, client: &Client) -> Release {
        let Unsettled { position, wrote, proof, .. } = unsettled;
        if proof == Proof::None && !wrote || matches!(logged, Release::Now(Err(_))) {
            return logged;
        }
        // A demotion closes every connection that may have something unconfirmed, before it ends the term.
        if proof < Proof::Lease && !self.leads.load(SeqCst) && !client.signals().contains(Signals::KILL) {
            return logged;
        }
        let offset = position.wrapping_sub(self.gap.load(Relaxed)).min(self.engine.outbox.offset());
        let claim = Claim { offset, proof, wrote };
        let durable = match logged {
            Release::Later(durable) => Some(durable),
            Release::Now(_) => match self.judge(claim) {
                Some(outcome) => return Release::Now(outcome),
                None => None,
            },
        };
        let this = self.clone();
        Release::Later(Box::pin(async move {
            if let Some(durable) = durable {
                durable.await?;
            }
            this.until_judged(claim).await
        }))
    }

    pub(super) async fn until_all_is_confirmed(&self) -> Outcome {
        self.note_write();
        self.until_judged(Claim { offset: self.engine.outbox.offset(), proof: Proof::Lease, wrote: true }).await
    }

    fn until_judged(&self, claim: Claim) -> impl Future<Output = Outcome> {
        poll_fn(move |cx| {
            // Judged under the lock, so that no news comes between the verdict and the wait.
            let mut waiters = self.waiters.lock();
            let verdict = self.judge(claim);
            if verdict.is_none() {
                waiters.push((claim.offset, cx.waker().clone()));
            }
            verdict.map_or(Poll::Pending, Poll::Ready)
        })
    }

    /// `None` if it is too early to say.
    #[inline]
    fn judge(&self, Claim { offset, proof, wrote }: Claim) -> Option<Outcome> {
        let failure = Some(Err(if wrote { UNCONFIRMED } else { UNSURE }));
        let is_confirmed = self.unconfirmed.load(SeqCst) > offset || self.are_skipped.load(Relaxed);
        if !self.leads.load(SeqCst) {
            failure
        } else if is_confirmed && (proof < Proof::Lease || self.has_lease()) {
            // The set may have shrunk to get here.
            let is_short = wrote && proof == Proof::Copies && self.engine.status.has(Conditions::TOO_FEW_REPLICAS);
            if is_short { failure } else { Some(Ok(())) }
        } else if now().as_nanos() as u64 >= self.holds_until.load(SeqCst) {
            failure
        } else {
            None
        }
    }
}
