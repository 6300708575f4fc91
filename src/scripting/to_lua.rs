//! The reply sink that builds a Lua value, so that `redis.call` neither prints nor parses RESP.

use smallvec::SmallVec;

use super::lookahead;
use super::luajit::{Stack, Word, grown_room};
use crate::config::KeyOrder;
use crate::protocol::{Error, OpenArray, Protocol, Reply};
use crate::text::NumberText;

/// Marks an error that the server has counted already. Redis shows scripts the same field.
pub(super) const COUNTED: &str = "ignore_error_stats_update";

/// The room for a list whose length is not known until its end.
const OPEN_LIST_ROOM: usize = 8;
/// The bytes that a field takes at most, in a table of the right size.
const FIELD_BYTES: usize = 48;

#[derive(Clone, Copy, PartialEq)]
enum TableShape {
    List,
    Map,
    Set,
}

/// A table on the stack that still lacks items.
#[derive(Clone, Copy)]
struct Unfinished {
    shape: TableShape,
    given: usize,
    wanted: usize,
    /// A list that has had a nil, and so grows item by item as it does in Redis.
    has_hole: bool,
}

/// Leaves the reply on top of the stack.
pub(super) struct LuaReply<'a> {
    stack: Stack<'a>,
    innermost: Option<Unfinished>,
    outer: SmallVec<[Unfinished; 4]>,
}

impl<'a> LuaReply<'a> {
    #[inline]
    pub fn new(stack: Stack<'a>) -> Self {
        Self { stack, innermost: None, outer: SmallVec::new() }
    }

    #[inline]
    fn is_resp2(&self) -> bool {
        self.stack.protocol() == Protocol::Resp2
    }

    /// Puts the value on top into the table that waits for it, and so on outwards for each table that this completes.
    #[inline(always)]
    fn place(&mut self) {
        match self.take_inner_position() {
            Some(position) => self.stack.set_item(-2, position),
            None if self.innermost.is_some() => self.place_in_table(),
            None => {}
        }
    }

    /// Where the next value goes, if that is in a list and does not complete it.
    #[inline(always)]
    fn take_inner_position(&mut self) -> Option<i32> {
        let list = self
            .innermost
            .as_mut()
            .filter(|table| table.shape == TableShape::List && table.given + 1 < table.wanted)?;
        self.stack.stopped().is_none().then(|| {
            list.given += 1;
            list.given as i32
        })
    }

    fn place_in_table(&mut self) {
        let stack = self.stack;
        while let Some(table) = &mut self.innermost {
            table.given += 1;
            match table.shape {
                // Nobody will see the rest of a reply that broke the memory limit.
                TableShape::List if stack.stopped().is_some() => stack.pop(1),
                TableShape::List => stack.set_item(-2, table.given as i32),
                TableShape::Map if table.given % 2 == 1 => {}
                TableShape::Map => _ = stack.raw_set(-3),
                TableShape::Set => {
                    stack.push_boolean(true);
                    stack.raw_set(-3);
                }
            }
            if table.given < table.wanted {
                return;
            }
            self.close();
        }
    }

    fn close(&mut self) {
        match std::mem::replace(&mut self.innermost, self.outer.pop()).map(|table| table.shape) {
            Some(TableShape::Map) => wrap(self.stack, Word::Map),
            Some(TableShape::Set) => wrap(self.stack, Word::Set),
            _ => {}
        }
    }

    /// Starts to fill the table on top.
    #[inline]
    fn open(&mut self, shape: TableShape, wanted: usize) {
        if let Some(outer) = self.innermost {
            self.outer.push(outer);
        }
        self.innermost = Some(Unfinished { shape, given: 0, wanted, has_hole: false });
        if wanted == 0 {
            self.close();
            self.place();
        }
    }

    /// A list of `len` items, or of `len` groups of `stride` items.
    fn open_list(&mut self, len: usize, stride: u16) {
        let is_whole_reply = self.innermost.is_none();
        self.stack.push_list(len * usize::from(stride));
        self.open(TableShape::List, len * usize::from(stride));
        if is_whole_reply {
            lookahead::follow(self.stack, len, stride);
        }
    }

    /// Redis adds the fields to an empty table. Valkey makes one of the right size.
    fn open_keyed(&mut self, shape: TableShape, fields: usize) {
        let stack = self.stack;
        let is_sized = stack.key_order() == KeyOrder::Valkey && stack.check_memory(fields * FIELD_BYTES).is_ok();
        stack.push_table(0, if is_sized { fields } else { 0 });
        self.open(shape, if shape == TableShape::Map { 2 * fields } else { fields });
    }

