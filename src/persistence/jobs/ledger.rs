//! What the schedule and `INFO` know of the jobs.

use std::time::{Duration, Instant};

use crate::persistence::files::DataDirectory;

/// The wait before a failed job is tried again doubles from the first to the longest.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(8);

/// The runs of one kind of job.
#[derive(Default)]
pub struct Runs {
    pub started: Option<Instant>,
    pub is_scheduled: bool,
    pub last_duration: Option<Duration>,
    pub last_failure: Option<(Instant, String)>,
    pub failures_in_a_row: u32,
    pub successes: u64,
}

impl Runs {
    pub fn start(&mut self) {
        (self.started, self.is_scheduled) = (Some(Instant::now()), false);
    }

    pub fn end(&mut self, outcome: &anyhow::Result<()>) {
        self.last_duration = self.started.take().map(|started| started.elapsed());
        self.last_failure = outcome.as_ref().err().map(|error| (Instant::now(), format!("{error:#}")));
        self.failures_in_a_row = if outcome.is_ok() { 0 } else { self.failures_in_a_row.saturating_add(1) };
        self.successes += u64::from(outcome.is_ok());
    }

    pub fn is_due(&self, is_wanted: bool) -> bool {
        let pause =
            FIRST_RETRY.saturating_mul(1 << self.failures_in_a_row.saturating_sub(1).min(16)).min(LONGEST_RETRY);
        let has_rested = self.last_failure.as_ref().is_none_or(|(failed, _)| failed.elapsed() >= pause);
        self.started.is_none() && (self.is_scheduled || is_wanted && has_rested)
    }
}

/// Says how new a snapshot is.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    /// Counts the captures.
    pub number: u64,
    pub changes: u64,
    pub wipes: u64,
}

#[derive(Default)]
pub struct JobLedger {
    pub saving: Runs,
    pub compacting: Runs,
    pub captures: u64,
    /// The snapshot file, and when it was saved, in milliseconds since the Unix epoch. An older one must not replace it.
    pub saved: Stamp,
    pub saved_at: u64,
    /// The next start would recover from the log.
    pub has_log: bool,
    pub base_size: u64,
    pub load_started_at: u64,
    pub keys_loaded: usize,
    pub keys_expired_on_load: usize,
}

impl JobLedger {
    pub fn note_files(&mut self, directory: &DataDirectory) {
        (self.has_log, self.base_size) = (directory.has_log(), directory.base_size());
    }
}
