//! Both ends of replication: following a primary, feeding replicas, and changing between the two roles.
//!
//! The role, the history and the data change together, in an exclusive turn and under [`Replication::state`].
//! Heartbeats need only the latter, so they go on while a script holds the keyspace. Locks are taken in the order
//! keyspace, state, commit, backlog.

mod attach;
mod cluster;
mod failover;
mod feed;
mod follow;
mod full_sync;
mod info;
mod load;
mod outflow;
mod replica;
mod role;
mod tokens;
mod wait;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::cluster::FAMILY as CLUSTER;
pub use self::replica::Introduction;
use self::replica::Replica;
pub use self::role::start;
pub use self::wait::wait_for_replicas;
use super::{Server, ServerFn};
use crate::commands::{Command, Encoded, Family, Group, Targets};
use crate::config::Config;
use crate::engine::{Conditions, Engine};
use crate::replication::{Backlog, History, ReplicationId};

pub const FAMILY: Family<ServerFn> = Family {
    group: Group::Server,
    commands: &[
        attach::REPLCONF,
        attach::PSYNC,
        attach::SYNC,
        role::REPLICAOF,
        role::SLAVEOF,
        info::ROLE,
        failover::FAILOVER,
    ],
};

pub const WAITS: Family<ServerFn> =
    Family { group: Group::Connection, commands: &[wait::WAIT, wait::WAITAOF, tokens::REPLTOKEN, tokens::WAITTOKEN] };

const fn command(name: &'static str, handler: ServerFn) -> Command<ServerFn> {
    Command::new(name, handler)
}

/// What our own replicas announce. They can load any library, and get a preface.
const CAPABILITY: &str = "moonwake";
const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";
const GETACK: &[u8] = b"*3\r\n$8\r\nREPLCONF\r\n$6\r\nGETACK\r\n$1\r\n*\r\n";
const TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Replication {
    pub backlog: Arc<Backlog>,
    pub stats: Stats,
    state: Mutex<State>,
    /// The stream has grown, or the history has changed.
    progress: Notify,
    /// A replica has come, gone or acknowledged, or the role has changed.
    acks: Notify,
}

#[derive(Default)]
pub struct Stats {
    pub full_syncs: AtomicU64,
    pub partial_syncs: AtomicU64,
    pub refused_partial_syncs: AtomicU64,
    /// The snapshots that the full syncs shared.
    pub snapshots: AtomicU64,
}

struct State {
    history: History,
    /// The id of the latest full sync taken. As in Redis, older ids cannot be resumed from here.
    synced_as: Option<ReplicationId>,
    /// The primary that this server follows.
    upstream: Option<follow::Upstream>,
    replicas: Vec<Arc<Replica>>,
    full_syncs: full_sync::Queue,
    failover: Option<failover::Failover>,
    tail: Tail,
    extensions: attach::Extensions,
    apply_errors: u64,
    /// The latest list of members that was put in the stream.
    announced: Vec<u8>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            history: History::new(ReplicationId::random()),
            synced_as: None,
            upstream: None,
            replicas: Vec::new(),
            full_syncs: full_sync::Queue::default(),
            failover: None,
            tail: Tail::default(),
            extensions: attach::Extensions::default(),
            apply_errors: 0,
            announced: Vec::new(),
        }
    }
}

/// What is known of the end of the stream.
#[derive(Default)]
struct Tail {
    /// The latest stretch with no write in it.
    quiet: Range<u64>,
    /// A token names this offset inside a transaction that is still open, so nothing may be put ahead of that.
    promised: u64,
    /// Where the latest request for ACKs starts.
    asked_at: Option<u64>,
}

impl Tail {
    fn note_quiet(&mut self, stretch: Range<u64>) {
        let start = if self.quiet.end == stretch.start { self.quiet.start } else { stretch.start };
        self.quiet = start..stretch.end;
    }

    /// Where the last write up to `offset` ends.
    fn last_write(&self, offset: u64) -> u64 {
        if (self.quiet.start..=self.quiet.end).contains(&offset) { self.quiet.start } else { offset }
    }
}

