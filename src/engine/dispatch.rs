//! Handing an admitted command to its handler.

use std::time::Instant;

use super::pubsub::Post;
use super::table::Run;
use super::transaction::Access;
use super::upkeep::local_keys;
use super::{Caller, Conditions, Entry, Savepoint, Transaction, invalidation};
use crate::commands::{Flags, Handler, ReadFn, ReadTx};
use crate::protocol::{Args, Error, Outcome, Reply};

/// Runs a command for a client or `EXEC`, and answers its error if it fails.
#[inline(always)]
pub fn run_timed(tx: &mut Transaction, entry: &Entry, args: Args, reply: &mut dyn Reply) {
    let started = tx.worker.clock.elapsed_nanos();
    if let Err(error) = run(tx, entry, args, reply) {
        tx.stats().answer_error(&error, reply);
    }
    let nanos = tx.worker.clock.read() - started;
    let stats = &tx.stats().commands[entry.id];
    stats.nanos.add(nanos);
    if tx.config().latency_tracking {
        stats.record_time(nanos);
    }
    if nanos >= tx.worker.slow_nanos {
        tx.engine.slow_calls.lock().record(tx, entry, args, nanos);
    }
    if entry.spec.flags.contains(Flags::RUNS_SCRIPT) {
        tx.worker.interpreter.finish(nanos);
    }
}

/// Runs a command inside the open transaction.
#[inline(always)]
pub fn run(tx: &mut Transaction, entry: &Entry, args: Args, reply: &mut dyn Reply) -> Outcome {
    let is_watched = tx.engine.monitors.any() | tx.engine.hot_keys.is_on();
    let is_unusual = is_watched || tx.session.cache.is_some() || entry.is_renamed;
    if is_unusual { run_unusual(tx, entry, args, reply) } else { dispatch(tx, entry, args, reply) }
}

#[cold]
fn run_unusual(tx: &mut Transaction, entry: &Entry, args: Args, reply: &mut dyn Reply) -> Outcome {
    let declared = entry.is_renamed.then(|| [&[entry.declared_word()], &args[1..]].concat());
    let args = declared.as_deref().unwrap_or(args);
    // The commands in a transaction count one by one, and those in a script as the script.
    let counts = tx.engine.hot_keys.is_on() && matches!(tx.caller, Caller::Client | Caller::Exec) && !entry.is_exec();
    let size = |reply: &mut dyn Reply| reply.as_resp().map_or(0, |reply| reply.size());
    let before = counts.then(|| (Instant::now(), size(reply)));
    let outcome = invalidation::run_tracked(tx, entry, args, |tx| run_monitored(tx, entry, args, reply));
    if let Some((started, size_before)) = before {
        tx.engine.hot_keys.count(entry, args, started.elapsed(), size(reply).saturating_sub(size_before));
    }
    outcome
}

/// A script is shown before its calls, and anything else once it has run.
fn run_monitored(tx: &mut Transaction, entry: &Entry, args: Args, reply: &mut dyn Reply) -> Outcome {
    if !tx.is_observed() {
        return dispatch(tx, entry, args, reply);
    }
    let is_script = entry.spec.flags.contains(Flags::RUNS_SCRIPT);
    if is_script && tx.engine.monitors.any() {
        tx.engine.monitors.show(tx, entry, args);
    }
    let outcome = dispatch(tx, entry, args, reply);
    if !is_script && tx.engine.monitors.any() {
        tx.engine.monitors.show(tx, entry, args);
    }
    outcome
}

#[inline(always)]
fn dispatch(tx: &mut Transaction, entry: &Entry, args: Args, reply: &mut dyn Reply) -> Outcome {
    let outcome = match entry.run {
        Run::Data(handler) if entry.spec.flags.contains(Flags::LOGS_DATA) && tx.caller == Caller::Client => {
            run_if_log_has_room(tx, entry, handler, args, reply)
        }
        Run::Data(handler) => run_data(tx, entry, handler, args, reply),
        Run::Engine(handler) => handler(tx, args, reply),
        Run::Frontend(index) => run_in_frontend(tx, index, args, reply),
        Run::Help => {
            tx.engine.table.write_help(entry, reply);
            Ok(())
        }
    };
    let stats = &tx.stats().commands[entry.id];
    stats.calls.add(1);
    if outcome.is_err() {
        stats.failed.add(1);
    }
    outcome
}

#[inline(always)]
fn run_data(tx: &mut Transaction, entry: &Entry, handler: Handler, args: Args, reply: &mut dyn Reply) -> Outcome {
    if let (Handler::Read(handler), Access::Shared(_)) = (handler, &tx.access) {
        return read_beside_others(tx, handler, args, reply);
    }
    let db = tx.session.db;
    let mut sole = tx.exclusive()?;
    let outcome = sole.run_data(handler, db, args, reply);
    let is_own_write = matches!(handler, Handler::Write(_)) && sole.caller != Caller::Replay;
    if is_own_write && sole.engine.status.has(Conditions::REPLICA) {
        local_keys::note_write(sole.state, db, entry, args);
    }
    outcome
}

#[inline(always)]
fn read_beside_others(tx: &mut Transaction, handler: ReadFn, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (state, notes) = (tx.state()?, &tx.worker.notes);
    let outcome = handler(&ReadTx::new(&state.store, &tx.context()), args, reply);
    if !notes.is_clear() {
        // The primary will delete what is overdue.
        notes.overdue.take();
        let post = Post { channels: &state.channels, config: tx.config(), position: tx.engine.outbox.position() };
        notes
            .missed
            .take()
            .iter()
            .filter(|_| tx.is_observed())
            .for_each(|name| post.announce("keymiss", name.db, &name.key));
    }
    outcome
}

/// Undoes a command whose effects turn out not to fit on the disk.
#[inline(never)]
fn run_if_log_has_room(
    tx: &mut Transaction,
    entry: &Entry,
    handler: Handler,
    args: Args,
    reply: &mut dyn Reply,
) -> Outcome {
    let Some(reply) = reply.as_resp() else { return run_data(tx, entry, handler, args, reply) };
    let (savepoint, reply_start) = (Savepoint::set(tx), reply.bytes.len());
    let outcome = run_data(tx, entry, handler, args, reply);
    if let Err(error) = tx.gate().check_log_room() {
        savepoint.roll_back(tx);
        tx.worker.notes.block.take();
        reply.truncate(reply_start);
        return Err(error);
    }
    savepoint.keep(tx);
    outcome
}

#[inline(never)]
fn run_in_frontend(tx: &mut Transaction, index: usize, args: Args, reply: &mut dyn Reply) -> Outcome {
    let frontend = tx.frontend.take().ok_or(Error::fixed("ERR This command needs a client connection"))?;
    let outcome = frontend.run(index, tx, args, reply);
    tx.frontend = Some(frontend);
    outcome
}
