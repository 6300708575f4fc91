//! Cluster mode: the `CLUSTER` commands, and with a coordinator, the shard's part in the slot map and in moves.
//!
//! The decisions are in [`crate::cluster`], and the writes of a move in [`crate::engine::handover`]. Here is their I/O.

mod keys;
mod link;
mod moves;
mod source;
mod steward;
mod switch;
mod tail;
mod target;
mod topology;

use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

pub use self::link::ShardLink;
use super::{Peer, Server, ServerFn};
use crate::cluster::coordinator::Coordinator;
use crate::cluster::etcd::{self, Condition, EtcdWrite};
use crate::cluster::{Holding, SlotMap, SlotSet, Transport};
use crate::commands::Arity::Exactly;
use crate::commands::{Command, Family, Flags};
use crate::config::Config;
use crate::engine::{CLUSTER_DISABLED, Conditions, State, Transaction, handover};
use crate::protocol::{Error, Outcome};

pub const TOPOLOGY: Family<ServerFn> = topology::FAMILY;
pub const KEYS: Family<ServerFn> = keys::FAMILY;
pub const MOVES: Family<ServerFn> = moves::FAMILY;
pub const HANDOVER: Family<ServerFn> = target::FAMILY;

const MOVING: Error = Error::fixed("MOVING This shard is taking part in another move");

/// What a server with a coordinator keeps in cluster mode.
pub struct Sharding {
    coordinator: Coordinator,
    /// This server's.
    shard: String,
    /// From `shard-slots`.
    wanted: Option<SlotSet>,
    /// Where moves are driven.
    runtime: Handle,
    news: watch::Sender<MapNews>,
    /// The latest move that this server has been the source of.
    outgoing: Mutex<moves::MoveProgress>,
    /// Why the shard cannot join the cluster or settle a move.
    trouble: Mutex<Option<String>>,
    /// For tests: the step at which a move from here waits.
    pause_at: watch::Sender<Vec<u8>>,
}

/// What is known of the slot map without asking etcd.
#[derive(Clone, Default)]
struct MapNews {
    /// The latest that etcd has had, even if it has none now.
    map: Option<Arc<SlotMap>>,
    is_in_etcd: bool,
}

/// The slot map as it was read, to be replaced only if it is still so.
struct StoredMap {
    bytes: Option<Vec<u8>>,
    map: Option<SlotMap>,
}

impl Sharding {
    pub fn new(config: &Config, coordinator: Option<&Coordinator>) -> anyhow::Result<Option<Arc<Self>>> {
        let wanted = config.shard_slots.as_ref().map(|text| String::from_utf8_lossy(text).parse());
        let wanted = wanted.transpose().context("'shard-slots' is wrong")?;
        Ok(coordinator.filter(|_| config.has_shards()).map(|coordinator| {
            let (news, outgoing, trouble, pause_at) = Default::default();
            let (coordinator, shard, runtime) = (coordinator.clone(), config.shard.clone(), Handle::current());
            Arc::new(Self { coordinator, shard, wanted, runtime, news, outgoing, trouble, pause_at })
        }))
    }

    /// Waits while `DEBUG PAUSE-MOVE` names this step.
    async fn pass(&self, step: &str) {
        if *self.pause_at.borrow() == step.as_bytes() {
            tracing::info!("The move is paused at {step}");
            drop(self.pause_at.subscribe().wait_for(|named| named != step.as_bytes()).await);
        }
    }

    fn map_key(&self) -> String {
        self.coordinator.key("slots")
    }

    async fn read_map(&self) -> anyhow::Result<StoredMap> {
        let bytes = self.coordinator.etcd.get(&self.map_key()).await?.map(|entry| entry.value);
        let map = bytes.as_deref().map(SlotMap::decode).transpose().context("cannot read the slot map")?;
        Ok(StoredMap { bytes, map })
    }

    /// Returns false if the map is no longer `old`.
    async fn swap_map(&self, old: &StoredMap, new: &SlotMap) -> etcd::Result<bool> {
        let (key, value) = (self.map_key(), new.encode());
        let (unchanged, put) = (Condition::unchanged(&key, old.bytes.as_deref()), EtcdWrite::Put(&key, &value));
        let is_swapped = self.coordinator.etcd.transact(&[unchanged], &[put]).await?.is_some();
        if is_swapped {
            self.learn(new.clone());
        }
        Ok(is_swapped)
    }