impl Replication {
    /// Passes effects that the log has taken on to the replicas. They end at `offset`.
    #[inline]
    pub fn forward(&self, engine: &Engine, effects: &Encoded, offset: u64) {
        let mut end = offset - effects.for_target(Targets::REPLICAS).map(|run| run.len() as u64).sum::<u64>();
        for run in effects.for_target(Targets::REPLICAS).filter(|run| !run.is_empty()) {
            end += run.len() as u64;
            engine.status.uncounted_bytes.store(self.backlog.append(run, end), Relaxed);
        }
        self.progress.notify_waiters();
    }

    pub fn primary_address(&self) -> Option<String> {
        self.state.lock().primary_address()
    }

    pub fn keep_backlog(&self, config: &Config) {
        self.backlog.keep(config.repl_backlog_size as u64);
    }

    /// Follows a change of the settings.
    pub fn configured(&self, engine: &Engine) {
        if self.backlog.kept().is_some() {
            self.keep_backlog(&engine.config());
        }
        self.state.lock().judge_replicas(engine);
    }
}

impl State {
    /// Adds a message that writes nothing to a primary's stream, and returns where it starts. Flush afterwards.
    fn send_control(&mut self, engine: &Engine, message: &[u8]) -> Option<u64> {
        if self.upstream.is_some() || self.replicas.is_empty() || engine.outbox.offset() < self.tail.promised {
            return None;
        }
        let end = engine.outbox.append(&mut Encoded { bytes: message.to_vec(), ..Encoded::default() });
        let start = end - message.len() as u64;
        self.tail.note_quiet(start..end);
        Some(start)
    }

    /// Makes sure that a request for ACKs follows `offset`. Flush afterwards.
    fn ask_for_acks(&mut self, engine: &Engine, offset: u64) {
        if self.tail.asked_at.is_none_or(|asked_at| asked_at < offset) {
            self.tail.asked_at = self.send_control(engine, GETACK);
        }
    }

    fn healthy_replicas(&self, config: &Config) -> usize {
        self.replicas.iter().filter(|replica| replica.progress.lock().is_healthy(config.min_replicas_max_lag)).count()
    }

    fn judge_replicas(&self, engine: &Engine) {
        let config = engine.config();
        let is_checked = self.upstream.is_none() && !config.min_replicas_max_lag.is_zero();
        let too_few = is_checked && self.healthy_replicas(&config) < config.min_replicas_to_write;
        engine.status.set(Conditions::TOO_FEW_REPLICAS, too_few);
    }
}

/// Sends heartbeats, watches the replicas' health, and frees a backlog that nobody has come back for.
async fn keep_time(server: Arc<Server>) {
    let Server { engine, replication, .. } = &*server;
    let (mut last_ping, mut last_followed) = (Instant::now(), Instant::now());
    loop {
        tokio::time::sleep(TICK).await;
        let (config, now) = (engine.config(), Instant::now());
        let has_sent = {
            let mut state = replication.state.lock();
            state.judge_replicas(engine);
            if state.upstream.is_some() || !state.replicas.is_empty() {
                last_followed = now;
            } else if !config.repl_backlog_ttl.is_zero() && now - last_followed > config.repl_backlog_ttl {
                replication.backlog.release();
                engine.status.uncounted_bytes.store(0, Relaxed);
            }
            // A little early, so that a `repl-timeout` just above the period is not missed by a tick.
            let is_due = now - last_ping + TICK > config.repl_ping_replica_period;
            if is_due || state.replicas.is_empty() {
                last_ping = now;
            }
            (is_due && state.send_control(engine, PING).is_some())
                | state.announce_members(engine, &server.admin.run_id)
        };
        if has_sent {
            server.settle().await;
        }
    }
}

/// Checks now, and again at each change, until there is a result.
async fn until<T>(changes: &Notify, mut check: impl FnMut() -> Option<T>) -> T {
    loop {
        let changed = changes.notified();
        if let Some(result) = check() {
            return result;
        }
        changed.await;
    }
}
