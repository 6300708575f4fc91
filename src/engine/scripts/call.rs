//! `EVAL`, `EVALSHA`, `FCALL` and their read-only forms.

use super::host::ScriptHost;
use super::prepare::{self, NO_SCRIPT};
use super::trial::{self, Debugger, TrialCall};
use super::{Catalogue, memory_limit};
use crate::commands::Arity::AtLeast;
use crate::commands::{Command, Flags, KeyAccess, Keys};
use crate::effects::Targets;
use crate::engine::transaction::Access;
use crate::engine::{Caller, EngineFn, Entry, State, Transaction, Worker};
use crate::protocol::{Args, Error, Outcome, Reply, RespReply, parse};
use crate::scripting::{self, CallInput, DIGEST_LEN, Prepared, ScriptFlags};
use crate::text::parse_integer;

const fn writing(name: &'static str, handler: EngineFn) -> Command<EngineFn> {
    command(name, handler).flags(Flags::MAY_REPLICATE).keys(&[Keys::Counted { at: 2, access: KeyAccess::ReadWrite }])
}

const fn reading(name: &'static str, handler: EngineFn) -> Command<EngineFn> {
    command(name, handler).flags(Flags::READ_ONLY).keys(&[Keys::Counted { at: 2, access: KeyAccess::Read }])
}

const fn command(name: &'static str, handler: EngineFn) -> Command<EngineFn> {
    let flags = Flags::RUNS_SCRIPT.union(Flags::NO_SCRIPT).union(Flags::STALE).union(Flags::SHARES);
    Command::new(name, handler).arity(AtLeast(3)).flags(flags)
}

pub(super) const COMMANDS: &[Command<EngineFn>] = &[
    writing("eval", |tx, args, reply| eval(tx, args, Mode::ReadWrite, reply))
        .help("script numkeys [key ...] [arg ...]", "Runs a Lua script."),
    reading("eval_ro", |tx, args, reply| eval(tx, args, Mode::ReadOnly, reply))
        .help("script numkeys [key ...] [arg ...]", "Runs a Lua script that may not write."),
    writing("evalsha", |tx, args, reply| evalsha(tx, args, Mode::ReadWrite, reply))
        .help("sha1 numkeys [key ...] [arg ...]", "Runs a cached script."),
    reading("evalsha_ro", |tx, args, reply| evalsha(tx, args, Mode::ReadOnly, reply))
        .help("sha1 numkeys [key ...] [arg ...]", "Runs a cached script that may not write."),
    writing("fcall", |tx, args, reply| fcall(tx, args, Mode::ReadWrite, reply))
        .help("[library.]function numkeys [key ...] [arg ...]", "Calls a function."),
    reading("fcall_ro", |tx, args, reply| fcall(tx, args, Mode::ReadOnly, reply))
        .help("[library.]function numkeys [key ...] [arg ...]", "Calls a function that is flagged no-writes."),
    writing("fcall_dryrun", trial::dry_run).help(
        "[library.]function numkeys [key ...] [arg ...]",
        "Calls a function, undoes it, and gives its reply and writes.",
    ),
    writing("fcall_trace", trial::trace).help(
        "[library.]function numkeys [key ...] [arg ...]",
        "The same as FCALL_DRYRUN, with each command's line, reply and time.",
    ),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    ReadWrite,
    ReadOnly,
}

fn eval(tx: &mut Transaction, args: Args, mode: Mode, reply: &mut dyn Reply) -> Outcome {
    let input = split_input(args, parse::integer(args[2])?)?;
    if !matches!(tx.session.debugger, Debugger::Off) {
        let script = prepare::new_script(tx, args[1])?;
        return trial::debug_script(
            tx,
            &script,
            TrialCall { command: args, input, mode, protocol: reply.protocol() },
            reply,
        );
    }
    let program = prepare::source(tx, args)?;
    run(tx, program, args, input, mode, reply)
}

fn evalsha(tx: &mut Transaction, args: Args, mode: Mode, reply: &mut dyn Reply) -> Outcome {
    if args[1].len() != DIGEST_LEN {
        return Err(NO_SCRIPT);
    }
    let input = split_input(args, parse::integer(args[2])?)?;
    if !matches!(tx.session.debugger, Debugger::Off) {
        return Err(Error::fixed("ERR Please use EVAL instead of EVALSHA for debugging"));
    }
    let program = prepare::digest(tx, args)?;
    run(tx, program, args, input, mode, reply)
}

