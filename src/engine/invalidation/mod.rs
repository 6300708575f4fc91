//! Client-side caching: telling clients when what they have read is out of date.
//!
//! A read is registered while its reader holds the lock, so no write falls between the two, and a write is announced
//! when it commits, so an undone one never is. An invalidation is mail, which a connection puts behind the replies that
//! it has made, so it cannot overtake the value that it is about.

mod commands;
mod notice;
mod prefixes;
mod readers;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

pub(super) use self::commands::FAMILY;
use self::notice::Notifier;
use self::prefixes::Prefixes;
use self::readers::{Enrolment, Readers};
use super::transaction::Access;
use super::{Caller, Client, Engine, Entry, Exclusive, State, Transaction, Worker};
use crate::commands::Flags;
use crate::protocol::{Args, Outcome};
use crate::store::Mark;

/// How many keys are forgotten at a time, when the table is over its limit.
const TRIM_SLICE: usize = 1000;

#[derive(Default)]
pub struct Invalidation {
    readers: Readers,
    prefixes: Mutex<Prefixes>,
    clients: AtomicUsize,
}

/// Which keys a client is told about.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    AllRead,
    /// Those read right after `CLIENT CACHING YES`.
    OptIn,
    /// All that it reads, but for those right after `CLIENT CACHING NO`.
    OptOut,
    /// All with its prefixes, read or not.
    Broadcast,
}

/// What other connections have to know about a client's cache.
#[derive(Clone, Copy, Default)]
pub struct CacheOptions {
    pub scope: Scope,
    /// The client that gets the invalidations in its place.
    pub redirect: Option<u64>,
    /// That client was found to be gone.
    pub is_redirect_broken: bool,
    skips_own_writes: bool,
}

/// A session's side of its client's cache.
#[derive(Default)]
pub struct ClientCache {
    scope: Scope,
    prefixes: BTreeSet<Arc<[u8]>>,
    /// Whether `CLIENT CACHING` has been sent for the next command or transaction, and for the current one.
    opts_next: bool,
    opts_now: bool,
}

impl ClientCache {
    /// Call it for each request, admitted or not, but those between `MULTI` and its end.
    pub(super) fn start_request(&mut self, entry: Option<&Entry>) {
        if !entry.is_some_and(|entry| entry.spec.name.starts_with("client|")) {
            self.opts_now = std::mem::take(&mut self.opts_next);
        }
    }

    /// The client, as the author of its current command.
    pub(super) fn author(&self, client: &Client) -> Author {
        let keeps_replies = match self.scope {
            Scope::AllRead => true,
            Scope::OptIn => self.opts_now,
            Scope::OptOut => !self.opts_now,
            Scope::Broadcast => false,
        };
        Author { id: client.id, keeps_replies }
    }
}

/// The default is a client without a cache.
#[derive(Clone, Copy, Default)]
pub(super) struct Author {
    id: u64,
    keeps_replies: bool,
}

impl Author {
    /// Call it before the command runs. Returns the author to restore afterwards.
    fn begin(self, access: &mut Access, worker: &Worker, entry: &Entry) -> u64 {
        if self.keeps_reply_of(entry) {
            worker.notes.derived_keys.replace(Some(Vec::new()));
        }
        let Access::Exclusive(state) = access else { return 0 };
        std::mem::replace(&mut state.store.trail().author, self.id)
    }

    /// A script's own keys say nothing: those of the reads that it makes count.
    fn keeps_reply_of(self, entry: &Entry) -> bool {
        self.keeps_replies && entry.spec.flags & (Flags::READ_ONLY | Flags::RUNS_SCRIPT) == Flags::READ_ONLY
    }

    /// Registers the keys of a command that has just run, if it is a read whose reply the client keeps.
    fn note_reads(self, engine: &Engine, access: &mut Access, worker: &Worker, entry: &Entry, args: Args) {
        if !self.keeps_reply_of(entry) {
            return;
        }
        let notifier = Notifier { engine, config: &worker.config };
        let mut note = |key: &[u8]| {
            if let Access::Exclusive(state) = access
                && !state.store.trail().is_empty()
            {
                state.store.trail().add(Mark::Read, key);
            } else if let Some(state) = access.state() {
                engine.invalidation.register(&notifier, key, self.id, state);
            }
        };
        entry.spec.for_each_key(args, |position, _| note(args[position]));
        worker.notes.derived_keys.take().iter().flatten().for_each(|key| note(key));
    }
}

