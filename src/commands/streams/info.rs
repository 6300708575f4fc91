//! Facts about a stream, its groups and their pending entries.

use super::{bad_subcommand, ids, no_group, no_key_or_group, reply_entries, reply_entry};
use crate::commands::prelude::*;
use crate::store::stream::{self, Consumer, Entries, Pending, Stream, StreamId};

const fn xinfo(command: Command) -> Command {
    command.keys(const { &[Keys::at(2, KeyAccess::Read)] })
}

pub const FAMILY: Family = Family {
    group: Topic::Streams,
    commands: &[
        Command::read("xlen", xlen)
            .arity(Exactly(2))
            .keys(Keys::INSPECTS_FIRST)
            .fast()
            .help("key", "Counts the entries."),
        Command::read("xpending", xpending).arity(AtLeast(3)).keys(Keys::READS_FIRST).help(
            "key group [[IDLE min-idle-ms] start end count [consumer]]",
            "Sums up or lists a group's pending entries.",
        ),
        xinfo(Command::read("xinfo|stream", stream_info))
            .arity(AtLeast(3))
            .help("key [FULL [COUNT count]]", "Describes a stream."),
        xinfo(Command::read("xinfo|groups", groups_info)).arity(Exactly(3)).help("key", "Describes a stream's groups."),
        xinfo(Command::read("xinfo|consumers", consumers_info))
            .arity(Exactly(4))
            .help("key group", "Describes a group's consumers."),
    ],
};

fn xlen(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(tx.get::<Stream>(args[1])?.map_or(0, |stream| stream.entries.len()));
    Ok(())
}

fn group<'a>(tx: &ReadTx<'a>, key: &[u8], name: &[u8]) -> Result<&'a stream::Group, Error> {
    tx.get::<Stream>(key)?.and_then(|stream| stream.group(name)).ok_or_else(|| no_key_or_group(key, name, ""))
}

fn xpending(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (least_idle, rest) = match &args[3..] {
        [] => return group(tx, args[1], args[2]).map(|group| reply_summary(reply, group)),
        rest if !(3..=6).contains(&rest.len()) => return Err(Error::SYNTAX),
        [option, idle, rest @ ..] if option.eq_ignore_ascii_case(b"IDLE") => (parse::integer(idle)?, rest),
        rest => (0, rest),
    };
    let [start, end, count, consumer @ ..] = rest else { return Err(Error::SYNTAX) };
    let (count, low, high) = (parse::integer(count)?.max(0) as usize, ids::start(start)?, ids::end(end)?);
    let group = group(tx, args[1], args[2])?;
    // An entry with no owner has been idle for no time in particular, and passes any filter.
    let idle = |pending: &Pending| pending.owner.as_ref().map(|_| tx.now().saturating_sub(pending.delivered_at) as i64);
    let mut list = |pending: &mut dyn Iterator<Item = &Pending>| {
        let (array, mut len) = (reply.open_array(), 0);
        let in_range = pending.take_while(|pending| pending.id <= high);
        for pending in in_range.filter(|pending| idle(pending).is_none_or(|idle| idle >= least_idle)).take(count) {
            reply_pending(reply, pending, true, idle(pending).unwrap_or(-1));
            len += 1;
        }
        reply.close_array(array, len);
    };
    match consumer.first().map(|name| group.consumer(name)) {
        None => list(&mut group.pending_from(low)),
        Some(consumer) => list(&mut consumer.into_iter().flat_map(|consumer| owned(group, consumer, low))),
    }
    Ok(())
}

fn owned<'a>(group: &'a stream::Group, consumer: &'a Consumer, low: StreamId) -> impl Iterator<Item = &'a Pending> {
    consumer.pending_from(low).filter_map(|id| group.find_pending(id))
}

fn reply_pending(reply: &mut dyn Reply, pending: &Pending, with_owner: bool, time: i64) {
    reply.array(3 + usize::from(with_owner));
    reply.bulk(&pending.id.text());
    if with_owner {
        reply.bulk(pending.owner.as_deref().unwrap_or_default());
    }
    reply.integer(time);
    reply.integer(pending.deliveries as i64);
}

fn reply_summary(reply: &mut dyn Reply, group: &stream::Group) {
    let pending = group.pending();
    reply.array(4);
    reply.count(pending.len());
    for end in [pending.first(), pending.last()] {
        reply.bulk_or_null(end.map(|pending| pending.id.text()).as_deref());
    }
    if pending.is_empty() {
        return reply.null_array();
    }
    let busy = || group.consumers().filter(|consumer| consumer.pending_len() > 0);
    reply.array(busy().count());
    for consumer in busy() {
        reply.array(2);
        reply.bulk(&consumer.name);
        reply.bulk_integer(consumer.pending_len() as i64);
    }
}

/// Writes a map's key, and returns the reply for its value.
fn field<'r>(reply: &'r mut dyn Reply, name: &str) -> &'r mut dyn Reply {
    reply.bulk(name.as_bytes());
    reply
}

