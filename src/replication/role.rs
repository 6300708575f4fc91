//! Becoming a primary or a replica.
//!
//! [`Replication::promote`] and [`Replication::demote`] are the only two changes of role, whoever decides on them.

use std::sync::Arc;

use anyhow::anyhow;
use tracing::{info, warn};

use super::follow::Upstream;
use super::role_file::RoleFile;
use super::{History, Replication, ReplicationId, Standing, feed};
use crate::config::{Address, Config};
use crate::engine::{Conditions, Exclusive, unblock_writers};
use crate::persistence::files::Bookmark;
use crate::protocol::{Error, Outcome};

pub const DEMOTED: Error =
    Error::fixed("UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)");

pub(super) const COORDINATED: Error =
    Error::fixed("ERR The coordinator chooses this server's role. To change the primary, use moonwake failover");

impl Replication {
    /// Takes up the role, once the data has been recovered up to `position`.
    pub async fn start(self: &Arc<Self>, position: &Bookmark) -> anyhow::Result<()> {
        let mut turn = self.engine.exclusive().await;
        let (tx, standing) = (&mut turn.begin(), &mut *self.standing.lock());
        let effects = &mut tx.state.effects;
        effects.stock_replicas = self.stock_replicas.clone();
        // A primary's stream carries on in its database. This server's own starts with a `SELECT`.
        effects.stream_db = None;

        if self.backlog.end() != position.offset {
            self.backlog.restart(position.offset);
        }
        // A stock snapshot has a bare id.
        let recovered = History::parse(&position.history);
        let recovered = recovered.or_else(|| ReplicationId::parse(&position.history).map(History::new));
        match &recovered {
            Some(history) => standing.history = history.clone(),
            None => self.backlog.release(),
        }

        let advice = |error| anyhow!("{error}. Without that file, the server takes the role that its settings give");
        standing.role_file = RoleFile::read(&self.persistence.disk, tx.config().replicaof.clone()).map_err(advice)?;
        let role = standing.role_file.role_at_start();
        if role.primary != standing.role_file.line {
            warn!("The role given at run time wins over the replicaof setting, which has not changed since");
        }
        // Data with no history, as after a repair, was never that primary's.
        let is_ordered = role.is_ordered || recovered.is_none();
        let upstream = role.primary.map(|primary| Upstream::new(primary, recovered.is_some(), is_ordered));
        if upstream.is_some() || self.failover.is_some() {
            tx.state.effects.stream_db = Some(position.stream_db);
        }
        match upstream {
            _ if self.failover.is_some() => self.begin_coordinated(standing, tx, upstream, recovered.is_some()),
            Some(upstream) => self.take_upstream(standing, tx, upstream),
            None if recovered.is_some() => self.lead(standing, tx),
            None => {
                self.set_history(standing, standing.history.clone());
                self.announce_role(standing, tx);
            }
        }
        self.save_role(standing);
        tokio::spawn(self.clone().keep_time());
        Ok(())
    }

    /// `REPLICAOF`. Returns whether that changed anything.
    pub fn set_role(self: &Arc<Self>, tx: &mut Exclusive, primary: Option<Address>) -> Result<bool, Error> {
        let standing = &mut *self.standing.lock();
        if standing.switchover.is_some() {
            return Err(Error::fixed("ERR REPLICAOF not allowed while failing over."));
        }
        let is_newcomer = self.failover.as_ref().map(|failover| !failover.has_joined());
        match (primary, &mut standing.upstream) {
            // It stops following the outsider that `replicaof` named, and so can found the shard on that data.
            (None, Some(upstream)) if is_newcomer == Some(true) && !upstream.is_coordinated => {
                let nobody = Upstream::nobody(upstream.can_resume);
                self.save_as_primary(standing)?;
                self.take_upstream(standing, tx, nobody);
            }
            _ if is_newcomer.is_some() => return Err(COORDINATED),
            (None, None) => return Ok(false),
            (None, Some(_)) => self.promote(standing, tx)?,
            (Some(primary), Some(upstream)) if upstream.is_linked_to(&primary) => return Ok(false),
            (Some(primary), _) => self.demote(standing, tx, primary),
        }
        Ok(true)
    }

