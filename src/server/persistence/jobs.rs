//! Snapshots and compaction. Each takes the data at one point in time, and writes it out while clients carry on.
//!
//! The functions here block, so they run on threads of their own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use tracing::{info, warn};

use super::{Fault, Persistence, syncer};
use crate::config::Config;
use crate::engine::{Session, Transaction, unix_millis};
use crate::persistence::{Directory, Position, Temporary, image_of};
use crate::protocol::Error;
use crate::rdb::Image;
use crate::server::Server;

/// What `INFO` and the schedule know of one kind of job.
#[derive(Default)]
pub struct Job {
    pub started: Option<Instant>,
    pub is_scheduled: bool,
    pub last_duration: Option<Duration>,
    pub last_failure: Option<(Instant, String)>,
    pub failures_in_a_row: u32,
    pub successes: u64,
}

impl Job {
    pub fn start(&mut self) {
        (self.started, self.is_scheduled) = (Some(Instant::now()), false);
    }

    fn end(&mut self, outcome: &anyhow::Result<()>) {
        self.last_duration = self.started.take().map(|started| started.elapsed());
        self.last_failure = outcome.as_ref().err().map(|error| (Instant::now(), format!("{error:#}")));
        self.failures_in_a_row = if outcome.is_ok() { 0 } else { self.failures_in_a_row.saturating_add(1) };
        self.successes += u64::from(outcome.is_ok());
    }
}

#[derive(Default)]
pub struct Record {
    pub saving: Job,
    pub compacting: Job,
    /// When the snapshot was last saved, in milliseconds since the Unix epoch, and the store's change count in it.
    pub saved_at: u64,
    pub saved_changes: u64,
    /// The next start would recover from the log.
    pub has_log: bool,
    pub base_size: u64,
    pub load_started_at: u64,
    pub keys_loaded: usize,
    pub keys_expired_on_load: usize,
    /// Numbers the captures. One that is older than the snapshot file must not replace it.
    captures: u64,
    kept_capture: u64,
}

impl Record {
    /// The snapshot file is about to hold something newer than every capture so far.
    pub fn outdate_captures(&mut self) {
        self.kept_capture = self.captures + 1;
    }
}

/// The data at one point in time, on its way to the snapshot file.
pub struct Capture {
    image: Image,
    changes: u64,
    number: u64,
}

/// Makes running jobs give up, and keeps new ones from getting far, until it is dropped.
pub struct Interruption(Arc<Server>);

impl Interruption {
    pub fn new(server: &Arc<Server>) -> Self {
        server.persistence.interruptions.fetch_add(1, Relaxed);
        Self(server.clone())
    }
}

impl Drop for Interruption {
    fn drop(&mut self) {
        self.0.persistence.interruptions.fetch_sub(1, Relaxed);
    }
}

impl Persistence {
    pub(super) fn is_interrupted(&self) -> bool {
        self.interruptions.load(Relaxed) > 0
    }

    /// Call it between transactions.
    pub(super) fn capture(&self, tx: &mut Transaction) -> Result<Capture, Error> {
        let (offset, state) = (tx.publish_effects(), tx.state()?);
        let position =
            Position { history: self.log.history(), offset, stream_db: state.effects.stream_db.unwrap_or(0) };
        let image = Image { aux: position.to_aux(), ..image_of(state) };
        let record = &mut *self.record.lock();
        record.captures += 1;
        Ok(Capture { image, changes: state.store.change_count(), number: record.captures })
    }

    pub(super) fn note_files(&self, directory: &Directory) {
        let record = &mut *self.record.lock();
        (record.has_log, record.base_size) = (directory.has_log(), directory.base_size());
    }

    fn write(&self, image: Image, config: &Config) -> anyhow::Result<Temporary> {
        Ok(Temporary::of_image(&self.disk, image, config.rdb_dialect, &|| self.is_interrupted())?)
    }
}

impl Server {
    /// Runs `work` in an exclusive turn, from a thread that may block.
    pub(super) fn exclusively<T>(&self, work: impl FnOnce(&mut Transaction) -> T) -> T {
        let mut turn = self.workers.first().block_on(self.engine.exclusive());
        work(&mut turn.transaction(&mut Session::default(), None))
    }

    pub(super) fn with_files<T>(&self, work: impl FnOnce(&mut Directory) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let mut files = self.persistence.files.blocking_lock();
        let directory = files.as_mut().context("the data has not loaded")?;
        let outcome = work(directory);
        self.persistence.note_files(directory);
        outcome
    }

    /// Writes the snapshot file, and ends the job that the caller has started.
    pub(super) fn save(&self, capture: Option<Capture>) -> anyhow::Result<()> {
        let save = || {
            let Capture { image, changes, number } = match capture {
                Some(capture) => capture,
                None => self.exclusively(|tx| self.persistence.capture(tx))?,
            };
            let file = self.persistence.write(image, &self.engine.config())?;
            self.with_files(|directory| self.keep_snapshot(directory, file, changes, number))
        };
        let outcome = save();
        match &outcome {
            Ok(()) => info!("Saved the snapshot"),
            Err(error) => warn!("Cannot save the snapshot: {error:#}"),
        }
        self.end_job(|record| &mut record.saving, &outcome);
        self.judge_snapshots();
        outcome
    }

