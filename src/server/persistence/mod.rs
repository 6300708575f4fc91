//! Drives the data directory: loading at start, syncing the log, snapshots and compaction.
//!
//! No client's thread ever waits for an fsync. Locks are taken in the order files, keyspace, commit, log.

mod commands;
mod faults;
mod handle;
mod info;
mod jobs;
mod replacement;
mod schedule;
mod startup;
mod syncer;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

pub use self::commands::FAMILY;
pub use self::faults::Fault;
pub use self::handle::Handle;
pub use self::info::info;
use self::jobs::Interruption;
pub use self::jobs::save_for_shutdown;
pub use self::replacement::Replacement;
pub use self::schedule::answer_once_log_is_switched;
pub use self::startup::{finish_start, load};
pub use self::syncer::Durable;
use crate::persistence::{Directory, Disk, Log, Progress, Synced};

pub struct Persistence {
    pub log: Arc<Log>,
    /// How much has reached the disk for certain.
    pub durable: watch::Sender<Durable>,
    disk: Arc<dyn Disk>,
    /// Held by whatever is changing the set of files. `None` until the data has loaded.
    files: Arc<tokio::sync::Mutex<Option<Directory>>>,
    faults: watch::Sender<faults::Faults>,
    syncer: syncer::Requests,
    /// Wakes the schedule early.
    due: Notify,
    /// Snapshots that are being written give up while this is above zero.
    interruptions: AtomicUsize,
    /// A full sync has swapped the data, but not yet the files.
    is_replacing: AtomicBool,
    progress: Progress,
    record: Mutex<jobs::Record>,
    /// Moves on whenever a job ends.
    job_ended: watch::Sender<()>,
}

impl Persistence {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self {
            log: Arc::default(),
            durable: watch::Sender::default(),
            files: Arc::default(),
            faults: watch::Sender::default(),
            syncer: syncer::Requests::default(),
            due: Notify::new(),
            interruptions: AtomicUsize::new(0),
            is_replacing: AtomicBool::new(false),
            progress: Progress::default(),
            record: Mutex::default(),
            job_ended: watch::Sender::default(),
            disk,
        }
    }

    /// How far the log is on the disk, unless there is no log that a restart would use.
    pub fn synced_log(&self) -> Option<Synced> {
        let synced = self.durable.borrow().log;
        (self.log.segment_number().is_some() && !self.log.is_detached()).then_some(synced)
    }

    /// While this holds, a crash would recover the data from before a full sync, so writers wait.
    #[inline]
    pub fn is_replacing(&self) -> bool {
        self.is_replacing.load(Ordering::Relaxed)
    }
}
