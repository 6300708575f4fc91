//! A transaction from its start to its commit.

use std::sync::Arc;

use super::clock::TurnClock;
use super::observe::threshold_nanos;
use super::turn::Reader;
use super::{Conditions, Engine, Entry, Session, State, Stats, Worker, tracking};
use crate::commands::{Context, Flags, WriteTx};
use crate::config::Config;
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::store::Moment;

/// Runs the commands that belong to the layers above the engine.
pub trait Host {
    fn run(&mut self, index: usize, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome;
    /// On a replica, where cluster clients find its primary.
    fn primary_address(&self) -> Option<String>;
}

pub enum Access<'a> {
    Exclusive(&'a mut State),
    /// Beside other readers, on a replica.
    Shared(&'a mut dyn Reader),
    /// While a script is busy.
    None,
}

impl Access<'_> {
    #[inline]
    pub fn state(&self) -> Option<&State> {
        match self {
            Self::Exclusive(state) => Some(state),
            Self::Shared(reader) => reader.state(),
            Self::None => None,
        }
    }
}

/// Where the running command comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Client,
    Exec,
    Script,
    /// A primary's stream, or the log.
    Replay,
}

/// Runs one session's transactions, one after another, for the length of a turn.
pub struct Transaction<'a> {
    pub engine: &'a Engine,
    pub access: Access<'a>,
    pub session: &'a mut Session,
    pub caller: Caller,
    /// Memory was over `maxmemory` when the transaction began, and eviction could not help.
    pub over_memory: bool,
    pub(super) worker: &'a mut Worker,
    pub(super) moment: Moment,
    pub(super) clock: TurnClock<'a>,
    stats: &'a Stats,
    pub(super) host: Option<&'a mut dyn Host>,
    frozen_micros: u64,
    /// From this long, a command is recorded as slow.
    slow_nanos: u64,
    /// The store's change count at the latest commit.
    committed_changes: u64,
}

impl<'a> Transaction<'a> {
    #[inline]
    pub(super) fn new(
        engine: &'a Engine,
        access: Access<'a>,
        worker: &'a mut Worker,
        session: &'a mut Session,
        host: Option<&'a mut dyn Host>,
        clock: TurnClock<'a>,
    ) -> Self {
        let mut tx = Self {
            committed_changes: access.state().map_or(0, |state| state.store.change_count()),
            moment: Moment::loading(0, tracking(&worker.config)),
            stats: &engine.stats[worker.index],
            caller: Caller::Client,
            over_memory: false,
            frozen_micros: 0,
            slow_nanos: threshold_nanos(&worker.config),
            engine,
            access,
            session,
            worker,
            clock,
            host,
        };
        tx.begin();
        tx
    }

    #[inline]
    pub fn config(&self) -> &Config {
        &self.worker.config
    }

    /// Replaces the settings, from the next command on.
    pub fn set_config(&mut self, config: Config) -> Outcome {
        let config = Arc::new(config);
        self.state_mut()?.configure(config.clone());
        self.moment.tracking = tracking(&config);
        self.slow_nanos = threshold_nanos(&config);
        self.worker.config = config.clone();
        self.engine.config.send_replace(config);
        Ok(())
    }

    #[inline]
    pub fn state(&self) -> Result<&State, Error> {
        self.access.state().ok_or_else(|| self.engine.status.busy_error())
    }

    #[inline]
    pub fn state_mut(&mut self) -> Result<&mut State, Error> {
        match &mut self.access {
            Access::Exclusive(state) => Ok(state),
            Access::Shared(_) => Err(Error::fixed("ERR This command cannot run beside other readers of a replica")),
            Access::None => Err(self.engine.status.busy_error()),
        }
    }

