//! One client, as its I/O worker serves it: release replies, write, read, parse.
//!
//! A client that leaves too much unread has no more commands run. Its input is still read, up to the query limit,
//! because drivers write a whole pipeline before they read. What it sent before hanging up is still run.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use moonwake_resp::Limits;
use tokio::time::{Sleep, sleep};
use tracing::{debug, warn};

use super::input::Input;
use super::job::Home;
use super::output::{LARGE_BUFFER, Outlet, Output};
use super::peer::BoxFuture;
use super::placement::ThreadLayout;
use super::socket::ClientSocket;
use super::{Job, Peer, waiting};
use crate::config::Config;
use crate::engine::upkeep::gauge;
use crate::engine::{Client, Session, Signals};
use crate::persistence::{Proof, Release};
use crate::protocol::{Error, Outcome, Reply};
use crate::server::Server;

/// With this much unread, a client's commands wait.
const MAX_UNSENT: usize = 64 << 20;
/// Or with this much, if it is a subscriber or all clients together have reached their limit.
const FEW_UNSENT: usize = 1 << 20;
/// That limit. With `maxmemory` it is a quarter of that, within this range.
const TOTAL_UNSENT: std::ops::RangeInclusive<usize> = 2 * MAX_UNSENT..=1 << 30;
/// The query limit until a client has logged in.
const MAX_INPUT_BEFORE_LOGIN: usize = 1 << 20;
/// After reading this much that cannot run yet, a connection lets the others be served.
const READ_AT_ONCE: usize = 1 << 20;
/// Buffers larger than this are cut back every so often, so that idle connections stay small.
const KEPT_BYTES: usize = 2 * 1024;
/// The buffer of one large request stays for up to two of these, which is too short to count against `maxmemory`.
const TRIM_PERIOD: Duration = Duration::from_millis(gauge::WINDOW_MILLIS / 3);

pub struct Connection {
    /// `None` while the executor has it.
    job: Option<Box<Job>>,
    wire: Wire,
    /// What the job's replies are waiting for, if that is more than the log's write.
    held: Option<BoxFuture<Outcome>>,
    /// The one that it was placed by.
    pub layout: ThreadLayout,
    over_soft_limit_since: Option<Instant>,
    trim_timer: Option<Pin<Box<Sleep>>>,
}

/// The side of a connection that stays with its I/O worker.
struct Wire {
    server: Arc<Server>,
    client: Arc<Client>,
    socket: Box<dyn ClientSocket>,
    output: Output,
    /// The one that watches its socket.
    thread: usize,
    input_ended: bool,
}

#[derive(Clone, Copy)]
pub struct ConnectionContext<'a> {
    pub server: &'a Arc<Server>,
    pub config: &'a Config,
}

pub enum Errand {
    /// It will be woken.
    Idle,
    /// It has more to do, after the other connections.
    Again,
    Run(Box<Job>),
    End,
}

impl Connection {
    /// `thread` is watching the socket.
    pub fn new(socket: Box<dyn ClientSocket>, thread: usize, session: Session, peer: Peer) -> Self {
        let (server, client) = (peer.server.clone(), session.client.clone());
        Self {
            wire: Wire { server, client, socket, output: Output::default(), thread, input_ended: false },
            job: Some(Box::new(Job::new(session, peer))),
            held: None,
            layout: ThreadLayout::Helpers(0),
            over_soft_limit_since: None,
            trim_timer: None,
        }
    }

    /// Called on the thread that is to serve it from now on.
    pub fn settle_in(&mut self, thread: usize, key: usize, waker: &Waker) {
        if std::mem::replace(&mut self.wire.thread, thread) != thread {
            self.wire.register_here();
        }
        self.job.iter_mut().for_each(|job| job.home = Home { thread, key });
        self.wire.client.attach(waker);
    }

    #[inline]
    pub fn owns(&self, job: &Job) -> bool {
        Arc::ptr_eq(&self.wire.client, &job.session.client)
    }

    #[inline]
    pub fn take_back(&mut self, mut job: Box<Job>) {
        job.ran_at.take().inspect(|at| job.session.publish_activity(*at));
        self.job = Some(job);
    }

    #[inline]
    pub fn session(&self) -> Option<&Session> {
        self.job.as_ref().map(|job| &job.session)
    }

    /// Does all that can be done without the executor.
    #[inline]
    pub fn advance(&mut self, cx: &mut Context, around: ConnectionContext) -> io::Result<Errand> {
        if self.wire.client.signals().contains(Signals::KILL) {
            return Ok(Errand::End);
        }
        let (output, outlet) = self.wire.split();
        output.carry_on(cx, outlet);
        let Some(mut job) = self.job.take() else { return Ok(Errand::Idle) };
        let step = match self.poll_answer(cx, &mut job, around) {
            Poll::Pending => Some(Errand::Idle),
            Poll::Ready(()) => self.find_work(cx, &mut job, around)?,
        };
        let Some(step) = step else { return Ok(Errand::Run(job)) };
        self.poll_trim(cx, &mut job);
        self.job = Some(job);
        Ok(step)
    }

