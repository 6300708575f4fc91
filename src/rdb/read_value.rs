//! Turns a value, in any layout that Redis 6.2 to 8.8 or Valkey writes, into a record.

use super::format::layout::*;
use super::listpack::{self, ListpackItem};
use super::{Dialect, Error, Reader, Result, ziplist};
use crate::store::stream::Producers;
use crate::store::{HashBuilder, ListBuilder, Record, SetBuilder, SortedSetBuilder};
use crate::text::{NumberText, parse_float};

/// How a node of a list is stored: one big item, or a listpack.
const PLAIN_NODE: u64 = 1;
const PACKED_NODE: u64 = 2;

/// `None` is a collection with no items, which old versions of Redis could leave behind.
type Value = Result<Option<Record>>;

pub struct ValueReader {
    dialect: Dialect,
    /// For the next stream.
    pub producers: Option<triomphe::Arc<Producers>>,
    /// Copies of strings that are needed after the next thing has been read.
    name: Vec<u8>,
    value: Vec<u8>,
}

impl ValueReader {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, producers: None, name: Vec::new(), value: Vec::new() }
    }

    #[inline]
    pub fn read(&mut self, input: &mut Reader, layout: u8, key: &[u8]) -> Value {
        match layout {
            STRING => Ok(Some(Record::string(key, input.string()?))),
            _ => self.collection(input, layout, key),
        }
    }

    fn collection(&mut self, input: &mut Reader, layout: u8, key: &[u8]) -> Value {
        match (layout, self.dialect) {
            (LIST | LIST_ZIPLIST | LIST_OF_ZIPLISTS | LIST_OF_LISTPACKS, _) => list(input, layout, key),
            (SET, _) => set(input, key),
            (SET_INTSET, _) => intset(input.string()?, key),
            (SET_LISTPACK, _) => packed_set(listpack::ListpackItems::new(input.string()?)?, key),
            (SORTED_SET | SORTED_SET_TEXT, _) => self.sorted_set(input, layout, key),
            (SORTED_SET_ZIPLIST, _) => packed_sorted_set(ziplist::ZiplistItems::new(input.string()?)?, key),
            (SORTED_SET_LISTPACK, _) => packed_sorted_set(listpack::ListpackItems::new(input.string()?)?, key),
            (HASH, _) => self.hash(input, key),
            (HASH_ZIPLIST, _) => packed_hash(ziplist::ZiplistItems::new(input.string()?)?, key),
            (HASH_LISTPACK, _) => packed_hash(listpack::ListpackItems::new(input.string()?)?, key),
            (VALKEY_HASH_DEADLINES, Dialect::Valkey) => self.valkey_hash(input, key),
            (REDIS_HASH_DEADLINES, Dialect::Redis) => self.redis_hash(input, key),
            (REDIS_HASH_LISTPACK_DEADLINES, Dialect::Redis) => packed_redis_hash(input, key),
            (STREAM_1 | STREAM_2 | STREAM_3, _) | (STREAM_4 | STREAM_5, Dialect::Redis) => {
                let mut stream = super::stream::read(input, layout)?;
                stream.producers = stream.producers.or(self.producers.take());
                Ok(Some(Record::large(key, stream)))
            }
            (EARLY_MODULE | MODULE, _) => Err(Error::Unsupported("a value that belongs to a module")),
            (ARRAY, Dialect::Redis) => Err(Error::Unsupported("an array")),
            _ => Err(Error::UnknownType(layout)),
        }
    }

    fn sorted_set(&mut self, input: &mut Reader, layout: u8, key: &[u8]) -> Value {
        let mut set = SortedSetBuilder::default();
        for _ in 0..input.length()? {
            input.string_into(&mut self.name)?;
            let score = if layout == SORTED_SET { f64::from_bits(input.word()?) } else { text_score(input)? };
            set.push(&self.name, score);
        }
        finish_sorted_set(set, key)
    }

    fn hash(&mut self, input: &mut Reader, key: &[u8]) -> Value {
        let len = input.length()?;
        let mut hash = HashBuilder::expecting(len as usize);
        for _ in 0..len {
            input.string_into(&mut self.name)?;
            hash.add(&self.name, input.string()?, None)?;
        }
        Ok(hash.finish(key))
    }

    fn valkey_hash(&mut self, input: &mut Reader, key: &[u8]) -> Value {
        let len = input.length()?;
        let mut hash = HashBuilder::expecting(len as usize);
        for _ in 0..len {
            input.string_into(&mut self.name)?;
            input.string_into(&mut self.value)?;
            hash.add(&self.name, &self.value, Some(input.word()?).filter(|word| word.cast_signed() >= 0))?;
        }
        Ok(hash.finish(key))
    }

    fn redis_hash(&mut self, input: &mut Reader, key: &[u8]) -> Value {
        let (earliest, len) = (input.word()?, input.length()?);
        let mut hash = HashBuilder::expecting(len as usize);
        for _ in 0..len {
            let deadline = input.length()?.checked_sub(1).map(|later| field_deadline(earliest.saturating_add(later)));
            input.string_into(&mut self.name)?;
            hash.add(&self.name, input.string()?, deadline.transpose()?)?;
        }
        Ok(hash.finish(key))
    }
}

