//! What needs a regular look: rates and peak memory for `INFO`, and clients that are idle or too large.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::debug;

use super::Server;
use crate::engine::{Engine, Role, Signals, unix_millis};
use crate::memory;

const PERIOD: Duration = Duration::from_millis(500);
/// Rates are averaged over this many periods.
const WINDOW: usize = 4;

#[derive(Default)]
pub struct Samples {
    /// Commands, bytes received and bytes sent, oldest first.
    totals: VecDeque<(Instant, [u64; 3])>,
    peak_memory: usize,
}

impl Samples {
    /// Commands, bytes received and bytes sent per second.
    pub fn rates(&self) -> [f64; 3] {
        let Some((old, new)) = self.totals.front().zip(self.totals.back()) else { return [0.0; 3] };
        let seconds = (new.0 - old.0).max(PERIOD).as_secs_f64();
        std::array::from_fn(|index| new.1[index].saturating_sub(old.1[index]) as f64 / seconds)
    }

    pub fn peak_memory(&mut self, used: usize) -> usize {
        self.peak_memory = self.peak_memory.max(used);
        self.peak_memory
    }

    fn take(&mut self, engine: &Engine) {
        let traffic = engine.clients.totals();
        self.totals.push_back((Instant::now(), [commands_processed(engine), traffic.received, traffic.sent]));
        self.totals.drain(..self.totals.len().saturating_sub(WINDOW + 1));
        self.peak_memory(memory::used());
    }
}

pub fn commands_processed(engine: &Engine) -> u64 {
    engine.stats().flat_map(|stats| &stats.commands).map(|command| command.calls.get()).sum()
}

pub async fn run(server: Arc<Server>) {
    let (engine, mut movements) = (&server.engine, HashMap::new());
    loop {
        server.admin.samples.lock().take(engine);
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
