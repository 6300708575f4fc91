//! The nodes of an [`Order`](super::Order). All leaves are equally deep, and only the root may be empty.

use std::cell::Cell;
use std::ops::Range;

use super::pairs::{self, Name, Weight};
use crate::store::packed::{At, Block, BlockBuilder, Coded, Member, Rows};
use crate::store::shared::Shared;

/// The most rows in a leaf, and the most children in a branch.
const CAPACITY: usize = 32;
/// Merging stops short of full, so that an insertion and a removal in turn do not split and merge each time.
const MERGED: usize = CAPACITY * 3 / 4;

#[derive(Clone, Default)]
pub struct OrderNode<W> {
    /// The rows in it and below it.
    pub len: usize,
    /// That of the first of them.
    pub first: W,
    body: Body<W>,
}

#[derive(Clone)]
enum Body<W> {
    Leaf(Block),
    Branch(Shared<OrderNode<W>>),
}

impl<W> Default for Body<W> {
    fn default() -> Self {
        Self::Leaf(Block::default())
    }
}

/// A row to add or remove.
pub struct Pair<'a, W> {
    pub weight: W,
    pub name: &'a [u8],
    pub coded: Coded<'a>,
}

/// What a change needs on its way down, and learns at the leaf.
pub struct Descent<'a> {
    pub label: &'a [u8],
    /// In bytes.
    pub growth: isize,
    /// Whether a new row went before all the others, and after them.
    pub is_at_ends: [bool; 2],
}

impl<'a> Descent<'a> {
    #[inline(always)]
    pub fn new(label: &'a [u8]) -> Self {
        Self { label, growth: 0, is_at_ends: [true; 2] }
    }
}

#[inline(always)]
fn rows_of<'a>(block: &'a Block, label: &'a [u8]) -> Rows<'a> {
    block.rows(2, [label, &[]])
}

/// The child that holds a rank, and the rank within it.
#[inline(always)]
fn locate<W>(children: &[OrderNode<W>], len: usize, mut rank: usize) -> (usize, usize) {
    if rank <= len / 2 {
        let mut index = 0;
        while rank >= children[index].len {
            (rank, index) = (rank - children[index].len, index + 1);
        }
        return (index, rank);
    }
    let (mut index, mut start) = (children.len(), len);
    while start > rank {
        index -= 1;
        start -= children[index].len;
    }
    (index, rank - start)
}

/// The last child whose first row passes a test, or else the first child.
#[inline(always)]
fn choose<W: Weight>(children: &[OrderNode<W>], descent: &Descent, test: impl Fn(W, Name) -> bool) -> usize {
    // Counting needs no branch, and its loads overlap. Only among equal numbers does a search have to fetch names.
    let passes_by_weight = |child: &&OrderNode<W>| {
        let needs_name = Cell::new(false);
        let no_name = || {
            needs_name.set(true);
            Member::Bytes(&[])
        };
        test(child.first, &no_name) & !needs_name.get()
    };
    let passes = |child: &OrderNode<W>| test(child.first, &|| child.first_name(descent.label));
    let mut index = children[1..].iter().filter(passes_by_weight).count();
    if children.get(index + 1).is_some_and(passes) {
        index += 1 + children[index + 2..].partition_point(passes);
    }
    if let Body::Leaf(block) = &children[index].body {
        block.prefetch();
    }
    index
}

impl<W: Weight> OrderNode<W> {
    fn leaf(block: Block) -> Self {
        let rows = rows_of(&block, &[]);
        Self { len: block.len(), first: pairs::weight_at(&rows, rows.start()), body: Body::Leaf(block) }
    }

    fn branch(children: Vec<Self>) -> Self {
        let (len, first) = (children.iter().map(|child| child.len).sum(), children[0].first);
        Self { len, first, body: Body::Branch(children.into()) }
    }

