//! Changes to a hash. Overdue fields count as present here: callers remove those that they are about to name.

use super::large::LargeHash;
use super::{Field, FieldValue, Hash, HashBuilder, code_deadline, earliest_in, fields_of, small};
use crate::store::Editor;
use crate::store::open_key::Changed;
use crate::store::packed::{At, PackingFlags, Small};

impl Editor<'_, Hash> {
    #[inline(always)]
    fn is_large(&self) -> bool {
        self.record().is_some_and(|record| record.as_large().is_some())
    }

    /// Shows `decide` the field, and stores the value and deadline that it returns, if any.
    #[inline(always)]
    pub fn update<V: FieldValue>(
        &mut self,
        name: &[u8],
        decide: impl FnOnce(Option<Field>) -> Option<(V, Option<u64>)>,
    ) -> bool {
        if self.is_large() {
            return self.update_large(name, |old| decide(old).map(Some));
        }
        let rows = small::rows(self.record());
        let found = rows.find(&rows.code(name, 0));
        let old = found.map(|row| Field::at(&rows, row));
        let Some((value, deadline)) = decide(old) else { return false };
        let old_deadline = old.and_then(|old| old.deadline);
        if let Some(row) = found
            && deadline == old_deadline
            && let new = value.code(rows.label(1))
            && let Some(overlay) = rows.overlay(rows.skip(row, 1), &new)
        {
            self.overlay_item(overlay, &new);
        } else {
            self.store_packed(name, found, &value.text(), [old_deadline, deadline]);
        }
        true
    }

    #[inline(never)]
    fn update_large<V: FieldValue>(
        &mut self,
        name: &[u8],
        decide: impl FnOnce(Option<Field>) -> Option<Option<(V, Option<u64>)>>,
    ) -> bool {
        self.change_large(|large: &mut LargeHash, changed| large.update(name, changed, decide)) == Some(true)
    }

    #[inline(never)]
    fn store_packed(
        &mut self,
        name: &[u8],
        found: Option<At>,
        value: &[u8],
        [old_deadline, deadline]: [Option<u64>; 2],
    ) {
        let rows = small::rows(self.record());
        let flags = Small::flags_of(self.record()) | PackingFlags::for_items([name, value]);
        let row = [rows.code(name, 0), rows.code(value, 1), code_deadline(deadline)];
        let edit = match found {
            Some(row_start) => rows.edit(rows.skip(row_start, 1)..rows.next_row(row_start), &row[1..rows.width()]),
            None => rows.edit(rows.end()..rows.end(), &row[..rows.width()]),
        };
        let has_room = small::fits(flags, edit.lens[1], rows.size().wrapping_add_signed(edit.growth()));
        if rows.is_empty() || !has_room || deadline.is_some() && !flags.contains(PackingFlags::TIMED) {
            return self.rebuild_with(name, value, deadline, found.is_none());
        }
        self.edit_rows(&edit);
        self.mark_rows(flags);
        self.mind_earliest(old_deadline, deadline);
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
                self.put_built(&mut hash);
                return pairs.len();
            }
        }
        pairs.iter().filter(|[name, value]| self.set(name, value)).count()
    }

    /// Does nothing to a missing field.
    pub fn set_field_deadline(&mut self, name: &[u8], deadline: Option<u64>) {
        if self.change_large(|large: &mut LargeHash, changed| large.set_deadline(name, deadline, changed)).is_some() {
            return;
        }
        let rows = small::rows(self.record());
        let Some(row) = rows.find(&rows.code(name, 0)) else { return };
        let old = Field::at(&rows, row);
        if Small::flags_of(self.record()).contains(PackingFlags::TIMED) {
            let (old, new) = (old.deadline, [code_deadline(deadline)]);
            let edit = rows.edit(rows.skip(row, 2)..rows.next_row(row), &new);
            self.edit_rows(&edit);
            self.mind_earliest(old, deadline);
        } else {
            let value = old.value.text().to_vec();
            self.rebuild_with(name, &value, deadline, false);
        }
    }

    #[inline]
    pub fn remove_field(&mut self, name: &[u8]) -> bool {
        let remove = |large: &mut LargeHash, changed: &mut Changed<LargeHash>| {
            (large.update::<&[u8]>(name, changed, |old| old.map(|_| None)), large.fields.len())
        };
        let (removed, left) = self.change_large(remove).unwrap_or_else(|| {
            let rows = small::rows(self.record());
            let Some(row) = rows.find(&rows.code(name, 0)) else { return (false, rows.len()) };
            let (deadline, left) = (Field::at(&rows, row).deadline, rows.len() - 1);
            if left > 0 {
                let edit = rows.edit(rows.whole(row), &[]);
                self.edit_rows(&edit);
                self.mind_earliest(deadline, None);
            }
            (true, left)
        });
        if removed && left == 0 {
            self.remove_emptied();
        }
        removed
    }

    /// Keeps a packed hash's earliest deadline true, now that a field's has gone from `old` to `new`.
    #[inline(always)]
    fn mind_earliest(&mut self, old: Option<u64>, new: Option<u64>) {
        if old != new {
            self.find_earliest(old, new.map(|deadline| deadline.max(1)));
        }
    }

    fn find_earliest(&mut self, old: Option<u64>, new: Option<u64>) {
        let earliest = match small::earliest(self.record()) {
            earliest if earliest == old => earliest_in(small::rows(self.record())),
            earliest => earliest.into_iter().chain(new).min(),
        };
        let before = small::earliest(self.record());
        if earliest != before {
            self.amend_header(Small::EARLIEST.start, &earliest.unwrap_or(0).to_le_bytes());
            self.note_part_deadline(before.is_some(), earliest);
        }
    }

    /// Stores a missing or packed hash afresh, with a field that its form cannot take.
    #[inline(never)]
    fn rebuild_with(&mut self, name: &[u8], value: &[u8], deadline: Option<u64>, is_new: bool) {
        let (rows, mut flags) = (small::rows(self.record()), Small::flags_of(self.record()));
        flags.set(PackingFlags::TIMED, flags.contains(PackingFlags::TIMED) || deadline.is_some());
        let mut hash = HashBuilder::with_flags(rows.len() + usize::from(is_new), flags);
        for old in fields_of(rows) {
            match old.name.text() {
                other if *other == *name => hash.push(name, value, deadline, false),
                other => hash.push(&other, &old.value.text(), old.deadline, false),
            };
        }
        if is_new {
            hash.push(name, value, deadline, false);
        }
        self.put_built(&mut hash);
    }

    #[inline]
    fn put_built(&mut self, hash: &mut HashBuilder) {
        if let Some(record) = hash.finish(self.key()) {
            self.put_value(record);
        }
    }
}
