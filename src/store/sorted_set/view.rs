//! Reading a sorted set, whichever form it has. Every range is first turned into ranks.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::large::{LargeSortedSet, Scored, score_of};
use super::packed::{self, Entries, Entry, MAX_MEMBERS};
use crate::store::{Member, Record, tree};

#[derive(Clone, Copy)]
pub struct SortedSetView<'a>(Form<'a>);

#[derive(Clone, Copy)]
enum Form<'a> {
    Packed { bytes: &'a [u8], len: usize },
    Large(&'a LargeSortedSet),
}

/// An empty set, which is what a missing key acts as.
impl Default for SortedSetView<'_> {
    fn default() -> Self {
        Self(Form::Packed { bytes: &[], len: 0 })
    }
}

impl<'a> SortedSetView<'a> {
    #[inline]
    pub(super) fn new(record: &'a Record) -> Self {
        Self(
            record
                .collection()
                .map_or_else(|| Form::Packed { bytes: record.value(), len: record.count() }, Form::Large),
        )
    }

    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Form::Packed { len, .. } => len,
            Form::Large(set) => set.order.len(),
        }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn score(self, member: &[u8]) -> Option<f64> {
        match self.0 {
            Form::Packed { bytes, .. } => packed::find(bytes, member).ok().map(Entry::score),
            Form::Large(set) => set.members.get(member).map(score_of),
        }
    }

    pub fn is_packed(self) -> bool {
        matches!(self.0, Form::Packed { .. })
    }

    pub fn get(self, rank: usize) -> Option<(Member<'a>, f64)> {
        match self.0 {
            Form::Packed { .. } => self.range(rank..rank + 1).next(),
            Form::Large(set) => set.order.get(rank).map(|item| (Member::Bytes(item.member.key()), item.score)),
        }
    }

    /// A member's rank from the lowest, and its score.
    pub fn rank(self, member: &[u8]) -> Option<(usize, f64)> {
        match self.0 {
            Form::Packed { bytes, .. } => {
                let member = packed::Stored::new(bytes, member);
                let (rank, entry) = packed::entries(bytes).enumerate().find(|(_, entry)| entry.has_member(member))?;
                Some((rank, entry.score()))
            }
            Form::Large(set) => self.score(member).map(|score| (set.rank(score, member), score)),
        }
    }

    /// The ranks after the scores that are `too_low`, up to the first that is `too_high`.
    #[inline]
    pub fn ranks_by_score(self, too_low: impl Fn(f64) -> bool, too_high: impl Fn(f64) -> bool) -> Range<usize> {
        self.ranks_where(|item| too_low(item.score()), |item| too_high(item.score()))
    }

    /// The same by member, for sets whose scores are all equal.
    pub fn ranks_by_member(self, too_low: impl Fn(&[u8]) -> bool, too_high: impl Fn(&[u8]) -> bool) -> Range<usize> {
        self.ranks_where(|item| too_low(&item.member()), |item| too_high(&item.member()))
    }

    #[inline]
    fn ranks_where(self, too_low: impl Fn(Item) -> bool, too_high: impl Fn(Item) -> bool) -> Range<usize> {
        match self.0 {
            Form::Packed { bytes, .. } => {
                let mut entries = packed::entries(bytes);
                let start = entries.pass_while(|entry| too_low(Item::Packed(entry)));
                start..start + entries.pass_while(|entry| !too_high(Item::Packed(entry)))
            }
            Form::Large(set) => match set.order.seek(|item| too_low(Item::Large(item))) {
                (start, Some(first)) if !too_high(Item::Large(first)) => {
                    start..set.order.seek(|item| !too_high(Item::Large(item))).0.max(start)
                }
                (start, _) => start..start,
            },
        }
    }

    /// Members with their scores, from the lowest.
    pub fn iter(self) -> impl Iterator<Item = (Member<'a>, f64)> {
        self.range(0..self.len())
    }

    #[inline]
    pub fn range(self, ranks: Range<usize>) -> impl Iterator<Item = (Member<'a>, f64)> {
        self.items(ranks).map(|item| (item.member(), item.score()))
    }

    #[inline]
    fn items(self, ranks: Range<usize>) -> Items<'a> {
        match self.0 {
            Form::Packed { bytes, .. } => Items::Packed(packed::entries(bytes).pass(ranks.start).take(ranks.len())),
            Form::Large(set) => Items::Large(set.order.range(ranks).preparing(Scored::prefetch)),
        }
    }

    /// The members of a range whose scores `test` makes something of. No other member is fetched.
    #[inline]
    pub fn filter_by_score<T>(
        self,
        ranks: Range<usize>,
        test: impl Fn(f64) -> Option<T>,
    ) -> impl Iterator<Item = (Member<'a>, f64, T)> {
        let items = match self.0 {
            Form::Packed { .. } => self.items(ranks),
            Form::Large(set) => Items::Large(set.order.range(ranks)),
        };
        items.filter_map(move |item| test(item.score()).map(|found| (item.member(), item.score(), found)))
    }

    /// Visits a range from its lowest rank up, or from its highest down.
    #[inline]
    pub fn visit(self, ranks: Range<usize>, descending: bool, mut visit: impl FnMut(&[u8], f64)) {
        match self.0 {
            Form::Packed { bytes, .. } => {
                let entries = packed::entries(bytes).pass(ranks.start).take(ranks.len());
                if !descending {
                    return packed::visit(bytes, entries, visit);
                }
                let mut ascending = ArrayVec::<_, MAX_MEMBERS>::new();
                ascending.extend(entries);
                packed::visit(bytes, ascending.iter().rev().copied(), visit);
            }
            Form::Large(set) => {
                let items = set.order.range(ranks).preparing(Scored::prefetch);
                let visit = |item: &Scored| visit(item.member.key(), item.score);
                if descending { items.rev().for_each(visit) } else { items.for_each(visit) }
            }
        }
    }

    /// One step of `ZSCAN`. Returns the next cursor. A packed set is visited whole.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(Member<'a>, f64)) -> u64 {
        match self.0 {
            Form::Packed { .. } => {
                self.iter().for_each(|(member, score)| visit(member, score));
                0
            }
            Form::Large(set) => {
                set.members.scan(cursor, count, |member| visit(Member::Bytes(member.key()), score_of(member)))
            }
        }
    }
}

/// An entry of either form, of which a search reads only the part that it needs.
#[derive(Clone, Copy)]
enum Item<'a> {
    Packed(Entry<'a>),
    Large(&'a Scored),
}

impl<'a> Item<'a> {
    #[inline(always)]
    fn score(self) -> f64 {
        match self {
            Self::Packed(entry) => entry.score(),
            Self::Large(item) => item.score,
        }
    }

    #[inline(always)]
    fn member(self) -> Member<'a> {
        match self {
            Self::Packed(entry) => entry.member(),
            Self::Large(item) => Member::Bytes(item.member.key()),
        }
    }
}

enum Items<'a> {
    Packed(std::iter::Take<Entries<'a>>),
    Large(tree::Iter<'a, Scored>),
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        match self {
            Self::Packed(entries) => entries.next().map(Item::Packed),
            Self::Large(items) => items.next().map(Item::Large),
        }
    }
}
