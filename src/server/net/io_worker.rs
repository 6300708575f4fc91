//! One thread's connections, served in rounds: write what has come back, read what is ready, hand over one batch.
//!
//! Connections are served in the order in which they became ready.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Instant;

use crossbeam_utils::CachePadded;
use slab::Slab;
use tokio::sync::watch;

use super::connection::{ConnectionContext, Errand};
use super::inbox::Doorbell;
use super::placement::Meter;
use super::{Connection, Job, Lane, receive, threads};
use crate::config::Config;
use crate::server::Server;

/// A batch ends after this much input, which then runs while it is still in the processor's cache.
const BATCH_BYTES: usize = 256 * 1024;

/// Fewer jobs than this cost less to run here than waking the executor, and being woken by it, would.
const WORTH_A_WAKE_UP: usize = 16;

pub enum News {
    Ready(usize),
    Returned(Box<Job>),
    /// A new connection, or one from another thread.
    Arrived(Box<Connection>),
}

pub struct IoWorker {
    server: Arc<Server>,
    thread: usize,
    config: Arc<Config>,
    config_changes: watch::Receiver<Arc<Config>>,
    connections: Slab<Tenant>,
    /// Keys of `connections`. One that has gone or been reused meanwhile does no harm.
    ready: VecDeque<usize>,
    #[expect(clippy::vec_box, reason = "a job travels as a pointer")]
    batch: Vec<Box<Job>>,
    batch_bytes: usize,
    /// A connection has work that no socket will announce.
    has_backlog: bool,
    meter: Meter,
}

struct Tenant {
    connection: Box<Connection>,
    call: Arc<ReadyCall>,
    waker: Waker,
    /// The latest of the meter's periods in which it was served.
    seen_in: u64,
}

struct ReadyCall {
    key: usize,
    doorbell: Doorbell,
    lane: Arc<CachePadded<Lane>>,
}

impl Wake for ReadyCall {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.doorbell.ring() {
            self.lane.io_worker.add([News::Ready(self.key)]);
        }
    }
}

impl IoWorker {
    pub fn new(server: &Arc<Server>, thread: usize) -> Self {
        let mut config_changes = server.engine.config_changes();
        let config = config_changes.borrow_and_update().clone();
        Self {
            server: server.clone(),
            thread,
            config,
            config_changes,
            connections: Slab::new(),
            ready: VecDeque::new(),
            batch: Vec::new(),
            batch_bytes: 0,
            has_backlog: false,
            meter: Meter::new(),
        }
    }

    pub async fn run(mut self) {
        let (lane, mut news) = (self.server.net.lanes[self.thread].clone(), Vec::new());
        loop {
            receive(&lane.io_worker, &mut news, std::mem::take(&mut self.has_backlog) || !self.ready.is_empty()).await;
            let started = Instant::now();
            if self.config_changes.has_changed().unwrap_or(false) {
                self.config = self.config_changes.borrow_and_update().clone();
            }
            news.drain(..).for_each(|news| self.take_in(news));
            while self.batch_bytes < BATCH_BYTES
                && let Some(key) = self.ready.pop_front()
            {
                self.serve(key);
            }
            self.hand_over();
            self.meter.record(started, &self.server.net.placement, self.thread);
            threads::favour_batches(self.server.net.is_spread(&self.config) && !self.server.engine.reads_may_share());
        }
    }

    #[inline]
    fn take_in(&mut self, news: News) {
        match news {
            News::Ready(key) => {
                self.connections.get(key).inspect(|tenant| tenant.call.doorbell.answer());
                self.ready.push_back(key);
            }
            News::Returned(job) => {
                let key = job.home.key;
                if let Some(tenant) = self.connections.get_mut(key).filter(|tenant| tenant.connection.owns(&job)) {
                    tenant.connection.take_back(job);
                    self.serve(key);
                }
            }
            News::Arrived(mut connection) => {
                let (key, lane) = (self.connections.vacant_key(), self.server.net.lanes[self.thread].clone());
                let call = Arc::new(ReadyCall { key, doorbell: Doorbell::default(), lane });
                let waker = Waker::from(call.clone());
                connection.settle_in(self.thread, key, &waker);
                self.connections.insert(Tenant { connection, call, waker, seen_in: 0 });
                self.ready.push_back(key);
            }
        }
    }

    #[inline]
    fn serve(&mut self, key: usize) {
        if let Some(thread) = self.better_thread(key) {
            return self.server.net.lanes[thread]
                .io_worker
                .add([News::Arrived(self.connections.remove(key).connection)]);
        }
        let Some(Tenant { connection, waker, seen_in, .. }) = self.connections.get_mut(key) else { return };
        self.meter.count(seen_in);
        let around = ConnectionContext { server: &self.server, config: &self.config };
        // A bug costs one connection.
        let step = catch_unwind(AssertUnwindSafe(|| connection.advance(&mut Context::from_waker(waker), around)));
        match step.ok().and_then(Result::ok).unwrap_or(Errand::End) {
            Errand::Run(job) => {
                self.batch_bytes += job.input.waiting_len();
                self.has_backlog |= job.is_resumed || job.input.was_filled();
                self.batch.push(job);
            }
            Errand::Again => waker.wake_by_ref(),
            Errand::Idle => {}
            Errand::End => self.connections.remove(key).connection.close(),
        }
    }

    /// Where a connection should move to, if the layout has changed since it was placed.
    #[inline]
    fn better_thread(&mut self, key: usize) -> Option<usize> {
        let (connection, placement) = (&mut self.connections.get_mut(key)?.connection, &self.server.net.placement);
        // A replica's subscribers belong beside its applier, which then wakes no other thread to deliver a message.
        let is_reader = !connection.session()?.is_subscribed() && self.server.engine.reads_may_share();
        let layout = placement.layout(&self.config, is_reader);
        let has_changed = std::mem::replace(&mut connection.layout, layout) != layout;
        has_changed.then(|| placement.assign(layout)).filter(|thread| *thread != self.thread)
    }

    #[inline]
    fn hand_over(&mut self) {
        if self.batch.is_empty() {
            return;
        }
        let lanes = &self.server.net.lanes;
        let is_light = || {
            self.batch.len() < WORTH_A_WAKE_UP && !self.config.io_threads_always_active && lanes[0].executor.is_idle()
        };
        let runs_here = self.thread == 0 || self.server.engine.reads_may_share() || is_light();
        lanes[if runs_here { self.thread } else { 0 }].executor.add(self.batch.drain(..));
        self.batch_bytes = 0;
    }
}
