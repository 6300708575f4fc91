//! `FUNCTION ERRORS`

use std::time::UNIX_EPOCH;

use super::functions::{libraries, too_many_arguments};
use super::prepare::NO_FUNCTION;
use crate::commands::Arity::AtLeast;
use crate::commands::{Command, Flags};
use crate::engine::{EngineFn, Transaction};
use crate::protocol::{Args, Outcome, Reply};

/// For operators, as `SLOWLOG` is: an error may quote anyone's data.
pub(super) const COMMAND: Command<EngineFn> = Command::new("function|errors", errors as EngineFn)
    .arity(AtLeast(2))
    .flags(Flags::ADMIN.union(Flags::NO_SCRIPT).union(Flags::SHARES).union(Flags::STALE))
    .help("[function]", "Gives the latest errors of a function, or of all, newest first, with their tracebacks.");

fn errors(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let libraries = libraries(tx)?;
    let functions = match args[2..] {
        [] => libraries.iter().flat_map(|library| &library.functions).collect(),
        [name] => vec![libraries.function(name).ok_or(NO_FUNCTION)?],
        _ => return Err(too_many_arguments(args)),
    };
    let errors =
        functions.iter().flat_map(|it| it.statistics.latest_errors().into_iter().map(|error| (&it.name, error)));
    let mut errors: Vec<_> = errors.collect();
    errors.sort_by_key(|(_, error)| std::cmp::Reverse(error.time));
    reply.array(errors.len());
    for (function, error) in errors {
        reply.map(6);
        reply.texts(&["function", function, "error"]);
        reply.bulk(&error.text);
        reply.bulk(b"crashed");
        reply.boolean(error.is_crash);
        write_number("count", error.count, reply);
        write_number("unix_ms", error.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64, reply);
        write_traceback(&error.traceback, reply);
    }
    Ok(())
}

/// An entry of a map.
pub(super) fn write_number(name: &str, number: u64, reply: &mut dyn Reply) {
    reply.bulk(name.as_bytes());
    reply.integer(number as i64);
}

/// Another.
pub(super) fn write_traceback(lines: &[u32], reply: &mut dyn Reply) {
    reply.bulk(b"traceback");
    reply.array(lines.len());
    lines.iter().for_each(|line| reply.integer((*line).into()));
}
