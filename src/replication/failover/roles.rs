//! The parts of failover that need the keyspace lock: changing the role, and looking at the data.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::machine::{Duty, Time};
use super::{DriverEvent, now};
use crate::cluster::{ShardMember, Transport};
use crate::config::{Address, Config};
use crate::engine::{self, Conditions, CountedAs, Exclusive, Signals};
use crate::protocol::Protocol;
use crate::replication::follow::Upstream;
use crate::replication::{Replication, Standing};

const LOOK_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Roles {
    pub wanted: watch::Sender<Duty>,
    /// `None` until the data has loaded. It changes only under the standing's lock.
    pub taken: Mutex<Option<Duty>>,
    pub is_empty: AtomicBool,
    /// Pauses are numbered. No write has run since the second was seen to hold.
    pub latest_pause: AtomicU64,
    pub settled_pause: AtomicU64,
    /// Since when a look has been waiting for the lock.
    pub waiting_since: Mutex<Option<Time>>,
    pub look: Notify,
}

pub fn address_of(node: &ShardMember, config: &Config) -> Address {
    let transport = if config.tls_replication { Transport::Tls } else { Transport::Plain };
    Address { host: node.host.clone(), port: node.ports.by(transport) }
}

impl Replication {
    /// Starts as a replica: of `outsider` if it has never been in the shard, and otherwise of nobody.
    pub(in crate::replication) fn begin_coordinated(
        self: &Arc<Self>,
        standing: &mut Standing,
        tx: &mut Exclusive,
        outsider: Option<Upstream>,
        can_resume: bool,
    ) {
        let failover = self.coordinated();
        self.engine.status.set(Conditions::NOT_SERVING, failover.memory.lock().memory().led.is_some());
        let upstream = outsider.filter(|_| !failover.has_joined());
        self.take_upstream(standing, tx, upstream.unwrap_or_else(|| Upstream::nobody(can_resume)));
        failover.roles.is_empty.store(tx.state.is_empty(), SeqCst);
        *failover.roles.taken.lock() = Some(Duty::Unassigned);
        self.surroundings.applier.spawn(self.clone().take_roles());
        self.surroundings.applier.spawn(self.clone().keep_looking());
    }

    async fn take_roles(self: Arc<Self>) {
        let failover = self.coordinated();
        let mut wanted = failover.roles.wanted.subscribe();
        wanted.mark_changed();
        while wanted.changed().await.is_ok() {
            {
                // A script that a deposed primary finishes would only have to be discarded.
                let is_primary = !self.engine.status.has(Conditions::REPLICA);
                let mut turn = match is_primary {
                    true => self.engine.exclusive_ending_scripts().await,
                    false => self.engine.exclusive().await,
                };
                let role = wanted.borrow_and_update().clone();
                self.take_role(&mut turn.begin(), role);
            }
            failover.send(DriverEvent::Progress).await;
        }
    }

    fn take_role(self: &Arc<Self>, tx: &mut Exclusive, role: Duty) {
        let (failover, standing) = (self.coordinated(), &mut *self.standing.lock());
        if role == Duty::Unassigned || failover.roles.taken.lock().as_ref() == Some(&role) {
            return;
        }
        if standing.upstream.is_none() {
            tx.publish_effects();
            self.close_clients(tx.config());
            failover.confirmations.end_term();
            standing.primary.term = None;
        }
        let can_resume = standing.upstream.as_ref().is_none_or(|upstream| upstream.can_resume);
        match &role {
            Duty::Primary(term) => {
                self.lead(standing, tx);
                standing.primary.begin_term(
                    *term,
                    failover.memory.lock().memory().known.as_ref().map_or(0, |it| it.replicas.len()),
                );
                failover.confirmations.begin_term(now() + failover.timeout);
                self.engine.status.set(Conditions::NOT_SERVING, false);
                self.publish(standing);
            }
            Duty::Replica(term, primary) => {
                let upstream = Upstream::in_term(address_of(primary, tx.config()), *term, can_resume);
                self.take_upstream(standing, tx, upstream);
            }
            Duty::Standby | Duty::Unassigned => self.take_upstream(standing, tx, Upstream::nobody(can_resume)),
        }
        failover.roles.is_empty.store(tx.state.is_empty(), SeqCst);
        *failover.roles.taken.lock() = Some(role);
    }

    /// Many clients look for the new primary only when their connection closes.
    fn close_clients(&self, config: &Config) {
        let is_all_confirmed = self.coordinated().confirmations.is_all_confirmed();
        for client in self.engine.clients.all() {
            let (details, is_resp2) = (client.details.lock(), client.protocol() == Protocol::Resp2);
            let awaits_this = client.membership.has(CountedAs::Suspended)
                && matches!(details.activity.command, Some("shutdown" | "shard|failover" | "sentinel|failover"));
            // Cluster clients will be redirected, and subscribers may be waiting to hear of the successor.
            let may_stay = is_all_confirmed && (config.cluster_enabled || is_resp2 && details.activity.is_subscribed());
            if details.role == engine::Role::Normal && !awaits_this && !may_stay {
                client.signal(Signals::KILL);
            }
        }
    }

    async fn keep_looking(self: Arc<Self>) {
        let failover = self.coordinated();
        let roles = &failover.roles;
        loop {
            let is_awaited = timeout(LOOK_PERIOD, roles.look.notified()).await.is_ok();
            *roles.waiting_since.lock() = Some(now());
            {
                let mut turn = self.engine.exclusive().await;
                let tx = &mut turn.begin();
                tx.publish_effects();
                roles.is_empty.store(tx.state.is_empty(), SeqCst);
                roles.settled_pause.store(roles.latest_pause.load(SeqCst), SeqCst);
            }
            *roles.waiting_since.lock() = None;
            if is_awaited {
                self.persistence.commit.flush();
                failover.send(DriverEvent::Progress).await;
            }
        }
    }
}
