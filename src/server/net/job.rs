//! The part of a connection that travels to the executor and back: its requests, its session and their replies.

use std::sync::atomic::Ordering;

use smallvec::SmallVec;
use tracing::warn;

use super::executor::{Attendant, Executor};
use super::input::Input;
use super::waiting::Wait;
use super::{Answer, Peer};
use crate::commands::Flags;
use crate::config::Config;
use crate::engine::{
    CountedAs, Engine, Next, Replies, Session, Signals, SlotUse, Transaction, Turn, prefetch, prefetch_by_slot,
};
use crate::memory;
use crate::persistence::Unsettled;
use crate::protocol::{Reply, RespReply};
use crate::server::Server;

/// Requests whose keys are prefetched together.
pub const WINDOW: usize = 32;
/// A short `MGET` or `EXEC` can ask for more than the machine holds.
const MAX_REPLY: usize = 2 << 30;

pub struct Job {
    pub home: Home,
    pub session: Session,
    pub peer: Peer,
    pub input: Input,
    /// What has not yet been released for sending, how many requests that answers, and what it has to wait for.
    pub replies: RespReply,
    pub answered: usize,
    pub unsettled: Unsettled,
    /// The bytes of earlier replies that the client had yet to read when the job left.
    pub unsent: usize,
    /// When it ran, in milliseconds since the Unix epoch, until `CLIENT LIST` shows that.
    pub ran_at: Option<u64>,
    /// Its requests were left over from its last run.
    pub is_resumed: bool,
    /// Its latest replies were large.
    pub wants_large_buffer: bool,
    pub wait: Option<Wait>,
    pub is_closing: bool,
}

/// Where its connection is.
#[derive(Clone, Copy, Default)]
pub struct Home {
    pub thread: usize,
    pub key: usize,
}

pub enum Progress {
    /// It has something to send or to wait for. The lock had then been held for so long.
    Ran { turn_nanos: u64 },
    /// Its next request needs another kind of turn.
    Unsuited,
}

/// How much may be unsent before a reply is given up, half built.
#[inline]
fn reply_limit(config: &Config, session: &Session) -> usize {
    match config.client_output_buffer_limit.normal.hard {
        // A subscriber's output is mostly messages, which have a limit of their own.
        hard if hard != 0 && !session.is_subscribed() => hard,
        _ => MAX_REPLY.max(config.proto_max_bulk_len.saturating_mul(2)),
    }
}

impl Job {
    pub fn new(session: Session, peer: Peer) -> Self {
        Self {
            home: Home::default(),
            session,
            peer,
            input: Input::default(),
            replies: RespReply::borrowing(),
            answered: 0,
            unsettled: Unsettled::default(),
            unsent: 0,
            ran_at: None,
            is_resumed: false,
            wants_large_buffer: false,
            wait: None,
            is_closing: false,
        }
    }

    /// Whether its next request can run beside other readers.
    pub fn can_share(&self, engine: &Engine) -> bool {
        let entry = self.input.requests().first().and_then(|request| request.entry(&engine.table));
        entry.is_none_or(|entry| self.session.can_share(entry))
    }

    /// A blocking command is given up with its client. Any other wait, as for `SAVE` or a pause, is seen through.
    #[cold]
    pub fn ends_at_hang_up(&self, is_all_sent: bool) -> bool {
        let latest = || self.peer.server.engine.table.named(self.session.latest_command?.as_bytes());
        match self.wait {
            None => is_all_sent,
            Some(Wait::Answer(_)) => latest().is_none_or(|entry| entry.spec.flags.contains(Flags::BLOCKING)),
            Some(_) => true,
        }
    }

    /// Starts loading what another core has just written: first the job itself, and then what it points to.
    #[inline]
    pub fn prefetch(&self) {
        let start = std::ptr::from_ref(self).addr();
        memory::prefetch_range(start..start + size_of::<Self>());
    }

    #[inline]
    pub fn prefetch_buffers(&self) {
        self.input.prefetch();
        self.session.client.prefetch();
        memory::prefetch(self.replies.bytes.as_ptr().addr());
    }

    /// Runs requests until they are used up, one has to wait, or it has taken `nanos` or made `output` bytes.
    #[inline]
    pub fn run(
        &mut self,
        server: &Server,
        turn: &mut Turn,
        executor: &mut Option<Executor>,
        nanos: u64,
        output: usize,
    ) -> Progress {
        let engine = &server.engine;
        let coordinated = server.replication.failover.as_ref().map(|failover| (failover, self.proof_ahead(engine)));
        let Self { session, peer, input, replies, .. } = self;
        let edition = engine.editions.latest();
        // On a disk that is too full for these requests, this makes the gate refuse their writes.
        let _ = engine.outbox.check_room(input.waiting_len() + session.multi.held_bytes());
        if self.wants_large_buffer && replies.bytes.capacity() == 0 {
            replies.bytes = server.net.spare_buffers.take();
        }
        let mut attendant = Attendant { peer, executor };
        let mut tx = turn.transaction(session, Some(&mut attendant));
        replies.limit = reply_limit(tx.config(), tx.session).saturating_sub(self.unsent);

        let budget = Budget { until_nanos: tx.turn_nanos() + nanos, output };
        let (waiting_before, mut stop) = (input.requests().len(), None);
        while stop.is_none() && !input.requests().is_empty() {
            stop = run_window(&mut tx, input, replies, budget);
        }
        let done = waiting_before - input.requests().len();
        tx.session.commands += done as u64;
        // Others can see at once that it waits. Otherwise its I/O worker does this, before the client hears anything.
        match stop {
            Some(Halt::For(_)) => tx.publish_activity(),
            _ => self.ran_at = Some(tx.moment().now),
        }
        let (turn_nanos, wrote) = (tx.turn_nanos(), tx.has_written());

        if replies.size() >= std::mem::replace(&mut replies.limit, usize::MAX) {
            warn!("Closing client {}: its replies exceed client-output-buffer-limit", session.client.id);
            server.engine.clients.totals.output_overflows.fetch_add(1, Ordering::Relaxed);
            session.client.signal(Signals::KILL);
        }
        // At once, since a long script later in this turn must not keep these replies waiting.
        if wrote {
            turn.publish();
            peer.write_offset = engine.outbox.offset();
            self.unsettled.wrote = true;
            if engine.editions.latest() != edition {
                self.unsettled.edition = engine.editions.latest();
            }
        }
        if let Some((failover, ahead)) = coordinated {
            self.note_proof(failover, ahead, wrote);
        }
        (self.unsettled.position, self.answered) = (engine.outbox.position(), self.answered + done);
        match stop {
            Some(Halt::Unsuited) => return Progress::Unsuited,
            Some(Halt::For(next)) => self.follow(next, engine),
            Some(Halt::Enough) | None => {}
        }
        Progress::Ran { turn_nanos }
    }

