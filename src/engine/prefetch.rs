//! Starts loading the keys of commands that are about to run, so that their cache misses overlap.
//!
//! A bucket leads to a record, and a record to a large collection's members. Each step is taken for all the keys before
//! the next, by which time its first loads have arrived.

use arrayvec::ArrayVec;

use super::Entry;
use crate::commands::{Flags, KeyAccess};
use crate::protocol::Args;
use crate::store::{Store, hash_key};

const MOST_KEYS: usize = 256;
const MOST_MEMBERS: usize = 64;
/// The largest record that is loaded whole: for a plain read, which will probably send it all, and for anything else.
const WHOLE_TO_READ: usize = 8 * 1024;
const WHOLE_TO_USE: usize = 2 * 1024;

/// Each command comes with its database, and in cluster mode perhaps with its slot.
#[inline]
pub fn prefetch<'c>(store: &Store, commands: impl Iterator<Item = (usize, &'c Entry, Args<'c>, Option<u16>)>) {
    let (mut hashes, mut members) = (ArrayVec::<_, MOST_KEYS>::new(), ArrayVec::<_, MOST_MEMBERS>::new());
    for (db, Entry { spec, .. }, args, slot) in commands {
        let keys = store.databases()[db].table();
        if let Some(member) = spec.member.and_then(|position| args.get(usize::from(position))) {
            let _ = members.try_push((hashes.len(), *member));
        }
        spec.for_each_key(args, |position, access| {
            let (table, hash) = (keys.table_for(args[position], slot), hash_key(args[position]));
            table.prefetch_bucket(hash);
            let _ =
                hashes.try_push((table, hash, access == KeyAccess::Read && !spec.flags.contains(Flags::RUNS_SCRIPT)));
        });
    }
    // A lone record loads while its command gets under way.
    if let [(table, hash, _)] = hashes[..] {
        table.guess(hash);
        return;
    }
    let mut records = ArrayVec::<_, MOST_KEYS>::new();
    hashes.iter().for_each(|(table, hash, _)| records.push(table.guess(*hash)));
    for (record, (.., is_read)) in records.iter().zip(&hashes) {
        record.inspect(|record| record.prefetch_rest(if *is_read { WHOLE_TO_READ } else { WHOLE_TO_USE }));
    }

    let mut large = ArrayVec::<_, MOST_MEMBERS>::new();
    for (key, name) in &members {
        if let Some(members) = records.get(*key).and_then(|record| (*record)?.as_large()?.by_name()) {
            let hash = hash_key(name);
            members.prefetch_bucket(hash);
            large.push((members, hash));
        }
    }
    large.iter().for_each(|(members, hash)| members.guess(*hash));
}
