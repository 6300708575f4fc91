//! The stack's slots and a table's items. Whatever allocates, or has to tell the collector, is left to LuaJIT.

use std::ffi::c_int;
use std::{ptr, slice};

use mlua::ffi;

use super::super::stack::api;
use super::super::{GLOBALS, Index, REGISTRY, Stack};
use super::layout::{BLACK, StringObject, TableObject, Thread};
use super::value::Value;

unsafe extern "C-unwind" {
    fn luaJIT_growstack(state: *mut ffi::lua_State, slots: u32) -> c_int;
    fn luaJIT_string(state: *mut ffi::lua_State, bytes: *const u8, len: usize) -> *mut StringObject;
    fn luaJIT_pairstotable(state: *mut ffi::lua_State, shapes: *mut TableObject, pairs: u32) -> c_int;
    fn lj_tab_next(table: *mut TableObject, key: *const Value, pair: *mut [Value; 2]) -> c_int;
}

impl<'a> Stack<'a> {
    /// # Safety
    /// `state` belongs to a [`super::super::Lua`], which is calling into Rust for as long as the result is used.
    #[inline]
    pub(in super::super) unsafe fn from_raw(state: *mut ffi::lua_State) -> Self {
        // SAFETY: the allocator's data is the context.
        Self { state, context: unsafe { &*(*(*state.cast::<Thread>()).global).context } }
    }

    #[inline]
    fn thread(self) -> *mut Thread {
        self.state.cast()
    }

    #[inline(always)]
    pub fn top(self) -> Index {
        self.frame_slots().len() as Index
    }

    #[inline]
    pub fn set_top(self, top: Index) {
        let wanted = if top < 0 { self.top() + 1 + top } else { top };
        (self.top()..wanted).for_each(|_| self.push_nil());
        self.pop(self.top() - wanted);
    }

    #[inline(always)]
    pub fn pop(self, count: Index) {
        assert!(count as usize <= self.frame_slots().len());
        // SAFETY: the new top is within the frame.
        unsafe { (*self.thread()).top = (*self.thread()).top.sub(count as usize) }
    }

    /// The running function's slots. They move when the stack grows.
    #[inline(always)]
    fn frame_slots(self) -> *const [Value] {
        // SAFETY: both point into the thread's stack.
        unsafe {
            let Thread { base, top, .. } = *self.thread();
            ptr::slice_from_raw_parts(base, top.offset_from_unsigned(base))
        }
    }

    #[inline(always)]
    pub(in super::super) fn value(self, index: Index) -> Value {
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
        assert!(index == REGISTRY || index == GLOBALS || self.context.depth.get() > 0, "no function is running");
        api!(self, lua_pushvalue, index);
        let value = self.value(-1);
        self.pop(1);
        value
    }

