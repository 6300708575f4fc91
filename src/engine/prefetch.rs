//! Starts loading the keys of commands that are about to run, so that their cache misses overlap.
//!
//! A bucket leads to a record, and a record to a large collection's members. Each step is taken for all the keys before
//! the next, by which time its first loads have arrived.

use arrayvec::ArrayVec;

use super::{Entry, SlotUse};
use crate::cluster::key_slot;
use crate::commands::{Flags, KeyAccess, Spec};
use crate::protocol::Args;
use crate::store::{Store, Table, hash_key};

const MOST_KEYS: usize = 256;
const MOST_MEMBERS: usize = 64;
/// The largest record that is loaded whole: for a plain read, which will probably send it all, and for anything else.
const WHOLE_TO_READ: usize = 8 * 1024;
const WHOLE_TO_USE: usize = 2 * 1024;

/// Each key's table and hash, and whether it is plainly read.
type Hashes<'s> = ArrayVec<(&'s Table, u64, bool), MOST_KEYS>;
/// Each with the place of its key among the hashes.
type Members<'c> = ArrayVec<(usize, &'c [u8]), MOST_MEMBERS>;

/// Each command comes with its database.
#[inline]
pub fn prefetch<'c>(store: &Store, commands: impl Iterator<Item = (usize, &'c Entry, Args<'c>)>) {
    let (mut hashes, mut members) = (Hashes::new(), Members::new());
    for (db, Entry { spec, .. }, args) in commands {
        let keys = store.databases()[db].table();
        note_member(spec, args, hashes.len(), &mut members);
        spec.for_each_key(args, |position, access| {
            let (table, hash) = (keys.table_for(args[position], None), hash_key(args[position]));
            table.prefetch_bucket(hash);
            let _ = hashes.try_push((table, hash, is_plain_read(spec, access)));
        });
    }
    prefetch_records(&hashes, &members);
}

/// The same in cluster mode, where the slot comes first and leads to the table. It gives each request's slots.
#[inline(never)]
pub fn prefetch_by_slot<'c, 'e>(
    store: &Store,
    requests: impl Iterator<Item = (Option<&'e Entry>, Args<'c>)>,
    slots: &mut [SlotUse],
) {
    let (mut hashes, mut members, keys) = (Hashes::new(), Members::new(), store.databases()[0].table());
    for ((entry, args), used) in requests.zip(slots) {
        let Some(entry @ Entry { spec, .. }) = entry else { continue };
        note_member(spec, args, hashes.len(), &mut members);
        let mut so_far = SlotUse::None;
        spec.for_each_key(args, |position, access| {
            let (key, slot) = (args[position], key_slot(args[position]));
            let table = keys.prefetch_slot(slot);
            so_far = so_far.and(SlotUse::One(slot));
            let _ = hashes.try_push((table, hash_key(key), is_plain_read(spec, access)));
        });
        *used = if spec.flags.contains(Flags::SHARDED) { SlotUse::of(entry, args) } else { so_far };
    }
    for (table, hash, _) in &hashes {
        table.prefetch_bucket(*hash);
    }
    prefetch_records(&hashes, &members);
}

#[inline(always)]
fn is_plain_read(spec: &Spec, access: KeyAccess) -> bool {
    access == KeyAccess::Read && !spec.flags.contains(Flags::RUNS_SCRIPT)
}

#[inline(always)]
fn note_member<'c>(spec: &Spec, args: Args<'c>, key: usize, members: &mut Members<'c>) {
    if let Some(member) = spec.member.and_then(|position| args.get(usize::from(position))) {
        let _ = members.try_push((key, *member));
    }
}

#[inline(always)]
fn prefetch_records(hashes: &Hashes, members: &Members) {
    // A lone record loads while its command gets under way.
    if let [(table, hash, _)] = hashes[..] {
        table.guess(hash);
        return;
    }
    let mut records = ArrayVec::<_, MOST_KEYS>::new();
    hashes.iter().for_each(|(table, hash, _)| records.push(table.guess(*hash)));
    for (record, (.., is_read)) in records.iter().zip(hashes) {
        record.inspect(|record| record.prefetch_rest(if *is_read { WHOLE_TO_READ } else { WHOLE_TO_USE }));
    }

    let mut large = ArrayVec::<_, MOST_MEMBERS>::new();
    for (key, name) in members {
        if let Some(members) = records.get(*key).and_then(|record| (*record)?.as_large()?.by_name()) {
            let hash = hash_key(name);
            members.prefetch_bucket(hash);
            large.push((members, hash));
        }
    }
    large.iter().for_each(|(members, hash)| members.guess(*hash));
}
