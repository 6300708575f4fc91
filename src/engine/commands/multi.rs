//! `MULTI`, `EXEC` and `WATCH`.

use std::ops::Range;

use smallvec::SmallVec;

use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::{Command, Family, Flags, KeyAccess, Keys, Topic};
use crate::engine::clients::Leftover;
use crate::engine::gate::{Applicant, SlotUse};
use crate::engine::savepoint::Savepoint;
use crate::engine::transaction::Access;
use crate::engine::{Caller, EngineFn, Entry, Transaction, dispatch};
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::store::KeyName;

/// A queue that has grown past this is let go when its transaction ends.
const KEPT_BYTES: usize = 16 * 1024;

const ENDED: Error =
    Error::fixed("EXECABORT Transaction undone because the server ended its script to stop or to hand over.");

const CONTROL: Flags = Flags::NO_SCRIPT.union(Flags::LOADING).union(Flags::STALE);
const ANY_TIME: Flags = CONTROL.union(Flags::FAST).union(Flags::ALLOW_BUSY).union(Flags::SHARES);

pub const FAMILY: Family<EngineFn> = Family {
    group: Topic::Transactions,
    commands: &[
        Command::new("multi", multi as EngineFn)
            .arity(Exactly(1))
            .flags(ANY_TIME.union(Flags::NOT_QUEUED))
            .help("", "Starts queueing commands."),
        Command::new("exec", exec as EngineFn)
            .arity(Exactly(1))
            .flags(CONTROL.union(Flags::NOT_QUEUED).union(Flags::SKIP_SLOWLOG))
            .help("", "Runs the queued commands, with nothing in between."),
        Command::new("discard", discard as EngineFn)
            .arity(Exactly(1))
            .flags(ANY_TIME.union(Flags::NOT_QUEUED))
            .help("", "Drops the queued commands."),
        Command::new("watch", watch as EngineFn)
            .arity(AtLeast(2))
            .keys(&[Keys::from(1, KeyAccess::Inspect)])
            .flags(CONTROL.union(Flags::NOT_QUEUED))
            .fast()
            .help("key [key ...]", "Makes the next EXEC fail if any of these keys changes."),
        Command::new("unwatch", unwatch as EngineFn).arity(Exactly(1)).flags(ANY_TIME).help("", "Forgets all watches."),
    ],
};

/// The commands queued since `MULTI`.
#[derive(Default)]
pub struct Multi {
    open: bool,
    doomed: bool,
    bytes: Vec<u8>,
    args: Vec<Range<usize>>,
    /// Each command's id in the table, and its range of `args`.
    commands: Vec<(usize, Range<usize>)>,
    flags_of_any: Flags,
    flags_not_of_all: Flags,
    /// It has a command that a script could not call, whose work is not all in the data.
    is_irreversible: bool,
    pub(in crate::engine) needs_exclusive: bool,
    /// Kept only in cluster mode.
    pub(in crate::engine) slots: SlotUse,
}

impl Multi {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.open
    }

    /// How many commands are queued, if `MULTI` is open.
    pub fn queued(&self) -> Option<usize> {
        self.open.then_some(self.commands.len())
    }

    /// The memory that the queue takes. It counts towards the client's query limit.
    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.args) + size_of_val(&*self.commands)
    }

    pub(in crate::engine) fn doom(&mut self) {
        self.doomed = self.open;
    }

    /// `EXEC` needs whatever any queued command needs, and is exempt only where they all are.
    pub(in crate::engine) fn flags_for_exec(&self, own: Flags) -> Flags {
        let needs = self.flags_of_any & (Flags::WRITE | Flags::DENY_OOM | Flags::MAY_REPLICATE);
        (own | needs) - (self.flags_not_of_all & (Flags::STALE | Flags::LOADING))
    }

    fn may_need_undoing(&self) -> bool {
        self.flags_of_any.contains(Flags::RUNS_SCRIPT) && self.commands.len() > 1 && !self.is_irreversible
    }

    fn clear(&mut self) {
        let Self { mut bytes, mut args, mut commands, .. } = std::mem::take(self);
        if bytes.capacity() + args.capacity() * size_of::<Range<usize>>() <= KEPT_BYTES {
            bytes.clear();
            args.clear();
            commands.clear();
            *self = Self { bytes, args, commands, ..Self::default() };
        }
    }
}

pub struct Watch {
    version: u64,
    was_present: bool,
}

pub fn queue(tx: &mut Transaction, entry: &Entry, args: Args, reply: &mut dyn Reply) {
    let flags = tx.gate().flags_of_call(tx.session, entry, args);
    let multi = &mut tx.session.multi;
    multi.slots = multi.slots.and(tx.worker.call_slots.get());
    if !multi.doomed {
        multi.needs_exclusive |= !entry.can_share();
        multi.is_irreversible |= flags & (Flags::NO_SCRIPT | Flags::RUNS_SCRIPT) == Flags::NO_SCRIPT;
        multi.flags_of_any |= flags;
        multi.flags_not_of_all |= !flags;
        multi.commands.push((entry.id, multi.args.len()..multi.args.len() + args.len()));
        for arg in args {
            multi.args.push(multi.bytes.len()..multi.bytes.len() + arg.len());
            multi.bytes.extend_from_slice(arg);
        }
    }
    reply.status(b"QUEUED");
}

