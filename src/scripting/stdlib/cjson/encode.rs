//! `cjson.encode`.

use std::slice;

use smallvec::SmallVec;

use super::settings::{OFF, ON, Setting, Settings};
use super::special_bytes::plain_length;
use super::{ARRAY_MARK, float};
use crate::scripting::luajit::{LuaError, LuaResult, Stack, TableView, Type, ValueRef, View};
use crate::scripting::stdlib::buffer::{BYTES_PER_POLL, Buffer};
use crate::scripting::stdlib::fields::{self, Fields, List};

/// Where Redis runs out of stack, whatever `encode_max_depth` allows.
const DEEPEST: usize = 7997;

/// A table that is being written. The fields that it has left are on top of the encoder's, the next one last.
enum Open<'a> {
    Array(slice::Iter<'a, ValueRef<'a>>),
    ScatteredArray { fields_below: usize, written: usize },
    Object { fields_below: usize },
}

struct Encoder<'a, 'b> {
    stack: Stack<'a>,
    settings: &'b Settings,
    output: Buffer<'a>,
    open: &'b mut SmallVec<[Open<'a>; 8]>,
    fields: &'b mut Fields<'a>,
}

pub(super) fn encode(stack: Stack, settings: &Settings) -> LuaResult {
    let (open, fields) = (&mut SmallVec::new(), &mut Fields::new());
    let mut encoder = Encoder { stack, settings, output: Buffer::new(stack), open, fields };
    let mut next = Some(stack.view(1));
    while let Some(value) = next {
        stack.interrupted()?;
        let opened_table = encoder.start_value(value)?;
        next = encoder.advance(opened_table)?;
    }
    encoder.output.finish()
}

