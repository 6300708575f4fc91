//! Strings as numbers.

use crate::commands::prelude::*;
use crate::store::{Str, StrView};
use crate::text::LongDouble;

const fn counter(command: Command) -> Command {
    command.keys(Keys::READS_AND_WRITES_FIRST).deny_oom().fast()
}

pub const FAMILY: Family = Family {
    group: Topic::Strings,
    commands: &[
        counter(Command::write("incr", |tx, args, reply| add(tx, args[1], 1, reply)))
            .arity(Exactly(2))
            .help("key", "Adds one to an integer."),
        counter(Command::write("decr", |tx, args, reply| add(tx, args[1], -1, reply)))
            .arity(Exactly(2))
            .help("key", "Takes one from an integer."),
        counter(Command::write("incrby", |tx, args, reply| add(tx, args[1], parse::integer(args[2])?, reply)))
            .arity(Exactly(3))
            .help("key increment", "Adds to an integer."),
        counter(Command::write("decrby", decrby)).arity(Exactly(3)).help("key decrement", "Takes from an integer."),
        counter(Command::write("incrbyfloat", incrbyfloat))
            .arity(Exactly(3))
            .help("key increment", "Adds to a floating-point number."),
    ],
};

fn add(tx: &mut WriteTx, key: &[u8], increment: i64, reply: &mut dyn Reply) -> Outcome {
    let mut counter = tx.edit::<Str>(key)?;
    // No number is long enough to lie in several runs.
    let current = counter.view().map_or(Ok(0), |string| parse::integer(string.run_at(0)))?;
    let sum = current.checked_add(increment).ok_or(Error::OVERFLOW)?;
    counter.set(&NumberText::integer(sum));
    counter.notify(EventClasses::STRING, "incrby");
    reply.integer(sum);
    Ok(())
}

fn decrby(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let increment = parse::integer(args[2])?.checked_neg().ok_or(Error::fixed("ERR decrement would overflow"))?;
    add(tx, args[1], increment, reply)
}

fn incrbyfloat(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut counter = tx.edit::<Str>(args[1])?;
    let current =
        LongDouble::parse(&counter.view().unwrap_or(StrView::Short(b"0")).whole()).ok_or(Error::NOT_A_FLOAT)?;
    let increment = LongDouble::parse(args[2]).ok_or(Error::NOT_A_FLOAT)?;
    let sum = (current + increment).as_text().ok_or(Error::fixed("ERR increment would produce NaN or Infinity"))?;
    counter.set(&sum);
    counter.notify(EventClasses::STRING, "incrbyfloat");
    // The result travels, since another machine might round differently.
    tx.effect(&[b"SET", args[1], &sum, b"KEEPTTL"]);
    reply.bulk(&sum);
    Ok(())
}
