//! `cjson.encode`.

use std::iter::successors;
use std::ops::Range;

use smallvec::SmallVec;

use super::ARRAY_MARK;
use super::settings::{JsonSetting, OFF, ON, Settings};
use super::special_bytes::plain_length;
use crate::scripting::luajit::{LuaError, LuaResult, LuaType, Pairs, Stack, TableView, View, c_library};
use crate::scripting::stand_in::see_through;
use crate::scripting::stdlib::buffer::{BYTES_PER_POLL, Buffer};
use crate::scripting::stdlib::list::ListTable;
use crate::text::NumberText;

/// Where Redis runs out of stack, whatever `encode_max_depth` allows.
const DEEPEST: usize = 7997;

/// Lua's limit on a chain of `__index` tables.
const LONGEST_INHERITANCE: usize = 100;

/// A table that is being written, with the positions or the fields that it has left.
enum OpenOutput<'a> {
    Array(TableView<'a>, Range<usize>),
    Object(Pairs<'a>),
}

struct Encoder<'a, 'b> {
    stack: Stack<'a>,
    settings: &'b Settings,
    output: Buffer<'a>,
    open: &'b mut SmallVec<[OpenOutput<'a>; 8]>,
}

pub(super) fn encode(stack: Stack, settings: &Settings) -> LuaResult {
    stack.read(1, |value| {
        let mut encoder = Encoder { stack, settings, output: Buffer::new(stack), open: &mut SmallVec::new() };
        let mut next = Some(value);
        while let Some(value) = next {
            stack.interrupted()?;
            let opened_table = encoder.start_value(value)?;
            next = encoder.advance(opened_table)?;
        }
        encoder.output.finish()
    })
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
            View::Nil | View::Other(LuaType::LightUserdata) => self.output.append(b"null")?,
            View::Table(table) => return self.open_table(see_through(table)).map(|()| true),
            View::Other(kind) => return Err(refusal(kind, "type not supported")),
        }
        Ok(false)
    }

    /// Writes what comes before the next value, and gives that value.
    #[inline(always)]
    fn advance(&mut self, mut is_first: bool) -> LuaResult<Option<View<'a>>> {
        while let Some(open) = self.open.last_mut() {
            let (key, value, closer) = match open {
                OpenOutput::Array(table, positions) => (None, positions.next().map(|at| table.item(at)), b']'),
                OpenOutput::Object(pairs) => {
                    let (key, value) = pairs.next().unzip();
                    (key, value, b'}')
                }
            };
            if let Some(value) = value {
                if !is_first {
                    self.output.push(b',')?;
                }
                if let Some(key) = key {
                    self.key(key.view())?;
                }
                return Ok(Some(value.view()));
            }
            self.output.push(closer)?;
            self.open.pop();
            is_first = false;
        }
        Ok(None)
    }

    fn open_table(&mut self, table: TableView<'a>) -> LuaResult<()> {
        let depth = self.open.len() + 1;
        if depth > self.settings[JsonSetting::EncodeMaxDepth].min(DEEPEST) {
            return Err(LuaError::message(format!("Cannot serialise, excessive nesting ({depth})")));
        }
        let len = if is_marked_as_array(table) { Some(table.border()) } else { self.array_len(table)? };
        self.open
            .push(len.map_or_else(|| OpenOutput::Object(table.pairs()), |len| OpenOutput::Array(table, 1..len + 1)));
        self.output.push(if len.is_some() { b'[' } else { b'{' })
    }

    #[inline]
    fn array_len(&self, table: TableView) -> LuaResult<Option<usize>> {
        let Some(list) = ListTable::of(table).filter(|list| list.last_key > 0) else {
            return Ok(None);
        };
        let ratio = self.settings[JsonSetting::SparseRatio];
        if ratio == 0 || list.last_key <= (list.count * ratio).max(self.settings[JsonSetting::SparseSafe]) {
            return Ok(Some(list.last_key));
        }
        match self.settings[JsonSetting::SparseConvert] {
            OFF => Err(refusal(LuaType::Table, "excessively sparse array")),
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
            View::Nil => LuaType::Nil,
            View::Boolean(_) => LuaType::Boolean,
            View::Table(_) => LuaType::Table,
            View::Other(kind) => kind,
        };
        Err(refusal(kind, "table key must be a number or string"))
    }

    fn number(&mut self, number: f64) -> LuaResult<()> {
        let (whole, precision) = (number as i64, self.settings[JsonSetting::NumberPrecision] as u32);
        let fits = |text: &NumberText| text.len() <= precision as usize;
        if (whole as f64).to_bits() == number.to_bits()
            && let Some(text) = Some(NumberText::integer(whole)).filter(fits)
        {
            return self.output.append(&text);
        }
        match self.settings[JsonSetting::EncodeInvalidNumbers] {
            OFF if !number.is_finite() => Err(refusal(LuaType::Number, "must not be NaN or Inf")),
            ON if number.is_nan() => self.output.append(b"nan"),
            mode if mode != ON && !number.is_finite() => self.output.append(b"null"),
            _ => self.output.append(c_library::print_general(&mut [0; _], number, precision)),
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

/// The mark may be inherited by the metatable from one of its own.
#[inline]
fn is_marked_as_array(table: TableView) -> bool {
    let Some(metatable) = table.metatable() else { return false };
    let ancestors = successors(Some(metatable), |heir| match heir.metatable()?.field("__index")? {
        View::Table(parent) => Some(parent),
        _ => None,
    });
    let mark = ancestors.take(LONGEST_INHERITANCE).find_map(|table| table.field(ARRAY_MARK));
    mark.is_some_and(|mark| !matches!(mark, View::Boolean(false)))
}

/// How much of the text's start needs no escape, looking only so far.
#[inline(always)]
fn unescaped_length(text: &[u8]) -> usize {
    plain_length(&text[..text.len().min(BYTES_PER_POLL)], b' ', *b"\"\\/\x7f")
}

#[cold]
fn refusal(kind: LuaType, reason: &str) -> LuaError {
    LuaError::message(format!("Cannot serialise {}: {reason}", kind.name()))
}
