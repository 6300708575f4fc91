//! What the keyspace lock guards, and what each of its seats holds.

use std::cell::Cell;
use std::sync::Arc;

use super::clock::TurnClock;
use super::gate::SlotUse;
use super::observe::threshold_nanos;
use super::pubsub::Messages;
use super::scripts::Interpreter;
use super::upkeep::{Eviction, Expiry, Gauge, LocalKeys};
use super::withheld::Withheld;
use super::{Blocked, Caller, Catalogue, Channels, Routing};
use crate::commands::{Context, Notes};
use crate::config::{Config, MaxmemoryPolicy};
use crate::effects::Effects;
use crate::scripting::Libraries;
use crate::store::{Defragmenter, EventClasses, Moment, Store, Tracking};

pub struct State {
    pub store: Store,
    pub effects: Effects,
    pub blocked: Blocked,
    pub channels: Channels,
    pub catalogue: Catalogue,
    pub routing: Routing,
    pub(super) config: Arc<Config>,
    pub(super) gauge: Gauge,
    pub(super) defragmenter: Defragmenter,
    pub(super) eviction: Eviction,
    pub(super) expiry: Expiry,
    pub(super) local_keys: LocalKeys,
    pub(super) withheld: Withheld,
    /// The libraries of the latest edition.
    pub(super) collected_libraries: Libraries,
    /// The store's change count at the latest commit.
    pub(super) committed_changes: u64,
    /// Counts the commits that changed keys while some client was caching.
    pub(super) edition: u64,
}

impl State {
    /// Whether it has no keys, no libraries and no slots.
    pub fn is_empty(&self) -> bool {
        self.catalogue.libraries.iter().len() == 0
            && self.store.holding().is_none_or(|holding| holding.slots.is_empty() && holding.transfer.is_none())
            && self.store.databases().iter().all(|database| database.table().is_empty())
    }

    pub(super) fn new(config: Arc<Config>) -> Self {
        let mut state = Self {
            store: Store::new(&*config),
            effects: Effects::default(),
            blocked: Blocked::default(),
            channels: Channels::default(),
            catalogue: Catalogue::default(),
            routing: Routing::new(&config),
            config: config.clone(),
            gauge: Gauge::default(),
            defragmenter: Defragmenter::default(),
            eviction: Eviction::default(),
            expiry: Expiry::default(),
            local_keys: LocalKeys::default(),
            withheld: Withheld::default(),
            collected_libraries: Libraries::default(),
            committed_changes: 0,
            edition: 0,
        };
        state.configure(config);
        state
    }

    /// All that a read-only script can reach, as it is now.
    pub(super) fn copy_for_reading(&self) -> Self {
        let (channels, catalogue, edition) = (self.channels.clone(), self.catalogue.clone(), self.edition);
        let (store, routing) = (self.store.snapshot().into(), self.routing.clone());
        Self { store, channels, catalogue, routing, edition, ..Self::new(self.config.clone()) }
    }

    pub(super) fn configure(&mut self, config: Arc<Config>) {
        let classes = config.notify_keyspace_events;
        let is_sent = classes.intersects(EventClasses::CHANNELS);
        self.store.events().wanted = if is_sent { classes } else { EventClasses::empty() };
        self.eviction.reset();
        self.config = config;
    }

    /// The memory that counts against `maxmemory`.
    pub fn counted_memory(&self) -> usize {
        self.gauge.read(&self.store)
    }

    /// For how long that has been over the limit.
    pub fn millis_over_maxmemory(&self) -> u64 {
        self.gauge.millis_over_limit
    }

    pub fn is_defragmenting(&self) -> bool {
        self.defragmenter.is_running()
    }

    /// How many keys a writable replica has to expire by itself.
    pub fn local_key_count(&self) -> usize {
        self.local_keys.count()
    }

    /// Whether a transaction has changed something and not yet committed.
    pub(super) fn is_half_written(&self) -> bool {
        self.effects.any() || self.store.has_savepoint() || self.store.change_count() != self.committed_changes
    }
}

/// What one thread needs to run commands. A primary uses only the first.
pub(super) struct Worker {
    pub index: usize,
    pub config: Arc<Config>,
    pub notes: Notes,
    pub messages: Messages,
    pub interpreter: Interpreter,
    pub clock: TurnClock,
    /// The time of the open transaction, and the same in microseconds since the Unix epoch.
    pub moment: Moment,
    pub frozen_micros: u64,
    /// From this long, a command is recorded as slow.
    pub slow_nanos: u64,
    /// A transaction has had effects since this was cleared.
    pub wrote: bool,
    /// In cluster mode: those of the client's request, or of the queued command that `EXEC` has come to.
    pub call_slots: Cell<SlotUse>,
    /// In cluster mode: that of the keys of the command that the gate has just admitted, if it knows.
    pub slot: Cell<Option<u16>>,
}

impl Worker {
    pub fn new(index: usize, config: Arc<Config>, timer: quanta::Clock) -> Self {
        Self {
            index,
            notes: Notes::default(),
            messages: Messages::default(),
            interpreter: Interpreter::default(),
            clock: TurnClock::new(timer),
            moment: Moment::loading(0, tracking(&config)),
            frozen_micros: 0,
            slow_nanos: threshold_nanos(&config),
            wrote: false,
            call_slots: Cell::default(),
            slot: Cell::default(),
            config,
        }
    }

    pub fn configure(&mut self, config: Arc<Config>) {
        (self.moment.tracking, self.slow_nanos) = (tracking(&config), threshold_nanos(&config));
        self.config = config;
    }

    /// Starts a transaction: its time is the clock's latest reading.
    #[inline]
    pub fn freeze(&mut self, caller: Caller) {
        self.frozen_micros = self.clock.unix_micros();
        self.moment.now = self.frozen_micros / 1000;
        self.moment.horizon = if caller == Caller::Replay { 0 } else { self.moment.now };
    }

    /// What the data command that has just been admitted is told.
    #[inline]
    pub fn context(&self, caller: Caller, db: usize) -> Context<'_> {
        let (may_block, replaying) = (caller == Caller::Client, caller == Caller::Replay);
        let (slot, config, notes) = (self.slot.get(), &self.config, &self.notes);
        Context { db, slot, moment: self.moment, may_block, replaying, config, notes }
    }
}

/// What the eviction policy needs to know about the use of keys.
#[inline]
pub fn tracking(config: &Config) -> Tracking {
    match config.maxmemory_policy {
        MaxmemoryPolicy::AllKeysLfu | MaxmemoryPolicy::VolatileLfu => {
            Tracking::Frequency { log_factor: config.lfu_log_factor, decay_minutes: config.lfu_decay_time }
        }
        MaxmemoryPolicy::AllKeysLrm | MaxmemoryPolicy::VolatileLrm => Tracking::Modification,
        _ => Tracking::Recency,
    }
}
