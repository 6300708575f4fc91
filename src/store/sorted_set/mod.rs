//! Sorted sets: members ordered by score, then by their bytes. No score is NaN.
//!
//! A set is packed in its key's record until it has too many members or too long a one, and stays large from then on.

mod builder;
mod large;
mod packed;
#[cfg(test)]
mod tests;
mod view;

use std::cmp::Ordering;
use std::ops::{Deref, Range};

pub use builder::{InvalidSortedSet, SortedSetBuilder};
pub use large::LargeSortedSet;
use large::Scored;
use packed::{Entry, Head, MAX_MEMBER_LEN, MAX_MEMBERS, Stored};
pub use view::SortedSetView;

use super::packed::Buffer;
use super::{Editor, Kind, Record, Type};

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

/// Whether one entry sorts before another. The first one's member is fetched only for a tie.
#[inline]
fn precedes<M: Deref<Target = [u8]>>(
    score: f64,
    member: impl FnOnce() -> M,
    other_score: f64,
    other_member: &[u8],
) -> bool {
    if score == other_score { *member() < *other_member } else { score < other_score }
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
        let Some((bytes, len)) = self.packed() else {
            self.change_large(|set: &mut LargeSortedSet, changed| set.update(member, decide, changed));
            return;
        };
        let found = packed::find(bytes, member);
        let old_score = found.ok().map(Entry::score);
        let Some(score) = decide(old_score).filter(|score| Some(*score) != old_score) else { return };
        match found {
            Ok(entry) => {
                let old = entry.span();
                let at = packed::place(bytes, if Some(score) > old_score { old.end } else { 0 }, score, member);
                if (old.start..=old.end).contains(&at) {
                    return self.write_entry(old, member, score, len);
                }
                self.splice(old.clone(), 0, len - 1);
                let at = if at > old.start { at - old.len() } else { at };
                self.write_entry(at..at, member, score, len);
            }
            Err(_) if usize::from(len) == MAX_MEMBERS || member.len() > MAX_MEMBER_LEN => self.outgrow(member, score),
            Err(last) => {
                // Scores are often times, so a new member tends to go last.
                let goes_last = last.is_none_or(|last| last.precedes(score, member));
                let at = if goes_last { bytes.len() } else { packed::place(bytes, 0, score, member) };
                self.write_entry(at..at, member, score, len + 1);
            }
        }
    }

    #[inline]
    pub fn remove_member(&mut self, member: &[u8]) -> bool {
        let removed = match self.packed() {
            Some((bytes, len)) => {
                let Ok(span) = packed::find(bytes, member).map(Entry::span) else { return false };
                self.splice(span, 0, len - 1);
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
        if let Some((bytes, len)) = self.packed() {
            let first = packed::entries(bytes).pass(ranks.start);
            let span = first.offset..first.pass(ranks.len()).offset;
            self.splice(span, 0, len - ranks.len() as u8);
        } else {
            self.change_large(|set: &mut LargeSortedSet, changed| set.remove_ranks(ranks, changed));
        }
    }

    /// The entries and their number, unless the set is large.
    #[inline]
    fn packed(&self) -> Option<(&[u8], u8)> {
        match self.record() {
            Some(record) => record.as_large().is_none().then(|| (record.value(), record.count() as u8)),
            None => Some((&[], 0)),
        }
    }

    #[inline]
    fn write_entry(&mut self, over: Range<usize>, member: &[u8], score: f64, len: u8) {
        let Some(record) = self.record() else {
            let mut bytes = Buffer::new();
            packed::begin(&mut bytes, member);
            packed::push(&mut bytes, member, score);
            let record = Record::packed(Kind::SortedSet, self.key(), &bytes, 1);
            return self.put_value(record);
        };
        let member = Stored::new(record.value(), member);
        let head = Head::new(member, score);
        let (start, rest) =
            self.splice(over, head.bytes().len() + member.rest.len(), len).split_at_mut(head.bytes().len());
        start.copy_from_slice(head.bytes());
        rest.copy_from_slice(member.rest);
    }

    /// Turns the packed set into a large one that has a new member too.
    #[cold]
    fn outgrow(&mut self, member: &[u8], score: f64) {
        let mut items: Vec<_> = self.members().iter().map(|(member, score)| Scored::new(&member, score)).collect();
        let rank = items.partition_point(|item| precedes(item.score, || item.member.key(), score, member));
        items.insert(rank, Scored::new(member, score));
        let set = LargeSortedSet::from_sorted(items.into_iter()).expect("the members are distinct");
        let record = Record::large(self.key(), set);
        self.put_value(record);
    }
}
