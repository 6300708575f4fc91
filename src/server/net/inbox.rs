//! The hand-over between threads: any number of them add, and one task takes everything at once.
//!
//! `tests/hand_over.rs` checks this file with loom.

use std::sync::atomic::Ordering::AcqRel;
use std::task::{Context, Poll, Waker};

// The model checker supplies its own.
use super::{AtomicBool, Mutex};

pub struct Inbox<T>(Mutex<InboxContents<T>>);

struct InboxContents<T> {
    items: Vec<T>,
    /// Only while the receiver sleeps, so that a busy one costs its senders no system call.
    sleeper: Option<Waker>,
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Self(Mutex::new(InboxContents { items: Vec::new(), sleeper: None }))
    }
}

impl<T> Inbox<T> {
    #[inline]
    pub fn add(&self, items: impl IntoIterator<Item = T>) {
        let mut contents = self.0.lock();
        contents.items.extend(items);
        let sleeper = contents.sleeper.take();
        drop(contents);
        sleeper.into_iter().for_each(Waker::wake);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.lock().items.is_empty()
    }

    /// Whether the receiver is waiting for something to do.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.0.lock().sleeper.is_some()
    }

    #[inline]
    pub fn take(&self, into: &mut Vec<T>) {
        into.append(&mut self.0.lock().items);
    }

    #[inline]
    pub fn poll_take(&self, cx: &Context, into: &mut Vec<T>) -> Poll<()> {
        let mut contents = self.0.lock();
        if contents.items.is_empty() {
            contents.sleeper = Some(cx.waker().clone());
            return Poll::Pending;
        }
        into.append(&mut contents.items);
        Poll::Ready(())
    }
}

/// Lets a connection be in its worker's inbox only once, without ever losing a reason to be served.
#[derive(Default)]
pub struct Doorbell(AtomicBool);

impl Doorbell {
    /// Returns whether the caller has to announce the connection.
    #[inline]
    pub fn ring(&self) -> bool {
        !self.0.swap(true, AcqRel)
    }

    /// Comes before the connection is looked at, which then shows whatever the bell was rung for.
    #[inline]
    pub fn answer(&self) {
        self.0.swap(false, AcqRel);
    }
}
