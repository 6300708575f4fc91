//! Names sorted by a number, with access by rank: a counted B+tree whose leaves are blocks.
//!
//! It orders the members of a large sorted set by score, and the expiring fields of a large hash by deadline. Names have
//! the form, and so the label, that they have in that collection's [`Members`](super::Members).

mod node;
pub mod pairs;

use std::ops::Range;

pub use node::Pair;
use node::{Descent, OrderNode};
use pairs::{Name, Weight};

use super::packed::{At, Coded, Rows};

/// What the nodes take for each row, when they are two thirds full.
const ROW_OVERHEAD: usize = 3;
/// Above every rank.
const REST_CURSOR: usize = usize::MAX / 2;

/// A clone is O(1), and a write copies only the nodes on its path.
#[derive(Clone, Default)]
pub struct Order<W> {
    root: OrderNode<W>,
    /// What the blocks take.
    memory: usize,
}

impl<W: Weight> Order<W> {
    #[inline]
    pub fn from_sorted<'n>(pairs: impl Iterator<Item = (Coded<'n>, W)>) -> Self {
        let (root, memory) = OrderNode::from_sorted(pairs.map(|(name, weight)| [name, weight.code()]));
        Self { root, memory }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.root.len
    }

    #[inline(always)]
    pub fn first(&self) -> Option<W> {
        (self.len() > 0).then_some(self.root.first)
    }

    #[inline(always)]
    pub fn memory(&self) -> usize {
        self.memory + self.len() * ROW_OVERHEAD
    }

    /// How many rows pass `is_before`, and the number of the next one if it is at hand. Those that pass must come first.
    #[inline(always)]
    pub fn seek(&self, label: &[u8], is_before: impl Fn(W, Name) -> bool) -> (usize, Option<W>) {
        let (rows, rank) = self.root.leaf_for(label, &is_before);
        let row = pairs::partition(&rows, rows.start(), is_before);
        (rank + rows.index(row), (row != rows.end()).then(|| pairs::weight_at(&rows, row)))
    }

    #[inline]
    pub fn weight_at(&self, rank: usize) -> W {
        let (rows, index) = self.root.leaf_at(rank, &[]);
        pairs::weight_at(&rows, rows.row(index))
    }

    /// The rank of a row that is here.
    #[inline]
    pub fn rank(&self, label: &[u8], pair: &Pair<W>) -> usize {
        let (rows, rank) = self.root.leaf_for(label, pair.up_to());
        rank + rows.index(rows.find(&pair.coded).expect("the row is in the order"))
    }

    /// Takes those of `ranks` that share a leaf with the first of them, or with `descending` the last. Some must be left.
    #[inline(always)]
    pub fn take_run<'a>(
        &'a self,
        label: &'a [u8],
        ranks: &mut Range<usize>,
        descending: bool,
    ) -> (Rows<'a>, Range<At>) {
        let (rows, index) = self.root.leaf_at(if descending { ranks.end - 1 } else { ranks.start }, label);
        (rows, rows.take_span(index, ranks, descending))
    }

    #[inline(always)]
    fn change(&mut self, label: &[u8], change: impl FnOnce(&mut OrderNode<W>, &mut Descent)) {
        let mut descent = Descent::new(label);
        change(&mut self.root, &mut descent);
        if self.root.is_too_wide() {
            self.root.deepen(&descent);
        }
        self.root.flatten();
        self.memory = self.memory.wrapping_add_signed(descent.growth);
    }

    #[inline]
    pub fn insert(&mut self, label: &[u8], pair: &Pair<W>) {
        self.change(label, |root, descent| root.insert(pair, descent));
    }

    /// The row must be here.
    #[inline]
    pub fn remove(&mut self, label: &[u8], pair: &Pair<W>) {
        self.change(label, |root, descent| root.remove(pair, descent));
    }

    /// As [`Collection::relocate`](super::Collection::relocate), for itself and then for what `rest` goes through.
    pub fn relocate(&mut self, from: usize, rest: impl FnOnce(usize) -> Option<usize>) -> Option<usize> {
        match from.checked_sub(REST_CURSOR) {
            Some(from) => rest(from).map(|next| REST_CURSOR + next),
            None if from < self.len() => Some(self.root.relocate(from)),
            None => Some(REST_CURSOR),
        }
    }

    /// Removes rows that are here, a leaf at a time, after showing them to `sink`.
    #[inline]
    pub fn drain(&mut self, label: &[u8], ranks: Range<usize>, mut sink: impl FnMut(&Rows, Range<At>)) {
        let kept = self.len() - ranks.len();
        while let left @ 1.. = self.len() - kept {
            self.change(label, |root, descent| root.remove_run(ranks.start, left, descent, &mut sink));
        }
    }
}