    /// Follows `CONFIG REWRITE`, which has put the role in the config file.
    pub fn config_rewritten(&self, config: &Config) {
        if !config.is_replicaof_an_argument {
            let standing = &mut *self.standing.lock();
            standing.role_file.line.clone_from(&config.replicaof);
            self.save_role(standing);
        }
    }

    /// It is refused unless the role can be saved, since a restart as a replica would lose the writes to come.
    pub(super) fn promote(&self, standing: &mut Standing, tx: &mut Exclusive) -> Outcome {
        self.save_as_primary(standing)?;
        self.lead(standing, tx);
        Ok(())
    }

    fn save_as_primary(&self, standing: &mut Standing) -> Outcome {
        let saved = standing.role_file.save(&self.persistence.disk, None, false);
        saved.map_err(|error| Error::new(format!("MISCONF The new role cannot be saved: {error}")))
    }

    pub(super) fn demote(self: &Arc<Self>, standing: &mut Standing, tx: &mut Exclusive, primary: Address) {
        // Writes earlier in this `MULTI` were a primary's, and belong in its stream.
        if standing.upstream.is_none() {
            tx.state.effects.commit();
        }
        let can_resume = standing.upstream.as_ref().is_none_or(|upstream| upstream.can_resume);
        self.take_upstream(standing, tx, Upstream::new(primary, can_resume, true));
        self.save_role(standing);
    }

    /// Starts a history of this server's own.
    pub(super) fn lead(&self, standing: &mut Standing, tx: &mut Exclusive) {
        let offset = tx.publish_effects();
        // A replica that resumes here may be in any database.
        tx.state.effects.stream_db = None;
        standing.upstream = None;
        self.set_history(standing, standing.history.fork(offset));
        self.announce_role(standing, tx);
        info!("This server is a primary, with replication id {}", standing.history.id());
    }

    pub(super) fn take_upstream(self: &Arc<Self>, standing: &mut Standing, tx: &mut Exclusive, upstream: Upstream) {
        tx.publish_effects();
        unblock_writers(tx, &DEMOTED);
        self.keep_backlog();
        let upstream = standing.upstream.insert(upstream);
        if upstream.is_somebody() {
            info!("This server is a replica of {}", upstream.address);
            upstream.start(self);
        }
        self.announce_role(standing, tx);
    }

    pub(super) fn announce_role(&self, standing: &mut Standing, tx: &mut Exclusive) {
        let primary = standing.upstream.as_ref().map(|upstream| upstream.address.clone());
        standing.primary.leads = primary.is_none();
        self.engine.status.set(Conditions::REPLICA | Conditions::LINK_DOWN, primary.is_some());
        (self.surroundings.show_role)(primary.is_some());
        self.publish(standing);
        let mut config = Config::clone(tx.config());
        config.replicaof = primary.filter(|_| standing.upstream.as_ref().is_some_and(|it| !it.is_coordinated));
        tx.set_config(config);
    }

    /// Only a promotion must not go ahead without the file. A replica tries again at each resync.
    pub(super) fn save_role(&self, Standing { upstream, role_file, .. }: &mut Standing) {
        if upstream.as_ref().is_some_and(|upstream| upstream.is_coordinated) {
            return;
        }
        let (primary, is_ordered) =
            upstream.as_ref().map_or((None, false), |it| (Some(it.address.clone()), it.is_ordered));
        if let Err(error) = role_file.save(&self.persistence.disk, primary, is_ordered) {
            warn!("Cannot save the role: {error}");
        }
    }

    pub(super) fn set_history(&self, standing: &mut Standing, history: History) {
        self.persistence.commit.flush();
        self.persistence.commit.log.set_history(history.to_string().as_bytes());
        standing.primary.change_history();
        (standing.history, standing.snapshots) = (history, feed::Snapshots::default());
        self.publish(standing);
        self.progress.notify_waiters();
    }
}
