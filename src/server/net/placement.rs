//! Which thread serves which connection.
//!
//! Under light load a primary keeps every connection on the executor's thread, so a request wakes one thread and
//! nothing is handed over. Once socket work takes a fair share of a core, the connections move to other threads, to as
//! many as the load needs, and they come back a second after it has passed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::config::Config;

/// How often a thread that has work reports on it, and how long a report counts.
const PERIOD: Duration = Duration::from_millis(20);
const REPORT_LIFE: Duration = Duration::from_millis(100);
/// Helpers are let go when they have not been needed for this long.
const PATIENCE: Duration = Duration::from_secs(1);
/// The socket work, in cores, from which helpers are taken on, and below which they are let go.
const BUSY_CORES: f64 = 0.25;
const QUIET_CORES: f64 = 0.1;
/// Fewer connections than this would only pay for the hand-over with their latency.
const FEWEST_CONNECTIONS: usize = 4;
/// Helpers get this much work each. More of them would hand over smaller batches, which cost the executor more.
const CORES_EACH: f64 = 0.4;
const FEWEST_HELPERS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadLayout {
    /// So many threads besides the first do the socket work.
    Helpers(usize),
    /// On a replica each thread runs its own connections' reads, so all are used.
    Readers,
}

pub struct Placement {
    threads: usize,
    helpers: AtomicUsize,
    next: AtomicUsize,
    reports: Mutex<Reports>,
}

struct Reports {
    by_thread: Vec<Option<Load>>,
    helpers_needed_at: Instant,
}

#[derive(Clone, Copy)]
struct Load {
    at: Instant,
    cores: f64,
    connections: usize,
}

impl Placement {
    pub fn new(threads: usize) -> Self {
        let reports = Mutex::new(Reports { by_thread: vec![None; threads], helpers_needed_at: Instant::now() });
        Self { threads, helpers: AtomicUsize::new(0), next: AtomicUsize::new(0), reports }
    }

    #[inline]
    fn helpers(&self) -> usize {
        self.helpers.load(Relaxed)
    }

    #[inline]
    pub fn layout(&self, config: &Config, is_reader: bool) -> ThreadLayout {
        if is_reader {
            return ThreadLayout::Readers;
        }
        ThreadLayout::Helpers(if config.io_threads_always_active { self.threads - 1 } else { self.helpers() })
    }

    /// Chooses a connection's thread.
    pub fn assign(&self, layout: ThreadLayout) -> usize {
        let threads = match layout {
            ThreadLayout::Readers => 0..self.threads,
            // One helper alone would be nearly as busy as the executor was, so the executor keeps half.
            ThreadLayout::Helpers(helpers @ (0 | 1)) => 0..helpers + 1,
            ThreadLayout::Helpers(helpers) => 1..helpers + 1,
        };
        threads.start + self.next.fetch_add(1, Relaxed) % threads.len()
    }

    /// A thread for work that should stay off the executor's: a TLS handshake, or feeding a replica.
    pub fn aside(&self) -> usize {
        self.threads - 1 - self.next.fetch_add(1, Relaxed) % (self.threads - 1).max(1)
    }

    fn report(&self, thread: usize, load: Load) {
        let (reports, helpers) = (&mut *self.reports.lock(), self.helpers());
        reports.by_thread[thread] = Some(load);
        let fresh = reports.by_thread.iter().flatten().filter(|other| other.at + REPORT_LIFE > load.at);
        let (cores, connections) = fresh.fold((0.0, 0), |sum, load| (sum.0 + load.cores, sum.1 + load.connections));
        let pays = connections >= FEWEST_CONNECTIONS && cores >= if helpers == 0 { BUSY_CORES } else { QUIET_CORES };
        let needed = ((cores / CORES_EACH).ceil() as usize).max(FEWEST_HELPERS).min(self.threads - 1);
        let needed = if pays { needed } else { 0 };
        if needed >= helpers || reports.helpers_needed_at + PATIENCE <= load.at {
            reports.helpers_needed_at = load.at;
            self.helpers.store(needed, Relaxed);
        }
    }
}

/// One thread's socket work in the current period.
pub struct Meter {
    period: u64,
    since: Instant,
    busy: Duration,
    connections: usize,
}

impl Meter {
    pub fn new() -> Self {
        Self { period: 1, since: Instant::now(), busy: Duration::ZERO, connections: 0 }
    }

    /// Counts a connection, once in each period.
    #[inline]
    pub fn count(&mut self, seen_in: &mut u64) {
        self.connections += usize::from(std::mem::replace(seen_in, self.period) != self.period);
    }

    /// Follows each round.
    #[inline]
    pub fn record(&mut self, started: Instant, placement: &Placement, thread: usize) {
        let now = Instant::now();
        self.busy += now - started;
        if now - self.since >= PERIOD {
            let cores = self.busy.div_duration_f64(now - self.since);
            placement.report(thread, Load { at: now, cores, connections: self.connections });
            *self = Self { period: self.period + 1, since: now, busy: Duration::ZERO, connections: 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn helpers_follow_the_load() {
        let (placement, start) = (Placement::new(16), Instant::now());
        let after = |millis, thread, cores, connections| {
            placement.report(thread, Load { at: start + Duration::from_millis(millis), cores, connections });
            placement.helpers()
        };
        assert_eq!(after(20, 0, 0.9, 1), 0, "one client gains nothing");
        assert_eq!(after(40, 0, 0.2, 200), 0, "nor does a light load");
        assert_eq!(after(60, 0, 0.9, 200), 3);
        assert_eq!([1, 2, 3].map(|thread| after(200, thread, 1.0, 66)), [3, 5, 8]);
        assert_eq!(after(700, 1, 0.01, 1), 8, "a short lull moves nothing");
        assert_eq!(after(1300, 1, 0.15, 20), 3);
        assert_eq!(after(2400, 1, 0.05, 20), 0);
    }

    #[test]
    fn the_executor_keeps_connections_only_beside_one_helper_or_none() {
        let placement = Placement::new(4);
        let used = |layout| (0..12).map(|_| placement.assign(layout)).collect::<std::collections::BTreeSet<_>>();
        assert_eq!(used(ThreadLayout::Helpers(0)), [0].into());
        assert_eq!(used(ThreadLayout::Helpers(1)), [0, 1].into());
        assert_eq!(used(ThreadLayout::Helpers(3)), [1, 2, 3].into());
        assert_eq!(used(ThreadLayout::Readers), [0, 1, 2, 3].into());
    }
}
