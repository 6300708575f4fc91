//! `FUNCTION SHADOW`

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hashbrown::HashSet;

use super::comparison::{Example, Findings};
use super::{Shadow, allowance_for};
use crate::commands::Arity::AtLeast;
use crate::commands::{Command, Flags};
use crate::engine::scripts::errors::{write_number, write_traceback};
use crate::engine::scripts::functions::{libraries, read_payload};
use crate::engine::scripts::memory_limit;
use crate::engine::scripts::trial::dry_run::write_time;
use crate::engine::{EngineFn, Transaction};
use crate::protocol::{Args, Error, Keyword, Outcome, Reply, parse};
use crate::scripting::{Libraries, Library, Limits, OnClash};

const LONGEST_MILLIS: i64 = 24 * 60 * 60 * 1000;

/// For operators, as `MONITOR` is: it shows other clients' calls.
pub(in crate::engine::scripts) const COMMAND: Command<EngineFn> = Command::new("function|shadow", shadow as EngineFn)
    .arity(AtLeast(3))
    .flags(Flags::ADMIN.union(Flags::NO_SCRIPT).union(Flags::STALE))
    .help(
        "START payload milliseconds percent | STOP",
        "Tries a dump's libraries on a sample of real calls, within a share of the time. STOP gives the findings.",
    );

fn shadow(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    match (&*Keyword::new(args[2]), &args[3..]) {
        (b"START", [payload, millis, percent]) => {
            let (millis @ 1..=LONGEST_MILLIS, percent @ 1..=100) = (parse::integer(millis)?, parse::integer(percent)?)
            else {
                return Err(Error::fixed(
                    "ERR A shadow lasts up to a day, and takes from 1 to 100 percent of the time",
                ));
            };
            start(tx, payload, Duration::from_millis(millis as u64), percent as u32).map(|()| reply.ok())
        }
        (b"STOP", []) => stop(tx, reply),
        _ => Err(Error::SYNTAX),
    }
}

fn start(tx: &mut Transaction, payload: &[u8], time: Duration, percent: u32) -> Outcome {
    static SHADOWS: AtomicU64 = AtomicU64::new(1);
    let (scripts, owner, live) = (&tx.engine.scripts, tx.session.client.id, libraries(tx)?.clone());
    scripts.shadowing.tidy(&tx.engine.clients);
    let mut shadow = scripts.shadowing.shadow.lock();
    if shadow.as_ref().is_some_and(|shadow| shadow.owner != owner && scripts.shadowing.is_running()) {
        return Err(Error::fixed("ERR Another client's shadow is running"));
    }

    let sources = read_payload(payload)?;
    let (old, new): (HashSet<_>, HashSet<_>) = (live.sources().collect(), sources.iter().map(Vec::as_slice).collect());
    let limits = Limits { memory: memory_limit(tx.config()), load_time: Some(Limits::LOAD_TIME) };
    let vm = tx.worker.interpreter.trial_vm(scripts, &tx.worker.config);
    let load = |source: &&[u8]| Limits::check_source(source).and_then(|()| vm.load_library(source, limits));
    let candidates =
        Libraries::default().with(new.difference(&old).map(load).collect::<Result<_, _>>()?, OnClash::Refuse)?;

    let replaced =
        live.iter().filter(|library| !new.contains(library.source())).flat_map(|Library { functions, .. }| functions);
    let findings = replaced.map(|function| {
        (
            function.name.clone(),
            Findings { allowance: allowance_for(function.statistics.summary().p99), ..Findings::default() },
        )
    });
    *shadow = Some(Shadow {
        owner,
        ends: Instant::now() + time,
        percent,
        candidates,
        findings: findings.collect(),
        called: 0,
    });
    scripts.shadowing.running.store(SHADOWS.fetch_add(1, Relaxed), Relaxed);
    Ok(())
}

fn stop(tx: &mut Transaction, reply: &mut dyn Reply) -> Outcome {
    let shadowing = &tx.engine.scripts.shadowing;
    let shadow = shadowing.shadow.lock().take_if(|shadow| shadow.owner == tx.session.client.id);
    let mut findings: Vec<_> =
        shadow.ok_or(Error::fixed("ERR This client has no shadow"))?.findings.into_iter().collect();
    shadowing.tidy(&tx.engine.clients);
    findings.sort_by(|left, right| left.0.cmp(&right.0));
    reply.array(findings.len());
    for (function, findings) in findings {
        reply.map(8);
        reply.texts(&["function", &function]);
        write_number("compared", findings.compared, reply);
        write_number("undecided", findings.undecided, reply);
        write_number("differences", findings.differences, reply);
        write_number("errors", findings.errors, reply);
        write_time("live_nsec", findings.live_time, reply);
        write_time("new_nsec", findings.new_time, reply);
        reply.bulk(b"examples");
        reply.array(findings.examples.len());
        findings.examples.iter().for_each(|example| write_example(example, reply));
    }
    Ok(())
}

fn write_example(Example { is_error, call, replies, writes, traceback }: &Example, reply: &mut dyn Reply) {
    reply.map(7);
    reply.texts(&["kind", if *is_error { "error" } else { "difference" }, "call", call]);
    reply.texts(&["live_reply", &replies[0], "new_reply", &replies[1]]);
    for (name, lines) in ["live_writes", "new_writes"].into_iter().zip(writes) {
        reply.bulk(name.as_bytes());
        reply.array(lines.len());
        lines.iter().for_each(|line| reply.bulk(line.as_bytes()));
    }
    write_traceback(traceback, reply);
}
