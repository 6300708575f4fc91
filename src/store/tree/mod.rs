//! A sequence with O(log n) access, insertion and removal at any rank: a counted B-tree.
//!
//! A clone is O(1), and a write copies only the nodes on its path. The tree does not compare items. To keep them
//! sorted, find a rank with [`Tree::seek`] and insert there.

mod node;

use std::ops::Range;
use std::slice;

use node::Subtree;

/// A node has room for all its items from the start, which would be most of a small stream.
const FEW: usize = node::CAPACITY / 2;

#[derive(Clone)]
pub struct Tree<T>(Root<T>);

#[derive(Clone)]
enum Root<T> {
    Few(Vec<T>),
    Many(Subtree<T>),
}

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Self(Root::Few(Vec::new()))
    }
}

impl<T> Tree<T> {
    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Root::Few(items) => items.len(),
            Root::Many(root) => root.len,
        }
    }

    /// The items that are stored side by side around a rank that is in the tree, and its index among them.
    #[inline]
    fn run_at(&self, rank: usize) -> (&[T], usize) {
        match &self.0 {
            Root::Few(items) => (items, rank),
            Root::Many(root) => root.run_at(rank),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(&self, rank: usize) -> Option<&T> {
        let (run, index) = (rank < self.len()).then(|| self.run_at(rank))?;
        run.get(index)
    }

    #[inline]
    pub fn first(&self) -> Option<&T> {
        self.get(0)
    }

    #[inline]
    pub fn last(&self) -> Option<&T> {
        self.get(self.len().checked_sub(1)?)
    }

    /// The first item that fails `is_before`, and its rank. All the items that pass must come first.
    #[inline]
    pub fn seek(&self, is_before: impl FnMut(&T) -> bool) -> (usize, Option<&T>) {
        match &self.0 {
            Root::Few(items) => {
                let rank = items.partition_point(is_before);
                (rank, items.get(rank))
            }
            Root::Many(root) => root.seek(is_before),
        }
    }

    pub fn iter(&self) -> Iter<'_, T> {
        self.range(0..self.len())
    }

    /// Ranks past the end are left out.
    #[inline]
    pub fn range(&self, ranks: Range<usize>) -> Iter<'_, T> {
        let ranks = ranks.start..ranks.end.min(self.len());
        Iter { tree: self, ranks, front: [].iter(), back: [].iter() }
    }

    /// About how many bytes the nodes take.
    pub fn overhead(&self) -> usize {
        size_of::<T>()
            * match &self.0 {
                Root::Few(items) => items.capacity(),
                Root::Many(root) => root.len + root.len / 6 + node::CAPACITY,
            }
    }
}

impl<T: Clone> Tree<T> {
    #[inline]
    pub fn get_mut(&mut self, rank: usize) -> Option<&mut T> {
        match &mut self.0 {
            Root::Few(items) => items.get_mut(rank),
            Root::Many(root) => (rank < root.len).then(|| root.get_mut(rank)),
        }
    }

    /// Moves some nodes, from a rank on, and visits their items. Shared ones are passed over. Returns the next rank.
    pub fn relocate(&mut self, from: usize, mut visit: impl FnMut(&mut T)) -> Option<usize> {
        let next = match &mut self.0 {
            // These move with the tree's owner.
            Root::Few(items) => items.iter_mut().map(visit).count(),
            Root::Many(root) if from < root.len => root.relocate(from, &mut visit),
            Root::Many(_) => from,
        };
        Some(next).filter(|next| *next < self.len())
    }

    pub fn relocate_all(&mut self, mut visit: impl FnMut(&mut T)) {
        let mut next = Some(0);
        while let Some(from) = next {
            next = self.relocate(from, &mut visit);
        }
    }

    /// Panics if `rank` is greater than the length.
    #[inline]
    pub fn insert(&mut self, rank: usize, item: T) {
        assert!(rank <= self.len());
        match &mut self.0 {
            Root::Few(items) if items.len() < FEW => {
                if items.len() == items.capacity() {
                    items.reserve_exact(items.len() / 2 + 1);
                }
                items.insert(rank, item);
            }
            Root::Few(items) => {
                items.insert(rank, item);
                self.0 = Root::Many(Subtree::leaf(items.drain(..)));
            }
            Root::Many(root) => root.insert(rank, item),
        }
    }

    #[inline]
    pub fn push(&mut self, item: T) {
        self.insert(self.len(), item);
    }

    /// Panics if there is no such rank.
    #[inline]
    pub fn remove(&mut self, rank: usize) -> T {
        let mut removed = None;
        self.drain(rank..rank + 1, |item| removed = Some(item));
        removed.expect("the rank is in the tree")
    }

