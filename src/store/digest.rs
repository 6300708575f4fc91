//! Hashes of data that depend on its content alone, not on how or in which order it is stored.

use sha1::{Digest as _, Sha1};

use super::stream::{Stream, StreamId};
use super::{Hash, Item, Kind, List, Record, Set, SortedSet, Store, Str, Type};

/// All zeroes stands for nothing at all.
pub type Digest = [u8; 20];

/// Whatever is overdue still counts, so that a primary and its replica agree.
const NOTHING_OVERDUE: u64 = 0;

fn in_order(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Digest {
    let add = |hash: Sha1, part: &[u8]| hash.chain_update(part.len().to_le_bytes()).chain_update(part);
    parts.into_iter().fold(Sha1::new(), |hash, part| add(hash, part.as_ref())).finalize().into()
}

fn of(parts: &[&[u8]]) -> Digest {
    in_order(parts)
}

fn in_any_order(digests: impl Iterator<Item = Digest>) -> Digest {
    digests.fold(Digest::default(), |sum, digest| std::array::from_fn(|index| sum[index] ^ digest[index]))
}

fn number(number: Option<u64>) -> [u8; 8] {
    number.unwrap_or(u64::MAX).to_le_bytes()
}

pub fn of_store(store: &Store) -> Digest {
    in_any_order(store.databases().iter().enumerate().flat_map(|(db, database)| {
        let of_key = move |it: &Record| of(&[&db.to_le_bytes(), it.key(), &number(it.deadline()), &of_value(it)]);
        database.table().iter().map(of_key)
    }))
}

pub fn of_value(record: &Record) -> Digest {
    let content = match record.kind() {
        Kind::String => of(&[&Str::view(record, NOTHING_OVERDUE).whole()]),
        Kind::List => in_order(List::view(record, NOTHING_OVERDUE).iter().map(Item::text)),
        Kind::Set => in_any_order(Set::view(record, NOTHING_OVERDUE).iter().map(|member| of(&[&member]))),
        Kind::SortedSet => {
            // Adding zero makes the two zeroes one.
            let members = SortedSet::view(record, NOTHING_OVERDUE).iter();
            in_order(members.map(|(member, score)| of(&[&member, &(score + 0.0).to_le_bytes()])))
        }
        Kind::Hash => {
            let fields = Hash::view(record, NOTHING_OVERDUE).iter();
            in_any_order(fields.map(|field| of(&[&field.name.text(), &field.value.text(), &number(field.deadline)])))
        }
        Kind::Stream => of_stream(Stream::view(record, NOTHING_OVERDUE)),
    };
    of(&[record.kind().name().as_bytes(), &content])
}

/// Consumers' times of last contact are left out: they are not replicated.
fn of_stream(stream: &Stream) -> Digest {
    let id = |id: StreamId| id.to_bits().to_le_bytes();
    let entries = stream.entries.range(StreamId::MIN, StreamId::MAX).map(|entry| {
        of(&[&id(entry.id), &in_order(entry.fields().flat_map(|(name, value)| [name.text(), value.text()]))])
    });
    let groups = stream.groups().map(|group| {
        let consumers = group.consumers().map(|it| of(&[&it.name, &in_order(it.pending_from(StreamId::MIN).map(id))]));
        of(&[&group.name, &id(group.position.last_id), &in_order(consumers)])
    });
    of(&[&id(stream.entries.counters.last_id), &in_order(entries), &in_order(groups)])
}
