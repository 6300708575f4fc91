//! A handler's access to the data.
//!
//! A write that changes something is replicated as the client typed it, unless its handler names other effects.

use std::cell::Cell;
use std::ops::Deref;

use super::{Context, Notes, WriteFn};
use crate::effects::{Effects, StockServers};
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::store::{Database, Editor, EventClasses, KeyName, OpenKey, Record, Store, Type};

#[inline]
pub(super) fn bump(counter: &Cell<u64>) {
    counter.set(counter.get() + 1);
}

/// Shared access. An overdue key is hidden, and noted for deletion.
#[derive(Clone, Copy)]
pub struct ReadTx<'a> {
    store: &'a Store,
    context: &'a Context<'a>,
}

impl<'a> ReadTx<'a> {
    #[inline]
    pub fn new(store: &'a Store, context: &'a Context<'a>) -> Self {
        Self { store, context }
    }

    /// The selected database, overdue keys included.
    #[inline]
    pub fn keyspace(&self) -> &'a Database {
        &self.store.databases()[self.db]
    }

    /// Whether a record of the selected database still counts as present.
    #[inline]
    pub fn is_live(&self, record: &Record) -> bool {
        let overdue = record.is_overdue(self.moment.horizon);
        if overdue {
            self.note_overdue(record.key());
        }
        !overdue
    }

    /// Asks for a key's overdue parts, or the key itself, to be removed after this command.
    #[cold]
    pub fn note_overdue(&self, key: &[u8]) {
        self.notes.overdue.borrow_mut().push(KeyName { db: self.db, key: key.into() });
    }

    /// Finds a key without counting that as a use of it.
    #[inline(always)]
    pub fn peek(&self, key: &[u8]) -> Option<&'a Record> {
        let record = self.keyspace().table().table_for(key, self.slot).get(key).filter(|record| self.is_live(record));
        bump(if record.is_some() { &self.notes.hits } else { &self.notes.misses });
        if record.is_none() && self.config.notify_keyspace_events.contains(EventClasses::KEY_MISS) {
            self.note_missed(key);
        }
        record
    }

    #[cold]
    fn note_missed(&self, key: &[u8]) {
        self.notes.missed.borrow_mut().push(KeyName { db: self.db, key: key.into() });
    }

    #[inline(always)]
    pub fn record(&self, key: &[u8]) -> Option<&'a Record> {
        self.peek(key).inspect(|record| self.moment.touch(record))
    }

    #[inline(always)]
    pub fn get<T: Type>(&self, key: &[u8]) -> Result<Option<T::View<'a>>, Error> {
        match self.record(key) {
            None => Ok(None),
            Some(record) if record.kind() == T::KIND => Ok(Some(T::view(record, self.moment.horizon))),
            Some(_) => Err(Error::WRONG_TYPE),
        }
    }
}

/// Exclusive access. An overdue key is deleted on sight.
pub struct WriteTx<'a> {
    store: &'a mut Store,
    effects: &'a mut Effects,
    context: &'a Context<'a>,
    /// The store's change count, were the command itself to change nothing.
    unchanged: u64,
}

/// Names a command's effects while an editor is open.
pub struct EffectSink<'a> {
    pub effects: &'a mut Effects,
    pub db: usize,
}

impl EffectSink<'_> {
    /// Replicates this instead of the client's command. Call it again for more.
    #[inline]
    pub fn add(&mut self, args: Args) {
        self.effects.add(Some(self.db), args);
    }

    /// As [`EffectSink::add`], for `head` followed by exactly `count` more arguments.
    pub fn add_with<T: AsRef<[u8]>>(&mut self, head: Args, count: usize, tail: impl IntoIterator<Item = T>) {
        self.effects.add_with(self.db, head, count, tail);
    }

    /// Whether the effects must be ones that Redis 7.4 and Valkey can run.
    pub fn are_for_stock_replicas(&self) -> bool {
        !self.effects.stock_replicas().is_empty()
    }

    /// Refuses `what` while one of the servers that lack it follows this one, since it would skip the write.
    pub fn check_replicas(&self, what: &str, lacking: StockServers) -> Outcome {
        match self.effects.stock_replicas().intersects(lacking) {
            true => {
                Err(Error::new(format!("ERR {what} is refused, because a Redis or Valkey replica might not apply it")))
            }
            false => Ok(()),
        }
    }

    /// Adds an effect that changes nothing a stock replica holds. For one of those it is wrapped, so as to pass by.
    pub fn add_for_moonwake(&mut self, args: Args) {
        if self.are_for_stock_replicas() {
            self.add_with(&[b"ECHO"], 1, [super::wrapped::wrap(args)]);
        } else {
            self.add(args);
        }
    }

    /// Replicates nothing, whatever was changed.
    pub fn none(&mut self) {
        self.effects.named = true;
    }
}

impl<'a> WriteTx<'a> {
    #[inline]
    pub fn new(store: &'a mut Store, effects: &'a mut Effects, context: &'a Context<'a>) -> Self {
        effects.named = false;
        Self { unchanged: store.change_count(), store, effects, context }
    }

    /// Runs a handler and sees to its default effect.
    #[inline(always)]
    pub fn run(mut self, handler: WriteFn, args: Args, reply: &mut dyn Reply) -> Outcome {
        let outcome = handler(&mut self, args, reply);
        // A replica sees overdue keys as alive, so any that the command read as missing must go before it does.
        if !self.notes.is_clear() {
            self.follow_up_reads();
        }
        if !self.effects.named && self.store.change_count() != self.unchanged {
            self.effect(args);
        }
        outcome
    }

