//! The one path by which a key changes.
//!
//! Every change made here is counted, recorded for undo and shown to watchers, so no command can forget to.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use super::keyspace::{NO_DEADLINE, Tally, word_for};
use super::table::Place;
use super::undo::{Change, SavedKey};
use super::{Changes, EventClasses, Kind, LargeVariant, Mark, Moment, Record, Type};

/// A key, present or not, that has been looked up for writing.
pub struct OpenKey<'a> {
    place: Place<'a>,
    tally: &'a mut Tally,
    moment: &'a Moment,
    emptied: bool,
    log: KeyLog<'a>,
}

/// Where the changes to one key are recorded.
struct KeyLog<'a> {
    changes: &'a mut Changes,
    db: usize,
    key: &'a [u8],
    hash: u64,
    saved_key: Option<SavedKey>,
}

impl KeyLog<'_> {
    #[inline(always)]
    fn write(&mut self, change: impl FnOnce() -> Change, bytes: &[u8]) {
        self.changes.interests.note_write(self.db, self.key, self.hash);
        self.write_unwatched(change, bytes);
    }

    #[inline(always)]
    fn write_unwatched(&mut self, change: impl FnOnce() -> Change, bytes: &[u8]) {
        self.changes.count += 1;
        self.changes.trail.add(Mark::Changed, self.key);
        if self.changes.undo.recording {
            self.record(change, bytes);
        }
    }

    /// Inlined, it would be taken for cold, and then copy its step through the stack.
    #[inline(never)]
    fn record(&mut self, change: impl FnOnce() -> Change, bytes: &[u8]) {
        let undo = &mut self.changes.undo;
        if !undo.covers(self.db, self.key, self.hash) {
            let key = self.saved_key.unwrap_or_else(|| undo.save_key(self.db, self.key));
            self.saved_key = Some(key);
            undo.push(key, change, bytes);
        }
    }

    #[inline(always)]
    fn is_recording(&self) -> bool {
        self.changes.undo.recording && !self.changes.undo.covers(self.db, self.key, self.hash)
    }

    #[inline]
    fn note_created(&mut self, bytes: usize) {
        self.changes.undo.created = self.changes.undo.created.wrapping_add(bytes);
    }
}

impl<'a> OpenKey<'a> {
    #[inline(always)]
    pub(super) fn new(
        place: Place<'a>,
        tally: &'a mut Tally,
        changes: &'a mut Changes,
        db: usize,
        key: &'a [u8],
        moment: &'a Moment,
    ) -> Self {
        let log = KeyLog { changes, db, key, hash: place.hash(), saved_key: None };
        Self { place, tally, moment, emptied: false, log }
    }

