//! The thread that waits for the disk: it syncs the log, writes `functions.cbor`, and retries what has failed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::{Fault, Persistence};
use crate::config::AppendFsync;
use crate::engine::Conditions;
use crate::persistence::{Synced, write_libraries};
use crate::protocol::{Error, Outcome};
use crate::server::Server;

const TICK: Duration = Duration::from_millis(100);
const SYNC_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Durable {
    /// Its ticket is the outbox's position.
    pub log: Synced,
    /// The edition of the libraries that is in `functions.cbor`.
    libraries: u64,
    sync_failure: Option<Error>,
    libraries_failure: Option<Error>,
}

#[derive(Default)]
pub struct Requests {
    is_wanted: Mutex<bool>,
    wake: Condvar,
    /// Held while `functions.cbor` is written.
    saving_libraries: Mutex<()>,
}

impl Persistence {
    /// Has what is logged so far synced at once, whatever `appendfsync` says.
    pub fn sync_soon(&self) {
        *self.syncer.is_wanted.lock() = true;
        self.syncer.wake.notify_one();
    }

    /// Waits until the log is synced up to `ticket`, and `functions.cbor` holds that edition of the libraries.
    pub async fn until_durable(&self, ticket: u64, libraries: u64) -> Outcome {
        let verdict = |durable: &Durable| match (durable.log.ticket >= ticket, durable.libraries >= libraries) {
            (true, true) => Some(Ok(())),
            (true, false) => durable.libraries_failure.clone().map(Err),
            (false, _) => durable.sync_failure.clone().map(Err),
        };
        self.sync_soon();
        let mut changes = self.durable.subscribe();
        let durable = changes.wait_for(|durable| verdict(durable).is_some()).await;
        durable.ok().and_then(|durable| verdict(&durable)).expect("the sender is borrowed")
    }
}

pub fn run(server: Arc<Server>) {
    let Persistence { syncer: requests, log, .. } = &server.persistence;
    let (mut last_sync, mut last_tick) = (Instant::now(), Instant::now());
    loop {
        let mut is_wanted = requests.is_wanted.lock();
        requests.wake.wait_while_for(&mut is_wanted, |is_wanted| !*is_wanted, TICK);
        let was_wanted = std::mem::take(&mut *is_wanted);
        drop(is_wanted);

        if last_tick.elapsed() >= TICK {
            last_tick = Instant::now();
            log.mark();
            if server.engine.status.has(Conditions::DISK_FAILED) {
                server.retry_flush();
            }
        }
        let is_due = match server.engine.config().appendfsync {
            AppendFsync::Always => true,
            AppendFsync::EverySec => last_sync.elapsed() >= SYNC_PERIOD,
            AppendFsync::No => false,
        };
        if was_wanted || is_due {
            last_sync = Instant::now();
            sync_log(&server);
        }
        // A failure is published, and the next round tries again.
        let _ = save_libraries(&server);
    }
}

/// Returns whether everything that is logged is now synced.
fn sync_log(server: &Server) -> bool {
    let Persistence { log, durable, due, .. } = &server.persistence;
    let outcome = log.sync();
    let failure = match &outcome {
        Ok(Some(_)) => None,
        // The log is waiting for a base, and whoever writes that reports on it.
        Ok(None) => server.fault(Fault::Sync),
        Err(cause) => Some(server.fault(Fault::Sync).unwrap_or_else(|| Fault::Sync.error(cause))),
    };
    if outcome.is_err() {
        server.note(Fault::Sync, &outcome);
        due.notify_one();
    }
    durable.send_if_modified(|durable| {
        let log = outcome.as_ref().ok().copied().flatten().unwrap_or(durable.log);
        let is_news = (log, &failure) != (durable.log, &durable.sync_failure);
        (durable.log, durable.sync_failure) = (log, failure);
        is_news
    });
    if let Ok(Some(_)) = outcome {
        server.clear(Fault::Sync);
    }
    matches!(outcome, Ok(Some(_)))
}

/// Brings `functions.cbor` up to date. The log is synced first, so that the file is never ahead of it.
pub fn save_libraries(server: &Server) -> Outcome {
    let (Persistence { disk, durable, syncer, .. }, outbox) = (&server.persistence, &server.engine.outbox);
    let _saving = syncer.saving_libraries.lock();
    if outbox.libraries_edition() == durable.borrow().libraries {
        return Ok(());
    }
    let (libraries, edition, offset) = outbox.libraries();
    let outcome = match server.flush_then(|| ()) {
        Ok(()) if !sync_log(server) => return Ok(()),
        Ok(()) => {
            server.note(Fault::Libraries, &write_libraries(disk, libraries.sources(), offset));
            server.fault(Fault::Libraries).map_or(Ok(()), Err)
        }
        unlogged => unlogged,
    };
    durable.send_modify(|durable| {
        durable.libraries = if outcome.is_ok() { edition } else { durable.libraries };
        durable.libraries_failure = outcome.clone().err();
    });
    outcome
}

/// Recovery has left `functions.cbor` up to date.
pub fn note_libraries_saved(server: &Server) {
    server.persistence.durable.send_modify(|durable| durable.libraries = server.engine.outbox.libraries_edition());
}
