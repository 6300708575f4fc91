//! Reads and writes LuaJIT's stack and arrays in place, as a call into the C API costs more than the access itself.
//!
//! The structures mirror the start of those in `lj_obj.h` for 64-bit targets. [`Stack::verify_layout`] compares them
//! with the C API whenever a state is made. Strings aside, whatever allocates or concerns the collector goes
//! through the API.

use std::ffi::c_void;
use std::{ptr, slice};

use mlua::ffi;

use super::bytecode::{Instruction, operation};
use super::context::Context;
use super::stack::api;
use super::{Index, LuaError, REGISTRY, Stack, Type};

const _: () = assert!(size_of::<usize>() == 8, "these layouts are those of 64-bit LuaJIT");

#[repr(C)]
struct Thread {
    header: [u64; 2],
    global: *mut Global,
    gray_list: u64,
    base: *mut Value,
    top: *mut Value,
    end: *mut Value,
}

#[repr(C)]
pub(super) struct Global {
    allocator: *const c_void,
    context: *const Context,
    pub collector: Collector,
    /// It is in no chain.
    pub empty_string: Text,
    modes: u64,
    pub strings: Strings,
}

#[repr(C)]
pub(super) struct Collector {
    pub total: usize,
    /// The total at which its next step is due.
    pub threshold: usize,
    pub white: u8,
    pub state: u8,
    /// While it sweeps the strings.
    pub next_chain: u32,
    lists_and_debt: [u64; 7],
    pub estimate: usize,
    settings: [u64; 2],
}

#[repr(C)]
pub(super) struct Strings {
    pub chains: *mut *mut Text,
    pub mask: u32,
    pub count: u32,
    pub next_id: u32,
    /// Until the ids start again from a random one.
    pub ids_left: u8,
    pub seed: u64,
}

/// Followed by its bytes.
#[repr(C)]
pub(super) struct Text {
    pub next: *mut Text,
    pub colour: u8,
    pub kind: u8,
    pub flags: [u8; 2],
    pub id: u32,
    pub hash: u32,
    pub len: u32,
}

#[repr(C)]
pub(super) struct Table {
    next: u64,
    colour: u8,
    kind: u8,
    /// Notes which metamethods it is known to lack.
    lacking: u8,
    pub array: *mut Value,
    gray_list: u64,
    pub metatable: *const Table,
    /// Each is a value, a key and a link.
    pub nodes: *mut [Value; 3],
    pub array_len: u32,
    pub node_mask: u32,
}

/// Followed by the address of each upvalue, if it is written in Lua.
#[repr(C)]
struct Function {
    next: u64,
    colour_and_type: [u8; 2],
    /// 0 for a function written in Lua.
    builtin: u8,
    upvalue_count: u8,
    links: [u64; 2],
    instructions: *mut Instruction,
}

#[repr(C)]
struct Upvalue {
    next: u64,
    flags: [u8; 3],
    never_assigned: bool,
    storage: [u64; 2],
    value: *const Value,
}

/// The collector has finished with a black table, and must be told of a store into it.
pub(super) const BLACK: u8 = 0x04;
pub(super) const STRING_TYPE: u8 = tag::STRING as u8;

const LUA_FRAME: u64 = 0;
/// Compiled code calls native functions through one of these.
const CONTINUATION_FRAME: u64 = 2;

/// A float, or a NaN whose upper 17 bits are a type and whose lower 47 are an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(super) struct Value(u64);

mod tag {
    pub const NIL: u32 = 0;
    pub const FALSE: u32 = 1;
    pub const TRUE: u32 = 2;
    pub const LIGHT_USERDATA: u32 = 3;
    pub const STRING: u32 = 4;
    /// An upvalue, which is never on a stack.
    pub const NONE: u32 = 5;
    pub const THREAD: u32 = 6;
    pub const FUNCTION: u32 = 8;
    pub const TABLE: u32 = 11;
    /// Used on some processors only. Every higher tag is part of a float.
    pub const INTEGER: u32 = 13;
}