    /// Sends replies, answers and mail once the commit position has passed them.
    #[inline]
    fn poll_answer(&mut self, cx: &mut Context, job: &mut Job, around: ConnectionContext) -> Poll<()> {
        loop {
            if let Some(held) = &mut self.held {
                let outcome = ready!(held.as_mut().poll(cx));
                self.held = None;
                self.wire.send(cx, job, outcome);
            }
            // Mail that is left in the mailbox counts against the limit for subscribers.
            let has_room = self.wire.output.len() < FEW_UNSENT;
            if job.wait.is_some() {
                waiting::poll_with_mail(job, cx, has_room);
            }
            if job.wait.is_none() && has_room && self.wire.client.signals().contains(Signals::MAIL) {
                job.collect_mail();
            }
            if job.replies.bytes.is_empty() && !job.unsettled.wrote {
                (job.answered, job.unsettled.proof) = (0, Proof::None);
                return Poll::Ready(());
            }
            match around.server.release(std::mem::take(&mut job.unsettled), &self.wire.client, around.config) {
                Release::Now(outcome) => {
                    self.wire.send(cx, job, outcome);
                    return Poll::Ready(());
                }
                Release::Later(held) => self.held = Some(held),
            }
        }
    }

    /// Reads until the job has requests that may run. Otherwise it gives the step to take.
    #[inline]
    fn find_work(&mut self, cx: &mut Context, job: &mut Job, around: ConnectionContext) -> io::Result<Option<Errand>> {
        let limits = Limits {
            max_args: i32::MAX as usize,
            max_bulk_len: around.config.proto_max_bulk_len.min(crate::store::MAX_LEN),
        };
        let mut read = 0;
        loop {
            self.check_limits(job, around.config)?;
            if job.is_closing {
                if self.wire.output.is_sent() {
                    return Ok(Some(Errand::End));
                } else if job.peer.successor.is_some() {
                    return Ok(Some(Errand::Idle));
                }
                // The client may still be writing the rest of its pipeline, and will read only afterwards.
                job.input = Input::default();
            } else if job.input.has_work() && job.wait.is_none() && !self.wire.is_backed_up(job, around.config) {
                match job.input.parse(limits, job.session.needs_login, &around.server.engine.table) {
                    Ok(true) => {
                        (job.unsent, job.is_resumed) = (self.wire.output.len(), read == 0);
                        return Ok(None);
                    }
                    Ok(false) => {}
                    Err(fault) => {
                        refuse(job, &fault);
                        return Ok(Some(Errand::Again));
                    }
                }
            }
            if read >= READ_AT_ONCE {
                return Ok(Some(Errand::Again));
            }
            match self.wire.poll_receive(cx, &mut job.input) {
                Poll::Ready(len) => read += len,
                Poll::Pending if self.wire.input_ended && job.ends_at_hang_up(self.wire.output.is_sent()) => {
                    return Ok(Some(Errand::End));
                }
                Poll::Pending => return Ok(Some(Errand::Idle)),
            }
        }
    }

