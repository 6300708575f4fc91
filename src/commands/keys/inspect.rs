//! Facts about keys.

use crate::commands::prelude::*;
use crate::store::{Hash, Item, Kind, List, ListView, Set, Table, Tracking, Type};
use crate::text::parse_integer;

const SECOND: &[Keys] = &[Keys::at(2, KeyAccess::Inspect)];

const fn object(command: Command) -> Command {
    command.arity(Exactly(3)).keys(SECOND)
}

pub const FAMILY: Family = Family {
    group: Topic::Keys,
    commands: &[
        Command::read("exists", exists)
            .arity(AtLeast(2))
            .keys(&[Keys::from(1, KeyAccess::Inspect)])
            .fast()
            .help("key [key ...]", "Counts the keys that exist."),
        Command::read("touch", touch)
            .arity(AtLeast(2))
            .keys(&[Keys::from(1, KeyAccess::Inspect)])
            .fast()
            .help("key [key ...]", "Marks keys as just used, and counts those that exist."),
        Command::read("type", type_of)
            .arity(Exactly(2))
            .keys(Keys::INSPECTS_FIRST)
            .fast()
            .help("key", "Returns the type of a key's value."),
        object(Command::read("object|encoding", encoding))
            .help("key", "Returns the Redis encoding nearest to how a value is stored."),
        object(Command::read("object|refcount", |tx, args, reply| fact(tx, args, reply, |_| Ok(1))))
            .help("key", "Returns 1: clients never share a value."),
        object(Command::read("object|idletime", idletime)).help("key", "Returns the seconds since a key was used."),
        object(Command::read("object|freq", freq)).help("key", "Returns a key's logarithmic use counter."),
        Command::read("memory|usage", memory_usage)
            .arity(AtLeast(3))
            .keys(SECOND)
            .help("key [SAMPLES count]", "Estimates the bytes that a key and its value take."),
    ],
};

fn exists(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(args[1..].iter().filter_map(|key| tx.peek(key)).count());
    Ok(())
}

fn touch(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    // Even for a client that has asked not to touch keys.
    let moment = crate::store::Moment { touches: true, ..tx.moment };
    reply.count(args[1..].iter().filter_map(|key| tx.peek(key)).inspect(|record| moment.touch(record)).count());
    Ok(())
}

fn type_of(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.status(tx.peek(args[1]).map_or("none", |record| record.kind().name()).as_bytes());
    Ok(())
}

fn encoding(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let name = tx.peek(args[2]).map(|record| match record.kind() {
        Kind::String if parse_integer(record.value()).is_some() => "int",
        Kind::String if record.as_large().is_none() && record.value().len() <= 44 => "embstr",
        Kind::String => "raw",
        Kind::Stream => "stream",
        Kind::Set if Set::view(record, 0).is_integers() => "intset",
        Kind::List if fills_a_listpack(List::view(record, 0)) => "quicklist",
        Kind::SortedSet if record.is_outgrown() => "skiplist",
        Kind::Set | Kind::Hash if record.is_outgrown() => "hashtable",
        Kind::Hash if Hash::view(record, 0).is_timed() => "listpackex",
        _ => "listpack",
    });
    reply.bulk_or_null(name.map(str::as_bytes));
    Ok(())
}

/// Whether the items would take more than the 8 KB that Redis gives a small list.
fn fills_a_listpack(list: ListView) -> bool {
    let size = |item: Item| match (item.integer(), item.text().len()) {
        (Some(0..0x80), _) => 2,
        (Some(-0x1000..0x1000), _) => 3,
        (Some(-0x8000..0x8000), _) => 4,
        (Some(-0x80_0000..0x80_0000), _) => 5,
        (Some(-0x8000_0000..0x8000_0000), _) => 6,
        (Some(_), _) => 10,
        (None, len @ ..64) => len + 2,
        (None, len @ ..126) => len + 3,
        (None, len @ ..4096) => len + 4,
        (None, len) => len + 7,
    };
    list.iter().try_fold(7, |total, item| Some(total + size(item)).filter(|total| *total <= 8192)).is_none()
}

fn fact(tx: &ReadTx, args: Args, reply: &mut dyn Reply, of: impl Fn(&Record) -> Result<usize, Error>) -> Outcome {
    match tx.peek(args[2]) {
        Some(record) => reply.count(of(record)?),
        None => reply.null(),
    }
    Ok(())
}

fn not_tracked(why_and_what: &str) -> Error {
    Error::new(format!(
        "ERR An LFU maxmemory policy is {why_and_what} not tracked. Please note that when switching between policies \
         at runtime LRU and LFU data will take some time to adjust."
    ))
}

fn idletime(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    fact(tx, args, reply, |record| match tx.moment.tracking {
        Tracking::Frequency { .. } => Err(not_tracked("selected, idle time")),
        _ => Ok(tx.moment.idle_seconds(record) as usize),
    })
}

fn freq(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    fact(tx, args, reply, |record| match tx.moment.tracking {
        Tracking::Frequency { .. } => Ok(tx.moment.frequency(record).into()),
        _ => Err(not_tracked("not selected, access frequency")),
    })
}

fn memory_usage(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    for option in args[3..].chunks(2) {
        match option {
            // Collections keep their own totals, so nothing needs sampling.
            [name, count] if name.eq_ignore_ascii_case(b"SAMPLES") && parse::integer(count)? >= 0 => {}
            _ => return Err(Error::SYNTAX),
        }
    }
    fact(tx, args, reply, |record| Ok(record.memory() + Table::BYTES_PER_RECORD))
}
