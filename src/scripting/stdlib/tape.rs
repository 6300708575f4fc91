//! A parsed document as a flat list, from which Lua values are built without recursion.
//!
//! Parsing first means that a list is made at its final size, and that no table is made for a broken document. Redis
//! adds everything to an empty table, so that size is the one it would have grown to.

use std::cell::Cell;

use smallvec::SmallVec;

use super::buffer::KEPT_BYTES;
use crate::scripting::luajit::{LuaError, LuaResult, Stack, grown_room};

/// The stack slots that a document may need: one for each open list and two for each open map.
pub(super) const MOST_SLOTS: usize = 7990;

/// A map of up to so many pairs, and up to so deep, waits on the stack and is made in one step.
const FEW_PAIRS: u32 = 32;
const SHALLOW: usize = 16;

/// A table is followed by its contents.
#[derive(Clone, Copy)]
#[repr(C, u64)] // Whole words, which are copied without stalling on their parts.
pub(super) enum TapeNode {
    Nil,
    Null,
    Boolean(bool),
    Number(f64),
    /// A string that stands in the document as it is.
    Verbatim {
        start: u32,
        end: u32,
    },
    /// A string that had to be unescaped.
    Unescaped {
        start: u32,
        end: u32,
    },
    List {
        items: u32,
    },
    Map {
        pairs: u32,
    },
}

#[derive(Default)]
struct Spare(Cell<Vec<TapeNode>>);

pub(super) struct Tape<'a> {
    stack: Stack<'a>,
    spare: &'a Spare,
    pub nodes: Vec<TapeNode>,
}

#[derive(Clone, Copy, PartialEq)]
enum Filling {
    /// A list that has had no nil.
    SizedList,
    GrowingList,
    GrowingMap,
    WaitingMap,
}

#[derive(Clone, Copy)]
struct OpenTable {
    filling: Filling,
    /// Counts keys as well as values.
    filled: u32,
    size: u32,
}

impl<'a> Tape<'a> {
    #[inline]
    pub fn new(stack: Stack<'a>) -> Self {
        let spare = stack.attached::<Spare>();
        Self { stack, spare, nodes: spare.0.take() }
    }

    #[inline(always)]
    pub fn push(&mut self, node: TapeNode) -> LuaResult<()> {
        while self.nodes.len() == self.nodes.capacity() {
            self.grow()?;
        }
        self.nodes.push(node);
        self.stack.interrupted()
    }

    #[cold]
    fn grow(&mut self) -> LuaResult<()> {
        self.stack.check_memory(size_of_val(&self.nodes[..])).map(|()| self.nodes.reserve(1))
    }

    /// Pushes each outermost value. The caller has reserved the stack for them. With `list_mark`, each list gets
    /// a metatable in which that field is true.
    pub fn build(&self, document: &[u8], unescaped: &[u8], list_mark: Option<&str>) -> LuaResult<()> {
        let stack = self.stack;
        let mut enclosing = SmallVec::<[OpenTable; 16]>::new();
        let mut current = OpenTable { filling: Filling::GrowingList, filled: 0, size: 0 };
        for &node in &self.nodes {
            stack.interrupted()?;
            match node {
                TapeNode::Nil => {
                    if current.filling == Filling::SizedList {
                        current.filling = Filling::GrowingList;
                        stack.fit_list(current.filled as usize, grown_room(current.filled as usize));
                    }
                    stack.push_nil();
                }
                TapeNode::Null => stack.push_null(),
                TapeNode::Boolean(value) => stack.push_boolean(value),
                TapeNode::Number(value) => stack.push_number(value),
                TapeNode::Verbatim { start, end } => stack.push_bytes(&document[start as usize..end as usize]),
                TapeNode::Unescaped { start, end } => stack.push_bytes(&unescaped[start as usize..end as usize]),
                TapeNode::List { .. } | TapeNode::Map { .. } => {
                    let opened = open_table(stack, node, enclosing.len(), list_mark)?;
                    if opened.size > 0 {
                        enclosing.push(std::mem::replace(&mut current, opened));
                        continue;
                    }
                }
            }
            while current.size > 0 {
                current.filled += 1;
                match current.filling {
                    Filling::WaitingMap if current.filled < current.size => {}
                    Filling::WaitingMap => check_keys(stack, stack.table_from_pairs(current.size / 2))?,
                    Filling::SizedList | Filling::GrowingList => stack.set_item(-2, current.filled as i32),
                    Filling::GrowingMap if current.filled.is_multiple_of(2) => check_keys(stack, stack.raw_set(-3))?,
                    Filling::GrowingMap => {}
                }
                if current.filled < current.size {
                    break;
                }
                current = enclosing.pop().expect("a table was opened");
            }
        }
        Ok(())
    }
}

#[inline]
fn open_table(stack: Stack, node: TapeNode, depth: usize, list_mark: Option<&str>) -> LuaResult<OpenTable> {
    let (items, pairs) = match node {
        TapeNode::List { items } => (items, 0),
        TapeNode::Map { pairs } => (0, pairs),
        _ => unreachable!("only tables are opened"),
    };
    let waits = (1..=FEW_PAIRS).contains(&pairs) && depth < SHALLOW;
    if !stack.can_grow(if waits { 2 * pairs + 3 } else { 3 }) {
        return Err(LuaError::message("stack overflow"));
    } else if waits {
        return Ok(OpenTable { filling: Filling::WaitingMap, filled: 0, size: 2 * pairs });
    }
    let room = grown_room(items as usize);
    stack.check_memory(room * 8 + pairs as usize * 24)?;
    stack.push_table(room, 0);
    if let (TapeNode::List { .. }, Some(mark)) = (node, list_mark) {
        stack.push_table(0, 1);
        stack.push_boolean(true);
        stack.set_field(-2, mark);
        stack.set_metatable(-2);
    }
    let filling = if pairs > 0 { Filling::GrowingMap } else { Filling::SizedList };
    Ok(OpenTable { filling, filled: 0, size: items + 2 * pairs })
}

#[inline]
fn check_keys(stack: Stack, are_valid: bool) -> LuaResult<()> {
    if are_valid {
        return Ok(());
    }
    stack.push_bytes(b"table index is nil or NaN");
    Err(LuaError::thrown())
}

impl Drop for Tape<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.nodes.capacity() * size_of::<TapeNode>() <= KEPT_BYTES {
            self.nodes.clear();
            self.spare.0.set(std::mem::take(&mut self.nodes));
        }
    }
}