/// Runs a command of a session that has a cache.
pub(super) fn run_tracked(
    tx: &mut Transaction,
    entry: &Entry,
    args: Args,
    run: impl FnOnce(&mut Transaction) -> Outcome,
) -> Outcome {
    let Some(cache) = &mut tx.session.cache else { return run(tx) };
    if tx.caller == Caller::Client && !tx.session.multi.is_open() {
        cache.start_request(Some(entry));
    }
    let author = cache.author(&tx.session.client);
    let outer = author.begin(&mut tx.access, tx.worker, entry);
    let outcome = run(tx);
    author.note_reads(tx.engine, &mut tx.access, tx.worker, entry, args);
    if let Access::Exclusive(state) = &mut tx.access {
        state.store.trail().author = outer;
    }
    outcome
}

/// The same for a blocked command that is tried again.
pub(super) fn run_waiter<R>(
    sole: &mut Exclusive,
    author: Author,
    entry: &Entry,
    args: Args,
    run: impl FnOnce(&mut Exclusive) -> R,
) -> R {
    let outer = author.begin(&mut Access::Exclusive(sole.state), sole.worker, entry);
    let result = run(sole);
    author.note_reads(sole.engine, &mut Access::Exclusive(sole.state), sole.worker, entry, args);
    sole.state.store.trail().author = outer;
    result
}

/// Announces the changes of the transaction just sealed.
pub(super) fn announce(sole: &mut Exclusive) {
    let (this, state) = (&sole.engine.invalidation, &mut *sole.state);
    let (notifier, trail) = (Notifier { engine: sole.engine, config: &sole.worker.config }, state.store.trail());
    if trail.is_empty() {
        return;
    }
    state.edition += 1;
    if trail.steps().next_back().is_some_and(|(mark, ..)| mark == Mark::Everything) {
        this.readers.clear(state.edition);
        sole.engine.clients.all().iter().for_each(|client| notifier.all_keys_changed(client));
        return trail.truncate(0);
    }
    for (mark, author, key) in trail.steps() {
        if mark == Mark::Read {
            this.readers.register(key, author, state.edition, |id| notifier.is_reader(id));
        } else {
            this.readers.take(key, state.edition).into_iter().for_each(|id| notifier.key_changed(id, key, author));
        }
    }
    let changes = trail.steps().filter(|(mark, ..)| *mark == Mark::Changed).map(|(_, author, key)| (key, author));
    this.prefixes.lock().broadcast(changes, |client, changes| notifier.keys_changed(client, changes));
    let reads = trail.steps().filter(|(mark, ..)| *mark == Mark::Read).count();
    trail.truncate(0);
    this.trim(&notifier, 2 * reads);
}

/// Brings the table nearer to its limit, or lets it go once nobody caches. Returns whether there is more to do.
pub(super) fn upkeep(sole: &mut Exclusive) -> bool {
    let (this, state) = (&sole.engine.invalidation, &mut *sole.state);
    if !state.store.trail().is_kept {
        return false;
    }
    if this.clients.load(Relaxed) == 0 {
        state.store.trail().is_kept = false;
        this.readers.clear(state.edition);
    }
    this.trim(&Notifier { engine: sole.engine, config: &sole.worker.config }, TRIM_SLICE)
}

impl Invalidation {
    fn register(&self, notifier: &Notifier, key: &[u8], client: u64, as_of: &State) {
        match self.readers.register(key, client, as_of.edition, |id| notifier.is_reader(id)) {
            Enrolment::Already => return,
            Enrolment::InTime => {}
            Enrolment::TooLate => notifier.key_changed(client, key, 0),
        }
        self.trim(notifier, 2);
    }

    /// Forgets up to `most` keys while there are too many, and tells their readers. Returns whether it stopped short.
    fn trim(&self, notifier: &Notifier, most: usize) -> bool {
        let is_over = || self.readers.exceeds(notifier.config.tracking_table_max_keys);
        for (key, ids) in (0..most).take_while(|_| is_over()).map_while(|_| self.readers.take_any()) {
            ids.into_iter().for_each(|id| notifier.key_changed(id, &key, 0));
        }
        is_over()
    }

    /// What the client has read stays in the table until it changes, and is then passed over.
    pub(super) fn stop(&self, client: &Client, cache: ClientCache) {
        client.details.lock().cache = None;
        for prefix in &cache.prefixes {
            self.prefixes.lock().remove(prefix, client.id);
            client.held_names.remove(prefix);
        }
        self.clients.fetch_sub(1, Relaxed);
    }

    pub fn client_count(&self) -> usize {
        self.clients.load(Relaxed)
    }

    /// How many keys, pairs of a key and a reader, and prefixes it knows.
    pub fn sizes(&self) -> [usize; 3] {
        [self.readers.key_count(), self.readers.pair_count(), self.prefixes.lock().len()]
    }
}
