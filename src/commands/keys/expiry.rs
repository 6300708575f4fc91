//! When keys expire.

use super::delete;
use crate::commands::deadline::TimeForm::{self, Millis, Seconds, UnixMillis, UnixSeconds};
use crate::commands::deadline::{ExpireIf, invalid_expire_time};
use crate::commands::prelude::*;

const fn setter(command: Command) -> Command {
    command.arity(AtLeast(3)).keys(Keys::WRITES_FIRST).fast()
}

const fn getter(command: Command) -> Command {
    command.arity(Exactly(2)).keys(Keys::READS_FIRST).fast()
}

pub const FAMILY: Family = Family {
    group: Topic::Keys,
    commands: &[
        setter(Command::write("expire", |tx, args, reply| expire(tx, args, reply, Seconds)))
            .help("key seconds [NX | XX | GT | LT]", "Makes a key expire after some seconds."),
        setter(Command::write("pexpire", |tx, args, reply| expire(tx, args, reply, Millis)))
            .help("key milliseconds [NX | XX | GT | LT]", "Makes a key expire after some milliseconds."),
        setter(Command::write("expireat", |tx, args, reply| expire(tx, args, reply, UnixSeconds)))
            .help("key unix-seconds [NX | XX | GT | LT]", "Makes a key expire at a Unix time."),
        setter(Command::write("pexpireat", |tx, args, reply| expire(tx, args, reply, UnixMillis)))
            .help("key unix-milliseconds [NX | XX | GT | LT]", "Makes a key expire at a Unix time in milliseconds."),
        setter(Command::write("persist", persist)).arity(Exactly(2)).help("key", "Stops a key from expiring."),
        getter(Command::read("ttl", |tx, args, reply| ttl(tx, args, reply, Seconds)))
            .help("key", "Returns the seconds until a key expires."),
        getter(Command::read("pttl", |tx, args, reply| ttl(tx, args, reply, Millis)))
            .help("key", "Returns the milliseconds until a key expires."),
        getter(Command::read("expiretime", |tx, args, reply| ttl(tx, args, reply, UnixSeconds)))
            .help("key", "Returns the Unix time at which a key expires."),
        getter(Command::read("pexpiretime", |tx, args, reply| ttl(tx, args, reply, UnixMillis)))
            .help("key", "Returns the Unix time in milliseconds at which a key expires."),
    ],
};

/// Gives a key a deadline, or deletes it if that has passed, provided that `allows` accepts its current one.
#[inline]
pub(in crate::commands) fn expire_at(
    tx: &mut WriteTx,
    key: &[u8],
    deadline: i64,
    allows: impl FnOnce(Option<u64>) -> bool,
) -> bool {
    let is_past = tx.is_past(deadline);
    let mut opened = tx.open(key);
    if !opened.record().is_some_and(|record| allows(record.deadline())) {
        return false;
    }
    if is_past {
        delete(&mut opened);
        tx.effect(&[b"DEL", key]);
    } else {
        opened.set_deadline(Some(deadline.max(0) as u64));
        opened.notify(EventClasses::GENERIC, "expire");
        tx.effect(&[b"PEXPIREAT", key, &NumberText::integer(deadline)]);
    }
    true
}

fn parse_conditions(options: Args) -> Result<ExpireIf, Error> {
    let mut conditions = ExpireIf::empty();
    for option in options {
        let unsupported = || Error::quoting("ERR Unsupported option ", option, "");
        conditions |= ExpireIf::of_option(&Keyword::new(option)).ok_or_else(unsupported)?;
    }
    if conditions.contains(ExpireIf::NX) && conditions != ExpireIf::NX {
        return Err(Error::fixed("ERR NX and XX, GT or LT options at the same time are not compatible"));
    }
    if conditions.contains(ExpireIf::GT | ExpireIf::LT) {
        return Err(Error::fixed("ERR GT and LT options at the same time are not compatible"));
    }
    Ok(conditions)
}

fn expire(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply, form: TimeForm) -> Outcome {
    let conditions = parse_conditions(&args[3..])?;
    let deadline = form.to_deadline(parse::integer(args[2])?, tx.now()).ok_or_else(|| invalid_expire_time(args[0]))?;
    reply.integer(expire_at(tx, args[1], deadline, |current| conditions.allows(current, deadline)).into());
    Ok(())
}

fn persist(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut opened = tx.open(args[1]);
    let had_deadline = opened.deadline().is_some();
    if had_deadline {
        opened.set_deadline(None);
        opened.notify(EventClasses::GENERIC, "persist");
    }
    reply.integer(had_deadline.into());
    Ok(())
}

fn ttl(tx: &ReadTx, args: Args, reply: &mut dyn Reply, form: TimeForm) -> Outcome {
    reply.integer(match tx.peek(args[1]).map(Record::deadline) {
        None => -2,
        Some(None) => -1,
        Some(Some(deadline)) => form.express(deadline, tx.now()),
    });
    Ok(())
}
