//! Sorted sets: members ordered by score, then by their bytes. No score is NaN.
//!
//! A set is packed in its key's record until it has too many members or too long a one, and stays large from then on.

mod builder;
mod large;
#[cfg(test)]
mod tests;
mod view;

use std::cmp::Ordering;
use std::ops::Range;

pub use builder::{InvalidSortedSet, SortedSetBuilder};
pub use large::LargeSortedSet;
pub use view::SortedSetView;

use super::order::pairs::{self, Weight, weight_at};
use super::packed::{PackingFlags, Rows, Small, SmallBuilder};
use super::{Editor, Kind, Record, Type};

const MAX_MEMBERS: usize = 128;
const MAX_MEMBER_LEN: usize = 255;

pub struct SortedSet;

impl Type for SortedSet {
    const KIND: Kind = Kind::SortedSet;
    type View<'a> = SortedSetView<'a>;

    #[inline]
    fn view(record: &Record, _: u64) -> SortedSetView<'_> {
        SortedSetView::new(record)
    }
}

impl SortedSet {
    #[inline]
    pub fn compare_scores(a: f64, b: f64) -> Ordering {
        // Adding zero turns -0 into 0, which it must tie with.
        (a + 0.0).total_cmp(&(b + 0.0))
    }
}

/// As on Redis, -0 becomes 0 in a set that is still listed whole.
#[inline(always)]
fn small_score(score: f64, flags: PackingFlags) -> f64 {
    if flags.contains(PackingFlags::OUTGROWN) { score } else { score + 0.0 }
}

/// A packed set of members that are in order.
#[inline(always)]
fn small_record<'m>(key: &[u8], pairs: impl Iterator<Item = (&'m [u8], f64)> + Clone) -> Option<Record> {
    let (mut set, flags) = (SmallBuilder::default(), PackingFlags::for_items(pairs.clone().map(|(member, _)| member)));
    set.begin(flags, &[pairs.clone().next()?.0]);
    for (member, score) in pairs {
        set.push_text(member, 0);
        set.push(&small_score(score, flags).code());
    }
    set.finish(Kind::SortedSet, key, 2)
}

impl Editor<'_, SortedSet> {
    /// The set; empty if the key is missing.
    #[inline]
    pub fn members(&self) -> SortedSetView<'_> {
        self.view().unwrap_or_default()
    }

    /// Shows `decide` a member's score, if it has one, and stores the score that it returns, if any.
    #[inline]
    pub fn update(&mut self, member: &[u8], decide: impl FnOnce(Option<f64>) -> Option<f64>) {
        let Some(rows) = self.rows() else {
            self.change_large(|set: &mut LargeSortedSet, changed| set.update(member, decide, changed));
            return;
        };
        let name = rows.code(member, 0);
        let found = rows.find(&name);
        let old = found.map(|row| weight_at(&rows, row));
        let Some(score) = decide(old).filter(|score| Some(*score) != old) else { return };
        if found.is_none() && (rows.is_empty() || rows.len() == MAX_MEMBERS || member.len() > MAX_MEMBER_LEN) {
            return self.rebuild_with(member, score);
        }
        let flags = Small::flags_of(self.record()) | PackingFlags::for_items([member]);
        let row = [name, small_score(score, flags).code()];
        let Some(old_row) = found.map(|row| rows.whole(row)) else {
            let at = pairs::place(&rows, score, member);
            let edit = rows.edit(at..at, &row);
            self.edit_rows(&edit);
            return self.mark_rows(flags);
        };
        let from = if Some(score) > old { old_row.end } else { rows.start() };
        let at = pairs::partition(&rows, from, pairs::before(score, member));
        if at == old_row.start || at == old_row.end {
            let edit = rows.edit(rows.skip(old_row.start, 1)..old_row.end, &row[1..]);
            return self.edit_rows(&edit);
        }
        let edit = rows.edit(old_row.clone(), &[]);
        self.edit_rows(&edit);
        let (rows, at) = (Small::rows(self.record(), 2), at.without(&old_row));
        let edit = rows.edit(at..at, &row);
        self.edit_rows(&edit);
        self.count_with_previous();
    }

    #[inline]
    pub fn remove_member(&mut self, member: &[u8]) -> bool {
        let removed = match self.rows() {
            Some(rows) => {
                let Some(row) = rows.find(&rows.code(member, 0)) else { return false };
                if rows.len() == 1 {
                    self.remove_emptied();
                    return true;
                }
                let edit = rows.edit(rows.whole(row), &[]);
                self.edit_rows(&edit);
                true
            }
            None => self.change_large(|set: &mut LargeSortedSet, changed| set.remove(member, changed)) == Some(true),
        };
        if self.members().is_empty() {
            self.remove_emptied();
        }
        removed
    }

    /// Removes the members at these ranks, all of which must exist.
    #[inline]
    pub fn remove_ranks(&mut self, ranks: Range<usize>) {
        if ranks.is_empty() {
            return;
        }
        if ranks.len() == self.members().len() {
            return self.remove_emptied();
        }
        if let Some(rows) = self.rows() {
            let edit = rows.edit(rows.span(ranks), &[]);
            self.edit_rows(&edit);
        } else {
            self.change_large(|set: &mut LargeSortedSet, changed| set.remove_ranks(ranks, changed));
        }
    }

    /// The members, unless the set is large.
    #[inline(always)]
    fn rows(&self) -> Option<Rows<'_>> {
        self.record().is_none_or(|record| record.as_large().is_none()).then(|| Small::rows(self.record(), 2))
    }

    /// Stores a set that is missing, or too small for a new member, afresh.
    #[inline(never)]
    fn rebuild_with(&mut self, member: &[u8], score: f64) {
        let old = self.members();
        let record = match old.is_empty() && member.len() <= MAX_MEMBER_LEN {
            true => small_record(self.key(), [(member, score)].into_iter()),
            false => {
                let mut set = SortedSetBuilder::default();
                old.visit(0..old.len(), false, |member, score| set.push(member, score));
                set.push(member, score);
                set.finish(self.key()).ok().flatten()
            }
        };
        self.put_value(record.expect("the member is new"));
    }
}