fn stream_info(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let stream = tx.get::<Stream>(args[2])?.ok_or(Error::NO_SUCH_KEY)?;
    let is = |arg: &[u8], word: &str| arg.eq_ignore_ascii_case(word.as_bytes());
    let full = match args[3..] {
        [] => None,
        [full] if is(full, "FULL") => Some(10),
        [full, option, count] if is(full, "FULL") && is(option, "COUNT") => Some(match parse::integer(count)? {
            ..0 => 10,
            0 => usize::MAX,
            count => count as usize,
        }),
        _ => return Err(bad_subcommand("XINFO", args[1])),
    };
    let (entries, nodes) = (&stream.entries, stream.entries.nodes().len());
    reply.map(if full.is_some() { 15 } else { 16 });
    field(reply, "length").count(entries.len());
    // Redis's names for the nodes, and for those together with the root of their index.
    field(reply, "radix-tree-keys").count(nodes);
    field(reply, "radix-tree-nodes").count(nodes + 1);
    field(reply, "last-generated-id").bulk(&entries.counters.last_id.text());
    field(reply, "max-deleted-entry-id").bulk(&entries.counters.max_deleted_id.text());
    field(reply, "entries-added").integer(entries.counters.added as i64);
    field(reply, "recorded-first-entry-id").bulk(&entries.first_id().text());
    reply_producers(reply, stream, tx);
    if let Some(count) = full {
        reply_entries(field(reply, "entries"), entries.range(StreamId::MIN, StreamId::MAX).take(count));
        field(reply, "groups").array(stream.groups().len());
        stream.groups().for_each(|group| reply_full_group(reply, group, entries, count));
        return Ok(());
    }
    field(reply, "groups").count(stream.groups().len());
    for (name, entry) in [("first-entry", entries.first()), ("last-entry", entries.last())] {
        match entry {
            Some(entry) => reply_entry(field(reply, name), entry),
            None => field(reply, name).null(),
        }
    }
    Ok(())
}

/// Six fields.
fn reply_producers(reply: &mut dyn Reply, stream: &Stream, tx: &ReadTx) {
    let (window, producers) = (super::repeats::window(stream, tx), stream.producers.as_deref());
    let names: Vec<_> = producers.iter().flat_map(|all| all.receipts(tx.now())).map(|it| &it.producer).collect();
    field(reply, "idmp-duration").integer(window.seconds.into());
    field(reply, "idmp-maxsize").integer(window.receipts.into());
    field(reply, "pids-tracked").count(names.chunk_by(PartialEq::eq).count());
    field(reply, "iids-tracked").count(names.len());
    field(reply, "iids-added").integer(producers.map_or(0, |all| all.added as i64));
    field(reply, "iids-duplicates").integer(producers.map_or(0, |all| all.repeats as i64));
}

/// Three fields.
fn reply_progress(reply: &mut dyn Reply, group: &stream::Group, entries: &Entries) {
    let position = group.position;
    field(reply, "last-delivered-id").bulk(&position.last_id.text());
    for (name, count) in [("entries-read", position.read.map(|read| read as i64)), ("lag", position.lag(entries))] {
        match count {
            Some(count) => field(reply, name).integer(count),
            None => field(reply, name).null(),
        }
    }
}

fn reply_full_group(reply: &mut dyn Reply, group: &stream::Group, entries: &Entries, count: usize) {
    reply.map(8);
    field(reply, "name").bulk(&group.name);
    reply_progress(reply, group, entries);
    field(reply, "pel-count").count(group.pending().len());
    let owned_count: usize = group.consumers().map(Consumer::pending_len).sum();
    field(reply, "nacked-count").count(group.pending().len() - owned_count);
    field(reply, "pending").array(group.pending().len().min(count));
    group
        .pending()
        .range(0..count)
        .for_each(|pending| reply_pending(reply, pending, true, pending.delivered_at as i64));
    field(reply, "consumers").array(group.consumers().len());
    for consumer in group.consumers() {
        reply.map(5);
        field(reply, "name").bulk(&consumer.name);
        field(reply, "seen-time").integer(consumer.seen_at as i64);
        field(reply, "active-time").integer(consumer.active_at.map_or(-1, |time| time as i64));
        field(reply, "pel-count").count(consumer.pending_len());
        field(reply, "pending").array(consumer.pending_len().min(count));
        for pending in owned(group, consumer, StreamId::MIN).take(count) {
            reply_pending(reply, pending, false, pending.delivered_at as i64);
        }
    }
}

fn groups_info(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let stream = tx.get::<Stream>(args[2])?.ok_or(Error::NO_SUCH_KEY)?;
    reply.array(stream.groups().len());
    for group in stream.groups() {
        reply.map(6);
        field(reply, "name").bulk(&group.name);
        field(reply, "consumers").count(group.consumers().len());
        field(reply, "pending").count(group.pending().len());
        reply_progress(reply, group, &stream.entries);
    }
    Ok(())
}

fn consumers_info(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let stream = tx.get::<Stream>(args[2])?.ok_or(Error::NO_SUCH_KEY)?;
    let group = stream.group(args[3]).ok_or_else(|| no_group(args[2], args[3]))?;
    let since = |time| tx.now().saturating_sub(time) as i64;
    reply.array(group.consumers().len());
    for consumer in group.consumers() {
        reply.map(4);
        field(reply, "name").bulk(&consumer.name);
        field(reply, "pending").count(consumer.pending_len());
        field(reply, "idle").integer(since(consumer.seen_at));
        field(reply, "inactive").integer(consumer.active_at.map_or(-1, since));
    }
    Ok(())
}
