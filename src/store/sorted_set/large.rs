//! A large sorted set: a table from member to score, and a tree of the same records in order.

use std::ops::Range;

use super::precedes;
use crate::store::open_key::Changed;
use crate::store::{Collection, Kind, Record, Table, Tree, hash_key};

/// The score is repeated here so that a search reads a member only to break a tie.
#[derive(Clone)]
pub struct Scored {
    pub score: f64,
    pub member: Record,
}

impl Scored {
    pub fn new(member: &[u8], score: f64) -> Self {
        Self { score, member: Record::packed_with_word(Kind::SortedSet, member, &[], 0, score.to_bits()) }
    }

    #[inline]
    fn sharing(member: &Record) -> Self {
        Self { score: score_of(member), member: member.clone() }
    }

    pub fn prefetch(run: &[Self]) {
        run.iter().for_each(|item| item.member.prefetch());
    }
}

#[inline]
pub fn score_of(member: &Record) -> f64 {
    f64::from_bits(member.word())
}

#[derive(Clone)]
pub struct LargeSortedSet {
    pub(super) members: Table,
    pub(super) order: Tree<Scored>,
    member_bytes: usize,
}

pub enum Undo {
    Added { rank: usize },
    Removed(Record),
    Moved { rank: usize, old_score: f64 },
}

#[inline]
fn rank_in(order: &Tree<Scored>, score: f64, member: &[u8]) -> usize {
    order.seek(|item| precedes(item.score, || item.member.key(), score, member)).0
}

/// Gives the member at `rank`, whose record in the table is `member`, a new score. Returns its new rank.
#[inline]
fn move_member(order: &mut Tree<Scored>, bytes: &mut usize, member: &mut Record, rank: usize, score: f64) -> usize {
    // With the tree's reference gone, the record changes in place.
    order.remove(rank);
    *bytes -= member.allocated();
    member.set_word(score.to_bits());
    *bytes += member.allocated();
    let rank = rank_in(order, score, member.key());
    order.insert(rank, Scored::sharing(member));
    rank
}

impl LargeSortedSet {
    /// Returns `None` if a member occurs twice.
    pub(super) fn from_sorted(items: impl ExactSizeIterator<Item = Scored>) -> Option<Self> {
        let mut set = Self { members: Table::with_capacity(items.len()), order: Tree::default(), member_bytes: 0 };
        for item in items {
            set.member_bytes += item.member.allocated();
            if set.members.insert(item.member.clone()).is_some() {
                return None;
            }
            set.order.push(item);
        }
        Some(set)
    }

    #[inline]
    pub(super) fn rank(&self, score: f64, member: &[u8]) -> usize {
        rank_in(&self.order, score, member)
    }

    #[inline]
    pub(super) fn update(
        &mut self,
        member: &[u8],
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
        changed: &mut Changed<Self>,
    ) {
        let mut place = self.members.place(member);
        let old_score = place.get().map(score_of);
        let Some(score) = decide(old_score).filter(|score| Some(*score) != old_score) else { return };
        if let Some((record, old_score)) = place.get_mut().zip(old_score) {
            let rank = rank_in(&self.order, old_score, member);
            let rank = move_member(&mut self.order, &mut self.member_bytes, record, rank, score);
            changed.report(Undo::Moved { rank, old_score }, &[]);
        } else {
            let (item, rank) = (Scored::new(member, score), rank_in(&self.order, score, member));
            self.member_bytes += item.member.allocated();
            place.put(item.member.clone());
            self.order.insert(rank, item);
            changed.report(Undo::Added { rank }, &[]);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, member: &[u8], changed: &mut Changed<Self>) -> bool {
        let Some(record) = self.members.remove(member) else { return false };
        self.order.remove(self.rank(score_of(&record), member));
        self.member_bytes -= report_removal(record, changed);
        true
    }

    pub(super) fn remove_ranks(&mut self, ranks: Range<usize>, changed: &mut Changed<Self>) {
        // In batches, so that the cache misses on the members overlap.
        const BATCH: usize = 32;
        for done in (0..ranks.len()).step_by(BATCH) {
            let batch = ranks.start..ranks.start + BATCH.min(ranks.len() - done);
            if batch.len() > 1 {
                self.order.range(batch.clone()).for_each(|item| item.member.prefetch());
                self.order
                    .range(batch.clone())
                    .for_each(|item| self.members.prefetch_bucket(hash_key(item.member.key())));
            }
            self.order.drain(batch, |item| {
                self.members.remove(item.member.key());
                self.member_bytes -= report_removal(item.member, changed);
            });
        }
    }
}

/// Returns the bytes that the member took.
#[inline]
fn report_removal(member: Record, changed: &mut Changed<LargeSortedSet>) -> usize {
    let bytes = member.allocated();
    changed.retains(bytes);
    changed.report(Undo::Removed(member), &[]);
    bytes
}

impl Collection for LargeSortedSet {
    type Undo = Undo;

    fn undo(&mut self, step: Undo, _: &[u8]) {
        match step {
            Undo::Added { rank } => {
                let Scored { member, .. } = self.order.remove(rank);
                self.members.remove(member.key());
                self.member_bytes -= member.allocated();
            }
            Undo::Removed(member) => {
                self.member_bytes += member.allocated();
                self.order.insert(self.rank(score_of(&member), member.key()), Scored::sharing(&member));
                self.members.insert(member);
            }
            Undo::Moved { rank, old_score } => {
                let mut place = self.members.place(self.order.get(rank).expect("undone in order").member.key());
                let member = place.get_mut().expect("both hold every member");
                move_member(&mut self.order, &mut self.member_bytes, member, rank, old_score);
            }
        }
    }

    fn by_name(&self) -> Option<&Table> {
        Some(&self.members)
    }

    fn allocations(&self) -> usize {
        self.members.len()
    }

    fn memory(&self) -> usize {
        self.member_bytes + self.members.overhead() + self.order.overhead()
    }
}
