//! Reading entries: by range, from a known id on, or through a group.

use std::ops::Range;

use smallvec::SmallVec;

use super::delivery::{Delivery, Visitor, one_more};
use super::{ids, no_key_or_group, reply_entries, reply_entry, reply_id_and_fields};
use crate::commands::prelude::*;
use crate::commands::{Context, KeyWait};
use crate::protocol::Protocol;
use crate::store::Kind;
use crate::store::stream::{self, Stream, StreamId};

const fn blocking(command: Command) -> Command {
    command.keys(const { &[Keys::Found(find_keys)] }).flags(Flags::BLOCKING)
}

pub const FAMILY: Family = Family {
    group: Topic::Streams,
    commands: &[
        Command::read("xrange", |tx, args, reply| range(tx, args, false, reply))
            .arity(AtLeast(4))
            .keys(Keys::READS_FIRST)
            .help("key start end [COUNT count]", "Returns a range of entries."),
        Command::read("xrevrange", |tx, args, reply| range(tx, args, true, reply))
            .arity(AtLeast(4))
            .keys(Keys::READS_FIRST)
            .help("key end start [COUNT count]", "Returns a range of entries, newest first."),
        blocking(Command::read("xread", xread)).arity(AtLeast(4)).help(
            "[COUNT count] [BLOCK milliseconds] STREAMS key [key ...] id [id ...]",
            "Returns the entries after an id, or waits for some.",
        ),
        blocking(Command::write("xreadgroup", xreadgroup)).flags(Flags::LOGS_DATA).arity(AtLeast(7)).help(
            "GROUP group consumer [COUNT count] [BLOCK milliseconds] [CLAIM min-idle-ms] [NOACK] \
             STREAMS key [key ...] id [id ...]",
            "Delivers idle and new entries to a consumer, or waits for some; or repeats those pending for it.",
        ),
    ],
};

/// Steps over the options' values, since a group or a consumer may be called `STREAMS`.
fn find_keys(args: Args, visit: &mut dyn FnMut(usize, KeyAccess)) {
    let mut position = 1;
    while let Some(option) = args.get(position) {
        position += match &*Keyword::new(option) {
            b"STREAMS" => {
                return (position + 1..)
                    .take((args.len() - position - 1) / 2)
                    .for_each(|at| visit(at, KeyAccess::Read));
            }
            b"GROUP" => 3,
            b"COUNT" | b"BLOCK" | b"CLAIM" => 2,
            _ => 1,
        };
    }
}

fn range(tx: &ReadTx, args: Args, descending: bool, reply: &mut dyn Reply) -> Outcome {
    let (start, end) = if descending { (args[3], args[2]) } else { (args[2], args[3]) };
    let (low, high, mut count) = (ids::start(start)?, ids::end(end)?, usize::MAX);
    for option in args[4..].chunks(2) {
        match option {
            [name, value] if name.eq_ignore_ascii_case(b"COUNT") => count = parse::integer(value)?.max(0) as usize,
            _ => return Err(Error::SYNTAX),
        }
    }
    match tx.get::<Stream>(args[1])? {
        None => reply.array(0),
        Some(_) if count == 0 => reply.null_array(),
        Some(stream) if descending => reply_entries(reply, stream.entries.range(low, high).rev().take(count)),
        Some(stream) => reply_entries(reply, stream.entries.range(low, high).take(count)),
    }
    Ok(())
}

struct ReadRequest<'a> {
    count: usize,
    /// With `BLOCK`, when to give up.
    wait: Option<Option<u64>>,
    /// The group and the consumer.
    reader: Option<(&'a [u8], &'a [u8])>,
    acknowledges: bool,
    /// With `CLAIM`, how long a pending entry must have been idle.
    least_idle: Option<u64>,
    /// Positions in the arguments. As many ids follow.
    keys: Range<usize>,
}

