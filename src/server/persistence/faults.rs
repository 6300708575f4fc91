//! The reasons for which writes are refused. Each is cleared by the work that retries it.

use std::collections::BTreeMap;
use std::fmt::Display;

use tracing::{info, warn};

use crate::protocol::Error;
use crate::server::Server;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// A round of writes is in memory, but not in the log.
    Append,
    /// Every write is in the log, but there is no room for more.
    Space,
    /// The log cannot be trusted until it has a new base.
    Sync,
    Libraries,
    Snapshot,
}

pub type Faults = BTreeMap<Fault, Error>;

impl Fault {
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

impl Server {
    /// Records how an attempt went, and refuses or accepts writes accordingly.
    pub fn note<T>(&self, fault: Fault, outcome: &Result<T, impl Display>) {
        let error = outcome.as_ref().err().map(|cause| fault.error(cause));
        self.persistence.faults.send_if_modified(|faults| {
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

    pub fn clear(&self, fault: Fault) {
        self.note(fault, &Ok::<(), &str>(()));
    }

    pub fn fault(&self, fault: Fault) -> Option<Error> {
        self.persistence.faults.borrow().get(&fault).cloned()
    }

    /// Returns once the log can take more. A replica waits here instead of refusing its primary's writes.
    pub async fn writable(&self) {
        let is_clear = |faults: &Faults| faults.keys().all(|fault| *fault == Fault::Snapshot);
        if !is_clear(&self.persistence.faults.borrow()) {
            // The sender lives as long as the server.
            let _ = self.persistence.faults.subscribe().wait_for(is_clear).await;
        }
    }
}
