//! Clients that wait for a key, served in order of arrival.
//!
//! A waiting command runs again right after the transaction that wrote its key, before anybody else can take the data.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use hashbrown::HashMap;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::session::Leftover;
use super::table::Run;
use super::{Caller, Client, Engine, Entry, State, Transaction};
use crate::acl::{Place, User};
use crate::commands::{Block, Flags};
use crate::protocol::{Args, Error, Protocol, Reply, RespReply};
use crate::store::{KeyName, Kind};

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
        if let Some(state) = engine.exclusive().await.state_mut() {
            state.stop_waiting(self.ticket);
        }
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
    db: usize,
    args: Vec<Vec<u8>>,
    keys: Vec<KeyName>,
    kind: Kind,
    wakes_on_loss: bool,
    protocol: Protocol,
    answer: oneshot::Sender<Vec<u8>>,
}

#[derive(Default)]
pub struct Blocked {
    /// By ticket. Tickets rise in order of arrival.
    waiters: HashMap<u64, Waiter>,
    queues: HashMap<KeyName, BTreeSet<u64>>,
    latest_ticket: u64,
    /// How many waiters care about a key that is gone.
    waking_on_loss: usize,
}

impl Blocked {
    pub fn client_count(&self) -> usize {
        self.waiters.len()
    }

    pub fn key_count(&self) -> usize {
        self.queues.len()
    }

    /// The keys whose deletion would wake somebody.
    pub fn keys_waking_on_loss(&self) -> usize {
        self.queues.values().filter(|queue| queue.iter().any(|ticket| self.waiters[ticket].wakes_on_loss)).count()
    }

    fn next_in_line(&self, name: &KeyName, after: u64) -> Option<u64> {
        self.queues.get(name)?.range((Bound::Excluded(after), Bound::Unbounded)).next().copied()
    }
}

impl State {
    pub(super) fn stop_waiting(&mut self, ticket: u64) {
        if let Some(waiter) = self.blocked.waiters.remove(&ticket) {
            self.leave_queues(ticket, &waiter);
        }
    }

    fn leave_queues(&mut self, ticket: u64, waiter: &Waiter) {
        self.blocked.waking_on_loss -= usize::from(waiter.wakes_on_loss);
        for name in &waiter.keys {
            self.store.interests_mut().release(name);
            if self.blocked.queues.get_mut(name).is_some_and(|queue| queue.remove(&ticket) && queue.is_empty()) {
                self.blocked.queues.remove(name);
            }
        }
    }

    fn answer(&mut self, ticket: u64, waiter: Waiter, reply: RespReply) {
        self.leave_queues(ticket, &waiter);
        // A connection that has just closed loses the reply, as it would one in its socket.
        let _ = waiter.answer.send(reply.bytes);
    }
}

impl Transaction<'_> {
    pub(super) fn start_waiting(&mut self, entry: &Entry, args: Args, block: Block, protocol: Protocol) {
        let (db, client, user) = (self.session.db, self.session.client.clone(), self.session.user.clone());
        let Ok(state) = self.state_mut() else { return };
        state.blocked.latest_ticket += 1;
        let ticket = state.blocked.latest_ticket;
        let keys: Vec<_> = args[block.keys].iter().map(|key| KeyName { db, key: (*key).into() }).collect();
        for name in &keys {
            state.store.interests_mut().hold(name);
            state.blocked.queues.entry(name.clone()).or_default().insert(ticket);
        }
        let Block { kind, wakes_on_loss, deadline, retry_with, .. } = block;
        let args = retry_with.unwrap_or_else(|| args.iter().map(|arg| arg.to_vec()).collect());
        let (sender, answer) = oneshot::channel();
        let waiter =
            Waiter { entry: entry.id, client, user, db, args, keys, kind, wakes_on_loss, protocol, answer: sender };
        state.blocked.waking_on_loss += usize::from(wakes_on_loss);
        state.blocked.waiters.insert(ticket, waiter);
        self.session.client.is_blocked.store(true, std::sync::atomic::Ordering::Relaxed);
        self.session.ends_turn = true;
        self.session.waiting = Some(Waiting { deadline, answer, ticket });
    }

    /// Ends every blocked write with an error, for a primary that becomes a replica.
    pub fn unblock_writers(&mut self, error: &Error) {
        let entries = self.engine.table.entries();
        let Ok(state) = self.state_mut() else { return };
        let writes = |_: &u64, waiter: &mut Waiter| entries[waiter.entry].spec.flags.contains(Flags::WRITE);
        for (ticket, waiter) in state.blocked.waiters.extract_if(writes).collect::<Vec<_>>() {
            let mut reply = RespReply::new(waiter.protocol);
            reply.error(error);
            state.answer(ticket, waiter, reply);
        }
    }

    /// Commits the written keys for watchers, and serves whoever waits for them or for what those then write.
    pub(super) fn serve_blocked(&mut self) {
        let mut ready = VecDeque::new();
        while let Ok(state) = self.state_mut() {
            ready.extend(state.store.interests_mut().commit());
            let Some(name) = ready.pop_front() else { return };
            let mut ticket = 0;
            while let Some(next) = self.access.state().and_then(|state| state.blocked.next_in_line(&name, ticket)) {
                ticket = next;
                if self.retry(ticket, &name).is_none() {
                    break;
                }
            }
        }
    }

    /// Runs a waiter's command as a transaction of its own. `None` if nobody behind it can be served either.
    fn retry(&mut self, ticket: u64, name: &KeyName) -> Option<()> {
        let state = self.state_mut().ok()?;
        let kind = state.store.databases()[name.db].table().get(&name.key).map(|record| record.kind());
        let waiter = state.blocked.waiters.get(&ticket)?;
        if waiter.answer.is_closed() || kind != Some(waiter.kind) && !waiter.wakes_on_loss {
            return (kind.is_some() || state.blocked.waking_on_loss > 0).then_some(());
        }
        let waiter = state.blocked.waiters.remove(&ticket)?;
        let entry = &self.engine.table.entries()[waiter.entry];
        let mut reply = RespReply::new(waiter.protocol);
        let caller = std::mem::replace(&mut self.caller, Caller::Client);
        self.clock.read();
        self.begin();
        let args: SmallVec<[&[u8]; 8]> = waiter.args.iter().map(Vec::as_slice).collect();
        if let Err(denial) = waiter.user.check(entry.id, &entry.spec, &args) {
            self.stats().commands[entry.id].rejected.add(1);
            self.answer_error(&self.deny(&waiter.client, &waiter.user, denial, &args, Place::TopLevel), &mut reply);
        } else if let Run::Data(handler) = entry.run
            && let Err(error) = self.run_data(handler, waiter.db, &args, &mut reply)
        {
            self.stats().commands[entry.id].failed.add(1);
            self.answer_error(&error, &mut reply);
        }
        drop(args);
        self.caller = caller;
        self.begin();
        self.seal();
        self.deliver_messages();
        let blocks_again = self.worker.notes.block.take().is_some();
        let state = self.state_mut().ok()?;
        if blocks_again {
            state.blocked.waiters.insert(ticket, waiter);
        } else {
            state.answer(ticket, waiter, reply);
        }
        Some(())
    }
}
