//! Giving the log a new base, and switching it on or off.

use std::sync::Arc;

use tracing::{info, warn};

use super::Jobs;
use super::ledger::JobLedger;
use crate::persistence::DiskFault;
use crate::persistence::files::{DataDirectory, image_of};

impl Jobs {
    /// `None` if the files are already as `appendonly` wants them.
    pub fn switch_log(self: &Arc<Self>) -> Option<impl Future<Output = Result<(), String>> + Send + 'static> {
        let is_done = |jobs: &Self, ledger: &JobLedger| ledger.has_log == jobs.engine.config().appendonly;
        (!is_done(self, &self.ledger.lock())).then(|| self.run_until(|ledger| &mut ledger.compacting, is_done))
    }

    /// Ends the job that the caller has started.
    pub(super) fn compact(&self) {
        let outcome = self.with_directory(|directory| match self.engine.config().appendonly {
            true => self.write_base(directory),
            false if self.commit.log.segment_number().is_some() => self.switch_log_off(directory),
            false => Ok(()),
        });
        if let Err(error) = &outcome {
            warn!("Cannot rewrite the log: {error:#}");
            if self.commit.log.is_detached() {
                self.commit.faults.note(DiskFault::Sync, &outcome);
            }
        }
        self.commit.sync_soon();
        self.end(|ledger| &mut ledger.compacting, &outcome, self.is_interrupted());
    }

    pub(super) fn write_base(&self, directory: &mut DataDirectory) -> anyhow::Result<()> {
        let segment = directory.prepare_segment()?;
        let mut turn = self.turn();
        let stream_db = turn.state_mut().effects.stream_db.unwrap_or(0);
        self.commit.flush_then(|| self.commit.log.roll_over(segment, stream_db))??;
        let image = image_of(turn.state_mut());
        drop(turn);
        directory.finish_base(self.write(image, &|| self.is_interrupted())?)?;
        info!("Rewrote the log: its base has {} bytes", directory.base_size());
        Ok(())
    }

    /// The log goes on until the snapshot that takes its place is on the disk.
    fn switch_log_off(&self, directory: &mut DataDirectory) -> anyhow::Result<()> {
        if directory.has_log() {
            let (image, stamp) = self.capture(&mut self.turn().begin());
            self.keep_snapshot(directory, self.write(image, &|| self.is_interrupted())?, stamp)?;
        }
        directory.retire_log()?;
        info!("The log is off");
        Ok(())
    }
}
