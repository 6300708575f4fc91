//! Acknowledging and deleting entries by id.

use super::{ids, trim};
use crate::commands::prelude::*;
use crate::store::stream::{References, Stream};

const fn by_id(command: Command, least_args: usize) -> Command {
    command.arity(AtLeast(least_args)).keys(Keys::WRITES_FIRST).fast()
}

pub const FAMILY: Family = Family {
    group: Topic::Streams,
    commands: &[
        by_id(Command::write("xack", xack), 4).help("key group id [id ...]", "Acknowledges pending entries."),
        by_id(Command::write("xdel", xdel), 3).help("key id [id ...]", "Deletes entries."),
        by_id(Command::write("xdelex", |tx, args, reply| delete(tx, args[1], None, &args[2..], reply)), 5).help(
            "key [KEEPREF | DELREF | ACKED] IDS count id [id ...]",
            "Deletes entries, minding the groups that need them.",
        ),
        by_id(Command::write("xackdel", |tx, args, reply| delete(tx, args[1], Some(args[2]), &args[3..], reply)), 6)
            .help("key group [KEEPREF | DELREF | ACKED] IDS count id [id ...]", "Acknowledges and deletes entries."),
    ],
};

const NOT_FOUND: i64 = -1;
const DELETED: i64 = 1;
const STILL_NEEDED: i64 = 2;

fn xack(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let acknowledged = tx.edit::<Stream>(args[1])?.change_group(args[2], |group| {
        ids::all(&args[3..]).map(|ids| ids.iter().filter(|id| group.acknowledge(**id)).count())
    });
    reply.count(acknowledged.unwrap_or(Ok(0))?);
    Ok(())
}

fn xdel(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut editor = tx.edit::<Stream>(args[1])?;
    let deleted =
        editor.change(|stream| ids::all(&args[2..]).map(|ids| ids.iter().filter(|id| stream.delete(**id)).count()));
    let deleted = deleted.unwrap_or(Ok(0))?;
    if deleted > 0 {
        editor.notify(EventClasses::STREAM, "xdel");
    }
    reply.count(deleted);
    Ok(())
}

fn parse_options(mut rest: Args) -> Result<(References, Args), Error> {
    let (mut references, mut ids) = (None, None);
    while let [option, after @ ..] = rest {
        match (&*Keyword::new(option), after) {
            (b"IDS", [count, after @ ..]) => {
                let count = parse::at_least(1, count, Error::fixed("ERR Number of IDs must be a positive integer"))?;
                let mismatch = Error::fixed("ERR The `numids` parameter must match the number of arguments");
                (ids, rest) = after.split_at_checked(count).map(|(ids, rest)| (Some(ids), rest)).ok_or(mismatch)?;
            }
            (option, _) if references.is_none() => {
                (references, rest) = (Some(trim::references(option).ok_or(Error::SYNTAX)?), after);
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok((references.unwrap_or_default(), ids.ok_or(Error::fixed("ERR IDS option is required"))?))
}

/// `XDELEX`, or with a group `XACKDEL`. Replicas get `XACK` and `XDEL`, which every server knows.
fn delete(tx: &mut WriteTx, key: &[u8], group: Option<&[u8]>, options: Args, reply: &mut dyn Reply) -> Outcome {
    let (mut editor, mut effects) = tx.edit_with_effects::<Stream>(key)?;
    let (references, args) = parse_options(options)?;
    if editor.view().is_none_or(|stream| group.is_some_and(|group| stream.group(group).is_none())) {
        reply.array(args.len());
        args.iter().for_each(|_| reply.integer(NOT_FOUND));
        return Ok(());
    }
    let (ids, mut any_deleted) = (ids::all(args)?, false);
    reply.array(ids.len());
    editor.change(|stream| {
        for (id, arg) in ids.into_iter().zip(args) {
            let mut acknowledged = |group: &[u8]| effects.add(&[b"XACK", key, group, arg]);
            if let Some(name) = group {
                if !stream.group_mut(name).is_some_and(|mut group| group.acknowledge(id)) {
                    reply.integer(NOT_FOUND);
                    continue;
                }
                acknowledged(name);
            }
            match references {
                References::Delete => stream.release(id, acknowledged),
                References::Respect if stream.is_needed(id) => {
                    reply.integer(STILL_NEEDED);
                    continue;
                }
                _ => {}
            }
            let deleted = stream.delete(id);
            if deleted {
                effects.add(&[b"XDEL", key, arg]);
                any_deleted = true;
            }
            reply.integer(if deleted || group.is_some() { DELETED } else { NOT_FOUND });
        }
    });
    if any_deleted {
        editor.notify(EventClasses::STREAM, "xdel");
    }
    Ok(())
}
