//! Setting, counting and removing fields.

use super::field_options::{Names, exact_fields};
use super::{edit, names_of, replicate_field};
use crate::commands::prelude::*;
use crate::store::{Count, Editor, Field, FieldValue, Hash, Item};
use crate::text::LongDouble;

const fn setter(command: Command) -> Command {
    command.member_at(2).keys(Keys::WRITES_FIRST).deny_oom().fast()
}

const fn counter(command: Command) -> Command {
    command.member_at(2).arity(Exactly(4)).keys(Keys::READS_AND_WRITES_FIRST).deny_oom().fast()
}

pub const FAMILY: Family = Family {
    group: Topic::Hashes,
    commands: &[
        setter(Command::write("hset", |tx, args, reply| set(tx, args, "hset").map(|added| reply.count(added))))
            .arity(AtLeast(4))
            .help("key field value [field value ...]", "Sets fields, and counts those that are new."),
        setter(Command::write("hmset", |tx, args, reply| set(tx, args, "hmset").map(|_| reply.ok())))
            .arity(AtLeast(4))
            .help("key field value [field value ...]", "An older form of HSET."),
        setter(Command::write("hsetnx", hsetnx))
            .arity(Exactly(4))
            .help("key field value", "Sets a field if it is missing."),
        counter(Command::write("hincrby", hincrby)).help("key field increment", "Adds to an integer in a field."),
        counter(Command::write("hincrbyfloat", hincrbyfloat))
            .help("key field increment", "Adds to a floating-point number in a field."),
        Command::write("hdel", hdel)
            .member_at(2)
            .arity(AtLeast(3))
            .keys(Keys::WRITES_FIRST)
            .fast()
            .help("key field [field ...]", "Removes fields."),
        Command::write("hgetdel", hgetdel)
            .member_at(4)
            .arity(AtLeast(5))
            .keys(Keys::READS_AND_WRITES_FIRST)
            .fast()
            .help("key FIELDS numfields field [field ...]", "Removes fields and returns what they held."),
    ],
};

#[inline]
fn set(tx: &mut WriteTx, args: Args, command: &str) -> Result<usize, Error> {
    let (pairs, []) = args[2..].as_chunks() else { return Err(Error::wrong_arity(command)) };
    edit(tx, args[1], names_of(pairs), |hash, _| {
        let added = hash.set_all(pairs);
        hash.notify_fields("hset", names_of(pairs));
        Ok(added)
    })
}

fn hsetnx(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    edit(tx, args[1], [args[2]], |hash, _| {
        let added = hash.update(args[2], |old| old.is_none().then_some((args[3], None)));
        if added {
            hash.notify_fields("hset", [args[2]]);
        }
        reply.integer(added.into());
        Ok(())
    })
}

/// Replaces a number, which is 0 in a missing field, and keeps its deadline. Gives back the sum and that deadline.
#[inline(always)]
fn add<Sum: FieldValue + Clone>(
    hash: &mut Editor<Hash>,
    name: &[u8],
    add_to: impl FnOnce(Option<Item>) -> Result<Sum, Error>,
) -> Result<(Sum, Option<u64>), Error> {
    let mut outcome = Err(Error::SYNTAX);
    hash.update(name, |old| {
        let deadline = old.and_then(|old| old.deadline);
        outcome = add_to(old.map(|old| old.value)).map(|sum| (sum, deadline));
        outcome.as_ref().ok().cloned()
    });
    outcome
}

fn hincrby(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let increment = parse::integer(args[3])?;
    let add_to = |old: Option<Item>| {
        let old = old.map_or(Some(0), Item::integer).ok_or(Error::fixed("ERR hash value is not an integer"))?;
        old.checked_add(increment).map(Count).ok_or(Error::OVERFLOW)
    };
    edit(tx, args[1], [args[2]], |hash, _| {
        let (Count(sum), _) = add(hash, args[2], add_to)?;
        reply.integer(sum);
        hash.notify_fields("hincrby", [args[2]]);
        Ok(())
    })
}

fn hincrbyfloat(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (key, name, increment) = (args[1], args[2], LongDouble::parse(args[3]).ok_or(Error::NOT_A_FLOAT)?);
    if !increment.is_finite() {
        return Err(Error::fixed("ERR value is NaN or Infinity"));
    }
    let add_to = |old: Option<Item>| {
        let old = old.unwrap_or(b"0"[..].into()).with(LongDouble::parse);
        let old = old.ok_or(Error::fixed("ERR hash value is not a float"))?;
        (old + increment).as_text().ok_or(Error::fixed("ERR increment would produce NaN or Infinity"))
    };
    edit(tx, key, [name], |hash, effects| {
        let (sum, deadline) = add(hash, name, add_to)?;
        hash.notify_fields("hincrbyfloat", [name]);
        // The result travels, since another machine might round differently.
        match deadline.is_some() && !effects.are_for_stock_replicas() {
            true => effects.add(&[b"HSETEX", key, b"KEEPTTL", b"FIELDS", b"1", name, &sum]),
            false => replicate_field(effects, key, Field { name: name.into(), value: sum[..].into(), deadline }),
        }
        reply.bulk(&sum);
        Ok(())
    })
}

fn hdel(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    edit(tx, args[1], args[2..].iter().copied(), |hash, _| {
        let mut removed = 0;
        for name in &args[2..] {
            if hash.remove_field(name) {
                hash.name_fields([name]);
                removed += 1;
            }
        }
        if removed > 0 {
            hash.notify(EventClasses::HASH, "hdel");
        }
        reply.count(removed);
        Ok(())
    })
}

fn hgetdel(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    edit(tx, args[1], args[4..].iter().copied(), |hash, effects| {
        let (names, mut removed) = (exact_fields(args)?, Names::new());
        reply.array(names.len());
        for name in names {
            reply.item_or_null(hash.view().and_then(|hash| hash.value(name)));
            removed.extend(hash.remove_field(name).then_some(*name));
        }
        if !removed.is_empty() {
            hash.notify_fields("hdel", &removed);
            effects.add_with(&[b"HDEL", args[1]], removed.len(), removed);
        }
        Ok(())
    })
}
