//! What the source's clients use: commands, modules, types of key and Lua.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use redis::{Value, cmd};

use super::report::CheckReport;
use crate::tool::connection::{Fields, ServerConnection};
use crate::tool::functions::{COMMANDS, Project, fetch, spelt};
use crate::tool::migrate::verify::shown;
use crate::tool::output::{count, progress_bar};
use crate::tool::reply::status_text;
use crate::tool::topology::Topology;

const TYPES: [&str; 7] = ["none", "string", "list", "set", "zset", "hash", "stream"];

/// Replicas serve reads that the primary never sees.
pub fn check_commands(server: &ServerConnection, report: &mut CheckReport) -> Result<()> {
    let mut calls = BTreeMap::<String, u64>::new();
    for member in Topology::below(&server.target)?.members {
        let Some(info) = report.unless_refused("commands", member.info) else { continue };
        if info.text("moonwake_version").is_some() {
            continue;
        }
        if info.records("cmdstat_").next().is_none() && member.primary.is_none() {
            report.not_checked("commands", format!("{} keeps no INFO commandstats", member.target));
        }
        for (name, figures) in info.records("cmdstat_") {
            *calls.entry(name.to_lowercase()).or_default() += figures.number("calls").unwrap_or(0);
        }
    }
    calls.retain(|_, calls| *calls > 0);
    if calls.keys().any(|name| name.starts_with("evalsha")) {
        report.note("scripts", "EVALSHA is in use, and loaded scripts do not travel: clients must handle NOSCRIPT");
    }
    for (name, calls) in calls.iter().filter(|(name, _)| COMMANDS.named(name.as_bytes()).is_none()) {
        let message =
            format!("{} is not in moonwake, and has had {}", spelt(name), count(*calls as usize, "call", "calls"));
        // A cluster's own upkeep ends with it, and drivers go on without an answer to CLIENT CAPA.
        match name.starts_with("cluster|") || matches!(&**name, "restore-asking" | "trimslots" | "client|capa") {
            true => report.note("commands", message),
            false => report.problem("commands", message + " since the start or CONFIG RESETSTAT"),
        }
    }
    Ok(())
}

/// Gives those of the commands that are commonly renamed or taken away which this server lacks.
pub fn check_renames(server: &mut ServerConnection, report: &mut CheckReport) -> Vec<&'static str> {
    const FOR_THE_MOVE: [&str; 4] = ["psync", "replconf", "failover", "replicaof"];
    const GUARDED: [&str; 12] = [
        "flushall",
        "flushdb",
        "keys",
        "config",
        "debug",
        "shutdown",
        "save",
        "bgsave",
        "bgrewriteaof",
        "monitor",
        "eval",
        "script",
    ];
    let names = [&FOR_THE_MOVE[..], &GUARDED].concat();
    let known = server.ask::<Vec<Option<Value>>>(cmd("COMMAND").arg("INFO").arg(&names));
    let known = report.unless_refused("renamed commands", known).unwrap_or_default();
    let absent = names.into_iter().zip(known).filter_map(|(name, known)| known.is_none().then_some(name));
    let (needed, guarded): (Vec<_>, Vec<_>) = absent.partition(|name| FOR_THE_MOVE.contains(name));
    for name in needed {
        let message =
            format!("the source has no {}, which a live move needs: move with its snapshot instead", spelt(name));
        report.problem("replication", message);
    }
    if !guarded.is_empty() {
        let names = spelt(&guarded.join(", "));
        report.note(
            "commands",
            format!("the source has renamed or removed {names}: give moonwake its rename-command lines"),
        );
    }
    guarded
}

pub fn check_modules(server: &mut ServerConnection, report: &mut CheckReport) {
    let listed = server.ask::<String>(cmd("INFO").arg("modules"));
    let listed = report.unless_refused("modules", listed).unwrap_or_default();
    for module in listed.lines().filter_map(|line| line.strip_prefix("module:")) {
        match Fields::parse(module.split(','), '=').text("name").unwrap_or_default() {
            "lua" => {}
            // These come with the server, used or not. Their use shows in its commands and keys.
            name @ ("vectorset" | "bf" | "search" | "timeseries" | "ReJSON" | "json") => {
                report.note("modules", format!("{name} is loaded, and moonwake has no modules: nothing may use it"));
            }
            name => report.problem("modules", format!("{name} is loaded, and moonwake has no modules")),
        }
    }
}

/// One key of a module's type is enough for a snapshot to be refused.
pub fn check_types(server: &mut ServerConnection, info: &Fields, report: &mut CheckReport) -> Result<()> {
    let progress = progress_bar(info.databases().map(|(_, keys)| keys).sum(), "keys");
    let mut foreign = BTreeMap::<String, (usize, String)>::new();
    // A cluster's replica would send every key on to its primary.
    server.ask_all([cmd("READONLY")])?;
    for (db, _) in info.databases() {
        server.select(db)?;
        let mut cursor = Some(0);
        while let Some(keys) = server.scan(&mut cursor, 1000)? {
            progress.inc(keys.len() as u64);
            for (key, kind) in keys.iter().zip(server.ask_all(keys.iter().map(|key| cmd("TYPE").arg(key).take()))?) {
                let kind = status_text(&kind.extract_error().map_err(|error| server.target.explain(&error))?);
                if !TYPES.contains(&&*kind) {
                    foreign.entry(kind).or_insert_with(|| (0, format!("db{db} {}", shown(key)))).0 += 1;
                }
            }
        }
    }
    progress.finish_and_clear();
    for (kind, (found, example)) in foreign {
        let keys = count(found, "key", "keys");
        report.problem("keys", format!("moonwake cannot hold the type {kind}: {keys}, such as {example}"));
    }
    Ok(())
}

pub fn check_libraries(server: &mut ServerConnection, report: &mut CheckReport) {
    for (name, library) in report.unless_refused("libraries", fetch(server)).unwrap_or_default() {
        for problem in Project::of_source(Path::new(&name), library.code).problems {
            let message = format!("{name}:{}: {}", problem.line, problem.message);
            // The other faults are faults on the source too.
            let is_ours = |command: &String| crate::acl::is_absent(command.as_bytes());
            match problem.stops_loading || problem.unknown_command.as_ref().is_some_and(is_ours) {
                true => report.problem("libraries", message),
                false => report.note("libraries", message),
            }
        }
    }
}
