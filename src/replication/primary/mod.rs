//! The primary's side of every link, as a state machine with no I/O and no clock of its own.
//!
//! Feedback and the time go in. Out come messages, added to the [`StreamEnd`], and the end of a link, by its token. A
//! replica that feeds others has one too, which adds nothing to the stream that it passes on.

mod replica;
mod stock;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Instant;

use tokio_util::sync::CancellationToken;
use tracing::warn;

pub use self::replica::{Feedback, Introduction, LinkId, Phase, Profile, Replica};
pub use self::stock::Screen;
use super::failover::Term;
use super::{History, ReplicationId, TICK};
use crate::cluster::ShardMember;
use crate::config::Config;
use crate::effects::StockServers;
use crate::scripting::StockObstacle;

const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";
const GETACK: &[u8] = b"*3\r\n$8\r\nREPLCONF\r\n$6\r\nGETACK\r\n$1\r\n*\r\n";

/// The end of the stream, in memory. What is added there goes out with the next flush.
pub trait StreamEnd {
    fn end(&self) -> u64;
    /// Returns where the message ends.
    fn add(&self, message: &[u8]) -> u64;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resyncs {
    pub full: u64,
    pub partial: u64,
    pub refused_partial: u64,
    /// The snapshots that the full syncs shared.
    pub snapshots: u64,
}

pub struct Primary {
    pub resyncs: Resyncs,
    /// The stream is this server's own.
    pub leads: bool,
    /// While a coordinator has it lead: the term, the nodes that must confirm, and how many replicas are in sync.
    pub term: Option<Term>,
    pub required: Option<Vec<String>>,
    pub in_sync: usize,
    replicas: Vec<Replica>,
    links: u64,
    /// The id of the latest full sync taken. As in Redis, older ids cannot be resumed from here.
    synced_as: Option<ReplicationId>,
    /// Before this offset, the stream may hold what a stock server cannot run.
    stock_floor: u64,
    /// The latest stretch of the stream with no write in it.
    quiet: Range<u64>,
    /// A token names this offset inside a transaction that is still open, so nothing may be put ahead of that.
    promised: u64,
    /// Where the latest request for ACKs starts.
    asked_at: Option<u64>,
    /// The latest list of members that was put in the stream.
    announced: Vec<u8>,
    gathering_since: Option<Instant>,
    last_ping: Instant,
    last_followed: Instant,
}

/// The replicas.
impl Primary {
    pub fn new(now: Instant) -> Self {
        Self {
            resyncs: Resyncs::default(),
            leads: true,
            term: None,
            required: None,
            in_sync: 0,
            replicas: Vec::new(),
            links: 0,
            synced_as: None,
            stock_floor: 0,
            quiet: 0..0,
            promised: 0,
            asked_at: None,
            announced: Vec::new(),
            gathering_since: None,
            last_ping: now,
            last_followed: now,
        }
    }

    pub fn replicas(&self) -> &[Replica] {
        &self.replicas
    }

    pub fn replica(&mut self, link: LinkId) -> Option<&mut Replica> {
        self.replicas.iter_mut().find(|replica| replica.link == link)
    }

    /// Nothing is confirmed until it is told who must.
    pub fn begin_term(&mut self, term: Term, in_sync: usize) {
        (self.term, self.required, self.in_sync) = (Some(term), None, in_sync);
    }

    /// What each link has logged, with the node id that it gave.
    pub fn acks(&self) -> impl Iterator<Item = (&str, u64)> {
        self.replicas.iter().filter_map(|replica| replica.profile.introduction.node_id.as_deref().zip(replica.applied))
    }

    /// How far every required node has logged the stream.
    pub fn confirmed(&self) -> Option<u64> {
        let ack_of = |id: &str| self.acks().filter(|(node, _)| *node == id).map(|(_, offset)| offset).max();
        self.term.and(self.required.as_ref())?.iter().try_fold(u64::MAX, |least, id| Some(least.min(ack_of(id)?)))
    }

    /// Whether the stream from `from` on suits this replica.
    pub fn may_start_at(&self, profile: &Profile, from: u64) -> bool {
        profile.stock().is_none() || from >= self.stock_floor
    }

    /// Whether a replica that stands at `from` in the stream of `id` can go on in `history`.
    pub fn may_resume(&self, profile: &Profile, history: &History, (id, from): (ReplicationId, u64)) -> bool {
        let was_followed = self.synced_as.is_none_or(|synced_as| !history.is_older(id, synced_as));
        was_followed && history.includes(id, from) && self.may_start_at(profile, from)
    }

    /// Lists a replica. The token is cancelled when it is dropped.
    pub fn attach(&mut self, profile: Profile, phase: Phase, now: Instant) -> (LinkId, CancellationToken) {
        self.links += 1;
        let (link, dropped) = (LinkId(self.links), CancellationToken::new());
        self.replicas.push(Replica::new(link, profile, dropped.clone(), now));
        self.enter(link, phase, now);
        (link, dropped)
    }

    pub fn enter(&mut self, link: LinkId, phase: Phase, now: Instant) {
        self.replica(link).into_iter().for_each(|replica| replica.enter(phase, now));
        match phase {
            Phase::Gathering => _ = self.gathering_since.get_or_insert(now),
            // It may have missed the latest announcement, even if the members are the same as then.
            Phase::Online => self.announced.clear(),
            _ => {}
        }
    }

    pub fn detach(&mut self, link: LinkId) {
        self.replicas.retain(|replica| replica.link != link);
    }

    fn drop_replicas(&mut self, cause: &str, is_dropped: impl Fn(&Replica) -> bool) {
        for replica in self.replicas.extract_if(.., |replica| is_dropped(replica)) {
            warn!("Dropping replica {}: {cause}", replica.profile.address);
        }
    }

