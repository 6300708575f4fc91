//! `FCALL_DRYRUN` and `FCALL_TRACE`.

use std::time::Duration;

use super::trace::{Trace, TraceStep};
use super::writes::{self, Words, abridged};
use super::{Purpose, Trial, TrialCall};
use crate::engine::Transaction;
use crate::engine::gate::Applicant;
use crate::engine::scripts::call::{Mode, function_input};
use crate::engine::scripts::errors::{write_number, write_traceback};
use crate::engine::scripts::functions::libraries;
use crate::engine::scripts::prepare::NO_FUNCTION;
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::scripting::Program;

/// Later writes are only counted.
const MOST_WRITES: usize = 10_000;

/// Runs a copy of `program` that starts from fresh local variables. Gives the trial, its first writes, and how many
/// there were after those.
pub(super) fn run(
    tx: &mut Transaction,
    program: &Program,
    call: TrialCall,
    trace: Option<&mut Trace>,
) -> Result<(Trial, Vec<Words>, usize), Error> {
    let touches = std::mem::replace(&mut tx.worker.moment.touches, false);
    let trial = super::run(tx, &program.fresh_copy(), call, || Purpose::DryRun(trace), |_, _| {});
    tx.worker.moment.touches = touches;
    let (trial, mut writes, mut left_out) = (trial?, Vec::new(), 0);
    writes::for_each(&trial.effects, tx.session.db, |args| match writes.len() < MOST_WRITES {
        true => writes.push(abridged(args)),
        false => left_out += 1,
    });
    Ok((trial, writes, left_out))
}

pub(in crate::engine::scripts) fn dry_run(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    answer(tx, args, None, reply)
}

pub(in crate::engine::scripts) fn trace(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    answer(tx, args, Some(Trace::new(reply.protocol())), reply)
}

fn answer(tx: &mut Transaction, args: Args, mut trace: Option<Trace>, reply: &mut dyn Reply) -> Outcome {
    // Whoever may not make the call may not try it either.
    let real_call = [&[&b"FCALL"[..]], &args[1..]].concat();
    if let Some(entry) = tx.engine.table.find(&real_call) {
        tx.gate().admit(Applicant::Exec(tx.session), entry, &real_call)?;
    }
    let function = libraries(tx)?.function(args[1]).ok_or(NO_FUNCTION)?.clone();
    let call =
        TrialCall { command: args, input: function_input(args)?, mode: Mode::ReadWrite, protocol: reply.protocol() };
    let (trial, writes, writes_left_out) = run(tx, &function, call, trace.as_mut())?;

    reply.map(if trace.is_some() { 9 } else { 5 });
    reply.bulk(b"reply");
    embed(if trial.failure.is_some() { None } else { Some(&trial.reply) }, reply);
    reply.bulk(b"error");
    reply.bulk_or_null(trial.failure.as_ref().map(|failure| failure.error.text()));
    write_traceback(trial.failure.as_ref().map_or(&[], |failure| &failure.traceback), reply);
    reply.bulk(b"writes");
    reply.array(writes.len());
    writes.iter().for_each(|words| write_words(words, reply));
    write_number("writes_left_out", writes_left_out as u64, reply);
    if let Some(trace) = trace {
        reply.bulk(b"steps");
        reply.array(trace.steps.len());
        trace.steps.iter().for_each(|step| write_step(step, reply));
        write_number("steps_left_out", trace.steps_left_out as u64, reply);
        write_time("lua_nsec", trace.lua_time(trial.time), reply);
        write_time("commands_nsec", trace.command_time, reply);
    }
    Ok(())
}

/// Passes on a reply that is in the client's protocol already.
pub(super) fn embed(resp: Option<&[u8]>, reply: &mut dyn Reply) {
    match (resp, reply.as_resp()) {
        (Some(resp), Some(reply)) => reply.bytes.extend_from_slice(resp),
        _ => reply.null(),
    }
}

fn write_step(step: &TraceStep, reply: &mut dyn Reply) {
    match step {
        TraceStep::Command { line, words, reply: answer, time } => {
            reply.map(4);
            write_number("line", (*line).into(), reply);
            reply.bulk(b"command");
            write_words(words, reply);
            reply.bulk(b"reply");
            embed(Some(answer), reply);
            write_time("nsec", *time, reply);
        }
        TraceStep::Log { line, message } => {
            reply.map(2);
            write_number("line", (*line).into(), reply);
            reply.texts(&["log", message]);
        }
    }
}

fn write_words(words: &Words, reply: &mut dyn Reply) {
    reply.array(words.len());
    words.iter().for_each(|word| reply.bulk(word));
}

pub(super) fn write_time(name: &str, time: Duration, reply: &mut dyn Reply) {
    write_number(name, time.as_nanos() as u64, reply);
}
