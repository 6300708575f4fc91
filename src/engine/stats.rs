//! Counters for `INFO`. Each worker has its own set, written only by the holder of its seat.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;

use super::Engine;
use crate::commands::Notes;
use crate::figures::{Counter, Distribution, Histogram};
use crate::protocol::{Error, Reply};

/// Scripts can invent error codes. Further ones count only in the total.
const MAX_ERROR_CODES: usize = 128;
const MAX_CODE_LEN: usize = 32;

#[derive(Default)]
pub struct CommandStats {
    pub calls: Counter,
    /// Calls from scripts are not timed: their time counts for the script.
    pub nanos: Counter,
    pub rejected: Counter,
    pub failed: Counter,
    /// Most commands are never called, and need no histogram.
    times: OnceLock<Box<Histogram>>,
}

impl CommandStats {
    #[inline]
    pub(super) fn record_time(&self, nanos: u64) {
        self.times.get_or_init(Box::default).record(nanos);
    }

    fn is_in_use(&self) -> bool {
        self.calls.get() | self.rejected.get() | self.failed.get() != 0
    }

    fn reset(&self) {
        [&self.calls, &self.nanos, &self.rejected, &self.failed].into_iter().for_each(Counter::reset);
        self.times.get().inspect(|times| times.reset());
    }
}

#[derive(Default)]
pub struct Stats {
    /// Most workers are spares that never run, and need not be added up.
    pub(super) is_used: AtomicBool,
    /// By [`Entry::id`](super::Entry::id).
    pub commands: Box<[CommandStats]>,
    pub hits: Counter,
    pub misses: Counter,
    pub expired_keys: Counter,
    pub expired_fields: Counter,
    pub evicted_keys: Counter,
    /// The time of active expiry, and how many of its slices ended before their pass did.
    pub sweep_nanos: Counter,
    pub unfinished_sweeps: Counter,
    pub millis_over_maxmemory: Counter,
    /// Of the records that defragmenting has looked at.
    pub records_moved: Counter,
    pub records_left: Counter,
    /// The time of the turns that had the keyspace alone, and of those beside other readers.
    pub(super) exclusive_nanos: Counter,
    pub(super) shared_nanos: Counter,
    /// Written under the lock of `errors_by_code`, so that any thread can count an error.
    pub error_replies: Counter,
    pub errors_by_code: Mutex<BTreeMap<Vec<u8>, u64>>,
}

impl Stats {
    pub(super) fn new(commands: usize) -> Self {
        Self { commands: (0..commands).map(|_| CommandStats::default()).collect(), ..Self::default() }
    }

    #[inline]
    pub(super) fn absorb(&self, notes: &Notes) {
        self.hits.add(notes.hits.take());
        self.misses.add(notes.misses.take());
        self.expired_keys.add(notes.expired_keys.take());
        self.expired_fields.add(notes.expired_fields.take());
    }

    #[cold]
    pub fn answer_error(&self, error: &Error, reply: &mut dyn Reply) {
        self.count_error(error);
        reply.error(error);
    }

    pub fn count_error(&self, error: &Error) {
        let has_code = error.code().len() < error.text().len().min(MAX_CODE_LEN);
        let code = if has_code { error.code() } else { b"ERR" };
        let mut codes = self.errors_by_code.lock();
        self.error_replies.add(1);
        if let Some(count) = codes.get_mut(code) {
            *count += 1;
        } else if codes.len() < MAX_ERROR_CODES {
            codes.insert(code.to_vec(), 1);
        }
    }

    pub fn reset(&self) {
        let totals = [
            &self.hits,
            &self.misses,
            &self.expired_keys,
            &self.expired_fields,
            &self.evicted_keys,
            &self.sweep_nanos,
            &self.unfinished_sweeps,
            &self.millis_over_maxmemory,
            &self.records_moved,
            &self.records_left,
            &self.exclusive_nanos,
            &self.shared_nanos,
            &self.error_replies,
        ];
        totals.into_iter().for_each(Counter::reset);
        self.commands.iter().for_each(CommandStats::reset);
        self.errors_by_code.lock().clear();
    }
}

impl Engine {
    /// Counts an error that is answered outside any turn.
    pub fn count_error(&self, error: &Error) {
        self.stats[0].count_error(error);
    }

    /// The ids of the commands that have been called or refused, in order.
    pub fn commands_in_use(&self) -> Vec<usize> {
        let mut ids = Vec::new();
        for stats in self.stats() {
            ids.extend(stats.commands.iter().enumerate().filter(|(_, it)| it.is_in_use()).map(|(id, _)| id));
        }
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// How long clients' calls of a command have taken, on all threads. `None` if none was timed.
    pub fn times_of(&self, id: usize) -> Option<Distribution> {
        let histograms = self.stats().filter_map(|stats| stats.commands[id].times.get().map(Box::as_ref));
        Some(Distribution::of(histograms)).filter(|times| self.config.borrow().latency_tracking && times.count() > 0)
    }

    /// How long the executor has been busy, with a script that is still running. It grows by a second each second when
    /// no more work could be done, so the time of readers that run side by side is divided among the seats.
    pub fn busy_time(&self) -> Duration {
        let sum =
            |counter: fn(&Stats) -> &Counter| Duration::from_nanos(self.stats().map(|it| counter(it).get()).sum());
        let (exclusive, shared) = (sum(|stats| &stats.exclusive_nanos), sum(|stats| &stats.shared_nanos));
        let (running, seats) = (self.scripts.watchdog.running_time(), self.lock.seat_count() as u32);
        exclusive + shared / seats + if self.reads_may_share() { running / seats } else { running }
    }
}
