//! Clients that take locks and sell stock, and write down all that they see.
//!
//! Each stays with one node and asks nobody else who the primary is, so a deposed primary has callers for as long as it
//! will answer them. When a reply is late they send more calls behind it, which a frozen node finds when it thaws.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::history::{Action, Answer, Call, ObjectState, Verdict};
use super::node::connect;
use crate::support::{Client, Value, wait_until};

pub const LIBRARY: &str = include_str!("workload.lua");

/// The errors by which a server says that it has not run a call.
const REFUSALS: [&str; 6] = ["READONLY", "MOVED", "LOADING", "NOREPLICAS", "CLUSTERDOWN", "MASTERDOWN"];
/// The most between two calls of a client. The test mostly waits, so several can share a core.
const THINKING_MILLIS: u64 = 40;
const RETRY_TIME: Duration = Duration::from_millis(50);
/// After this long without a reply a client sends its next call, and after `MAX_UNANSWERED` of them it hangs up.
const IMPATIENCE: Duration = Duration::from_millis(400);
const MAX_UNANSWERED: usize = 30;

/// Even objects are locks, and odd ones are items.
pub fn keys(object: usize) -> [String; 2] {
    ["state", "journal"].map(|part| format!("{{object{object}}}:{part}"))
}

/// Who tells a client that it has the wrong node.
#[derive(Clone, Copy, PartialEq)]
pub enum Routing {
    /// `ROLE`, asked once on each connection, as Sentinel's clients do.
    Role,
    /// `MOVED`.
    Slots,
}

struct Shared {
    start: Instant,
    routing: Routing,
    is_over: AtomicBool,
    next_id: AtomicI64,
    /// The value that any client last saw in each object, so that some releases name the holder.
    last_seen: Vec<AtomicI64>,
    calls: Mutex<Vec<Call>>,
}

pub struct Workload {
    shared: Arc<Shared>,
    clients: Vec<JoinHandle<()>>,
}

impl Workload {
    pub fn start(nodes: &[SocketAddr], objects: usize, routing: Routing, seed: u64) -> Self {
        let shared = Arc::new(Shared {
            start: Instant::now(),
            routing,
            is_over: AtomicBool::new(false),
            next_id: AtomicI64::new(1),
            last_seen: (0..objects).map(|_| AtomicI64::new(0)).collect(),
            calls: Mutex::default(),
        });
        let (mut random, mut clients) = (fastrand::Rng::with_seed(seed), Vec::new());
        for (node, &address) in nodes.iter().enumerate() {
            // One only reads, so that its calls never wait behind a write that is held.
            for writes in [true, true, false] {
                let shopper = Shopper { shared: shared.clone(), node, address, writes, random: random.fork() };
                clients.push(std::thread::spawn(move || shopper.run()));
            }
        }
        Self { shared, clients }
    }

    pub fn now(&self) -> Duration {
        self.shared.start.elapsed()
    }

    /// When writes that were sent after `since` were acknowledged, in order.
    pub fn writes_since(&self, since: Duration) -> Vec<Duration> {
        let calls = self.shared.calls.lock();
        let recent = &calls[calls.partition_point(|call| call.ended < since)..];
        recent.iter().filter(|call| call.sent >= since && call.is_acknowledged_write()).map(|call| call.ended).collect()
    }

    #[track_caller]
    pub fn wait_for_writes(&self, count: usize) {
        let since = self.now();
        wait_until("writes are acknowledged", || self.writes_since(since).len() >= count);
    }

    /// The longest time without an acknowledged write.
    pub fn longest_pause_since(&self, since: Duration) -> Duration {
        let times = [vec![since], self.writes_since(since), vec![self.now()]].concat();
        times.array_windows().map(|[earlier, later]| *later - *earlier).max().unwrap()
    }

    /// Stops the clients, saves their history in `folder`, and checks it against each object's `journal`.
    pub fn finish(self, folder: &Path, journal: impl Fn(usize) -> Vec<i64>) -> Verdict {
        self.shared.is_over.store(true, Relaxed);
        self.clients.into_iter().for_each(|client| client.join().unwrap());
        let calls = self.shared.calls.lock();
        std::fs::write(folder.join("history"), calls.iter().map(|call| format!("{call:?}\n")).collect::<String>())
            .unwrap();
        Verdict::of(&calls, &(0..self.shared.last_seen.len()).map(journal).collect::<Vec<_>>())
    }
}

