//! Handing an admitted command to its handler.

use super::table::Run;
use super::transaction::context;
use super::{Access, Caller, Conditions, Entry, Transaction};
use crate::commands::{Flags, Handler, ReadTx};
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::store::EventClasses;

impl Transaction<'_> {
    /// Runs a command that has passed its gate, inside the open transaction.
    #[inline(always)]
    pub fn run(&mut self, entry: &Entry, args: Args, reply: &mut dyn Reply) -> Outcome {
        if self.engine.monitors.any() {
            self.run_monitored(entry, args, reply)
        } else {
            self.dispatch(entry, args, reply)
        }
    }

    /// A script is shown before its calls, and anything else once it has run.
    #[cold]
    fn run_monitored(&mut self, entry: &Entry, args: Args, reply: &mut dyn Reply) -> Outcome {
        let is_script = entry.spec.flags.contains(Flags::RUNS_SCRIPT);
        if is_script {
            self.show_to_monitors(entry, args);
        }
        let outcome = self.dispatch(entry, args, reply);
        if !is_script {
            self.show_to_monitors(entry, args);
        }
        outcome
    }

    #[inline(always)]
    fn dispatch(&mut self, entry: &Entry, args: Args, reply: &mut dyn Reply) -> Outcome {
        let outcome = match entry.run {
            Run::Data(handler) => {
                let outcome = match entry.spec.flags.contains(Flags::LOGS_DATA) && self.caller == Caller::Client {
                    true => self.run_if_log_has_room(handler, args, reply),
                    false => self.run_data(handler, self.session.db, args, reply),
                };
                let is_own_write = matches!(handler, Handler::Write(_)) && self.caller != Caller::Replay;
                if is_own_write && self.engine.status.has(Conditions::REPLICA) {
                    self.note_local_write(entry, args);
                }
                outcome
            }
            Run::Engine(handler) => handler(self, args, reply),
            Run::Host(index) => self.run_in_host(index, args, reply),
            Run::Help => {
                self.engine.table.write_help(entry, reply);
                Ok(())
            }
        };
        let stats = &self.stats().commands[entry.id];
        stats.calls.add(1);
        if outcome.is_err() {
            stats.failed.add(1);
        }
        outcome
    }

    /// Undoes a command whose effects turn out not to fit on the disk.
    #[inline(never)]
    fn run_if_log_has_room(&mut self, handler: Handler, args: Args, reply: &mut dyn Reply) -> Outcome {
        let Some(reply) = reply.as_resp() else { return self.run_data(handler, self.session.db, args, reply) };
        let (savepoint, reply_start) = (self.savepoint(), reply.bytes.len());
        let outcome = self.run_data(handler, self.session.db, args, reply);
        if let Err(error) = self.check_log_room() {
            self.roll_back(savepoint);
            self.worker.notes.block.take();
            reply.bytes.truncate(reply_start);
            return Err(error);
        }
        self.keep(savepoint);
        outcome
    }

    /// Whether the log could take the open transaction as it stands.
    #[inline]
    pub(super) fn check_log_room(&self) -> Outcome {
        match self.access.state() {
            Some(state) if state.effects.any() => self.engine.outbox.check_room(state.effects.encoded.bytes.len()),
            _ => Ok(()),
        }
    }

    #[inline(never)]
    fn run_in_host(&mut self, index: usize, args: Args, reply: &mut dyn Reply) -> Outcome {
        let host = self.host.take().ok_or(Error::fixed("ERR This command needs a client connection"))?;
        let outcome = host.run(index, self, args, reply);
        self.host = Some(host);
        outcome
    }

    #[inline(always)]
    pub(super) fn run_data(&mut self, handler: Handler, db: usize, args: Args, reply: &mut dyn Reply) -> Outcome {
        match handler {
            Handler::Write(handler) => self.write(
                db,
                #[inline(always)]
                |tx| tx.run(handler, args, reply),
            )?,
            Handler::Read(handler) => {
                let context = context(self.worker, self.moment, self.caller, db);
                let outcome = handler(&ReadTx::new(&self.state()?.store, &context), args, reply);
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
        let may_write = self.may_delete() || self.caller == Caller::Replay || self.keep_only_stale_counts();
        for name in self.worker.notes.overdue.take().into_iter().filter(|_| may_write) {
            // A read on its own needs no `MULTI` around the deletions that it causes.
            if self.write(name.db, |mut tx| tx.follow_up(&name)).is_ok() && self.caller == Caller::Client {
                self.commit();
            }
        }
        for name in self.worker.notes.missed.take() {
            match &mut self.access {
                Access::Exclusive(state) => {
                    state.store.events().add(EventClasses::KEY_MISS, "keymiss", name.db, &name.key)
                }
                _ => self.announce("keymiss", name.db, &name.key),
            }
        }
    }
}
