//! Writes a script's result as a reply.
//!
//! Tables may be deep, hold themselves, or share parts so that the reply dwarfs them. So the walk keeps its place on
//! the Lua stack rather than the thread's, and can be stopped like the script itself.

use smallvec::SmallVec;

use super::luajit::{LuaResult, LuaType, Stack, ValueRef, View, Word};
use super::stand_in::see_through_top;
use super::to_lua::on_one_line;
use crate::protocol::{Error, Protocol, Reply, RespReply};

/// How much may be written between looks at the memory limit and for a kill.
const MOST_BYTES_UNCHECKED: usize = 1 << 20;

/// A table on the stack whose items are being written.
enum TableWalk {
    List {
        written: i32,
        len: i32,
    },
    /// The last key is above the table, and above that its value if that is still to write.
    Map {
        value_is_next: bool,
    },
    /// The last key is above the table.
    Set,
}

/// Writes the value on top. After an error, part of it may have been written.
#[inline]
pub(super) fn write(stack: Stack, reply: &mut RespReply) -> LuaResult<()> {
    if stack.read(-1, |value| write_scalar(stack, value, reply)) { Ok(()) } else { write_table(stack, reply) }
}

/// `false` for a table.
#[inline(always)]
fn write_scalar(stack: Stack, value: View, reply: &mut RespReply) -> bool {
    match value {
        View::Table(_) => return false,
        View::String(bytes) => reply.bulk(bytes),
        // Redis leaves what does not fit to the processor, and this is x86's answer.
        View::Number(number) => reply.integer(if number < i64::MAX as f64 { number as i64 } else { i64::MIN }),
        View::Boolean(truth) if stack.protocol() == Protocol::Resp3 => reply.boolean(truth),
        View::Boolean(true) => reply.integer(1),
        View::Boolean(false) | View::Nil | View::Other(_) => reply.null(),
    }
    true
}

#[inline(never)]
fn write_table(stack: Stack, reply: &mut RespReply) -> LuaResult<()> {
    let start = reply.bytes.len();
    let mut walks = SmallVec::<[TableWalk; 8]>::new();
    loop {
        if stack.read(-1, |value| write_scalar(stack, value, reply)) {
            stack.pop(1);
        } else if walks.len() > 2 && !stack.reserve(6) {
            reply.error(&Error::fixed("ERR reached lua stack limit"));
            stack.pop(1);
        } else if let Some(walk) = open(stack, reply) {
            walks.push(walk);
        }
        stack.interrupted()?;
        stack.check_memory(reply.bytes.len() - start)?;
        loop {
            let Some(walk) = walks.last_mut() else { return Ok(()) };
            if walk.push_next(stack) {
                break;
            }
            walks.pop();
            stack.pop(1);
        }
    }
}

impl TableWalk {
    #[inline]
    fn push_next(&mut self, stack: Stack) -> bool {
        match self {
            Self::List { written, len } if written == len => return false,
            Self::List { written, .. } => {
                *written += 1;
                stack.get_item(-1, *written);
            }
            Self::Map { value_is_next } if *value_is_next => *value_is_next = false,
            _ if !stack.next(-2) => return false,
            Self::Map { value_is_next } => {
                *value_is_next = true;
                stack.push_copy(-2);
            }
            Self::Set => {
                stack.pop(1);
                stack.push_copy(-1);
            }
        }
        true
    }
}

/// The fields that make a table something other than a list, in the order in which Redis looks for them.
const MARKERS: [(Word, LuaType); 7] = [
    (Word::Err, LuaType::String),
    (Word::Ok, LuaType::String),
    (Word::Double, LuaType::Number),
    (Word::BigNumber, LuaType::String),
    (Word::Verbatim, LuaType::Table),
    (Word::Map, LuaType::Table),
    (Word::Set, LuaType::Table),
];

/// Writes the table on top and pops it, or writes its header and gives the walk over its items.
fn open(stack: Stack, reply: &mut RespReply) -> Option<TableWalk> {
    for (marker, wanted) in MARKERS.into_iter().take_while(|_| stack.may_have_fields(-1)) {
        stack.push_word(marker);
        stack.raw_get(-2);
        if stack.type_of(-1) != wanted {
            stack.pop(1);
            continue;
        }
        let text = stack.bytes(-1).unwrap_or_default();
        match marker {
            Word::Err => reply.error(&Error::new(error_text(text))),
            Word::Ok => reply.status(up_to_zero(text)),
            Word::Double => reply.double(stack.number(-1).unwrap_or_default()),
            Word::BigNumber => reply.big_number(&on_one_line(text)),
            Word::Verbatim if write_verbatim(stack, reply) => {}
            Word::Verbatim => {
                stack.pop(1);
                continue;
            }
            _ => return Some(open_keyed(stack, marker, reply)),
        }
        stack.pop(2);
        return None;
    }
    open_list(stack, reply)
}

/// Writes the leading scalars straight from the table's array: for most lists, that is all.
#[inline]
fn open_list(stack: Stack, reply: &mut RespReply) -> Option<TableWalk> {
    let (written, len) = stack.read(-1, |value| {
        let View::Table(table) = value else { return (0, 0) };
        let listed = table.array().iter().take_while(|item| !item.is_nil()).count();
        let has_item = |position: &usize| !table.item(*position).is_nil();
        let len = listed + if stack.may_have_fields(-1) { (listed + 1..).take_while(has_item).count() } else { 0 };
        reply.array(len);

        let pause_at = reply.bytes.len() + MOST_BYTES_UNCHECKED;
        let write = |item: &&ValueRef| reply.bytes.len() < pause_at && write_scalar(stack, item.view(), reply);
        (table.array()[..listed].iter().take_while(write).count(), len)
    });
    if written < len {
        return Some(TableWalk::List { written: written as i32, len: len as i32 });
    }
    stack.pop(1);
    None
}

fn open_keyed(stack: Stack, marker: Word, reply: &mut RespReply) -> TableWalk {
    stack.replace(-2);
    see_through_top(stack);
    let mut len = 0;
    stack.push_nil();
    while stack.next(-2) {
        stack.pop(1);
        len += 1;
    }
    stack.push_nil();
    if matches!(marker, Word::Map) {
        reply.map(len);
        return TableWalk::Map { value_is_next: false };
    }
    reply.set(len);
    TableWalk::Set
}

fn write_verbatim(stack: Stack, reply: &mut RespReply) -> bool {
    stack.get_field(-1, "format");
    stack.get_field(-2, "string");
    let parts = stack.bytes(-2).zip(stack.bytes(-1));
    if let Some((format, text)) = parts {
        let format = on_one_line(up_to_zero(format));
        reply.verbatim(std::array::from_fn(|place| *format.get(place).unwrap_or(&b' ')), text);
    }
    stack.pop(2);
    parts.is_some()
}

/// Redis reads some of a script's strings as C strings.
pub(super) fn up_to_zero(text: &[u8]) -> &[u8] {
    &text[..text.iter().position(|byte| *byte == 0).unwrap_or(text.len())]
}

/// The reply for `{err = text}`.
pub(super) fn error_text(text: &[u8]) -> &[u8] {
    let text = up_to_zero(text);
    &text[..text.iter().rposition(|byte| !matches!(byte, b'\r' | b'\n')).map_or(0, |last| last + 1)]
}