    fn keep_snapshot(
        &self,
        directory: &mut Directory,
        file: Temporary,
        changes: u64,
        number: u64,
    ) -> anyhow::Result<()> {
        if number >= self.persistence.record.lock().kept_capture {
            directory.keep_snapshot(file, &self.engine.config().dbfilename)?;
            let record = &mut *self.persistence.record.lock();
            (record.saved_at, record.saved_changes, record.kept_capture) = (unix_millis(), changes, number);
        }
        Ok(())
    }

    /// Writes the snapshot file for a caller that holds the files. Nothing interrupts it.
    pub(super) fn save_now(&self, directory: &mut Directory, capture: Capture) -> anyhow::Result<()> {
        let file =
            Temporary::of_image(&self.persistence.disk, capture.image, self.engine.config().rdb_dialect, &|| false)?;
        self.keep_snapshot(directory, file, capture.changes, capture.number)
    }

    pub(super) fn judge_snapshots(&self) {
        let (config, record) = (self.engine.config(), self.persistence.record.lock());
        let matters = config.stop_writes_on_bgsave_error && !config.save.is_empty();
        let failure = record.saving.last_failure.as_ref().filter(|_| matters);
        self.note(Fault::Snapshot, &failure.map_or(Ok(()), |(_, cause)| Err(cause)));
    }

    fn end_job(&self, job: impl FnOnce(&mut Record) -> &mut Job, outcome: &anyhow::Result<()>) {
        let mut record = self.persistence.record.lock();
        let job = job(&mut record);
        if outcome.is_err() && self.persistence.is_interrupted() {
            (job.started, job.is_scheduled) = (None, true);
        } else {
            job.end(outcome);
        }
        self.persistence.job_ended.send_replace(());
        self.persistence.due.notify_one();
    }

    /// Compacts the log, switching it on or off if `appendonly` has changed, and ends the job that the caller started.
    pub(super) fn compact(&self) {
        let outcome = self.with_files(|directory| match self.engine.config().appendonly {
            true => self.write_base(directory),
            false if self.persistence.log.segment_number().is_some() => self.switch_log_off(directory),
            false => Ok(()),
        });
        if let Err(error) = &outcome {
            warn!("Cannot rewrite the log: {error:#}");
            if self.persistence.log.is_detached() {
                self.note(Fault::Sync, &outcome);
            }
        }
        self.persistence.sync_soon();
        self.end_job(|record| &mut record.compacting, &outcome);
    }

    pub(super) fn write_base(&self, directory: &mut Directory) -> anyhow::Result<()> {
        let segment = directory.prepare_segment()?;
        let image = self.exclusively(|tx| {
            let stream_db = tx.state()?.effects.stream_db.unwrap_or(0);
            self.flush_then(|| self.persistence.log.roll_over(segment, stream_db))??;
            anyhow::Ok(image_of(tx.state()?))
        })?;
        directory.finish_base(self.persistence.write(image, &self.engine.config())?)?;
        info!("Rewrote the log: its base has {} bytes", directory.base_size());
        Ok(())
    }

    /// The log goes on until the snapshot that takes its place is on the disk.
    fn switch_log_off(&self, directory: &mut Directory) -> anyhow::Result<()> {
        if directory.has_log() {
            let Capture { image, changes, number } = self.exclusively(|tx| self.persistence.capture(tx))?;
            self.keep_snapshot(directory, self.persistence.write(image, &self.engine.config())?, changes, number)?;
        }
        directory.retire_log()?;
        info!("The log is off");
        Ok(())
    }
}

/// Leaves the files ready for the next start. On success the keyspace stays locked, so nothing is committed after it.
///
/// `saves` is what `SHUTDOWN` asked for, if it did.
pub async fn save_for_shutdown(server: &Arc<Server>, saves: Option<bool>) -> anyhow::Result<()> {
    let _interruption = Interruption::new(server);
    let Persistence { files, log, .. } = &server.persistence;
    // A job may be holding the files while it waits for its turn.
    let (mut turn, mut files) = loop {
        let turn = server.engine.exclusive_ending_scripts().await;
        if let Ok(files) = files.try_lock() {
            break (turn, files);
        }
        drop(turn);
        tokio::time::sleep(Duration::from_millis(1)).await;
    };
    let Some(directory) = files.as_mut() else { bail!("the data has not loaded") };
    let config = server.engine.config();
    server.retry_flush();
    syncer::save_libraries(server)?;
    let is_logged = directory.has_log() && !log.is_detached();
    if is_logged {
        log.close().context("cannot sync the log")?;
    }
    // A log that was still being switched on has promised the writes already.
    let is_needed = saves == Some(true) || !is_logged;
    if saves.unwrap_or(!config.save.is_empty() || config.appendonly && !is_logged) {
        let capture = server.persistence.capture(&mut turn.transaction(&mut Session::default(), None))?;
        match server.save_now(directory, capture) {
            Err(error) if is_needed => return Err(error.context("cannot save the snapshot")),
            Err(error) => warn!("Cannot save the snapshot, but the log holds everything: {error:#}"),
            Ok(()) if is_logged || !directory.has_log() => info!("Saved the snapshot"),
            Ok(()) => directory.retire_log()?,
        }
    }
    std::mem::forget((turn, files));
    Ok(())
}
