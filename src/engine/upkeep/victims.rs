//! Choosing the keys to evict: the worst of each `maxmemory-samples` keys, on average.
//!
//! Keys are sampled many at a time, so that their cache misses overlap.

use std::cmp::Reverse;

use crate::config::{Config, MaxmemoryPolicy as Policy};
use crate::store::{Moment, Record, Spot, Store};

/// About how many victims one sample of a database yields.
const AT_ONCE: usize = 16;

/// The chosen keys that are yet to go, the worst last.
#[derive(Default)]
pub(super) struct Victims(Vec<Candidate>);

struct Candidate {
    score: u64,
    /// Breaks ties, which would otherwise always spare the same keys.
    luck: u32,
    db: u32,
    spot: Spot,
}

fn spares_lasting_keys(policy: Policy) -> bool {
    !matches!(policy, Policy::AllKeysLru | Policy::AllKeysLrm | Policy::AllKeysLfu | Policy::AllKeysRandom)
}

/// The higher, the sooner the key should go.
#[inline(always)]
fn score(policy: Policy, moment: &Moment, record: &Record) -> u64 {
    match policy {
        Policy::AllKeysLru | Policy::VolatileLru | Policy::AllKeysLrm | Policy::VolatileLrm => {
            moment.idle_seconds(record).into()
        }
        Policy::AllKeysLfu | Policy::VolatileLfu => (u8::MAX - moment.frequency(record)).into(),
        Policy::VolatileTtl => u64::MAX - record.deadline().unwrap_or(u64::MAX),
        Policy::AllKeysRandom | Policy::VolatileRandom | Policy::NoEviction => 0,
    }
}

impl Victims {
    /// Puts the next victim's name in `key` and returns its database, unless the policy allows none.
    pub fn next(&mut self, store: &mut Store, config: &Config, moment: &Moment, key: &mut Vec<u8>) -> Option<usize> {
        let policy = config.maxmemory_policy;
        loop {
            if self.0.is_empty() {
                self.choose(store, config, moment);
            }
            let Candidate { score: then, db, spot, .. } = self.0.pop()?;
            // The key may have been used since, or another may have taken its place.
            if let Some(record) = store.databases()[db as usize].table().at(spot)
                && score(policy, moment, record) >= then
                && (record.deadline().is_some() || !spares_lasting_keys(policy))
            {
                record.key().clone_into(key);
                return Some(db as usize);
            }
        }
    }

    #[inline(never)]
    fn choose(&mut self, store: &mut Store, config: &Config, moment: &Moment) {
        let (policy, samples, candidates) = (config.maxmemory_policy, config.maxmemory_samples, &mut self.0);
        let mut random = fastrand::Rng::new();
        store.sample(spares_lasting_keys(policy), AT_ONCE * samples, |db, spot, record| {
            candidates.push(Candidate {
                score: score(policy, moment, record),
                luck: random.u32(..),
                db: db as u32,
                spot,
            });
        });
        let (count, rank) = (candidates.len().div_ceil(samples), |it: &Candidate| (it.score, it.luck));
        if count < candidates.len() {
            candidates.select_nth_unstable_by_key(count, |candidate| Reverse(rank(candidate)));
            candidates.truncate(count);
        }
        candidates.sort_unstable_by_key(rank);
    }
}
