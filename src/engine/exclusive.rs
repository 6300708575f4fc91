//! Sole access to the state. Whatever changes data takes an [`Exclusive`], so it cannot be called without.

use std::sync::Arc;

use super::gate::Gate;
use super::pubsub::{Post, Subscription};
use super::upkeep::local_keys;
use super::{Caller, Conditions, Engine, State, Stats, Worker, blocking, invalidation};
use crate::commands::{Handler, ReadTx, WriteTx};
use crate::config::Config;
use crate::protocol::{Args, Outcome, Reply};
use crate::store::{EventClasses, Moment};

pub struct Exclusive<'a> {
    pub engine: &'a Engine,
    pub state: &'a mut State,
    pub(super) worker: &'a mut Worker,
    pub(super) caller: Caller,
}

impl<'a> Exclusive<'a> {
    #[inline]
    pub fn config(&self) -> &Config {
        &self.worker.config
    }

    /// Replaces the settings, from the next command on.
    pub fn set_config(&mut self, config: Config) {
        let config = Arc::new(config);
        self.state.configure(config.clone());
        self.worker.configure(config.clone());
        self.engine.config.send_replace(config);
        invalidation::upkeep(self);
    }

    #[inline]
    pub fn moment(&self) -> &Moment {
        &self.worker.moment
    }

    #[inline]
    pub(super) fn stats(&self) -> &'a Stats {
        self.engine.stats_of(self.worker)
    }

    /// Changes the data outside any command. `change` names its own effects.
    #[inline(always)]
    pub fn write<R>(&mut self, db: usize, change: impl FnOnce(WriteTx) -> R) -> R {
        self.worker.slot.set(None);
        self.write_admitted(db, change)
    }

    #[inline(always)]
    fn write_admitted<R>(&mut self, db: usize, change: impl FnOnce(WriteTx) -> R) -> R {
        change(WriteTx::new(&mut self.state.store, &mut self.state.effects, &self.worker.context(self.caller, db)))
    }

    pub fn check_writable(&self) -> Outcome {
        let (engine, worker, state) = (self.engine, &*self.worker, Some(&*self.state));
        Gate { engine, worker, state, frontend: None, over_memory: false }.check_writable()
    }

    /// Whether the server may delete keys of its own accord just now.
    #[inline]
    pub(super) fn may_delete(&self) -> bool {
        let held = Conditions::REPLICA | Conditions::LOADING | Conditions::DISK_FAILED | Conditions::WRITES_PAUSED;
        !self.engine.status.has(held)
    }

    #[inline(always)]
    pub(super) fn run_data(&mut self, handler: Handler, db: usize, args: Args, reply: &mut dyn Reply) -> Outcome {
        match handler {
            Handler::Write(handler) => self.write_admitted(
                db,
                #[inline(always)]
                |tx| tx.run(handler, args, reply),
            ),
            Handler::Read(handler) => {
                let context = self.worker.context(self.caller, db);
                let outcome = handler(&ReadTx::new(&self.state.store, &context), args, reply);
                if !self.worker.notes.is_clear() {
                    self.follow_up_read();
                }
                outcome
            }
        }
    }

    #[cold]
    fn follow_up_read(&mut self) {
        // A replay finds nothing overdue, but its `PFCOUNT` stores a count as the primary's did.
        let may_write = self.may_delete() || self.caller == Caller::Replay || local_keys::keep_only_stale_counts(self);
        for name in self.worker.notes.overdue.take().into_iter().filter(|_| may_write) {
            self.write(name.db, |mut tx| tx.follow_up(&name));
            // A read on its own needs no `MULTI` around the deletions that it causes.
            if self.caller == Caller::Client {
                self.commit();
            }
        }
        for name in self.worker.notes.missed.take() {
            self.state.store.events().add(EventClasses::KEY_MISS, "keymiss", name.db, &name.key);
        }
    }

    /// Ends the transaction: only now do replicas, watchers, subscribers and blocked clients hear of it.
    #[inline]
    pub fn commit(&mut self) {
        if self.seal() {
            self.deliver_messages();
            blocking::serve(self);
        }
    }

    /// Closes the transaction's effects, and returns whether any other client has to be told of it.
    #[inline]
    pub(super) fn seal(&mut self) -> bool {
        let State { store, effects, withheld, committed_changes, .. } = self.state;
        if effects.any() {
            self.worker.wrote = true;
            match self.engine.status.has(Conditions::REPLICA) {
                true => effects.commit_for_disk_only(),
                false if withheld.any() || effects.is_restricted() => {
                    withheld.reconcile(effects, &self.engine.table, store);
                    effects.commit();
                }
                false => effects.commit(),
            }
        }
        *committed_changes = store.change_count();
        let is_quiet = store.events().pending.is_empty() && store.trail().is_empty();
        !is_quiet || self.worker.messages.any() || store.interests().any_written()
    }

    /// Sends the invalidations, messages and keyspace events of the transaction just sealed.
    pub(super) fn deliver_messages(&mut self) {
        // Whoever hears of a write will wait for the log to reach the outbox's position, so the write goes there first.
        self.publish_effects();
        invalidation::announce(self);
        let events = std::mem::take(&mut self.state.store.events().pending);
        let (channels, position) = (&self.state.channels, self.engine.outbox.position());
        self.worker.messages.deliver(
            &events,
            &Post { channels, config: &self.worker.config, position },
            &self.engine.relay,
        );
    }

    /// Sends a message that speaks of no write to this server's subscribers alone, at once.
    pub fn tell_subscribers(&self, channel: &[u8], payload: &[u8]) {
        let post = Post { channels: &self.state.channels, config: &self.worker.config, position: 0 };
        post.broadcast(Subscription::Channel, channel, payload);
    }

    /// Moves committed effects to the outbox, and returns the replication offset that covers them.
    ///
    /// In the middle of a transaction that has written, or that may yet be undone, nothing moves.
    pub fn publish_effects(&mut self) -> u64 {
        if !self.state.effects.any() && !self.state.store.has_savepoint() {
            self.engine.outbox.append(&mut self.state.effects.encoded);
        }
        self.engine.outbox.offset()
    }
}
