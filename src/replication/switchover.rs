//! The planned switch of roles that `FAILOVER` asks for.
//!
//! Writes pause until a replica has acknowledged the whole stream. This server then follows it, with a `PSYNC` that
//! tells it to become the primary. If that is refused, this server is the primary again. The other replicas hear of the
//! successor when they next connect.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{info, warn};

use super::role::COORDINATED;
use super::{Replication, ReplicationId, Standing, until};
use crate::config::Address;
use crate::engine::{Exclusive, Pause, PauseCause};
use crate::protocol::{Error, Outcome};

/// Dropping it ends the wait for a successor.
pub struct Switchover {
    _wait_end: DropGuard,
}

#[derive(Default)]
pub struct SwitchoverPlan {
    pub target: Option<Address>,
    pub timeout: Option<Duration>,
    pub force: bool,
}

impl SwitchoverPlan {
    fn check(&self, standing: &Standing) -> Outcome {
        let replicas = standing.primary.replicas();
        let target = replicas.iter().find(|replica| Some(&replica.profile.address) == self.target.as_ref());
        Err(Error::fixed(if standing.switchover.is_some() {
            "ERR FAILOVER already in progress."
        } else if standing.upstream.is_some() {
            "ERR FAILOVER is not valid when server is a replica."
        } else if replicas.is_empty() {
            "ERR FAILOVER requires connected replicas."
        } else if self.force && (self.timeout.is_none() || self.target.is_none()) {
            "ERR FAILOVER with force option requires both a timeout and target HOST and IP."
        } else if self.target.is_some() && target.is_none() {
            "ERR FAILOVER target HOST and PORT is not a replica."
        } else if target.is_some_and(|target| !target.is_online()) {
            "ERR FAILOVER target replica is not online."
        } else {
            return Ok(());
        }))
    }

    /// A replica that may take over, and has the stream up to `offset`.
    fn successor(&self, standing: &Standing, offset: u64) -> Option<Address> {
        let caught_up = standing.primary.replicas().iter().filter(|replica| replica.has_applied(offset));
        let mut addresses = caught_up.map(|replica| &replica.profile.address).filter(|address| address.port != 0);
        addresses.find(|address| self.target.as_ref().is_none_or(|target| target == *address)).cloned()
    }
}

impl Replication {
    pub fn begin_switchover(self: &Arc<Self>, plan: SwitchoverPlan) -> Outcome {
        let (standing, ended) = (&mut *self.standing.lock(), CancellationToken::new());
        if self.failover.is_some() {
            return Err(COORDINATED);
        }
        plan.check(standing)?;
        info!("Pausing writes for a failover");
        self.engine.pause(PauseCause::Failover, Pause { all: false, until: None });
        standing.switchover = Some(Switchover { _wait_end: ended.clone().drop_guard() });
        tokio::spawn(ended.clone().run_until_cancelled_owned(self.clone().hand_over(plan, ended)));
        Ok(())
    }

    pub fn abort_switchover(&self, tx: &mut Exclusive) -> Outcome {
        let standing = &mut *self.standing.lock();
        standing.switchover.as_ref().ok_or(Error::fixed("ERR No failover in progress."))?;
        self.give_up(standing, tx, "it was aborted")
    }

    /// The successor's side. `id` is the history that the old primary names.
    pub fn take_over(&self, tx: &mut Exclusive, id: Option<ReplicationId>) -> Outcome {
        let standing = &mut *self.standing.lock();
        if self.failover.is_some() {
            return Err(COORDINATED);
        }
        if standing.upstream.is_none() {
            return Err(Error::fixed("ERR PSYNC FAILOVER can't be sent to a master."));
        }
        if id != Some(standing.history.id()) {
            return Err(Error::fixed("ERR PSYNC FAILOVER replid must match my replid."));
        }
        self.promote(standing, tx)
    }

    async fn hand_over(self: Arc<Self>, plan: SwitchoverPlan, ended: CancellationToken) -> Outcome {
        let (engine, outbox) = (&self.engine, &self.engine.outbox);
        let mut time_up = std::pin::pin!(tokio::time::sleep(plan.timeout.unwrap_or(Duration::MAX)));
        drop(engine.exclusive().await);
        self.ask_for_acks(outbox.offset()).await;
        loop {
            let is_late = tokio::select! {
                biased;
                _ = until(&self.acks, || plan.successor(&self.standing.lock(), outbox.offset())) => false,
                () = &mut time_up => true,
            };
            let mut turn = engine.exclusive().await;
            let (tx, standing) = (&mut turn.begin(), &mut *self.standing.lock());
            if ended.is_cancelled() {
                return Ok(());
            }
            // Asked again, because a heartbeat may have slipped in.
            match plan.successor(standing, outbox.offset()).or(plan.target.clone().filter(|_| is_late && plan.force)) {
                Some(successor) => {
                    let others = standing.primary.replicas().iter().map(|replica| replica.profile.address.clone());
                    let others = others.filter(|address| *address != successor).collect();
                    self.demote(standing, tx, successor);
                    if let Some(upstream) = &mut standing.upstream {
                        upstream.to_redirect = others;
                    }
                    return Ok(());
                }
                None if is_late => return self.give_up(standing, tx, "no replica caught up in time"),
                None => {}
            }
        }
    }

    /// Ends the switchover, if there is one, now that the successor has answered or failed to.
    pub(super) async fn conclude_switchover(&self, is_accepted: bool) {
        if self.standing.lock().switchover.is_none() {
            return;
        }
        let mut turn = self.engine.exclusive().await;
        let (tx, standing) = (&mut turn.begin(), &mut *self.standing.lock());
        if standing.upstream.is_none() || standing.switchover.take().is_none() {
            return;
        }
        if is_accepted {
            info!("The failover is done");
            self.engine.unpause(PauseCause::Failover);
        } else if let Err(error) = self.give_up(standing, tx, "the replica did not take over") {
            warn!("Cannot become the primary again: {error}");
        }
    }

    fn give_up(&self, standing: &mut Standing, tx: &mut Exclusive, cause: &str) -> Outcome {
        warn!("Giving up the failover: {cause}");
        standing.switchover = None;
        let outcome = if standing.upstream.is_some() { self.promote(standing, tx) } else { Ok(()) };
        self.engine.unpause(PauseCause::Failover);
        outcome
    }
}
