//! Running a connection's requests, many under one holding of the lock.

use std::sync::atomic::Ordering;

use moonwake_resp::Limits;
use smallvec::SmallVec;
use tracing::{debug, warn};

use super::input::Input;
use super::{Answer, Connection, MAX_UNSENT};
use crate::commands::Flags;
use crate::config::Config;
use crate::engine::{Next, Replies, Signals, Transaction, prefetch};
use crate::protocol::{Error, Reply, RespReply};

/// After this long, a deep pipeline lets other clients have the lock.
const TURN_NANOS: u64 = 500_000;
/// Or after this much output, which is then sent while it is still in the processor's cache.
const TURN_OUTPUT: usize = 192 * 1024;
/// A short `MGET` or `EXEC` can ask for more than the machine holds.
const MAX_REPLY: usize = 2 << 30;

/// How much may be unsent before a reply is given up, half built.
#[inline]
fn reply_limit(config: &Config) -> usize {
    match config.client_output_buffer_limit.normal.hard {
        0 => MAX_REPLY.max(config.proto_max_bulk_len.saturating_mul(2)),
        hard => hard,
    }
}

fn limits(config: &Config) -> Limits {
    Limits { max_args: i32::MAX as usize, max_bulk_len: config.proto_max_bulk_len.min(crate::store::MAX_LEN) }
}

impl Connection {
    pub(super) async fn run_batch(&mut self) {
        if !self.has_requests() {
            return;
        }
        let engine = &self.server.engine;
        let reader = engine.reads_may_share().then(|| self.reader_seat()).flatten();
        let mut turn = engine.turn(reader).await;
        let libraries_edition = engine.outbox.libraries_edition();
        // On a disk that is too full for these requests, this makes the gate refuse their writes.
        let _ = engine.outbox.check_room(self.input.waiting_len() + self.session.multi.held_bytes());
        let mut tx = turn.transaction(&mut self.session, Some(&mut self.peer));
        super::spare::lend(&mut self.output.bytes);
        let room = (self.sent + MAX_UNSENT).min(self.output.bytes.len() + TURN_OUTPUT);
        // A subscriber's output is mostly messages, which have a limit of their own.
        let limit = if tx.session.is_subscribed() { MAX_REPLY } else { reply_limit(tx.config()) };
        self.output.limit = self.sent.saturating_add(limit);
        let mut next = Next::Proceed;
        while run_window(&mut tx, &mut self.input, &mut self.output, room, &mut next) {
            match self.input.parse(limits(tx.config()), tx.session.needs_login) {
                Ok(true) => {}
                Ok(false) => break,
                Err(fault) => {
                    refuse(&mut self.output, tx.session, &fault);
                    next = Next::Close;
                    break;
                }
            }
        }
        tx.publish_activity();
        let wrote = tx.has_written();
        if self.output.bytes.len() >= std::mem::replace(&mut self.output.limit, usize::MAX) {
            warn!("Closing client {}: its replies exceed client-output-buffer-limit", self.session.client.id);
            self.session.client.signal(Signals::KILL);
        }
        self.closing |= matches!(next, Next::Close);
        if let Next::Block(waiting) = next {
            self.waiting = Some(*waiting);
        } else if let Next::Retry(flags) = next {
            let released = engine.until_released(flags);
            self.peer.suspended = Some(Box::pin(async {
                released.await;
                Box::new(|_: &mut dyn Reply| Ok(())) as Answer
            }));
        }
        self.session.client.is_suspended.store(self.peer.suspended.is_some(), Ordering::Relaxed);
        drop(turn);
        if wrote {
            self.peer.write_offset = engine.outbox.offset();
            self.unsettled.wrote = true;
            if engine.outbox.libraries_edition() != libraries_edition {
                self.unsettled.libraries = engine.outbox.libraries_edition();
            }
        }
    }

    #[inline]
    fn has_requests(&mut self) -> bool {
        let limits = limits(self.config());
        self.input.parse(limits, self.session.needs_login).unwrap_or_else(|fault| {
            refuse(&mut self.output, &mut self.session, &fault);
            self.closing = true;
            false
        })
    }

    /// This connection's worker, if its next request can run beside other readers.
    fn reader_seat(&self) -> Option<usize> {
        let request = self.input.requests().first()?;
        let name: SmallVec<[&[u8]; 2]> = self.input.args().skip(request.start).take(request.len().min(2)).collect();
        self.server.engine.table.find(&name).is_none_or(|entry| self.session.can_share(entry)).then_some(self.worker)
    }
}

#[cold]
pub(super) fn refuse(output: &mut RespReply, session: &mut crate::engine::Session, fault: &dyn std::fmt::Display) {
    let fault = fault.to_string().replace("invalid", if session.needs_login { "unauthenticated" } else { "invalid" });
    debug!("Closing client {}: {fault}", session.client.id);
    output.error(&Error::new(format!("ERR Protocol error: {fault}")));
}

/// Runs the parsed requests while the output is shorter than `room`. Returns whether the turn may go on.
#[inline]
fn run_window(tx: &mut Transaction, input: &mut Input, output: &mut RespReply, room: usize, next: &mut Next) -> bool {
    let engine = tx.engine;
    let args: Vec<_> = input.args().collect();
    let requests = input.requests().iter().map(|request| &args[request.clone()]);
    let calls: Vec<_> = requests.map(|args| (engine.table.find(args), args)).collect();
    if let Ok(state) = tx.state() {
        prefetch(&state.store, calls.iter().filter_map(|(entry, args)| Some((tx.session.db, (*entry)?, *args))));
    }
    let (mut done, mut goes_on) = (0, true);
    for (entry, args) in &calls {
        match entry {
            Some(entry) => goes_on = tx.can_run(entry),
            None if is_http(args[0]) => *next = Next::Close,
            None => {}
        }
        if !goes_on || matches!(next, Next::Close) {
            goes_on = false;
            break;
        }
        // Messages that were published earlier come before this reply.
        tx.session.client.collect_mail(&mut output.bytes);
        let start = output.bytes.len();
        *next = tx.execute(*entry, args, output);
        // A command that waits is answered later, and a subscription is confirmed whatever `CLIENT REPLY` says.
        if tx.session.replies != Replies::On && matches!(next, Next::Proceed | Next::Close) {
            let confirms = entry.is_some_and(|entry| entry.spec.flags.contains(Flags::PUBSUB | Flags::SUBSCRIBED));
            let start = if confirms { output.bytes.len() } else { start };
            tx.session.filter_reply(&mut output.bytes, start);
        }
        done += usize::from(!matches!(next, Next::Retry(_)));
        goes_on = matches!(next, Next::Proceed) && output.bytes.len() < room && tx.turn_nanos() < TURN_NANOS;
        if !goes_on {
            break;
        }
    }
    drop(calls);
    drop(args);
    input.advance(done);
    tx.session.commands += done as u64;
    goes_on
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
