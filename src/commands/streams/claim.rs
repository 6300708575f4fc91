//! Passing pending entries from one consumer to another, or to nobody.

use smallvec::SmallVec;

use super::delivery::{Visitor, one_more};
use super::{ids, no_key_or_group, reply_entry};
use crate::commands::prelude::*;
use crate::effects::StockServers;
use crate::store::Editor;
use crate::store::stream::{Pending, Position, Stream, StreamId};
use crate::text::parse_integer;

const fn claiming(command: Command, least_args: usize) -> Command {
    command.arity(AtLeast(least_args)).keys(Keys::WRITES_FIRST).flags(Flags::LOGS_DATA).fast()
}

pub const FAMILY: Family = Family {
    group: Topic::Streams,
    commands: &[
        claiming(Command::write("xclaim", xclaim), 6).help(
            "key group consumer min-idle-ms id [id ...] [IDLE ms] [TIME unix-milliseconds] [RETRYCOUNT count] \
             [FORCE] [JUSTID] [LASTID id]",
            "Gives pending entries to a consumer.",
        ),
        claiming(Command::write("xautoclaim", xautoclaim), 6).help(
            "key group consumer min-idle-ms start [COUNT count] [JUSTID]",
            "Finds idle pending entries and gives them to a consumer.",
        ),
        claiming(Command::write("xnack", xnack), 7).help(
            "key group <SILENT | FAIL | FATAL> IDS count id [id ...] [RETRYCOUNT count] [FORCE]",
            "Takes pending entries from their consumers, for any to claim.",
        ),
    ],
};

type Ids = SmallVec<[StreamId; 16]>;

/// How many pending entries `XAUTOCLAIM` looks at for each that it is asked for.
const ATTEMPTS_PER_CLAIM: usize = 10;

fn integer(arg: &[u8], what: &str, command: &str) -> Result<i64, Error> {
    parse_integer(arg).ok_or_else(|| Error::new(format!("ERR Invalid {what} argument for {command}")))
}

fn check_group(editor: &Editor<Stream>, args: Args) -> Outcome {
    editor
        .view()
        .and_then(|stream| stream.group(args[2]))
        .map(drop)
        .ok_or_else(|| no_key_or_group(args[1], args[2], ""))
}

fn is_idle(pending: &Pending, least: i64, now: u64) -> bool {
    least <= 0 || pending.owner.is_none() || now.saturating_sub(pending.delivered_at) >= least as u64
}

fn reply_ids(reply: &mut dyn Reply, ids: &[StreamId]) {
    reply.array(ids.len());
    ids.iter().for_each(|id| reply.bulk(&id.text()));
}

fn reply_claimed(reply: &mut dyn Reply, editor: &Editor<Stream>, ids: &[StreamId], just_ids: bool) {
    let Some(stream) = editor.view().filter(|_| !just_ids) else { return reply_ids(reply, ids) };
    reply.array(ids.len());
    ids.iter().for_each(|id| reply_entry(reply, stream.entries.get(*id).expect("only entries that exist are claimed")));
}

fn xclaim(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (now, replaying) = (tx.now(), tx.replaying);
    let (mut editor, mut effects) = tx.edit_with_effects::<Stream>(args[1])?;
    check_group(&editor, args)?;
    let least_idle = integer(args[4], "min-idle-time", "XCLAIM")?;
    let mut ids: Ids = args[5..].iter().map_while(|arg| ids::exact(arg).ok()).collect();
    let (mut time, mut deliveries, mut forces, mut just_ids, mut last_id) = (-1, -1, false, false, StreamId::MIN);
    let mut rest = args[5 + ids.len()..].iter();
    while let Some(option) = rest.next() {
        let has_value = rest.len() > 0;
        let mut value = |what| integer(parse::value(&mut rest)?, what, "XCLAIM");
        match &*Keyword::new(option) {
            b"FORCE" => forces = true,
            b"JUSTID" => just_ids = true,
            b"IDLE" if has_value => time = (now as i64).saturating_sub(value("IDLE option")?),
            b"TIME" if has_value => time = value("TIME option")?,
            b"RETRYCOUNT" if has_value => deliveries = value("RETRYCOUNT option")?,
            b"LASTID" if has_value => last_id = ids::exact(parse::value(&mut rest)?)?,
            _ => return Err(Error::quoting("ERR Unrecognized XCLAIM option '", option, "'")),
        }
    }
    // A primary's clock may be ahead of this one.
    let time = u64::try_from(time).ok().filter(|time| *time <= now || replaying).unwrap_or(now);
    Visitor { key: args[1], group: args[2], consumer: args[3], now }.visit(&mut editor, &mut effects, |delivery| {
        let moves = last_id > delivery.group.position.last_id;
        if moves {
            delivery.group.set_position(Position { last_id, ..delivery.group.position });
        }
        ids.retain(|id| {
            if delivery.group.entries.get(*id).is_none() {
                delivery.forget(*id);
                return false;
            }
            let old = match delivery.group.find_pending(*id) {
                Some(pending) if is_idle(pending, least_idle, now) => pending.deliveries,
                None if forces => 1,
                _ => return false,
            };
            delivery.assign(*id, time, deliveries.try_into().unwrap_or(if just_ids { old } else { one_more(old) }));
            true
        });
        delivery.active = !ids.is_empty();
        if moves && ids.is_empty() {
            delivery.replicate_position();
        }
    });
    reply_claimed(reply, &editor, &ids, just_ids);
    Ok(())
}

