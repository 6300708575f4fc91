//! Frees huge values on another thread, so that deleting one never stalls a client.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

/// A value of fewer allocations is quicker to free than to hand over. It needs as many again for each value that is
/// waiting, so that a thread which falls behind cannot hold much memory.
const MIN_ALLOCATIONS: usize = 512;
/// With this many values waiting, the caller frees its own.
const MAX_WAITING: usize = 4096;

static WAITING: AtomicUsize = AtomicUsize::new(0);
static FREED: AtomicUsize = AtomicUsize::new(0);

static RECLAIMER: LazyLock<SyncSender<Box<dyn Send>>> = LazyLock::new(|| {
    let (sender, values) = sync_channel::<Box<dyn Send>>(MAX_WAITING);
    // If the thread cannot start, sends fail and callers free their own values.
    let _ = thread::Builder::new().name("reclaim".into()).spawn(move || {
        for value in values {
            drop(value);
            crate::memory::tidy_thread();
            FREED.fetch_add(1, Ordering::Relaxed);
            WAITING.fetch_sub(1, Ordering::Release);
        }
    });
    sender
});

/// Drops `value`, which holds about `allocations` allocations, now or soon.
#[inline(never)]
pub fn release(allocations: usize, value: impl Send + 'static) {
    if allocations >= MIN_ALLOCATIONS && allocations / MIN_ALLOCATIONS > waiting() {
        WAITING.fetch_add(1, Ordering::Relaxed);
        if RECLAIMER.try_send(Box::new(value)).is_err() {
            WAITING.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

/// How many values have yet to be freed.
pub fn waiting() -> usize {
    WAITING.load(Ordering::Acquire)
}

/// How many values the other thread has freed.
pub fn freed() -> usize {
    FREED.load(Ordering::Relaxed)
}

pub fn reset_statistics() {
    FREED.store(0, Ordering::Relaxed);
}
