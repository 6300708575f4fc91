//! Which keys take the most time and bytes, for `HOTKEYS`. A script counts towards the keys that it declares.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::cluster::SlotSet;
use crate::engine::{Entry, SlotUse, unix_millis};
use crate::protocol::Args;

/// With this many keys counted, the lighter half is forgotten.
const MOST_KEYS: usize = 4096;
/// A longer key is counted, and shown, by its start.
const LONGEST_KEY: usize = 1024;

#[derive(Default)]
pub struct HotKeys {
    is_on: AtomicBool,
    pub collection: Mutex<Option<HotKeyCounts>>,
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub nanos: u64,
    pub bytes: u64,
}

/// What `HOTKEYS START` asks for.
pub struct Wish {
    pub by_time: Option<Ranking>,
    pub by_bytes: Option<Ranking>,
    pub count: usize,
    pub duration: Option<Duration>,
    /// One call in so many is counted towards its keys.
    pub sample_ratio: usize,
    pub slots: Option<SlotSet>,
}

pub struct HotKeyCounts {
    pub wish: Wish,
    pub started_at: u64,
    pub all: Cost,
    pub in_slots: Cost,
    pub sampled: Cost,
    /// Gives the process's user and system time.
    read_cpu: fn() -> [Duration; 2],
    start: (Instant, [Duration; 2]),
    end: Option<(Instant, [Duration; 2])>,
}

/// A key's weight is what it has gathered since it was last forgotten, so it is never too high.
#[derive(Default)]
pub struct Ranking(HashMap<Vec<u8>, u64>);

impl Ranking {
    fn add(&mut self, key: &[u8], weight: u64) {
        if self.0.len() == MOST_KEYS {
            self.0 = self.heaviest(MOST_KEYS / 2).map(|(key, weight)| (key.to_vec(), weight)).collect();
        }
        *self.0.entry_ref(&key[..key.len().min(LONGEST_KEY)]).or_default() += weight;
    }

    pub fn heaviest(&self, count: usize) -> impl ExactSizeIterator<Item = (&[u8], u64)> {
        let mut keys = Vec::from_iter(self.0.iter().map(|(key, weight)| (&key[..], *weight)));
        keys.sort_unstable_by_key(|(_, weight)| std::cmp::Reverse(*weight));
        keys.into_iter().take(count)
    }
}

impl Cost {
    fn add(&mut self, more: Self) {
        (self.nanos, self.bytes) = (self.nanos + more.nanos, self.bytes + more.bytes);
    }
}

impl HotKeyCounts {
    pub fn is_active(&self) -> bool {
        self.end.is_none()
    }

    /// The time on the clock, and the user and system time, that it has lasted.
    pub fn times(&self) -> [Duration; 3] {
        let ((start, [user, system]), (end, cpu)) = (self.start, self.end.unwrap_or_else(|| self.reading()));
        [end - start, cpu[0].saturating_sub(user), cpu[1].saturating_sub(system)]
    }

    fn reading(&self) -> (Instant, [Duration; 2]) {
        (Instant::now(), (self.read_cpu)())
    }

    fn count(&mut self, entry: &Entry, args: Args, cost: Cost) {
        self.all.add(cost);
        let is_in = |slots: &SlotSet| matches!(SlotUse::of(entry, args), SlotUse::One(slot) if slots.contains(slot));
        if !self.wish.slots.as_ref().is_none_or(is_in) {
            return;
        }
        self.in_slots.add(cost);
        let mut keys = SmallVec::<[_; 8]>::new();
        entry.spec.for_each_key(args, |position, _| keys.push(args[position]));
        if keys.is_empty() || fastrand::usize(..self.wish.sample_ratio) != 0 {
            return;
        }
        self.sampled.add(cost);
        for (ranking, weight) in [(&mut self.wish.by_time, cost.nanos), (&mut self.wish.by_bytes, cost.bytes)] {
            if let Some(ranking) = ranking {
                keys.iter().for_each(|key| ranking.add(key, weight / keys.len() as u64));
            }
        }
    }
}

impl HotKeys {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Takes the place of any earlier collection.
    pub fn start(&self, wish: Wish, read_cpu: fn() -> [Duration; 2]) {
        let ([all, in_slots, sampled], start) = (Default::default(), (Instant::now(), read_cpu()));
        let new = HotKeyCounts { wish, started_at: unix_millis(), all, in_slots, sampled, read_cpu, start, end: None };
        *self.collection.lock() = Some(new);
        self.is_on.store(true, Relaxed);
    }

    /// Returns whether it was on.
    pub fn stop(&self) -> bool {
        self.stop_if(|_| true)
    }

    pub(in crate::engine) fn stop_if_due(&self) {
        self.stop_if(|it| it.wish.duration.is_some_and(|duration| it.start.0.elapsed() >= duration));
    }

    fn stop_if(&self, test: impl FnOnce(&HotKeyCounts) -> bool) -> bool {
        let mut collection = self.collection.lock();
        let Some(collection) = collection.as_mut().filter(|it| it.is_active() && test(it)) else { return false };
        collection.end = Some(collection.reading());
        self.is_on.store(false, Relaxed);
        true
    }

    pub(in crate::engine) fn count(&self, entry: &Entry, args: Args, time: Duration, reply_len: usize) {
        let header_len = |number: usize| 4 + number.checked_ilog10().unwrap_or(0) as usize;
        let request_len: usize = args.iter().map(|arg| header_len(arg.len()) + arg.len() + 2).sum();
        let bytes = (header_len(args.len()) + request_len + reply_len) as u64;
        if let Some(collection) = self.collection.lock().as_mut().filter(|it| it.is_active()) {
            collection.count(entry, args, Cost { nanos: time.as_nanos() as u64, bytes });
        }
    }
}
