//! Writes a record's value, in the plainest layout that both Redis and Valkey load.

use super::format::layout;
use super::{Dialect, Writer};
use crate::store::stream::Stream;
use crate::store::{End, Hash, HashView, Kind, List, Record, Set, SortedSet, Str, StrView, Type};

/// Overdue fields are written too: only a primary's own deletions remove them.
const NOTHING_OVERDUE: u64 = 0;

/// `dialect` must not be the common one if the record has a field with a deadline.
#[inline]
pub fn layout_of(record: &Record, dialect: Dialect) -> u8 {
    match record.kind() {
        Kind::String => layout::STRING,
        Kind::List => layout::LIST,
        Kind::Set => layout::SET,
        Kind::SortedSet => layout::SORTED_SET,
        Kind::Hash if !record.has_part_with_deadline() => layout::HASH,
        Kind::Hash if dialect == Dialect::Valkey => layout::VALKEY_HASH_DEADLINES,
        Kind::Hash => layout::REDIS_HASH_DEADLINES,
        Kind::Stream => layout::STREAM_3,
    }
}

#[inline]
pub fn write_value(out: &mut Writer, record: &Record, dialect: Dialect) {
    match record.kind() {
        Kind::String => match Str::view(record, NOTHING_OVERDUE) {
            StrView::Short(bytes) => out.string(bytes),
            long => {
                out.length(long.len() as u64);
                long.runs(0..long.len()).for_each(|run| out.bytes(run));
            }
        },
        Kind::List => {
            let list = List::view(record, NOTHING_OVERDUE);
            out.length(list.len() as u64);
            list.visit(0..list.len(), End::Left, |item| out.string(item));
        }
        Kind::Set => {
            let set = Set::view(record, NOTHING_OVERDUE);
            out.length(set.len() as u64);
            set.visit(|member| out.string(member));
        }
        Kind::SortedSet => {
            let set = SortedSet::view(record, NOTHING_OVERDUE);
            out.length(set.len() as u64);
            set.visit(0..set.len(), false, |member, score| {
                out.string(member);
                out.word(score.to_bits());
            });
        }
        Kind::Hash => write_hash(out, Hash::view(record, NOTHING_OVERDUE), dialect),
        Kind::Stream => super::stream::write(out, Stream::view(record, NOTHING_OVERDUE)),
    }
}

fn write_hash(out: &mut Writer, hash: HashView, dialect: Dialect) {
    // Redis gives each deadline before its field, counted from the earliest. Valkey gives it whole, after the value.
    let (earliest, as_valkey) = match (hash.next_deadline(), dialect) {
        (Some(_), Dialect::Valkey) => (None, true),
        (earliest, _) => (earliest, false),
    };
    if let Some(earliest) = earliest {
        out.word(earliest);
    }
    out.length(hash.len() as u64);
    hash.visit(|[name, value], deadline| {
        if let Some(earliest) = earliest {
            out.length(deadline.map_or(0, |deadline| deadline - earliest + 1));
        }
        out.string(name);
        out.string(value);
        if as_valkey {
            out.word(deadline.unwrap_or(u64::MAX));
        }
    });
}
