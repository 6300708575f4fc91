//! `cmsgpack.pack`.

use super::marker::*;
use crate::scripting::luajit::{LuaError, LuaResult, Stack, TableView, View};
use crate::scripting::stand_in::see_through;
use crate::scripting::stdlib::arguments::to_long;
use crate::scripting::stdlib::buffer::Buffer;
use crate::scripting::stdlib::list::ListTable;

/// A table inside this many others is packed as nil.
const DEEPEST: usize = 16;

struct MessagePacker<'a> {
    stack: Stack<'a>,
    output: Buffer<'a>,
}

pub(super) fn pack(stack: Stack) -> LuaResult {
    if stack.top() == 0 {
        return Err(LuaError::message("bad argument #0 to 'pack' (MessagePack pack needs input.)"));
    }
    let mut packer = MessagePacker { stack, output: Buffer::new(stack) };
    (1..=stack.top()).try_for_each(|position| stack.read(position, |value| packer.value(value, 0)))?;
    packer.output.finish()
}

impl MessagePacker<'_> {
    #[inline]
    fn value(&mut self, value: View, depth: usize) -> LuaResult<()> {
        self.stack.interrupted()?;
        match value {
            View::String(text) => self.string(text),
            View::Number(number) => self.number(number),
            View::Boolean(value) => self.output.push(if value { TRUE } else { FALSE }),
            View::Table(table) if depth < DEEPEST => self.table(see_through(table), depth + 1),
            _ => self.output.push(NIL),
        }
    }

    #[inline]
    fn marked<const N: usize>(&mut self, marker: u8, bytes: [u8; N]) -> LuaResult<()> {
        self.output.push(marker)?;
        self.output.append(&bytes)
    }

    /// `marker_16` is followed by the marker of the form with a 32-bit length.
    fn long_header(&mut self, marker_16: u8, len: usize) -> LuaResult<()> {
        match u16::try_from(len) {
            Ok(len) => self.marked(marker_16, len.to_be_bytes()),
            Err(_) => self.marked(marker_16 + 1, (len as u32).to_be_bytes()),
        }
    }

    #[inline]
    fn table_header(&mut self, short_marker: u8, marker_16: u8, len: usize) -> LuaResult<()> {
        if len < 16 { self.output.push(short_marker + len as u8) } else { self.long_header(marker_16, len) }
    }

    #[inline]
    fn string(&mut self, text: &[u8]) -> LuaResult<()> {
        match text.len() {
            len @ ..32 => self.output.push(SHORT_STRING + len as u8)?,
            len @ ..256 => self.marked(STRING_8, [len as u8])?,
            len => self.long_header(STRING_16, len)?,
        }
        self.output.append(text)
    }

    fn number(&mut self, number: f64) -> LuaResult<()> {
        let whole = to_long(number);
        if whole as f64 != number {
            return match number as f32 {
                narrow if f64::from(narrow) == number => self.marked(FLOAT_32, narrow.to_be_bytes()),
                _ => self.marked(FLOAT_64, number.to_be_bytes()),
            };
        }
        let narrowest = if whole < 0 { SIGNED_8 } else { UNSIGNED_8 };
        match whole {
            -32..0x80 => self.output.push(whole as u8),
            -0x80..0x100 => self.marked(narrowest, [whole as u8]),
            -0x8000..0x1_0000 => self.marked(narrowest + 1, (whole as u16).to_be_bytes()),
            -0x8000_0000..0x1_0000_0000 => self.marked(narrowest + 2, (whole as u32).to_be_bytes()),
            _ => self.marked(narrowest + 3, whole.to_be_bytes()),
        }
    }

    fn table(&mut self, table: TableView, depth: usize) -> LuaResult<()> {
        if let Some(list) = ListTable::of(table).filter(|list| list.count == list.last_key && !list.has_overflowed) {
            self.table_header(SHORT_ARRAY, ARRAY_16, list.count)?;
            return (1..list.count + 1).try_for_each(|position| self.value(table.item(position).view(), depth));
        }
        self.table_header(SHORT_MAP, MAP_16, table.pairs().count())?;
        table.pairs().try_for_each(|(key, value)| {
            self.value(key.view(), depth)?;
            self.value(value.view(), depth)
        })
    }
}
