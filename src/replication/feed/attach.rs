//! Deciding how a replica that asks for the stream gets it.

use std::sync::Arc;
use std::time::Instant;

use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{Feed, FeedStart};
use crate::engine::{Conditions, Exclusive};
use crate::protocol::Error;
use crate::replication::preface::{Preface, PrimaryNotes};
use crate::replication::primary::{LinkId, Phase, Primary};
use crate::replication::{History, Profile, Replication, ReplicationId, Standing};
use crate::scripting::StockObstacle;

#[derive(Clone, Copy)]
pub enum SyncRequest {
    Fresh,
    /// Holds no position if the one named cannot be of any history.
    Resume(Option<(ReplicationId, u64)>),
}

/// Keeps a replica listed for as long as it lives.
pub struct Attachment {
    pub replication: Arc<Replication>,
    pub profile: Profile,
    pub link: LinkId,
    pub dropped: CancellationToken,
}

impl Replication {
    pub fn attach(self: &Arc<Self>, tx: &mut Exclusive, profile: Profile, request: SyncRequest) -> Result<Feed, Error> {
        let Profile { address, introduction, .. } = &profile;
        if self.engine.status.has(Conditions::LINK_DOWN) {
            return Err(Error::fixed("NOMASTERLINK Can't SYNC while not connected with my master"));
        }
        if introduction.libraries_only && !introduction.snapshot_only {
            return Err(Error::fixed("ERR Filtered replicas must be RDB-only"));
        }
        let offset = tx.publish_effects();
        let (catalogue, standing) = (&mut tx.state.catalogue, &mut *self.standing.lock());
        if standing.switchover.is_some() {
            return Err(Error::fixed("NOMASTERLINK Can't SYNC while failing over"));
        }
        if let Some(kind) = profile.stock() {
            let mut obstacles = catalogue.libraries.iter().filter_map(|library| library.stock_obstacle());
            if let Some(StockObstacle { reason, .. }) = obstacles.find(|obstacle| obstacle.servers.contains(kind)) {
                warn!("Refusing replica {address}: {reason}");
                return Err(Error::new(format!("ERR {reason}")));
            }
            standing.primary.note_obstacles(&mut catalogue.obstacles, offset);
        }

        let mut opening = if introduction.takes_notes { self.notes(standing, &profile).encode() } else { Vec::new() };
        let Standing { primary, history, .. } = standing;
        let resumed = match request {
            SyncRequest::Resume(Some((id, from)))
                if from <= offset && primary.may_resume(&profile, history, (id, from)) =>
            {
                self.backlog.reader(from)
            }
            _ => None,
        };
        info!("Replica {address} gets a {} resync", if resumed.is_some() { "partial" } else { "full" });
        self.keep_backlog();
        let phase = if resumed.is_some() { Phase::Online } else { Phase::AwaitingSnapshot };
        let (link, dropped) = primary.attach(profile.clone(), phase, Instant::now());
        let start = match resumed {
            Some(reader) => {
                primary.resyncs.partial += 1;
                if introduction.is_moonwake {
                    opening.extend(Preface::encode(history, &catalogue.scripts()));
                }
                let id = if introduction.takes_new_id { format!(" {}", history.id()) } else { String::new() };
                opening.extend(format!("+CONTINUE{id}\r\n").bytes());
                FeedStart::Partial(reader)
            }
            None => {
                primary.resyncs.full += 1;
                primary.resyncs.refused_partial += u64::from(matches!(request, SyncRequest::Resume(_)));
                FeedStart::Full(self.join_full_sync(standing, tx, &profile, link))
            }
        };
        self.publish(standing);
        Ok(Feed { attachment: Attachment { replication: self.clone(), profile, link, dropped }, opening, start })
    }

    fn notes(&self, standing: &mut Standing, profile: &Profile) -> PrimaryNotes {
        let replaced = standing.replaced.as_ref().map(History::to_string);
        let key_order = Some(self.engine.config().lua_key_order.name().into());
        let Some(upstream) = &mut standing.upstream else {
            return PrimaryNotes {
                is_volatile: !self.engine.config().appendonly,
                replaced,
                successor: None,
                term: standing.primary.term,
                key_order,
            };
        };
        // It is told once, so one that cannot reach the successor comes back and stays.
        let is_redirected = upstream.to_redirect.extract_if(.., |address| *address == profile.address).count() > 0;
        let successor = is_redirected.then(|| upstream.address.clone());
        PrimaryNotes { is_volatile: !upstream.is_lasting, replaced, successor, key_order, term: None }
    }
}

impl Attachment {
    pub fn update(&self, change: impl FnOnce(&mut Primary)) {
        let standing = &mut *self.replication.standing.lock();
        change(&mut standing.primary);
        self.replication.publish(standing);
    }

    pub fn enter(&self, phase: Phase) {
        self.update(|primary| primary.enter(self.link, phase, Instant::now()));
    }

    pub fn has_acknowledged(&self) -> bool {
        self.replication.standing.lock().primary.replica(self.link).is_some_and(|replica| replica.applied.is_some())
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.update(|primary| primary.detach(self.link));
    }
}
