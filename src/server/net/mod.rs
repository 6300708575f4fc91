//! Clients' sockets, and the threads that serve them.
//!
//! Each thread has two tasks. Its [`IoWorker`] reads and parses what has arrived, hands it over as one batch of
//! [`Job`]s, and writes the replies that come back. Its [`Executor`] runs jobs. A primary's is the first thread's: the
//! other threads take connections over when [`Placement`] finds that it pays, and run only what is too little to wake
//! it for.

mod connection;
mod executor;
mod inbox;
mod input;
mod io_worker;
mod job;
pub mod listeners;
mod output;
mod peer;
mod placement;
mod release;
mod socket;
mod threads;
mod waiting;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use self::connection::Connection;
use self::executor::Executor;
use self::inbox::Inbox;
use self::io_worker::{IoWorker, News};
use self::job::Job;
use self::output::SpareBuffers;
pub use self::peer::{Addresses, Answer, Peer};
use self::placement::{Placement, ThreadLayout};
pub use self::socket::Socket;
pub use self::threads::Threads;
use super::Server;
use crate::config::Config;
use crate::engine::Flow;

pub struct Net {
    /// By thread.
    lanes: Box<[Arc<CachePadded<Lane>>]>,
    flows: Box<[CachePadded<Flow>]>,
    placement: Placement,
    spare_buffers: SpareBuffers,
}

/// What other threads use to reach one thread's tasks.
///
/// `maxclients` bounds both inboxes: a connection has one job, and is announced as ready only once until it is served.
#[derive(Default)]
struct Lane {
    io_worker: Inbox<News>,
    executor: Inbox<Box<Job>>,
}

impl Net {
    pub fn new(threads: usize) -> Self {
        let lanes = (0..threads).map(|_| Arc::default()).collect();
        let flows = (0..threads).map(|_| CachePadded::default()).collect();
        Self { lanes, flows, placement: Placement::new(threads), spare_buffers: SpareBuffers::default() }
    }

    /// By thread.
    pub fn flows(&self) -> impl Iterator<Item = &Flow> + Clone {
        self.flows.iter().map(|flow| &**flow)
    }

    /// Whether a primary's connections are spread over its threads just now.
    pub fn is_spread(&self, config: &Config) -> bool {
        self.placement.layout(config, false) != ThreadLayout::Helpers(0)
    }
}

/// Starts every thread's tasks.
pub(super) fn start(server: &Arc<Server>) {
    for thread in 0..server.net.lanes.len() {
        // It yields by itself after each round, and must not be cut short within one.
        server.workers.get(thread).spawn(tokio::task::coop::unconstrained(IoWorker::new(server, thread).run()));
        server.workers.get(thread).spawn(Executor::new(server, thread).run());
    }
}

/// Waits for news, unless the caller `has_work` already. Whenever it need not wait, the thread first looks at its
/// sockets and timers and runs its other tasks, so that a busy task starves nothing.
async fn receive<T>(inbox: &Inbox<T>, into: &mut Vec<T>, has_work: bool) {
    if has_work || !inbox.is_empty() {
        tokio::task::yield_now().await;
        inbox.take(into);
    } else {
        std::future::poll_fn(|cx| inbox.poll_take(cx, into)).await;
    }
}
