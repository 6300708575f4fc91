//! Putting a primary's snapshot in the place of the data on disk, for a full sync.
//!
//! Until the new files are complete, a crash recovers the old data at its old position.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::OwnedMutexGuard;

use super::Jobs;
use crate::engine::unix_millis;
use crate::persistence::DiskFault;
use crate::persistence::files::{Bookmark, DataDirectory, LogSegment, Temporary};

/// A snapshot that is on the disk, ready to become the data. Dropping it changes nothing.
pub struct Replacement {
    jobs: Arc<Jobs>,
    held: OwnedMutexGuard<Option<DataDirectory>>,
    snapshot: Temporary,
    segment: Option<LogSegment>,
}

impl Jobs {
    /// Call it before taking the turn in which the data is swapped.
    pub async fn prepare_replacement(self: &Arc<Self>, mut snapshot: Temporary) -> anyhow::Result<Replacement> {
        let prepare = self.spawn(|jobs| {
            snapshot.sync()?;
            let interruption = jobs.interrupt();
            let mut held = jobs.directory.clone().blocking_lock_owned();
            drop(interruption);
            let directory = held.as_mut().filter(|_| jobs.commit.log.segment_number().is_some());
            let segment = directory.map(DataDirectory::prepare_first_segment).transpose()?;
            Ok(Replacement { jobs: jobs.clone(), held, snapshot, segment })
        });
        prepare.await?
    }
}

impl Replacement {
    /// Call it in the turn in which the data is swapped. It sets the outbox's offset. The job puts the files in place.
    pub fn commit(self, bookmark: &Bookmark) -> tokio::task::JoinHandle<()> {
        let Self { jobs, mut held, snapshot, segment } = self;
        let has_log = segment.is_some();
        jobs.commit.is_replacing.store(has_log, Ordering::Relaxed);
        let restarted = jobs.commit.restart_stream(bookmark.offset, || jobs.commit.log.restart(segment, bookmark));
        let mut ledger = jobs.ledger.lock();
        // The snapshot file is about to hold something newer than every capture so far.
        ledger.saved.number = ledger.captures + 1;
        drop(ledger);
        jobs.spawn(move |jobs| {
            let Some(directory) = held.as_mut() else { return };
            if has_log {
                // After a failure the log is detached, so the schedule writes it a base from memory.
                jobs.commit.faults.note(DiskFault::Sync, &restarted.and_then(|()| directory.finish_base(snapshot)));
            } else if let Err(error) = directory.keep_snapshot(snapshot, &jobs.engine.config().dbfilename) {
                tracing::warn!("Cannot keep the primary's snapshot: {error}");
            } else {
                jobs.ledger.lock().saved_at = unix_millis();
            }
            jobs.ledger.lock().note_files(directory);
            jobs.commit.is_replacing.store(false, Ordering::Relaxed);
            jobs.commit.sync_soon();
        })
    }
}
