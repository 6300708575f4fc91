//! The work that rewrites files: loading, snapshots, compaction, a full sync's swap, and the last steps of a shutdown.
//!
//! Each takes the data at one point in time, and writes it out while clients carry on. It blocks, so it runs on a
//! thread of its own.

mod compaction;
mod info;
mod ledger;
mod reload;
mod replacement;
mod schedule;
mod snapshots;
mod startup;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;

use self::ledger::{JobLedger, Runs};
pub use self::reload::Reload;
pub use self::replacement::Replacement;
use super::Commit;
use super::files::{DataDirectory, Dataset, Disk, LoadProgress, Temporary};
use crate::engine::{Engine, ExclusiveTurn};
use crate::rdb::Image;

pub struct Jobs {
    engine: Arc<Engine>,
    commit: Arc<Commit>,
    disk: Arc<dyn Disk>,
    runtime: Handle,
    /// Held by whatever is changing the set of files. `None` until the data has loaded.
    directory: Arc<tokio::sync::Mutex<Option<DataDirectory>>>,
    ledger: Mutex<JobLedger>,
    progress: LoadProgress,
    /// Files that are being written are given up while this is above zero.
    interruptions: AtomicUsize,
    /// Wakes the schedule early.
    due: Notify,
    /// Moves on whenever a job ends.
    ended: watch::Sender<()>,
}

/// Makes running jobs give up, and keeps new ones from getting far, until it is dropped.
struct Interruption<'a>(&'a AtomicUsize);

impl Drop for Interruption<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Jobs {
    pub(super) fn new(engine: Arc<Engine>, commit: Arc<Commit>, disk: Arc<dyn Disk>, runtime: Handle) -> Self {
        let (directory, ledger, progress, interruptions, due, ended) = Default::default();
        Self { engine, commit, disk, runtime, directory, ledger, progress, interruptions, due, ended }
    }

    fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let jobs = self.clone();
        self.runtime.spawn_blocking(move || work(&jobs))
    }

    fn turn(&self) -> ExclusiveTurn<'_> {
        Dataset(&self.engine).turn()
    }

    fn interrupt(&self) -> Interruption<'_> {
        self.interruptions.fetch_add(1, Relaxed);
        Interruption(&self.interruptions)
    }

    fn is_interrupted(&self) -> bool {
        self.interruptions.load(Relaxed) > 0
    }

    fn write(&self, image: Image, is_cancelled: &dyn Fn() -> bool) -> anyhow::Result<Temporary> {
        Ok(Temporary::of_image(&self.disk, image, self.engine.config().rdb_dialect, is_cancelled)?)
    }

    fn with_directory<T>(&self, work: impl FnOnce(&mut DataDirectory) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let mut directory = self.directory.blocking_lock();
        let directory = directory.as_mut().context("the data has not loaded")?;
        let outcome = work(directory);
        self.ledger.lock().note_files(directory);
        outcome
    }

    /// A job that was cancelled runs again.
    fn end(&self, runs: fn(&mut JobLedger) -> &mut Runs, outcome: &anyhow::Result<()>, was_cancelled: bool) {
        let ledger = &mut self.ledger.lock();
        match runs(ledger) {
            runs if outcome.is_err() && was_cancelled => (runs.started, runs.is_scheduled) = (None, true),
            runs => runs.end(outcome),
        }
        self.ended.send_replace(());
        self.due.notify_one();
    }

    /// Has a job run at once, and waits until `is_done` or it fails.
    fn run_until(
        self: &Arc<Self>,
        runs: fn(&mut JobLedger) -> &mut Runs,
        is_done: impl Fn(&Self, &JobLedger) -> bool + Send + 'static,
    ) -> impl Future<Output = Result<(), String>> + Send + 'static {
        let (jobs, mut ended) = (self.clone(), self.ended.subscribe());
        async move {
            let mut has_asked = false;
            loop {
                {
                    let ledger = &mut *jobs.ledger.lock();
                    match (is_done(&jobs, ledger), runs(ledger)) {
                        (true, _) => return Ok(()),
                        (_, Runs { started: None, is_scheduled: false, last_failure: Some((_, cause)), .. })
                            if has_asked =>
                        {
                            return Err(cause.clone());
                        }
                        (_, runs) => {
                            runs.is_scheduled |= !std::mem::replace(&mut has_asked, true) && runs.started.is_none()
                        }
                    }
                }
                jobs.due.notify_one();
                // The sender is in `jobs`.
                let _ = ended.changed().await;
            }
        }
    }
}