fn field_deadline(deadline: u64) -> Result<u64> {
    if deadline <= i64::MAX as u64 { Ok(deadline) } else { Err(Error::Damaged("a field's deadline is out of range")) }
}

/// The item that goes with the one before it.
fn partner<'a>(items: &mut impl Iterator<Item = Result<ListpackItem<'a>>>) -> Result<ListpackItem<'a>> {
    items.next().unwrap_or(Err(Error::Damaged("a member lacks its value")))
}

fn list(input: &mut Reader, layout: u8, key: &[u8]) -> Value {
    fn extend<'a>(list: &mut ListBuilder, mut items: impl Iterator<Item = Result<ListpackItem<'a>>>) -> Result<()> {
        items.try_for_each(|item| item.map(|item| list.push(&item.text())))
    }
    let mut list = ListBuilder::default();
    let nodes = if layout == LIST_ZIPLIST { 1 } else { input.length()? };
    for _ in 0..nodes {
        match layout {
            LIST => list.push(input.string()?),
            LIST_OF_LISTPACKS => match input.length()? {
                PLAIN_NODE => list.push(input.string()?),
                PACKED_NODE => extend(&mut list, listpack::ListpackItems::new(input.string()?)?)?,
                _ => return Err(Error::Damaged("a list has an unknown kind of node")),
            },
            _ => extend(&mut list, ziplist::ZiplistItems::new(input.string()?)?)?,
        }
    }
    Ok(list.finish(key))
}

fn set(input: &mut Reader, key: &[u8]) -> Value {
    let len = input.length()?;
    let mut set = SetBuilder::expecting(len as usize);
    for _ in 0..len {
        set.add(input.string()?)?;
    }
    Ok(set.finish(key))
}

/// The width of an integer (u32), their count (u32), then the integers.
fn intset(bytes: &[u8], key: &[u8]) -> Value {
    const DAMAGED: Error = Error::Damaged("a set of integers is malformed");
    let [width @ (2 | 4 | 8), 0, 0, 0, a, b, c, d, ref integers @ ..] = *bytes else { return Err(DAMAGED) };
    if u64::from(u32::from_le_bytes([a, b, c, d])) * u64::from(width) != integers.len() as u64 {
        return Err(DAMAGED);
    }
    let mut set = SetBuilder::default();
    for integer in integers.chunks_exact(width.into()) {
        set.add(&NumberText::integer(listpack::signed(integer)))?;
    }
    Ok(set.finish(key))
}

fn packed_set(items: listpack::ListpackItems, key: &[u8]) -> Value {
    let mut set = SetBuilder::default();
    for member in items {
        set.add(&member?.text())?;
    }
    Ok(set.finish(key))
}

fn parse_score(text: &[u8]) -> Result<f64> {
    parse_float(text).ok_or(Error::Damaged("a score is not a number"))
}

/// A length and the digits, where three lengths stand for scores that have none.
fn text_score(input: &mut Reader) -> Result<f64> {
    match input.byte()? {
        253 => Ok(f64::NAN),
        254 => Ok(f64::INFINITY),
        255 => Ok(f64::NEG_INFINITY),
        len => parse_score(input.bytes(len.into())?),
    }
}

fn packed_sorted_set<'a>(mut items: impl Iterator<Item = Result<ListpackItem<'a>>>, key: &[u8]) -> Value {
    let mut set = SortedSetBuilder::default();
    while let Some(member) = items.next().transpose()? {
        let score = match partner(&mut items)? {
            ListpackItem::Integer(score) => score as f64,
            ListpackItem::Bytes(score) => parse_score(score)?,
        };
        set.push(&member.text(), score);
    }
    finish_sorted_set(set, key)
}

fn finish_sorted_set(set: SortedSetBuilder, key: &[u8]) -> Value {
    set.finish(key).map_err(|_| Error::Damaged("a sorted set has a member twice, or a score that is not a number"))
}

fn packed_hash<'a>(mut items: impl Iterator<Item = Result<ListpackItem<'a>>>, key: &[u8]) -> Value {
    let mut hash = HashBuilder::default();
    while let Some(name) = items.next().transpose()? {
        hash.add(&name.text(), &partner(&mut items)?.text(), None)?;
    }
    Ok(hash.finish(key))
}

fn packed_redis_hash(input: &mut Reader, key: &[u8]) -> Value {
    let _earliest = input.word()?;
    let (mut items, mut hash) = (listpack::ListpackItems::new(input.string()?)?, HashBuilder::default());
    while !items.is_empty() {
        let (name, value, deadline) = (items.item()?, items.item()?, items.item()?.integer()?);
        let deadline = (deadline != 0).then(|| field_deadline(deadline as u64)).transpose()?;
        hash.add(&name.text(), &value.text(), deadline)?;
    }
    Ok(hash.finish(key))
}
