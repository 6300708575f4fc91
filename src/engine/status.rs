//! The server's condition, as the layers above report it to the gate. None of this needs the keyspace lock.

use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::protocol::Error;

bitflags::bitflags! {
    /// A healthy primary has none of these.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Conditions: u32 {
        /// Change it only in an exclusive turn, between transactions.
        const REPLICA = 1;
        const LINK_DOWN = 1 << 1;
        const LOADING = 1 << 2;
        /// Set through [`Status::set_disk_error`].
        const DISK_FAILED = 1 << 3;
        /// `min-replicas-to-write` is not met.
        const TOO_FEW_REPLICAS = 1 << 4;
        /// Expiry and eviction hold off too.
        const WRITES_PAUSED = 1 << 5;
        const ACTIVE_EXPIRY_OFF = 1 << 6;
        /// Set through [`Status::set_busy`].
        const BUSY = 1 << 7;
        const UPKEEP_OFF = 1 << 8;
        /// It is or was the primary of a shard, and cannot be sure that it has the latest data.
        const NOT_SERVING = 1 << 12;
    }
}

#[derive(Default)]
pub struct Status {
    conditions: AtomicU32,
    disk_error: Mutex<Option<Error>>,
    busy: watch::Sender<Option<Error>>,
}

impl Status {
    #[inline]
    pub fn conditions(&self) -> Conditions {
        Conditions::from_bits_retain(self.conditions.load(Ordering::Relaxed))
    }

    /// Whether any of these holds.
    #[inline]
    pub fn has(&self, conditions: Conditions) -> bool {
        self.conditions().intersects(conditions)
    }

    pub fn set(&self, conditions: Conditions, holds: bool) {
        match holds {
            true => self.conditions.fetch_or(conditions.bits(), Ordering::Relaxed),
            false => self.conditions.fetch_and(!conditions.bits(), Ordering::Relaxed),
        };
    }

    /// Refuses writes with this error, or accepts them again.
    pub fn set_disk_error(&self, error: Option<Error>) {
        let mut current = self.disk_error.lock();
        self.set(Conditions::DISK_FAILED, error.is_some());
        *current = error;
    }

    pub(super) fn disk_error(&self) -> Error {
        self.disk_error.lock().clone().unwrap_or(Error::fixed("MISCONF The disk failed a moment ago; try again."))
    }

    /// While set, clients stop waiting for the lock and get this error.
    pub fn set_busy(&self, error: Option<Error>) {
        self.set(Conditions::BUSY, error.is_some());
        self.busy.send_replace(error);
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.has(Conditions::BUSY)
    }

    pub(super) fn busy_error(&self) -> Error {
        self.busy.borrow().clone().unwrap_or(Error::fixed("BUSY Redis was busy running a script; try again."))
    }

    pub async fn until_busy(&self) {
        // The sender is `self.busy`, so this cannot fail.
        let _ = self.busy.subscribe().wait_for(Option::is_some).await;
    }
}
