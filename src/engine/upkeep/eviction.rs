//! Keeping memory under `maxmemory`. Only a primary evicts; its replicas get the deletions.

use std::sync::atomic::Ordering;

use crate::config::{Config, MaxmemoryPolicy as Policy};
use crate::engine::{Conditions, Exclusive};
use crate::memory;
use crate::store::{EventClasses, KeyName, Moment, Record, Store, reclaim};

/// After this long the command goes ahead, and later commands and upkeep carry on evicting.
const TIME_LIMIT_NANOS: u64 = 1_000_000;
const MAX_CANDIDATES: usize = 16;

#[derive(Default)]
pub struct Eviction {
    /// The best victims among recent samples, the best last. Keeping them makes a few samples go further.
    candidates: Vec<(u64, KeyName)>,
}

fn spares_lasting_keys(policy: Policy) -> bool {
    matches!(policy, Policy::VolatileLru | Policy::VolatileLfu | Policy::VolatileRandom | Policy::VolatileTtl)
}

/// The higher, the sooner the key should go.
fn score(policy: Policy, moment: &Moment, record: &Record) -> u64 {
    match policy {
        Policy::AllKeysLru | Policy::VolatileLru => moment.idle_seconds(record).into(),
        Policy::AllKeysLfu | Policy::VolatileLfu => (u8::MAX - moment.frequency(record)).into(),
        Policy::VolatileTtl => u64::MAX - record.deadline().unwrap_or(u64::MAX),
        Policy::AllKeysRandom | Policy::VolatileRandom | Policy::NoEviction => 0,
    }
}

impl Eviction {
    fn choose_victim(&mut self, store: &Store, config: &Config, moment: &Moment) -> Option<KeyName> {
        let (policy, candidates) = (config.maxmemory_policy, &mut self.candidates);
        let volatile = spares_lasting_keys(policy);
        let databases = store.databases();
        // A candidate that has been used or deleted since it was sampled is one no longer.
        while let Some((then, name)) = candidates.last()
            && databases[name.db]
                .table()
                .get(&name.key)
                .is_none_or(|record| score(policy, moment, record) < *then || volatile && record.deadline().is_none())
        {
            candidates.pop();
        }
        for (db, database) in databases.iter().enumerate() {
            for record in (0..config.maxmemory_samples).map_while(|_| database.sample(volatile)) {
                let score = score(policy, moment, record);
                if candidates.len() < MAX_CANDIDATES || score > candidates[0].0 {
                    let position = candidates.partition_point(|(other, _)| *other <= score);
                    candidates.insert(position, (score, KeyName { db, key: record.key().into() }));
                    candidates.drain(..candidates.len().saturating_sub(MAX_CANDIDATES));
                }
            }
        }
        candidates.pop().map(|(_, name)| name)
    }
}

fn is_over_limit(sole: &Exclusive) -> bool {
    let uncounted = sole.engine.status.uncounted_bytes.load(Ordering::Relaxed);
    memory::used().saturating_sub(uncounted) > sole.config().maxmemory
}

/// Evicts keys, each as a transaction of its own. Returns false if memory is over the limit and will stay there.
pub fn make_room(sole: &mut Exclusive) -> bool {
    // A write that a pause holds back is judged afterwards, when keys can be evicted for it.
    let is_exempt = sole.engine.status.has(Conditions::REPLICA | Conditions::WRITES_PAUSED);
    if sole.config().maxmemory == 0 || is_exempt || !is_over_limit(sole) {
        return true;
    }
    if sole.config().maxmemory_policy == Policy::NoEviction || !sole.may_delete() {
        return false;
    }
    let started = sole.worker.clock.read();
    // Memory that is being freed in the background must not cost further keys.
    while is_over_limit(sole) && reclaim::waiting() == 0 && sole.worker.clock.read() - started < TIME_LIMIT_NANOS {
        let (state, worker) = (&mut *sole.state, &*sole.worker);
        let Some(victim) = state.eviction.choose_victim(&state.store, &worker.config, &worker.moment) else {
            return false;
        };
        let evicted = sole.write(victim.db, |mut tx| {
            let mut opened = tx.open(&victim.key);
            let removed = opened.remove();
            if removed {
                opened.notify(EventClasses::EVICTED, "evicted");
                tx.effect(&[b"DEL", &victim.key]);
            }
            removed
        });
        sole.stats().evicted_keys.add(evicted.into());
        sole.commit();
    }
    true
}

/// Whether eviction ran out of time, and has more to do.
pub(super) fn carry_on(sole: &mut Exclusive) -> bool {
    let may_evict = sole.config().maxmemory != 0 && sole.may_delete();
    may_evict && make_room(sole) && is_over_limit(sole)
}
