//! Transactions: take the lock, freeze the clock, pass the gate, run, then commit or undo.
//!
//! A plain command, `EXEC`, a script and a replicated batch are all transactions. The engine has no sockets or files:
//! effects leave through the [`Outbox`], and messages through each [`Client`]'s mailbox.

mod blocking;
mod clients;
mod clock;
mod commands;
mod dispatch;
mod editions;
mod exclusive;
mod gate;
pub mod handover;
mod invalidation;
mod lock;
mod observe;
mod prefetch;
mod pubsub;
mod relay;
mod replay;
pub mod routing;
mod savepoint;
mod scripts;
mod state;
mod stats;
mod status;
mod table;
mod transaction;
mod turn;
pub mod upkeep;
mod withheld;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::watch;

pub use blocking::{Blocked, Waiting, unblock_writers};
pub use clients::{Client, Clients, CountedAs, Details, Flow, Replies, Role, Session, Signals, Traffic};
pub use clock::unix_millis;
pub use commands::basics::check_client_name;
pub use commands::read_only::CLUSTER_DISABLED;
pub use editions::Editions;
pub use exclusive::Exclusive;
pub use gate::{Pause, PauseCause, SlotUse};
pub use invalidation::Invalidation;
pub use observe::hot_keys;
pub use prefetch::{prefetch, prefetch_by_slot};
pub use pubsub::{Channels, Subscription};
pub use relay::{Bundle, MAX_RELAY_BYTES, Relay, Spread, deliver_relayed};
pub use replay::{ReplayError, replay};
pub use routing::Routing;
pub use savepoint::Savepoint;
pub use scripts::{Catalogue, LibraryChange, Offline, Scripts, adopt_libraries, swap_digest};
use state::Worker;
pub use state::{State, tracking};
pub use stats::{CommandStats, Stats};
pub use status::{Conditions, Status};
pub use table::{CommandTable, Entry};
pub use transaction::{Caller, Frontend, Next, Transaction};
pub use turn::{ExclusiveTurn, Turn};

use crate::acl::{Catalog, DenialLog, Users};
use crate::commands::{Family, Spec, Topic};
use crate::config::Config;
use crate::effects::Outbox;
use crate::protocol::{Args, Outcome, Reply};

/// A command that needs more than the data: the session, the subscriptions or the scripts.
pub type EngineFn = fn(&mut Transaction, Args, &mut dyn Reply) -> Outcome;

const FAMILIES: &[Family<EngineFn>] = &[
    // One line for each family.
    commands::basics::CONNECTION,
    commands::basics::SERVER,
    commands::multi::FAMILY,
    commands::read_only::FAMILY,
    commands::pubsub::FAMILY,
    handover::FAMILY,
    invalidation::FAMILY,
    scripts::CALLS,
    scripts::FUNCTION,
    scripts::SCRIPT,
    scripts::OVERSIGHT,
];

/// Further slow readers keep their seats, and so hold up replication until they end or are killed.
const MAX_DETACHED_READERS: usize = 16;

pub struct Engine {
    pub table: CommandTable,
    pub clients: Clients,
    pub invalidation: Invalidation,
    pub outbox: Outbox,
    pub editions: Editions,
    pub relay: Relay,
    pub status: Status,
    pub scripts: Scripts,
    pub users: Users,
    pub denials: Mutex<DenialLog>,
    pub monitors: observe::Monitors,
    pub hot_keys: hot_keys::HotKeys,
    pub slow_calls: Mutex<observe::SlowCalls>,
    /// Is told when the holding or the routes have changed.
    pub slot_changes: watch::Sender<()>,
    pauses: gate::Pauses,
    /// By [`Worker::index`].
    stats: Box<[crossbeam_utils::CachePadded<Stats>]>,
    config: watch::Sender<Arc<Config>>,
    lock: lock::Lock<State, turn::Seated>,
    bystander: tokio::sync::Mutex<Worker>,
    /// They take the seats of readers that detach.
    spare_workers: Mutex<Vec<turn::Seated>>,
    leftovers: clients::Leftovers,
}

impl Engine {
    /// `frontend_commands` are run through [`Frontend::run`], by their position in this sequence.
    pub fn new(config: Config, frontend_commands: impl Iterator<Item = (Topic, Spec)>) -> Self {
        let (table, workers, config) =
            (CommandTable::new(frontend_commands), config.worker_threads(), Arc::new(config));
        let timer = quanta::Clock::new();
        let worker = |index| Worker::new(index, config.clone(), timer.clone());
        let seated = |index| Some(Box::new(worker(index)));
        let spares = workers + 1..workers + 1 + MAX_DETACHED_READERS;
        Self {
            clients: Clients::default(),
            invalidation: Invalidation::default(),
            outbox: Outbox::default(),
            editions: Editions::default(),
            relay: Relay::default(),
            status: Status::default(),
            scripts: Scripts::default(),
            users: Users::new(Catalog::new(table.entries().iter().map(|entry| (&entry.spec, entry.group)))),
            denials: Mutex::default(),
            monitors: observe::Monitors::default(),
            hot_keys: hot_keys::HotKeys::default(),
            slow_calls: Mutex::default(),
            slot_changes: watch::Sender::default(),
            pauses: gate::Pauses::default(),
            stats: (0..=spares.end).map(|_| Stats::new(table.entries().len()).into()).collect(),
            lock: lock::Lock::new(State::new(config.clone()), (0..workers).map(seated)),
            bystander: worker(workers).into(),
            spare_workers: Mutex::new(spares.map(seated).collect()),
            leftovers: clients::Leftovers::default(),
            config: watch::Sender::new(config),
            table,
        }
    }

    /// The settings, for code that holds no turn.
    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    pub fn config_changes(&self) -> watch::Receiver<Arc<Config>> {
        self.config.subscribe()
    }

    /// Each worker's counters. They can be read at any time.
    pub fn stats(&self) -> impl Iterator<Item = &Stats> + Clone {
        self.stats[..self.unobserved_index()].iter().map(|stats| &**stats).filter(|stats| stats.is_used.load(Relaxed))
    }

    /// Of counters that nobody reads.
    fn unobserved_index(&self) -> usize {
        self.stats.len() - 1
    }

    #[inline]
    fn stats_of(&self, worker: &Worker) -> &Stats {
        &self.stats[worker.index]
    }
}
