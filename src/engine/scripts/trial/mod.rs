//! Running code against the live data, and undoing it: dry runs, traces and shadows.
//!
//! A trial passes the same gate as a call. It runs in a Lua state of its own, so it cannot change a library's local
//! variables or fill its memory, and neither counters nor monitors see its commands.

mod debugger;
mod dry_run;
mod shadow;
mod trace;
mod writes;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use debugger::Debugger;
pub(super) use debugger::debug_script;
pub(in crate::engine) use debugger::end_debugging;
pub(super) use dry_run::{dry_run, trace};
pub use shadow::Shadowing;
pub(super) use shadow::{COMMAND as SHADOW, Schedule, shadowed_call};
use trace::Trace;

use super::call::Mode;
use super::host::ScriptHost;
use super::memory_limit;
use crate::commands::{Flags, Spec};
use crate::effects::Targets;
use crate::engine::{Caller, Transaction};
use crate::protocol::{Args, Error, Protocol, Reply, RespReply};
use crate::scripting::{Alarm, CallInput, Failure, Host, Program, Propagation};

/// A call as its client made it.
#[derive(Clone, Copy)]
pub(super) struct TrialCall<'a> {
    pub command: Args<'a>,
    pub input: CallInput<'a>,
    pub mode: Mode,
    pub protocol: Protocol,
}

enum Purpose<'p> {
    /// Its client waits for it, so it may run long as any script may.
    DryRun(Option<&'p mut Trace>),
    /// Nobody asked for it, so it is ended once the thread's processor time has passed this.
    Shadow { deadline: Duration },
}

/// What a trial would have done.
struct Trial {
    /// In RESP, an error included.
    reply: Vec<u8>,
    failure: Option<Failure>,
    /// As the replication stream would have had them.
    effects: Vec<u8>,
    time: Duration,
}

fn error_reply(error: &Error) -> Vec<u8> {
    let mut reply = RespReply::default();
    reply.error(error);
    reply.bytes
}

/// Unlike the time of day, it stands still while other programs have the processor.
fn processor_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// An error means that it could not start. `before_undo` is shown the data as it left it, and its effects.
fn run<'p>(
    tx: &mut Transaction,
    program: &Program,
    call: TrialCall,
    purpose: impl FnOnce() -> Purpose<'p>,
    before_undo: impl FnOnce(&Transaction, &[u8]),
) -> Result<Trial, Error> {
    let pass = tx.gate().admit_script(call.command, program.flags, call.mode == Mode::ReadOnly)?;
    let limit = memory_limit(tx.config());
    let vm = tx.worker.interpreter.trial_vm(&tx.engine.scripts, &tx.worker.config);
    let program = vm.ready(program).map_or_else(|| vm.compile(program, limit, &mut |_, _| {}), Ok)?;
    let mut vm = tx.worker.interpreter.trial_vm.take().expect("it has compiled the program");
    let (db, caller) = (tx.session.db, std::mem::replace(&mut tx.caller, Caller::Script));

    let trial = tx.unobserved(|tx| {
        let (mark, mut reply) = (tx.access.state().map(|state| state.effects.mark()), RespReply::new(call.protocol));
        let (mut host, started) =
            (TrialHost { inner: ScriptHost::new(tx, program, pass), purpose: purpose() }, Instant::now());
        let failure = vm.run(program, call.input, limit, &mut host, &mut reply).err();
        let (time, (savepoint, _long_run)) = (started.elapsed(), host.inner.finish());

        let would_keep = failure.as_ref().is_none_or(|failure| !failure.undo);
        let written = tx.exclusive().ok().zip(mark).filter(|_| would_keep);
        let effects = written.map(|(sole, mark)| sole.state.effects.since(&mark).to_vec()).unwrap_or_default();
        before_undo(tx, &effects);
        savepoint.roll_back(tx);
        let reply = failure.as_ref().map_or(reply.bytes, |failure| error_reply(&failure.error));
        Trial { reply, failure, effects, time }
    });

    if let Ok(state) = tx.state_mut() {
        state.effects.targets = Targets::all();
    }
    vm.finish(program, 0);
    (tx.session.db, tx.caller, tx.worker.interpreter.trial_vm) = (db, caller, Some(vm));
    Ok(trial)
}

struct TrialHost<'t, 'a, 'p> {
    inner: ScriptHost<'t, 'a>,
    purpose: Purpose<'p>,
}

impl TrialHost<'_, '_, '_> {
    /// The next call must find the members of a collection where they were, or it would pick and list others.
    fn preserve_keys(&mut self, spec: &Spec, args: Args) {
        let (db, moment) = (self.inner.tx.session.db, *self.inner.tx.moment());
        if let Ok(state) = self.inner.tx.state_mut() {
            spec.for_each_key(args, |at, _| state.store.open(db, args[at], &moment).preserve());
        }
    }
}

impl Host for TrialHost<'_, '_, '_> {
    fn call(&mut self, args: Args, reply: &mut dyn Reply) -> Result<usize, Error> {
        let spec = self.inner.tx.engine.table.find(args).map(|entry| &entry.spec);
        if let Some(spec) = spec.filter(|spec| spec.flags.contains(Flags::WRITE) && spec.arity.accepts(args.len())) {
            self.preserve_keys(spec, args);
        }
        // Such commands act on the server itself, as `SLOWLOG RESET` does.
        let flags = spec.map(|spec| spec.flags).unwrap_or_default();
        let mut run = |reply: &mut dyn Reply| match flags.contains(Flags::ADMIN) && !flags.contains(Flags::NO_SCRIPT) {
            true => Err(Error::fixed("ERR This command cannot be undone, so it is not allowed in a dry run")),
            false => self.inner.call(args, reply),
        };
        match &mut self.purpose {
            Purpose::DryRun(Some(trace)) => trace.record(args, reply, run),
            _ => run(reply),
        }
    }

    fn prefetch(&mut self, calls: &[[&[u8]; 3]]) {
        self.inner.prefetch(calls);
    }

    fn is_allowed(&mut self, args: Args) -> Result<bool, Error> {
        self.inner.is_allowed(args)
    }

    /// A dry run shows every write. A shadow's are compared with those that the live code sends.
    fn set_propagation(&mut self, propagation: Propagation) {
        if let Purpose::Shadow { .. } = self.purpose {
            self.inner.set_propagation(propagation);
        }
    }

    fn running_long(&mut self, alarm: &Arc<Alarm>, run: u64) {
        match self.purpose {
            Purpose::DryRun(_) => self.inner.running_long(alarm, run),
            Purpose::Shadow { deadline } if processor_time() > deadline => alarm.kill(run),
            Purpose::Shadow { .. } => alarm.report_again(),
        }
    }

    fn next_is_at(&mut self, line: &dyn Fn() -> u32) {
        if let Purpose::DryRun(Some(trace)) = &mut self.purpose {
            trace.move_to(line);
        }
    }

    fn log(&mut self, message: &dyn Fn() -> String) {
        if let Purpose::DryRun(Some(trace)) = &mut self.purpose {
            trace.log(&message());
        }
    }
}