fn xautoclaim(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    const BAD_COUNT: Error = Error::fixed("ERR COUNT must be > 0");
    let (least_idle, start) = (integer(args[4], "min-idle-time", "XAUTOCLAIM")?, ids::start(args[5])?);
    let (mut count, mut just_ids, mut rest, now) = (100, false, args[6..].iter(), tx.now());
    while let Some(option) = rest.next() {
        match &*Keyword::new(option) {
            b"JUSTID" => just_ids = true,
            b"COUNT" => count = parse::at_least(1, parse::value(&mut rest)?, BAD_COUNT)?,
            _ => return Err(Error::SYNTAX),
        }
        if count > i64::MAX as usize / size_of::<StreamId>() {
            return Err(BAD_COUNT);
        }
    }
    let (mut editor, mut effects) = tx.edit_with_effects::<Stream>(args[1])?;
    let (mut claimed, mut deleted) = (Ids::new(), Ids::new());
    let visitor = Visitor { key: args[1], group: args[2], consumer: args[3], now };
    let cursor = visitor.visit(&mut editor, &mut effects, |delivery| {
        // In batches, since the list cannot be changed while it is walked.
        let (mut attempts, mut cursor) = (count * ATTEMPTS_PER_CLAIM, Some(start));
        while let Some(from) = cursor
            && let batch_len = attempts.min(count - claimed.len() - deleted.len()).min(32)
            && batch_len > 0
        {
            let mut pending = delivery.group.pending_from(from);
            let summary = |pending: &Pending| (pending.id, is_idle(pending, least_idle, now), pending.deliveries);
            let batch: SmallVec<[_; 32]> = pending.by_ref().take(batch_len).map(summary).collect();
            (cursor, attempts) = (pending.map(|pending| pending.id).next(), attempts - batch_len);
            for (id, is_idle, deliveries) in batch {
                if delivery.group.entries.get(id).is_none() {
                    delivery.forget(id);
                    deleted.push(id);
                } else if is_idle {
                    delivery.assign(id, now, if just_ids { deliveries } else { one_more(deliveries) });
                    claimed.push(id);
                }
            }
        }
        delivery.active = !claimed.is_empty();
        cursor.unwrap_or(StreamId::MIN)
    });
    let cursor = cursor.ok_or_else(|| no_key_or_group(args[1], args[2], ""))?;
    reply.array(3);
    reply.bulk(&cursor.text());
    reply_claimed(reply, &editor, &claimed, just_ids);
    reply_ids(reply, &deleted);
    Ok(())
}

fn xnack(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    // Only Redis 8.8 has entries that are pending for nobody, and its handshake is that of 8.0.
    tx.effects().check_replicas("XNACK", StockServers::all())?;
    let mut editor = tx.edit::<Stream>(args[1])?;
    check_group(&editor, args)?;
    let recount: fn(u64) -> u64 = match &*Keyword::new(args[3]) {
        b"SILENT" => |deliveries| deliveries.saturating_sub(1),
        b"FAIL" => |deliveries| deliveries,
        b"FATAL" => |_| i64::MAX as u64,
        _ => return Err(Error::fixed("ERR mode must be SILENT, FAIL, or FATAL")),
    };
    let (mut ids, mut deliveries, mut forces, mut rest) = (None, None, false, &args[4..]);
    while let [option, after @ ..] = rest {
        rest = after;
        match (&*Keyword::new(option), after) {
            (b"FORCE", _) => forces = true,
            (b"RETRYCOUNT", [count, after @ ..]) => {
                let count = u64::try_from(parse::integer(count)?);
                let count = count.map_err(|_| Error::fixed("ERR Invalid RETRYCOUNT value, must be >= 0"))?;
                (deliveries, rest) = (Some(count), after);
            }
            (b"IDS", [count, after @ ..]) => {
                let count = parse::at_least(1, count, Error::fixed("ERR numids must be a positive integer"))?;
                let split = after.split_at_checked(count).map(|(ids, rest)| (Some(ids), rest));
                (ids, rest) = split.ok_or(Error::fixed("ERR number of IDs doesn't match numids"))?;
            }
            _ => return Err(Error::quoting("ERR Unrecognized XNACK option '", option, "'")),
        }
    }
    let ids = ids::all(ids.ok_or(Error::fixed("ERR syntax error, expected IDS keyword"))?)?;
    let released = editor.change_group(args[2], |group| {
        let release = |id: &StreamId| {
            let old = group.find_pending(*id).map(|pending| pending.deliveries);
            let Some(old) = old.or_else(|| group.entries.get(*id).filter(|_| forces).map(|_| 0)) else { return false };
            let deliveries = deliveries.unwrap_or_else(|| recount(old));
            group.set_pending(Pending { id: *id, owner: None, delivered_at: 0, deliveries });
            true
        };
        ids.into_iter().filter(release).count()
    });
    reply.count(released.unwrap_or(0));
    Ok(())
}
