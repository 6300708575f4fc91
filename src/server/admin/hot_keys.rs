//! `HOTKEYS`.

use std::ops::RangeInclusive;
use std::time::Duration;

use nix::sys::resource::UsageWho;

use super::prelude::*;
use super::sampling::cpu_times;
use crate::cluster::{SLOTS, SlotSet};
use crate::commands::Command;
use crate::engine::hot_keys::{HotKeyCounts, Ranking, Wish};
use crate::text::parse_integer;

const fn command(name: &'static str, handler: ServerFn) -> Command<ServerFn> {
    Command::new(name, handler).flags(Flags::ADMIN).flags(Flags::NO_SCRIPT).arity(Exactly(2))
}

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Server,
    commands: &[
        command("hotkeys|start", start).arity(AtLeast(2)).help(
            "METRICS count [CPU] [NET] [COUNT keys] [DURATION seconds] [SAMPLE ratio] [SLOTS count slot [slot ...]]",
            "Starts counting the time and the bytes that each key takes.",
        ),
        command("hotkeys|stop", stop).help("", "Stops counting, and keeps the result."),
        command("hotkeys|get", get).help("", "Returns the keys that have taken the most."),
        command("hotkeys|reset", reset).help("", "Forgets the result."),
    ],
};

fn within(range: RangeInclusive<usize>, arg: &[u8], error: &'static str) -> Result<usize, Error> {
    let number = parse_integer(arg).and_then(|number| usize::try_from(number).ok());
    number.filter(|number| range.contains(number)).ok_or(Error::fixed(error))
}