impl<'a> ReadRequest<'a> {
    #[inline]
    fn parse(context: &Context, args: Args<'a>, grouped: bool) -> Result<Self, Error> {
        let mut request =
            Self { count: usize::MAX, wait: None, reader: None, acknowledges: true, least_idle: None, keys: 0..0 };
        let mut rest = args[1..].iter();
        loop {
            let option = Keyword::new(parse::value(&mut rest)?);
            match (&*option, rest.len()) {
                (b"STREAMS", 1..) => break,
                (b"BLOCK", _) => request.wait = Some(context.timeout_in_millis(parse::value(&mut rest)?)?),
                (b"COUNT", _) => match parse::integer(parse::value(&mut rest)?)? {
                    ..=0 => request.count = usize::MAX,
                    count => request.count = count as usize,
                },
                (b"GROUP", 2..) | (b"NOACK", _) | (b"CLAIM", 1..) if !grouped => {
                    let after = " option is only supported by XREADGROUP. You called XREAD instead.";
                    return Err(Error::quoting("ERR The ", &option, after));
                }
                (b"GROUP", 2..) => request.reader = Some((parse::value(&mut rest)?, parse::value(&mut rest)?)),
                (b"NOACK", _) => request.acknowledges = false,
                (b"CLAIM", 1..) => {
                    let idle = parse::integer(parse::value(&mut rest)?);
                    let idle = idle.or(Err(Error::fixed("ERR min-idle-time is not an integer or out of range")))?;
                    let negative = Error::fixed("ERR min-idle-time must be a positive integer");
                    request.least_idle = Some(idle.try_into().or(Err(negative))?);
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        if rest.len() % 2 == 1 {
            let (command, id) = if grouped { ("xreadgroup", "an ID or '>'") } else { ("xread", "an ID, '+', or '$'") };
            let problem = format!("Unbalanced '{command}' list of streams");
            return Err(Error::new(format!("ERR {problem}: for each stream key {id} must be specified.")));
        }
        Ok(Self { keys: args.len() - rest.len()..args.len() - rest.len() / 2, ..request })
    }

    /// Each key with the id given for it.
    fn streams(&self, args: Args<'a>) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        args[self.keys.clone()].iter().copied().zip(args[self.keys.end..].iter().copied())
    }
}

/// Starts the answer for `len` streams. Start each with [`begin_stream`].
fn begin_streams(reply: &mut dyn Reply, len: usize) {
    if reply.protocol() == Protocol::Resp2 { reply.array(len) } else { reply.map(len) }
}

fn begin_stream(reply: &mut dyn Reply, key: &[u8]) {
    if reply.protocol() == Protocol::Resp2 {
        reply.array(2);
    }
    reply.bulk(key);
}

fn xread(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let request = ReadRequest::parse(tx, args, false)?;
    let (mut ready, mut last_ids) = (SmallVec::<[_; 4]>::new(), SmallVec::<[_; 4]>::new());
    for (index, (key, id)) in request.streams(args).enumerate() {
        let entries = tx.get::<Stream>(key)?.map(|stream| &stream.entries);
        let after = match id {
            b"$" => {
                last_ids.push((index, entries.map_or(StreamId::MIN, |entries| entries.counters.last_id)));
                continue;
            }
            b"+" => entries.and_then(|entries| entries.last()?.id.previous()).unwrap_or(StreamId::MIN),
            b">" => {
                return Err(Error::fixed(
                    "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.",
                ));
            }
            _ => ids::exact(id)?,
        };
        let has_more = entries.filter(|entries| entries.last_entry_id() > Some(after));
        ready.extend(has_more.map(|entries| (key, entries, after)));
    }
    if !ready.is_empty() {
        begin_streams(reply, ready.len());
        for (key, entries, after) in ready {
            begin_stream(reply, key);
            reply_entries(reply, entries.after(after).take(request.count));
        }
    } else if !request.wait.is_some_and(|deadline| tx.block(waiting(&request, deadline, args, &last_ids))) {
        reply.null_array();
    }
    Ok(())
}

/// `$` must go on meaning the id that was last when the client asked.
fn waiting(request: &ReadRequest, deadline: Option<u64>, args: Args, last_ids: &[(usize, StreamId)]) -> KeyWait {
    let retry_with = (!last_ids.is_empty()).then(|| {
        let mut args: Vec<_> = args.iter().map(|arg| arg.to_vec()).collect();
        last_ids.iter().for_each(|(index, id)| args[request.keys.end + index] = id.text().to_vec());
        args
    });
    KeyWait { retry_with, ..KeyWait::on(request.keys.clone(), Kind::Stream, deadline) }
}

/// What one stream gave a consumer: `len` entries after an id, either new or from those pending for it.
struct Served<'a> {
    key: &'a [u8],
    after: StreamId,
    len: usize,
    is_history: bool,
    /// With `CLAIM`, the entries that come before the new ones.
    claimed: Option<Vec<Claimed>>,
}

/// An entry as it was before it was claimed.
struct Claimed {
    id: StreamId,
    idle: u64,
    deliveries: u64,
}

/// A blocked `CLAIM` looks again at least this often, since nothing wakes it when another client releases an entry.
const CLAIM_LOOK_MILLIS: u64 = 500;

fn xreadgroup(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let request = ReadRequest::parse(tx, args, true)?;
    let (group, consumer) = request.reader.ok_or(Error::fixed("ERR Missing GROUP option for XREADGROUP"))?;
    let mut wanted = SmallVec::<[_; 4]>::new();
    for (key, id) in request.streams(args) {
        if tx.edit::<Stream>(key)?.view().and_then(|stream| stream.group(group)).is_none() {
            return Err(no_key_or_group(key, group, " in XREADGROUP with GROUP option"));
        }
        wanted.push((key, history_start(id)?));
    }
    // The reply starts with the number of streams that had something, so it follows all the changes.
    let (mut served, now) = (SmallVec::<[_; 4]>::new(), tx.now());
    let mut retry_at = request.least_idle.map(|idle| now + idle.min(CLAIM_LOOK_MILLIS));
    for (key, history) in wanted {
        let (mut editor, mut effects) = tx.edit_with_effects::<Stream>(key)?;
        Visitor { key, group, consumer, now }.visit(&mut editor, &mut effects, |delivery| {
            let least_idle = request.least_idle.filter(|_| history.is_none());
            let claimed = least_idle.map(|idle| claim(delivery, idle, request.count, now, &mut retry_at));
            let claims = claimed.as_ref().map_or(0, Vec::len);
            let (after, len) = match history {
                Some(after) => (after, redeliver(delivery, consumer, after, request.count, now)),
                None => (delivery.group.position.last_id, deliver(delivery, &request, request.count - claims, now)),
            };
            served.extend((claims + len > 0 || history.is_some()).then_some(Served {
                key,
                after,
                len,
                is_history: history.is_some(),
                claimed,
            }));
        });
    }
    if served.is_empty() {
        let block = |deadline| KeyWait {
            wakes_on_loss: true,
            retry_at,
            ..KeyWait::on(request.keys.clone(), Kind::Stream, deadline)
        };
        if !request.wait.is_some_and(|deadline| tx.block(block(deadline))) {
            reply.null_array();
        }
        return Ok(());
    }
    begin_streams(reply, served.len());
    for served in served {
        let editor = tx.edit::<Stream>(served.key)?;
        editor.view().inspect(|stream| reply_served(reply, stream, (group, consumer), &served));
    }
    Ok(())
}

/// `None` for `>`, which asks for new entries.
fn history_start(id: &[u8]) -> Result<Option<StreamId>, Error> {
    match id {
        b">" => Ok(None),
        b"$" | b"+" => {
            let id = String::from_utf8_lossy(id);
            Err(Error::new(format!(
                "ERR The {id} ID is meaningless in the context of XREADGROUP: you want to read the history of this \
                 consumer by specifying a proper ID, or use the > ID to get new messages. The {id} ID would just \
                 return an empty result set."
            )))
        }
        _ => ids::exact(id).map(|id| Some(id).filter(|id| *id != StreamId::MAX)),
    }
}

/// Takes over the entries that have been idle longest. `retry_at` is brought forward to when the next one is due.
fn claim(delivery: &mut Delivery, least_idle: u64, count: usize, now: u64, retry_at: &mut Option<u64>) -> Vec<Claimed> {
    let (entries, mut due) = (delivery.group.entries, Vec::new());
    for (delivered_at, id) in delivery.group.pending_by_idleness().filter(|(_, id)| entries.get(*id).is_some()) {
        // An entry that was released has no time of delivery, and is due at once.
        let due_at = if delivered_at == 0 { 0 } else { delivered_at.saturating_add(least_idle) };
        if due_at > now || due.len() == count {
            *retry_at = retry_at.map(|at| at.min(due_at));
            break;
        }
        due.push((id, now - delivered_at));
    }
    delivery.active = !due.is_empty();
    let take_over = |(id, idle)| {
        let deliveries = delivery.group.find_pending(id).map_or(0, |pending| pending.deliveries);
        delivery.assign(id, now, one_more(deliveries));
        Claimed { id, idle, deliveries }
    };
    due.into_iter().map(take_over).collect()
}

/// Hands out new entries, and returns how many.
fn deliver(delivery: &mut Delivery, request: &ReadRequest, count: usize, now: u64) -> usize {
    let (entries, mut position, mut len) = (delivery.group.entries, delivery.group.position, 0);
    let first_id = entries.first_id();
    entries.after(position.last_id).take(count).for_each(|entry| {
        position.advance(entry.id, entries, first_id);
        if request.acknowledges {
            delivery.assign(entry.id, now, 1);
        }
        len += 1;
    });
    if len > 0 {
        delivery.active |= request.acknowledges;
        delivery.group.set_position(position);
        delivery.replicate_position();
    }
    len
}

fn history(group: &stream::Group, consumer: &[u8], after: StreamId) -> impl Iterator<Item = StreamId> {
    group.consumer(consumer).zip(after.next()).into_iter().flat_map(|(consumer, low)| consumer.pending_from(low))
}

/// Counts another delivery of entries that are pending for the consumer, and returns how many there are.
fn redeliver(delivery: &mut Delivery, consumer: &[u8], after: StreamId, count: usize, now: u64) -> usize {
    let ids: SmallVec<[_; 16]> = history(delivery.group, consumer, after).take(count).collect();
    let entries = delivery.group.entries;
    for id in ids.iter().copied().filter(|id| entries.get(*id).is_some()) {
        let deliveries = delivery.group.find_pending(id).map_or(0, |pending| pending.deliveries);
        delivery.assign(id, now, one_more(deliveries));
    }
    ids.len()
}

fn reply_served(reply: &mut dyn Reply, stream: &Stream, (group, consumer): (&[u8], &[u8]), served: &Served) {
    begin_stream(reply, served.key);
    if let Some(claimed) = &served.claimed {
        reply.array(claimed.len() + served.len);
        let old = claimed.iter().filter_map(|it| Some((stream.entries.get(it.id)?, it.idle, it.deliveries)));
        let new = stream.entries.after(served.after).take(served.len).map(|entry| (entry, 0, 0));
        return old.chain(new).for_each(|(entry, idle, deliveries)| {
            reply.array(4);
            reply_id_and_fields(reply, entry);
            [idle, deliveries].into_iter().for_each(|number| reply.integer(number as i64));
        });
    }
    reply.array(served.len);
    let Some(group) = served.is_history.then(|| stream.group(group)).flatten() else {
        return stream.entries.after(served.after).take(served.len).for_each(|entry| reply_entry(reply, entry));
    };
    for id in history(group, consumer, served.after).take(served.len) {
        if let Some(entry) = stream.entries.get(id) {
            reply_entry(reply, entry);
        } else {
            reply.array(2);
            reply.bulk(&id.text());
            reply.null_array();
        }
    }
}
