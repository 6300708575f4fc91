//! The engine as a running script sees it.

use std::sync::Arc;

use super::footprint::Footprint;
use super::watchdog::Registration;
use crate::commands::Flags;
use crate::effects::Targets;
use crate::engine::gate::{Applicant, ScriptPass};
use crate::engine::transaction::Access;
use crate::engine::{Savepoint, Transaction, dispatch, prefetch};
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::scripting::{Alarm, Host, Prepared, Propagation};

pub(super) const UNKNOWN_IN_SCRIPT: Error = Error::fixed("ERR Unknown Redis command called from script");

pub(super) struct ScriptHost<'t, 'a> {
    pub tx: &'t mut Transaction<'a>,
    program: Prepared,
    pass: ScriptPass<'t>,
    savepoint: Savepoint,
    footprint: Footprint,
    long_run: Option<Registration<'a>>,
}

impl<'t, 'a> ScriptHost<'t, 'a> {
    #[inline(always)]
    pub fn new(tx: &'t mut Transaction<'a>, program: Prepared, pass: ScriptPass<'t>) -> Self {
        Self { savepoint: Savepoint::set(tx), tx, program, pass, footprint: Footprint::default(), long_run: None }
    }

    #[inline]
    pub fn finish(self) -> (Savepoint, Option<Registration<'a>>) {
        (self.savepoint, self.long_run)
    }

    #[inline(always)]
    fn run(&mut self, args: Args, reply: &mut dyn Reply) -> Outcome {
        let tx = &mut *self.tx;
        let entry = tx.engine.table.find(args).ok_or(UNKNOWN_IN_SCRIPT)?;
        tx.gate().admit(Applicant::Script(tx.session, &mut self.pass), entry, args)?;
        let mut before_removal = None;
        if let (true, Access::Exclusive(state)) = (entry.spec.flags.contains(Flags::WRITE), &mut tx.access) {
            state.store.bound_undo(tx.session.db);
            before_removal = (!entry.spec.flags.contains(Flags::DENY_OOM)).then(|| self.savepoint.usage(tx));
        }
        dispatch::run(tx, entry, args, reply)?;
        if let Some(before) = before_removal {
            self.footprint.excuse(before, self.savepoint.usage(tx));
        }
        Ok(())
    }
}

impl Host for ScriptHost<'_, '_> {
    fn call(&mut self, args: Args, reply: &mut dyn Reply) -> Result<usize, Error> {
        self.run(args, reply).inspect_err(|error| self.tx.stats().count_error(error))?;
        Ok(self.footprint.bytes(self.savepoint.usage(self.tx)))
    }

    fn prefetch(&mut self, calls: &[[&[u8]; 3]]) {
        let entry = calls.first().and_then(|call| self.tx.engine.table.find(call));
        if let Some((entry, state)) = entry.zip(self.tx.access.state()) {
            prefetch(&state.store, calls.iter().map(|call| (self.tx.session.db, entry, &call[..])));
        }
    }

    fn is_allowed(&mut self, args: Args) -> Result<bool, Error> {
        is_allowed(self.tx, args)
    }

    fn set_propagation(&mut self, Propagation { disk, replicas }: Propagation) {
        if let Access::Exclusive(state) = &mut self.tx.access {
            state.effects.targets.set(Targets::DISK, disk);
            state.effects.targets.set(Targets::REPLICAS, replicas);
        }
    }

    fn running_long(&mut self, alarm: &Arc<Alarm>, run: u64) {
        self.long_run = Some(Registration::new(self.tx, self.program.kind, self.pass.command, alarm, run));
    }
}

/// See [`Host::is_allowed`].
pub(super) fn is_allowed(tx: &Transaction, args: Args) -> Result<bool, Error> {
    let entry = tx.engine.table.find(args);
    let entry = entry.ok_or(Error::fixed("ERR Invalid command passed to redis.acl_check_cmd()"))?;
    if !entry.spec.arity.accepts(args.len()) {
        return Err(Error::fixed("ERR Wrong number of args for redis.acl_check_cmd()"));
    }
    Ok(tx.session.user.check(entry.id, &entry.spec, args, Some(tx.session.db)).is_ok())
}
