//! `FUNCTION`.

use std::sync::atomic::Ordering::Relaxed;

use super::memory_limit;
use super::sharing::change;
use super::watchdog::LongRun;
use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::{Command, Flags};
use crate::engine::{Caller, EngineFn, Transaction};
use crate::protocol::{Args, Error, Keyword, Outcome, Reply, parse};
use crate::rdb::{self, payload};
use crate::scripting::{Libraries, Library, LibraryHeader, Limits, OnClash, ProgramKind};
use crate::text::glob_matches_ignoring_case;

const fn reading(name: &'static str, handler: EngineFn) -> Command<EngineFn> {
    Command::new(name, handler).flags(Flags::NO_SCRIPT.union(Flags::SHARES))
}

const fn writing(name: &'static str, handler: EngineFn) -> Command<EngineFn> {
    Command::new(name, handler).flags(Flags::NO_SCRIPT.union(Flags::WRITE))
}

pub(super) const COMMANDS: &[Command<EngineFn>] = &[
    writing("function|load", |tx, args, reply| change(load, tx, args, reply))
        .arity(AtLeast(3))
        .deny_oom()
        .help("[REPLACE] code", "Loads a library, whole or not at all, and returns its name."),
    writing("function|delete", |tx, args, reply| change(delete, tx, args, reply))
        .arity(Exactly(3))
        .help("library", "Removes a library."),
    writing("function|flush", |tx, args, reply| change(flush, tx, args, reply))
        .arity(AtLeast(2))
        .help("[ASYNC | SYNC]", "Removes all libraries."),
    writing("function|restore", |tx, args, reply| change(restore, tx, args, reply)).arity(AtLeast(3)).deny_oom().help(
        "payload [FLUSH | APPEND | REPLACE | SWAP digest [library ...]]",
        "Loads all the libraries of a dump, or none.",
    ),
    reading("function|dump", dump).arity(Exactly(2)).help("", "Returns all libraries as one payload."),
    reading("function|list", list)
        .arity(AtLeast(2))
        .help("[LIBRARYNAME pattern] [WITHCODE]", "Describes the libraries, in name order."),
    reading("function|stats", stats)
        .arity(Exactly(2))
        .flags(Flags::ALLOW_BUSY)
        .help("", "Describes the function that is running, and counts the libraries."),
    reading("function|kill", |tx, _, reply| tx.engine.kill_scripts(ProgramKind::Function).map(|()| reply.ok()))
        .arity(Exactly(2))
        .flags(Flags::ALLOW_BUSY.union(Flags::STALE))
        .help("", "Ends a function that has made the server busy, and undoes its writes."),
];

pub(super) fn too_many_arguments(args: Args) -> Error {
    Error::quoting("ERR unknown subcommand or wrong number of arguments for '", args[1], "'. Try FUNCTION HELP.")
}

pub(super) fn libraries<'t>(tx: &'t Transaction) -> Result<&'t Libraries, Error> {
    Ok(&tx.state()?.catalogue.libraries)
}

pub(super) fn load_library(tx: &mut Transaction, source: &[u8]) -> Result<Library, Error> {
    // What a primary or the log holds was accepted once, and must be again however slow this machine is.
    let is_new = tx.caller != Caller::Replay;
    let limits = Limits { memory: memory_limit(tx.config()), load_time: Some(Limits::LOAD_TIME) };
    if is_new {
        Limits::check_source(source)?;
    }
    let scripts = &tx.engine.scripts;
    let library = tx
        .worker
        .interpreter
        .vm(scripts, &tx.worker.config)
        .load_library(source, if is_new { limits } else { Limits::NONE })?;
    if let Some(obstacle) = library.stock_obstacle() {
        if is_new && scripts.stock_replicas.load(Relaxed) & obstacle.servers.bits() != 0 {
            return Err(Error::new(format!("ERR {}, and one is attached", obstacle.reason)));
        }
        let obstacles = &mut tx.state_mut()?.catalogue.obstacles;
        obstacles.retain(|earlier| earlier.servers != obstacle.servers);
        obstacles.push(obstacle);
    }
    Ok(library)
}

/// Puts the new catalogue in place, with the command as its effect.
pub(super) fn install(tx: &mut Transaction, libraries: Libraries, args: Args) -> Outcome {
    let db = tx.session.db;
    let state = tx.state_mut()?;
    state.catalogue.libraries = libraries;
    state.effects.add(Some(db), args);
    Ok(())
}

fn load(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (options, source) = (&args[2..args.len() - 1], args[args.len() - 1]);
    if let Some(unknown) = options.iter().find(|option| !option.eq_ignore_ascii_case(b"replace")) {
        return Err(Error::quoting("ERR Unknown option given: ", unknown, ""));
    }
    let on_clash = if options.is_empty() { OnClash::Refuse } else { OnClash::Replace };
    let LibraryHeader { name, .. } = LibraryHeader::parse(source)?;
    if on_clash == OnClash::Refuse && libraries(tx)?.contains(&name) {
        return Err(Error::new(format!("ERR Library '{name}' already exists")));
    }
    let library = load_library(tx, source)?;
    install(tx, libraries(tx)?.with(vec![library], on_clash)?, args)?;
    reply.bulk(name.as_bytes());
    Ok(())
}

