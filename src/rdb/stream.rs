//! Streams. Every type from 15 on is read, and type 21 is written, or type 26 in a payload with producers.
//!
//! ```text
//! node count | (base id, listpack) ... | length | last id | first id | highest deleted id | entries added | groups
//! listpack: live count | deleted count | name count | names | 0 | entries
//! entry:    flags | ms − base | seq − base | values, or a field count with names and values | item count
//! ```

use triomphe::Arc;

use super::format::layout::{
    STREAM_2 as WITH_COUNTERS, STREAM_3 as WITH_ACTIVE_TIMES, STREAM_4 as WITH_PRODUCERS, STREAM_5 as WITH_UNOWNED,
};
use super::listpack::{Builder, ListpackItems, ListpackText};
use super::{Error, Reader, Result, Writer};
use crate::config::{MAX_IDMP_RECEIPTS, MAX_IDMP_SECONDS};
use crate::store::stream::{
    Consumer, Counters, Entries, Group, Name, Pending, Position, Producers, Receipt, ReceiptWindow, Stream, StreamId,
    StreamNode,
};
use crate::store::{Kind, Record, Type};

/// Type 21 has no place for a stream's receipts, so this aux field stands before its key. Other servers pass over it.
pub const PRODUCERS_FIELD: &[u8] = b"moonwake-producers-1";

const DELETED: i64 = 1;
const SHARES_NAMES: i64 = 2;
/// How a time or a count of entries read says that there is none.
const NONE: u64 = u64::MAX;
/// More than Redis ever makes, and little enough for a node even once its numbers are spelled out.
const MAX_LISTPACK_LEN: usize = 3 << 29;

/// Counters stop here, so that replies and effects can carry them.
const MAX_COUNT: u64 = i64::MAX as u64;

/// Type 21 has no pending entries without an owner. They are written under a name of zeros, as seen at time zero.
fn is_stand_in(consumer: &Consumer) -> bool {
    consumer.seen_at == 0 && consumer.name.iter().all(|byte| *byte == 0)
}

fn check(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Damaged(otherwise)) }
}

fn read_id(reader: &mut Reader) -> Result<StreamId> {
    Ok(StreamId::new(reader.length()?, reader.length()?))
}

fn write_id(writer: &mut Writer, id: StreamId) {
    writer.length(id.ms);
    writer.length(id.seq);
}

fn from_raw(id: [u8; 16]) -> StreamId {
    StreamId::from_bits(u128::from_be_bytes(id))
}

fn to_raw(id: StreamId) -> [u8; 16] {
    id.to_bits().to_be_bytes()
}

pub fn read(reader: &mut Reader, type_byte: u8) -> Result<Stream> {
    let (mut stream, mut highest) = (Stream::default(), None);
    for _ in 0..reader.length()? {
        let base = reader.string()?.try_into().map_err(|_| Error::Damaged("a stream node's id is malformed"))?;
        let node = read_node(from_raw(base), reader.string()?, &mut highest)?;
        if !node.is_empty() {
            stream.entries.push_node(node);
        }
    }
    let (len, last_id) = (reader.length()?, read_id(reader)?);
    let mut counters = Counters { last_id, max_deleted_id: StreamId::MIN, added: len };
    if type_byte >= WITH_COUNTERS {
        read_id(reader)?; // The first id follows from the entries.
        (counters.max_deleted_id, counters.added) = (read_id(reader)?, reader.length()?.min(MAX_COUNT));
    }
    check(len == stream.entries.len() as u64, "a stream's length is wrong")?;
    check(stream.entries.last().is_none_or(|last| last.id <= last_id), "a stream has an entry past its last id")?;
    stream.entries.counters = counters;
    for _ in 0..reader.length()? {
        let group = read_group(reader, type_byte, &stream.entries)?;
        check(stream.add_group(group).is_some(), "a stream has a group twice")?;
    }
    if type_byte >= WITH_PRODUCERS {
        stream.producers = read_producers(reader)?;
    }
    Ok(stream)
}

