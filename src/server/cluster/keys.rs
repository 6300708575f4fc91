//! The keys of a slot.

use super::{query, require_cluster_mode};
use crate::cluster::{SLOTS, key_slot};
use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::{Command, Family, Flags, Topic};
use crate::engine::Transaction;
use crate::protocol::{Args, Error, Keyword, Outcome, Reply, parse};
use crate::server::{Peer, ServerFn};
use crate::store::Table;

const fn reading(name: &'static str, handler: ServerFn) -> Command<ServerFn> {
    Command::new(name, handler).flags(Flags::STALE.union(Flags::SHARES))
}

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Cluster,
    commands: &[
        query("cluster|keyslot", keyslot).arity(Exactly(3)).help("key", "Returns the slot of a key."),
        reading("cluster|countkeysinslot", count)
            .arity(Exactly(3))
            .help("slot", "Counts this server's keys in a slot."),
        reading("cluster|getkeysinslot", list).arity(Exactly(4)).help("slot count", "Returns some keys of a slot."),
        query("cluster|slot-stats", stats).arity(AtLeast(4)).help(
            "SLOTSRANGE start end | ORDERBY KEY-COUNT [LIMIT count] [ASC | DESC]",
            "Counts the keys in each of this shard's slots.",
        ),
    ],
};

fn slot(arg: &[u8], invalid: &'static str) -> Result<u16, Error> {
    u16::try_from(parse::integer(arg)?).ok().filter(|slot| *slot < SLOTS).ok_or(Error::fixed(invalid))
}

fn table<'t>(tx: &'t Transaction, slot: u16) -> Result<&'t Table, Error> {
    Ok(tx.state()?.store.databases()[0].table().of_slot(slot))
}

fn keyslot(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    require_cluster_mode(tx)?;
    reply.integer(key_slot(args[2]).into());
    Ok(())
}

fn count(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    require_cluster_mode(tx)?;
    reply.count(table(tx, slot(args[2], "ERR Invalid slot")?)?.len());
    Ok(())
}

fn list(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    const INVALID: &str = "ERR Invalid slot or number of keys";
    require_cluster_mode(tx)?;
    let table = table(tx, slot(args[2], INVALID)?)?;
    let count = parse::at_least(0, args[3], Error::fixed(INVALID))?.min(table.len());
    reply.array(count);
    table.iter().take(count).for_each(|record| reply.bulk(record.key()));
    Ok(())
}

fn stats(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    require_cluster_mode(tx)?;
    let (state, shard) = (tx.state()?, &tx.config().shard);
    let is_own =
        |slot: &u16| state.routing.map().map_or(state.routing.is_alone(), |map| map.slots_of(shard).contains(*slot));
    let counts = (0..SLOTS).filter(is_own).map(|slot| (slot, state.store.databases()[0].table().of_slot(slot).len()));
    let rows: Vec<_> = match (&*Keyword::new(args[2]), &args[3..]) {
        (b"SLOTSRANGE", [start, end]) => {
            let invalid = "ERR Invalid or out of range slot";
            let [start, end] = [start, end].map(|arg| slot(arg, invalid).or(Err(Error::fixed(invalid))));
            let (start, end) = (start?, end?);
            if start > end {
                return Err(Error::new(format!("ERR Start slot number {start} is greater than end slot number {end}")));
            }
            counts.filter(|(slot, _)| (start..=end).contains(slot)).collect()
        }
        (b"ORDERBY", [metric, options @ ..]) => ordered(counts.collect(), metric, options)?,
        _ => {
            let lead = "ERR unknown subcommand or wrong number of arguments for '";
            return Err(Error::quoting(lead, args[1], "'. Try CLUSTER HELP."));
        }
    };
    reply.array(rows.len());
    for (slot, keys) in rows {
        reply.array(2);
        reply.integer(slot.into());
        reply.map(1);
        reply.texts(&["key-count"]);
        reply.count(keys);
    }
    Ok(())
}

fn ordered(mut rows: Vec<(u16, usize)>, metric: &[u8], options: Args) -> Result<Vec<(u16, usize)>, Error> {
    const BAD_LIMIT: Error = Error::fixed("ERR Limit has to lie in between 1 and 16384 (maximum number of slots).");
    if !metric.eq_ignore_ascii_case(b"key-count") {
        return Err(Error::fixed("ERR Unrecognized sort metric for ORDERBY."));
    }
    let (mut limit, mut is_rising, mut rest) = (usize::from(SLOTS), false, options.iter());
    while let Some(option) = rest.next() {
        match &*Keyword::new(option) {
            b"LIMIT" => limit = parse::at_least(1, parse::value(&mut rest)?, BAD_LIMIT)?,
            order @ (b"ASC" | b"DESC") => is_rising = order == b"ASC",
            _ => return Err(Error::SYNTAX),
        }
    }
    if limit > usize::from(SLOTS) {
        return Err(BAD_LIMIT);
    }
    rows.sort_by_key(|(_, keys)| if is_rising { *keys } else { !*keys });
    rows.truncate(limit);
    Ok(rows)
}
