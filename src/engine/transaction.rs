//! A session's transactions, each from its start to its commit.

use super::commands::multi;
use super::gate::{Applicant, Gate, READ_ONLY, Refusal, SlotUse};
use super::pubsub::Post;
use super::turn::SharedAccess;
use super::upkeep::eviction;
use super::{Engine, Entry, Exclusive, Replies, Session, State, Stats, Waiting, Worker, blocking, dispatch};
use crate::commands::{Context, Flags};
use crate::config::Config;
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::store::Moment;

/// The layers above the engine, as one connection's commands need them.
pub trait Frontend {
    /// Runs a command that was declared there.
    fn run(&mut self, index: usize, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome;
    /// On a replica, where cluster clients find its primary.
    fn primary_address(&self) -> Option<String>;
    /// Has the whole cluster make the change, and answers the client later.
    fn change_libraries(&mut self, tx: &mut Transaction, change: super::LibraryChange);
    /// A script will keep this thread for a while, so whatever else the thread has to do must go elsewhere.
    fn script_runs_long(&mut self);
}

pub(super) enum Access<'a> {
    Exclusive(&'a mut State),
    /// Beside other readers, on a replica.
    Shared(&'a mut dyn SharedAccess),
    /// While a script is busy.
    None,
}

impl Access<'_> {
    #[inline]
    pub fn state(&self) -> Option<&State> {
        match self {
            Self::Exclusive(state) => Some(state),
            Self::Shared(reader) => Some(reader.state()),
            Self::None => None,
        }
    }
}

/// Where the running command comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Client,
    Exec,
    Script,
    /// A primary's stream, or the log.
    Replay,
}

/// What a connection has to do after a request.
#[derive(Default)]
pub enum Next {
    #[default]
    Proceed,
    /// The request has not run. Try it again once no pause holds back a call with these flags.
    Retry(Flags),
    /// Likewise, once its slot has changed hands or stayed.
    AwaitSlot,
    /// The command waits for a key.
    Block(Box<Waiting>),
    /// A command of the frontend will answer later.
    Suspend,
    /// Close once the replies so far are sent.
    Close,
}

/// Runs one session's transactions, one after another, within a turn.
pub struct Transaction<'a> {
    pub engine: &'a Engine,
    pub session: &'a mut Session,
    pub caller: Caller,
    pub(super) access: Access<'a>,
    /// Memory was over `maxmemory` when the transaction began, and eviction could not help.
    pub(super) over_memory: bool,
    pub(super) worker: &'a mut Worker,
    pub(super) frontend: Option<&'a mut dyn Frontend>,
    stats: &'a Stats,
    next: Next,
}

impl<'a> Transaction<'a> {
    #[inline]
    pub(super) fn new(
        engine: &'a Engine,
        access: Access<'a>,
        worker: &'a mut Worker,
        session: &'a mut Session,
        frontend: Option<&'a mut dyn Frontend>,
    ) -> Self {
        let (stats, caller, next) = (engine.stats_of(worker), Caller::Client, Next::Proceed);
        worker.wrote = false;
        let mut tx = Self { engine, session, caller, access, over_memory: false, worker, frontend, stats, next };
        tx.begin();
        tx
    }

    #[inline]
    pub fn config(&self) -> &Config {
        &self.worker.config
    }

    #[inline]
    pub fn state(&self) -> Result<&State, Error> {
        self.access.state().ok_or_else(|| self.engine.status.busy_error())
    }