    /// Removes a range, a node at a time, and hands over its items in order. Ranks past the end are left out.
    #[inline]
    pub fn drain(&mut self, ranks: Range<usize>, mut sink: impl FnMut(T)) {
        let mut left = ranks.end.min(self.len()).saturating_sub(ranks.start);
        let root = match &mut self.0 {
            _ if left == 0 => return,
            Root::Few(items) => return items.drain(ranks.start..ranks.start + left).for_each(sink),
            Root::Many(root) => root,
        };
        while left > 0 {
            left -= root.remove_run(ranks.start, left, &mut sink);
            root.flatten();
        }
        if root.len == 0 {
            *self = Self::default();
        }
    }
}

/// Builds a tree of nearly full nodes.
impl<T: Clone> FromIterator<T> for Tree<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut tree = Self::default();
        items.into_iter().for_each(|item| tree.push(item));
        tree
    }
}

/// Goes down from the root once for each node's items, so it needs no stack.
pub struct Iter<'a, T> {
    tree: &'a Tree<T>,
    /// What lies between `front` and `back`.
    ranks: Range<usize>,
    front: slice::Iter<'a, T>,
    back: slice::Iter<'a, T>,
}

impl<'a, T> Iterator for Iter<'a, T> {
    type Item = &'a T;

    #[inline]
    fn next(&mut self) -> Option<&'a T> {
        if self.front.len() == 0 && !self.ranks.is_empty() {
            let (run, index) = self.tree.run_at(self.ranks.start);
            let run = &run[index..run.len().min(index + self.ranks.len())];
            self.ranks.start += run.len();
            self.front = run.iter();
        }
        self.front.next().or_else(|| self.back.next())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.front.len() + self.ranks.len() + self.back.len();
        (len, Some(len))
    }
}

impl<T> DoubleEndedIterator for Iter<'_, T> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        if self.back.len() == 0 && !self.ranks.is_empty() {
            let (run, index) = self.tree.run_at(self.ranks.end - 1);
            let run = &run[(index + 1).saturating_sub(self.ranks.len())..=index];
            self.ranks.end -= run.len();
            self.back = run.iter();
        }
        self.back.next_back().or_else(|| self.front.next_back())
    }
}

impl<T> ExactSizeIterator for Iter<'_, T> {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_vector_and_leaves_clones_alone() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut tree, mut model) = (Tree::default(), Vec::new());
        for (insert_chance, longest_drain) in [(95, 1), (50, 2), (99, 300), (100, 1), (10, 40), (80, 1), (0, 5)] {
            let (clone, model_then) = (tree.clone(), model.clone());
            for _ in 0..6000 {
                let rank = [0, model.len(), model.len().saturating_sub(1), random.usize(..=model.len())];
                let (rank, value) = (rank[random.usize(..4)], random.u32(..));
                assert_eq!(tree.get(rank), model.get(rank));
                if random.u8(..100) < insert_chance {
                    tree.insert(rank, 0);
                    *tree.get_mut(rank).unwrap() = value;
                    model.insert(rank, value);
                } else {
                    let (end, mut drained) = (rank + random.usize(1..=longest_drain), Vec::new());
                    let expected = rank..end.min(model.len());
                    assert!(tree.range(rank..end).rev().eq(model[expected.clone()].iter().rev()));
                    tree.drain(rank..end, |item| drained.push(item));
                    assert_eq!(drained, Vec::from_iter(model.drain(expected)));
                }
            }
            assert!(tree.iter().eq(&model) && tree.len() == model.len());
            assert!(clone.iter().eq(&model_then));
        }
    }

    #[test]
    fn relocating_visits_each_item_once_unless_a_clone_shares_it() {
        for len in [0, 3, 31, 32, 1000, 40_000] {
            let (mut tree, mut visited) = (Tree::from_iter(0..len), Vec::new());
            tree.relocate_all(|item| visited.push(*item));
            assert!(visited.into_iter().eq(0..len) && tree.iter().copied().eq(0..len));
            let clone = tree.clone();
            tree.relocate_all(|item| *item += 1);
            assert!(clone.iter().copied().eq(0..len));
        }
    }

    #[test]
    fn seeks_every_rank_of_a_sorted_tree() {
        let tree: Tree<usize> = (0..40_000).map(|n| n * 2).collect();
        for wanted in 0..=80_000usize {
            let rank = wanted.div_ceil(2);
            assert_eq!(tree.seek(|item| *item < wanted), (rank, (rank < 40_000).then_some(&(rank * 2))));
        }
    }
}
