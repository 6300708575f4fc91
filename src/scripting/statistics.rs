//! Calls, failures and run times of one script or function.
//!
//! Each Lua state counts in a tally of its own, so no cache line is shared.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use super::latest_errors::{KeptError, LatestErrors};
use super::{Failure, ProgramKind};
use crate::figures::{Counter, Distribution, Histogram};

/// The percentiles cover each Lua state's latest calls: at least this many, and fewer than twice as many.
const RECENT_CALLS: u64 = 512;

#[derive(Default)]
pub struct Statistics {
    tallies: Mutex<Vec<Arc<CallTally>>>,
    is_called_by_library: AtomicBool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub calls: u64,
    pub errors: u64,
    /// The errors that it did not return, but raised.
    pub crashes: u64,
    pub undone: u64,
    pub total: Duration,
    /// Of the recent calls.
    pub p50: Duration,
    pub p99: Duration,
}

#[derive(Default)]
#[repr(align(64))]
struct CallTally {
    calls: Counter,
    errors: Counter,
    crashes: Counter,
    undone: Counter,
    nanos: Counter,
    times: Histogram,
    /// The times as they stood at the last two multiples of [`RECENT_CALLS`], the earlier first.
    checkpoints: Mutex<Option<Box<[Distribution; 2]>>>,
    latest_errors: Mutex<LatestErrors>,
}

impl CallTally {
    #[cold]
    fn take_checkpoint(&self) {
        let mut checkpoints = self.checkpoints.lock();
        let [earlier, later] = &mut **checkpoints.get_or_insert_default();
        *earlier = std::mem::replace(later, Distribution::of([&self.times]));
    }
}

impl Statistics {
    pub(super) fn recorder(&self) -> Recorder {
        let mut tallies = self.tallies.lock();
        // A state that has to compile a program again takes up the tally that it left.
        let left = tallies.iter().find(|tally| Arc::strong_count(tally) == 1).cloned();
        Recorder(left.unwrap_or_else(|| tallies.push_mut(Arc::default()).clone()))
    }

    pub fn summary(&self) -> Summary {
        let (tallies, mut recent, start) = (self.tallies.lock(), Distribution::default(), Distribution::default());
        for tally in tallies.iter() {
            recent.add_since(&tally.times, tally.checkpoints.lock().as_ref().map_or(&start, |both| &both[0]));
        }
        let sum = |counter: fn(&CallTally) -> &Counter| tallies.iter().map(|tally| counter(tally).get()).sum::<u64>();
        Summary {
            calls: sum(|tally| &tally.calls),
            errors: sum(|tally| &tally.errors),
            crashes: sum(|tally| &tally.crashes),
            undone: sum(|tally| &tally.undone),
            total: Duration::from_nanos(sum(|tally| &tally.nanos)),
            p50: recent.percentile(50.0),
            p99: recent.percentile(99.0),
        }
    }

    /// Of all its calls.
    pub fn times(&self) -> Distribution {
        Distribution::of(self.tallies.lock().iter().map(|tally| &tally.times))
    }

    /// Some client has named it as `library.function`, and would fail if it moved to another library.
    pub fn is_called_by_library(&self) -> bool {
        self.is_called_by_library.load(Relaxed)
    }

    pub fn note_call_by_library(&self) {
        if !self.is_called_by_library() {
            self.is_called_by_library.store(true, Relaxed);
        }
    }

    pub fn latest_errors(&self) -> Vec<KeptError> {
        let mut all = LatestErrors::default();
        self.tallies.lock().iter().for_each(|tally| all.merge(&tally.latest_errors.lock()));
        all.0
    }

    /// A call that is ending meanwhile may keep its counts.
    pub fn reset(&self) {
        for tally in self.tallies.lock().iter() {
            let totals = [&tally.calls, &tally.errors, &tally.crashes, &tally.undone, &tally.nanos];
            tally.latest_errors.lock().0.clear();
            totals.into_iter().for_each(Counter::reset);
            tally.times.reset();
            *tally.checkpoints.lock() = None;
        }
    }
}

/// One Lua state's handle on a program's statistics.
pub(super) struct Recorder(Arc<CallTally>);

impl Recorder {
    #[inline]
    pub fn record_call(&self, nanos: u64) {
        self.0.calls.add(1);
        self.0.nanos.add(nanos);
        self.0.times.record(nanos);
        if self.0.calls.get().is_multiple_of(RECENT_CALLS) {
            self.0.take_checkpoint();
        }
    }

    #[cold]
    pub fn record_failure(&self, failure: &Failure, kind: ProgramKind) {
        self.0.errors.add(1);
        self.0.crashes.add(failure.is_crash.into());
        self.0.undone.add(failure.undo.into());
        if kind == ProgramKind::Function {
            self.0.latest_errors.lock().record(failure);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_an_eighth() {
        let statistics = Statistics::default();
        let recorders = [statistics.recorder(), statistics.recorder()];
        for micros in 1..=1000 {
            recorders[micros % 2].record_call(micros as u64 * 1000);
        }
        let summary = statistics.summary();
        assert_eq!((summary.calls, summary.total), (1000, Duration::from_micros(500_500)));
        assert!((438..=562).contains(&summary.p50.as_micros()) && (867..=1113).contains(&summary.p99.as_micros()));
        statistics.reset();
        assert_eq!(statistics.summary(), Summary::default());
    }

    #[test]
    fn percentiles_follow_the_latest_calls() {
        let statistics = Statistics::default();
        let recorder = statistics.recorder();
        for (calls, micros) in [(300_000, 2), (20, 5000), (1024, 3)] {
            (0..calls).for_each(|_| recorder.record_call(micros * 1000));
            let p99 = statistics.summary().p99.as_nanos() as u64;
            assert!(p99.abs_diff(micros * 1000) <= micros * 125, "{p99} ns after calls of {micros} µs");
        }
        assert_eq!(statistics.times().count(), 301_044);
    }
}
