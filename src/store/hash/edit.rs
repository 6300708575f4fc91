//! Changes to a hash. Overdue fields count as present here: callers remove those that they are about to name.

use super::small::{self, Small};
use super::{Field, Hash, HashBuilder};
use crate::store::{Editor, Members, Record};

impl Editor<'_, Hash> {
    #[inline]
    fn small(&self) -> Small<'_> {
        self.record().map(Small::of).unwrap_or_default()
    }

    /// Shows `decide` the field, and stores the value and deadline that it returns, if any.
    #[inline]
    pub fn update<V: AsRef<[u8]>>(
        &mut self,
        name: &[u8],
        decide: impl FnOnce(Option<Field>) -> Option<(V, Option<u64>)>,
    ) -> bool {
        let record = self.record();
        if record.is_some_and(|record| record.as_large().is_some()) {
            return self.update_large(name, |old| {
                decide(old).map(|(value, deadline)| Field { name, value: value.as_ref(), deadline }.to_record())
            });
        }
        let small = record.map(Small::of).unwrap_or_default();
        let (old, at) = small.find(name).unzip();
        let Some((value, deadline)) = decide(old) else { return false };
        let field = Field { name, value: value.as_ref(), deadline };
        let (len, old_deadline) = (small.len + usize::from(old.is_none()), old.and_then(|old| old.deadline));
        let at = at.unwrap_or(small.bytes.len()..small.bytes.len());
        if small.len > 0 && small.has_room(len, field, at.len()) {
            let (size, count) = (small.size_of(field), small.count_for(len));
            small::write(self.splice(at, size, count), field);
            self.mind_earliest(old_deadline, deadline);
        } else {
            self.put_built(rebuilt_with(small, field, len));
        }
        true
    }

    /// Returns whether the field is new. It is left without a deadline.
    #[inline]
    pub fn set(&mut self, name: &[u8], value: &[u8]) -> bool {
        let mut is_new = false;
        self.update(name, |old| {
            is_new = old.is_none();
            Some((value, None))
        });
        is_new
    }

    /// Returns how many of the fields are new.
    #[inline]
    pub fn set_all(&mut self, pairs: &[[&[u8]; 2]]) -> usize {
        if !self.exists() {
            let mut hash = HashBuilder::expecting(pairs.len());
            if pairs.iter().all(|[name, value]| hash.add(name, value, None).is_ok()) {
                self.put_built(hash);
                return pairs.len();
            }
        }
        pairs.iter().filter(|[name, value]| self.set(name, value)).count()
    }

    /// Does nothing to a missing field.
    pub fn set_field_deadline(&mut self, name: &[u8], deadline: Option<u64>) {
        let small = self.small();
        match small.find(name) {
            Some((old, at)) if small.is_timed => {
                let (old_deadline, count, bytes) =
                    (old.deadline, small.count_for(small.len), small::encode_deadline(deadline));
                self.splice(at.end - bytes.len()..at.end, bytes.len(), count).copy_from_slice(&bytes);
                self.mind_earliest(old_deadline, deadline);
            }
            Some((old, _)) => self.put_built(rebuilt_with(small, Field { deadline, ..old }, small.len)),
            None => _ = self.update_large(name, |old| Some(Field { deadline, ..old? }.to_record())),
        }
    }

    #[inline]
    pub fn remove_field(&mut self, name: &[u8]) -> bool {
        let (view, small) = (self.view().unwrap_or_default(), self.small());
        let was_last = view.large.map_or(small.len, |large| large.table().len()) == 1;
        let removed = match small.find(name) {
            Some((Field { deadline, .. }, at)) => {
                let count = small.count_for(small.len - 1);
                if !was_last {
                    self.splice(at, 0, count);
                    self.mind_earliest(deadline, None);
                }
                true
            }
            None => self.change_large(|large: &mut Members<Hash>, changed| large.remove(name, changed)) == Some(true),
        };
        if removed && was_last {
            self.remove_emptied();
        }
        removed
    }

    /// Keeps a packed hash's earliest deadline true, now that a field's has gone from `old` to `new`.
    #[inline]
    fn mind_earliest(&mut self, old: Option<u64>, new: Option<u64>) {
        if old == new {
            return;
        }
        let small = self.small();
        let earliest = match small.earliest() {
            earliest if earliest == old => small.iter().filter_map(|field| field.deadline).min(),
            earliest => earliest.into_iter().chain(new).min(),
        };
        if earliest != small.earliest() {
            let (bytes, count) = (small::encode_deadline(earliest), small.count_for(small.len));
            self.splice(0..bytes.len(), bytes.len(), count).copy_from_slice(&bytes);
            self.note_part_deadline(earliest);
        }
    }

    #[inline]
    fn update_large(&mut self, name: &[u8], decide: impl FnOnce(Option<Field>) -> Option<Record>) -> bool {
        let decide = |old: Option<&Record>| decide(old.map(Field::of));
        self.change_large(|large: &mut Members<Hash>, changed| large.update(name, changed, decide)) == Some(true)
    }

    #[inline]
    fn put_built(&mut self, hash: HashBuilder) {
        if let Some(record) = hash.finish(self.key()) {
            self.put_value(record);
        }
    }
}

/// A copy that has `field`, and so `len` fields in all.
#[inline(never)]
fn rebuilt_with(small: Small, field: Field, len: usize) -> HashBuilder {
    let mut hash = HashBuilder::expecting(len);
    small.iter().for_each(|old| _ = hash.push(if old.name == field.name { field } else { old }));
    if len > small.len {
        hash.push(field);
    }
    hash
}
