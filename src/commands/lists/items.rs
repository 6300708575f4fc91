//! The items of a list, by index or by value.

use std::ops::Range;

use smallvec::SmallVec;

use crate::commands::prelude::*;
use crate::commands::random::parse_negatable;
use crate::store::{End, List, ListView};

pub const FAMILY: Family = Family {
    group: Topic::Lists,
    commands: &[
        Command::read("llen", llen)
            .arity(Exactly(2))
            .keys(Keys::INSPECTS_FIRST)
            .fast()
            .help("key", "Counts the items of a list."),
        Command::read("lindex", lindex)
            .arity(Exactly(3))
            .keys(Keys::READS_FIRST)
            .help("key index", "Returns the item at an index."),
        Command::read("lrange", lrange)
            .arity(Exactly(4))
            .keys(Keys::READS_FIRST)
            .help("key start stop", "Returns the items between two indexes."),
        Command::read("lpos", lpos)
            .arity(AtLeast(3))
            .keys(Keys::READS_FIRST)
            .help("key element [RANK rank] [COUNT num-matches] [MAXLEN len]", "Returns the indexes of equal items."),
        Command::write("lset", lset)
            .arity(Exactly(4))
            .keys(Keys::WRITES_FIRST)
            .deny_oom()
            .help("key index element", "Replaces the item at an index."),
        Command::write("linsert", linsert)
            .arity(Exactly(5))
            .keys(Keys::WRITES_FIRST)
            .deny_oom()
            .help("key BEFORE | AFTER pivot element", "Inserts an item next to another."),
        Command::write("lrem", lrem)
            .arity(Exactly(4))
            .keys(Keys::WRITES_FIRST)
            .help("key count element", "Removes equal items: from the head, from the tail if negative, or all if 0."),
        Command::write("ltrim", ltrim)
            .arity(Exactly(4))
            .keys(Keys::WRITES_FIRST)
            .help("key start stop", "Keeps only the items between two indexes."),
    ],
};

type Indexes = SmallVec<[usize; 16]>;

/// A negative index counts from the end.
#[inline]
fn absolute(index: i64, len: usize) -> i64 {
    if index < 0 { index + len as i64 } else { index }
}

#[inline]
fn parse_index(arg: &[u8], len: usize) -> Result<Option<usize>, Error> {
    Ok(usize::try_from(absolute(parse::integer(arg)?, len)).ok().filter(|index| *index < len))
}

/// The part of a list from `start` to `stop` inclusive.
#[inline]
fn between(start: i64, stop: i64, len: usize) -> Range<usize> {
    let end = absolute(stop, len).saturating_add(1).clamp(0, len as i64);
    absolute(start, len).clamp(0, end) as usize..end as usize
}

/// The search that a signed count asks for.
fn starting_end(count: i64) -> End {
    if count < 0 { End::Right } else { End::Left }
}

/// 0 stands for no limit.
fn limit(count: usize) -> usize {
    if count == 0 { usize::MAX } else { count }
}

fn llen(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(tx.get::<List>(args[1])?.map_or(0, ListView::len));
    Ok(())
}

fn lindex(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    match tx.get::<List>(args[1])? {
        Some(list) => reply.item_or_null(parse_index(args[2], list.len())?.map(|index| list.get(index))),
        None => reply.null(),
    }
    Ok(())
}

fn lrange(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (start, stop, list) = (parse::integer(args[2])?, parse::integer(args[3])?, tx.get::<List>(args[1])?);
    let range = between(start, stop, list.map_or(0, ListView::len));
    reply.array(range.len());
    if let Some(list) = list {
        list.visit(range, End::Left, |item| reply.bulk(item));
    }
    Ok(())
}

fn lpos(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (mut rank, mut count, mut depth, mut rest) = (1, None, 0, args[3..].iter());
    while let Some(option) = rest.next() {
        let value = parse::value(&mut rest)?;
        match &*Keyword::new(option) {
            b"RANK" if value == b"0" => {
                return Err(Error::fixed(
                    "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... \
                     or use negative to start from the end of the list",
                ));
            }
            b"RANK" => rank = parse_negatable(value)?,
            b"COUNT" => count = Some(parse::at_least(0, value, Error::fixed("ERR COUNT can't be negative"))?),
            b"MAXLEN" => depth = parse::at_least(0, value, Error::fixed("ERR MAXLEN can't be negative"))?,
            _ => return Err(Error::SYNTAX),
        }
    }
    let (mut found, mut matches) = (Indexes::new(), 0);
    if let Some(list) = tx.get::<List>(args[1])? {
        list.search(args[2], starting_end(rank), limit(depth), |index| {
            matches += 1;
            found.extend((matches >= rank.abs()).then_some(index));
            found.len() < count.map_or(1, limit)
        });
    }
    match count {
        Some(_) => reply.array(found.len()),
        None if found.is_empty() => reply.null(),
        None => {}
    }
    found.iter().for_each(|index| reply.count(*index));
    Ok(())
}

fn lset(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut list = tx.edit::<List>(args[1])?;
    let len = list.view().ok_or(Error::NO_SUCH_KEY)?.len();
    list.set(parse_index(args[2], len)?.ok_or(Error::fixed("ERR index out of range"))?, args[3]);
    list.notify(EventClasses::LIST, "lset");
    reply.ok();
    Ok(())
}

/// The indexes of up to `most` equal items, nearest to an end first.
fn find(list: Option<ListView>, item: &[u8], from: End, most: usize) -> Indexes {
    let mut found = Indexes::new();
    if let Some(list) = list {
        list.search(item, from, usize::MAX, |index| {
            found.push(index);
            found.len() < most
        });
    }
    found
}

fn linsert(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let step = match &*Keyword::new(args[2]) {
        b"BEFORE" => 0,
        b"AFTER" => 1,
        _ => return Err(Error::SYNTAX),
    };
    let mut list = tx.edit::<List>(args[1])?;
    match find(list.view(), args[3], End::Left, 1).first() {
        Some(pivot) => {
            list.insert(pivot + step, args[4]);
            list.notify(EventClasses::LIST, "linsert");
            reply.count(list.item_count());
        }
        None => reply.integer(if list.exists() { -1 } else { 0 }),
    }
    Ok(())
}

fn lrem(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let count = parse_negatable(args[2])?;
    let mut list = tx.edit::<List>(args[1])?;
    let mut found = find(list.view(), args[3], starting_end(count), limit(count.unsigned_abs() as usize));
    if count < 0 {
        found.reverse();
    }
    if !found.is_empty() {
        list.remove_at(&found);
        list.notify(EventClasses::LIST, "lrem");
    }
    reply.count(found.len());
    Ok(())
}

fn ltrim(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (start, stop) = (parse::integer(args[2])?, parse::integer(args[3])?);
    let mut list = tx.edit::<List>(args[1])?;
    if let Some(len) = list.view().map(ListView::len) {
        let kept = Some(between(start, stop, len)).filter(|kept| !kept.is_empty()).unwrap_or_default();
        list.trim(End::Right, len - kept.end);
        list.trim(End::Left, kept.start);
        list.trip_watchers();
        list.notify(EventClasses::LIST, "ltrim");
    }
    reply.ok();
    Ok(())
}
