//! Writing the snapshot file, on request and at a shutdown.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::task::JoinHandle;
use tracing::{info, warn};

use super::Jobs;
use super::ledger::Stamp;
use crate::engine::{Exclusive, unix_millis};
use crate::persistence::DiskFault;
use crate::persistence::files::{Bookmark, DataDirectory, Temporary, image_of};
use crate::protocol::Outcome;
use crate::rdb::Image;

impl Jobs {
    /// Saves the data as it is now, unless a save is running. Call it between transactions.
    pub fn start_saving(self: &Arc<Self>, sole: &mut Exclusive) -> Option<JoinHandle<anyhow::Result<()>>> {
        Some(&mut self.ledger.lock().saving).filter(|saving| saving.started.is_none())?.start();
        let capture = self.capture(sole);
        Some(self.spawn(|jobs| jobs.save(capture)))
    }

    /// In seconds since the Unix epoch.
    pub fn last_save(&self) -> u64 {
        self.ledger.lock().saved_at / 1000
    }

    /// Waits until a crash could not bring back the keys that `FLUSHALL` has removed so far.
    pub async fn until_wipes_are_saved(self: &Arc<Self>) -> Outcome {
        let wipes = self.engine.editions.wipes();
        let saved = self.run_until(|ledger| &mut ledger.saving, move |_, ledger| ledger.saved.wipes >= wipes);
        saved.await.map_err(|cause| DiskFault::Snapshot.error(cause))
    }

    pub(super) fn capture(&self, sole: &mut Exclusive) -> (Image, Stamp) {
        let (offset, state) = (sole.publish_effects(), &*sole.state);
        let bookmark =
            Bookmark { history: self.commit.log.history(), offset, stream_db: state.effects.stream_db.unwrap_or(0) };
        let ledger = &mut *self.ledger.lock();
        ledger.captures += 1;
        let stamp =
            Stamp { number: ledger.captures, changes: state.store.change_count(), wipes: self.engine.editions.wipes() };
        (Image { aux: bookmark.to_aux(), ..image_of(state) }, stamp)
    }

    /// Writes the snapshot file, and ends the job that the caller has started.
    pub(super) fn save(&self, (image, stamp): (Image, Stamp)) -> anyhow::Result<()> {
        let is_cancelled = || self.is_interrupted() || self.engine.editions.wipes() > stamp.wipes;
        let file = self.write(image, &is_cancelled);
        let outcome = file.and_then(|file| self.with_directory(|directory| self.keep_snapshot(directory, file, stamp)));
        match &outcome {
            Ok(()) => info!("Saved the snapshot"),
            Err(error) => warn!("Cannot save the snapshot: {error:#}"),
        }
        self.end(|ledger| &mut ledger.saving, &outcome, is_cancelled());
        self.judge_snapshots();
        outcome
    }

    pub(super) fn keep_snapshot(
        &self,
        directory: &mut DataDirectory,
        file: Temporary,
        stamp: Stamp,
    ) -> anyhow::Result<()> {
        if stamp.number >= self.ledger.lock().saved.number {
            directory.keep_snapshot(file, &self.engine.config().dbfilename)?;
            let ledger = &mut *self.ledger.lock();
            (ledger.saved_at, ledger.saved) = (unix_millis(), stamp);
        }
        Ok(())
    }

    /// Writes the snapshot file for a caller that holds the directory and the keyspace. Nothing interrupts it.
    pub(super) fn save_now(&self, directory: &mut DataDirectory, sole: &mut Exclusive) -> anyhow::Result<()> {
        let (image, stamp) = self.capture(sole);
        self.keep_snapshot(directory, self.write(image, &|| false)?, stamp)
    }

    pub(super) fn judge_snapshots(&self) {
        let (config, ledger) = (self.engine.config(), self.ledger.lock());
        let matters = config.stop_writes_on_bgsave_error && !config.save.is_empty();
        let failure = ledger.saving.last_failure.as_ref().filter(|_| matters);
        self.commit.faults.note(DiskFault::Snapshot, &failure.map_or(Ok(()), |(_, cause)| Err(cause)));
    }

    /// Leaves the files ready for the next start. On success the keyspace stays locked, so nothing is committed after it.
    ///
    /// `saves` is what `SHUTDOWN` asked for, if it did.
    pub async fn save_for_shutdown(&self, saves: Option<bool>) -> anyhow::Result<()> {
        let _interruption = self.interrupt();
        // A job may be holding the directory while it waits for its turn.
        let (mut turn, mut held) = loop {
            let turn = self.engine.exclusive_ending_scripts().await;
            if let Ok(held) = self.directory.try_lock() {
                break (turn, held);
            }
            drop(turn);
            tokio::time::sleep(Duration::from_millis(1)).await;
        };
        let Some(directory) = held.as_mut() else { bail!("the data has not loaded") };
        let (config, log) = (self.engine.config(), &self.commit.log);
        self.commit.retry_flush();
        self.commit.save_libraries()?;
        let is_logged = directory.has_log() && !log.is_detached();
        if is_logged {
            log.close().context("cannot sync the log")?;
        }
        // A log that was still being switched on has promised the writes already.
        let is_needed = saves == Some(true) || !is_logged;
        if saves.unwrap_or(!config.save.is_empty() || config.appendonly && !is_logged) {
            match self.save_now(directory, &mut turn.begin()) {
                Err(error) if is_needed => return Err(error.context("cannot save the snapshot")),
                Err(error) => warn!("Cannot save the snapshot, but the log holds everything: {error:#}"),
                Ok(()) if is_logged || !directory.has_log() => info!("Saved the snapshot"),
                Ok(()) => directory.retire_log()?,
            }
        }
        std::mem::forget((turn, held));
        Ok(())
    }
}
