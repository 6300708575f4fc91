//! A replica as its primary knows it.

use std::time::{Duration, Instant};

use tokio_util::sync::{CancellationToken, DropGuard};

use crate::cluster::{Ports, ShardMember};
use crate::config::Address;
use crate::effects::StockServers;
use crate::rdb::Dialect;

/// Replicas acknowledge once a second, so this takes two ACKs in a row that show no progress.
const STALL: Duration = Duration::from_millis(1500);

/// What our own replicas announce. They can load any library, and get a preface.
const MOONWAKE: &str = "moonwake";
/// Those that take notes as well.
const NOTES: &str = "moonwake-notes";
const NODE_ID: &str = "node-";
const PORTS: &str = "ports-";

/// What a connection has said of itself with `REPLCONF`.
#[derive(Clone, Default)]
pub struct Introduction {
    pub host: Option<String>,
    pub port: Option<u16>,
    /// A backup tool, which wants no stream.
    pub snapshot_only: bool,
    pub libraries_only: bool,
    pub(in crate::replication) is_moonwake: bool,
    pub(in crate::replication) takes_notes: bool,
    /// It can take a snapshot whose length is not known beforehand.
    pub(in crate::replication) takes_marked_snapshot: bool,
    pub(in crate::replication) takes_new_id: bool,
    /// The least that it is, should it be a stock server.
    version: Option<StockServers>,
    pub(super) node_id: Option<String>,
    ports: Option<Ports>,
}

impl Introduction {
    /// What this server announces to its own primary.
    pub(in crate::replication) fn capabilities(node_id: &str, ports: Ports) -> Vec<String> {
        let ports = serde_json::to_string(&ports).unwrap_or_default();
        vec![MOONWAKE.into(), NOTES.into(), format!("{NODE_ID}{node_id}"), format!("{PORTS}{ports}")]
    }

    pub fn add_capability(&mut self, name: &[u8]) {
        let name = String::from_utf8_lossy(name).to_ascii_lowercase();
        match &*name {
            "eof" => self.takes_marked_snapshot = true,
            "psync2" => self.takes_new_id = true,
            // Redis does not say its version, but this came with 8.0.
            "rdb-channel-repl" => self.version = Some(StockServers::REDIS_8),
            MOONWAKE => self.is_moonwake = true,
            NOTES => self.takes_notes = true,
            _ => {}
        }
        if let Some(id) = name.strip_prefix(NODE_ID) {
            self.node_id = hex::decode(id).ok().filter(|id| id.len() == 20).map(hex::encode);
        } else if let Some(ports) = name.strip_prefix(PORTS) {
            self.ports = serde_json::from_str(ports).ok();
        }
    }

    /// Only Valkey sends its version.
    pub fn set_version(&mut self, version: &[u8]) {
        let mut numbers = version.split(|byte| *byte == b'.').map_while(crate::text::parse_integer);
        self.version = Some(match (numbers.next(), numbers.next()) {
            (Some(9), Some(1..)) | (Some(10..), _) => StockServers::VALKEY_9_1,
            (Some(9), _) => StockServers::VALKEY_9,
            _ => StockServers::VALKEY_8,
        });
    }
}

/// What does not change while a replica is attached.
#[derive(Clone)]
pub struct Profile {
    pub address: Address,
    /// The host that it reached this server by.
    pub reached_at: Option<String>,
    pub introduction: Introduction,
    /// It came by `PSYNC`. After a plain `SYNC` there are no offsets and no ACKs.
    pub acknowledges: bool,
}

impl Profile {
    /// Which Redis or Valkey server it is, if any. Tools that only watch the stream announce no port.
    pub fn stock(&self) -> Option<StockServers> {
        let Introduction { port, is_moonwake, snapshot_only, version, .. } = self.introduction;
        (port.is_some() && !is_moonwake && !snapshot_only).then(|| version.unwrap_or(StockServers::REDIS_7))
    }

    /// The form in which it takes the deadlines of hash fields.
    pub fn dialect(&self) -> Dialect {
        match self.introduction.version.filter(|_| !self.introduction.is_moonwake) {
            Some(StockServers::VALKEY_8) => Dialect::Common,
            Some(StockServers::VALKEY_9 | StockServers::VALKEY_9_1) => Dialect::Valkey,
            _ => Dialect::Redis,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(pub(super) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It waits for other replicas to share a snapshot with.
    Gathering,
    AwaitingSnapshot,
    ReceivingSnapshot,
    Online,
}

/// What a replica sends on its link. While it loads a snapshot, that is nothing but a sign of life.
#[derive(Clone, Copy, Default)]
pub struct Feedback {
    pub applied: Option<u64>,
    pub durable: Option<u64>,
    pub feeds: Option<StockServers>,
}

/// Dropping it ends the link.
pub struct Replica {
    pub profile: Profile,
    pub phase: Phase,
    /// How far it has applied the stream, and written it to its log.
    pub applied: Option<u64>,
    /// How far its log is fsynced.
    pub durable: Option<u64>,
    /// The stock servers that follow it.
    pub(super) feeds: StockServers,
    pub(super) link: LinkId,
    /// Where the stream ended at its latest ACK.
    owed: u64,
    last_heard: Instant,
    last_progress: Instant,
    _link_end: DropGuard,
}

impl Replica {
    pub(super) fn new(link: LinkId, profile: Profile, dropped: CancellationToken, now: Instant) -> Self {
        Self {
            phase: Phase::AwaitingSnapshot,
            applied: None,
            durable: None,
            feeds: StockServers::empty(),
            owed: 0,
            last_heard: now,
            last_progress: now,
            _link_end: dropped.drop_guard(),
            profile,
            link,
        }
    }

    pub(super) fn enter(&mut self, phase: Phase, now: Instant) {
        (self.phase, self.last_heard, self.last_progress) = (phase, now, now);
    }

    /// `end` is how much of the stream there is to send.
    pub fn hear(&mut self, feedback: Feedback, end: u64, now: Instant) {
        self.last_heard = now;
        if feedback.applied > self.applied || feedback.applied >= Some(self.owed) {
            self.last_progress = now;
        }
        self.owed = feedback.applied.map_or(self.owed, |_| end);
        (self.applied, self.durable) = (self.applied.max(feedback.applied), self.durable.max(feedback.durable));
        self.feeds = feedback.feeds.unwrap_or(self.feeds);
    }

    pub fn has_applied(&self, offset: u64) -> bool {
        self.applied >= Some(offset)
    }

    pub fn is_online(&self) -> bool {
        self.phase == Phase::Online
    }

    /// It answers, but applies nothing of what waits for it, or is still loading its snapshot.
    pub fn is_stalled(&self) -> bool {
        self.last_heard - self.last_progress > STALL
    }

    /// Since it last showed that it has everything, or is getting there.
    pub fn lag_seconds(&self, now: Instant) -> u64 {
        (now - self.last_progress).as_secs()
    }

    pub(super) fn is_silent(&self, patience: Duration, now: Instant) -> bool {
        self.profile.acknowledges && self.is_online() && now - self.last_heard > patience
    }

    pub(super) fn as_member(&self) -> Option<ShardMember> {
        let Introduction { port, node_id, ports, .. } = &self.profile.introduction;
        let guess = port
            .filter(|_| self.is_online())
            .map(|_| ShardMember::at(&self.profile.address, self.applied.unwrap_or(0)))?;
        Some(ShardMember { id: node_id.clone().unwrap_or(guess.id), ports: ports.unwrap_or(guess.ports), ..guess })
    }
}
