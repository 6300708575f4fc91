//! Reading hashes.

use smallvec::SmallVec;

use super::view;
use crate::commands::prelude::*;
use crate::commands::random::{self, Pickable};
use crate::commands::scan::Scan;
use crate::store::{Field, Hash, HashView, Member};

pub const FAMILY: Family = Family {
    group: Topic::Hashes,
    commands: &[
        Command::read("hget", hget)
            .member_at(2)
            .arity(Exactly(3))
            .keys(Keys::READS_FIRST)
            .fast()
            .help("key field", "Returns the value of a field."),
        Command::read("hmget", hmget)
            .member_at(2)
            .arity(AtLeast(3))
            .keys(Keys::READS_FIRST)
            .fast()
            .help("key field [field ...]", "Returns the values of several fields."),
        Command::read("hgetall", hgetall)
            .arity(Exactly(2))
            .keys(Keys::READS_FIRST)
            .help("key", "Returns every field with its value."),
        Command::read("hkeys", |tx, args, reply| list(tx, args, reply, 0))
            .arity(Exactly(2))
            .keys(Keys::READS_FIRST)
            .help("key", "Returns the name of every field."),
        Command::read("hvals", |tx, args, reply| list(tx, args, reply, 1))
            .arity(Exactly(2))
            .keys(Keys::READS_FIRST)
            .help("key", "Returns the value of every field."),
        Command::read("hlen", hlen)
            .arity(Exactly(2))
            .keys(Keys::INSPECTS_FIRST)
            .fast()
            .help("key", "Counts the fields of a hash."),
        Command::read("hexists", hexists)
            .member_at(2)
            .arity(Exactly(3))
            .keys(Keys::INSPECTS_FIRST)
            .fast()
            .help("key field", "Says whether a field exists."),
        Command::read("hstrlen", hstrlen)
            .member_at(2)
            .arity(Exactly(3))
            .keys(Keys::INSPECTS_FIRST)
            .fast()
            .help("key field", "Returns the length of a field's value."),
        Command::read("hrandfield", hrandfield)
            .arity(AtLeast(2))
            .keys(Keys::READS_FIRST)
            .help("key [count [WITHVALUES]]", "Returns random fields. A negative count allows repeats."),
        Command::read("hscan", hscan)
            .arity(AtLeast(3))
            .keys(Keys::READS_FIRST)
            .help("key cursor [MATCH pattern] [COUNT count] [NOVALUES]", "Walks the fields, a few at a time."),
    ],
};

fn hget(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.item_or_null(view(tx, args[1])?.value(args[2]));
    Ok(())
}

fn hmget(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let hash = view(tx, args[1])?;
    reply.array(args.len() - 2);
    args[2..].iter().for_each(|name| reply.item_or_null(hash.value(name)));
    Ok(())
}

fn hgetall(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let hash = view(tx, args[1])?;
    reply.map(hash.len());
    hash.visit(|[name, value], _| {
        reply.bulk(name);
        reply.bulk(value);
    });
    Ok(())
}

/// `part` is 0 for the names and 1 for the values.
fn list(tx: &ReadTx, args: Args, reply: &mut dyn Reply, part: usize) -> Outcome {
    let hash = view(tx, args[1])?;
    reply.array(hash.len());
    hash.visit(|pair, _| reply.bulk(&pair[part]));
    Ok(())
}

fn hlen(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(view(tx, args[1])?.len());
    Ok(())
}

fn hexists(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.integer(view(tx, args[1])?.get(args[2]).is_some().into());
    Ok(())
}

fn hstrlen(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(view(tx, args[1])?.value(args[2]).map_or(0, |value| value.text().len()));
    Ok(())
}

impl<'a> Pickable for HashView<'a> {
    type Item = Field<'a>;

    fn size(self) -> usize {
        self.len()
    }

    fn items(self) -> impl Iterator<Item = Field<'a>> {
        self.iter()
    }

    fn is_quick(self) -> bool {
        self.picks_quickly()
    }

    fn pick(self) -> Option<Field<'a>> {
        self.random()
    }

    fn name(field: &Self::Item) -> Member<'_> {
        field.name.text()
    }
}

fn hrandfield(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    if args.len() == 2 {
        reply.item_or_null(view(tx, args[1])?.random().map(|field| field.name));
        return Ok(());
    }
    let (count, with_values) = random::parse_count(&args[2..], "WITHVALUES")?;
    let reply_bytes = |field: &Field| field.name.text().len() + if with_values { field.value.text().len() } else { 0 };
    let picks = random::sample(view(tx, args[1])?, count, reply_bytes)?;
    match with_values {
        true => reply.pairs(picks.len()),
        false => reply.array(picks.len()),
    }
    for field in &picks {
        if with_values {
            reply.pair();
        }
        reply.item(field.name);
        if with_values {
            reply.item(field.value);
        }
    }
    Ok(())
}

fn hscan(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    Scan::parse_cursor(args[2])?;
    let Some(hash) = tx.get::<Hash>(args[1])? else {
        Scan::begin_reply(reply, 0, 0);
        return Ok(());
    };
    let mut with_values = true;
    let scan = Scan::parse(&args[2..], |option, _| {
        with_values = false;
        if option == b"NOVALUES" { Ok(()) } else { Err(Error::SYNTAX) }
    })?;
    let (mut found, width) = (SmallVec::<[Member; 64]>::new(), 1 + usize::from(with_values));
    let next = hash.scan(scan.cursor, scan.count, |pair| {
        if scan.matches(&pair[0]) {
            pair[..width].iter().for_each(|text| found.push(*text));
        }
    });
    Scan::begin_reply(reply, next, found.len());
    found.iter().for_each(|text| reply.bulk(text));
    Ok(())
}
