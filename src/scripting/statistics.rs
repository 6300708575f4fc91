//! Calls, failures and run times of one script or function.
//!
//! Each Lua state counts in a tally of its own, so no cache line is shared.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;

use super::latest_errors::{KeptError, LatestErrors};
use super::{Failure, ProgramKind};

/// Times are kept in units of 128 ns, in four buckets for each doubling, up to about ten minutes.
const UNIT_BITS: u32 = 7;
const BUCKETS: usize = 128;

#[derive(Default)]
pub struct Statistics {
    tallies: Mutex<Vec<Arc<Tally>>>,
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
    pub p50: Duration,
    pub p99: Duration,
}

/// Has one writer, so needs no locked instruction.
#[derive(Default)]
struct Counter(AtomicU64);

impl Counter {
    #[inline]
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }
}

#[repr(align(64))]
struct Tally {
    calls: Counter,
    errors: Counter,
    crashes: Counter,
    undone: Counter,
    nanos: Counter,
    buckets: [Counter; BUCKETS],
    latest_errors: Mutex<LatestErrors>,
}

fn bucket_of(nanos: u64) -> usize {
    let units = nanos >> UNIT_BITS;
    let shift = (units | 4).ilog2() - 2;
    (4 * shift as usize + (units >> shift) as usize).min(BUCKETS - 1)
}

fn middle_of(bucket: usize) -> Duration {
    let shift = (bucket / 4).saturating_sub(1);
    let lowest = (bucket - 4 * shift) as u64;
    Duration::from_nanos((2 * lowest + 1) << (shift as u32 + UNIT_BITS - 1))
}

impl Statistics {
    pub(super) fn recorder(&self) -> Recorder {
        let mut tallies = self.tallies.lock();
        // A state that has to compile a program again takes up the tally that it left.
        let tally = tallies.iter().find(|tally| Arc::strong_count(tally) == 1).cloned().unwrap_or_else(|| {
            let ([calls, errors, crashes, undone, nanos], latest_errors) = Default::default();
            let buckets = std::array::from_fn(|_| Counter::default());
            tallies.push_mut(Arc::new(Tally { calls, errors, crashes, undone, nanos, buckets, latest_errors })).clone()
        });
        Recorder(tally)
    }

    pub fn summary(&self) -> Summary {
        let tallies = self.tallies.lock();
        let sum = |counter: &dyn Fn(&Tally) -> &Counter| tallies.iter().map(|tally| counter(tally).get()).sum::<u64>();
        let calls = sum(&|tally| &tally.calls);
        let percentile = |percent: u64| {
            let mut seen = 0;
            let reached = (0..BUCKETS).find(|&bucket| {
                seen += sum(&|tally| &tally.buckets[bucket]);
                seen > 0 && seen * 100 >= calls * percent
            });
            reached.map_or(Duration::ZERO, middle_of)
        };
        Summary {
            calls,
            errors: sum(&|tally| &tally.errors),
            crashes: sum(&|tally| &tally.crashes),
            undone: sum(&|tally| &tally.undone),
            total: Duration::from_nanos(sum(&|tally| &tally.nanos)),
            p50: percentile(50),
            p99: percentile(99),
        }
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
            totals.into_iter().chain(&tally.buckets).for_each(|counter| counter.0.store(0, Relaxed));
        }
    }
}

/// One Lua state's handle on a program's statistics.
pub(super) struct Recorder(Arc<Tally>);

impl Recorder {
    #[inline]
    pub fn record_call(&self, nanos: u64) {
        self.0.calls.add(1);
        self.0.nanos.add(nanos);
        self.0.buckets[bucket_of(nanos)].add(1);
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
}
