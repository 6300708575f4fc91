//! The keys whose writes `redis.set_repl` has kept from the log or the replicas.
//!
//! An effect that uses such a key would fail there, or give another result. It is replaced by its outcome: the keys
//! that it wrote, whole, as the transaction leaves them. A key that is gone is deleted there too, so that only keys
//! that exist are remembered.

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::CommandTable;
use crate::commands::{EffectSink, Flags, KeyAccess, replicate_whole};
use crate::effects::{Effects, Targets};
use crate::protocol::Args;
use crate::store::{KeyName, Store};
use crate::text::parse_integer;

#[derive(Default)]
pub struct Withheld {
    /// Who has not got each key as it is.
    stale: HashMap<KeyName, Targets>,
}

impl Withheld {
    #[inline]
    pub fn any(&self) -> bool {
        !self.stale.is_empty()
    }

    /// Rewrites the effects of the open transaction, so that each target can apply what it gets.
    #[cold]
    pub fn reconcile(&mut self, effects: &mut Effects, table: &CommandTable, store: &Store) {
        // The keys whose effects were held back, and who is owed their outcome.
        let mut owed = HashMap::<KeyName, Targets>::new();
        effects.rewrite(|db, args, targets| {
            let Some(entry) = table.find_effect(args) else { return targets };
            let (db, number) = (db.unwrap_or(0), |arg: &[u8]| parse_integer(arg).unwrap_or(0) as usize);
            match entry.spec.name {
                "flushall" => self.stale.clear(),
                "flushdb" => self.stale.retain(|name, _| name.db != db),
                "swapdb" => [&mut self.stale, &mut owed]
                    .into_iter()
                    .for_each(|keys| swap(keys, number(args[1]), number(args[2]))),
                name => {
                    let mut keys = SmallVec::<[_; 4]>::new();
                    let mut add = |db, at: usize, access| keys.push((KeyName { db, key: args[at].into() }, access));
                    // A read that has an effect has stored its result in the key.
                    let caches = entry.spec.flags.contains(Flags::CACHES);
                    entry
                        .spec
                        .for_each_key(args, |at, access| add(db, at, if caches { KeyAccess::Write } else { access }));
                    if let Some((at, other)) = key_in_other_database(name, args) {
                        add(number(other), at, KeyAccess::Write);
                    }
                    return self.judge(&keys, targets, &mut owed);
                }
            }
            // No list of keys could say what a target has missed of these.
            Targets::all()
        });
        for (name, targets) in owed {
            let record = store.databases()[name.db].table().get(&name.key);
            let targets = if record.is_some() { targets } else { Targets::all() };
            effects.targets = targets;
            match record {
                _ if targets.is_empty() => continue,
                None => effects.add(Some(name.db), &[b"DEL", &name.key]),
                Some(record) => replicate_whole(&mut EffectSink { effects, db: name.db }, record),
            }
            match targets.is_all() {
                true => self.stale.remove(&name),
                false => self.stale.insert(name, !targets),
            };
        }
        effects.targets = Targets::all();
    }

    /// Returns which of `targets` are to get an effect on these keys.
    fn judge(
        &mut self,
        keys: &[(KeyName, KeyAccess)],
        targets: Targets,
        owed: &mut HashMap<KeyName, Targets>,
    ) -> Targets {
        let applies = keys.iter().all(|(name, _)| self.stale.get(name).is_none_or(|stale| !stale.intersects(targets)));
        let (gets, is_owed) = if applies { (targets, Targets::empty()) } else { (Targets::empty(), targets) };
        for (name, _) in keys.iter().filter(|(_, access)| *access != KeyAccess::Read && !gets.is_all()) {
            *self.stale.entry(name.clone()).or_insert(Targets::empty()) |= !gets;
            *owed.entry(name.clone()).or_insert(Targets::empty()) |= is_owed;
        }
        gets
    }
}

/// The position of a key that the command writes in a database of its choosing, and that database.
fn key_in_other_database<'a>(command: &str, args: Args<'a>) -> Option<(usize, &'a [u8])> {
    match command {
        "move" => Some((1, args[2])),
        "copy" => args[3..].windows(2).rfind(|pair| pair[0].eq_ignore_ascii_case(b"db")).map(|pair| (2, pair[1])),
        _ => None,
    }
}

fn swap(keys: &mut HashMap<KeyName, Targets>, first: usize, second: usize) {
    let moved: Vec<_> = keys.extract_if(|name, _| name.db == first || name.db == second).collect();
    keys.extend(moved.into_iter().map(|(name, targets)| (KeyName { db: first + second - name.db, ..name }, targets)));
}
