//! Transactions: take the lock, freeze the clock, pass the gate, run, then commit or undo.
//!
//! A plain command, `EXEC`, a script and a replicated batch are all transactions. The engine has no sockets or files:
//! effects leave through the [`Outbox`], and messages through each [`Client`]'s mailbox.

mod access;
mod basics;
mod blocking;
mod client;
mod client_details;
mod clock;
mod dispatch;
mod eviction;
mod gate;
mod local_writes;
mod lock;
mod multi;
mod observe;
mod outbox;
mod pause;
mod prefetch;
mod pubsub;
mod replay;
mod savepoint;
mod scripts;
mod session;
mod slots;
mod stats;
mod status;
mod table;
mod transaction;
mod turn;
mod upkeep;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

pub use basics::check_client_name;
pub use blocking::{Blocked, Waiting};
pub use client::{Client, Clients, Signals};
pub use client_details::{Details, Role};
pub use clock::unix_millis;
pub use outbox::{Outbox, Taken};
pub use pause::{Pause, PauseCause};
pub use pubsub::{Channels, Subscription};
pub use replay::ReplayError;
pub use savepoint::Savepoint;
pub use scripts::{Catalogue, Scripts};
pub use session::{Replies, Session};
pub use slots::CLUSTER_DISABLED;
pub use stats::{CommandStats, Counter, Stats};
pub use status::{Conditions, Status};
pub use table::{Entry, Table};
pub use transaction::{Access, Caller, Host, Transaction};
pub use turn::Turn;

use crate::acl::{Catalog, DenialLog, Users};
use crate::commands::{Effects, Family, Group, Notes, Spec};
use crate::config::{Config, MaxmemoryPolicy};
use crate::protocol::{Args, Outcome, Reply};
use crate::store::{EventClasses, Store, Tracking};

/// A command that needs more than the data: the session, the subscriptions or the scripts.
pub type EngineFn = fn(&mut Transaction, Args, &mut dyn Reply) -> Outcome;

const FAMILIES: &[Family<EngineFn>] = &[
    // One line for each family.
    basics::CONNECTION,
    basics::SERVER,
    multi::FAMILY,
    slots::FAMILY,
    pubsub::FAMILY,
    scripts::CALLS,
    scripts::FUNCTION,
    scripts::SCRIPT,
];

/// Further slow readers keep their seats, and so hold up replication until they end or are killed.
const MAX_DETACHED_READERS: usize = 16;

pub struct Engine {
    pub table: Table,
    pub clients: Clients,
    pub outbox: Outbox,
    pub status: Status,
    pub scripts: Scripts,
    pub users: Users,
    pub denials: Mutex<DenialLog>,
    pub monitors: observe::Monitors,
    pub slow_calls: Mutex<observe::SlowCalls>,
    pauses: pause::Pauses,
    /// By [`Worker::index`].
    stats: Box<[crossbeam_utils::CachePadded<Stats>]>,
    config: watch::Sender<Arc<Config>>,
    lock: lock::Lock<State, turn::Seated>,
    bystander: tokio::sync::Mutex<turn::Seated>,
    /// They take the seats of readers that detach.
    spare_workers: Mutex<Vec<turn::Seated>>,
    leftovers: session::Leftovers,
    timer: quanta::Clock,
}

/// What the keyspace lock guards.
pub struct State {
    pub store: Store,
    pub effects: Effects,
    pub blocked: Blocked,
    pub channels: Channels,
    pub catalogue: Catalogue,
    config: Arc<Config>,
    evictions: eviction::Candidates,
    sweeping_db: usize,
    /// The libraries that the outbox has.
    collected_libraries: crate::scripting::Libraries,
    local_keys: local_writes::LocalKeys,
}

/// What one worker needs to run commands. A primary uses only the first.
pub struct Worker {
    index: usize,
    config: Arc<Config>,
    notes: Notes,
    messages: Vec<pubsub::Message>,
    interpreter: scripts::Interpreter,
}

impl Engine {
    /// `host_commands` are run through [`Host::run`], by their position in this sequence.
    pub fn new(config: Config, host_commands: impl Iterator<Item = (Group, Spec)>) -> Self {
        let (table, workers, config) = (Table::new(host_commands), config.worker_threads(), Arc::new(config));
        let worker = |index| Some(Box::new(Worker::new(index, config.clone())));
        let spares = workers + 1..workers + 1 + MAX_DETACHED_READERS;
        Self {
            clients: Clients::default(),
            outbox: Outbox::default(),
            status: Status::default(),
            scripts: Scripts::default(),
            users: Users::new(Catalog::new(table.entries().iter().map(|entry| (&entry.spec, entry.group)))),
            denials: Mutex::default(),
            monitors: observe::Monitors::default(),
            slow_calls: Mutex::default(),
            pauses: pause::Pauses::default(),
            stats: (0..spares.end).map(|_| Stats::new(table.entries().len()).into()).collect(),
            lock: lock::Lock::new(State::new(config.clone()), (0..workers).map(worker)),
            bystander: worker(workers).into(),
            spare_workers: Mutex::new(spares.map(worker).collect()),
            leftovers: session::Leftovers::default(),
            timer: quanta::Clock::new(),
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
        self.stats.iter().map(|stats| &**stats)
    }
}

impl State {
    fn new(config: Arc<Config>) -> Self {
        let mut state = Self {
            store: Store::new(config.databases),
            effects: Effects::default(),
            blocked: Blocked::default(),
            channels: Channels::default(),
            catalogue: Catalogue::default(),
            config: config.clone(),
            evictions: eviction::Candidates::default(),
            sweeping_db: 0,
            collected_libraries: Default::default(),
            local_keys: local_writes::LocalKeys::default(),
        };
        state.configure(config);
        state
    }

    /// All that a read-only script can reach, as it is now.
    fn copy_for_reading(&self) -> Self {
        let (channels, catalogue) = (self.channels.clone(), self.catalogue.clone());
        Self { store: self.store.snapshot().into(), channels, catalogue, ..Self::new(self.config.clone()) }
    }

    fn configure(&mut self, config: Arc<Config>) {
        let classes = config.notify_keyspace_events;
        let is_sent = classes.intersects(EventClasses::KEYSPACE | EventClasses::KEYEVENT);
        self.store.events().wanted = if is_sent { classes } else { EventClasses::empty() };
        self.evictions = eviction::Candidates::default();
        self.config = config;
    }
}

impl Worker {
    fn new(index: usize, config: Arc<Config>) -> Self {
        Self { index, config, notes: Notes::default(), messages: Vec::new(), interpreter: Default::default() }
    }
}

/// What the eviction policy needs to know about the use of keys.
#[inline]
pub fn tracking(config: &Config) -> Tracking {
    match config.maxmemory_policy {
        MaxmemoryPolicy::AllKeysLfu | MaxmemoryPolicy::VolatileLfu => {
            Tracking::Frequency { log_factor: config.lfu_log_factor, decay_minutes: config.lfu_decay_time }
        }
        _ => Tracking::Recency,
    }
}