impl Value {
    pub const NIL: Self = Self::bare(tag::NIL);
    const NONE: Self = Self::bare(tag::NONE);

    const fn bare(tag: u32) -> Self {
        Self(!((tag as u64) << 47))
    }

    #[inline]
    pub fn boolean(value: bool) -> Self {
        Self::bare(if value { tag::TRUE } else { tag::FALSE })
    }

    #[inline]
    pub fn of_text(text: *mut Text) -> Self {
        Self(u64::from(!tag::STRING) << 47 | text.expose_provenance() as u64)
    }

    #[inline]
    pub fn from_number(number: f64) -> Self {
        // Any other NaN could pass for an address. The sign stays, as Redis prints it.
        Self(if number.is_nan() { number.to_bits() & 1 << 63 | 0x7ff8 << 48 } else { number.to_bits() })
    }

    #[inline]
    fn tag(self) -> u32 {
        (!self.0 >> 47) as u32
    }

    #[inline]
    fn object<T>(self, tag: u32) -> Option<*mut T> {
        (self.tag() == tag).then(|| ptr::with_exposed_provenance_mut((self.0 & ((1 << 47) - 1)) as usize))
    }

    #[inline]
    pub fn type_of(self) -> Type {
        match self.tag() {
            tag::INTEGER.. => Type::Number,
            tag::STRING => Type::String,
            tag::TABLE => Type::Table,
            tag::NIL => Type::Nil,
            tag::FALSE | tag::TRUE => Type::Boolean,
            tag::LIGHT_USERDATA => Type::LightUserdata,
            tag::THREAD => Type::Thread,
            tag::FUNCTION => Type::Function,
            tag::NONE => Type::None,
            _ => Type::Userdata,
        }
    }

    #[inline]
    pub fn truthy(self) -> bool {
        !matches!(self.tag(), tag::NIL | tag::FALSE | tag::NONE)
    }

    #[inline]
    pub fn number(self) -> Option<f64> {
        match self.tag() {
            ..tag::INTEGER => None,
            tag::INTEGER => Some(f64::from(self.0 as i32)),
            _ => Some(f64::from_bits(self.0)),
        }
    }

    /// Panics if it is anything else.
    #[inline]
    pub fn table(self) -> *mut Table {
        self.object(tag::TABLE).expect("a table")
    }

    /// Whether it is a table with room for exactly `len` items, and nothing else: no field, no item 0, no metatable.
    ///
    /// # Safety
    /// Lua holds the value.
    #[inline]
    pub unsafe fn is_bare_list(self, len: usize) -> bool {
        // SAFETY: as the caller promises. An array that is not empty starts with item 0.
        self.object::<Table>(tag::TABLE).is_some_and(|table| unsafe {
            let Table { array, array_len, metatable, node_mask, .. } = *table;
            let has_the_room =
                if len == 0 { array_len == 0 } else { array_len as usize == len + 1 && *array == Self::NIL };
            has_the_room && node_mask == 0 && metatable.is_null()
        })
    }

    /// Where a Lua function's instructions start.
    ///
    /// # Safety
    /// Lua holds the value.
    pub unsafe fn instructions(self) -> Option<*mut Instruction> {
        // SAFETY: as the caller promises.
        let function = unsafe { &*self.object::<Function>(tag::FUNCTION)? };
        (function.builtin == 0).then_some(function.instructions)
    }

    /// What a Lua function closes over, unless any of that is ever assigned.
    ///
    /// # Safety
    /// Lua holds the value.
    pub unsafe fn constant_upvalues(self) -> Option<Vec<Self>> {
        // SAFETY: as the caller promises, and a function holds its upvalues.
        unsafe {
            let function = self.object::<Function>(tag::FUNCTION).filter(|function| (**function).builtin == 0)?;
            let upvalues = slice::from_raw_parts(function.add(1).cast::<&Upvalue>(), (*function).upvalue_count.into());
            upvalues.iter().map(|upvalue| upvalue.never_assigned.then(|| *upvalue.value)).collect()
        }
    }

