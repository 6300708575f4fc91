//! Both ends of replication: following a primary, feeding replicas, and changing between the two roles.
//!
//! An offset counts stream bytes from the start of a history, so offset 100 lies between bytes 100 and 101.
//!
//! The role, the history and the data change together, in an exclusive turn and under [`Replication::standing`].
//! Heartbeats need only the latter, so they go on while a script holds the keyspace.

mod backlog;
mod failover;
mod feed;
mod follow;
mod history;
mod info;
mod preface;
mod primary;
mod role;
mod role_file;
mod switchover;
mod waits;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, watch};

use self::backlog::Backlog;
pub use self::backlog::BacklogReader;
pub use self::failover::{Failover, OperatorRequest, ShardStatus};
pub use self::feed::SyncRequest;
pub use self::history::{History, ReplicationId, Token, Verdict};
pub use self::primary::{Introduction, Profile, Replica, Resyncs};
use self::primary::{Primary, StreamEnd};
pub use self::switchover::SwitchoverPlan;
use crate::cluster::{ShardMember, Transport};
use crate::config::{Address, Config};
use crate::effects::{Encoded, Outbox, StockServers, Targets};
use crate::engine::{Conditions, Engine};
use crate::persistence::Persistence;

const TICK: Duration = Duration::from_millis(100);

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Duplex for S {}

pub type Dialing = BoxFuture<'static, io::Result<Box<dyn Duplex>>>;

/// What the process around replication supplies.
pub struct Surroundings {
    pub node_id: String,
    /// Where a primary's stream is applied.
    pub applier: tokio::runtime::Handle,
    /// Connects to a primary.
    pub dial: fn(Address, Arc<Config>) -> Dialing,
    /// Is told whether the server is a replica.
    pub show_role: fn(bool),
}

pub struct Replication {
    engine: Arc<Engine>,
    persistence: Arc<Persistence>,
    surroundings: Surroundings,
    /// With a coordinator, which then decides the role.
    pub failover: Option<Failover>,
    pub backlog: Arc<Backlog>,
    standing: Mutex<Standing>,
    /// Those that get this server's stream, directly or down a chain.
    stock_replicas: watch::Sender<StockServers>,
    /// The stream has grown, or the history has changed.
    progress: Notify,
    /// A replica has come, gone or acknowledged, or the role has changed.
    acks: Notify,
}

/// Where this server stands among the others.
struct Standing {
    history: History,
    /// The history that the latest full sync replaced.
    replaced: Option<History>,
    /// The primary that this server follows.
    upstream: Option<follow::Upstream>,
    primary: Primary,
    snapshots: feed::Snapshots,
    switchover: Option<switchover::Switchover>,
    role_file: role_file::RoleFile,
    apply_errors: u64,
}

impl Replication {
    pub fn new(
        engine: Arc<Engine>,
        persistence: Arc<Persistence>,
        surroundings: Surroundings,
        failover: Option<Failover>,
    ) -> Self {
        let standing = Standing {
            history: History::new(ReplicationId::random()),
            replaced: None,
            // Nobody may take it for the primary while it loads.
            upstream: failover.is_some().then(|| follow::Upstream::nobody(false)),
            primary: Primary::new(Instant::now()),
            snapshots: feed::Snapshots::default(),
            switchover: None,
            role_file: role_file::RoleFile::default(),
            apply_errors: 0,
        };
        let replication = Self {
            backlog: Arc::default(),
            standing: Mutex::new(standing),
            stock_replicas: watch::Sender::default(),
            progress: Notify::new(),
            acks: Notify::new(),
            engine,
            persistence,
            surroundings,
            failover,
        };
        // Recovery refills it from the log.
        replication.keep_backlog();
        replication
    }

    /// Passes effects that the log has taken on to the replicas. They end at `offset`.
    #[inline]
    pub fn forward(&self, effects: &Encoded, offset: u64) {
        let mut end = offset - effects.for_target(Targets::REPLICAS).map(|run| run.len() as u64).sum::<u64>();
        for run in effects.for_target(Targets::REPLICAS).filter(|run| !run.is_empty()) {
            end += run.len() as u64;
            self.backlog.append(run, end);
        }
        self.progress.notify_waiters();
    }

    /// Follows a change of the settings.
    pub fn configured(&self) {
        if self.backlog.kept().is_some() {
            self.keep_backlog();
        }
        self.publish(&self.standing.lock());
    }

    /// The shard, with its primary first. `reached_at` is the address that the asker reached this server by.
    pub fn members(&self, reached_at: Option<String>) -> Vec<ShardMember> {
        let (config, offset) = (self.engine.config(), self.engine.outbox.offset());
        let standing = self.standing.lock();
        let mut members = standing.upstream.as_ref().map_or_else(Vec::new, |upstream| upstream.members(offset));
        for member in
            standing.primary.members(ShardMember::myself(&config, &self.surroundings.node_id, reached_at, offset))
        {
            if !members.iter().any(|known| known.id == member.id) {
                members.push(member);
            }
        }
        members
    }

    /// Where a replica sends the cluster clients that it does not serve.
    pub fn primary_address(&self, transport: Transport) -> Option<String> {
        let ShardMember { host, ports, .. } = self.standing.lock().upstream.as_ref()?.members(0).swap_remove(0);
        Some(format!("{host}:{}", ports.by(transport)))
    }

    fn keep_backlog(&self) {
        self.backlog.keep(self.engine.config().repl_backlog_size as u64);
    }

    /// Tells the engine, and whoever waits, what the replicas now are.
    fn publish(&self, Standing { primary, .. }: &Standing) {
        let attached: StockServers = primary.replicas().iter().filter_map(|replica| replica.profile.stock()).collect();
        self.engine.scripts.stock_replicas.store(attached.bits(), Relaxed);
        let all = primary.stock_replicas();
        self.stock_replicas.send_if_modified(|known| std::mem::replace(known, all) != all);
        let too_few = primary.has_too_few(&self.engine.config(), Instant::now());
        self.engine.status.set(Conditions::TOO_FEW_REPLICAS, too_few);
        self.acks.notify_waiters();
    }

    /// Gives [`Primary`] the time, and does what it finds due.
    async fn keep_time(self: Arc<Self>) {
        let outbox = &self.engine.outbox;
        loop {
            tokio::time::sleep(TICK).await;
            let (config, now, position) = (self.engine.config(), Instant::now(), outbox.position());
            {
                let standing = &mut *self.standing.lock();
                standing.primary.tick(outbox, &config, now);
                standing.primary.announce_members(outbox, &config, &self.surroundings.node_id);
                if !standing.primary.needs_backlog(&config, now) {
                    self.backlog.release();
                }
                if standing.primary.end_gathering(&config, now) {
                    tokio::spawn(self.clone().serve_gathered());
                }
                self.publish(standing);
            }
            if outbox.position() != position {
                self.persistence.commit.settle().await;
            }
        }
    }
}

impl StreamEnd for Outbox {
    fn end(&self) -> u64 {
        self.offset()
    }

    fn add(&self, message: &[u8]) -> u64 {
        self.append(&mut Encoded { bytes: message.to_vec(), ..Encoded::default() })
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