    /// A tree of rows that are in order, and the memory of its blocks.
    #[inline]
    pub fn from_sorted<'n>(rows: impl Iterator<Item = [Coded<'n>; 2]>) -> (Self, usize) {
        let (mut rows, mut block, mut level, mut memory) = (rows, BlockBuilder::default(), Vec::new(), 0);
        while let 1.. = rows.by_ref().take(MERGED).map(|row| block.push(&row)).count() {
            let block = block.finish();
            memory += block.memory();
            level.push(Self::leaf(block));
        }
        while level.len() > 1 {
            level = level
                .chunks_mut(MERGED)
                .map(|nodes| Self::branch(nodes.iter_mut().map(std::mem::take).collect()))
                .collect();
        }
        (level.pop().unwrap_or_default(), memory)
    }

    #[inline(always)]
    fn width(&self) -> usize {
        match &self.body {
            Body::Leaf(block) => block.len(),
            Body::Branch(children) => children.len(),
        }
    }

    #[inline(never)]
    fn first_name<'a>(&'a self, label: &'a [u8]) -> Member<'a> {
        let (rows, _) = self.leaf_at(0, label);
        rows.item(rows.start(), 0).text()
    }

    /// The rows of the leaf that holds a rank, and its index among them.
    #[inline(always)]
    pub fn leaf_at<'a>(&'a self, mut rank: usize, label: &'a [u8]) -> (Rows<'a>, usize) {
        let mut node = self;
        loop {
            match &node.body {
                Body::Leaf(block) => {
                    block.prefetch();
                    return (rows_of(block, label), rank);
                }
                Body::Branch(children) => {
                    let index;
                    (index, rank) = locate(children, node.len, rank);
                    node = &children[index];
                }
            }
        }
    }

    /// The rows of the last leaf whose first row passes a test, or else of the first leaf; and how many come before.
    #[inline(always)]
    pub fn leaf_for<'a>(&'a self, label: &'a [u8], test: impl Fn(W, Name) -> bool) -> (Rows<'a>, usize) {
        let (descent, mut node, mut rank) = (Descent::new(label), self, 0);
        loop {
            match &node.body {
                Body::Leaf(block) => return (rows_of(block, label), rank),
                Body::Branch(children) => {
                    let index = choose(children, &descent, &test);
                    let total = |children: &[Self]| children.iter().map(|child| child.len).sum::<usize>();
                    rank += match index <= children.len() / 2 {
                        true => total(&children[..index]),
                        false => node.len - total(&children[index..]),
                    };
                    node = &children[index];
                }
            }
        }
    }

    /// This may leave it too wide.
    pub fn insert(&mut self, pair: &Pair<W>, descent: &mut Descent) {
        if self.len == 0 || pair.weight < self.first {
            self.first = pair.weight;
        }
        self.len += 1;
        match &mut self.body {
            Body::Leaf(block) => {
                let (rows, row) = (rows_of(block, descent.label), [pair.coded, pair.weight.code()]);
                let at = pairs::place(&rows, pair.weight, pair.name);
                descent.is_at_ends[0] &= at == rows.start();
                descent.is_at_ends[1] &= at == rows.end();
                descent.growth += block.edit(&rows.edit(at..at, &row));
            }
            Body::Branch(children) => {
                let index = choose(children, descent, pairs::before(pair.weight, pair.name));
                descent.is_at_ends[0] &= index == 0;
                descent.is_at_ends[1] &= index == children.len() - 1;
                let child = &mut children.open()[index];
                child.insert(pair, descent);
                if child.is_too_wide() {
                    let upper = child.split(descent);
                    children.reshape(|children| children.insert(index + 1, upper));
                }
            }
        }
    }

    #[inline(always)]
    pub fn is_too_wide(&self) -> bool {
        self.width() > CAPACITY
    }

    /// Gives up its upper part. Growth at either end leaves full nodes behind it.
    #[inline(never)]
    fn split(&mut self, descent: &Descent) -> Self {
        let kept = match descent.is_at_ends {
            [true, _] => 1,
            [_, true] => CAPACITY,
            _ => CAPACITY / 2,
        };
        let upper = match &mut self.body {
            Body::Leaf(block) => {
                let rows = rows_of(block, &[]);
                let spans = [rows.start()..rows.row(kept), rows.row(kept)..rows.end()];
                let [lower, upper] = spans.map(|span| BlockBuilder::default().copy(&rows, span).finish());
                *block = lower;
                Self::leaf(upper)
            }
            Body::Branch(children) => Self::branch(children.reshape(|children| children.split_off(kept))),
        };
        self.len -= upper.len;
        upper
    }

    #[cold]
    pub fn deepen(&mut self, descent: &Descent) {
        let upper = self.split(descent);
        *self = Self::branch(vec![std::mem::take(self), upper]);
    }

    /// Removes a row that is here.
    #[inline]
    pub fn remove(&mut self, pair: &Pair<W>, descent: &mut Descent) {
        let mut child_of = |children: &[Self], _, descent: &Descent| choose(children, descent, pair.up_to());
        self.cut(descent, &mut child_of, |rows| rows.whole(rows.find(&pair.coded).expect("the row is in the order")));
    }

    /// Removes from one to `most` rows from `rank` on, all from one leaf, after showing them to `sink`.
    #[inline]
    pub fn remove_run(&mut self, rank: usize, most: usize, descent: &mut Descent, sink: impl FnOnce(&Rows, Range<At>)) {
        let rank = Cell::new(rank);
        let mut child_of = |children: &[Self], len, _: &Descent| {
            let (index, within) = locate(children, len, rank.get());
            rank.set(within);
            index
        };
        self.cut(descent, &mut child_of, |rows| {
            let span = rows.span(rank.get()..rows.len().min(rank.get() + most));
            sink(rows, span.clone());
            span
        });
    }

    /// Goes down by `child_of`, and removes the rows that `span_of` picks in the leaf.
    fn cut(
        &mut self,
        descent: &mut Descent,
        child_of: &mut impl FnMut(&[Self], usize, &Descent) -> usize,
        span_of: impl FnOnce(&Rows) -> Range<At>,
    ) {
        match &mut self.body {
            Body::Leaf(block) => {
                let rows = rows_of(block, descent.label);
                let span = span_of(&rows);
                if span.start == rows.start() && span.end != rows.end() {
                    self.first = pairs::weight_at(&rows, span.end);
                }
                descent.growth += block.edit(&rows.edit(span, &[]));
                self.len = block.len();
            }
            Body::Branch(children) => {
                let index = child_of(children, self.len, descent);
                let child = &mut children.open()[index];
                self.len -= child.len;
                child.cut(descent, child_of, span_of);
                self.len += child.len;
                if child.width() <= MERGED / 2 {
                    Self::thin_out(children, index);
                }
                self.first = children.first().map_or(self.first, |child| child.first);
            }
        }
    }

    /// Drops a child that is empty, or merges it with a neighbour that has room.
    #[inline(never)]
    fn thin_out(children: &mut Shared<Self>, index: usize) {
        if children[index].len == 0 {
            return children.reshape(|children| drop(children.remove(index)));
        }
        let fits = |upper: &usize| {
            (1..children.len()).contains(upper) && children[upper - 1].width() + children[*upper].width() <= MERGED
        };
        if let Some(upper) = [index, index + 1].into_iter().find(fits) {
            children.reshape(|children| {
                let upper_node = children.remove(upper);
                children[upper - 1].append(upper_node);
            });
        }
    }

    fn append(&mut self, upper: Self) {
        self.len += upper.len;
        match (&mut self.body, upper.body) {
            (Body::Leaf(block), Body::Leaf(more)) => {
                *block = BlockBuilder::default().copy_all(&rows_of(block, &[])).copy_all(&rows_of(&more, &[])).finish();
            }
            (Body::Branch(children), Body::Branch(mut more)) => {
                children.reshape(|children| children.extend(more.open().iter_mut().map(std::mem::take)));
            }
            _ => unreachable!("all leaves are equally deep"),
        }
    }

    /// Relocates the leaves beside the one that holds a rank, unless they are shared. Returns the rank after them.
    pub fn relocate(&mut self, rank: usize) -> usize {
        match &mut self.body {
            Body::Leaf(block) => block.relocate(),
            Body::Branch(children) => match if rank == 0 { children.moved() } else { children.unshared() } {
                Some(children) if matches!(children[0].body, Body::Branch(_)) => {
                    let (index, within) = locate(children, self.len, rank);
                    return rank - within + children[index].relocate(within);
                }
                leaves => leaves.into_iter().flatten().for_each(|leaf| _ = leaf.relocate(0)),
            },
        }
        self.len
    }

    /// Takes away the levels at the top that do not branch.
    #[inline(always)]
    pub fn flatten(&mut self) {
        while let Body::Branch(children) = &mut self.body
            && children.len() < 2
        {
            *self = children.open().first_mut().map(std::mem::take).unwrap_or_default();
        }
    }
}

impl<W: Weight> Pair<'_, W> {
    /// The test for this row and those before it.
    #[inline(always)]
    pub fn up_to(&self) -> impl Fn(W, Name) -> bool {
        #[inline(always)]
        |weight, name| if weight == self.weight { *name() <= *self.name } else { weight < self.weight }
    }
}