    /// Fills `texts` with those of the function's arguments that are strings, and gives the index of the first other.
    #[inline(always)]
    pub fn string_arguments(self, texts: &mut [&'a [u8]]) -> usize {
        const FEW: usize = 6;
        // SAFETY: nothing changes the stack while this is borrowed.
        let (slots, mut first_other) = (unsafe { &*self.frame_slots() }, texts.len());
        for (index, (text, value)) in texts.iter_mut().zip(slots).enumerate().rev() {
            // SAFETY: the value is kept for as long as `'a` lasts.
            match unsafe { value.bytes() } {
                Some(bytes) => *text = bytes,
                None => first_other = index,
            }
        }
        match slots.len() {
            // SAFETY: a frame has room for twenty slots, and every slot of a stack is initialised.
            ..=FEW => self.context.held.keep_first(unsafe { &*self.frame_slots().cast::<[Value; FEW]>() }, slots.len()),
            len => self.context.held.keep_first(slots, len),
        }
        first_other
    }

    /// Whether the stack can take so many more values, beyond what Redis allows a function too.
    #[inline]
    pub fn can_grow(self, slots: u32) -> bool {
        // SAFETY: the thread is live. Growing neither raises nor collects garbage.
        unsafe {
            (*self.thread()).top.wrapping_add(slots as usize + 2) < (*self.thread()).end
                || luaJIT_growstack(self.state, slots + 8) != 0
        }
    }

    /// Makes sure that a push cannot raise a stack overflow.
    #[inline(always)]
    pub(in super::super) fn make_room(self) {
        #[cold]
        fn grow(state: *mut ffi::lua_State) {
            // SAFETY: the state is live. It neither raises nor collects garbage.
            assert!(unsafe { luaJIT_growstack(state, 8) } != 0, "Lua's stack is full");
        }
        // SAFETY: the thread is live, and has a few slots to spare after `end`.
        if unsafe { (*self.thread()).top.add(2) >= (*self.thread()).end } {
            grow(self.state);
        }
    }

    /// Lua must hold `value`, or have collected nothing since it did.
    #[inline(always)]
    pub(in super::super) fn push_value(self, value: Value) {
        self.make_room();
        // SAFETY: there is room.
        unsafe {
            let top = (*self.thread()).top;
            (*self.thread()).top = top.add(1);
            *top = if value == Value::NONE { Value::NIL } else { value };
        }
    }

    /// More than Lua can hold in a string ends the script, as the memory limit does.
    #[inline(always)]
    fn intern(self, bytes: &[u8]) -> Value {
        let fits = bytes.len() <= Self::LONGEST_STRING || self.check_memory(bytes.len()).is_ok();
        // SAFETY: the state is live, and the allocator does not refuse while Rust runs.
        Value::of_text(unsafe { luaJIT_string(self.state, bytes.as_ptr(), if fits { bytes.len() } else { 0 }) })
    }

    #[inline]
    pub fn push_bytes(self, bytes: &[u8]) {
        self.push_value(self.intern(bytes));
    }

    /// Pushes `table[position]`.
    #[inline(always)]
    pub fn get_item(self, table: Index, position: i32) {
        match self.item_slot(self.value(table), position) {
            // SAFETY: the table is on the stack.
            Some(slot) => self.push_value(unsafe { *slot }),
            None => api!(self, lua_rawgeti_, table, position),
        }
    }

    /// Pops a value into `table[position]`.
    #[inline(always)]
    pub fn set_item(self, table: Index, position: i32) {
        self.context.held.assert_not_reading();
        self.set_item_while_reading(table, position);
    }

    /// Only for a table that no view can reach.
    #[inline(always)]
    pub(in super::super) fn set_item_while_reading(self, table: Index, position: i32) {
        let item = self.value(-1);
        assert!(item != Value::NONE);
        if self.store_item(table, position, item) { self.pop(1) } else { api!(self, lua_rawseti_, table, position) }
    }

    /// `table[position] = bytes`, for the table on top.
    #[inline]
    pub fn set_item_to_bytes(self, position: i32, bytes: &[u8]) {
        self.context.held.assert_not_reading();
        let text = self.intern(bytes);
        if !self.store_item(-1, position, text) {
            self.push_value(text);
            api!(self, lua_rawseti_, -2, position);
        }
    }

    /// `table[position] = item`, unless that takes more than a store.
    #[inline(always)]
    fn store_item(self, table: Index, position: i32, item: Value) -> bool {
        let table = self.value(table);
        // SAFETY: the table is on the stack.
        let slot = self.item_slot(table, position).filter(|_| unsafe { (*table.table()).colour } & BLACK == 0);
        // SAFETY: likewise, and the collector need not be told.
        slot.map(|slot| unsafe { *slot = item }).is_some()
    }

    /// Where `table[position]` is, if that is in the array part. Lua must hold the table.
    #[inline(always)]
    fn item_slot(self, table: Value, position: i32) -> Option<*mut Value> {
        // SAFETY: the callers have just read the table from the stack or from the pool.
        let TableObject { array, array_len, .. } = unsafe { *table.table() };
        (position != 0 && (position as u32) < array_len).then(|| array.wrapping_add(position as usize))
    }

    /// What the pool of lists has at a place.
    #[inline(always)]
    pub(in super::super) fn pooled(self, place: i32) -> Value {
        // SAFETY: the pool's holder is pinned.
        self.item_slot(self.context.pool.holder(), place).map_or(Value::NIL, |slot| unsafe { *slot })
    }

    /// Pushes the pool's list at `place`, with no items after `len`, if it is like a new one with that much room.
    #[inline(always)]
    pub(in super::super) fn push_pooled(self, place: i32, len: usize, room: usize) -> bool {
        self.context.held.assert_not_reading();
        let list = self.pooled(place);
        // SAFETY: the holder has the list, whose array then has a slot 0 and `room` more. Nil needs no barrier.
        unsafe {
            if !list.is_bare_list(room) {
                return false;
            }
            if len < room {
                slice::from_raw_parts_mut((*list.table()).array.add(1 + len), room - len).fill(Value::NIL);
            }
        }
        self.push_value(list);
        true
    }

    /// Replaces keys and values with the table that adding them in turn to an empty one gives. `false` for a bad key.
    #[inline]
    pub fn table_from_pairs(self, pairs: u32) -> bool {
        assert!((1..=self.top() as u32 / 2).contains(&pairs));
        // SAFETY: the pairs are in the frame, the shapes are pinned, and the allocator does not refuse while Rust runs.
        unsafe { luaJIT_pairstotable(self.state, self.context.shapes.get().table(), pairs) != 0 }
    }

    /// Pops a key (nil at first) and pushes the next key and its value, or nothing at the end. The table must gain
    /// no key meanwhile, and `to_bytes` must not touch the key.
    #[inline]
    pub fn next(self, table: Index) -> bool {
        let (table, key, mut pair) = (self.value(table).table(), self.value(-1), [Value::NIL; 2]);
        self.pop(1);
        // SAFETY: the table and the key were on the stack, and nothing has been collected since.
        let found = unsafe { lj_tab_next(table, &key, &mut pair) };
        assert!(found >= 0, "the key is not in the table");
        pair.into_iter().filter(|_| found > 0).for_each(|value| self.push_value(value));
        found > 0
    }

    /// `false` only if every key of the table is a whole number.
    #[inline]
    pub fn may_have_fields(self, table: Index) -> bool {
        // SAFETY: the table is on the stack.
        unsafe { (*self.value(table).table()).node_mask != 0 }
    }
}