    #[inline]
    fn check_limits(&mut self, job: &Job, config: &Config) -> io::Result<()> {
        let (Client { id, traffic, .. }, session) = (&*self.wire.client, &job.session);
        let held = job.input.waiting_len() + session.multi.held_bytes();
        if held > config.client_query_buffer_limit || session.needs_login && held > MAX_INPUT_BEFORE_LOGIN {
            warn!("Closing client {id}: its {held} bytes of waiting input exceed client-query-buffer-limit");
            self.wire.server.engine.clients.totals.input_overflows.fetch_add(1, Relaxed);
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let (unsent, limit) = (self.wire.output.len(), &config.client_output_buffer_limit.normal);
        traffic.unread.set(held as u64);
        self.wire.server.engine.clients.note_growth(self.wire.count_buffers(job), config);
        if limit.is_exceeded(unsent, &mut self.over_soft_limit_since) && !session.is_subscribed() {
            warn!("Closing client {id}: its {unsent} bytes of unread replies exceed client-output-buffer-limit");
            self.wire.server.engine.clients.totals.output_overflows.fetch_add(1, Relaxed);
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        Ok(())
    }

    #[inline]
    fn poll_trim(&mut self, cx: &mut Context, job: &mut Job) {
        while job.input.capacity().max(job.replies.bytes.capacity()) > KEPT_BYTES
            && self.trim_timer.get_or_insert_with(|| Box::pin(sleep(TRIM_PERIOD))).as_mut().poll(cx).is_ready()
        {
            self.trim_timer = None;
            job.input.trim();
            job.replies.bytes.shrink_to_fit();
            self.wire.count_buffers(job);
        }
    }

    /// Drops it, unless a command has named a successor for its socket.
    pub fn close(self) {
        let Self { job, mut wire, .. } = self;
        wire.output.give_up(&wire.client.traffic, &wire.server.engine.clients.unsent_bytes);
        let Some((successor, job)) = job.and_then(|mut job| Some((job.peer.successor.take()?, job))) else { return };
        let aside = || wire.server.workers.get(wire.server.net.placement.aside()).clone();
        job.peer.successor_runtime.clone().unwrap_or_else(aside).spawn(async move {
            wire.register_here();
            let (client, mut successor) = (wire.client, pin!(successor(wire.socket, job.input.remainder())));
            poll_fn(|cx| {
                client.attach(cx.waker());
                if client.signals().contains(Signals::KILL) { Poll::Ready(()) } else { successor.as_mut().poll(cx) }
            })
            .await;
            // The client stays listed until now.
            drop(job);
        });
    }
}

impl Wire {
    #[inline]
    fn split(&mut self) -> (&mut Output, Outlet<'_>) {
        let (traffic, total_unsent) = (&self.client.traffic, &self.server.engine.clients.unsent_bytes);
        let flow = &self.server.net.flows[self.thread];
        (&mut self.output, Outlet { socket: &mut *self.socket, traffic, flow, total_unsent })
    }

    /// Returns how much they have grown.
    #[inline]
    fn count_buffers(&self, job: &Job) -> usize {
        let (counter, queued) = (&self.client.traffic.buffers, job.session.multi.held_bytes());
        let (before, now) =
            (counter.get(), job.input.capacity() + queued + job.replies.bytes.capacity() + self.output.len());
        counter.set(now as u64);
        now.saturating_sub(before as usize)
    }

    fn register_here(&mut self) {
        if let Ok(descriptor) = self.socket.register_here() {
            self.client.details.lock().descriptor = descriptor;
        }
    }

    /// Sends the job's replies, or the reason why their writes are in doubt.
    #[inline]
    fn send(&mut self, cx: &mut Context, job: &mut Job, outcome: Outcome) {
        let answered = std::mem::take(&mut job.answered);
        if let (Err(error), false) = (outcome, job.replies.bytes.is_empty()) {
            job.replies.truncate(0);
            let (is_read, is_unconfirmed) = (error.code() == b"MASTERDOWN", error.code() == b"UNCONFIRMED");
            job.replies.error(&if is_read {
                error
            } else {
                Error::new(format!("{error}. This write may or may not last"))
            });
            // One error can stand for only one reply, and a client should look for its primary anew.
            job.is_closing |= answered != 1 || job.session.is_subscribed() || is_read || is_unconfirmed;
        }
        job.wants_large_buffer = job.replies.bytes.len() >= LARGE_BUFFER;
        let (output, outlet) = self.split();
        output.send(cx, outlet, &mut job.replies);
        if job.replies.bytes.capacity() >= LARGE_BUFFER {
            self.server.net.spare_buffers.offer(std::mem::take(&mut job.replies.bytes));
        }
    }

    #[inline]
    fn is_backed_up(&self, job: &Job, config: &Config) -> bool {
        let total_limit = || match config.maxmemory {
            0 => *TOTAL_UNSENT.end(),
            maxmemory => (maxmemory / 4).clamp(*TOTAL_UNSENT.start(), *TOTAL_UNSENT.end()),
        };
        self.output.len() >= FEW_UNSENT
            && (self.output.len() >= MAX_UNSENT
                || job.session.is_subscribed()
                || job.session.is_monitor
                || self.server.engine.clients.unsent_bytes.load(Relaxed) >= total_limit())
    }

    /// Ready when bytes have arrived, and once at their end.
    #[inline]
    fn poll_receive(&mut self, cx: &mut Context, input: &mut Input) -> Poll<usize> {
        if self.input_ended {
            return Poll::Pending;
        }
        let socket = Pin::new(&mut *self.socket);
        let read = ready!(input.fill(|buffer| tokio_util::io::poll_read_buf(socket, cx, buffer)));
        let read = read.unwrap_or_else(|_| {
            self.output.give_up(&self.client.traffic, &self.server.engine.clients.unsent_bytes);
            0
        });
        let flow = &self.server.net.flows[self.thread];
        self.client.traffic.received.add(read as u64);
        flow.received.add(read as u64);
        flow.reads.add(1);
        self.input_ended = read == 0;
        Poll::Ready(read)
    }
}

#[cold]
fn refuse(job: &mut Job, fault: &dyn std::fmt::Display) {
    let fault = fault.to_string();
    let fault = if job.session.needs_login { fault.replace("invalid", "unauthenticated") } else { fault };
    debug!("Closing client {}: {fault}", job.session.client.id);
    let error = Error::new(format!("ERR Protocol error: {fault}"));
    job.peer.server.engine.count_error(&error);
    job.replies.error(&error);
    job.is_closing = true;
}
