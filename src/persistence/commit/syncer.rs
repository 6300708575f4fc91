//! The thread that waits for the disk: it syncs the log, writes `functions.cbor`, and retries what has failed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::{Commit, DiskFault};
use crate::config::AppendFsync;
use crate::engine::Conditions;
use crate::persistence::files::{Disk, Reach, write_libraries};
use crate::protocol::{Error, Outcome};

const TICK: Duration = Duration::from_millis(100);
const SYNC_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Durable {
    pub log: Reach,
    /// The edition that is in `functions.cbor`.
    libraries: u64,
    sync_failure: Option<Error>,
    libraries_failure: Option<Error>,
}

pub struct Syncer {
    disk: Arc<dyn Disk>,
    is_wanted: Mutex<bool>,
    wake: Condvar,
    /// Held while `functions.cbor` is written.
    saving_libraries: Mutex<()>,
}

impl Syncer {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, is_wanted: Mutex::default(), wake: Condvar::new(), saving_libraries: Mutex::default() }
    }
}

impl Commit {
    /// Call it once recovery has left the files up to date.
    pub(in crate::persistence) fn start(self: &Arc<Self>) -> std::io::Result<()> {
        self.durable.send_modify(|durable| durable.libraries = self.engine.editions.latest());
        // On a full disk the server starts all the same, and refuses writes.
        let _ = self.engine.outbox.room.get_or_init(|| self.clone()).reserve(0);
        let commit = self.clone();
        std::thread::Builder::new().name("sync".into()).spawn(move || commit.keep_syncing()).map(drop)
    }

    /// How far the log is on the disk, unless there is no log that a restart would use.
    pub fn synced(&self) -> Option<Reach> {
        let synced = self.durable.borrow().log;
        (self.log.segment_number().is_some() && !self.log.is_detached()).then_some(synced)
    }

    /// Has what is logged so far synced at once, whatever `appendfsync` says.
    pub fn sync_soon(&self) {
        *self.syncer.is_wanted.lock() = true;
        self.syncer.wake.notify_one();
    }

    /// Waits until the log is synced up to `position`, and `functions.cbor` holds the libraries of that edition.
    pub async fn until_durable(&self, position: u64, libraries: u64) -> Outcome {
        let verdict = |durable: &Durable| match (durable.log.position >= position, durable.libraries >= libraries) {
            (true, true) => Some(Ok(())),
            (true, false) => durable.libraries_failure.clone().map(Err),
            (false, _) => durable.sync_failure.clone().map(Err),
        };
        self.sync_soon();
        let mut changes = self.durable.subscribe();
        let durable = changes.wait_for(|durable| verdict(durable).is_some()).await;
        durable.ok().and_then(|durable| verdict(&durable)).expect("the sender is borrowed")
    }

    fn keep_syncing(&self) {
        let Self { syncer: requests, log, .. } = self;
        let (mut last_sync, mut last_tick) = (Instant::now(), Instant::now());
        loop {
            let mut is_wanted = requests.is_wanted.lock();
            requests.wake.wait_while_for(&mut is_wanted, |is_wanted| !*is_wanted, TICK);
            let was_wanted = std::mem::take(&mut *is_wanted);
            drop(is_wanted);

            if last_tick.elapsed() >= TICK {
                last_tick = Instant::now();
                log.mark();
                if self.engine.status.has(Conditions::DISK_FAILED) {
                    self.retry_flush();
                }
            }
            let is_due = match self.engine.config().appendfsync {
                AppendFsync::Always => true,
                AppendFsync::EverySec => last_sync.elapsed() >= SYNC_PERIOD,
                AppendFsync::No => false,
            };
            if was_wanted || is_due {
                last_sync = Instant::now();
                self.sync_log();
            }
            // A failure is published, and the next round tries again.
            let _ = self.save_libraries();
        }
    }

    /// Returns whether everything that is logged is now synced.
    fn sync_log(&self) -> bool {
        let Self { log, durable, .. } = self;
        let outcome = log.sync();
        let failure = match &outcome {
            Ok(Some(_)) => None,
            // The log is waiting for a base, and whoever writes that reports on it.
            Ok(None) => self.faults.get(DiskFault::Sync),
            Err(cause) => Some(self.faults.get(DiskFault::Sync).unwrap_or_else(|| DiskFault::Sync.error(cause))),
        };
        if outcome.is_err() {
            self.faults.note(DiskFault::Sync, &outcome);
        }
        durable.send_if_modified(|durable| {
            let log = outcome.as_ref().ok().copied().flatten().unwrap_or(durable.log);
            let is_news = (log, &failure) != (durable.log, &durable.sync_failure);
            (durable.log, durable.sync_failure) = (log, failure);
            is_news
        });
        if let Ok(Some(_)) = outcome {
            self.faults.clear(DiskFault::Sync);
        }
        matches!(outcome, Ok(Some(_)))
    }

    /// Brings `functions.cbor` up to date. The log is synced first, so that the file is never ahead of it.
    pub(in crate::persistence) fn save_libraries(&self) -> Outcome {
        let (Self { durable, syncer, .. }, editions) = (self, &self.engine.editions);
        let _saving = syncer.saving_libraries.lock();
        if editions.latest() == durable.borrow().libraries {
            return Ok(());
        }
        let (libraries, edition, offset) = editions.libraries();
        let outcome = match self.flush_then(|| ()) {
            Ok(()) if !self.sync_log() => return Ok(()),
            Ok(()) => {
                self.faults.note(DiskFault::Libraries, &write_libraries(&syncer.disk, libraries.sources(), offset));
                self.faults.get(DiskFault::Libraries).map_or(Ok(()), Err)
            }
            unlogged => unlogged,
        };
        durable.send_modify(|durable| {
            durable.libraries = if outcome.is_ok() { edition } else { durable.libraries };
            durable.libraries_failure = outcome.clone().err();
        });
        outcome
    }
}
