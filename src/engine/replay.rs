//! Applying the effects that a primary sent, or that the log holds.
//!
//! They are checked only for their arity, see overdue keys as alive, and make no effects of their own.

use std::ops::Range;

use moonwake_replica::Batch;

use super::gate::Applicant;
use super::{Caller, Conditions, Entry, Savepoint, Transaction, dispatch, prefetch};
use crate::commands::{Flags, stock_command, unwrap_effect};
use crate::protocol::{Args, Discard, Error};
use crate::text::UserData;

/// Commands whose keys are fetched ahead together.
const WINDOW: usize = 32;

#[derive(Debug, thiserror::Error)]
#[error("{command} failed: {}", UserData(error))]
pub struct ReplayError {
    pub command: String,
    pub error: Error,
    /// How many of the batch's bytes were applied. They end between two transactions.
    pub applied_len: usize,
    /// Where in the batch's bytes the command is.
    pub span: Range<usize>,
}

type Parsed<'a> = (Option<&'a Entry>, Range<usize>);

/// Applies whole transactions in the session's database, and stops at the first that fails, leaving none of it.
///
/// With `forwards`, the applied bytes go to the outbox unchanged.
pub fn replay(tx: &mut Transaction, batch: &Batch, forwards: bool) -> Result<(), ReplayError> {
    let (mut args, mut commands) = (Vec::with_capacity(batch.commands().len() * 4), Vec::new());
    for command in batch.commands() {
        let start = args.len();
        args.extend(command.args());
        commands.push((tx.engine.table.find_effect(&args[start..]), start..args.len()));
    }
    let (mut done, mut prefetched, mut applied_len) = (0, 0, 0);
    tx.caller = Caller::Replay;
    tx.begin();
    if let Ok(state) = tx.state_mut() {
        state.effects.is_muted = true;
    }
    let outcome = batch.transactions().try_for_each(|transaction| {
        let range = done..done + transaction.commands().len();
        if range.end > prefetched {
            prefetched = commands.len().min(done + WINDOW);
            let ahead = commands[done..prefetched].iter();
            let ahead = ahead.filter_map(|(entry, range)| Some((tx.session.db, (*entry)?, &args[range.clone()])));
            tx.access.state().inspect(|state| prefetch(&state.store, ahead));
        }
        done = range.end;
        if let Err((index, error)) = replay_transaction(tx, &commands[range.clone()], &args) {
            let command = args[commands[range.start + index].1.start].escape_ascii().take(64).map(char::from).collect();
            let span = transaction.commands().nth(index).map_or(0..0, |failed| failed.span());
            return Err(ReplayError { command, error, applied_len, span });
        }
        if let (true, Ok(state)) = (forwards, tx.state_mut()) {
            state.effects.encoded.bytes.extend_from_slice(transaction.raw());
        }
        applied_len += transaction.raw().len();
        tx.commit();
        Ok(())
    });
    let db = tx.session.db;
    if let Ok(state) = tx.state_mut() {
        (state.effects.stream_db, state.effects.is_muted) = (Some(db), false);
    }
    tx.caller = Caller::Client;
    outcome
}

/// An error comes with the index of its command.
fn replay_transaction(tx: &mut Transaction, commands: &[Parsed], args: Args) -> Result<(), (usize, Error)> {
    let (savepoint, db) = ((commands.len() > 1).then(|| Savepoint::set(tx)), tx.session.db);
    let outcome = commands.iter().enumerate().try_for_each(|(index, (entry, range))| {
        replay_command(tx, *entry, &args[range.clone()]).map_err(|error| (index, error))
    });
    match savepoint {
        Some(savepoint) if outcome.is_ok() => savepoint.keep(tx),
        Some(savepoint) => {
            savepoint.roll_back(tx);
            tx.session.db = db;
        }
        None => {}
    }
    outcome
}

#[inline]
fn replay_command(tx: &mut Transaction, entry: Option<&Entry>, args: Args) -> Result<(), Error> {
    let Some(entry) = entry else {
        let (handler, db) = (stock_command(args).ok_or_else(|| tx.engine.table.unknown(args))?, tx.session.db);
        return tx.exclusive()?.write(db, |tx| tx.run(handler, args, &mut Discard));
    };
    tx.gate().admit(Applicant::Replay, entry, args)?;
    if entry.spec.name == "echo" {
        replay_wrapped(tx, args[1]);
    }
    // A log holds the whole stream, but messages were delivered long ago and scripts do not outlive a restart.
    let is_passing = || entry.spec.flags.contains(Flags::PUBSUB) || entry.spec.name.starts_with("script|");
    if tx.engine.status.has(Conditions::LOADING) && is_passing() {
        return Ok(());
    }
    dispatch::run(tx, entry, args, &mut Discard)
}

/// Such an effect changes no entry or value, so one that fails is no reason to stop.
#[cold]
fn replay_wrapped(tx: &mut Transaction, text: &[u8]) {
    let words = unwrap_effect(text).unwrap_or_default();
    let args: Vec<_> = words.iter().map(Vec::as_slice).collect();
    if let Some(entry) = tx.engine.table.find_effect(&args).filter(|entry| entry.spec.flags.contains(Flags::WRITE)) {
        let _ = replay_command(tx, Some(entry), &args);
    }
}