    #[cold]
    fn push_nil(&mut self) {
        let list = self.innermost.as_mut().filter(|table| table.shape == TableShape::List && !table.has_hole);
        if let Some(list) = list.filter(|_| self.stack.key_order() == KeyOrder::Redis) {
            list.has_hole = true;
            self.stack.fit_list(list.given, grown_room(list.given));
        }
        self.stack.push_nil();
    }

    fn place_wrapped(&mut self, field: Word) {
        wrap(self.stack, field);
        self.place();
    }
}

/// Replaces the value on top with `{field = value}`.
#[inline]
pub(super) fn wrap(stack: Stack, field: Word) {
    stack.push_table(0, 1);
    stack.push_word(field);
    stack.push_copy(-3);
    stack.raw_set(-3);
    stack.replace(-2);
}

/// Pushes `{err = text}`.
pub(super) fn push_error_table(stack: Stack, text: &[u8]) {
    stack.push_bytes(text);
    wrap(stack, Word::Err);
}

/// Pushes the table for an error that a command gave.
pub(super) fn push_command_error(stack: Stack, error: &Error) {
    push_error_table(stack, &on_one_line(error.text()));
    stack.push_boolean(true);
    stack.set_field(-2, COUNTED);
}

pub(super) fn on_one_line(text: &[u8]) -> Vec<u8> {
    text.iter().map(|byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte }).collect()
}

impl Reply for LuaReply<'_> {
    fn protocol(&self) -> Protocol {
        self.stack.protocol()
    }

    fn set_protocol(&mut self, protocol: Protocol) {
        self.stack.set_protocol(protocol);
    }

    fn status(&mut self, text: &[u8]) {
        self.stack.push_bytes(text);
        self.place_wrapped(Word::Ok);
    }

    fn error(&mut self, error: &Error) {
        push_command_error(self.stack, error);
        self.place();
    }

    fn integer(&mut self, value: i64) {
        self.stack.push_number(value as f64);
        self.place();
    }

    #[inline]
    fn bulk(&mut self, bytes: &[u8]) {
        if let Some(position) = self.take_inner_position() {
            return self.stack.set_item_to_bytes(position, bytes);
        }
        self.stack.push_bytes(bytes);
        self.place();
    }

    fn null(&mut self) {
        if self.is_resp2() {
            self.stack.push_boolean(false)
        } else {
            self.push_nil()
        }
        self.place();
    }

    fn null_array(&mut self) {
        self.null();
    }

    fn double(&mut self, value: f64) {
        if self.is_resp2() {
            return self.bulk(&NumberText::float(value));
        }
        self.stack.push_number(value);
        self.place_wrapped(Word::Double);
    }

    fn boolean(&mut self, value: bool) {
        if self.is_resp2() {
            return self.integer(value.into());
        }
        self.stack.push_boolean(value);
        self.place();
    }

    fn big_number(&mut self, digits: &[u8]) {
        self.stack.push_bytes(digits);
        if self.is_resp2() { self.place() } else { self.place_wrapped(Word::BigNumber) }
    }

    fn verbatim(&mut self, format: [u8; 3], text: &[u8]) {
        if self.is_resp2() {
            return self.bulk(text);
        }
        self.stack.push_table(0, 0);
        for (field, value) in [("string", text), ("format", &format[..])] {
            self.stack.push_bytes(value);
            self.stack.set_field(-2, field);
        }
        self.place_wrapped(Word::Verbatim);
    }

    fn array(&mut self, len: usize) {
        self.open_list(len, 1);
    }

    fn pairs(&mut self, len: usize) {
        self.open_list(len, if self.is_resp2() { 2 } else { 1 });
    }

    fn map(&mut self, pairs: usize) {
        if self.is_resp2() { self.pairs(pairs) } else { self.open_keyed(TableShape::Map, pairs) }
    }

    fn set(&mut self, len: usize) {
        if self.is_resp2() { self.array(len) } else { self.open_keyed(TableShape::Set, len) }
    }

    fn push(&mut self, len: usize) {
        self.array(len);
    }

    fn open_array(&mut self) -> OpenArray {
        self.stack.push_table(OPEN_LIST_ROOM, 0);
        self.open(TableShape::List, usize::MAX);
        OpenArray(0)
    }

    fn close_array(&mut self, _: OpenArray, _: usize) {
        if let Some(list) = self.innermost.filter(|list| !list.has_hole) {
            self.stack.fit_list(list.given, self.stack.room_for_reply(list.given));
        }
        self.close();
        self.place();
    }
}
