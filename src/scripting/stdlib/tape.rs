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

/// A table is followed by its contents.
#[derive(Clone, Copy)]
#[repr(C, u64)] // Whole words, which are copied without stalling on their parts.
pub(super) enum Node {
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
struct Spare(Cell<Vec<Node>>);

pub(super) struct Tape<'a> {
    stack: Stack<'a>,
    spare: &'a Spare,
    pub nodes: Vec<Node>,
}

#[derive(Clone, Copy)]
struct OpenTable {
    is_map: bool,
    /// A list that has had no nil. After one, it must grow item by item.
    is_sized: bool,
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
    pub fn push(&mut self, node: Node) -> LuaResult<()> {
        if self.nodes.len() == self.nodes.capacity() {
            self.stack.check_memory(size_of_val(&self.nodes[..]))?;
        }
        self.nodes.push(node);
        self.stack.interrupted()
    }

    /// Pushes each outermost value. The caller has reserved the stack for them. With `list_mark`, each list gets
    /// a metatable in which that field is true.
    pub fn build(&self, document: &[u8], unescaped: &[u8], list_mark: Option<&str>) -> LuaResult<()> {
        let stack = self.stack;
        let mut enclosing = SmallVec::<[OpenTable; 16]>::new();
        let mut current = OpenTable { is_map: false, is_sized: false, filled: 0, size: 0 };
        for &node in &self.nodes {
            stack.interrupted()?;
            match node {
                Node::Nil => {
                    if std::mem::take(&mut current.is_sized) {
                        stack.fit_list(current.filled as usize, grown_room(current.filled as usize));
                    }
                    stack.push_nil();
                }
                Node::Null => stack.push_null(),
                Node::Boolean(value) => stack.push_boolean(value),
                Node::Number(value) => stack.push_number(value),
                Node::Verbatim { start, end } => stack.push_bytes(&document[start as usize..end as usize]),
                Node::Unescaped { start, end } => stack.push_bytes(&unescaped[start as usize..end as usize]),
                Node::List { .. } | Node::Map { .. } => {
                    let opened = open_table(stack, node, list_mark)?;
                    if opened.size > 0 {
                        enclosing.push(std::mem::replace(&mut current, opened));
                        continue;
                    }
                }
            }
            while current.size > 0 {
                current.filled += 1;
                if !current.is_map {
                    stack.set_item(-2, current.filled as i32);
                } else if current.filled.is_multiple_of(2) {
                    set_pair(stack)?;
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
fn open_table(stack: Stack, node: Node, list_mark: Option<&str>) -> LuaResult<OpenTable> {
    let (items, pairs) = match node {
        Node::List { items } => (items, 0),
        Node::Map { pairs } => (0, pairs),
        _ => unreachable!("only tables are opened"),
    };
    if !stack.reserve(3) {
        return Err(LuaError::message("stack overflow"));
    }
    let room = grown_room(items as usize);
    stack.check_memory(room * 8 + pairs as usize * 24)?;
    stack.push_table(room, 0);
    if let (Node::List { .. }, Some(mark)) = (node, list_mark) {
        stack.push_table(0, 1);
        stack.push_boolean(true);
        stack.set_field(-2, mark);
        stack.set_metatable(-2);
    }
    Ok(OpenTable { is_map: pairs > 0, is_sized: items > 0, filled: 0, size: items + 2 * pairs })
}

#[inline]
fn set_pair(stack: Stack) -> LuaResult<()> {
    if stack.raw_set(-3) {
        return Ok(());
    }
    stack.push_bytes(b"table index is nil or NaN");
    Err(LuaError::thrown())
}

impl Drop for Tape<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.nodes.capacity() * size_of::<Node>() <= KEPT_BYTES {
            self.nodes.clear();
            self.spare.0.set(std::mem::take(&mut self.nodes));
        }
    }
}