    /// Whether it is time to take the snapshot that replicas have gathered for. It says so once.
    pub fn end_gathering(&mut self, config: &Config, now: Instant) -> bool {
        let Some(since) = self.gathering_since else { return false };
        let waiting = self.replicas.iter().filter(|replica| replica.phase == Phase::Gathering).count();
        let is_due = now - since >= config.repl_diskless_sync_delay
            || (1..=waiting).contains(&config.repl_diskless_sync_max_replicas);
        self.gathering_since.take_if(|_| is_due || waiting == 0);
        is_due && waiting > 0
    }

    /// `None` unless `min-replicas-to-write` is in force.
    pub fn healthy_replicas(&self, config: &Config, now: Instant) -> Option<usize> {
        let max_lag = config.min_replicas_max_lag.as_secs();
        let healthy = self.replicas.iter().filter(|replica| replica.is_online() && replica.lag_seconds(now) <= max_lag);
        (config.min_replicas_to_write > 0 && max_lag > 0)
            .then(|| if self.term.is_some() { self.in_sync } else { healthy.count() })
    }

    pub fn has_too_few(&self, config: &Config, now: Instant) -> bool {
        self.leads && self.healthy_replicas(config, now).is_some_and(|count| count < config.min_replicas_to_write)
    }

    /// Those that are attached here or further down.
    pub fn stock_replicas(&self) -> StockServers {
        self.replicas.iter().flat_map(|replica| replica.profile.stock().into_iter().chain([replica.feeds])).collect()
    }

    /// Stock servers cannot run the transaction that ends at `offset`, so only a later snapshot will do for them.
    pub fn bar_stock_replicas_before(&mut self, offset: u64) {
        self.stock_floor = self.stock_floor.max(offset);
    }

    /// The stream before `offset` holds libraries with these obstacles, though they may have been deleted since.
    pub fn note_obstacles(&mut self, obstacles: &mut Vec<StockObstacle>, offset: u64) {
        for StockObstacle { servers, reason } in obstacles.drain(..) {
            self.bar_stock_replicas_before(offset);
            self.drop_replicas(&reason, |replica| replica.profile.stock().is_some_and(|kind| servers.contains(kind)));
        }
    }

    /// `myself`, and then the servers that follow it.
    pub fn members(&self, myself: ShardMember) -> Vec<ShardMember> {
        std::iter::once(myself).chain(self.replicas.iter().filter_map(Replica::as_member)).collect()
    }

    /// Drops the replicas, since they learn of a new history only by connecting.
    pub fn change_history(&mut self) {
        self.replicas.clear();
        (self.promised, self.asked_at) = (0, None);
    }

    /// A full sync has put this server in the stream of `id`.
    pub fn restart(&mut self, id: ReplicationId) {
        (self.synced_as, self.stock_floor, self.quiet) = (Some(id), 0, 0..0);
    }

    /// Sends heartbeats and drops silent replicas. Call it about every [`TICK`].
    pub fn tick(&mut self, stream: &impl StreamEnd, config: &Config, now: Instant) {
        let cause = "it has been silent for longer than repl-timeout";
        self.drop_replicas(cause, |replica| replica.is_silent(config.repl_timeout, now));
        if !self.leads || !self.replicas.is_empty() {
            self.last_followed = now;
        }
        // A little early, so that a `repl-timeout` just above the period is not missed by a tick.
        if now - self.last_ping + TICK > config.repl_ping_replica_period || self.replicas.is_empty() {
            self.last_ping = now;
            self.send(stream, PING);
        }
    }

    /// Whether a replica may yet come back for it.
    pub fn needs_backlog(&self, config: &Config, now: Instant) -> bool {
        config.repl_backlog_ttl.is_zero() || now - self.last_followed <= config.repl_backlog_ttl
    }
}

/// The end of the stream.
impl Primary {
    /// Adds a message that writes nothing, if it may, and returns where it starts.
    fn send(&mut self, stream: &impl StreamEnd, message: &[u8]) -> Option<u64> {
        if !self.leads || self.replicas.is_empty() || stream.end() < self.promised {
            return None;
        }
        let end = stream.add(message);
        let start = end - message.len() as u64;
        self.note_quiet(start..end);
        Some(start)
    }

    /// Makes sure that a request for ACKs follows `offset`.
    pub fn ask_for_acks(&mut self, stream: &impl StreamEnd, offset: u64) {
        if self.asked_at.is_none_or(|asked_at| asked_at < offset) {
            self.asked_at = self.send(stream, GETACK);
        }
    }

    /// In cluster mode, tells the replicas who the members are, if that has changed.
    pub fn announce_members(&mut self, stream: &impl StreamEnd, config: &Config, node_id: &str) {
        let Some(replica) = self.replicas.first().filter(|_| config.cluster_enabled && self.leads) else { return };
        let message = ShardMember::announce(&self.members(ShardMember::myself(
            config,
            node_id,
            replica.profile.reached_at.clone(),
            0,
        )));
        if message != self.announced && self.send(stream, &message).is_some() {
            self.announced = message;
        }
    }

    /// Adds nothing to the stream until it has reached `offset`.
    pub fn promise(&mut self, offset: u64) {
        self.promised = offset;
    }

    pub fn note_quiet(&mut self, stretch: Range<u64>) {
        let start = if self.quiet.end == stretch.start { self.quiet.start } else { stretch.start };
        self.quiet = start..stretch.end;
    }

    /// Where the last write up to `offset` ends.
    pub fn last_write(&self, offset: u64) -> u64 {
        if (self.quiet.start..=self.quiet.end).contains(&offset) { self.quiet.start } else { offset }
    }
}
