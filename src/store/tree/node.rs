//! The nodes of a [`Tree`](super::Tree), and the moves that keep it balanced.
//!
//! All leaves are equally deep, and every node below the root has at least one item. Branches hold items too, so no
//! item is stored twice and nothing here depends on their order.

use std::mem::replace;

use arrayvec::ArrayVec;
use triomphe::Arc;

use crate::memory::prefetch_range;
use crate::store::rehome;

/// With 16-byte items, a leaf is exactly 512 bytes.
pub const CAPACITY: usize = 31;
/// A node that a removal leaves with fewer items takes some from a neighbour.
const LOW: usize = CAPACITY / 3;
/// Merging stops short of full, so that a push and a pop in turn do not split and merge each time.
const MERGED: usize = CAPACITY * 4 / 5;

type Items<T> = ArrayVec<T, CAPACITY>;
type Children<T> = ArrayVec<Subtree<T>, { CAPACITY + 1 }>;

#[derive(Clone)]
pub struct Subtree<T> {
    pub len: usize,
    node: TreeNode<T>,
}

#[derive(Clone)]
enum TreeNode<T> {
    Leaf(Arc<Items<T>>),
    Branch(Arc<Branch<T>>),
}

/// `items[i]` comes between `children[i]` and `children[i + 1]`.
#[derive(Clone)]
struct Branch<T> {
    items: Items<T>,
    children: Children<T>,
}

/// A binary search would otherwise wait for one cache line after another.
#[inline(always)]
fn prefetch_whole<N>(node: &N) {
    let start = std::ptr::from_ref(node).addr();
    prefetch_range(start..start + size_of::<N>());
}

impl<T> Branch<T> {
    /// The child that holds `rank`, and the rank within it. A rank equal to the child's length names the item after it.
    #[inline]
    fn locate(&self, rank: usize, len: usize) -> (usize, usize) {
        let nearer_start = rank <= len / 2;
        let (mut index, mut distance) = if nearer_start { (0, rank) } else { (self.items.len(), len - rank) };
        while distance > self.children[index].len {
            distance -= self.children[index].len + 1;
            index = if nearer_start { index + 1 } else { index - 1 };
        }
        (index, if nearer_start { distance } else { self.children[index].len - distance })
    }
}

impl<T> Subtree<T> {
    pub fn leaf(items: impl ExactSizeIterator<Item = T>) -> Self {
        Self { len: items.len(), node: TreeNode::Leaf(Arc::new(items.collect())) }
    }

    #[inline]
    fn width(&self) -> usize {
        match &self.node {
            TreeNode::Leaf(items) => items.len(),
            TreeNode::Branch(branch) => branch.items.len(),
        }
    }

    /// The items that are stored side by side around `rank`, and its index among them.
    #[inline]
    pub fn run_at(&self, mut rank: usize) -> (&[T], usize) {
        let mut tree = self;
        loop {
            match &tree.node {
                TreeNode::Leaf(items) => return (items, rank),
                TreeNode::Branch(branch) => {
                    let index;
                    (index, rank) = branch.locate(rank, tree.len);
                    tree = &branch.children[index];
                    if rank == tree.len {
                        return (&branch.items[index..=index], 0);
                    }
                }
            }
        }
    }

    #[inline]
    pub fn seek(&self, mut is_before: impl FnMut(&T) -> bool) -> (usize, Option<&T>) {
        let (mut tree, mut rank, mut next) = (self, 0, None);
        loop {
            match &tree.node {
                TreeNode::Leaf(items) => {
                    prefetch_whole(&**items);
                    let index = items.partition_point(&mut is_before);
                    return (rank + index, items.get(index).or(next));
                }
                TreeNode::Branch(branch) => {
                    // The few branches near the root stay in the cache.
                    if tree.len < self.len / CAPACITY {
                        prefetch_whole(&**branch);
                    }
                    let index = branch.items.partition_point(&mut is_before);
                    let span = |children: &[Self]| children.iter().map(|child| child.len + 1).sum::<usize>();
                    rank += match index <= CAPACITY / 2 {
                        true => span(&branch.children[..index]),
                        false => tree.len + 1 - span(&branch.children[index..]),
                    };
                    next = branch.items.get(index).or(next);
                    tree = &branch.children[index];
                }
            }
        }
    }
}