    /// # Safety
    /// Lua holds the value for the whole of `'a`.
    #[inline]
    pub unsafe fn bytes<'a>(self) -> Option<&'a [u8]> {
        let text = self.object::<Text>(tag::STRING)?;
        // SAFETY: the bytes follow the header, and neither move nor change.
        Some(unsafe { slice::from_raw_parts(text.add(1).cast(), (*text).len as usize) })
    }
}

impl Stack<'_> {
    /// # Safety
    /// `state` belongs to a [`super::Lua`], which is calling into Rust for as long as the result is used.
    #[inline]
    pub(super) unsafe fn from_raw(state: *mut ffi::lua_State) -> Self {
        // SAFETY: the allocator's data is the context.
        Self { state, context: unsafe { &*(*(*state.cast::<Thread>()).global).context } }
    }

    #[inline]
    fn thread(self) -> *mut Thread {
        self.state.cast()
    }

    #[inline]
    pub(super) fn global(self) -> *mut Global {
        // SAFETY: the thread is live.
        unsafe { (*self.thread()).global }
    }

    #[inline(always)]
    pub fn top(self) -> Index {
        self.frame_slots().len() as Index
    }

    #[inline]
    pub fn set_top(self, top: Index) {
        let held = self.top();
        let wanted = if top < 0 { held + 1 + top } else { top };
        assert!(wanted >= 0);
        if wanted > held {
            return api!(self, lua_settop, wanted);
        }
        // SAFETY: the new top is within the frame.
        unsafe { (*self.thread()).top = (*self.thread()).base.add(wanted as usize) }
    }

    #[inline(always)]
    pub fn pop(self, count: Index) {
        assert!((0..=self.top()).contains(&count));
        // SAFETY: the new top is within the frame.
        unsafe { (*self.thread()).top = (*self.thread()).top.sub(count as usize) }
    }

    /// The running function's slots. They move when the stack grows.
    #[inline(always)]
    pub(super) fn frame_slots(self) -> *const [Value] {
        // SAFETY: both point into the thread's stack.
        unsafe {
            let Thread { base, top, .. } = *self.thread();
            ptr::slice_from_raw_parts(base, top.offset_from_unsigned(base))
        }
    }

    #[inline(always)]
    pub(super) fn value(self, index: Index) -> Value {
        if index <= REGISTRY {
            return self.value_outside_stack(index);
        }
        // SAFETY: nothing changes the stack while this is borrowed.
        let slots = unsafe { &*self.frame_slots() };
        let slot = if index > 0 { index as usize - 1 } else { slots.len().wrapping_add_signed(index as isize) };
        slots.get(slot).copied().unwrap_or(Value::NONE)
    }

    #[inline(never)]
    fn value_outside_stack(self, index: Index) -> Value {
        api!(self, lua_pushvalue, index);
        let value = self.value(-1);
        self.pop(1);
        value
    }

    /// Something else must keep `value` alive until it is on the stack.
    #[inline(always)]
    pub(super) fn push_value(self, value: Value) {
        let thread = self.thread();
        // SAFETY: a slot below `end` exists. Otherwise the API grows the stack, without collecting garbage.
        unsafe {
            if (*thread).top.add(1) < (*thread).end {
                (*thread).top = (*thread).top.add(1);
            } else {
                ffi::lua_pushnil(self.state);
            }
            *(*thread).top.sub(1) = if value == Value::NONE { Value::NIL } else { value };
        }
    }

    /// Pushes `table[position]`.
    #[inline(always)]
    pub fn get_item(self, table: Index, position: i32) {
        let raw = self.value(table).table();
        // SAFETY: the table is on the stack, and the position is within its array.
        let item = unsafe { ((position as u32) < (*raw).array_len).then(|| *(*raw).array.add(position as usize)) };
        match item {
            Some(item) => self.push_value(item),
            None => api!(self, lua_rawgeti_, table, position),
        }
    }

    /// Pops a value into `table[position]`.
    #[inline(always)]
    pub fn set_item(self, table: Index, position: i32) {
        let item = self.value(-1);
        assert!(item != Value::NONE);
        if self.store_item(table, position, item) { self.pop(1) } else { api!(self, lua_rawseti_, table, position) }
    }

    /// `table[position] = item`, unless that takes more than a store.
    #[inline(always)]
    pub(super) fn store_item(self, table: Index, position: i32, item: Value) -> bool {
        let raw = self.value(table).table();
        // SAFETY: the table is on the stack, the position is within its array, and the collector need not be told.
        unsafe {
            let is_simple = (position as u32) < (*raw).array_len && (*raw).colour & BLACK == 0;
            if is_simple {
                *(*raw).array.add(position as usize) = item;
            }
            is_simple
        }
    }

    /// `table[key] = value`, if the key is a string whose first choice of node is its own or has never been used.
    #[inline(always)]
    pub(super) fn store_field(self, table: Index, key: Value, value: Value) -> bool {
        let (raw, Some(name)) = (self.value(table).table(), key.object::<Text>(tag::STRING)) else { return false };
        // SAFETY: the table and the key are on the stack. A table with a mask has nodes of its own. No chain passes
        // through a node without a key, and the collector need not be told.
        unsafe {
            let node = (*raw).nodes.add(((*name).id & (*raw).node_mask) as usize);
            let is_simple =
                (*raw).node_mask != 0 && (*raw).colour & BLACK == 0 && ((*node)[1] == Value::NIL || (*node)[1] == key);
            if is_simple {
                ((*node)[0], (*node)[1], (*raw).lacking) = (value, key, 0);
            }
            is_simple
        }
    }

    /// `false` only if every key of the table is a whole number.
    #[inline]
    pub fn may_have_fields(self, table: Index) -> bool {
        // SAFETY: the table is on the stack.
        unsafe { (*self.value(table).table()).node_mask != 0 }
    }

    /// In a native function: `true` only if it was called by a statement, which drops its results.
    #[inline(always)]
    pub fn results_are_unused(self) -> bool {
        // SAFETY: under a running function's arguments is its link. If that is a Lua frame's, it is the address after the
        // calling instruction; a continuation's has that address two slots further down.
        let call = unsafe {
            let base = (*self.thread()).base;
            let after_call = match (*base.sub(1)).0 {
                link if link & 3 == LUA_FRAME => link,
                link if link & 7 == CONTINUATION_FRAME => (*base.sub(3)).0,
                _ => return false,
            };
            ptr::with_exposed_provenance::<Instruction>(after_call as usize).sub(1).read()
        };
        // The operand is one more than the number of results wanted.
        call.operation() == operation::CALL && call.left() == 1
    }

    /// Panics unless the structures above agree with the LuaJIT that is linked.
    pub(super) fn verify_layout(self) {
        // SAFETY: the state is live.
        assert!(ptr::eq(unsafe { Self::from_raw(self.state) }.context, self.context));
        self.verify_strings();
        self.verify_bytecode();
        self.push_table(2, 0);
        self.push_bytes(b"text");
        self.push_number(-1.5);
        self.push_boolean(false);
        assert_eq!((self.top(), api!(self, lua_type, -1), api!(self, lua_tonumber, -2)), (4, ffi::LUA_TBOOLEAN, -1.5));
        self.pop(2);
        self.set_item(1, 2);
        api!(self, lua_rawgeti_, 1, 2);
        assert_eq!(self.bytes(-1), Some(&b"text"[..]));
        self.push_table(0, 64);
        self.push_boolean(true);
        self.set_field(-2, "field");
        assert!(self.get_field(-1, "field") == Type::Boolean);
        assert!(!self.may_have_fields(1) && self.may_have_fields(super::GLOBALS));
        self.set_top(0);
        self.load(b"local probe = ... probe(true) local _ = probe(false), {probe(false)}", c"=layout").expect("Lua");
        self.push_function(|stack| {
            (stack.results_are_unused() == stack.truthy(1)).then_some(0).ok_or_else(LuaError::thrown)
        });
        self.call(1, 0).expect("LuaJIT's frames and instructions are as described here");
    }
}