    #[inline]
    pub fn key(&self) -> &'a [u8] {
        self.log.key
    }

    #[inline]
    pub fn moment(&self) -> &'a Moment {
        self.moment
    }

    #[inline(always)]
    pub fn record(&self) -> Option<&Record> {
        self.place.get()
    }

    #[inline(always)]
    pub fn exists(&self) -> bool {
        self.record().is_some()
    }

    #[inline]
    pub fn deadline(&self) -> Option<u64> {
        self.record()?.deadline()
    }

    /// This key as one type, unless it holds another.
    #[inline(always)]
    pub fn into_editor<T: Type>(self) -> Option<Editor<'a, T>> {
        self.record().is_none_or(|record| record.kind() == T::KIND).then_some(Editor(self, PhantomData))
    }

    /// Stores a record made for this key, with the deadline that the record carries.
    #[inline]
    pub fn put(&mut self, record: Record) {
        debug_assert_eq!(record.key(), self.key());
        match self.record() {
            Some(old) => {
                record.set_usage(old.usage());
                self.moment.note_change(&record);
            }
            None => {
                self.moment.first_use(&record);
                self.notify(EventClasses::NEW_KEY, "new");
            }
        }
        self.log.note_created(record.memory());
        let old = self.exchange(Some(record));
        if self.log.is_recording() {
            self.log.changes.undo.expect_replacement(self.log.hash);
        }
        self.log.write(|| Change::Replaced(old), &[]);
    }

    /// Makes undo put back this very value. Undoing a large one step by step gives the same members in another order.
    pub fn preserve(&mut self) {
        if let Some(record) = self.record().filter(|it| it.as_large().is_some() && self.log.is_recording()).cloned() {
            let undo = &mut self.log.changes.undo;
            undo.expect_replacement(self.log.hash);
            let key = undo.save_key(self.log.db, self.log.key);
            undo.push(key, || Change::Replaced(Some(record)), &[]);
        }
    }

    /// As [`OpenKey::put`], for a command that replaces the value whole, whatever it was.
    #[inline]
    pub fn overwrite(&mut self, record: Record) {
        if self.log.changes.events.wanted.intersects(EventClasses::OVERWRITTEN | EventClasses::TYPE_CHANGED) {
            self.notify_overwritten(self.kind(), record.kind());
        }
        self.put(record);
    }

    pub fn kind(&self) -> Option<Kind> {
        self.record().map(Record::kind)
    }

    pub fn notify_overwritten(&mut self, old: Option<Kind>, new: Kind) {
        if old.is_some() {
            self.notify(EventClasses::OVERWRITTEN, "overwritten");
        }
        if old.is_some_and(|old| old != new) {
            self.notify(EventClasses::TYPE_CHANGED, "type_changed");
        }
    }

    /// Names fields for the hash event that is announced next.
    #[inline(always)]
    pub fn name_fields(&mut self, names: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        self.log.changes.events.name_fields(names);
    }

    /// Announces an event about a hash's fields.
    #[inline(always)]
    pub fn notify_fields(&mut self, name: &'static str, fields: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        self.name_fields(fields);
        self.notify(EventClasses::HASH, name);
    }

    /// Trips `WATCH` without a change, where Redis does.
    pub fn trip_watchers(&mut self) {
        self.log.changes.interests.note_write(self.log.db, self.log.key, self.log.hash);
    }

    /// Gives the key another's history of use.
    pub fn copy_usage(&self, from: &Record) {
        if let Some(record) = self.record() {
            record.set_usage(from.usage());
            self.moment.note_change(record);
        }
    }

    /// Returns whether there was a key to remove.
    #[inline]
    pub fn remove(&mut self) -> bool {
        let Some(old) = self.exchange(None) else { return false };
        let is_overdue = old.is_overdue(self.moment.now);
        if is_overdue {
            // It is no client's own doing.
            self.log.changes.trail.add_by(0, Mark::Changed, self.log.key);
        }
        // To a watcher an overdue key was gone already. A blocked reader of a stream still has to hear of it.
        if is_overdue && old.kind() != Kind::Stream {
            self.log.write_unwatched(|| Change::Replaced(Some(old)), &[]);
        } else {
            self.log.write(|| Change::Replaced(Some(old)), &[]);
        }
        true
    }

    /// Does nothing to a missing key.
    #[inline(always)]
    pub fn set_deadline(&mut self, deadline: Option<u64>) {
        if let Some(old) = self.exchange_deadline(word_for(deadline)) {
            self.log.write(move || Change::Deadline(old), &[]);
        }
    }

    /// Announces a keyspace event for this key, followed by `del` if the change removed a collection's last item.
    #[inline(always)]
    pub fn notify(&mut self, class: EventClasses, name: &'static str) {
        let KeyLog { changes, db, key, .. } = &mut self.log;
        changes.events.add(class, name, *db, key);
        if std::mem::take(&mut self.emptied) && self.place.get().is_none() {
            changes.events.add(EventClasses::GENERIC, "del", *db, key);
        }
    }

    /// Stores another form of the value and keeps the key's deadline.
    #[inline]
    pub(super) fn put_value(&mut self, record: Record) {
        self.put(record.with_deadline(self.deadline()));
    }

    /// Removes a collection that has lost its last item.
    #[inline]
    pub(super) fn remove_emptied(&mut self) {
        self.emptied = self.remove();
    }

    /// Makes `range` of a string or packed value `len` bytes long, and returns it to be filled.
    ///
    /// `count` is the number of packed items afterwards. The key must exist.
    #[inline(always)]
    pub(super) fn splice(&mut self, range: Range<usize>, len: usize, count: u8) -> &mut [u8] {
        let record = self.place.get_mut().expect("editors create a key before they splice it");
        let (start, old_count) = (range.start as u32, record.count() as u8);
        let change = move || Change::Spliced { start, len: len as u32, count: old_count };
        self.log.write(change, &record.value()[range.clone()]);
        self.moment.note_change(record);
        if len != range.len() || record.is_shared() {
            self.log.note_created(len.saturating_sub(range.len()));
            let old = record.allocated();
            record.resize(range.clone(), len, count);
            self.tally.reweigh(&mut self.log.changes.data_bytes, old, record.allocated());
        }
        record.resize(range.start..range.start + len, len, count)
    }

    /// Runs `change` on the large collection, if the key holds one. It must report each thing that it changes.
    #[inline]
    pub(super) fn change_large<C: LargeVariant, R>(
        &mut self,
        change: impl FnOnce(&mut C, &mut Changed<'_, 'a, C>) -> R,
    ) -> Option<R> {
        self.record()?.as_large()?;
        let record = self.place.get_mut()?;
        let (old, count, had_deadline) = (record.memory(), self.log.changes.count, record.has_part_with_deadline());
        let collection = C::of_mut(record.as_large_mut()?)?;
        let result = change(collection, &mut Changed(&mut self.log, PhantomData));
        let deadline = collection.next_deadline();
        record.reweigh();
        self.tally.reweigh(&mut self.log.changes.data_bytes, old, record.memory());
        self.log.note_created(record.memory().saturating_sub(old));
        if self.log.changes.count != count {
            self.moment.note_change(record);
        }
        self.note_part_deadline(had_deadline, deadline);
        Some(result)
    }

    /// Has the sweep look at this key once a part of it is due.
    #[inline]
    pub(super) fn note_part_deadline(&mut self, had_one: bool, deadline: Option<u64>) {
        self.tally.exchange_parts(had_one, deadline.is_some());
        if let Some(deadline) = deadline {
            self.place.note_deadline(deadline);
        }
    }

    /// Counts the latest change as one with the change before it, as the two halves of a move are.
    #[inline]
    pub fn count_with_previous(&mut self) {
        self.log.changes.count -= 1;
    }

    /// Reverses a change. The watchers, events and count are rolled back as a whole by the store.
    pub(super) fn revert(&mut self, change: Change, bytes: &[u8]) {
        match (change, self.place.get_mut()) {
            (Change::Replaced(old), _) => drop(self.exchange(old)),
            (Change::Deadline(old), _) => drop(self.exchange_deadline(old)),
            (Change::Spliced { start, len, count }, Some(record)) => {
                let (old, had_deadline) = (record.memory(), record.has_part_with_deadline());
                record.resize(start as usize..start as usize + len as usize, bytes.len(), count).copy_from_slice(bytes);
                self.tally.exchange_parts(had_deadline, record.has_part_with_deadline());
                self.tally.reweigh(&mut self.log.changes.data_bytes, old, record.memory());
            }
            (Change::Large(step), Some(record)) => {
                let (old, had_deadline) = (record.memory(), record.has_part_with_deadline());
                record.as_large_mut().expect("steps are undone in order").undo(step, bytes);
                self.tally.exchange_parts(had_deadline, record.has_part_with_deadline());
                record.reweigh();
                self.tally.reweigh(&mut self.log.changes.data_bytes, old, record.memory());
                let deadline = record.next_deadline();
                self.place.note_deadline(deadline);
            }
            _ => unreachable!("steps are undone in order"),
        }
    }

    #[inline]
    fn exchange(&mut self, record: Option<Record>) -> Option<Record> {
        let old = match record {
            Some(record) => {
                let deadline = record.next_deadline();
                let old = self.place.put(record);
                self.place.note_deadline(deadline);
                old
            }
            None => self.place.remove(),
        };
        self.tally.exchange(&mut self.log.changes.data_bytes, old.as_ref(), self.place.get());
        old
    }

    #[inline]
    fn exchange_deadline(&mut self, word: u64) -> Option<u64> {
        let record = self.place.get_mut()?;
        let (old, old_size) = (record.word(), record.allocated());
        record.set_word(word);
        self.moment.note_change(record);
        self.tally.reweigh(&mut self.log.changes.data_bytes, old_size, record.allocated());
        self.tally.exchange_deadline(old, word);
        if word != NO_DEADLINE {
            self.place.note_deadline(word);
        }
        Some(old)
    }
}

