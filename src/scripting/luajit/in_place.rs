//! Reads and writes LuaJIT's stack and tables in place, as a call into the C API costs more than the access itself.
//!
//! Whatever allocates, or has to tell the collector, goes through the API.

use std::ptr;

use mlua::ffi;

use super::bytecode::{Instruction, operation};
use super::layout::{BLACK, Global, Thread};
use super::stack::api;
use super::value::Value;
use super::{Index, LuaError, REGISTRY, Stack, Type};

const LUA_FRAME: u64 = 0;
/// Compiled code calls native functions through one of these.
const CONTINUATION_FRAME: u64 = 2;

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
        let (raw, Some(name)) = (self.value(table).table(), key.text()) else { return false };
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

    /// Panics unless the mirrored structures agree with the LuaJIT that is linked.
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
