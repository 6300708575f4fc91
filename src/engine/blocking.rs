//! Clients that wait for a key, served in order of arrival.
//!
//! A waiting command runs again right after the transaction that wrote its key, before anybody else can take the data.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use hashbrown::HashMap;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::clients::Leftover;
use super::gate::{Applicant, Gate};
use super::invalidation::{self, Author};
use super::table::Run;
use super::{Caller, Client, Engine, Entry, Exclusive, Session, State};
use crate::acl::User;
use crate::commands::{Flags, KeyWait};
use crate::protocol::{Args, Error, Protocol, RespReply};
use crate::store::{Interests, KeyName, Kind};

const RETRIED_AT_ONCE: usize = 256;

/// The connection's end of a blocked command.
pub struct Waiting {
    /// In milliseconds since the Unix epoch.
    pub deadline: Option<u64>,
    /// The encoded reply.
    pub answer: oneshot::Receiver<Vec<u8>>,
    ticket: u64,
}

impl Waiting {
    /// Gives up, unless the command has been served already: then this is its reply.
    pub async fn cancel(mut self, engine: &Engine) -> Option<Vec<u8>> {
        let mut turn = engine.exclusive().await;
        let State { blocked, store, .. } = turn.state_mut();
        blocked.stop_waiting(self.ticket, store.interests_mut());
        self.answer.try_recv().ok()
    }

    /// For a connection that has closed.
    pub fn abandon(self, engine: &Engine) {
        engine.leftovers.add([Leftover::Waiter(self.ticket)].into_iter());
    }
}

struct Waiter {
    entry: usize,
    client: Arc<Client>,
    user: Arc<User>,
    author: Author,
    db: usize,
    args: Vec<Vec<u8>>,
    keys: Vec<KeyName>,
    kind: Kind,
    wakes_on_loss: bool,
    has_deadline: bool,
    retry_at: Option<u64>,
    protocol: Protocol,
    answer: oneshot::Sender<Vec<u8>>,
}

#[derive(Default)]
pub struct Blocked {
    /// By ticket. Tickets rise in order of arrival.
    waiters: HashMap<u64, Waiter>,
    queues: HashMap<KeyName, BTreeSet<u64>>,
    latest_ticket: u64,
    /// When to try waiters again unasked. One that has left stays here until its time.
    alarms: BTreeSet<(u64, u64)>,
    /// How many waiters care about a key that is gone.
    waking_on_loss: usize,
    with_deadline: usize,
}

impl Blocked {
    pub fn client_count(&self) -> usize {
        self.waiters.len()
    }

    pub fn timed_client_count(&self) -> usize {
        self.with_deadline
    }

    pub fn key_count(&self) -> usize {
        self.queues.len()
    }

    /// The keys whose deletion would wake somebody.
    pub fn keys_waking_on_loss(&self) -> usize {
        self.queues.values().filter(|queue| queue.iter().any(|ticket| self.waiters[ticket].wakes_on_loss)).count()
    }

    fn wait(&mut self, ticket: u64, waiter: Waiter) {
        self.alarms.extend(waiter.retry_at.map(|at| (at, ticket)));
        self.waiters.insert(ticket, waiter);
    }

    fn next_in_line(&self, name: &KeyName, after: u64) -> Option<u64> {
        self.queues.get(name)?.range((Bound::Excluded(after), Bound::Unbounded)).next().copied()
    }

    pub(super) fn stop_waiting(&mut self, ticket: u64, interests: &mut Interests) {
        if let Some(waiter) = self.waiters.remove(&ticket) {
            self.leave_queues(ticket, &waiter, interests);
        }
    }

    fn leave_queues(&mut self, ticket: u64, waiter: &Waiter, interests: &mut Interests) {
        self.waking_on_loss -= usize::from(waiter.wakes_on_loss);
        self.with_deadline -= usize::from(waiter.has_deadline);
        for name in &waiter.keys {
            interests.release(name);
            if self.queues.get_mut(name).is_some_and(|queue| queue.remove(&ticket) && queue.is_empty()) {
                self.queues.remove(name);
            }
        }
    }

    fn answer(&mut self, ticket: u64, waiter: Waiter, reply: RespReply, interests: &mut Interests) {
        self.leave_queues(ticket, &waiter, interests);
        // A connection that has just closed loses the reply, as it would one in its socket.
        let _ = waiter.answer.send(reply.bytes);
    }
}

/// Puts a command in line for its keys.
pub(super) fn start(
    State { blocked, store, .. }: &mut State,
    session: &Session,
    entry: &Entry,
    args: Args,
    block: KeyWait,
    protocol: Protocol,
) -> Waiting {
    let (db, client, user) = (session.db, session.client.clone(), session.user.clone());
    blocked.latest_ticket += 1;
    let ticket = blocked.latest_ticket;
    let keys: Vec<_> = args[block.keys].iter().map(|key| KeyName { db, key: (*key).into() }).collect();
    for name in &keys {
        store.interests_mut().hold(name);
        blocked.queues.entry(name.clone()).or_default().insert(ticket);
    }
    let KeyWait { kind, wakes_on_loss, deadline, retry_at, retry_with, .. } = block;
    let mut args = retry_with.unwrap_or_else(|| args.iter().map(|arg| arg.to_vec()).collect());
    if entry.is_renamed {
        args[0] = entry.declared_word().into();
    }
    let (sender, answer) = oneshot::channel();
    client.is_blocked.store(true, std::sync::atomic::Ordering::Relaxed);
    let author = session.cache.as_ref().map(|cache| cache.author(&client)).unwrap_or_default();
    let waiter = Waiter {
        entry: entry.id,
        client,
        user,
        author,
        db,
        args,
        keys,
        kind,
        wakes_on_loss,
        has_deadline: deadline.is_some(),
        retry_at,
        protocol,
        answer: sender,
    };
    blocked.waking_on_loss += usize::from(wakes_on_loss);
    blocked.with_deadline += usize::from(deadline.is_some());
    blocked.wait(ticket, waiter);
    Waiting { deadline, answer, ticket }
}