struct Shopper {
    shared: Arc<Shared>,
    node: usize,
    address: SocketAddr,
    writes: bool,
    random: fastrand::Rng,
}

impl Shopper {
    fn run(mut self) {
        while !self.shared.is_over.load(Relaxed) {
            let mut unanswered = VecDeque::new();
            let cause = self.converse(&mut unanswered).map_or_else(|error| error.to_string(), |()| "no reply".into());
            unanswered.into_iter().for_each(|call| self.record(call, Answer::Unknown(cause.clone())));
            std::thread::sleep(RETRY_TIME);
        }
    }

    fn converse(&mut self, unanswered: &mut VecDeque<Call>) -> io::Result<()> {
        let mut client = connect(self.address)?;
        while self.shared.routing == Routing::Role && !client.try_call("ROLE")?.text().starts_with("[master") {
            if self.shared.is_over.load(Relaxed) {
                return Ok(());
            }
            std::thread::sleep(RETRY_TIME);
        }
        while !self.shared.is_over.load(Relaxed) && unanswered.len() < MAX_UNANSWERED {
            let call = self.choose();
            self.send(&mut client, &*unanswered.push_back_mut(call))?;
            while !unanswered.is_empty() && !client.is_silent_for(IMPATIENCE) {
                let answer = answer_in(&client.try_read()?.value);
                self.record(unanswered.pop_front().unwrap(), answer);
            }
            std::thread::sleep(Duration::from_millis(self.random.u64(..THINKING_MILLIS)));
        }
        Ok(())
    }

    fn choose(&mut self) -> Call {
        let (id, object) =
            (self.shared.next_id.fetch_add(1, Relaxed), self.random.usize(..self.shared.last_seen.len()));
        let action = match (object % 2, self.random.u8(..8)) {
            _ if !self.writes => Action::Look,
            (_, 0) => Action::Look,
            (0, 1..4) => Action::Release(self.shared.last_seen[object].load(Relaxed).max(1)),
            (0, _) => Action::Acquire(id),
            (_, 1..3) => Action::Restock(self.random.i64(1..6)),
            _ => Action::Sell(self.random.i64(1..3)),
        };
        let (sent, answer) = (self.shared.start.elapsed(), Answer::Unknown(String::new()));
        Call { id, node: self.node, object, action, sent, ended: sent, answer }
    }

    fn send(&mut self, client: &mut Client, &Call { id, object, action, .. }: &Call) -> io::Result<()> {
        let [state, journal] = keys(object);
        let call = |function, argument| format!("FCALL {function} 2 {state} {journal} {id} {argument}\r\n");
        let request = match action {
            Action::Look if self.random.bool() => format!("HMGET {state} version value\r\n"),
            Action::Look => format!("FCALL_RO look 1 {state}\r\n"),
            Action::Acquire(owner) => call("acquire", owner),
            Action::Release(owner) => call("release", owner),
            Action::Sell(count) => call("sell", count),
            Action::Restock(count) => call("restock", count),
        };
        client.stream.get_mut().write_all(request.as_bytes())
    }

    fn record(&self, call: Call, answer: Answer) {
        if let Answer::Found(found) = answer {
            self.shared.last_seen[call.object].store(call.action.applied_to(found).unwrap_or(found).value, Relaxed);
        }
        let mut calls = self.shared.calls.lock();
        calls.push(Call { ended: self.shared.start.elapsed(), answer, ..call });
    }
}

fn answer_in(reply: &Value) -> Answer {
    let number = |value: &Value| if *value == Value::Nil { 0 } else { value.int() };
    let Value::Error(error) = reply else {
        return Answer::Found(ObjectState { version: number(&reply.items()[0]), value: number(&reply.items()[1]) });
    };
    let code = error.split(' ').next().unwrap();
    assert!(!["ASK", "TRYAGAIN"].contains(&code), "a client saw half a move: {error}");
    if REFUSALS.contains(&code) { Answer::Refused(error.clone()) } else { Answer::Unknown(error.clone()) }
}