impl<T: Clone> Subtree<T> {
    #[inline]
    fn open(&mut self) -> (&mut Items<T>, Option<&mut Children<T>>) {
        match &mut self.node {
            TreeNode::Leaf(items) => (Arc::make_mut(items), None),
            TreeNode::Branch(branch) => {
                let Branch { items, children } = Arc::make_mut(branch);
                (items, Some(children))
            }
        }
    }

    fn recount(&mut self) {
        self.len = match &self.node {
            TreeNode::Leaf(items) => items.len(),
            TreeNode::Branch(branch) => {
                branch.items.len() + branch.children.iter().map(|child| child.len).sum::<usize>()
            }
        };
    }

    #[inline]
    pub fn get_mut(&mut self, mut rank: usize) -> &mut T {
        let mut tree = self;
        loop {
            match &mut tree.node {
                TreeNode::Leaf(items) => return &mut Arc::make_mut(items)[rank],
                TreeNode::Branch(branch) => {
                    let branch = Arc::make_mut(branch);
                    let (index, inner) = branch.locate(rank, tree.len);
                    if inner == branch.children[index].len {
                        return &mut branch.items[index];
                    }
                    (tree, rank) = (&mut branch.children[index], inner);
                }
            }
        }
    }

    /// Moves the nodes that start at `rank`, and visits the run of items there unless it is shared. Returns the rank
    /// after that run.
    pub fn relocate(&mut self, rank: usize, visit: &mut impl FnMut(&mut T)) -> usize {
        let branch = match &mut self.node {
            TreeNode::Leaf(items) => {
                rehome::moved(items).into_iter().flatten().for_each(&mut *visit);
                None
            }
            TreeNode::Branch(branch) if rank == 0 => rehome::moved(branch),
            TreeNode::Branch(branch) => Arc::get_mut(branch),
        };
        let Some(branch) = branch else { return self.len };
        let (index, inner) = branch.locate(rank, self.len);
        if inner < branch.children[index].len {
            return rank - inner + branch.children[index].relocate(inner, visit);
        }
        visit(&mut branch.items[index]);
        rank + 1
    }

    /// Inserts below the root, splitting full nodes on the way down.
    #[inline]
    pub fn insert(&mut self, mut rank: usize, item: T) {
        // Growth at either end leaves nearly full nodes behind it.
        let keep = match rank {
            0 => 1,
            _ if rank == self.len => CAPACITY - 2,
            _ => CAPACITY / 2,
        };
        if self.width() == CAPACITY {
            self.deepen();
        }
        let mut tree = self;
        loop {
            let len = tree.len;
            tree.len += 1;
            match &mut tree.node {
                TreeNode::Leaf(items) => return Arc::make_mut(items).insert(rank, item),
                TreeNode::Branch(branch) => {
                    let branch = Arc::make_mut(branch);
                    let (mut index, mut inner) = branch.locate(rank, len);
                    if branch.children[index].width() == CAPACITY {
                        branch.split(index, keep);
                        (index, inner) = branch.locate(rank, len);
                    }
                    (tree, rank) = (&mut branch.children[index], inner);
                }
            }
        }
    }

    #[cold]
    fn deepen(&mut self) {
        let children = Children::from_iter([self.clone()]);
        self.node = TreeNode::Branch(Arc::new(Branch { items: Items::new(), children }));
    }