    /// This worker's counters.
    #[inline]
    pub fn stats(&self) -> &'a Stats {
        self.stats
    }

    #[inline]
    pub fn moment(&self) -> &Moment {
        &self.moment
    }

    /// What a data command would be told.
    pub fn context(&self) -> Context<'_> {
        context(self.worker, self.moment, self.caller, self.session.db)
    }

    /// The frozen time, in microseconds since the Unix epoch.
    #[inline]
    pub fn unix_micros(&self) -> u64 {
        self.frozen_micros
    }

    /// How long the lock had been held when the latest command ended.
    #[inline]
    pub fn turn_nanos(&self) -> u64 {
        self.clock.elapsed_nanos()
    }

    /// Whether this turn's access suits a command. On a replica, a script waits for a turn that it could detach from.
    #[inline]
    pub fn can_run(&self, entry: &Entry) -> bool {
        match self.access {
            Access::Shared(_) => self.session.can_share(entry),
            Access::Exclusive(_) if self.engine.reads_may_share() => {
                !(entry.spec.flags.contains(Flags::RUNS_SCRIPT) || entry.is_exec()) || !self.session.can_share(entry)
            }
            _ => true,
        }
    }

    /// Serves one request from a client: a whole transaction, unless it is queued or refused.
    #[inline]
    pub fn execute(&mut self, entry: Option<&'a Entry>, args: Args, reply: &mut dyn Reply) {
        self.begin();
        match self.admit(entry, args, reply.protocol()) {
            Err(error) => self.reject(entry, error, reply),
            Ok(entry) if self.session.multi.is_open() && !entry.spec.flags.contains(Flags::NOT_QUEUED) => {
                self.queue(entry, args, reply);
            }
            Ok(entry) => {
                self.run_timed(entry, args, reply);
                if let Some(block) = self.worker.notes.block.take() {
                    self.start_waiting(entry, args, *block, reply.protocol());
                }
                self.commit();
            }
        }
    }

    /// Freezes the clock at its latest reading.
    #[inline]
    pub(super) fn begin(&mut self) {
        self.frozen_micros = self.clock.unix_micros();
        self.moment.now = self.frozen_micros / 1000;
        self.moment.horizon = if self.caller == Caller::Replay { 0 } else { self.moment.now };
        self.moment.touches = !self.session.no_touch;
    }

    /// Runs an admitted command for a client or `EXEC`, and answers its error if it fails.
    #[inline(always)]
    pub(super) fn run_timed(&mut self, entry: &Entry, args: Args, reply: &mut dyn Reply) {
        let started = self.clock.elapsed_nanos();
        if let Err(error) = self.run(entry, args, reply) {
            self.answer_error(&error, reply);
        }
        let nanos = self.clock.read() - started;
        self.stats.commands[entry.id].nanos.add(nanos);
        if nanos >= self.slow_nanos {
            self.record_slow_call(entry, args, nanos);
        }
        if entry.spec.flags.contains(Flags::RUNS_SCRIPT) {
            self.worker.interpreter.finish(nanos);
        }
    }

    #[cold]
    pub fn answer_error(&self, error: &Error, reply: &mut dyn Reply) {
        self.stats.count_error(error);
        reply.error(error);
    }

    /// Changes the data outside any command. `change` names its own effects.
    #[inline(always)]
    pub fn write<R>(&mut self, db: usize, change: impl FnOnce(WriteTx) -> R) -> Result<R, Error> {
        let Access::Exclusive(state) = &mut self.access else { return Err(super::gate::READ_ONLY) };
        let context = context(self.worker, self.moment, self.caller, db);
        Ok(change(WriteTx::new(&mut state.store, &mut state.effects, &context)))
    }

    /// Whether the server may delete keys of its own accord just now.
    #[inline]
    pub(super) fn may_delete(&self) -> bool {
        let held = Conditions::REPLICA | Conditions::LOADING | Conditions::DISK_FAILED | Conditions::WRITES_PAUSED;
        !self.engine.status.has(held)
    }

    /// Ends the transaction: only now do replicas, watchers, subscribers and blocked clients hear of it.
    #[inline]
    pub fn commit(&mut self) {
        if self.seal() {
            self.tell_others();
        }
    }

    /// Closes the transaction's effects, and returns whether any other client has to be told of it.
    #[inline]
    pub(super) fn seal(&mut self) -> bool {
        let has_messages = !self.worker.messages.is_empty();
        let Access::Exclusive(state) = &mut self.access else { return has_messages };
        if state.effects.any() {
            self.session.wrote = true;
            match self.engine.status.has(Conditions::REPLICA) {
                true => state.effects.commit_for_disk_only(),
                false => state.effects.commit(),
            }
        }
        self.committed_changes = state.store.change_count();
        has_messages || state.store.interests().any_written() || !state.store.events().pending.is_empty()
    }

    fn tell_others(&mut self) {
        self.deliver_messages();
        self.serve_blocked();
    }

    /// Moves committed effects to the outbox, and returns the replication offset that covers them.
    ///
    /// In the middle of a transaction that has written, nothing moves.
    pub fn publish_effects(&mut self) -> u64 {
        if let Access::Exclusive(state) = &mut self.access
            && !state.effects.any()
        {
            self.engine.outbox.append(&mut state.effects.encoded);
        }
        self.engine.outbox.offset()
    }
}

impl Drop for Transaction<'_> {
    #[inline]
    fn drop(&mut self) {
        // A bug that strikes before any write costs one connection. After one, only a restart from the log is safe.
        if std::thread::panicking()
            && let Access::Exclusive(state) = &self.access
            && (state.effects.any()
                || state.store.is_recording()
                || state.store.change_count() != self.committed_changes)
        {
            std::process::abort();
        }
    }
}

#[inline]
pub(super) fn context(worker: &Worker, moment: Moment, caller: Caller, db: usize) -> Context<'_> {
    let (may_block, replaying) = (caller == Caller::Client, caller == Caller::Replay);
    Context { db, moment, may_block, replaying, config: &worker.config, notes: &worker.notes }
}
