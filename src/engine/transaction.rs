//! Running commands, and committing or undoing what they did.

use std::sync::Arc;

use super::clock::TurnClock;
use super::observe::threshold_nanos;
use super::table::Run;
use super::turn::Reader;
use super::{Conditions, Engine, Entry, Session, State, Stats, Worker, tracking};
use crate::commands::{Context, EffectsMark, Flags, Handler, ReadTx, WriteTx};
use crate::config::Config;
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::store::{self, EventClasses, Moment, hash_key};

/// How many keys are fetched ahead at once.
const PREFETCHED_KEYS: usize = 64;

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

/// The point that [`Transaction::roll_back`] returns to.
#[must_use]
pub struct Savepoint {
    writes: Option<(store::Savepoint, EffectsMark)>,
    messages: usize,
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

    /// Starts loading the keys of commands that are about to run, so that their cache misses overlap.
    #[inline]
    pub fn prefetch<'c>(&self, commands: impl Iterator<Item = (&'c Entry, Args<'c>)>) {
        let Some(state) = self.access.state() else { return };
        let (mut hashes, mut count) = ([0; PREFETCHED_KEYS], 0);
        let mut members = smallvec::SmallVec::<[(usize, &[u8]); PREFETCHED_KEYS]>::new();
        for (entry, args) in commands {
            let member = entry.spec.member.and_then(|position| args.get(usize::from(position)));
            members.extend(member.filter(|_| count < PREFETCHED_KEYS).map(|member| (count, *member)));
            entry.spec.for_each_key(args, |position, _| {
                if let Some(hash) = hashes.get_mut(count) {
                    *hash = hash_key(args[position]);
                    count += 1;
                }
            });
        }
        if count > 1 {
            let table = state.store.databases()[self.session.db].table();
            hashes[..count].iter().for_each(|hash| table.prefetch(*hash));
            // Hashing comes first, so that the loop that misses the cache is short enough to overlap its misses.
            let large =
                members.iter().filter_map(|(key, name)| Some((table.members_of(hashes[*key])?, hash_key(name))));
            let large: smallvec::SmallVec<[_; PREFETCHED_KEYS]> = large.collect();
            large.iter().for_each(|(members, hash)| members.prefetch(*hash));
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
    #[inline]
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

    /// Runs a command that has passed its gate, inside the open transaction.
    #[inline]
    pub fn run(&mut self, entry: &Entry, args: Args, reply: &mut dyn Reply) -> Outcome {
        if self.engine.monitors.any() {
            self.run_monitored(entry, args, reply)
        } else {
            self.dispatch(entry, args, reply)
        }
    }

    /// A script is shown before its calls, and anything else once it has run.
    #[cold]
    fn run_monitored(&mut self, entry: &Entry, args: Args, reply: &mut dyn Reply) -> Outcome {
        if entry.spec.flags.contains(Flags::RUNS_SCRIPT) {
            self.show_to_monitors(entry, args);
            return self.dispatch(entry, args, reply);
        }
        let outcome = self.dispatch(entry, args, reply);
        self.show_to_monitors(entry, args);
        outcome
    }

    #[inline]
    fn dispatch(&mut self, entry: &Entry, args: Args, reply: &mut dyn Reply) -> Outcome {
        let outcome = match entry.run {
            Run::Data(handler) => {
                let outcome = match entry.spec.flags.contains(Flags::LOGS_DATA) && self.caller == Caller::Client {
                    true => self.run_if_log_has_room(handler, args, reply),
                    false => self.run_data(handler, self.session.db, args, reply),
                };
                let is_own_write = matches!(handler, Handler::Write(_)) && self.caller != Caller::Replay;
                if is_own_write && self.engine.status.has(Conditions::REPLICA) {
                    self.note_local_write(entry, args);
                }
                outcome
            }
            Run::Engine(handler) => handler(self, args, reply),
            Run::Host(index) => self.run_in_host(index, args, reply),
            Run::Help => {
                self.engine.table.write_help(entry, reply);
                Ok(())
            }
        };
        let stats = &self.stats.commands[entry.id];
        stats.calls.add(1);
        if outcome.is_err() {
            stats.failed.add(1);
        }
        outcome
    }

    /// Undoes a command whose effects turn out not to fit on the disk.
    fn run_if_log_has_room(&mut self, handler: Handler, args: Args, reply: &mut dyn Reply) -> Outcome {
        let Some(reply) = reply.as_resp() else { return self.run_data(handler, self.session.db, args, reply) };
        let (savepoint, reply_start) = (self.savepoint(), reply.bytes.len());
        let outcome = self.run_data(handler, self.session.db, args, reply);
        if let Err(error) = self.check_log_room() {
            self.roll_back(savepoint);
            self.worker.notes.block.take();
            reply.bytes.truncate(reply_start);
            return Err(error);
        }
        self.keep(savepoint);
        outcome
    }

    /// Whether the log could take the open transaction as it stands.
    #[inline]
    pub(super) fn check_log_room(&self) -> Outcome {
        match self.access.state() {
            Some(state) if state.effects.any() => self.engine.outbox.check_room(state.effects.encoded.bytes.len()),
            _ => Ok(()),
        }
    }

    fn run_in_host(&mut self, index: usize, args: Args, reply: &mut dyn Reply) -> Outcome {
        let host = self.host.take().ok_or(Error::fixed("ERR This command needs a client connection"))?;
        let outcome = host.run(index, self, args, reply);
        self.host = Some(host);
        outcome
    }

    #[inline]
    pub(super) fn run_data(&mut self, handler: Handler, db: usize, args: Args, reply: &mut dyn Reply) -> Outcome {
        match handler {
            Handler::Write(handler) => self.write(db, |tx| tx.run(handler, args, reply))?,
            Handler::Read(handler) => {
                let context = context(self.worker, self.moment, self.caller, db);
                let outcome = handler(&ReadTx::new(&self.state()?.store, &context), args, reply);
                if !self.worker.notes.is_clear() {
                    self.follow_up_read();
                }
                outcome
            }
        }
    }

    /// Changes the data outside any command. `change` names its own effects.
    #[inline]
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

    #[cold]
    fn follow_up_read(&mut self) {
        // A replay finds nothing overdue, but its `PFCOUNT` stores a count as the primary's did.
        let may_write = self.may_delete() || self.caller == Caller::Replay || self.keep_only_stale_counts();
        for name in self.worker.notes.overdue.take().into_iter().filter(|_| may_write) {
            // A read on its own needs no `MULTI` around the deletions that it causes.
            if self.write(name.db, |mut tx| tx.follow_up(&name)).is_ok() && self.caller == Caller::Client {
                self.commit();
            }
        }
        for name in self.worker.notes.missed.take() {
            match &mut self.access {
                Access::Exclusive(state) => {
                    state.store.events().add(EventClasses::KEY_MISS, "keymiss", name.db, &name.key)
                }
                _ => self.announce("keymiss", name.db, &name.key),
            }
        }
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

    /// Starts recording undo. Savepoints do not nest.
    #[inline]
    pub fn savepoint(&mut self) -> Savepoint {
        let writes = match &mut self.access {
            Access::Exclusive(state) => Some((state.store.savepoint(), state.effects.mark())),
            _ => None,
        };
        Savepoint { writes, messages: self.worker.messages.len() }
    }

    /// The memory held for undo, effects and messages since the savepoint.
    #[inline]
    pub fn held_bytes(&self, savepoint: &Savepoint) -> usize {
        let messages = self.worker.messages.last().map_or(0, |message| message.held_so_far);
        match (&self.access, &savepoint.writes) {
            (Access::Exclusive(state), Some((_, mark))) => {
                messages + state.store.held_bytes() + state.effects.bytes_since(mark)
            }
            _ => messages,
        }
    }

    #[inline]
    pub fn keep(&mut self, savepoint: Savepoint) {
        if let (Access::Exclusive(state), Some((savepoint, _))) = (&mut self.access, savepoint.writes) {
            state.store.keep(savepoint);
        }
    }

    /// Leaves no trace of anything done since the savepoint.
    pub fn roll_back(&mut self, savepoint: Savepoint) {
        self.worker.messages.truncate(savepoint.messages);
        if let (Access::Exclusive(state), Some((savepoint, mark))) = (&mut self.access, savepoint.writes) {
            state.store.roll_back(savepoint);
            state.effects.roll_back(mark);
        }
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
fn context(worker: &Worker, moment: Moment, caller: Caller, db: usize) -> Context<'_> {
    let (may_block, replaying) = (caller == Caller::Client, caller == Caller::Replay);
    Context { db, moment, may_block, replaying, config: &worker.config, notes: &worker.notes }
}
