//! The gate for each command that a script calls. The checks come in Redis's order.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::watchdog::{LongRun, Registration};
use crate::acl::Place;
use crate::commands::{Flags, Targets};
use crate::engine::gate::OUT_OF_MEMORY;
use crate::engine::slots::slot_of;
use crate::engine::{Access, Entry, Savepoint, Transaction};
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::scripting::{self, Alarm, Host, Prepared, Propagation};

pub(super) struct ScriptHost<'t, 'a> {
    tx: &'t mut Transaction<'a>,
    program: Prepared,
    /// The `EVAL` or `FCALL` itself.
    command: Args<'t>,
    read_only: bool,
    /// Once it has, nothing that happens to the server refuses a write and leaves the script half done.
    has_written: bool,
    /// In cluster mode: the slot of the keys that it has used.
    slot: Option<u16>,
    savepoint: Savepoint,
    long_run: Option<Registration<'a>>,
}

impl<'t, 'a> ScriptHost<'t, 'a> {
    #[inline(always)]
    pub fn new(tx: &'t mut Transaction<'a>, program: Prepared, command: Args<'t>, read_only: bool) -> Self {
        Self {
            savepoint: tx.savepoint(),
            tx,
            program,
            command,
            read_only,
            has_written: false,
            slot: None,
            long_run: None,
        }
    }

    #[inline]
    pub fn finish(self) -> (Savepoint, Option<Registration<'a>>) {
        (self.savepoint, self.long_run)
    }

    #[inline(always)]
    fn admit(&mut self, entry: &Entry, args: Args) -> Outcome {
        let (tx, flags) = (&mut *self.tx, entry.spec.flags);
        if !entry.spec.arity.accepts(args.len()) {
            return Err(Error::fixed("ERR Wrong number of args calling Redis command from script"));
        }
        // The test switch never allows a script or a transaction inside a script.
        if flags.contains(Flags::NO_SCRIPT)
            && (flags.intersects(Flags::RUNS_SCRIPT | Flags::NOT_QUEUED)
                || entry.group == crate::commands::Group::Scripting
                || !tx.engine.scripts.allow_all_commands.load(Relaxed))
        {
            return Err(Error::fixed("ERR This Redis command is not allowed from script"));
        }
        tx.authorize(entry, args, Place::Script)?;
        if self.program.flags.contains(scripting::Flags::ALLOW_STALE) && !flags.contains(Flags::STALE) && tx.is_stale()
        {
            return Err(Error::fixed("ERR Can not execute the command on a stale replica"));
        }
        if self.read_only && flags.intersects(Flags::WRITE | Flags::MAY_REPLICATE) {
            return Err(Error::fixed("ERR Write commands are not allowed from read-only scripts."));
        }
        if flags.contains(Flags::WRITE) && !self.has_written {
            tx.check_writable()?;
            if tx.over_memory
                && flags.contains(Flags::DENY_OOM)
                && self.program.flags.contains(scripting::Flags::UNDECLARED)
            {
                return Err(OUT_OF_MEMORY);
            }
            self.has_written = true;
        }
        if let (true, Access::Exclusive(state)) = (flags.contains(Flags::WRITE), &mut tx.access) {
            state.store.bound_undo(tx.session.db);
        }
        if tx.config().cluster_enabled { self.check_slot(entry, args) } else { Ok(()) }
    }

    #[inline(never)]
    fn check_slot(&mut self, entry: &Entry, args: Args) -> Outcome {
        if let (None, Some(own)) = (self.slot, self.tx.engine.table.find(self.command)) {
            self.slot = slot_of(own, self.command)?;
        }
        let is_bound = !self.program.flags.contains(scripting::Flags::ALLOW_CROSS_SLOT_KEYS);
        self.tx.check_slot_in_script(entry, args, is_bound.then_some(&mut self.slot))
    }
}

impl Host for ScriptHost<'_, '_> {
    fn call(&mut self, args: Args, reply: &mut dyn Reply) -> Result<usize, Error> {
        let outcome = match self.tx.engine.table.find(args) {
            None => Err(Error::fixed("ERR Unknown Redis command called from script")),
            Some(entry) => match self.admit(entry, args) {
                Ok(()) => self.tx.run(entry, args, reply),
                refusal => {
                    self.tx.stats().commands[entry.id].rejected.add(1);
                    refusal
                }
            },
        };
        outcome.inspect_err(|error| self.tx.stats().count_error(error))?;
        Ok(self.tx.held_bytes(&self.savepoint))
    }

    fn prefetch(&mut self, calls: &[[&[u8]; 3]]) {
        if let Some(entry) = calls.first().and_then(|call| self.tx.engine.table.find(call)) {
            self.tx.prefetch(calls.iter().map(|call| (entry, &call[..])));
        }
    }

    fn is_allowed(&mut self, args: Args) -> Result<bool, Error> {
        let entry = self.tx.engine.table.find(args);
        let entry = entry.ok_or(Error::fixed("ERR Invalid command passed to redis.acl_check_cmd()"))?;
        if !entry.spec.arity.accepts(args.len()) {
            return Err(Error::fixed("ERR Wrong number of args for redis.acl_check_cmd()"));
        }
        Ok(self.tx.session.user.check(entry.id, &entry.spec, args).is_ok())
    }

    fn set_propagation(&mut self, Propagation { disk, replicas }: Propagation) {
        if let Access::Exclusive(state) = &mut self.tx.access {
            state.effects.targets.set(Targets::DISK, disk);
            state.effects.targets.set(Targets::REPLICAS, replicas);
        }
    }

    fn running_long(&mut self, alarm: &Arc<Alarm>, run: u64) {
        let libraries = self.tx.access.state().map(|state| state.catalogue.libraries.clone()).unwrap_or_default();
        let age = self.tx.clock.since_last_reading();
        let long_run = LongRun::new(self.program.kind, self.command, libraries, age, alarm.clone(), run);
        if let Access::Shared(reader) = &mut self.tx.access {
            reader.detach();
        }
        self.long_run = Some(self.tx.engine.register_long_run(long_run));
    }
}