    /// Removes from one to `most` items from `rank` on, all from one node, and returns how many.
    pub fn remove_run(&mut self, rank: usize, most: usize, sink: &mut impl FnMut(T)) -> usize {
        let removed = match &mut self.node {
            TreeNode::Leaf(items) => {
                let count = most.min(items.len() - rank);
                Arc::make_mut(items).drain(rank..rank + count).for_each(sink);
                count
            }
            TreeNode::Branch(branch) => {
                let branch = Arc::make_mut(branch);
                let (index, inner) = branch.locate(rank, self.len);
                let child = &mut branch.children[index];
                let count = if inner < child.len {
                    child.remove_run(inner, most, sink)
                } else {
                    sink(replace(&mut branch.items[index], child.pop()));
                    1
                };
                branch.refill(index);
                count
            }
        };
        self.len -= removed;
        removed
    }

    fn pop(&mut self) -> T {
        self.len -= 1;
        match &mut self.node {
            TreeNode::Leaf(items) => Arc::make_mut(items).pop().expect("nodes below the root have items"),
            TreeNode::Branch(branch) => {
                let branch = Arc::make_mut(branch);
                let last = branch.items.len();
                let item = branch.children[last].pop();
                branch.refill(last);
                item
            }
        }
    }

    /// Replaces a root that has only one child with that child.
    #[inline]
    pub fn flatten(&mut self) {
        if let TreeNode::Branch(branch) = &self.node
            && branch.items.is_empty()
        {
            *self = branch.children[0].clone();
        }
    }
}

impl<T: Clone> Branch<T> {
    /// Splits a full child after its first `keep` items.
    #[cold]
    fn split(&mut self, index: usize, keep: usize) {
        let left = &mut self.children[index];
        let (items, children) = left.open();
        let moved: Items<T> = items.drain(keep + 1..).collect();
        self.items.insert(index, items.remove(keep));
        let node = match children {
            None => TreeNode::Leaf(Arc::new(moved)),
            Some(children) => {
                TreeNode::Branch(Arc::new(Self { items: moved, children: children.drain(keep + 1..).collect() }))
            }
        };
        let mut right = Subtree { len: 0, node };
        left.recount();
        right.recount();
        self.children.insert(index + 1, right);
    }

    #[inline]
    fn refill(&mut self, index: usize) {
        if self.children[index].width() < LOW {
            self.level(index.min(self.items.len() - 1));
        }
    }

    /// Merges the children on both sides of an item, or shares their items out evenly.
    #[cold]
    fn level(&mut self, index: usize) {
        let [left, right] = &mut self.children[index..=index + 1] else { unreachable!() };
        let ((left_items, left_children), (right_items, right_children)) = (left.open(), right.open());
        let total = left_items.len() + right_items.len();
        let merges = total < MERGED;
        let keep = if merges { total + 1 } else { total / 2 };
        if let Some((left_children, right_children)) = left_children.zip(right_children) {
            share(left_children, right_children, keep + 1);
        }
        if merges {
            left_items.push(self.items.remove(index));
            left_items.extend(right_items.drain(..));
            left.recount();
            self.children.remove(index + 1);
            return;
        }
        // The item between them joins the shorter side, which gives another back.
        let between = &mut self.items[index];
        if left_items.len() < keep {
            let moved = keep - left_items.len();
            left_items.push(replace(between, right_items.remove(moved - 1)));
        } else if left_items.len() > keep {
            right_items.insert(0, replace(between, left_items.remove(keep)));
        }
        share(left_items, right_items, keep);
        left.recount();
        right.recount();
    }
}

/// Moves elements across the border between two neighbours until the left one has `keep`.
fn share<T, const N: usize>(left: &mut ArrayVec<T, N>, right: &mut ArrayVec<T, N>, keep: usize) {
    if let Some(surplus) = left.len().checked_sub(keep) {
        right.extend(left.drain(keep..));
        right.rotate_right(surplus);
    } else {
        let wanted = keep - left.len();
        left.extend(right.drain(..wanted));
    }
}
