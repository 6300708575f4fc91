//! `MONITOR`, `SLOWLOG` and `LATENCY`.

use std::collections::HashSet;

use super::prelude::*;
use crate::commands::Command;
use crate::engine::Caller;
use crate::text::parse_integer;

const fn slowlog(name: &'static str, handler: ServerFn) -> Command<ServerFn> {
    open(name, handler).flags(Flags::ADMIN)
}

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Server,
    commands: &[
        restricted("monitor", monitor).arity(Exactly(1)).help("", "Streams every command, a script's calls included."),
        slowlog("slowlog|get", slow_calls).arity(AtLeast(2)).help("[count]", "Returns the latest slow commands."),
        slowlog("slowlog|len", count_slow_calls).arity(Exactly(2)).help("", "Counts the slow commands kept."),
        slowlog("slowlog|reset", forget_slow_calls).arity(Exactly(2)).help("", "Forgets the slow commands."),
        restricted("latency|latest", latest).arity(Exactly(2)).help("", "Returns each event's latest and worst spike."),
        restricted("latency|history", history).arity(Exactly(3)).help("event", "Returns an event's spikes."),
        restricted("latency|histogram", histograms)
            .arity(AtLeast(2))
            .help("[command ...]", "Returns how many calls of each command took up to 1, 2, 4 ... microseconds."),
        restricted("latency|reset", forget_spikes).arity(AtLeast(2)).help("[event ...]", "Forgets spikes."),
    ],
};

fn monitor(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    if tx.caller != Caller::Client {
        return Err(Error::fixed("ERR MONITOR isn't allowed for DENY BLOCKING client"));
    }
    tx.session.is_monitor = true;
    tx.engine.monitors.set(&tx.session.client, true);
    reply.ok();
    Ok(())
}

fn slow_calls(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let count = match args[2..] {
        [] => 10,
        [count] => parse_integer(count)
            .filter(|count| *count >= -1)
            .ok_or(Error::fixed("ERR count should be greater than or equal to -1"))? as usize,
        _ => return Err(Error::wrong_arity("slowlog|get")),
    };
    let log = &tx.engine.slow_calls.lock().log;
    reply.array(count.min(log.len()));
    for call in log.iter().take(count) {
        reply.array(6);
        [call.id, call.unix_seconds, call.micros].into_iter().for_each(|number| reply.integer(number as i64));
        bulks(reply, &call.args);
        reply.bulk(call.address.as_bytes());
        reply.bulk(&call.client_name);
    }
    Ok(())
}

fn count_slow_calls(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(tx.engine.slow_calls.lock().log.len());
    Ok(())
}

fn forget_slow_calls(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    tx.engine.slow_calls.lock().log.clear();
    reply.ok();
    Ok(())
}

fn latest(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let events = &tx.engine.slow_calls.lock().spikes;
    reply.array(events.len());
    for (event, spikes) in events {
        let (second, millis) = spikes.history.back().copied().unwrap_or_default();
        reply.array(4);
        reply.bulk(event.as_bytes());
        [second, millis, spikes.worst].into_iter().for_each(|number| reply.integer(number as i64));
    }
    Ok(())
}

fn history(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let events = &tx.engine.slow_calls.lock().spikes;
    let history = events.get(&*String::from_utf8_lossy(args[2])).map(|it| it.history.clone()).unwrap_or_default();
    reply.array(history.len());
    for (second, millis) in history {
        reply.array(2);
        reply.integer(second as i64);
        reply.integer(millis as i64);
    }
    Ok(())
}

fn histograms(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (table, mut ids) = (&tx.engine.table, tx.engine.commands_in_use());
    if args.len() > 2 {
        let named: HashSet<_> = args[2..].iter().filter_map(|name| Some(table.named(name)?.id)).collect();
        ids.retain(|id| named.contains(id) || table.entries()[*id].parent.is_some_and(|it| named.contains(&it)));
    }
    let timed: Vec<_> = ids.into_iter().filter_map(|id| Some((id, tx.engine.times_of(id)?))).collect();
    reply.map(timed.len());
    for (id, times) in timed {
        let mut buckets: Vec<_> = times.doublings().filter(|(_, below)| *below > 0).collect();
        buckets.dedup_by_key(|(_, below)| *below);
        reply.bulk(table.entries()[id].spec.name.as_bytes());
        reply.map(2);
        integer_field(reply, "calls", times.count() as i64);
        reply.bulk(b"histogram_usec");
        reply.map(buckets.len());
        for (nanos, below) in buckets {
            // Redis's bounds are a 128th higher, and dashboards name them: 16, 33, 66, 132.
            reply.integer(((nanos + nanos / 128 - 1) / 1000) as i64);
            reply.integer(below as i64);
        }
    }
    Ok(())
}

fn forget_spikes(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let events = &mut tx.engine.slow_calls.lock().spikes;
    reply.count(events.extract_if(.., |event, _| args.len() == 2 || args[2..].contains(&event.as_bytes())).count());
    Ok(())
}
