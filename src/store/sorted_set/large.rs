//! A large sorted set: each member with its score, once by name and once in order.
//!
//! Encoded, most members are shorter than a pointer, so both sides hold them. They share a longer one.

use std::ops::Range;

use smallvec::SmallVec;

use crate::store::members::{Buckets, Members};
use crate::store::open_key::Changed;
use crate::store::order::pairs::{Weight, weight_at};
use crate::store::order::{Order, Pair};
use crate::store::packed::Block;
use crate::store::{Collection, hash_key};

/// Two copies of a longer member would take more than one record with two pointers.
const LONGEST_REPEATED: usize = 28;

#[derive(Clone)]
pub struct LargeSortedSet {
    pub(super) members: Members<2, LONGEST_REPEATED>,
    pub(super) order: Order<f64>,
}

impl LargeSortedSet {
    /// `pair` gives each of at least one member, in order. Returns `None` if a member occurs twice.
    pub(super) fn from_sorted<'m>(len: usize, pair: impl Fn(usize) -> (&'m [u8], f64)) -> Option<Self> {
        let members = Members::from_rows(len, |rank| pair(rank).0, |rank, name| [name, pair(rank).1.code()])?;
        let order = Order::from_sorted((0..len).map(&pair).map(|(member, score)| {
            if member.len() <= LONGEST_REPEATED {
                return (members.code_name(member, 0), score);
            }
            let (rows, lookup) = members.find(member);
            (lookup.name.sharing(lookup.row.and_then(|row| rows.record(row))), score)
        }));
        Some(Self { members, order })
    }

    #[inline(always)]
    pub(super) fn score(&self, member: &[u8]) -> Option<f64> {
        self.members.get(member).map(|(rows, row)| weight_at(&rows, row))
    }

    #[inline]
    pub(super) fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        let (rows, lookup) = self.members.find(member);
        let pair = Pair { weight: weight_at(&rows, lookup.row?), name: member, coded: lookup.name };
        Some((self.order.rank(self.members.label(), &pair), pair.weight))
    }

    /// Shows `decide` a member's score, and stores another that it returns. Gives back the one replaced.
    #[inline(always)]
    fn store(&mut self, member: &[u8], decide: impl FnOnce(Option<f64>) -> Option<f64>) -> Option<Option<f64>> {
        let (rows, lookup) = self.members.find(member);
        let old = lookup.row.map(|row| weight_at(&rows, row));
        let score = decide(old).filter(|score| Some(*score) != old)?;
        let record = lookup.row.map_or_else(|| lookup.name.record(), |row| rows.record(row).cloned());
        let pair = Pair { weight: score, name: member, coded: lookup.name.sharing(record.as_ref()) };
        match old {
            Some(old) => {
                self.members.replace(&lookup, &[score.code()]);
                self.order.remove(self.members.label(), &Pair { weight: old, ..pair });
            }
            None => self.members.insert(&lookup, &[pair.coded, score.code()]),
        }
        self.order.insert(self.members.label(), &pair);
        Some(old)
    }

    #[inline]
    fn take(&mut self, member: &[u8]) -> Option<f64> {
        let (rows, lookup) = self.members.find(member);
        let pair = Pair { weight: weight_at(&rows, lookup.row?), name: member, coded: lookup.name };
        self.members.remove(&lookup);
        self.order.remove(self.members.label(), &pair);
        Some(pair.weight)
    }

    #[inline]
    pub(super) fn update(
        &mut self,
        member: &[u8],
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
        changed: &mut Changed<Self>,
    ) {
        if let Some(old) = self.store(member, decide) {
            changed.report(old, member);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, member: &[u8], changed: &mut Changed<Self>) -> bool {
        self.take(member).inspect(|old| changed.report(Some(*old), member)).is_some()
    }

    pub(super) fn remove_ranks(&mut self, ranks: Range<usize>, changed: &mut Changed<Self>) {
        let (label, members) = (SmallVec::<[u8; 24]>::from_slice(self.members.label()), &mut self.members);
        self.order.drain(&label, ranks, |rows, span| {
            // So that the cache misses on the buckets overlap.
            if rows.next_row(span.start) != span.end {
                let hashes = rows.starts_in(span.clone()).map(|row| rows.item(row, 0).with(hash_key));
                let hashes: SmallVec<[_; 32]> =
                    hashes.inspect(|hash| members.buckets().prefetch_bucket(*hash)).collect();
                hashes.iter().for_each(|hash| members.buckets().guess(*hash));
            }
            for row in rows.starts_in(span) {
                rows.item(row, 0).with(|member| {
                    let (_, lookup) = members.find(member);
                    members.remove(&lookup);
                    changed.report(Some(weight_at(rows, row)), member);
                });
            }
        });
    }
}

impl Collection for LargeSortedSet {
    /// The score that the member in the step's bytes had, unless it is new.
    type Undo = Option<f64>;

    fn undo(&mut self, old: Option<f64>, member: &[u8]) {
        match old {
            Some(old) => _ = self.store(member, |_| Some(old)),
            None => _ = self.take(member),
        }
    }

    fn by_name(&self) -> Option<&Buckets> {
        Some(self.members.buckets())
    }

    fn relocate(&mut self, from: usize) -> Option<usize> {
        // A member that both sides share can only move by being added again.
        let mut stuck = Vec::new();
        let note = |block: &Block| stuck.extend(block.apart().iter().filter(|member| member.should_move()).cloned());
        let next = self.order.relocate(from, |from| self.members.relocate_showing(from, note));
        for member in stuck {
            let score = self.take(member.value());
            self.store(member.value(), |_| score);
        }
        next
    }

    fn allocations(&self) -> usize {
        2 * self.members.allocations()
    }

    #[inline]
    fn memory(&self) -> usize {
        self.members.memory_inline() + self.order.memory()
    }
}