/// Takes the report of each change to a large collection.
pub(super) struct Changed<'l, 'a, C>(&'l mut KeyLog<'a>, PhantomData<C>);

impl<C: LargeVariant> Changed<'_, '_, C> {
    /// Whether steps are kept. Report a change either way, but skip any costly copy that only undo would need.
    #[inline]
    pub fn is_recording(&self) -> bool {
        self.0.is_recording()
    }

    /// Reports a change, with the step that reverses it and any bytes that the step needs.
    #[inline(always)]
    pub fn report(&mut self, step: C::Undo, bytes: &[u8]) {
        self.0.write(|| Change::Large(C::wrap(step)), bytes);
    }

    /// As [`OpenKey::count_with_previous`].
    #[inline]
    pub fn count_with_previous(&mut self) {
        self.0.changes.count -= 1;
    }

    /// As [`Changed::report`], for bookkeeping that neither trips `WATCH` nor wakes a blocked client.
    #[inline]
    pub fn report_unwatched(&mut self, step: C::Undo, bytes: &[u8]) {
        self.0.write_unwatched(|| Change::Large(C::wrap(step)), bytes);
    }

    /// Counts memory that a reported step keeps alive, such as a removed member.
    #[inline]
    pub fn retains(&mut self, bytes: usize) {
        if self.is_recording() {
            self.0.changes.undo.retained += bytes;
        }
    }
}

/// A key that is empty or holds a `T`. A missing collection acts as an empty one, and an emptied one is removed.
pub struct Editor<'a, T>(OpenKey<'a>, PhantomData<T>);

impl<T: Type> Editor<'_, T> {
    #[inline]
    pub fn view(&self) -> Option<T::View<'_>> {
        self.record().map(|record| T::view(record, self.moment.horizon))
    }
}

impl<'a, T> Deref for Editor<'a, T> {
    type Target = OpenKey<'a>;

    #[inline]
    fn deref(&self) -> &OpenKey<'a> {
        &self.0
    }
}

impl<T> DerefMut for Editor<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