fn delete(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    install(tx, libraries(tx)?.without(args[2]).ok_or(Error::fixed("ERR Library not found"))?, args)?;
    tx.worker.interpreter.sweep();
    reply.ok();
    Ok(())
}

fn flush(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    if args.len() > 3 {
        return Err(too_many_arguments(args));
    }
    parse::flush_mode(&args[2..], Error::fixed("ERR FUNCTION FLUSH only supports SYNC|ASYNC option"))?;
    install(tx, Libraries::default(), args)?;
    tx.worker.interpreter.sweep();
    reply.ok();
    Ok(())
}

fn restore(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    if let [_, _, payload, policy, digest, names @ ..] = args
        && policy.eq_ignore_ascii_case(b"swap")
    {
        return super::swap::swap(tx, payload, digest, names, reply);
    }
    if args.len() > 4 {
        return Err(too_many_arguments(args));
    }
    let (kept, on_clash) = match args.get(3).map(|policy| Keyword::new(policy)).as_deref() {
        None | Some(b"APPEND") => (libraries(tx)?.clone(), OnClash::Refuse),
        Some(b"REPLACE") => (libraries(tx)?.clone(), OnClash::Replace),
        Some(b"FLUSH") => (Libraries::default(), OnClash::Refuse),
        _ => {
            return Err(Error::fixed(
                "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
            ));
        }
    };
    let sources = read_payload(args[2])?;
    let loaded: Result<_, _> = sources.iter().map(|source| load_library(tx, source)).collect();
    // The client's payload may be of a version that a replica does not read.
    let payload = payload::dump_libraries(&sources);
    install(tx, kept.with(loaded?, on_clash)?, &[&args[..2], &[&payload], &args[3..]].concat())?;
    drop(kept);
    tx.worker.interpreter.sweep();
    reply.ok();
    Ok(())
}

pub(super) fn read_payload(payload: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
    payload::read_libraries(payload).map_err(|error| match error {
        rdb::Error::Version(_) | rdb::Error::Checksum => Error::fixed("ERR DUMP payload version or checksum are wrong"),
        error => Error::new(format!("ERR The payload cannot be read: {error}")),
    })
}

fn dump(tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.bulk(&payload::dump_libraries(libraries(tx)?.sources()));
    Ok(())
}

fn list(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (mut with_code, mut pattern, mut options) = (false, None, args[2..].iter());
    while let Some(option) = options.next() {
        match &*Keyword::new(option) {
            b"WITHCODE" if !with_code => with_code = true,
            b"LIBRARYNAME" if pattern.is_none() => {
                pattern = Some(options.next().ok_or(Error::fixed("ERR library name argument was not given"))?);
            }
            _ => return Err(Error::quoting("ERR Unknown argument ", option, "")),
        }
    }
    let is_wanted =
        |library: &&Library| pattern.is_none_or(|pattern| glob_matches_ignoring_case(pattern, library.name.as_bytes()));
    let wanted: Vec<_> = libraries(tx)?.iter().filter(is_wanted).collect();
    reply.array(wanted.len());
    for library in wanted {
        let code = with_code.then(|| ("library_code", library.source()));
        // Some clients read by position, so a field that Redis lacks comes last.
        let description = library.description.as_deref().map(|description| ("description", description));
        reply.map(3 + code.iter().chain(&description).count());
        write_field(reply, ("library_name", library.name.as_bytes()));
        write_field(reply, ("engine", b"LUA"));
        write_functions(library, reply);
        code.into_iter().chain(description).for_each(|field| write_field(reply, field));
    }
    Ok(())
}

fn write_field(reply: &mut dyn Reply, (name, value): (&str, &[u8])) {
    reply.bulk(name.as_bytes());
    reply.bulk(value);
}

fn write_functions(library: &Library, reply: &mut dyn Reply) {
    reply.bulk(b"functions");
    reply.array(library.functions.len());
    for function in &library.functions {
        reply.map(3);
        write_field(reply, ("name", function.name.as_bytes()));
        reply.bulk(b"description");
        reply.bulk_or_null(function.description.as_deref());
        reply.bulk(b"flags");
        reply.set(function.flags.names().count());
        function.flags.names().for_each(|flag| reply.status(flag.as_bytes()));
    }
}

fn stats(tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let running = tx.engine.scripts.watchdog.longest_run();
    let running = running.as_deref().filter(|run| run.kind == ProgramKind::Function);
    let libraries = running.map_or_else(|| libraries(tx), |run| Ok(&run.libraries))?;
    reply.map(2);
    reply.bulk(b"running_script");
    match running {
        Some(run) => write_run(run, reply),
        None => reply.null(),
    }
    reply.bulk(b"engines");
    reply.map(1);
    reply.bulk(b"LUA");
    reply.map(2);
    for (name, count) in [("libraries_count", libraries.iter().len()), ("functions_count", libraries.function_count())]
    {
        reply.bulk(name.as_bytes());
        reply.count(count);
    }
    Ok(())
}

fn write_run(run: &LongRun, reply: &mut dyn Reply) {
    reply.map(3);
    write_field(reply, ("name", run.name().as_bytes()));
    reply.bulk(b"command");
    reply.array(run.command.len());
    run.command.iter().for_each(|arg| reply.bulk(arg));
    reply.bulk(b"duration_ms");
    reply.integer(run.started.elapsed().as_millis() as i64);
}
