//! Pushing onto lists, and moving items from one to another.

use smallvec::SmallVec;

use super::{by_end, parse_end};
use crate::commands::KeyWait;
use crate::commands::prelude::*;
use crate::store::End::{self, Left, Right};
use crate::store::{Kind, List};

const fn pusher(command: Command, summary: &'static str) -> Command {
    command.arity(AtLeast(3)).keys(Keys::WRITES_FIRST).deny_oom().fast().help("key element [element ...]", summary)
}

const fn mover(command: Command) -> Command {
    const KEYS: &[Keys] = &[Keys::at(1, KeyAccess::ReadWrite), Keys::at(2, KeyAccess::Write)];
    command.keys(KEYS).deny_oom()
}

pub const FAMILY: Family = Family {
    group: Topic::Lists,
    commands: &[
        pusher(
            Command::write("lpush", |tx, args, reply| push(tx, args, reply, Left, true)),
            "Adds items to the head of a list.",
        ),
        pusher(
            Command::write("rpush", |tx, args, reply| push(tx, args, reply, Right, true)),
            "Adds items to the tail of a list.",
        ),
        pusher(
            Command::write("lpushx", |tx, args, reply| push(tx, args, reply, Left, false)),
            "Adds items to the head of a list that exists.",
        ),
        pusher(
            Command::write("rpushx", |tx, args, reply| push(tx, args, reply, Right, false)),
            "Adds items to the tail of a list that exists.",
        ),
        mover(Command::write("lmove", lmove)).arity(Exactly(5)).help(
            "source destination LEFT | RIGHT LEFT | RIGHT",
            "Moves an item from an end of one list to an end of another.",
        ),
        mover(Command::write("rpoplpush", |tx, args, reply| move_or_null(tx, args, reply, [Right, Left])))
            .arity(Exactly(3))
            .help("source destination", "Moves the tail of one list to the head of another."),
        mover(Command::write("blmove", blmove))
            .arity(Exactly(6))
            .flags(Flags::BLOCKING)
            .help("source destination LEFT | RIGHT LEFT | RIGHT timeout", "As LMOVE, but waits for an item."),
        mover(Command::write("brpoplpush", |tx, args, reply| {
            move_or_block(tx, args, reply, [Right, Left], b"RPOPLPUSH")
        }))
        .arity(Exactly(4))
        .flags(Flags::BLOCKING)
        .help("source destination timeout", "As RPOPLPUSH, but waits for an item."),
    ],
};

fn push(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply, end: End, creates: bool) -> Outcome {
    let mut list = tx.edit::<List>(args[1])?;
    if creates || list.exists() {
        list.push(end, &args[2..]);
        list.notify(EventClasses::LIST, by_end(end, "lpush", "rpush"));
    }
    reply.count(list.item_count());
    Ok(())
}

/// Returns false, having answered nothing, if there is no source.
fn move_item(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply, [from, to]: [End; 2]) -> Result<bool, Error> {
    let mut list = tx.edit::<List>(args[1])?;
    let Some(source) = list.view() else { return Ok(false) };
    let (item, is_rotation) = (source.peek(from).with(SmallVec::<[u8; 256]>::from_slice), args[1] == args[2]);
    // The push comes first, so that rotating a list of one item never deletes its key.
    if !is_rotation {
        list = tx.edit::<List>(args[2])?;
    }
    list.push(to, &[&item]);
    list.notify(EventClasses::LIST, by_end(to, "lpush", "rpush"));
    if !is_rotation {
        list = tx.edit::<List>(args[1])?;
    }
    list.trim(from, 1);
    list.count_with_previous();
    list.notify(EventClasses::LIST, by_end(from, "lpop", "rpop"));
    reply.bulk(&item);
    Ok(true)
}

fn move_or_null(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply, ends: [End; 2]) -> Outcome {
    if !move_item(tx, args, reply, ends)? {
        reply.null();
    }
    Ok(())
}

/// `plain` names the command that takes the same arguments but for the timeout.
fn move_or_block(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply, ends: [End; 2], plain: &[u8]) -> Outcome {
    let last = args.len() - 1;
    let deadline = tx.timeout_in_seconds(args[last])?;
    if move_item(tx, args, reply, ends)? {
        tx.effects().add_with(&[plain], last - 1, &args[1..last]);
    } else if !tx.block(KeyWait::on(1..2, Kind::List, deadline)) {
        reply.null();
    }
    Ok(())
}

fn lmove(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    move_or_null(tx, args, reply, [parse_end(args[3])?, parse_end(args[4])?])
}

fn blmove(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    move_or_block(tx, args, reply, [parse_end(args[3])?, parse_end(args[4])?], b"LMOVE")
}