/// Ends every blocked write with an error, for a primary that becomes a replica.
pub fn unblock_writers(sole: &mut Exclusive, error: &Error) {
    let entries = sole.engine.table.entries();
    let writers =
        sole.state.blocked.waiters.iter().filter(|(_, it)| entries[it.entry].spec.flags.contains(Flags::WRITE));
    let refusals = writers.map(|(ticket, _)| (*ticket, error.clone())).collect();
    refuse(sole, refusals);
}

/// Ends the blocked commands for which `refusal`, given their client and first key, has an error.
pub(super) fn redirect(sole: &mut Exclusive, refusal: impl Fn(&State, &Client, &[u8]) -> Option<Error>) {
    let state = &*sole.state;
    let refusal = |(ticket, it): (&u64, &Waiter)| Some((*ticket, refusal(state, &it.client, &it.keys.first()?.key)?));
    let refusals = state.blocked.waiters.iter().filter_map(refusal).collect();
    refuse(sole, refusals);
}

fn refuse(sole: &mut Exclusive, refusals: Vec<(u64, Error)>) {
    let (stats, State { blocked, store, .. }) = (sole.engine.stats_of(sole.worker), &mut *sole.state);
    for (ticket, error) in refusals {
        let Some(waiter) = blocked.waiters.remove(&ticket) else { continue };
        let mut reply = RespReply::new(waiter.protocol);
        stats.answer_error(&error, &mut reply);
        blocked.answer(ticket, waiter, reply, store.interests_mut());
    }
}

/// Commits the written keys for watchers, and serves whoever waits for them or for what those then write.
pub(super) fn serve(sole: &mut Exclusive) {
    let mut ready = VecDeque::new();
    loop {
        ready.extend(sole.state.store.interests_mut().commit());
        let Some(name) = ready.pop_front() else { return };
        let mut ticket = 0;
        while let Some(next) = sole.state.blocked.next_in_line(&name, ticket) {
            ticket = next;
            if retry(sole, ticket, &name).is_none() {
                break;
            }
        }
    }
}

/// Tries again a slice of the waiters whose time has come, and returns whether more are due.
pub(super) fn serve_due(sole: &mut Exclusive) -> bool {
    let (now, alarms) = (sole.moment().now, &sole.state.blocked.alarms);
    let due: Vec<_> = alarms.range(..(now, 0)).take(RETRIED_AT_ONCE).copied().collect();
    if due.is_empty() || !sole.may_delete() || sole.state.routing.is_switching(&sole.state.store) {
        return false;
    }
    for (at, ticket) in &due {
        sole.state.blocked.alarms.remove(&(*at, *ticket));
        if let Some(name) = sole.state.blocked.waiters.get(ticket).map(|waiter| waiter.keys[0].clone()) {
            retry(sole, *ticket, &name);
        }
    }
    serve(sole);
    due.len() == RETRIED_AT_ONCE
}

/// Runs a waiter's command as a transaction of its own. `None` if nobody behind it can be served either.
fn retry(sole: &mut Exclusive, ticket: u64, name: &KeyName) -> Option<()> {
    let (engine, State { blocked, store, .. }) = (sole.engine, &mut *sole.state);
    let kind = store.databases()[name.db].table().get(&name.key).map(|record| record.kind());
    let waiter = blocked.waiters.get(&ticket)?;
    if waiter.answer.is_closed() || kind != Some(waiter.kind) && !waiter.wakes_on_loss {
        return (kind.is_some() || blocked.waking_on_loss > 0).then_some(());
    }
    let waiter = blocked.waiters.remove(&ticket)?;
    waiter.client.reserve_place_for_answer();
    let (entry, mut reply) = (&engine.table.entries()[waiter.entry], RespReply::new(waiter.protocol));
    let caller = std::mem::replace(&mut sole.caller, Caller::Client);
    sole.worker.clock.read();
    sole.worker.freeze(Caller::Client);
    let args: SmallVec<[&[u8]; 8]> = waiter.args.iter().map(Vec::as_slice).collect();
    let gate = Gate { engine, worker: sole.worker, state: Some(sole.state), frontend: None, over_memory: false };
    if let Err(refusal) = gate.admit(Applicant::Waiter(&waiter.client, &waiter.user, waiter.db), entry, &args) {
        sole.stats().answer_error(&refusal.into(), &mut reply);
    } else if let Run::Data(handler) = entry.run
        && let Err(error) = invalidation::run_waiter(sole, waiter.author, entry, &args, |sole| {
            sole.run_data(handler, waiter.db, &args, &mut reply)
        })
    {
        sole.stats().commands[entry.id].failed.add(1);
        sole.stats().answer_error(&error, &mut reply);
    }
    drop(args);
    sole.caller = caller;
    sole.worker.freeze(caller);
    sole.seal();
    sole.deliver_messages();
    if let Some(block) = sole.worker.notes.block.take() {
        waiter.client.release_place_for_answer();
        sole.state.blocked.alarms.remove(&(waiter.retry_at.unwrap_or(0), ticket));
        sole.state.blocked.wait(ticket, Waiter { retry_at: block.retry_at, ..waiter });
    } else {
        sole.state.blocked.answer(ticket, waiter, reply, sole.state.store.interests_mut());
    }
    Some(())
}