    fn follow(&mut self, next: Next, engine: &Engine) {
        self.wait = match next {
            Next::Proceed => None,
            Next::Close => {
                self.session.client.signal(Signals::LEAVING);
                return self.is_closing = true;
            }
            Next::Block(waiting) => return self.wait = Some(Wait::Key(*waiting, None)),
            Next::Suspend => self.peer.suspended.take().map(Wait::Answer),
            Next::Retry(flags) => Some(retry_after(engine.until_released(flags))),
            Next::AwaitSlot => Some(retry_after(engine.until_slots_change())),
        };
        self.session.client.membership.set(CountedAs::Suspended, self.wait.is_some());
    }
}

fn retry_after(released: impl Future<Output = ()> + Send + 'static) -> Wait {
    Wait::Answer(Box::pin(async {
        released.await;
        Box::new(|_: &mut dyn Reply| Ok(())) as Answer
    }))
}

impl Drop for Job {
    fn drop(&mut self) {
        let engine = &self.peer.server.engine;
        if let Some(Wait::Key(waiting, _)) = self.wait.take() {
            waiting.abandon(engine);
        }
        self.session.leave(engine);
        engine.clients.remove(self.session.client.id);
    }
}

#[derive(Clone, Copy)]
struct Budget {
    until_nanos: u64,
    output: usize,
}

enum Halt {
    Enough,
    Unsuited,
    For(Next),
}

#[inline]
fn run_window(tx: &mut Transaction, input: &mut Input, replies: &mut RespReply, budget: Budget) -> Option<Halt> {
    let (table, requests) = (&tx.engine.table, input.requests());
    let requests = &requests[..requests.len().min(WINDOW)];
    let first = requests.first()?.args.start;
    let args: SmallVec<[_; 8 * WINDOW]> = input.args(first..requests.last()?.args.end).collect();
    let calls = requests
        .iter()
        .map(|request| (request.entry(table), &args[request.args.start - first..request.args.end - first]));
    let mut slots = None;
    if tx.config().cluster_enabled {
        let slots = slots.insert([SlotUse::None; WINDOW]);
        // While a script is busy, every command that has keys is refused.
        if let Ok(state) = tx.state() {
            prefetch_by_slot(&state.store, calls.clone(), slots);
        }
    } else if let ([_, _, ..], Ok(state)) = (requests, tx.state()) {
        prefetch(&state.store, calls.clone().filter_map(|(entry, args)| Some((tx.session.db, entry?, args))));
    }
    let (mut done, mut stop) = (0, None);
    for (entry, args) in calls {
        let signals = tx.session.client.signals();
        stop = match entry {
            _ if signals.contains(Signals::KILL) => Some(Halt::For(Next::Close)),
            Some(entry) => (!tx.can_run(entry)).then_some(Halt::Unsuited),
            None => is_http(args[0]).then_some(Halt::For(Next::Close)),
        };
        if stop.is_some() {
            break;
        }
        // Messages that were published earlier come before this reply.
        if signals.contains(Signals::MAIL) {
            tx.session.client.collect_mail(&mut replies.bytes);
        }
        if let Some(slots) = &slots {
            tx.foresee(slots[done]);
        }
        let start = replies.bytes.len();
        let next = tx.execute(entry, args, replies);
        // A command that waits is answered later, and a subscription is confirmed whatever `CLIENT REPLY` says.
        if tx.session.replies != Replies::On && matches!(next, Next::Proceed | Next::Close) {
            let confirms = entry.is_some_and(|entry| entry.spec.flags.contains(Flags::PUBSUB | Flags::SUBSCRIBED));
            let start = if confirms { replies.bytes.len() } else { start };
            tx.session.filter_reply(replies, start);
        }
        done += usize::from(!matches!(next, Next::Retry(_) | Next::AwaitSlot));
        stop = match next {
            Next::Proceed if replies.size() < budget.output && tx.turn_nanos() < budget.until_nanos => continue,
            Next::Proceed => Some(Halt::Enough),
            next => Some(Halt::For(next)),
        };
        break;
    }
    drop(args);
    input.advance(done);
    stop
}

/// A web page can make a browser post to any port, and the lines of its body would run as inline commands.
#[cold]
fn is_http(name: &[u8]) -> bool {
    let is_http = name.eq_ignore_ascii_case(b"POST") || name.eq_ignore_ascii_case(b"Host:");
    if is_http {
        warn!("Closing a connection that sent an HTTP request");
    }
    is_http
}
