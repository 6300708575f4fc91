//! Listing, counting and emptying whole databases.

use crate::cluster::pattern_slot;
use crate::commands::prelude::*;
use crate::commands::scan::Scan;
use crate::text::Glob;

/// A replica cannot delete overdue keys, and may hold nothing else.
const RANDOM_TRIES: usize = 100;

pub const FAMILY: Family = Family {
    group: Topic::Keys,
    commands: &[
        Command::read("keys", keys)
            .arity(Exactly(2))
            .flags(Flags::DANGEROUS)
            .help("pattern", "Returns every key that matches a pattern."),
        Command::read("scan", scan)
            .arity(AtLeast(2))
            .help("cursor [MATCH pattern] [COUNT count] [TYPE type]", "Walks the keys, a few at a time."),
        Command::read("randomkey", randomkey).arity(Exactly(1)).help("", "Returns a random key."),
        Command::read("dbsize", dbsize).arity(Exactly(1)).fast().help("", "Counts the keys in the database."),
        Command::write("flushdb", |tx, args, reply| flush(tx, args, reply, |tx| tx.flush(tx.db)))
            .flags(Flags::DANGEROUS)
            .help("[ASYNC | SYNC]", "Removes every key in the database."),
        Command::write("flushall", |tx, args, reply| flush(tx, args, reply, |tx| tx.flush_all()))
            .flags(Flags::DANGEROUS)
            .help("[ASYNC | SYNC]", "Removes every key in every database."),
        Command::write("swapdb", swapdb)
            .arity(Exactly(3))
            .flags(Flags::DANGEROUS)
            .fast()
            .help("index1 index2", "Exchanges the contents of two databases."),
    ],
};

/// The one slot that has to be searched for a pattern.
fn only_slot(tx: &ReadTx, pattern: &[u8]) -> Option<u16> {
    tx.keyspace().table().is_by_slot().then(|| pattern_slot(pattern))?
}

fn keys(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (pattern, array, mut count) = (Glob::new(args[1]), reply.open_array(), 0);
    let visit = |record: &Record| {
        if pattern.matches(record.key()) && !record.is_overdue(tx.moment.horizon) {
            reply.bulk(record.key());
            count += 1;
        }
    };
    match only_slot(tx, args[1]) {
        Some(slot) => tx.keyspace().table().of_slot(slot).iter().for_each(visit),
        None => tx.keyspace().table().iter().for_each(visit),
    }
    reply.close_array(array, count);
    Ok(())
}

fn scan(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut type_name = None;
    let scan = Scan::parse(&args[1..], |option, rest| {
        type_name =
            Some(if option == b"TYPE" { parse::value(rest)? } else { return Err(Scan::unknown_option(option)) });
        Ok(())
    })?;
    let mut found = smallvec::SmallVec::<[&[u8]; 32]>::new();
    let next = tx.keyspace().table().scan(scan.cursor, scan.count, only_slot(tx, scan.pattern_text), |record| {
        let of_type = type_name.is_none_or(|name| name.eq_ignore_ascii_case(record.kind().name().as_bytes()));
        if scan.matches(record.key()) && tx.is_live(record) && of_type {
            found.push(record.key());
        }
    });
    Scan::begin_reply(reply, next, found.len());
    found.iter().for_each(|key| reply.bulk(key));
    Ok(())
}

fn randomkey(tx: &ReadTx, _: Args, reply: &mut dyn Reply) -> Outcome {
    let table = tx.keyspace().table();
    let picked = std::iter::from_fn(|| table.random()).take(RANDOM_TRIES).find(|record| tx.is_live(record));
    let record = picked.or_else(|| table.iter().find(|record| !record.is_overdue(tx.moment.horizon)));
    reply.bulk_or_null(record.map(Record::key));
    Ok(())
}

fn dbsize(tx: &ReadTx, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(tx.keyspace().table().len());
    Ok(())
}

fn flush(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply, empty: fn(&mut WriteTx)) -> Outcome {
    parse::flush_mode(&args[1..], Error::SYNTAX)?;
    empty(tx);
    tx.effect(args); // Even when there was nothing to flush here: a writable replica may have keys.
    reply.ok();
    Ok(())
}

fn swapdb(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    if tx.config.cluster_enabled {
        return Err(Error::fixed("ERR SWAPDB is not allowed in cluster mode"));
    }
    parse::short_integer(args[1]).or(Err(Error::fixed("ERR invalid first DB index")))?;
    parse::short_integer(args[2]).or(Err(Error::fixed("ERR invalid second DB index")))?;
    tx.swap_databases(tx.database(args[1])?, tx.database(args[2])?);
    reply.ok();
    Ok(())
}