    /// Sole access, which a command has unless it is marked `SHARES` or `ALLOW_BUSY`.
    #[inline(always)]
    pub fn exclusive(&mut self) -> Result<Exclusive<'_>, Error> {
        match &mut self.access {
            Access::Exclusive(state) => {
                Ok(Exclusive { engine: self.engine, state, worker: self.worker, caller: self.caller })
            }
            Access::Shared(_) => Err(READ_ONLY),
            Access::None => Err(self.engine.status.busy_error()),
        }
    }

    #[inline]
    pub fn state_mut(&mut self) -> Result<&mut State, Error> {
        Ok(self.exclusive()?.state)
    }

    #[inline(always)]
    pub fn gate(&self) -> Gate<'_> {
        let (state, frontend) = (self.access.state(), self.frontend.as_deref());
        Gate { engine: self.engine, worker: self.worker, state, frontend, over_memory: self.over_memory }
    }

    /// This worker's counters.
    #[inline]
    pub fn stats(&self) -> &'a Stats {
        self.stats
    }

    /// Runs commands that neither the counters nor monitors are to see.
    pub(super) fn unobserved<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let index = std::mem::replace(&mut self.worker.index, self.engine.unobserved_index());
        let (notes, stats) = (std::mem::take(&mut self.worker.notes), self.stats);
        self.stats = self.engine.stats_of(self.worker);
        let result = work(self);
        (self.worker.index, self.worker.notes, self.stats) = (index, notes, stats);
        result
    }

    pub(super) fn is_observed(&self) -> bool {
        self.worker.index != self.engine.unobserved_index()
    }

    /// Brings this worker's counters up to date, before they are read or reset within a turn.
    pub fn settle_stats(&self) {
        self.stats.absorb(&self.worker.notes);
    }

    /// Brings the client's line in `CLIENT LIST` up to date.
    #[inline]
    pub fn publish_activity(&self) {
        self.session.publish_activity(self.worker.clock.unix_micros() / 1000);
    }

    #[inline]
    pub fn moment(&self) -> &Moment {
        &self.worker.moment
    }

    /// What a data command would be told.
    pub fn context(&self) -> Context<'_> {
        self.worker.context(self.caller, self.session.db)
    }

    /// The frozen time, in microseconds since the Unix epoch.
    #[inline]
    pub fn unix_micros(&self) -> u64 {
        self.worker.frozen_micros
    }

    /// How long the lock had been held when the latest command ended.
    #[inline]
    pub fn turn_nanos(&self) -> u64 {
        self.worker.clock.elapsed_nanos()
    }

    /// Whether any of its transactions has had effects.
    #[inline]
    pub fn has_written(&self) -> bool {
        self.worker.wrote
    }

    /// Whether this turn's access suits a command. On a replica, a script waits for a turn that it could detach from.
    #[inline]
    pub fn can_run(&self, entry: &Entry) -> bool {
        match self.access {
            Access::Shared(_) => self.session.can_share(entry),
            Access::Exclusive(_) if self.engine.reads_may_share() => {
                !(entry.spec.flags.contains(Flags::RUNS_SCRIPT) || entry.is_exec()) || !self.session.can_share(entry)
            }
            _ => true,
        }
    }

    /// In cluster mode, call it before each [`Transaction::execute`], with the slots of that request.
    #[inline]
    pub fn foresee(&mut self, slots: SlotUse) {
        self.worker.call_slots.set(slots);
        if let (true, Some(state)) = (self.session.is_subscribed(), self.access.state()) {
            self.session.subscriptions.drop_ended(&state.channels, &self.session.client);
        }
    }

    /// Serves one request from a client: a whole transaction, unless it is queued or refused.
    #[inline]
    pub fn execute(&mut self, entry: Option<&'a Entry>, args: Args, reply: &mut dyn Reply) -> Next {
        self.begin();
        let Some(entry) = entry else { return self.reject(None, self.engine.table.unknown(args), reply) };
        self.session.latest_command = Some(entry.spec.name);
        self.session.needs_login = self.session.needs_login && !self.engine.users.is_open();
        self.over_memory = self.config().maxmemory != 0 && !self.make_room(reply);
        match self.gate().admit(Applicant::Client(self.session, reply.protocol()), entry, args) {
            Err(Refusal::Paused(flags)) => return Next::Retry(flags),
            Err(Refusal::Held) => return Next::AwaitSlot,
            Err(Refusal::Error(error)) => return self.reject(Some(entry), error, reply),
            Ok(()) if self.session.multi.is_open() && !entry.spec.flags.contains(Flags::NOT_QUEUED) => {
                multi::queue(self, entry, args, reply);
            }
            Ok(()) => {
                dispatch::run_timed(self, entry, args, reply);
                if let Some(block) = self.worker.notes.block.take()
                    && let Access::Exclusive(state) = &mut self.access
                {
                    let waiting = blocking::start(state, self.session, entry, args, *block, reply.protocol());
                    self.next = Next::Block(Box::new(waiting));
                }
                self.commit();
            }
        }
        std::mem::take(&mut self.next)
    }

    /// Returns false if memory is over `maxmemory` and will stay there.
    #[inline]
    fn make_room(&mut self, reply: &mut dyn Reply) -> bool {
        let has_room = self.exclusive().map_or(true, |mut sole| eviction::make_room(&mut sole));
        // The client hears of the keys that were evicted for its command before it gets the reply.
        if self.session.cache.is_some()
            && self.session.replies == Replies::On
            && let Some(reply) = reply.as_resp()
        {
            self.session.client.collect_mail(&mut reply.bytes);
        }
        has_room
    }

    /// Says what [`Transaction::execute`] is to return.
    pub fn then(&mut self, next: Next) {
        self.next = next;
    }

    /// Answers a command that was not admitted. That dooms an open `MULTI`.
    #[cold]
    fn reject(&mut self, entry: Option<&Entry>, mut error: Error, reply: &mut dyn Reply) -> Next {
        if let (Some(cache), false) = (&mut self.session.cache, self.session.multi.is_open()) {
            cache.start_request(entry);
        }
        if entry.is_none() && super::scripts::end_debugging(self.session, reply) {
            return Next::Close;
        }
        if entry.is_some_and(Entry::is_exec) {
            multi::abandon(self);
            // Cluster clients act on these codes.
            if !matches!(error.code(), b"CROSSSLOT" | b"MOVED" | b"CLUSTERDOWN") {
                let reason = error.text().strip_prefix(b"ERR ").unwrap_or(error.text());
                error = Error::quoting("EXECABORT Transaction discarded because of: ", reason, "");
            }
        }
        self.session.multi.doom();
        self.stats.answer_error(&error, reply);
        Next::Proceed
    }

    #[inline]
    pub(super) fn begin(&mut self) {
        self.worker.freeze(self.caller);
        self.worker.moment.touches = !self.session.no_touch;
    }

    /// See [`Exclusive::commit`]. A reader can have only messages to send.
    #[inline]
    pub fn commit(&mut self) {
        if let Ok(mut sole) = self.exclusive() {
            sole.commit();
        } else if let (true, Some(state)) = (self.worker.messages.any(), self.access.state()) {
            let (channels, position) = (&state.channels, self.engine.outbox.position());
            self.worker.messages.deliver(
                &[],
                &Post { channels, config: &self.worker.config, position },
                &self.engine.relay,
            );
        }
    }

    /// See [`Exclusive::publish_effects`]. A reader has none of its own.
    pub fn publish_effects(&mut self) -> u64 {
        let outbox = &self.engine.outbox;
        self.exclusive().map_or_else(|_| outbox.offset(), |mut sole| sole.publish_effects())
    }
}
