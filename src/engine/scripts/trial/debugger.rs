//! What `redis-cli --ldb` gets in place of stepping: the trace of a dry run.
//!
//! The answer to `EVAL` is a list of lines to print. The client then prompts for a debugger's commands, and the first
//! gets the end of the session, followed by the script's own reply.

use super::trace::{Trace, TraceStep};
use super::{TrialCall, dry_run};
use crate::engine::{Session, Transaction};
use crate::protocol::{Outcome, Reply, preview};
use crate::scripting::Program;

const LONGEST_REPLY: usize = 256;

#[derive(Default)]
pub enum Debugger {
    #[default]
    Off,
    /// The client has sent `SCRIPT DEBUG`, so its scripts must not be committed.
    Wanted,
    /// It has been shown a trace, and is owed this reply.
    Traced(Vec<u8>),
}

#[cold]
pub(in crate::engine::scripts) fn debug_script(
    tx: &mut Transaction,
    script: &Program,
    call: TrialCall,
    reply: &mut dyn Reply,
) -> Outcome {
    let mut trace = Trace::new(call.protocol);
    let (trial, writes, writes_left_out) = dry_run::run(tx, script, call, Some(&mut trace))?;
    let mut lines = vec!["* There is no stepping. The script has run to its end, and its writes are undone.".into()];
    for step in &trace.steps {
        lines.extend(match step {
            TraceStep::Command { line, words, reply, time } => vec![
                format!("<redis> line {line}: {} ({time:.1?})", preview::command(words)),
                format!("<reply> {}", preview::reply(reply, LONGEST_REPLY)),
            ],
            TraceStep::Log { line, message } => {
                vec![format!("<debug> line {line}: {}", preview::quoted(message.as_bytes()))]
            }
        });
    }
    lines.extend((trace.steps_left_out > 0).then(|| format!("* And {} more steps.", trace.steps_left_out)));
    lines.push(format!("* Lua took {:.1?}, and commands {:.1?}.", trace.lua_time(trial.time), trace.command_time));
    lines.extend(writes.iter().map(|words| format!("* Would write: {}", preview::command(words))));
    lines.extend((writes_left_out > 0).then(|| format!("* And {writes_left_out} more writes.")));
    let label = if trial.failure.is_some() { "<error>" } else { "<retval>" };
    lines.push(format!("{label} {}", preview::reply(&trial.reply, LONGEST_REPLY)));

    reply.array(lines.len());
    lines.iter().for_each(|line| reply.status(line.as_bytes()));
    tx.session.debugger = Debugger::Traced(trial.reply);
    Ok(())
}

/// Answers a command that the server does not know, if it is meant for the debugger.
pub(in crate::engine) fn end_debugging(session: &Session, reply: &mut dyn Reply) -> bool {
    let Debugger::Traced(owed) = &session.debugger else { return false };
    reply.array(1);
    reply.status(b"<endsession>");
    dry_run::embed(Some(owed), reply);
    true
}