fn start(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    if tx.engine.hot_keys.is_on() {
        return Err(Error::fixed("ERR hotkey tracking session already in progress"));
    }
    let (mut wish, mut rest) = parse_metrics(&args[2..])?;
    while let [option, value, more @ ..] = rest {
        rest = more;
        match &*Keyword::new(option) {
            b"COUNT" => wish.count = within(1..=64, value, "ERR COUNT must be between 1 and 64")?,
            b"SAMPLE" => wish.sample_ratio = within(1..=i32::MAX as usize, value, "ERR SAMPLE ratio must be positive")?,
            b"DURATION" => {
                let seconds = within(1..=1_000_000, value, "ERR DURATION must be between 1 and 1000000")?;
                wish.duration = Some(Duration::from_secs(seconds as u64));
            }
            b"SLOTS" if !tx.config().cluster_enabled => {
                return Err(Error::fixed("ERR SLOTS parameter cannot be used in non-cluster mode"));
            }
            b"SLOTS" if wish.slots.is_some() => return Err(Error::fixed("ERR SLOTS parameter already specified")),
            b"SLOTS" => {
                let count = within(1..=SLOTS.into(), value, "ERR SLOTS count must be between 1 and 16384")?;
                let slots = rest.split_off(..count).ok_or(Error::fixed("ERR not enough slot numbers provided"))?;
                wish.slots = Some(parse_slots(slots, &own_slots(tx)?)?);
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    if !rest.is_empty() {
        return Err(Error::SYNTAX);
    }
    tx.engine.hot_keys.start(wish, || cpu_times(UsageWho::RUSAGE_SELF));
    reply.ok();
    Ok(())
}

/// Also gives the arguments after them. As on Redis, an unknown metric beside a known one is passed over.
fn parse_metrics(args: Args) -> Result<(Wish, Args), Error> {
    let (count, rest) = match args {
        [word, count, rest @ ..] if word.eq_ignore_ascii_case(b"METRICS") => (count, rest),
        _ => return Err(Error::fixed("ERR METRICS parameter is required")),
    };
    let (names, rest) = rest
        .split_at_checked(within(1..=2, count, "ERR METRICS count must be > 0 and <= 2")?)
        .ok_or(Error::fixed("ERR METRICS count does not match number of metric types provided"))?;
    let ranking = |metric: &str| match names.iter().filter(|name| name.eq_ignore_ascii_case(metric.as_bytes())).count()
    {
        times @ ..2 => Ok((times == 1).then(Ranking::default)),
        _ => Err(Error::new(format!("ERR METRICS {metric} defined more than once!"))),
    };
    match (ranking("CPU")?, ranking("NET")?) {
        (None, None) => Err(Error::fixed("ERR METRICS no valid metrics passed. Supported: CPU|NET")),
        (by_time, by_bytes) => {
            Ok((Wish { by_time, by_bytes, count: 10, duration: None, sample_ratio: 1, slots: None }, rest))
        }
    }
}

fn parse_slots(args: Args, own: &SlotSet) -> Result<SlotSet, Error> {
    let mut slots = SlotSet::NONE;
    for arg in args {
        match within(0..=usize::from(SLOTS) - 1, arg, "ERR Invalid or out of range slot")? as u16 {
            slot if !own.contains(slot) => return Err(Error::new(format!("ERR slot {slot} not handled by this node"))),
            slot if slots.contains(slot) => return Err(Error::fixed("ERR duplicate slot number")),
            slot => slots.extend([slot]),
        }
    }
    Ok(slots)
}

fn own_slots(tx: &Transaction) -> Result<SlotSet, Error> {
    Ok(tx.state()?.store.holding().map_or(SlotSet::ALL, |holding| holding.slots.clone()))
}

fn stop(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    if tx.engine.hot_keys.stop() {
        reply.ok()
    } else {
        reply.null()
    }
    Ok(())
}

fn reset(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    if tx.engine.hot_keys.is_on() {
        return Err(Error::fixed("ERR hotkey tracking session in progress, stop tracking first"));
    }
    tx.engine.hot_keys.collection.lock().take();
    reply.ok();
    Ok(())
}

fn get(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    match &*tx.engine.hot_keys.collection.lock() {
        Some(collection) => describe(collection, &own_slots(tx)?, reply),
        None => reply.null(),
    }
    Ok(())
}

fn describe(collection: &HotKeyCounts, own_slots: &SlotSet, reply: &mut dyn Reply) {
    let (HotKeyCounts { wish, all, in_slots, sampled, .. }, [lasted, user, system]) = (collection, collection.times());
    let (has_slots, has_time) = (wish.slots.is_some(), wish.by_time.is_some());
    let is_sampled = has_slots && wish.sample_ratio > 1;
    let figures = [
        ("sampled-commands-selected-slots-us", sampled.nanos / 1000, is_sampled),
        ("all-commands-selected-slots-us", in_slots.nanos / 1000, has_slots),
        ("all-commands-all-slots-us", all.nanos / 1000, true),
        ("net-bytes-sampled-commands-selected-slots", sampled.bytes, is_sampled),
        ("net-bytes-all-commands-selected-slots", in_slots.bytes, has_slots),
        ("net-bytes-all-commands-all-slots", all.bytes, true),
        ("collection-start-time-unix-ms", collection.started_at, true),
        ("collection-duration-ms", lasted.as_millis() as u64, true),
        ("total-cpu-time-user-ms", user.as_millis() as u64, has_time),
        ("total-cpu-time-sys-ms", system.as_millis() as u64, has_time),
        ("total-net-bytes", sampled.bytes, wish.by_bytes.is_some()),
    ];
    let figures = figures.iter().filter(|(.., is_shown)| *is_shown);
    let rankings = [("by-cpu-time-us", &wish.by_time, 1000), ("by-net-bytes", &wish.by_bytes, 1)];
    let rankings = rankings.iter().filter_map(|(name, ranking, unit)| Some((name, ranking.as_ref()?, unit)));
    reply.array(1);
    reply.map(3 + figures.clone().count() + rankings.clone().count());
    integer_field(reply, "tracking-active", collection.is_active().into());
    integer_field(reply, "sample-ratio", wish.sample_ratio as i64);
    reply.bulk(b"selected-slots");
    describe_slots(wish.slots.as_ref().unwrap_or(own_slots), reply);
    figures.for_each(|(name, figure, _)| integer_field(reply, name, *figure as i64));
    for (name, ranking, unit) in rankings {
        let keys = ranking.heaviest(wish.count);
        reply.bulk(name.as_bytes());
        reply.array(2 * keys.len());
        for (key, weight) in keys {
            reply.bulk(key);
            reply.integer((weight / unit) as i64);
        }
    }
}

fn describe_slots(slots: &SlotSet, reply: &mut dyn Reply) {
    reply.array(slots.ranges().count());
    for range in slots.ranges() {
        let ends = &[*range.start(), *range.end()][..range.len().min(2)];
        reply.array(ends.len());
        ends.iter().for_each(|slot| reply.integer((*slot).into()));
    }
}
