//! `cmsgpack.pack`.

use super::marker::*;
use crate::scripting::luajit::{LuaError, LuaResult, Stack, TableView, View};
use crate::scripting::stdlib::arguments::to_long;
use crate::scripting::stdlib::buffer::Buffer;
use crate::scripting::stdlib::fields::{self, Field, Fields, List};

/// A table inside this many others is packed as nil.
const DEEPEST: usize = 16;

struct Packer<'a, 'b> {
    stack: Stack<'a>,
    output: Buffer<'a>,
    /// Those of every open map.
    fields: &'b mut Fields<'a>,
}

pub(super) fn pack(stack: Stack) -> LuaResult {
    if stack.top() == 0 {
        return Err(LuaError::message("bad argument #0 to 'pack' (MessagePack pack needs input.)"));
    }
    let mut packer = Packer { stack, output: Buffer::new(stack), fields: &mut Fields::new() };
    // The copy is for `hold_contents` to replace.
    let count = stack.top();
    stack.push_copy(count);
    (1..=count).try_for_each(|position| packer.value(stack.view(position), 0))?;
    packer.output.finish()
}

impl<'a> Packer<'a, '_> {
    #[inline]
    fn value(&mut self, value: View<'a>, depth: usize) -> LuaResult<()> {
        self.stack.interrupted()?;
        match value {
            View::String(text) => self.string(text),
            View::Number(number) => self.number(number),
            View::Boolean(value) => self.output.push(if value { TRUE } else { FALSE }),
            View::Table(table) if depth < DEEPEST => self.table(table, depth + 1),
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

    fn table(&mut self, table: TableView<'a>, depth: usize) -> LuaResult<()> {
        self.stack.hold_contents(table);
        let list = List::of(table).filter(|list| list.count == list.last_key);
        if let Some(List { items: Some(items), .. }) = list {
            self.table_header(SHORT_ARRAY, ARRAY_16, items.len())?;
            return items.iter().try_for_each(|item| self.value(item.view(), depth));
        }
        let start = self.fields.len();
        fields::append_sorted(self.stack, table, self.fields)?;
        let end = self.fields.len();
        if list.is_some() {
            self.table_header(SHORT_ARRAY, ARRAY_16, end - start)?;
            (start..end).try_for_each(|index| self.value(self.fields[index].value.view(), depth))?;
        } else {
            self.table_header(SHORT_MAP, MAP_16, end - start)?;
            self.map(start, depth)?;
        }
        self.fields.truncate(start);
        Ok(())
    }

    /// Number keys rise. Strings and booleans fall, which is how Redis happens to order `x` and `y`.
    fn map(&mut self, start: usize, depth: usize) -> LuaResult<()> {
        let fields = &mut self.fields[start..];
        let is_number = |field: &&Field| matches!(field.key.view(), View::Number(_));
        let is_object = |field: &&Field| matches!(field.key.view(), View::Table(_) | View::Other(_));
        let numbers = fields.iter().take_while(is_number).count();
        let ordered = fields.len() - fields.iter().rev().take_while(is_object).count();
        fields[numbers..ordered].reverse();
        (start..start + ordered).try_for_each(|index| self.pair(index, depth))?;
        if start + ordered < self.fields.len() { self.pairs_in_byte_order(start + ordered, depth) } else { Ok(()) }
    }

    #[inline]
    fn pair(&mut self, index: usize, depth: usize) -> LuaResult<()> {
        let field = self.fields[index];
        self.value(field.key.view(), depth)?;
        self.value(field.value.view(), depth)
    }

    /// Tables and functions as keys have no order but that of what they are packed as.
    #[cold]
    fn pairs_in_byte_order(&mut self, start: usize, depth: usize) -> LuaResult<()> {
        let first_byte = self.output.len();
        let mut pairs = Vec::new();
        for index in start..self.fields.len() {
            let before = self.output.len();
            self.pair(index, depth)?;
            pairs.push(before..self.output.len());
        }
        fields::sort_by(self.stack, &mut pairs, |left, right| {
            self.output[left.clone()].cmp(&self.output[right.clone()])
        })?;
        let mut sorted = Buffer::new(self.stack);
        pairs.into_iter().try_for_each(|pair| sorted.append(&self.output[pair]))?;
        self.output[first_byte..].copy_from_slice(&sorted);
        Ok(())
    }
}