impl<'a> Encoder<'a, '_> {
    /// Writes a value, or only the opening bracket of a table.
    #[inline(always)]
    fn start_value(&mut self, value: View<'a>) -> LuaResult<bool> {
        match value {
            View::String(text) => self.string(text)?,
            View::Number(number) => self.number(number)?,
            View::Boolean(true) => self.output.append(b"true")?,
            View::Boolean(false) => self.output.append(b"false")?,
            View::Nil | View::Other(Type::LightUserdata) => self.output.append(b"null")?,
            View::Table(table) => return self.open_table(table).map(|()| true),
            View::Other(kind) => return Err(refusal(kind, "type not supported")),
        }
        Ok(false)
    }

    /// Writes what comes before the next value, and gives that value.
    #[inline(always)]
    fn advance(&mut self, mut is_first: bool) -> LuaResult<Option<View<'a>>> {
        while let Some(open) = self.open.last_mut() {
            let (key, value, closer) = match open {
                Open::Array(items) => (None, items.next().map(|item| item.view()), b']'),
                Open::ScatteredArray { fields_below, written } => {
                    *written += 1;
                    let next = self.fields[*fields_below..].last().copied();
                    let value = next.map(|field| match field.key.view() {
                        View::Number(key) if key > *written as f64 => View::Nil,
                        _ => self.fields.pop().unwrap_or(field).value.view(),
                    });
                    (None, value, b']')
                }
                Open::Object { fields_below } => {
                    let field = if self.fields.len() > *fields_below { self.fields.pop() } else { None };
                    (field.map(|field| field.key), field.map(|field| field.value.view()), b'}')
                }
            };
            if value.is_some() {
                if !is_first {
                    self.output.push(b',')?;
                }
                if let Some(key) = key {
                    self.key(key.view())?;
                }
                return Ok(value);
            }
            self.output.push(closer)?;
            self.open.pop();
            is_first = false;
        }
        Ok(None)
    }

    fn open_table(&mut self, table: TableView<'a>) -> LuaResult<()> {
        let depth = self.open.len() + 1;
        if depth > self.settings[Setting::EncodeMaxDepth].min(DEEPEST) {
            return Err(LuaError::message(format!("Cannot serialise, excessive nesting ({depth})")));
        }
        self.stack.hold_contents(table);
        let fields_below = self.fields.len();
        let scattered = Open::ScatteredArray { fields_below, written: 0 };
        let open = if table.metafield(ARRAY_MARK).is_some_and(|mark| !matches!(mark.view(), View::Boolean(false))) {
            fields::append_sorted(self.stack, table, self.fields)?;
            self.keep_only_items(fields_below);
            scattered
        } else {
            match self.as_array(table)? {
                Some(List { items: Some(items), .. }) => Open::Array(items.iter()),
                list => {
                    fields::append_sorted(self.stack, table, self.fields)?;
                    if list.is_some() { scattered } else { Open::Object { fields_below } }
                }
            }
        };
        self.fields[fields_below..].reverse();
        self.output.push(if matches!(open, Open::Object { .. }) { b'{' } else { b'[' })?;
        self.open.push(open);
        Ok(())
    }

    /// Drops the fields from `start` on, but for those with the keys 1, 2, 3 and so on.
    fn keep_only_items(&mut self, start: usize) {
        let mut kept = 0;
        for index in start..self.fields.len() {
            if matches!(self.fields[index].key.view(), View::Number(key) if key == (kept + 1) as f64) {
                self.fields.swap(start + kept, index);
                kept += 1;
            }
        }
        self.fields.truncate(start + kept);
    }

    #[inline]
    fn as_array(&self, table: TableView<'a>) -> LuaResult<Option<List<'a>>> {
        // In Redis a key past 32 bits overflows, and the table becomes an object.
        let Some(list) = List::of(table).filter(|list| (1..=i32::MAX as usize).contains(&list.last_key)) else {
            return Ok(None);
        };
        let ratio = self.settings[Setting::SparseRatio];
        if ratio == 0 || list.last_key <= (list.count * ratio).max(self.settings[Setting::SparseSafe]) {
            return Ok(Some(list));
        }
        match self.settings[Setting::SparseConvert] {
            OFF => Err(refusal(Type::Table, "excessively sparse array")),
            _ => Ok(None),
        }
    }

    #[inline(always)]
    fn key(&mut self, key: View) -> LuaResult<()> {
        let kind = match key {
            View::String(text) => return self.string(text).and_then(|()| self.output.push(b':')),
            View::Number(number) => {
                self.output.push(b'"')?;
                self.number(number)?;
                return self.output.append(b"\":");
            }
            View::Nil => Type::Nil,
            View::Boolean(_) => Type::Boolean,
            View::Table(_) => Type::Table,
            View::Other(kind) => kind,
        };
        Err(refusal(kind, "table key must be a number or string"))
    }

    fn number(&mut self, number: f64) -> LuaResult<()> {
        match self.settings[Setting::EncodeInvalidNumbers] {
            OFF if !number.is_finite() => Err(refusal(Type::Number, "must not be NaN or Inf")),
            ON if number.is_nan() => self.output.append(b"nan"),
            mode if mode != ON && !number.is_finite() => self.output.append(b"null"),
            _ => float::append(&mut self.output, number, self.settings[Setting::NumberPrecision]),
        }
    }

    fn string(&mut self, text: &[u8]) -> LuaResult<()> {
        if unescaped_length(text) == text.len() { self.output.append_quoted(text) } else { self.escaped_string(text) }
    }

    #[inline(never)]
    fn escaped_string(&mut self, mut text: &[u8]) -> LuaResult<()> {
        self.output.push(b'"')?;
        loop {
            let (plain, rest) = text.split_at(unescaped_length(text));
            self.output.append(plain)?;
            let Some((&byte, rest)) = rest.split_first() else { return self.output.push(b'"') };
            self.escaped(byte)?;
            self.stack.interrupted()?;
            text = rest;
        }
    }

    fn escaped(&mut self, byte: u8) -> LuaResult<()> {
        let hex = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
        let letter = match byte {
            b'"' | b'\\' | b'/' => byte,
            0x08 => b'b',
            b'\t' => b't',
            b'\n' => b'n',
            0x0c => b'f',
            b'\r' => b'r',
            ..b' ' | 0x7f => return self.output.append(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 15)]),
            _ => return self.output.push(byte),
        };
        self.output.append(&[b'\\', letter])
    }
}

/// How much of the text's start needs no escape, looking only so far.
#[inline(always)]
fn unescaped_length(text: &[u8]) -> usize {
    plain_length(&text[..text.len().min(BYTES_PER_POLL)], b' ', *b"\"\\/\x7f")
}

#[cold]
fn refusal(kind: Type, reason: &str) -> LuaError {
    LuaError::message(format!("Cannot serialise {}: {reason}", kind.name()))
}