fn fcall(tx: &mut Transaction, args: Args, mode: Mode, reply: &mut dyn Reply) -> Outcome {
    let program = prepare::function(tx, args)?;
    let input = function_input(args)?;
    if tx.engine.scripts.shadowing.is_running() {
        return trial::shadowed_call(
            tx,
            program,
            TrialCall { command: args, input, mode, protocol: reply.protocol() },
            reply,
        );
    }
    run(tx, program, args, input, mode, reply)
}

#[inline(always)]
pub(super) fn function_input(args: Args) -> Result<CallInput, Error> {
    split_input(args, parse_integer(args[2]).ok_or(Error::fixed("ERR Bad number of keys provided"))?)
}

#[inline(always)]
fn split_input(args: Args, key_count: i64) -> Result<CallInput, Error> {
    let key_count = usize::try_from(key_count).map_err(|_| Error::fixed("ERR Number of keys can't be negative"))?;
    let split = args[3..].split_at_checked(key_count);
    let (keys, args) = split.ok_or(Error::fixed("ERR Number of keys can't be greater than number of args"))?;
    Ok(CallInput { keys, args })
}

pub(super) fn run(
    tx: &mut Transaction,
    program: Prepared,
    command: Args,
    input: CallInput,
    mode: Mode,
    reply: &mut dyn Reply,
) -> Outcome {
    let pass = tx.gate().admit_script(command, program.flags, mode == Mode::ReadOnly)?;
    let mut unheard = None;
    let reply = reply.as_resp().unwrap_or_else(|| unheard.insert(RespReply::default()));
    let mut vm = tx.worker.interpreter.vm.take().expect("it has prepared the program");
    let (limit, db, caller) = (memory_limit(tx.config()), tx.session.db, tx.caller);
    tx.caller = Caller::Script;

    let mut host = ScriptHost::new(tx, program, pass);
    let reply_start = reply.bytes.len();
    let mut outcome = vm.run(program, input, limit, &mut host, reply);
    let (savepoint, _long_run) = host.finish();
    if let Err(error) = tx.gate().check_log_room() {
        reply.bytes.truncate(reply_start);
        outcome = Err(scripting::Failure::refusal(error));
    }
    match &outcome {
        Err(failure) if failure.undo => savepoint.roll_back(tx),
        _ => savepoint.keep(tx),
    }

    if let Access::Exclusive(state) = &mut tx.access {
        state.effects.targets = Targets::all();
    }
    (tx.session.db, tx.caller) = (db, caller);
    (tx.worker.interpreter.vm, tx.worker.interpreter.ran) = (Some(vm), Some(program));
    outcome.or_else(|failure| report(tx, command, failure, reply))
}

#[cold]
fn report(tx: &Transaction, command: Args, failure: scripting::Failure, reply: &mut RespReply) -> Outcome {
    if !failure.counted {
        return Err(failure.error);
    }
    // The command that failed has put this error in the statistics already.
    if let Some(entry) = tx.engine.table.find(command) {
        tx.stats().commands[entry.id].failed.add(1);
    }
    reply.error(&failure.error);
    Ok(())
}

/// The flags of a command that is marked `RUNS_SCRIPT`, adjusted for those that its script declares.
pub(in crate::engine) fn flags_of_script_call(
    state: Option<&State>,
    worker: &Worker,
    entry: &Entry,
    args: Args,
) -> Flags {
    let catalogue = state.map(|state| &state.catalogue);
    let declared = match entry.spec.name {
        "eval" | "eval_ro" => ScriptFlags::of_script(args[1]).ok(),
        "fcall" | "fcall_ro" | "fcall_dryrun" | "fcall_trace" => {
            catalogue.and_then(|Catalogue { libraries, .. }| {
                let recent = worker.interpreter.vm.as_ref().and_then(|vm| vm.recent_function(libraries, args[1]));
                recent.map(|function| function.flags).or_else(|| Some(libraries.function(args[1])?.flags))
            })
        }
        _ => catalogue.and_then(|known| Some(known.scripts().peek(args[1])?.flags)),
    };
    let mut flags = entry.spec.flags;
    if let Some(declared) = declared.filter(|declared| !declared.contains(ScriptFlags::UNDECLARED)) {
        flags.remove(Flags::MAY_REPLICATE);
        flags.set(Flags::WRITE, !declared.contains(ScriptFlags::NO_WRITES));
        flags.set(Flags::DENY_OOM, !declared.intersects(ScriptFlags::NO_WRITES | ScriptFlags::ALLOW_OOM));
        flags.set(Flags::STALE, declared.contains(ScriptFlags::ALLOW_STALE));
    }
    flags
}
