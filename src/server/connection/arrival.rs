//! Serves connections in the order in which their input arrived.
//!
//! Tokio runs the task that was woken last ahead of the others. Of two clients that block on a key just after one
//! another, the second would then be first in line. So that task goes to the back of the queue once.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

thread_local! {
    /// The address of the waker that was used last on this thread.
    static WOKEN_LAST: Cell<usize> = const { Cell::new(0) };
}

struct Noting(Waker);

impl Wake for Noting {
    fn wake(self: Arc<Self>) {
        WOKEN_LAST.set(Arc::as_ptr(&self).addr());
        self.0.wake_by_ref();
    }
}

/// Belongs to one task.
pub struct InOrder {
    waker: Waker,
    address: usize,
}

impl InOrder {
    pub fn new(task: Waker) -> Self {
        let noting = Arc::new(Noting(task));
        Self { address: Arc::as_ptr(&noting).addr(), waker: noting.into() }
    }

    #[inline]
    pub fn poll<T>(&self, cx: &Context, poll: impl FnOnce(&mut Context) -> Poll<T>) -> Poll<T> {
        if WOKEN_LAST.get() == self.address {
            WOKEN_LAST.set(0);
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        poll(&mut Context::from_waker(&self.waker))
    }
}
