//! Deleting, renaming, copying and moving keys.

use crate::commands::prelude::*;
use crate::store::OpenKey;

const SAME_OBJECT: Error = Error::fixed("ERR source and destination objects are the same");
const SOURCE_AND_TARGET: &[Keys] = &[Keys::at(1, KeyAccess::ReadWrite), Keys::at(2, KeyAccess::Write)];

pub const FAMILY: Family = Family {
    group: Topic::Keys,
    commands: &[
        Command::write("del", del)
            .arity(AtLeast(2))
            .keys(&[Keys::from(1, KeyAccess::Write)])
            .help("key [key ...]", "Removes keys. Huge values are freed in the background."),
        Command::write("unlink", del)
            .arity(AtLeast(2))
            .keys(&[Keys::from(1, KeyAccess::Write)])
            .fast()
            .help("key [key ...]", "The same as DEL."),
        Command::write("rename", rename)
            .arity(Exactly(3))
            .keys(SOURCE_AND_TARGET)
            .help("key newkey", "Renames a key, replacing any that has the new name."),
        Command::write("renamenx", renamenx)
            .arity(Exactly(3))
            .keys(SOURCE_AND_TARGET)
            .fast()
            .help("key newkey", "Renames a key if the new name is free."),
        Command::write("copy", copy)
            .arity(AtLeast(3))
            .keys(&[Keys::at(1, KeyAccess::Read), Keys::at(2, KeyAccess::Write)])
            .deny_oom()
            .help("source destination [DB index] [REPLACE]", "Copies a key."),
        Command::write("move", move_key)
            .arity(Exactly(3))
            .keys(Keys::READS_AND_WRITES_FIRST)
            .fast()
            .help("key index", "Moves a key to another database."),
    ],
};

/// Removes a key and announces that. Returns whether there was one.
#[inline]
pub(in crate::commands) fn delete(opened: &mut OpenKey) -> bool {
    let removed = opened.remove();
    if removed {
        opened.notify(EventClasses::GENERIC, "del");
    }
    removed
}

/// Replaces a key, deadline and all, with what a command such as `SUNIONSTORE` has made. An empty result removes it.
pub(in crate::commands) fn store_result(
    opened: &mut OpenKey,
    result: Option<Record>,
    class: EventClasses,
    event: &'static str,
) {
    match result {
        Some(record) => {
            opened.overwrite(record);
            opened.notify(class, event);
        }
        None => _ = delete(opened),
    }
}

fn del(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(args[1..].iter().filter(|key| delete(&mut tx.open(key))).count());
    Ok(())
}

/// Moves a key that exists, with its deadline and its history of use.
fn relocate(tx: &mut WriteTx, from: &[u8], (db, to): (usize, &[u8]), events: [&'static str; 2]) {
    let mut source = tx.open(from);
    let Some(record) = source.record().cloned() else { return };
    source.remove();
    let mut target = tx.open_in(db, to);
    let replaced = target.kind();
    target.remove();
    target.put(record.renamed(to));
    target.copy_usage(&record);
    tx.notify(EventClasses::GENERIC, events[0], from);
    let mut target = tx.open_in(db, to);
    target.notify(EventClasses::GENERIC, events[1]);
    target.notify_overwritten(replaced, record.kind());
}

fn rename_if(tx: &mut WriteTx, args: Args, replaces: bool) -> Result<bool, Error> {
    let (from, to) = (args[1], args[2]);
    if !tx.open(from).exists() {
        return Err(Error::NO_SUCH_KEY);
    }
    let renames = from != to && (replaces || !tx.open(to).exists());
    if renames {
        relocate(tx, from, (tx.db, to), ["rename_from", "rename_to"]);
    }
    Ok(renames)
}

fn rename(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    rename_if(tx, args, true)?;
    reply.ok();
    Ok(())
}

fn renamenx(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.integer(rename_if(tx, args, false)?.into());
    Ok(())
}

fn move_key(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    if tx.config.cluster_enabled {
        return Err(Error::fixed("ERR MOVE is not allowed in cluster mode"));
    }
    let (key, db) = (args[1], tx.database(args[2])?);
    if db == tx.db {
        return Err(SAME_OBJECT);
    }
    let moves = tx.open(key).exists() && !tx.open_in(db, key).exists();
    if moves {
        relocate(tx, key, (db, key), ["move_from", "move_to"]);
    }
    reply.integer(moves.into());
    Ok(())
}

fn copy(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (from, to, mut db, mut replaces) = (args[1], args[2], tx.db, false);
    let mut rest = args[3..].iter();
    while let Some(option) = rest.next() {
        match &*Keyword::new(option) {
            b"REPLACE" => replaces = true,
            b"DB" => db = tx.database(parse::value(&mut rest)?)?,
            _ => return Err(Error::SYNTAX),
        }
    }
    if (db, to) == (tx.db, from) {
        return Err(SAME_OBJECT);
    }
    let source = tx.open(from).record().cloned();
    let mut target = tx.open_in(db, to);
    let source = source.filter(|_| replaces || !target.exists());
    if let Some(source) = &source {
        let replaced = target.kind();
        target.remove();
        target.put(source.renamed(to));
        target.notify(EventClasses::GENERIC, "copy_to");
        target.notify_overwritten(replaced, source.kind());
    }
    reply.integer(source.is_some().into());
    Ok(())
}
