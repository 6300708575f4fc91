//! One client: read, run a batch, wait for the log, write.
//!
//! A client that does not read its replies has no more commands run. Its input is still read, up to the query limit,
//! because drivers write a whole pipeline before they read.

mod arrival;
mod batch;
mod input;
mod peer;
mod placement;
mod spare;
mod transfer;
mod waiting;

use std::any::Any;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::Sleep;
use tracing::warn;

use self::input::Input;
pub use self::peer::{Addresses, Answer, Peer};
use super::Server;
use super::commit::Unsettled;
use super::workers::go_to_the_back;
use crate::config::{AppendFsync, Config};
use crate::engine::{Session, Signals};
use crate::protocol::{Error, Reply, RespReply};

/// With this much output unsent, no further command runs.
const MAX_UNSENT: usize = 1 << 20;
/// This much output is sent while it is still in the processor's cache, without waiting for other connections.
const URGENT_OUTPUT: usize = 32 * 1024;
/// With less input than this, the other ready connections read theirs before it runs.
const SHORT_INPUT: usize = 512;
/// The query limit until a client has logged in.
const MAX_INPUT_BEFORE_LOGIN: usize = 1 << 20;

const PROTECTED: &str = "-DENIED The server is in protected mode: the default user has no password, so only clients on \
    the same machine are accepted. Set a password with requirepass, or set protected-mode to no if the network is \
    trusted.\r\n";

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin + Any {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + Any> Socket for S {}

struct Connection {
    server: Arc<Server>,
    worker: usize,
    /// Whether connections were being spread over the workers when this one was placed.
    is_spread: bool,
    socket: Option<Box<dyn Socket>>,
    session: Session,
    peer: Peer,
    config: Arc<Config>,
    config_changes: watch::Receiver<Arc<Config>>,
    input: Input,
    input_ended: bool,
    closing: bool,
    waiting: Option<crate::engine::Waiting>,
    output: RespReply,
    /// How much of the output is on its way, and how much more the log has cleared for sending.
    sent: usize,
    settled: usize,
    /// The most output that there has been since the buffers were last trimmed.
    peak_output: usize,
    unsettled: Unsettled,
    /// It went ahead of the other connections, or has more to read at once. They run before it reads again.
    owes_yield: bool,
    over_soft_limit_since: Option<std::time::Instant>,
    block_timer: Option<Pin<Box<Sleep>>>,
    trim_timer: Option<Pin<Box<Sleep>>>,
}

/// Why a connection stopped waiting.
enum Event {
    /// There is input to run or mail to send.
    Work,
    /// There was work left over, which other connections should get in ahead of.
    Backlog,
    /// A blocking command has timed out or been called off.
    GaveUp(Signals),
    Ended,
}

pub async fn serve(
    server: Arc<Server>,
    worker: usize,
    mut socket: Box<dyn Socket>,
    addresses: Addresses,
) -> io::Result<()> {
    let mut config_changes = server.engine.config_changes();
    let config = config_changes.borrow_and_update().clone();
    if config.protected_mode && !addresses.is_local() && server.engine.users.default_user().rules().needs_no_password()
    {
        socket.write_all(PROTECTED.as_bytes()).await?;
        return socket.shutdown().await;
    }
    let Some(client) = server.engine.clients.admit(config.maxclients) else {
        socket.write_all(b"-ERR max number of clients reached\r\n").await?;
        return socket.shutdown().await;
    };
    addresses.describe(&config, &mut client.details.lock());
    let connection = Connection {
        is_spread: server.engine.reads_may_share(),
        peer: Peer::new(server.clone(), addresses),
        session: Session::new(client, addresses.is_local(), &server.engine),
        socket: Some(socket),
        input: Input::default(),
        input_ended: false,
        closing: false,
        waiting: None,
        output: RespReply::default(),
        sent: 0,
        settled: 0,
        peak_output: 0,
        unsettled: Unsettled::default(),
        owes_yield: false,
        over_soft_limit_since: None,
        block_timer: None,
        trim_timer: None,
        server,
        worker,
        config,
        config_changes,
    };
    Box::new(connection).run().await
}

impl Connection {
    async fn run(mut self: Box<Self>) -> io::Result<()> {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        self.session.client.attach(&waker);
        let order = arrival::InOrder::new(waker);
        loop {
            match poll_fn(|cx| order.poll(cx, |cx| self.poll_event(cx))).await? {
                // Short requests then run one after another, with the caches undisturbed by the kernel's work.
                Event::Work if (1..SHORT_INPUT).contains(&self.input.unparsed().len()) => go_to_the_back().await,
                Event::Work => {}
                Event::Backlog => tokio::task::yield_now().await,
                Event::GaveUp(signals) => Box::pin(self.give_up_waiting(signals)).await,
                Event::Ended => break,
            }
            let (had_answer, run_before) = (self.settled < self.output.bytes.len(), self.input.run_count());
            if self.can_run() {
                self.run_batch().await;
                self.start_block_timer();
            }
            if !self.is_backed_up() {
                self.session.client.collect_mail(&mut self.output.bytes);
            }
            self.check_limits()?;
            if self.settled < self.output.bytes.len() || self.unsettled.wrote {
                self.unsettled.is_urgent =
                    self.output.bytes.len() - self.settled >= URGENT_OUTPUT || self.server.has_full_round();
                self.owes_yield |= self.unsettled.is_urgent;
                let syncs_always = self.config.appendfsync == AppendFsync::Always && self.config.appendonly;
                if let Err(error) = self.server.settle_writes(std::mem::take(&mut self.unsettled), syncs_always).await {
                    self.retract(&error, u64::from(had_answer) + self.input.run_count().saturating_sub(run_before));
                }
                self.settled = self.output.bytes.len();
                self.peak_output = self.peak_output.max(self.settled);
            }
            if self.is_misplaced() {
                return self.move_to_worker();
            }
        }
        self.run_successor().await;
        Ok(())
    }

    /// Replaces the answers to `requests` whose writes the disk has failed. One error can stand for only one reply.
    #[cold]
    fn retract(&mut self, error: &Error, requests: u64) {
        if self.settled < self.output.bytes.len() {
            self.output.bytes.truncate(self.settled);
            self.output.error(&Error::new(format!("{error}. This write may or may not last")));
            self.closing |= requests != 1 || self.session.is_subscribed();
        }
    }

    async fn run_successor(&mut self) {
        let (Some(successor), Some(socket)) = (self.peer.successor.take(), self.socket.take()) else { return };
        let client = &self.session.client;
        let mut successor = pin!(successor(socket, self.input.remainder()));
        poll_fn(
            |cx| if client.signals().contains(Signals::KILL) { Poll::Ready(()) } else { successor.as_mut().poll(cx) },
        )
        .await;
    }

    #[inline]
    fn config(&mut self) -> &Config {
        if self.config_changes.has_changed().unwrap_or(false) {
            self.config = self.config_changes.borrow_and_update().clone();
        }
        &self.config
    }

    #[inline]
    fn is_backed_up(&self) -> bool {
        self.output.bytes.len() - self.sent >= MAX_UNSENT
    }

    #[inline]
    fn is_waiting(&self) -> bool {
        self.waiting.is_some() || self.peer.suspended.is_some()
    }

    #[inline]
    fn can_run(&self) -> bool {
        self.input.has_work() && !self.is_backed_up() && !self.is_waiting() && !self.closing
    }

    #[inline]
    fn check_limits(&mut self) -> io::Result<()> {
        let held = self.input.unparsed().len() + self.session.multi.held_bytes();
        let id = self.session.client.id;
        if held > self.config().client_query_buffer_limit || self.session.needs_login && held > MAX_INPUT_BEFORE_LOGIN {
            warn!("Closing client {id}: its {held} bytes of waiting input exceed client-query-buffer-limit");
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let (unsent, limit) = (self.output.bytes.len() - self.sent, &self.config.client_output_buffer_limit.normal);
        let traffic = &self.session.client.traffic;
        traffic.unread.set(held as u64);
        traffic.buffers.set((self.input.capacity() + self.output.bytes.capacity()) as u64);
        if limit.is_exceeded(unsent, &mut self.over_soft_limit_since) && !self.session.is_subscribed() {
            warn!("Closing client {id}: its {unsent} bytes of unread replies exceed client-output-buffer-limit");
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        Ok(())
    }

    #[inline]
    fn poll_event(&mut self, cx: &mut Context) -> Poll<io::Result<Event>> {
        let signals = self.session.client.signals();
        if signals.contains(Signals::KILL) {
            return Poll::Ready(Ok(Event::Ended));
        }
        let all_sent = self.poll_send(cx)?.is_ready();
        if self.closing {
            return if all_sent { Poll::Ready(Ok(Event::Ended)) } else { self.poll_discard_input(cx) };
        }
        if self.is_waiting()
            && let Poll::Ready(event) = self.poll_answer(cx, signals)
        {
            return Poll::Ready(Ok(event));
        }
        if std::mem::take(&mut self.owes_yield) || self.can_run() {
            return Poll::Ready(Ok(Event::Backlog));
        }
        if signals.contains(Signals::MAIL) && !self.is_backed_up() || self.poll_receive(cx)?.is_ready() {
            return Poll::Ready(Ok(Event::Work));
        }
        if self.input_ended && (all_sent || self.is_waiting()) {
            return Poll::Ready(Ok(Event::Ended));
        }
        self.poll_trim(cx);
        Poll::Pending
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let engine = &self.server.engine;
        if let Some(waiting) = self.waiting.take() {
            waiting.abandon(engine);
        }
        self.session.leave(engine);
        engine.clients.remove(self.session.client.id);
    }
}
