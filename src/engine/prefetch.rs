//! Starts loading the keys of commands that are about to run, so that their cache misses overlap.
//!
//! A bucket leads to a record, and a record to a large collection's members. Each step is taken for all the keys before
//! the next, by which time its first loads have arrived.

use arrayvec::ArrayVec;

use super::{Entry, Transaction};
use crate::commands::{Flags, KeyAccess};
use crate::protocol::Args;
use crate::store::{Record, hash_key};

const MOST_KEYS: usize = 256;
const MOST_MEMBERS: usize = 64;
/// How much of a record is loaded for a plain read, which will probably send it all, and for anything else.
const BYTES_TO_READ: usize = 8 * 1024;
const BYTES_TO_USE: usize = 1024;

struct Wanted<'a> {
    hash: u64,
    bytes: usize,
    record: Option<&'a Record>,
}

impl Transaction<'_> {
    #[inline]
    pub fn prefetch<'c>(&self, commands: impl Iterator<Item = (&'c Entry, Args<'c>)>) {
        let Some(state) = self.access.state() else { return };
        let table = state.store.databases()[self.session.db].table();
        let (mut keys, mut members) = (ArrayVec::<_, MOST_KEYS>::new(), ArrayVec::<_, MOST_MEMBERS>::new());
        for (Entry { spec, .. }, args) in commands {
            if let Some(member) = spec.member.and_then(|position| args.get(usize::from(position))) {
                let _ = members.try_push((keys.len(), *member));
            }
            spec.for_each_key(args, |position, access| {
                let hash = hash_key(args[position]);
                table.prefetch_bucket(hash);
                let is_sent = access == KeyAccess::Read && !spec.flags.contains(Flags::RUNS_SCRIPT);
                let _ = keys.try_push(Wanted {
                    hash,
                    bytes: if is_sent { BYTES_TO_READ } else { BYTES_TO_USE },
                    record: None,
                });
            });
        }
        keys.iter_mut().for_each(|key| key.record = table.guess(key.hash));
        // A lone record loads while its command gets under way.
        if keys.len() == 1 {
            return;
        }
        keys.iter().for_each(|key| key.record.into_iter().for_each(|record| record.prefetch_rest(key.bytes)));

        let mut large = ArrayVec::<_, MOST_MEMBERS>::new();
        for (key, name) in &members {
            if let Some(members) = keys.get(*key).and_then(|key| key.record?.as_large()?.by_name()) {
                let hash = hash_key(name);
                members.prefetch_bucket(hash);
                large.push((members, hash));
            }
        }
        large.iter().for_each(|(members, hash)| _ = members.guess(*hash));
    }
}
