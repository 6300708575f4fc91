//! `XGROUP`: making and removing groups and consumers.

use super::{bad_subcommand, ids, no_group};
use crate::commands::prelude::*;
use crate::store::Editor;
use crate::store::stream::{Position, Stream, StreamId};

const fn xgroup(command: Command) -> Command {
    command.keys(const { &[Keys::at(2, KeyAccess::Write)] })
}

pub const FAMILY: Family = Family {
    group: Topic::Streams,
    commands: &[
        xgroup(Command::write("xgroup|create", create))
            .arity(AtLeast(5))
            .deny_oom()
            .help("key group <id | $> [MKSTREAM] [ENTRIESREAD count]", "Makes a consumer group."),
        xgroup(Command::write("xgroup|setid", set_id))
            .arity(AtLeast(5))
            .help("key group <id | $> [ENTRIESREAD count]", "Sets where a group reads on from."),
        xgroup(Command::write("xgroup|destroy", destroy)).arity(Exactly(4)).help("key group", "Removes a group."),
        xgroup(Command::write("xgroup|createconsumer", create_consumer))
            .arity(Exactly(5))
            .deny_oom()
            .help("key group consumer", "Adds a consumer to a group."),
        xgroup(Command::write("xgroup|delconsumer", delete_consumer))
            .arity(Exactly(5))
            .help("key group consumer", "Removes a consumer and the entries pending for it."),
    ],
};

const NO_STREAM: Error = Error::fixed(
    "ERR The XGROUP subcommand requires the key to exist. \
     Note that for CREATE you may want to use the MKSTREAM option to create an empty stream automatically.",
);

fn open<'s>(tx: &'s mut WriteTx, key: &'s [u8]) -> Result<Editor<'s, Stream>, Error> {
    Some(tx.edit::<Stream>(key)?).filter(|editor| editor.exists()).ok_or(NO_STREAM)
}

/// Whether `MKSTREAM` was given, and the value of `ENTRIESREAD`.
fn parse_options(tx: &WriteTx, args: Args, creates: bool) -> Result<(bool, Option<u64>), Error> {
    let (mut makes_stream, mut read, mut rest) = (false, None, args[5..].iter());
    while let Some(option) = rest.next() {
        match &*Keyword::new(option) {
            b"MKSTREAM" if creates => makes_stream = true,
            b"ENTRIESREAD" if rest.len() > 0 => match parse::integer(parse::value(&mut rest)?)? {
                // A count that has overflowed, as Redis logs it.
                ..-1 if tx.replaying => read = Some(i64::MAX as u64),
                ..-1 => return Err(Error::fixed("ERR value for ENTRIESREAD must be positive or -1")),
                count => read = count.try_into().ok(),
            },
            _ => return Err(bad_subcommand("XGROUP", args[1])),
        }
    }
    Ok((makes_stream, read))
}

/// `id` is `None` for `$`. No group can have read more entries than were added.
fn position(editor: &Editor<Stream>, id: Option<StreamId>, read: Option<u64>) -> Position {
    let counters = editor.view().map(|stream| stream.entries.counters).unwrap_or_default();
    Position { last_id: id.unwrap_or(counters.last_id), read: read.map(|read| read.min(counters.added)) }
}

fn create(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (makes_stream, read) = parse_options(tx, args, true)?;
    let mut editor = if makes_stream { tx.edit::<Stream>(args[2])? } else { open(tx, args[2])? };
    if args.len() > 8 {
        return Err(bad_subcommand("XGROUP", args[1]));
    }
    let position = position(&editor, (args[4] != b"$").then(|| ids::exact(args[4])).transpose()?, read);
    editor.create_stream();
    if editor.change(|stream| stream.create_group(args[3], position)) != Some(true) {
        return Err(Error::fixed("BUSYGROUP Consumer Group name already exists"));
    }
    editor.notify(EventClasses::STREAM, "xgroup-create");
    reply.ok();
    Ok(())
}

fn set_id(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let ((_, read), replaying) = (parse_options(tx, args, false)?, tx.replaying);
    let (mut editor, mut effects) = tx.edit_with_effects::<Stream>(args[2])?;
    editor.view().ok_or(NO_STREAM)?;
    editor.view().and_then(|stream| stream.group(args[3])).ok_or_else(|| no_group(args[2], args[3]))?;
    if args.len() > 7 {
        return Err(bad_subcommand("XGROUP", args[1]));
    }
    let mut position = position(&editor, (args[4] != b"$").then(|| ids::or_extreme(args[4], 0)).transpose()?, read);
    // A delivery is replicated as this command, and may count past what was added.
    if replaying {
        position.read = read;
    } else if let Some(fewer) = position.read.filter(|_| position.read != read) {
        effects.add_with(&args[..6], 1, [&*NumberText::integer(fewer as i64)]);
    }
    editor.change_group(args[3], |group| group.set_position(position));
    editor.notify(EventClasses::STREAM, "xgroup-setid");
    reply.ok();
    Ok(())
}

fn destroy(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut editor = open(tx, args[2])?;
    let destroyed = editor.change(|stream| stream.destroy_group(args[3])) == Some(true);
    if destroyed {
        editor.notify(EventClasses::STREAM, "xgroup-destroy");
    }
    reply.integer(destroyed.into());
    Ok(())
}

fn create_consumer(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (now, mut editor) = (tx.now(), open(tx, args[2])?);
    let created = editor.change_group(args[3], |group| group.create_consumer(args[4], now));
    let created = created.ok_or_else(|| no_group(args[2], args[3]))?;
    if created {
        editor.notify(EventClasses::STREAM, "xgroup-createconsumer");
    }
    reply.integer(created.into());
    Ok(())
}

fn delete_consumer(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut editor = open(tx, args[2])?;
    let released = editor.change_group(args[3], |group| group.delete_consumer(args[4]));
    let released = released.ok_or_else(|| no_group(args[2], args[3]))?;
    if released.is_some() {
        editor.notify(EventClasses::STREAM, "xgroup-delconsumer");
    }
    reply.count(released.unwrap_or(0));
    Ok(())
}
