//! Keeping memory under `maxmemory`. Only a primary evicts; its replicas get the deletions.

use super::gauge;
use super::victims::Victims;
use crate::config::MaxmemoryPolicy as Policy;
use crate::engine::{Conditions, Exclusive};
use crate::store::EventClasses;

/// After this long the command goes ahead, and later commands and upkeep carry on evicting.
const TIME_LIMIT_NANOS: u64 = 1_000_000;

#[derive(Default)]
pub struct Eviction {
    victims: Victims,
    /// The latest victim's name.
    key: Vec<u8>,
    /// Where memory stood when time last ran out. Time cannot run out above it, or large writes would outrun eviction.
    unfinished_at: Option<usize>,
}

impl Eviction {
    /// For a new limit or policy.
    pub fn reset(&mut self) {
        *self = Self::default();
    }
}

/// Evicts keys, each as a transaction of its own. Returns false if memory is over the limit and will stay there.
#[inline]
pub fn make_room(sole: &mut Exclusive) -> bool {
    // A write that a pause holds back is judged afterwards, when keys can be evicted for it.
    let is_exempt = sole.engine.status.has(Conditions::REPLICA | Conditions::WRITES_PAUSED);
    let (limit, unfinished_at) = (sole.config().maxmemory, sole.state.eviction.unfinished_at.take());
    if limit == 0 || is_exempt {
        return true;
    }
    let counted = gauge::measure(sole);
    counted <= limit || evict(sole, counted, unfinished_at.unwrap_or(usize::MAX))
}

fn evict(sole: &mut Exclusive, mut counted: usize, ceiling: usize) -> bool {
    if sole.config().maxmemory_policy == Policy::NoEviction || !sole.may_delete() {
        return false;
    }
    let (overhead, started) = (counted - sole.state.store.data_bytes(), sole.worker.clock.elapsed_nanos());
    while evict_one(sole) {
        counted = overhead + sole.state.store.data_bytes();
        if counted <= sole.config().maxmemory {
            return true;
        }
        if counted <= ceiling && sole.worker.clock.read() - started >= TIME_LIMIT_NANOS {
            sole.state.eviction.unfinished_at = Some(counted);
            return true;
        }
    }
    false
}

/// Returns false if there is no key that the policy allows.
fn evict_one(sole: &mut Exclusive) -> bool {
    let (state, worker) = (&mut *sole.state, &*sole.worker);
    let mut key = std::mem::take(&mut state.eviction.key);
    let Some(db) = state.eviction.victims.next(&mut state.store, &worker.config, &worker.moment, &mut key) else {
        return false;
    };
    let evicted = sole.write(db, |mut tx| {
        let mut opened = tx.open(&key);
        let removed = opened.remove();
        if removed {
            opened.notify(EventClasses::EVICTED, "evicted");
            tx.effect(&[b"DEL", &key]);
        }
        removed
    });
    sole.stats().evicted_keys.add(evicted.into());
    sole.commit();
    key.shrink_to(1024);
    sole.state.eviction.key = key;
    true
}

/// Whether eviction ran out of time, and has more to do.
pub(super) fn carry_on(sole: &mut Exclusive) -> bool {
    sole.worker.clock.read();
    make_room(sole) && sole.state.eviction.unfinished_at.is_some()
}