    /// Takes a map that etcd has had, in case the watch is slow to bring it.
    fn learn(&self, map: SlotMap) {
        self.news.send_if_modified(|news| {
            let is_newer = news.map.as_ref().is_some_and(|old| old.cluster == map.cluster && old.epoch < map.epoch);
            news.map = if is_newer { Some(map.into()) } else { news.map.take() };
            is_newer
        });
    }

    /// The data's holding, unless that is another shard's or another cluster's.
    fn holding_in<'s>(&self, state: &'s State) -> Result<&'s Arc<Holding>, Error> {
        let cluster = state.routing.map().map(|map| map.cluster);
        let own =
            state.store.holding().filter(|holding| holding.shard == self.shard && Some(holding.cluster) == cluster);
        own.ok_or_else(|| match &*self.trouble.lock() {
            Some(trouble) => Error::new(format!("ERR The shard {} has not joined the cluster: {trouble}", self.shard)),
            None => Error::new(format!("MOVING The shard {} is still joining the cluster", self.shard)),
        })
    }
}

/// The server, for a task that works on its slots.
#[derive(Clone)]
struct ShardServer {
    server: Arc<Server>,
    sharding: Arc<Sharding>,
}

/// A holding to record, and the slots whose keys go with that.
type Record = (Holding, SlotSet);

impl ShardServer {
    fn of(peer: &Peer, tx: &Transaction) -> Result<Self, Error> {
        require_cluster_mode(tx)?;
        let alone = Error::fixed("ERR This cluster has one shard: more of them need a coordinator");
        Ok(Self { server: peer.server.clone(), sharding: peer.server.sharding.clone().ok_or(alone)? })
    }

    fn is_primary(&self) -> bool {
        !self.server.engine.status.has(Conditions::REPLICA)
    }

    async fn holding(&self) -> Option<Arc<Holding>> {
        self.server.engine.exclusive().await.state_mut().store.holding().cloned()
    }

    /// Records what `decide` gives, in the same turn, and returns the offset after it. It is not yet confirmed.
    async fn record(&self, decide: impl FnOnce(&State) -> Result<Option<Record>, Error>) -> Result<u64, Error> {
        let engine = &self.server.engine;
        let mut turn = engine.exclusive_unless_paused().await;
        let mut sole = turn.begin();
        if let Some((holding, dropped)) = decide(sole.state)? {
            sole.check_writable()?;
            handover::record_holding(&mut sole, holding, &dropped);
        }
        let offset = sole.publish_effects();
        drop(turn);
        self.server.persistence.commit.flush();
        Ok(offset)
    }

    /// Changes the holding, if the move `id` is still at the stage that `change` expects.
    async fn advance(&self, id: &str, change: impl FnOnce(&Holding) -> Option<Holding>) -> Outcome {
        let decide = |state: &State| {
            let old = state.store.holding().filter(|it| it.transfer.as_ref().is_some_and(|transfer| transfer.id == id));
            Ok(old.and_then(|old| change(old).map(|new| (&old.slots - &new.slots, new))).map(|(gone, new)| (new, gone)))
        };
        self.record(decide).await.map(drop)
    }

    async fn until_confirmed(&self) -> Outcome {
        self.server.replication.until_confirmed().await
    }
}

/// Runs for ever, if this server is one of a cluster with a coordinator.
pub fn start(server: &Arc<Server>) {
    if let Some(sharding) = server.sharding.clone() {
        steward::start(ShardServer { server: server.clone(), sharding });
    }
}

const fn query(name: &'static str, handler: ServerFn) -> Command<ServerFn> {
    Command::new(name, handler).arity(Exactly(2)).flags(Flags::LOADING.union(Flags::STALE).union(Flags::SHARES))
}

fn require_cluster_mode(tx: &Transaction) -> Outcome {
    if tx.config().cluster_enabled { Ok(()) } else { Err(CLUSTER_DISABLED) }
}

/// A client is given the ports of the kind that it came by.
pub fn transport(peer: &Peer) -> Transport {
    Transport::of_port(peer.addresses.local.map(|local| local.port()), &peer.server.engine.config())
}

pub fn reached_at(peer: &Peer) -> Option<String> {
    peer.addresses.local.map(|local| local.ip().to_string())
}
