//! Popping from lists. Whichever command pops, a replica is told `LPOP` or `RPOP`.

use std::ops::Range;

use super::{by_end, parse_end};
use crate::commands::KeyWait;
use crate::commands::multi_pop::MultiPop;
use crate::commands::prelude::*;
use crate::store::End::{self, Left, Right};
use crate::store::{Editor, Kind, List};

const fn plain(command: Command, summary: &'static str) -> Command {
    command.arity(AtLeast(2)).keys(Keys::READS_AND_WRITES_FIRST).fast().help("key [count]", summary)
}

const fn blocking(command: Command, summary: &'static str) -> Command {
    const KEYS: &[Keys] = &[Keys::Range { first: 1, last: -2, step: 1, access: KeyAccess::ReadWrite }];
    command.arity(AtLeast(3)).keys(KEYS).flags(Flags::BLOCKING).help("key [key ...] timeout", summary)
}

pub const FAMILY: Family = Family {
    group: Topic::Lists,
    commands: &[
        plain(
            Command::write("lpop", |tx, args, reply| pop(tx, args, reply, Left)),
            "Removes and returns items from the head of a list.",
        ),
        plain(
            Command::write("rpop", |tx, args, reply| pop(tx, args, reply, Right)),
            "Removes and returns items from the tail of a list.",
        ),
        blocking(
            Command::write("blpop", |tx, args, reply| blocking_pop(tx, args, reply, Left)),
            "Pops the head of the first list that has one, or waits for that.",
        ),
        blocking(
            Command::write("brpop", |tx, args, reply| blocking_pop(tx, args, reply, Right)),
            "Pops the tail of the first list that has one, or waits for that.",
        ),
        Command::write("lmpop", lmpop)
            .arity(AtLeast(4))
            .keys(&[Keys::Counted { at: 1, access: KeyAccess::ReadWrite }])
            .help("numkeys key [key ...] LEFT | RIGHT [COUNT count]", "Pops items from the first list that has any."),
        Command::write("blmpop", blmpop)
            .arity(AtLeast(5))
            .keys(&[Keys::Counted { at: 2, access: KeyAccess::ReadWrite }])
            .flags(Flags::BLOCKING)
            .help("timeout numkeys key [key ...] LEFT | RIGHT [COUNT count]", "As LMPOP, but waits for an item."),
    ],
};

/// Pops one item, or with a count an array of them. Returns how many.
#[inline]
fn pop_into(list: &mut Editor<List>, end: End, count: Option<usize>, reply: &mut dyn Reply) -> usize {
    let Some(view) = list.view() else {
        if count.is_some() {
            reply.null_array()
        } else {
            reply.null()
        }
        return 0;
    };
    let popped = count.unwrap_or(1).min(view.len());
    if count.is_some() {
        reply.array(popped);
        view.visit(by_end(end, 0..popped, view.len() - popped..view.len()), end, |item| reply.bulk(item));
    } else {
        reply.item(view.peek(end));
    }
    if popped > 0 {
        list.trim(end, popped);
        list.notify(EventClasses::LIST, by_end(end, "lpop", "rpop"));
    }
    popped
}

fn pop(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply, end: End) -> Outcome {
    let count = match args[2..] {
        [] => None,
        [count] => Some(parse::at_least(0, count, Error::NOT_POSITIVE)?),
        _ => return Err(Error::wrong_arity(by_end(end, "lpop", "rpop"))),
    };
    pop_into(&mut tx.edit::<List>(args[1])?, end, count, reply);
    Ok(())
}

/// Pops from the first of `keys` that exists, and returns whether one did. If none did, it has answered nothing.
fn pop_first(
    tx: &mut WriteTx,
    keys: Args,
    end: End,
    count: Option<usize>,
    reply: &mut dyn Reply,
) -> Result<bool, Error> {
    for key in keys {
        let mut list = tx.edit::<List>(key)?;
        if list.exists() {
            reply.array(2);
            reply.bulk(key);
            let popped = NumberText::integer(pop_into(&mut list, end, count, reply));
            tx.effect(&[by_end::<&[u8]>(end, b"LPOP", b"RPOP"), key, &popped][..2 + usize::from(count.is_some())]);
            return Ok(true);
        }
    }
    Ok(false)
}

fn wait(tx: &WriteTx, keys: Range<usize>, deadline: Option<u64>, reply: &mut dyn Reply) {
    if !tx.block(KeyWait::on(keys, Kind::List, deadline)) {
        reply.null_array();
    }
}

fn blocking_pop(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply, end: End) -> Outcome {
    let last = args.len() - 1;
    let deadline = tx.timeout_in_seconds(args[last])?;
    if !pop_first(tx, &args[1..last], end, None, reply)? {
        wait(tx, 1..last, deadline, reply);
    }
    Ok(())
}

fn lmpop(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let MultiPop { keys, end, count } = MultiPop::parse(args, 1, parse_end)?;
    if !pop_first(tx, &args[keys], end, Some(count), reply)? {
        reply.null_array();
    }
    Ok(())
}

fn blmpop(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let MultiPop { keys, end, count } = MultiPop::parse(args, 2, parse_end)?;
    let deadline = tx.timeout_in_seconds(args[1])?;
    if !pop_first(tx, &args[keys.clone()], end, Some(count), reply)? {
        wait(tx, keys, deadline, reply);
    }
    Ok(())
}
