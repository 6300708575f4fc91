//! `SCRIPT`.
//!
//! `LOAD` and `FLUSH` go to replicas, so that `EVALSHA` works there and after a failover, but never to the disk.

use super::Debugger;
use super::prepare::{self, NO_SCRIPT};
use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::{Command, Flags};
use crate::effects::Targets;
use crate::engine::{Caller, Conditions, EngineFn, Transaction};
use crate::protocol::{Args, Error, Keyword, Outcome, Reply, parse};
use crate::scripting::{ProgramKind, ScriptCache};

const fn command(name: &'static str, handler: EngineFn) -> Command<EngineFn> {
    Command::new(name, handler).flags(Flags::NO_SCRIPT)
}

pub(super) const COMMANDS: &[Command<EngineFn>] = &[
    command("script|load", load)
        .arity(Exactly(3))
        .flags(Flags::STALE)
        .help("script", "Caches a script until the next flush, and returns its SHA-1."),
    command("script|exists", exists)
        .arity(AtLeast(3))
        .flags(Flags::SHARES)
        .help("sha1 [sha1 ...]", "Says which of these scripts are cached."),
    command("script|show", show).arity(Exactly(3)).flags(Flags::SHARES).help("sha1", "Returns a cached script."),
    command("script|list", list).arity(Exactly(2)).flags(Flags::SHARES).help("", "Lists the cached scripts' SHA-1s."),
    command("script|flush", flush)
        .arity(AtLeast(2))
        .flags(Flags::MAY_REPLICATE)
        .help("[ASYNC | SYNC]", "Empties the script cache."),
    command("script|kill", |tx, _, reply| tx.engine.kill_scripts(ProgramKind::Script).map(|()| reply.ok()))
        .arity(Exactly(2))
        .flags(Flags::ALLOW_BUSY.union(Flags::SHARES).union(Flags::STALE))
        .help("", "Ends a script that has made the server busy, and undoes its writes."),
    command("script|debug", debug)
        .arity(Exactly(3))
        .help("YES | NO", "Makes EVAL a dry run that answers with its trace, for redis-cli --ldb."),
];

fn tell_replicas(tx: &mut Transaction, args: Args) -> Outcome {
    // What a replica's own clients cache stays there.
    if tx.caller != Caller::Replay && !tx.engine.status.has(Conditions::REPLICA) {
        let effects = &mut tx.state_mut()?.effects;
        let targets = std::mem::replace(&mut effects.targets, Targets::REPLICAS);
        effects.add(None, args);
        effects.targets = targets;
    }
    Ok(())
}

fn load(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let script = prepare::loaded(tx, args[2])?;
    tx.state()?.catalogue.scripts_mut().keep(script.clone());
    tell_replicas(tx, args)?;
    reply.bulk(script.name.as_bytes());
    Ok(())
}

fn exists(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let cache = tx.state()?.catalogue.scripts();
    reply.array(args.len() - 2);
    args[2..].iter().for_each(|digest| reply.integer(cache.peek(digest).is_some().into()));
    Ok(())
}

fn show(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.bulk(tx.state()?.catalogue.scripts().peek(args[2]).ok_or(NO_SCRIPT)?.source());
    Ok(())
}

fn list(tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let scripts = tx.state()?.catalogue.scripts().sorted();
    reply.array(scripts.len());
    scripts.iter().for_each(|script| reply.bulk(script.name.as_bytes()));
    Ok(())
}

fn flush(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    parse::flush_mode(&args[2..], Error::fixed("ERR SCRIPT FLUSH only support SYNC|ASYNC option"))?;
    *tx.state()?.catalogue.scripts_mut() = ScriptCache::default();
    tx.worker.interpreter.sweep();
    tell_replicas(tx, args)?;
    reply.ok();
    Ok(())
}

fn debug(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mode = Keyword::new(args[2]);
    tx.session.debugger = match &*mode {
        b"NO" => Debugger::Off,
        // redis-cli sends its script even after a refusal.
        b"YES" | b"SYNC" => Debugger::Wanted,
        _ => return Err(Error::fixed("ERR Use SCRIPT DEBUG YES/SYNC/NO")),
    };
    if &*mode == b"SYNC" {
        return Err(Error::fixed("ERR There is no SYNC mode: this connection's scripts will be traced and undone"));
    }
    reply.ok();
    Ok(())
}
