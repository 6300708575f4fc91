//! The threads that serve connections.
//!
//! Each worker is a tokio runtime with one thread, so it polls its own sockets and steals from nobody. They are of the
//! multi-thread kind because a long script hands its runtime to another thread, which goes on answering.

use std::future::poll_fn;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;

use tokio::runtime::{Builder, Handle};

/// Lua's C recursion limit and the codecs' nesting limits have to fit, also in a debug build.
const STACK_BYTES: usize = 16 << 20;

pub struct Workers {
    runtimes: Vec<Handle>,
    next: AtomicUsize,
}

impl Workers {
    pub fn start(count: usize) -> io::Result<Self> {
        let start = |index| {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(1).thread_name(format!("worker-{index}")).thread_stack_size(STACK_BYTES);
            // It runs until the process ends.
            Ok(Box::leak(Box::new(builder.enable_all().build()?)).handle().clone())
        };
        Ok(Self { runtimes: (0..count).map(start).collect::<io::Result<_>>()?, next: AtomicUsize::new(0) })
    }

    /// Where a primary does all its work.
    pub fn first(&self) -> &Handle {
        &self.runtimes[0]
    }

    pub fn get(&self, index: usize) -> &Handle {
        &self.runtimes[index]
    }

    /// Chooses a connection's worker. Commands that cannot run side by side are cheapest on a single core.
    pub fn assign(&self, spread: bool) -> usize {
        if spread { self.next.fetch_add(1, Ordering::Relaxed) % self.runtimes.len() } else { 0 }
    }
}

/// Lets the tasks that are ready run. Unlike `yield_now`, it does not ask the kernel for more.
pub async fn go_to_the_back() {
    let mut has_waited = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Moves this thread's other tasks, and its part in serving sockets and timers, to another thread.
pub fn hand_over_worker() {
    let Ok(runtime) = Handle::try_current() else { return };
    if runtime.runtime_flavor() == tokio::runtime::RuntimeFlavor::MultiThread {
        // Tokio takes the duties back unless the other thread has begun on them, which a task having run proves.
        tokio::task::block_in_place(|| {
            let (sender, has_run) = std::sync::mpsc::channel();
            runtime.spawn(async move { sender.send(()) });
            let _ = has_run.recv_timeout(std::time::Duration::from_secs(1));
        });
    }
}
