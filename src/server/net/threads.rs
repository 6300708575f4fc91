//! The threads that serve connections.
//!
//! Each is a tokio runtime with one thread, so it polls its own sockets and steals from nobody. They are of the
//! multi-thread kind because a long script leaves its runtime to another thread, which goes on answering.

use std::cell::Cell;
use std::io;
use std::sync::mpsc;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};

/// Lua's C recursion limit and the codecs' nesting limits have to fit, also in a debug build.
const STACK_BYTES: usize = 16 << 20;

pub struct Threads {
    runtimes: Vec<Handle>,
}

impl Threads {
    pub fn start(count: usize) -> io::Result<Self> {
        let start = |index| {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(1).thread_name(format!("worker-{index}")).thread_stack_size(STACK_BYTES);
            // It runs until the process ends.
            Ok(Box::leak(Box::new(builder.enable_all().build()?)).handle().clone())
        };
        Ok(Self { runtimes: (0..count).map(start).collect::<io::Result<_>>()? })
    }

    /// A primary's executor, and a replica's applier.
    pub fn first(&self) -> &Handle {
        &self.runtimes[0]
    }

    pub fn get(&self, index: usize) -> &Handle {
        &self.runtimes[index]
    }

    /// How long a thread has had work of any kind.
    pub fn busy_time(&self, index: usize) -> Duration {
        self.runtimes[index].metrics().worker_total_busy_duration(0)
    }

    /// How often it has turned to its sockets and timers for more.
    pub fn cycles(&self, index: usize) -> u64 {
        self.runtimes[index].metrics().worker_park_count(0)
    }
}

/// Moves this thread's other tasks, and its part in serving sockets and timers, to another thread.
pub fn leave_runtime_to_another() {
    // Tokio takes the duties back unless the other thread has begun on them, which a task having run proves.
    tokio::task::block_in_place(|| {
        let (sender, has_run) = mpsc::channel();
        tokio::spawn(async move { sender.send(()) });
        let _ = has_run.recv_timeout(Duration::from_secs(1));
    });
}

/// Tells the kernel whether this thread, when it is woken, should wait for a core instead of taking one.
///
/// With a core to spare that changes nothing. Threads that share cores would otherwise interrupt each other for every
/// few requests, which costs a third more CPU. A real-time policy is left alone.
#[inline]
#[allow(unsafe_code)]
pub fn favour_batches(favours: bool) {
    thread_local!(static FAVOURS: Cell<bool> = const { Cell::new(false) });
    if FAVOURS.replace(favours) != favours {
        let (from, to) =
            if favours { (libc::SCHED_OTHER, libc::SCHED_BATCH) } else { (libc::SCHED_BATCH, libc::SCHED_OTHER) };
        // SAFETY: both calls concern only this thread, and the parameters are plain integers that outlive them.
        unsafe {
            if libc::sched_getscheduler(0) == from {
                libc::sched_setscheduler(0, to, &std::mem::zeroed());
            }
        }
    }
}
