//! Writing out committed effects: once for all the connections that are ready, and before any of them replies.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::Server;
use crate::commands::Encoded;

#[derive(Default)]
pub struct Commit {
    /// Whoever holds it is flushing.
    batch: Mutex<Encoded>,
    /// The outbox position that has been written out.
    flushed: AtomicU64,
}

impl Server {
    /// Returns once everything committed so far may be shown to a client.
    #[inline]
    pub async fn settle(&self) {
        let position = self.engine.outbox.position();
        let is_flushed = || self.commit.flushed.load(Ordering::Acquire) >= position;
        if !is_flushed() {
            // The other ready connections run first, and one write then serves them all.
            tokio::task::yield_now().await;
            if !is_flushed() {
                self.flush();
            }
        }
    }

    pub fn flush(&self) {
        let mut batch = self.commit.batch.lock();
        let taken = self.engine.outbox.take(&mut batch);
        self.replication.forward(&self.engine, &batch, taken.offset);
        batch.clear();
        self.commit.flushed.store(taken.position, Ordering::Release);
    }
}
