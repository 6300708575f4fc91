//! Persistence as replication uses it.

use std::sync::{Arc, Weak};

use tokio::sync::watch;

use super::{Durable, Persistence, Replacement};
use crate::persistence::{Disk, Log, Synced, Temporary};
use crate::protocol::{Error, Outcome};
use crate::server::Server;

pub struct Handle {
    server: Weak<Server>,
    disk: Arc<dyn Disk>,
    pub log: Arc<Log>,
    pub durable: watch::Sender<Durable>,
}

impl Handle {
    pub(in crate::server) fn new(server: Weak<Server>, Persistence { disk, log, durable, .. }: &Persistence) -> Self {
        Self { server, disk: disk.clone(), log: log.clone(), durable: durable.clone() }
    }

    fn server(&self) -> Arc<Server> {
        self.server.upgrade().expect("the server's threads keep it alive")
    }

    pub fn disk(&self) -> &Arc<dyn Disk> {
        &self.disk
    }

    pub fn flush(&self) {
        self.server().flush();
    }

    pub fn flush_then<T>(&self, then: impl FnOnce() -> T) -> Result<T, Error> {
        self.server().flush_then(then)
    }

    pub async fn settle(&self) {
        self.server().settle().await;
    }

    pub async fn until_logged(&self) -> Outcome {
        self.server().until_logged().await
    }

    pub async fn writable(&self) {
        self.server().writable().await;
    }

    /// Why the log can take no more.
    pub fn log_fault(&self) -> Option<Error> {
        let server = self.server();
        let faults = server.persistence.faults.borrow();
        faults.iter().find(|(fault, _)| **fault != super::Fault::Snapshot).map(|(_, error)| error.clone())
    }

    pub fn synced_log(&self) -> Option<Synced> {
        self.server().persistence.synced_log()
    }

    pub async fn prepare_replacement(&self, snapshot: Temporary) -> anyhow::Result<Replacement> {
        self.server().prepare_replacement(snapshot).await
    }
}
