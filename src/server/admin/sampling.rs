//! What needs a regular look: rates, peaks and clients' buffers for `INFO`, and clients that are idle or too large.

use std::collections::{HashMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use tracing::debug;

use super::Server;
use crate::engine::{Engine, Flow, Role, Signals, unix_millis};
use crate::figures::Counter;
use crate::memory;

const PERIOD: Duration = Duration::from_millis(500);
/// Rates are averaged over this many periods.
const WINDOW: usize = 4;

/// What only ever grows, and is added up from several threads.
#[derive(Clone, Copy)]
pub enum Quantity {
    Commands,
    CommandNanos,
    ExecutorNanos,
    // `CONFIG RESETSTAT` cannot clear the counters of the rest, whose writers take no lock.
    Received,
    Sent,
    Reads,
    Writes,
    HelpersReads,
    HelpersWrites,
    LoopCycles,
    LoopNanos,
}

/// A number for each [`Quantity`].
#[derive(Clone, Copy, Default)]
pub struct Readings<T>([T; Quantity::LoopNanos as usize + 1]);

impl<T> Index<Quantity> for Readings<T> {
    type Output = T;

    fn index(&self, quantity: Quantity) -> &T {
        &self.0[quantity as usize]
    }
}

impl<T> IndexMut<Quantity> for Readings<T> {
    fn index_mut(&mut self, quantity: Quantity) -> &mut T {
        &mut self.0[quantity as usize]
    }
}

impl Readings<u64> {
    fn take(server: &Server) -> Self {
        let (mut readings, totals) = (Self::default(), &server.engine.clients.totals);
        let flowed = |from_thread, counter: fn(&Flow) -> &Counter| -> u64 {
            server.net.flows().skip(from_thread).map(|flow| counter(flow).get()).sum()
        };
        for stats in server.engine.stats() {
            let sums = stats.commands.iter().fold((0, 0), |sum, it| (sum.0 + it.calls.get(), sum.1 + it.nanos.get()));
            readings[Quantity::Commands] += sums.0;
            readings[Quantity::CommandNanos] += sums.1;
        }
        readings[Quantity::ExecutorNanos] = server.engine.busy_time().as_nanos() as u64;
        readings[Quantity::Received] = flowed(0, |flow| &flow.received) + totals.replication_received.load(Relaxed);
        readings[Quantity::Sent] = flowed(0, |flow| &flow.sent) + totals.replication_sent.load(Relaxed);
        readings[Quantity::Reads] = flowed(0, |flow| &flow.reads);
        readings[Quantity::Writes] = flowed(0, |flow| &flow.writes);
        readings[Quantity::HelpersReads] = flowed(1, |flow| &flow.reads);
        readings[Quantity::HelpersWrites] = flowed(1, |flow| &flow.writes);
        readings[Quantity::LoopCycles] = server.workers.cycles(0);
        readings[Quantity::LoopNanos] = server.workers.busy_time(0).as_nanos() as u64;
        readings
    }
}

/// The buffers of the clients that are not replicas, in bytes.
#[derive(Clone, Copy, Default)]
pub struct Buffers {
    pub largest_input: u64,
    pub largest_output: u64,
    pub total: usize,
}

impl Buffers {
    fn measure(engine: &Engine) -> Self {
        let mut buffers = Self::default();
        for client in engine.clients.all().iter().filter(|client| client.details.lock().role != Role::Replica) {
            buffers.largest_input = buffers.largest_input.max(client.traffic.unread.get());
            buffers.largest_output = buffers.largest_output.max(client.traffic.unsent.get() + client.mail_len() as u64);
            buffers.total += client.memory();
        }
        buffers
    }
}

#[derive(Default)]
pub struct Samples {
    /// Oldest first.
    window: VecDeque<(Instant, Readings<u64>, Buffers)>,
    at_reset: Readings<u64>,
    busiest: u64,
    peak_memory: usize,
}

impl Samples {
    /// As they stand now, counted from the latest reset.
    pub fn read(&mut self, server: &Server) -> Readings<u64> {
        let now = Readings::take(server);
        let mut readings = Readings(std::array::from_fn(|at| now.0[at].saturating_sub(self.at_reset.0[at])));
        // A long script's time is in no count for a moment as it ends, and Prometheus would take that for a restart.
        self.busiest = self.busiest.max(readings[Quantity::ExecutorNanos]);
        readings[Quantity::ExecutorNanos] = self.busiest;
        readings
    }

    /// Call it once the counters that can be cleared have been.
    pub fn reset(&mut self, server: &Server) {
        let latest = self.window.pop_back().map(|(.., buffers)| (Instant::now(), Readings::default(), buffers));
        *self = Self { window: latest.into_iter().collect(), at_reset: Readings::take(server), ..Self::default() };
    }

    /// Per second.
    pub fn rates(&self) -> Readings<f64> {
        let Some(((start, old, _), (end, new, _))) = self.window.front().zip(self.window.back()) else {
            return Readings::default();
        };
        let seconds = (*end - *start).max(PERIOD).as_secs_f64();
        Readings(std::array::from_fn(|at| new.0[at].saturating_sub(old.0[at]) as f64 / seconds))
    }

    /// The largest of the whole window, and the latest total.
    pub fn buffers(&self) -> Buffers {
        self.window.iter().fold(Buffers::default(), |before, (.., buffers)| Buffers {
            largest_input: before.largest_input.max(buffers.largest_input),
            largest_output: before.largest_output.max(buffers.largest_output),
            total: buffers.total,
        })
    }

    pub fn peak_memory(&mut self, used: usize) -> usize {
        self.peak_memory = self.peak_memory.max(used);
        self.peak_memory
    }

    fn take(&mut self, server: &Server, buffers: Buffers) {
        let readings = self.read(server);
        self.window.push_back((Instant::now(), readings, buffers));
        self.window.drain(..self.window.len().saturating_sub(WINDOW + 1));
        self.peak_memory(memory::used());
    }
}

/// User and system time.
pub fn cpu_times(whose: UsageWho) -> [Duration; 2] {
    let times = getrusage(whose).map(|usage| [usage.user_time(), usage.system_time()]);
    times.map(|times| times.map(|time| Duration::from_micros(time.num_microseconds() as u64))).unwrap_or_default()
}

/// The CPU time of a runtime, which moves to another thread after a long script.
#[derive(Default)]
pub struct ThreadCpu {
    pub total: [Duration; 2],
    latest: Option<(ThreadId, [Duration; 2])>,
}

impl ThreadCpu {
    fn take(&mut self) {
        let (thread, now) = (std::thread::current().id(), cpu_times(UsageWho::RUSAGE_THREAD));
        if let Some((_, then)) = self.latest.replace((thread, now)).filter(|(earlier, _)| *earlier == thread) {
            self.total = std::array::from_fn(|at| self.total[at] + now[at].saturating_sub(then[at]));
        }
    }
}

/// Runs on the first thread.
pub async fn run(server: Arc<Server>) {
    let (engine, mut movements) = (&server.engine, HashMap::new());
    loop {
        let buffers = Buffers::measure(engine);
        server.admin.samples.lock().take(&server, buffers);
        server.admin.first_thread_cpu.lock().take();
        tokio::time::sleep(PERIOD).await;
        engine.clients.evict(&engine.config());
        engine.clients.check_soft_limits(&engine.config());
        let timeout = engine.config().timeout;
        // A client that is waiting for the lock is not idle, so queue up behind any that are.
        if !timeout.is_zero() && engine.turn(None).await.state().is_some() {
            movements = close_idle_clients(engine, timeout, &movements);
        }
    }
}

/// For each client, how many bytes it had moved and when that last changed.
type Movements = HashMap<u64, (u64, u64)>;

fn close_idle_clients(engine: &Engine, timeout: Duration, earlier: &Movements) -> Movements {
    let (now, mut movements) = (unix_millis(), Movements::new());
    for client in engine.clients.all() {
        let details = client.details.lock();
        let activity = &details.activity;
        if details.role != Role::Normal || activity.is_subscribed() || activity.is_monitor || client.is_waiting() {
            continue;
        }
        let bytes = client.traffic.received.get() + client.traffic.sent.get();
        let moved_at = earlier.get(&client.id).filter(|(before, _)| *before == bytes).map_or(now, |(_, at)| *at);
        movements.insert(client.id, (bytes, moved_at));
        if Duration::from_millis(now.saturating_sub(moved_at.max(activity.at))) >= timeout {
            debug!("Closing idle client {}", client.id);
            client.signal(Signals::KILL);
        }
    }
    movements
}