/// Leaves deleted entries out. `highest` is the id of the last entry that was kept.
fn read_node(base: StreamId, listpack: &[u8], highest: &mut Option<StreamId>) -> Result<StreamNode> {
    check(listpack.len() <= MAX_LISTPACK_LEN, "a stream node is too big")?;
    let items = &mut ListpackItems::new(listpack)?;
    let number = |items: &mut ListpackItems| items.item()?.integer();
    let (live, mut deleted, name_count) = (number(items)?, number(items)?, number(items)?);
    let mut strings = Vec::new();
    read_strings(items, name_count, &mut strings)?;
    let mut node = StreamNode::new(base, strings.iter().map(|name| &**name));
    check(number(items)? == 0 && deleted >= 0, "a stream node's header is malformed")?;
    while !items.is_empty() {
        let (flags, ms, seq) = (number(items)?, number(items)?, number(items)?);
        let id = StreamId::new(base.ms.wrapping_add_signed(ms), base.seq.wrapping_add_signed(seq));
        let shares_names = flags & SHARES_NAMES != 0;
        let count = if shares_names { name_count } else { number(items)?.saturating_mul(2) };
        read_strings(items, count, &mut strings)?;
        check(number(items)? == count + if shares_names { 3 } else { 4 }, "a stream entry is malformed")?;
        if flags & DELETED != 0 {
            deleted -= 1;
            continue;
        }
        check(id >= base && highest.replace(id) < Some(id), "a stream's entries are out of order")?;
        node.push(id, shares_names, strings.iter().map(|string| &**string));
    }
    check(live == node.len() as i64 && deleted == 0, "a stream node's counts are wrong")?;
    Ok(node)
}

fn read_strings<'a>(items: &mut ListpackItems<'a>, count: i64, strings: &mut Vec<ListpackText<'a>>) -> Result<()> {
    check(count >= 0, "a stream entry has a negative number of fields")?;
    strings.clear();
    (0..count).try_for_each(|_| items.item().map(|item| strings.push(item.text())))
}

fn read_group(reader: &mut Reader, type_byte: u8, entries: &Entries) -> Result<Group> {
    let mut group = Group::new(reader.string()?, Position::default());
    let last_id = read_id(reader)?;
    let read = if type_byte >= WITH_COUNTERS { Some(reader.length()?) } else { entries.added_up_to(last_id) };
    group.position = Position { last_id, read: read.filter(|read| *read != NONE).map(|read| read.min(MAX_COUNT)) };
    for _ in 0..reader.length()? {
        let id = from_raw(reader.array()?);
        let pending = Pending {
            id,
            owner: None,
            delivered_at: reader.word()?.min(MAX_COUNT),
            deliveries: reader.length()?.min(MAX_COUNT),
        };
        check(group.set_pending(id, Some(pending)).is_none(), "a group has a pending entry twice")?;
    }
    let mut unaccounted = group.pending().len();
    let mut read_owned = |reader: &mut Reader, group: &mut Group, owner: Option<_>| {
        (0..reader.length()?).try_for_each(|_| {
            let id = from_raw(reader.array()?);
            let pending = group.find_pending(id).filter(|pending| pending.owner.is_none() && unaccounted > 0);
            let pending = pending.ok_or(Error::Damaged("a consumer's entry is not pending for it"))?;
            group.set_pending(id, Some(Pending { owner: owner.clone(), ..*pending }));
            unaccounted -= 1;
            Ok::<_, Error>(())
        })
    };
    for _ in 0..reader.length()? {
        let mut consumer = Consumer::new(reader.string()?, 0, None);
        consumer.seen_at = reader.word()?;
        let active_at = if type_byte >= WITH_ACTIVE_TIMES { reader.word()? } else { consumer.seen_at };
        consumer.active_at = (active_at != NONE).then_some(active_at);
        let owner = (!is_stand_in(&consumer)).then(|| consumer.name.clone());
        check(owner.is_none() || group.add_consumer(consumer).is_some(), "a group has a consumer twice")?;
        read_owned(reader, &mut group, owner)?;
    }
    if type_byte >= WITH_UNOWNED {
        read_owned(reader, &mut group, None)?;
    }
    check(unaccounted == 0, "a pending entry has no consumer")?;
    Ok(group)
}

/// `None` if the stream has never been used idempotently, and has Redis's default window.
pub fn read_producers(reader: &mut Reader) -> Result<Option<Arc<Producers>>> {
    let (seconds, receipts) = (reader.length()?, reader.length()?);
    let is_sound =
        (1..=MAX_IDMP_SECONDS as u64).contains(&seconds) && (1..=MAX_IDMP_RECEIPTS as u64).contains(&receipts);
    check(is_sound, "a stream's window for repeated entries is out of range")?;
    let mut producers = Producers::new(ReceiptWindow { seconds: seconds as u32, receipts: receipts as u32 });
    for _ in 0..reader.length()? {
        let producer = Name::from(reader.string()?);
        for _ in 0..reader.length()? {
            let token = reader.string()?.into();
            producers.add(Receipt { id: read_id(reader)?, producer: producer.clone(), token }, 0);
        }
    }
    (producers.added, producers.repeats) = (reader.length()?.min(MAX_COUNT), reader.length()?.min(MAX_COUNT));
    Ok((producers.added > 0 || (seconds, receipts) != (100, 100)).then(|| Arc::new(producers)))
}

