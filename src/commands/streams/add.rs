//! Adding entries to a stream, and setting where its ids go on from.

use super::ids::{self, Wanted};
use super::repeats::Sender;
use super::trim::{self, TrimOptions};
use crate::commands::prelude::*;
use crate::store::stream::{Counters, MAX_ENTRY_BYTES, NodeLimits, Stream, StreamId};

const fn adding(command: Command) -> Command {
    command.keys(Keys::WRITES_FIRST).deny_oom().fast()
}

pub const FAMILY: Family = Family {
    group: Topic::Streams,
    commands: &[
        adding(Command::write("xadd", xadd)).arity(AtLeast(5)).help(
            "key [NOMKSTREAM] [KEEPREF | DELREF | ACKED] [IDMPAUTO producer | IDMP producer token] \
             [<MAXLEN | MINID> [= | ~] threshold [LIMIT count]] <* | id> field value [field value ...]",
            "Adds an entry to a stream.",
        ),
        adding(Command::write("xsetid", xsetid))
            .arity(AtLeast(3))
            .help("key last-id [ENTRIESADDED count] [MAXDELETEDID id]", "Sets a stream's last id and counters."),
    ],
};

#[inline]
fn next_id(wanted: Wanted, last: StreamId, now: u64) -> Result<StreamId, Error> {
    let exhausted = Error::fixed("ERR The stream has exhausted the last possible ID, unable to add more items");
    let least = last.next().ok_or(exhausted)?;
    let id = match wanted {
        Wanted::Any => least.max(StreamId::new(now, 0)),
        Wanted::InMillisecond(ms) if ms == least.ms => least,
        Wanted::InMillisecond(ms) => StreamId::new(ms, 0),
        Wanted::Exactly(id) => id,
    };
    match id >= least {
        true => Ok(id),
        false => Err(Error::fixed("ERR The ID specified in XADD is equal or smaller than the target stream top item")),
    }
}

fn xadd(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (mut options, mut creates, mut sender) = (TrimOptions::default(), true, None);
    let (mut rest, mut wanted) = (&args[2..], Wanted::Any);
    while let [option, after @ ..] = rest {
        let keyword = Keyword::new(if matches!(option, [b'A'..=b'z', ..]) { option } else { &[] });
        rest = match (&*keyword, after) {
            (b"NOMKSTREAM", _) => {
                creates = false;
                after
            }
            (b"IDMP", [producer, token, after @ ..]) => {
                sender = Some(Sender::new(sender, producer, Some(token))?);
                after
            }
            (b"IDMPAUTO", [producer, after @ ..]) => {
                sender = Some(Sender::new(sender, producer, None)?);
                after
            }
            (keyword, _) => match options.take(keyword, after)? {
                Some(after) => after,
                None => {
                    (wanted, rest) = (ids::wanted(option)?, after);
                    break;
                }
            },
        };
    }
    if sender.is_some() && wanted != Wanted::Any && !tx.replaying {
        return Err(Error::fixed("ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs"));
    }
    let (trim, fields, now, context) = (options.finish(tx)?, rest, tx.now(), tx.context());
    if fields.is_empty() || fields.len() % 2 == 1 {
        return Err(Error::wrong_arity("xadd"));
    }
    if wanted == Wanted::Exactly(StreamId::MIN) {
        return Err(Error::fixed("ERR The ID specified in XADD must be greater than 0-0"));
    }
    if fields.iter().map(|string| string.len() + 5).sum::<usize>() > MAX_ENTRY_BYTES {
        return Err(Error::fixed("ERR Elements are too large to be stored"));
    }
    let limits = NodeLimits { entries: tx.config.stream_node_max_entries, bytes: tx.config.stream_node_max_bytes };
    let (mut editor, mut effects) = tx.edit_with_effects::<Stream>(args[1])?;
    let sending = sender.map(|sender| sender.sending(fields));
    let is_automatic = sending.is_some() && wanted == Wanted::Any;
    if let Some(sending) = sending.as_ref().filter(|_| is_automatic)
        && let Some(id) = editor.change(|stream| sending.repeated(stream, context)).flatten()
    {
        effects.none();
        reply.bulk(&id.text());
        return Ok(());
    }
    // Redis passes a repeat on too, though it added nothing. Only that keeps its `*`.
    if (is_automatic && context.replaying) || !(creates || editor.exists()) {
        reply.null();
        return Ok(());
    }
    let id = next_id(wanted, editor.view().map_or(StreamId::MIN, |stream| stream.entries.counters.last_id), now)?;
    let text = id.text();
    editor.create_stream();
    let trimmed = editor.change(|stream| {
        stream.append(id, fields, limits);
        if let Some(trim) = trim.filter(|trim| trim::is_beyond_replicas(trim, &effects)) {
            trim::replicate(&mut effects, args, None, &[&text], fields);
            return trim::trim_for_stock_replicas(stream, args[1], trim, &mut effects) > 0;
        }
        let trimmed = trim.is_some_and(|trim| stream.trim(trim) > 0);
        let has_newer_options = sender.is_some() || options.names_references();
        if wanted != Wanted::Exactly(id) || has_newer_options || trim.is_some_and(|trim| trim.whole_nodes.is_some()) {
            trim::replicate(&mut effects, args, trim.map(|trim| (trim, &stream.entries)), &[&text], fields);
        }
        trimmed
    });
    if let Some(sending) = sending {
        editor.change(|stream| sending.record(stream, args[1], id, context, &mut effects));
    }
    editor.notify(EventClasses::STREAM, "xadd");
    if trimmed == Some(true) {
        editor.notify(EventClasses::STREAM, "xtrim");
    }
    reply.bulk(&text);
    Ok(())
}

fn xsetid(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let too_small = |than| Err(Error::new(format!("ERR The ID specified in XSETID is smaller than {than}")));
    let (last_id, mut added, mut max_deleted_id) = (ids::exact(args[2])?, None, StreamId::MIN);
    for option in args[3..].chunks(2) {
        match (&*Keyword::new(option[0]), option) {
            (b"ENTRIESADDED", [_, count]) => {
                let count = u64::try_from(parse::integer(count)?);
                added = Some(count.map_err(|_| Error::fixed("ERR entries_added must be positive"))?);
            }
            (b"MAXDELETEDID", [_, id]) => max_deleted_id = ids::exact(id)?,
            _ => return Err(Error::SYNTAX),
        }
        if last_id < max_deleted_id {
            return too_small("the provided max_deleted_entry_id");
        }
    }
    let mut editor = tx.edit::<Stream>(args[1])?;
    let entries = &editor.view().ok_or(Error::NO_SUCH_KEY)?.entries;
    let old = entries.counters;
    if last_id < old.max_deleted_id {
        return too_small("current max_deleted_entry_id");
    }
    if entries.last().is_some_and(|last| last_id < last.id) {
        return too_small("the target stream top item");
    }
    if added.is_some_and(|added| added < entries.len() as u64) {
        return Err(Error::fixed("ERR The entries_added specified in XSETID is smaller than the target stream length"));
    }
    let max_deleted_id = if max_deleted_id == StreamId::MIN { old.max_deleted_id } else { max_deleted_id };
    editor
        .change(|stream| stream.set_counters(Counters { last_id, max_deleted_id, added: added.unwrap_or(old.added) }));
    editor.notify(EventClasses::STREAM, "xsetid");
    reply.ok();
    Ok(())
}
