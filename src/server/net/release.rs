//! What a job's replies have to wait for before they leave.

use super::Job;
use crate::commands::Flags;
use crate::config::Config;
use crate::engine::{Client, Conditions, Engine, Entry};
use crate::persistence::{Proof, Release, Unsettled};
use crate::replication::Failover;
use crate::server::Server;

impl Server {
    /// Every reply and message passes here.
    #[inline]
    pub(super) fn release(&self, unsettled: Unsettled, client: &Client, config: &Config) -> Release {
        let logged = self.persistence.release(unsettled, config);
        match &self.replication.failover {
            None => logged,
            Some(failover) => failover.confirmations.release(logged, unsettled, client),
        }
    }
}

/// For a reply that depends on the data.
pub fn proof_of_data(conditions: Conditions) -> Proof {
    if conditions.contains(Conditions::REPLICA) {
        Proof::None
    } else if conditions.contains(Conditions::TOO_FEW_REPLICAS) {
        Proof::Lease
    } else {
        Proof::Copies
    }
}

/// `INFO`, `PING` and their like must answer even when nothing can be confirmed.
fn may_use_data(entry: &Entry) -> bool {
    let flags = entry.spec.flags;
    !flags.intersects(Flags::STALE | Flags::SUBSCRIBED) || flags.contains(Flags::RUNS_SCRIPT) || entry.is_exec()
}

/// What was known of a job before it ran.
#[derive(Clone, Copy)]
pub struct ProofAhead {
    of_data: Proof,
    of_mail: Proof,
    was_refusing: bool,
}

impl Job {
    #[inline(never)]
    pub(super) fn proof_ahead(&self, engine: &Engine) -> ProofAhead {
        let (conditions, session) = (engine.status.conditions(), &self.session);
        let mut entries = self.input.requests().iter().filter_map(|request| request.entry(&engine.table));
        let takes_mail = session.is_subscribed() || session.is_caching();
        ProofAhead {
            of_data: if entries.any(may_use_data) { proof_of_data(conditions) } else { Proof::None },
            of_mail: if takes_mail { Proof::Confirmation } else { Proof::None },
            was_refusing: conditions.contains(Conditions::NOT_SERVING),
        }
    }

    #[inline(never)]
    pub(super) fn note_proof(&mut self, failover: &Failover, ahead: ProofAhead, wrote: bool) {
        if wrote {
            failover.confirmations.note_write();
        }
        // The gate's refusals say that nothing was done, which is worth more to the client than a doubt.
        let is_refused = ahead.was_refusing && !wrote && self.peer.server.engine.status.has(Conditions::NOT_SERVING);
        let of_data = if is_refused { Proof::None } else { ahead.of_data };
        self.unsettled.proof = self.unsettled.proof.max(of_data).max(ahead.of_mail);
    }

    /// Adds the messages that have come to the replies.
    #[inline]
    pub(super) fn collect_mail(&mut self) {
        let (position, unsettled) = (self.session.client.collect_mail(&mut self.replies.bytes), &mut self.unsettled);
        (unsettled.position, unsettled.proof) =
            (unsettled.position.max(position), unsettled.proof.max(Proof::Confirmation));
    }
}
