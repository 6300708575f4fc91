//! A replica as its primary knows it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::State;
use crate::config::Address;
use crate::engine::{Client, Signals};
use crate::rdb::Dialect;
use crate::server::Server;

/// What a connection has said of itself with `REPLCONF`.
#[derive(Clone, Default)]
pub struct Introduction {
    pub(super) host: Option<String>,
    pub(super) port: Option<u16>,
    pub(super) node_id: Option<String>,
    pub(super) is_moonwake: bool,
    pub(super) is_valkey: bool,
    /// It can take a snapshot whose length is not known beforehand.
    pub(super) takes_marked_snapshot: bool,
    pub(super) takes_new_id: bool,
    /// A backup tool, which wants no stream.
    pub(super) snapshot_only: bool,
    pub(super) libraries_only: bool,
}

impl Introduction {
    /// Whether this is a Redis or Valkey server. Tools that only watch the stream announce no port.
    pub(super) fn is_stock(&self) -> bool {
        self.port.is_some() && !self.is_moonwake && !self.snapshot_only
    }

    pub(super) fn dialect(&self) -> Dialect {
        if self.is_valkey && !self.is_moonwake { Dialect::Valkey } else { Dialect::Redis }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    AwaitingSnapshot,
    ReceivingSnapshot,
    Online,
}

pub struct Progress {
    pub phase: Phase,
    pub applied: Option<u64>,
    pub durable: Option<u64>,
    pub last_heard: Instant,
}

impl Progress {
    pub fn lag_seconds(&self) -> u64 {
        self.last_heard.elapsed().as_secs()
    }

    pub fn is_healthy(&self, max_lag: Duration) -> bool {
        self.phase == Phase::Online && self.lag_seconds() <= max_lag.as_secs()
    }
}

pub struct Replica {
    pub client: Arc<Client>,
    pub address: Address,
    pub introduction: Introduction,
    /// It came by `PSYNC`. After a plain `SYNC` there are no offsets and no ACKs.
    pub acknowledges: bool,
    pub progress: Mutex<Progress>,
    pub first_ack: Notify,
}

impl Replica {
    pub fn has_applied(&self, offset: u64) -> bool {
        self.progress.lock().applied.is_some_and(|applied| applied >= offset)
    }

    pub fn is_online(&self) -> bool {
        self.progress.lock().phase == Phase::Online
    }

    pub fn enter(&self, phase: Phase) {
        let mut progress = self.progress.lock();
        (progress.phase, progress.last_heard) = (phase, Instant::now());
    }

    pub fn disconnect(&self) {
        self.client.signal(Signals::KILL);
    }
}

/// Keeps a replica listed for as long as it lives.
pub struct Attachment {
    pub server: Arc<Server>,
    pub replica: Arc<Replica>,
}

impl Attachment {
    pub fn new(server: Arc<Server>, replica: Replica) -> Self {
        let attachment = Self { server, replica: Arc::new(replica) };
        attachment.update(|state| state.replicas.push(attachment.replica.clone()));
        attachment
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let Server { engine, replication, .. } = &*self.server;
        let mut state = replication.state.lock();
        change(&mut state);
        let stock = state.replicas.iter().filter(|replica| replica.introduction.is_stock());
        engine.scripts.stock_replicas.store(stock.count(), Relaxed);
        state.judge_replicas(engine);
        replication.acks.notify_waiters();
    }

    pub fn go_online(&self) {
        self.update(|state| {
            self.replica.enter(Phase::Online);
            // It may have missed the latest announcement, even if the members are the same as then.
            state.announced.clear();
        });
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.update(|state| state.replicas.retain(|replica| !Arc::ptr_eq(replica, &self.replica)));
    }
}