/// Drops the queue and the watches.
pub fn abandon(tx: &mut Transaction) {
    tx.session.multi.clear();
    forget_watches(tx);
}

fn forget_watches(tx: &mut Transaction) {
    if tx.session.watches.is_empty() {
        return;
    }
    let held = &tx.session.client.held_names;
    let names = tx.session.watches.drain().map(|(name, _)| name).inspect(|name| held.remove(&name.key));
    match &mut tx.access {
        Access::Exclusive(state) => names.for_each(|name| state.store.interests_mut().unwatch(&name)),
        _ => tx.engine.leftovers.add(names.map(Leftover::Watch)),
    }
}

fn watched_key_changed(tx: &Transaction) -> Result<bool, Error> {
    let (store, now) = (&tx.state()?.store, tx.moment().now);
    Ok(tx.session.watches.iter().any(|(name, Watch { version, was_present })| {
        store.interests().version(name) != Some(*version)
            || *was_present && !store.databases()[name.db].holds(&name.key, now)
    }))
}

fn multi(tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    if std::mem::replace(&mut tx.session.multi.open, true) {
        return Err(Error::fixed("ERR MULTI calls can not be nested"));
    }
    reply.ok();
    Ok(())
}

fn exec(tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    if !tx.session.multi.open {
        return Err(Error::fixed("ERR EXEC without MULTI"));
    }
    let changed = watched_key_changed(tx)?;
    let mut queue = std::mem::take(&mut tx.session.multi);
    forget_watches(tx);
    if queue.doomed {
        return Err(Error::fixed("EXECABORT Transaction discarded because of previous errors."));
    }
    let outcome = match changed {
        true => {
            reply.null_array();
            Ok(())
        }
        false if queue.may_need_undoing() => run_whole_or_not_at_all(tx, &queue, reply),
        false => run_queued(tx, &queue, reply, |_| Ok(())),
    };
    queue.clear();
    tx.session.multi = queue;
    outcome
}

/// Stops after the command at which `check` fails.
#[inline(always)]
fn run_queued(
    tx: &mut Transaction,
    queue: &Multi,
    reply: &mut dyn Reply,
    check: impl Fn(&Transaction) -> Outcome,
) -> Outcome {
    let entries = tx.engine.table.entries();
    let args: SmallVec<[&[u8]; 32]> = queue.args.iter().map(|arg| &queue.bytes[arg.clone()]).collect();
    reply.array(queue.commands.len());
    tx.caller = Caller::Exec;
    let outcome = queue.commands.iter().try_for_each(|(id, range)| {
        let (entry, args) = (&entries[*id], &args[range.clone()]);
        match tx.gate().admit(Applicant::Exec(tx.session), entry, args) {
            Ok(()) => dispatch::run_timed(tx, entry, args, reply),
            Err(refusal) => tx.stats().answer_error(&refusal.into(), reply),
        }
        check(tx)
    });
    tx.caller = Caller::Client;
    outcome
}

/// A shutdown or a hand-over ends a long script through no fault of its own, so the rest must not stay without it.
fn run_whole_or_not_at_all(tx: &mut Transaction, queue: &Multi, reply: &mut dyn Reply) -> Outcome {
    let scripts_ended = |tx: &Transaction| tx.engine.scripts.watchdog.scripts_ended();
    let (before, db, savepoint) = (scripts_ended(tx), tx.session.db, Savepoint::set(tx));
    let reply_start = reply.as_resp().map(|reply| reply.bytes.len());
    let outcome = run_queued(tx, queue, reply, |tx| if scripts_ended(tx) == before { Ok(()) } else { Err(ENDED) });
    if outcome.is_ok() {
        savepoint.keep(tx);
    } else {
        savepoint.roll_back(tx);
        tx.session.db = db;
        reply.as_resp().zip(reply_start).into_iter().for_each(|(reply, start)| reply.truncate(start));
    }
    outcome
}

fn discard(tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    if !tx.session.multi.open {
        return Err(Error::fixed("ERR DISCARD without MULTI"));
    }
    abandon(tx);
    reply.ok();
    Ok(())
}

fn watch(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    if tx.session.multi.open {
        return Err(Error::fixed("ERR WATCH inside MULTI is not allowed"));
    }
    let (db, now) = (tx.session.db, tx.moment().now);
    for key in &args[1..] {
        let name = KeyName { db, key: (*key).into() };
        if !tx.session.watches.contains_key(&name) {
            let store = &mut tx.state_mut()?.store;
            let watch = Watch {
                version: store.interests_mut().watch(&name),
                was_present: store.databases()[name.db].holds(&name.key, now),
            };
            tx.session.client.held_names.add(key);
            tx.session.watches.insert(name, watch);
        }
    }
    reply.ok();
    Ok(())
}

fn unwatch(tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    forget_watches(tx);
    reply.ok();
    Ok(())
}
