//! Applying the effects that a primary sent, or that the log holds.
//!
//! They pass no gate, see overdue keys as alive, and make no effects of their own.

use std::ops::Range;

use moonwake_replica::Batch;

use super::{Caller, Conditions, Entry, Transaction};
use crate::commands::{Flags, Targets};
use crate::protocol::{Args, Discard, Error};

/// Commands whose keys are fetched ahead together.
const WINDOW: usize = 32;

#[derive(Debug, thiserror::Error)]
#[error("{command} failed: {error}")]
pub struct ReplayError {
    pub command: String,
    pub error: Error,
    /// How many of the batch's bytes were applied. They end between two transactions.
    pub applied_len: usize,
}

type Parsed<'a> = (Option<&'a Entry>, Range<usize>);

impl<'a> Transaction<'a> {
    /// Applies whole transactions in the session's database, and stops at the first that fails, leaving none of it.
    ///
    /// With `forwards`, the applied bytes go to the outbox unchanged.
    pub fn replay(&mut self, batch: &Batch, forwards: bool) -> Result<(), ReplayError> {
        let (mut args, mut commands) = (Vec::with_capacity(batch.commands().len() * 4), Vec::new());
        for command in batch.commands() {
            let start = args.len();
            args.extend(command.args());
            commands.push((self.engine.table.find(&args[start..]), start..args.len()));
        }
        let (mut done, mut prefetched, mut applied_len) = (0, 0, 0);
        self.caller = Caller::Replay;
        self.begin();
        let outcome = batch.transactions().try_for_each(|transaction| {
            let range = done..done + transaction.commands().len();
            if range.end > prefetched {
                prefetched = commands.len().min(done + WINDOW);
                let ahead = commands[done..prefetched].iter();
                self.prefetch(ahead.filter_map(|(entry, range)| Some(((*entry)?, &args[range.clone()]))));
            }
            done = range.end;
            if let Err((failed, error)) = self.replay_transaction(&commands[range], &args) {
                return Err(ReplayError {
                    command: failed.escape_ascii().take(64).map(char::from).collect(),
                    error,
                    applied_len,
                });
            }
            if let (true, Ok(state)) = (forwards, self.state_mut()) {
                state.effects.encoded.bytes.extend_from_slice(transaction.raw());
            }
            applied_len += transaction.raw().len();
            self.commit();
            Ok(())
        });
        let db = self.session.db;
        if let Ok(state) = self.state_mut() {
            state.effects.stream_db = Some(db);
        }
        self.caller = Caller::Client;
        outcome
    }

    fn replay_transaction<'b>(&mut self, commands: &[Parsed<'a>], args: Args<'b>) -> Result<(), (&'b [u8], Error)> {
        let (savepoint, db) = ((commands.len() > 1).then(|| self.savepoint()), self.session.db);
        let outcome = commands.iter().try_for_each(|(entry, range)| {
            let args = &args[range.clone()];
            self.replay_command(*entry, args).map_err(|error| (args[0], error))
        });
        match savepoint {
            Some(savepoint) if outcome.is_ok() => self.keep(savepoint),
            Some(savepoint) => {
                self.roll_back(savepoint);
                self.session.db = db;
            }
            None => {}
        }
        outcome
    }

    #[inline]
    fn replay_command(&mut self, entry: Option<&Entry>, args: Args) -> Result<(), Error> {
        let entry = entry.ok_or_else(|| self.engine.table.unknown(args))?;
        entry.check_arity(args)?;
        // A log holds the whole stream, but messages were delivered long ago and scripts do not outlive a restart.
        let is_passing = || entry.spec.flags.contains(Flags::PUBSUB) || entry.spec.name.starts_with("script|");
        if self.engine.status.has(Conditions::LOADING) && is_passing() {
            return Ok(());
        }
        self.state_mut()?.effects.targets = Targets::empty();
        let outcome = self.run(entry, args, &mut Discard);
        self.state_mut()?.effects.targets = Targets::all();
        outcome
    }
}
