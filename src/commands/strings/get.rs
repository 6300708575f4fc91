//! Reading whole strings, and removing or renewing them on the way.

use super::answer;
use super::set::ValueTest;
use crate::commands::deadline::TimeForm;
use crate::commands::keys::{delete, expire_at};
use crate::commands::prelude::*;
use crate::store::{Str, StrView};

pub const FAMILY: Family = Family {
    group: Topic::Strings,
    commands: &[
        Command::read("get", get).arity(Exactly(2)).keys(Keys::READS_FIRST).fast().help("key", "Returns a string."),
        Command::read("mget", mget)
            .arity(AtLeast(2))
            .keys(&[Keys::from(1, KeyAccess::Read)])
            .fast()
            .help("key [key ...]", "Returns several strings."),
        Command::write("getdel", getdel)
            .arity(Exactly(2))
            .keys(Keys::READS_AND_WRITES_FIRST)
            .fast()
            .help("key", "Removes a string and returns what it held."),
        Command::write("getex", getex).arity(AtLeast(2)).keys(Keys::READS_AND_WRITES_FIRST).fast().help(
            "key [EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds | PERSIST]",
            "Returns a string and changes when it expires.",
        ),
        Command::read("digest", digest)
            .arity(Exactly(2))
            .keys(Keys::READS_FIRST)
            .fast()
            .help("key", "Returns the XXH3 hash of a string."),
        Command::write("delex", delex).arity(AtLeast(2)).keys(Keys::READS_AND_WRITES_FIRST).fast().help(
            "key [IFEQ value | IFNE value | IFDEQ digest | IFDNE digest]",
            "Removes a key if its string passes a comparison.",
        ),
        Command::write("delifeq", delifeq)
            .arity(Exactly(3))
            .keys(Keys::READS_AND_WRITES_FIRST)
            .fast()
            .help("key value", "Removes a string if it equals a value."),
    ],
};

fn get(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    answer(reply, tx.get::<Str>(args[1])?);
    Ok(())
}

fn mget(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.array(args.len() - 1);
    for key in &args[1..] {
        answer(reply, tx.get::<Str>(key).unwrap_or(None));
    }
    Ok(())
}

fn getdel(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut string = tx.edit::<Str>(args[1])?;
    answer(reply, string.view());
    if delete(&mut string) {
        tx.effect(&[b"DEL", args[1]]); // A replica needs the removal, not the read.
    }
    Ok(())
}

fn getex(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (key, now) = (args[1], tx.now());
    let (mut time, mut persist, mut rest) = (None, false, args[2..].iter());
    while let Some(option) = rest.next() {
        // An option may be repeated, but not joined by another.
        match TimeForm::of_option(&Keyword::new(option)) {
            Some(form) if !persist && time.is_none_or(|(earlier, _)| earlier == form) => {
                time = Some((form, parse::value(&mut rest)?));
            }
            None if time.is_none() && option.eq_ignore_ascii_case(b"PERSIST") => persist = true,
            _ => return Err(Error::SYNTAX),
        }
    }
    let mut string = tx.edit::<Str>(key)?;
    let Some(value) = string.view() else {
        reply.null();
        return Ok(());
    };
    let deadline = time.map(|(form, time)| form.parse_positive(time, now, args[0])).transpose()?;
    answer(reply, Some(value));
    if let Some(deadline) = deadline {
        expire_at(tx, key, deadline, |_| true);
    } else if persist && string.deadline().is_some() {
        string.set_deadline(None);
        string.notify(EventClasses::GENERIC, "persist");
        tx.effect(&[b"PERSIST", key]);
    }
    Ok(())
}

pub(super) fn digest_of(value: StrView) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&value.whole()))
}

fn digest(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.bulk_or_null(tx.get::<Str>(args[1])?.map(digest_of).as_deref().map(str::as_bytes));
    Ok(())
}

fn delex(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let comparison = match args[2..] {
        [] => None,
        [option, operand] => Some(
            ValueTest::parse(&Keyword::new(option), operand)
                .ok_or(Error::fixed("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE"))?,
        ),
        _ => return Err(Error::wrong_arity("delex")),
    };
    delete_if(tx, args[1], comparison, reply).map_err(|error| match error == Error::WRONG_TYPE {
        true => Error::fixed("ERR Key should be of string type if conditions are specified"),
        false => error,
    })
}

fn delifeq(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    delete_if(tx, args[1], ValueTest::parse(b"IFEQ", args[2]), reply)
}

fn delete_if(tx: &mut WriteTx, key: &[u8], comparison: Option<ValueTest>, reply: &mut dyn Reply) -> Outcome {
    let removed = match comparison {
        None => delete(&mut tx.open(key)),
        Some(comparison) => {
            let mut string = tx.edit::<Str>(key)?;
            comparison.holds(string.view())? && delete(&mut string)
        }
    };
    if removed {
        tx.effect(&[b"DEL", key]);
    }
    reply.integer(removed.into());
    Ok(())
}
