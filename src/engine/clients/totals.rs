//! Figures over all connections. They are kept up as things happen, so that reading them costs the same for any number.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU8, AtomicU64};

use crate::figures::Counter;

/// What a client can be counted as.
#[derive(Clone, Copy)]
pub enum CountedAs {
    /// It is no replica, and has not been told to close.
    Connected,
    /// Waiting for replicas, the end of a pause, or anything else but a key.
    Suspended,
    Subscribed,
    Watching,
}

const CLASSES: [CountedAs; 4] =
    [CountedAs::Connected, CountedAs::Suspended, CountedAs::Subscribed, CountedAs::Watching];

/// The counts that any thread may change.
#[derive(Default)]
pub struct Totals {
    /// By [`CountedAs`]. One can be below zero for a moment, while two threads change the same client.
    clients: [AtomicIsize; CLASSES.len()],
    pub accepted: AtomicU64,
    pub rejected: AtomicU64,
    pub evicted: AtomicU64,
    /// The clients that were closed for too much input, and for too much output.
    pub input_overflows: AtomicU64,
    pub output_overflows: AtomicU64,
    /// The bytes that came from primaries, and that went to replicas.
    pub replication_received: AtomicU64,
    pub replication_sent: AtomicU64,
}

impl Totals {
    pub fn count(&self, class: CountedAs) -> usize {
        self.clients[class as usize].load(Relaxed).max(0) as usize
    }

    pub fn reset(&self) {
        let closed = [&self.rejected, &self.evicted, &self.input_overflows, &self.output_overflows];
        let others = [&self.accepted, &self.replication_received, &self.replication_sent];
        closed.into_iter().chain(others).for_each(|count| count.store(0, Relaxed));
    }
}

/// One client's part in the [`Totals`]. The server's own sessions have totals that nobody reads.
#[derive(Default)]
pub struct Membership {
    classes: AtomicU8,
    pub(super) totals: Arc<Totals>,
}

impl Membership {
    pub(super) fn new(totals: Arc<Totals>) -> Self {
        let membership = Self { classes: 0.into(), totals };
        membership.set(CountedAs::Connected, true);
        membership
    }

    #[inline]
    pub fn has(&self, class: CountedAs) -> bool {
        self.classes.load(Relaxed) & 1 << class as u8 != 0
    }

    #[inline]
    pub fn set(&self, class: CountedAs, holds: bool) {
        if self.has(class) != holds {
            self.change(class, holds);
        }
    }

    #[cold]
    fn change(&self, class: CountedAs, holds: bool) {
        let bit = 1 << class as u8;
        let before = if holds { self.classes.fetch_or(bit, Relaxed) } else { self.classes.fetch_and(!bit, Relaxed) };
        self.totals.clients[class as usize].fetch_add(isize::from(holds) - isize::from(before & bit != 0), Relaxed);
    }

    pub(super) fn end(&self) {
        CLASSES.into_iter().for_each(|class| self.set(class, false));
    }
}

/// What has passed through one thread's sockets, since the start. Only its I/O worker writes these.
#[derive(Default)]
pub struct Flow {
    pub reads: Counter,
    pub received: Counter,
    pub writes: Counter,
    pub sent: Counter,
}
