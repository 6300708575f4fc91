//! What loads, but fails when a call reaches it.

use std::collections::HashSet;
use std::sync::LazyLock;

use super::calls::{Calls, CommandCall};
use crate::commands::{Arity, Flags};
use crate::engine::CommandTable;
use crate::protocol::Error;
use crate::scripting::{Environment, GlobalUse, Globals, InspectedFunction, ScriptFlags, environment, inspect_globals};

pub static COMMANDS: LazyLock<CommandTable> = LazyLock::new(|| CommandTable::new(crate::server::commands()));
pub static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(environment);

/// Commands that end in pairs, with the number of words before those.
const IN_PAIRS: [(&str, usize); 4] = [("mset", 1), ("msetnx", 1), ("hset", 2), ("hmset", 2)];

/// What to write in place of a field that other Luas have.
const SUBSTITUTES: [(&str, &str); 6] = [
    ("os.time", "use redis.call('TIME')"),
    ("os.date", "use redis.call('TIME')"),
    ("table.unpack", "in Lua 5.1 it is unpack"),
    ("table.pack", "in Lua 5.1 write {n = select('#', ...), ...}"),
    ("string.pack", "use struct.pack"),
    ("string.unpack", "use struct.unpack"),
];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Fault {
    pub line: u32,
    pub message: String,
    /// A command that moonwake lacks, but another server may have.
    pub unknown_command: Option<String>,
}

fn fault(line: u32, message: String) -> Fault {
    Fault { line, message, unknown_command: None }
}

/// In line order. `functions` are those that `code` registers.
pub fn find(code: &[u8], functions: &[InspectedFunction]) -> Vec<Fault> {
    let (Ok(globals), calls) = (inspect_globals(code), Calls::in_source(code)) else { return Vec::new() };
    // What stops a `require` from being bundled is reported with its cause.
    let mut faults: Vec<_> =
        globals.bad.iter().filter(|it| it.assigned || it.name != "require").map(bad_global).collect();
    faults.extend(missing_fields(&calls, &globals));
    let is_real = |call: &CommandCall| call.table.is_none_or(|(name, line)| globals.is_read(name, line));
    faults.extend(calls.commands().filter(is_real).filter_map(bad_command));
    faults.extend(calls.forbidden_writes(functions).into_iter().map(|(function, line, command)| {
        fault(line, format!("{command} is a write command, but function {function} is flagged no-writes"))
    }));
    faults.sort();
    faults.dedup();
    faults
}

fn bad_global(GlobalUse { name, line, assigned }: &GlobalUse) -> Fault {
    let advice = match name.as_str() {
        _ if *assigned => return fault(*line, format!("assignment to the global '{name}': declare it with local")),
        "KEYS" | "ARGV" => ": a function gets its keys and arguments as parameters",
        "print" => ": use redis.log",
        _ => "",
    };
    fault(*line, format!("undefined global '{name}'{advice}"))
}

fn missing_fields(calls: &Calls, globals: &Globals) -> Vec<Fault> {
    let mut missing: Vec<_> = calls.fields().collect();
    missing.retain(|it| {
        let is_absent = ENVIRONMENT.get(it.table).is_some_and(|known| !known.is_empty() && !known.contains(it.name));
        // Valkey has these.
        is_absent
            && globals.is_read(it.table, it.line)
            && !it.name.starts_with("SERVER_")
            && !it.name.starts_with("VALKEY_")
    });
    // Code that asks whether a field exists, as in `table.unpack or unpack`, is taken to use it with care.
    let tested: HashSet<_> = missing.iter().filter(|it| it.is_tested).map(|it| (it.table, it.name)).collect();
    let untested = missing.iter().filter(|it| !tested.contains(&(it.table, it.name)));
    let describe = |table: &str, name: &str| {
        let whole = format!("{table}.{name}");
        let substitute = SUBSTITUTES.iter().find(|(known, _)| *known == whole).map(|(_, advice)| format!(": {advice}"));
        let known = ENVIRONMENT[table].iter().map(String::as_str);
        let guess = || nearest(name, known).map(|name| format!(": did you mean {table}.{name}?"));
        format!("{whole} does not exist{}", substitute.or_else(guess).unwrap_or_default())
    };
    untested.map(|it| fault(it.line, describe(it.table, it.name))).collect()
}

fn bad_command(CommandCall { line, words, count, is_open, .. }: CommandCall) -> Option<Fault> {
    let Some(entry) = COMMANDS.find(&words) else {
        let parent = COMMANDS.named(words[0]);
        let name = String::from_utf8_lossy(&words[..1 + usize::from(parent.is_some())].join(&b'|')).to_lowercase();
        let peers = COMMANDS.entries().iter().filter(|entry| entry.parent == parent.map(|parent| parent.id));
        let guess = nearest(&name, peers.map(|entry| entry.spec.name));
        let guess = guess.map(|name| format!(": did you mean {}?", spelt(name))).unwrap_or_default();
        let message = format!("unknown command {}{guess}", spelt(&name));
        return Some(Fault { line, message, unknown_command: Some(name) });
    };
    let (spec, name) = (entry.spec, spelt(entry.spec.name));
    if spec.flags.contains(Flags::NO_SCRIPT) {
        return Some(fault(line, format!("{name} is not allowed in a function")));
    }
    let is_unpaired = IN_PAIRS.iter().any(|(name, before)| *name == spec.name && count % 2 != before % 2);
    let is_wrong = match spec.arity {
        Arity::Exactly(most) if is_open => count > most,
        arity => !is_open && (!arity.accepts(count) || is_unpaired),
    };
    is_wrong.then(|| fault(line, format!("wrong number of arguments for {name} {}", spec.syntax).trim_end().into()))
}

/// `CONFIG GET` for `config|get`.
pub fn spelt(command: &str) -> String {
    command.to_uppercase().replace('|', " ")
}

/// The name that `wrong` is a slip away from.
fn nearest<'a>(wrong: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let distances = known.map(|name| (strsim::damerau_levenshtein(&wrong.to_lowercase(), &name.to_lowercase()), name));
    distances.min().filter(|(distance, _)| *distance <= (wrong.len() / 3).clamp(1, 3)).map(|(_, name)| name)
}

/// A server's refusal of a library, without the parts that repeat the file and the line.
pub fn explain_refusal(refusal: &Error) -> String {
    let refusal = refusal.to_string();
    let after_line = refusal.rsplit_once("user_function:").and_then(|(_, rest)| rest.split_once(": "));
    let cause = after_line.map_or(refusal.rsplit("ERR ").next().unwrap_or(&refusal), |(_, cause)| cause);
    let missing = cause.split_once("nonexistent global variable '").map(|(_, name)| name.trim_end_matches('\''));
    let exists_later = |name: &&str| ENVIRONMENT.contains_key(*name) || ENVIRONMENT["redis"].contains(*name);
    if let Some(name) = missing.filter(exists_later) {
        return format!("'{name}' is not there while a library loads: use it inside a function");
    }
    match cause {
        _ if refusal.contains("Error compiling") => format!("syntax error: {cause}"),
        "Missing library metadata" | "Invalid library metadata" | "Library name was not given" => {
            format!("{cause}: the first line must be #!lua name=NAME")
        }
        _ if cause.contains("unknown flag") => {
            format!("{cause}: the flags are {}", ScriptFlags::all().names().collect::<Vec<_>>().join(", "))
        }
        _ => cause.to_owned(),
    }
}