    /// The context, borrowed so that it stays usable while an editor is open.
    #[inline]
    pub fn context(&self) -> &'a Context<'a> {
        self.context
    }

    /// For reading any number of keys at once.
    #[inline]
    pub fn reader(&self) -> ReadTx<'_> {
        ReadTx::new(self.store, self.context)
    }

    /// Opens a key of any type.
    #[inline(always)]
    pub fn open<'s>(&'s mut self, key: &'s [u8]) -> OpenKey<'s> {
        self.open_in(self.db, key)
    }

    #[inline(always)]
    pub fn open_in<'s>(&'s mut self, db: usize, key: &'s [u8]) -> OpenKey<'s> {
        self.open_with_effects(db, key).0
    }

    #[inline(always)]
    pub fn edit<'s, T: Type>(&'s mut self, key: &'s [u8]) -> Result<Editor<'s, T>, Error> {
        self.open(key).into_editor().ok_or(Error::WRONG_TYPE)
    }

    #[inline(always)]
    pub fn edit_with_effects<'s, T: Type>(
        &'s mut self,
        key: &'s [u8],
    ) -> Result<(Editor<'s, T>, EffectSink<'s>), Error> {
        let (opened, effects) = self.open_with_effects(self.db, key);
        Ok((opened.into_editor().ok_or(Error::WRONG_TYPE)?, effects))
    }

    #[inline(always)]
    fn open_with_effects<'s>(&'s mut self, db: usize, key: &'s [u8]) -> (OpenKey<'s>, EffectSink<'s>) {
        let Context { moment, notes, slot, .. } = self.context;
        let mut opened = self.store.open_in_slot(db, key, *slot, moment);
        match opened.record() {
            Some(record) if record.is_overdue(moment.horizon) => {
                opened = expire_key(opened, self.effects, db, notes);
                self.unchanged += 1;
            }
            Some(record) => moment.touch(record),
            None => {}
        }
        (opened, EffectSink { effects: self.effects, db })
    }

    #[inline]
    pub fn effects(&mut self) -> EffectSink<'_> {
        EffectSink { effects: self.effects, db: self.context.db }
    }

    /// Replicates this instead of the client's command. Call it again for more.
    #[inline]
    pub fn effect(&mut self, args: Args) {
        self.effects().add(args);
    }

    /// Announces a keyspace event when no key is open.
    #[inline]
    pub fn notify(&mut self, class: EventClasses, name: &'static str, key: &[u8]) {
        self.store.events().add(class, name, self.context.db, key);
    }

    /// Runs upkeep in `db` that names its own effects, and that does not count as the command's doing.
    pub fn aside<R>(&mut self, db: usize, upkeep: impl FnOnce(&mut WriteTx) -> R) -> R {
        let (named, before) = (self.effects.named, self.store.change_count());
        let author = std::mem::take(&mut self.store.trail().author);
        let mut context = Context { db, ..*self.context };
        context.moment.touches = false;
        let result = upkeep(&mut WriteTx::new(self.store, self.effects, &context));
        (self.effects.named, self.store.trail().author) = (named, author);
        self.unchanged += self.store.change_count() - before;
        result
    }

    /// Deletes a key if it is overdue, or else a batch of its overdue fields.
    pub fn expire(&mut self, db: usize, key: &[u8]) {
        self.aside(db, |tx| super::hashes::remove_overdue(tx, key, []));
    }

    /// Deletes a key that a read has found overdue, or stores the count that `PFCOUNT` found stale.
    pub fn follow_up(&mut self, name: &KeyName) {
        self.expire(name.db, &name.key);
        if let Some(count) = self.notes.fresh_count.take() {
            self.aside(name.db, |tx| super::hyperloglog::store_count(tx, &name.key, count));
        }
    }

    #[cold]
    fn follow_up_reads(&mut self) {
        self.notes.overdue.take().iter().for_each(|name| self.follow_up(name));
        for name in self.notes.missed.take() {
            self.store.events().add(EventClasses::KEY_MISS, "keymiss", name.db, &name.key);
        }
    }

    pub fn flush(&mut self, db: usize) {
        self.store.flush(db, self.context.now());
    }

    pub fn flush_all(&mut self) {
        (0..self.config.databases).for_each(|db| self.flush(db));
        self.effects.has_wiped = true;
    }

    pub fn swap_databases(&mut self, first: usize, second: usize) {
        self.store.swap(first, second, self.context.now());
    }
}

/// It takes the key by value so that the caller can keep it in registers.
#[cold]
fn expire_key<'s>(mut opened: OpenKey<'s>, effects: &mut Effects, db: usize, notes: &Notes) -> OpenKey<'s> {
    opened.remove();
    opened.notify(EventClasses::EXPIRED, "expired");
    bump(&notes.expired_keys);
    let named = effects.named;
    effects.add(Some(db), &[b"DEL", opened.key()]);
    effects.named = named;
    opened
}

impl<'a> Deref for ReadTx<'a> {
    type Target = Context<'a>;

    #[inline]
    fn deref(&self) -> &Context<'a> {
        self.context
    }
}

impl<'a> Deref for WriteTx<'a> {
    type Target = Context<'a>;

    #[inline]
    fn deref(&self) -> &Context<'a> {
        self.context
    }
}
