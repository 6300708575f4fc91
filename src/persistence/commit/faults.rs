//! The reasons for which writes are refused. Each is cleared by the work that retries it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use tokio::sync::watch;
use tracing::{info, warn};

use crate::engine::Engine;
use crate::protocol::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DiskFault {
    /// A round of writes is in memory, but not in the log.
    Append,
    /// Every write is in the log, but there is no room for more.
    Space,
    /// The log cannot be trusted until it has a new base.
    Sync,
    Libraries,
    Snapshot,
}

pub struct DiskFaults {
    engine: Arc<Engine>,
    current: watch::Sender<BTreeMap<DiskFault, Error>>,
}

impl DiskFault {
    fn failure(self) -> &'static str {
        match self {
            Self::Append => "the log cannot be written",
            Self::Space => "the disk has no room for the log",
            Self::Sync => "the log cannot be synced",
            Self::Libraries => "the function libraries cannot be saved",
            Self::Snapshot => "snapshots are failing (see stop-writes-on-bgsave-error)",
        }
    }

    pub fn error(self, cause: impl Display) -> Error {
        Error::new(format!("MISCONF Writes are refused because {}: {cause}", self.failure()))
    }
}

impl DiskFaults {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        Self { engine, current: watch::Sender::default() }
    }

    /// Records how an attempt went, and refuses or accepts writes accordingly.
    pub fn note<T>(&self, fault: DiskFault, outcome: &Result<T, impl Display>) {
        let error = outcome.as_ref().err().map(|cause| fault.error(cause));
        self.current.send_if_modified(|faults| {
            match (error, faults.contains_key(&fault)) {
                (Some(error), false) => {
                    warn!("{}", error.to_string().trim_start_matches("MISCONF "));
                    faults.insert(fault, error);
                }
                (None, true) => {
                    faults.remove(&fault);
                    if faults.is_empty() {
                        info!("Writes are accepted again");
                    }
                }
                _ => return false,
            }
            self.engine.status.set_disk_error(faults.values().next().cloned());
            true
        });
    }

    pub fn clear(&self, fault: DiskFault) {
        self.note(fault, &Ok::<(), &str>(()));
    }

    pub fn get(&self, fault: DiskFault) -> Option<Error> {
        self.current.borrow().get(&fault).cloned()
    }

    /// Why the log can take no more. A replica waits for that to pass, instead of refusing its primary's writes.
    pub fn of_log(&self) -> Option<Error> {
        self.current.borrow().range(..DiskFault::Snapshot).next().map(|(_, error)| error.clone())
    }

    pub async fn until_log_has_none(&self) {
        // The sender is `self.current`.
        let _ = self.current.subscribe().wait_for(|faults| faults.range(..DiskFault::Snapshot).next().is_none()).await;
    }
}