#[inline]
pub fn producers_of(record: &Record) -> Option<&Producers> {
    (record.kind() == Kind::Stream).then(|| Stream::view(record, 0).producers.as_deref()).flatten()
}

/// As the end of type 26 has them.
pub fn pack_producers(producers: &Producers) -> Vec<u8> {
    let (mut writer, receipts) = (Writer::in_memory(), producers.receipts(0).collect::<Vec<_>>());
    let by_producer = receipts.chunk_by(|a, b| a.producer == b.producer);
    writer.length(producers.window.seconds.into());
    writer.length(producers.window.receipts.into());
    writer.length(by_producer.clone().count() as u64);
    for receipts in by_producer {
        writer.string(&receipts[0].producer);
        writer.length(receipts.len() as u64);
        for receipt in receipts {
            writer.string(&receipt.token);
            write_id(&mut writer, receipt.id);
        }
    }
    writer.length(producers.added);
    writer.length(producers.repeats);
    writer.into_bytes()
}

pub fn write(writer: &mut Writer, stream: &Stream) {
    let (entries, mut listpack) = (&stream.entries, Builder::default());
    writer.length(entries.nodes().len() as u64);
    for node in entries.nodes() {
        writer.string(&to_raw(node.base()));
        pack_node(&mut listpack, node);
        writer.string(listpack.finish());
    }
    writer.length(entries.len() as u64);
    for id in [entries.counters.last_id, entries.first_id(), entries.counters.max_deleted_id] {
        write_id(writer, id);
    }
    writer.length(entries.counters.added);
    writer.length(stream.groups().len() as u64);
    stream.groups().for_each(|group| write_group(writer, group));
}

fn pack_node(listpack: &mut Builder, node: &StreamNode) {
    listpack.clear();
    [node.len(), 0, node.names().len()].into_iter().for_each(|count| listpack.integer(count as i64));
    node.names().for_each(|name| listpack.string(&name.text()));
    listpack.integer(0);
    for entry in node.entries() {
        let (shares_names, count) = (entry.shares_names(), entry.fields().len() as i64);
        listpack.integer(if shares_names { SHARES_NAMES } else { 0 });
        listpack.integer(entry.id.ms.wrapping_sub(node.base().ms) as i64);
        listpack.integer(entry.id.seq.wrapping_sub(node.base().seq) as i64);
        if !shares_names {
            listpack.integer(count);
        }
        for (name, value) in entry.fields() {
            if !shares_names {
                listpack.string(&name.text());
            }
            listpack.string(&value.text());
        }
        listpack.integer(if shares_names { count + 3 } else { count * 2 + 4 });
    }
}

fn write_group(writer: &mut Writer, group: &Group) {
    writer.string(&group.name);
    write_id(writer, group.position.last_id);
    writer.length(group.position.read.unwrap_or(NONE));
    writer.length(group.pending().len() as u64);
    let mut unowned = Vec::new();
    for pending in group.pending().iter() {
        writer.bytes(&to_raw(pending.id));
        writer.word(pending.delivered_at);
        writer.length(pending.deliveries);
        unowned.extend(pending.owner.is_none().then_some(pending.id));
    }
    let free_name = (0..).map(|len| vec![0; len]).find(|name| group.consumer(name).is_none());
    let stand_in = free_name.filter(|_| !unowned.is_empty()).map(|name| Consumer::new(&name, 0, None));
    writer.length((group.consumers().len() + usize::from(stand_in.is_some())) as u64);
    for consumer in stand_in.iter().chain(group.consumers()) {
        writer.string(&consumer.name);
        writer.word(consumer.seen_at);
        writer.word(consumer.active_at.unwrap_or(NONE));
        let adopted = if is_stand_in(consumer) { &unowned[..] } else { &[] };
        writer.length((consumer.pending_len() + adopted.len()) as u64);
        consumer.pending_from(StreamId::MIN).chain(adopted.iter().copied()).for_each(|id| writer.bytes(&to_raw(id)));
    }
}
