//! Lists for keys, arguments and replies: sized as the reference server sizes them, and recycled where nothing can tell.
//!
//! Short lists are most of a quick function's garbage, and collecting them costs more than running it. A function that
//! cannot keep anything between calls has let go of them when it returns. They stay ordinary Lua tables throughout, so
//! memory safety does not depend on that judgement.

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::c_int;

use mlua::ffi;

use super::mirror::Value;
use super::stack::api;
use super::{Index, LuaType, Stack, View};
use crate::config::KeyOrder;

unsafe extern "C-unwind" {
    fn luaJIT_fitlist(state: *mut ffi::lua_State, table: Index, items: u32, room: u32);
    fn luaJIT_constupvalues(state: *mut ffi::lua_State, function: Index) -> c_int;
}

/// Lists of fewer items than this are recycled, up to `PER_LENGTH` of each length in a run.
const LENGTHS: usize = 16;
const PER_LENGTH: u8 = 12;
/// The holder's last place is for the list that [`Stack::note_list`] was given.
const NOTED: i32 = LENGTHS as i32 * PER_LENGTH as i32 + 1;
/// The memory limit is checked before a list with more room is made.
const LONG: usize = 1 << 16;

/// The room that an empty table has grown to after `len` items were appended. It shows in `#` once there are holes.
#[inline(always)]
pub fn grown_room(len: usize) -> usize {
    if len == 0 { 0 } else { len.next_power_of_two() }
}

pub(super) struct ListPool {
    /// A Lua table that holds the lists.
    holder: Cell<Value>,
    taken: Cell<[u8; LENGTHS]>,
}

impl ListPool {
    pub fn new() -> Self {
        Self { holder: Cell::new(Value::NIL), taken: Cell::new([PER_LENGTH; LENGTHS]) }
    }

    #[inline]
    pub fn holder(&self) -> Value {
        self.holder.get()
    }

    /// Whether the run that is starting may have recycled lists.
    #[inline]
    pub fn allow(&self, recycling: bool) {
        self.taken.set([if recycling { 0 } else { PER_LENGTH }; LENGTHS]);
    }
}

impl Stack<'_> {
    pub(super) fn make_pool(self) {
        self.push_table(NOTED as usize, 0);
        self.context.pool.holder.set(self.value(-1));
        self.pin();
    }

    /// Lets go of the lists, and so of what the last runs left in them.
    pub fn empty_pool(self) {
        (1..=NOTED).for_each(|place| self.hold(place, Value::NIL));
    }

    /// Keeps the table on top at hand until the run ends, or until the pool is emptied.
    #[inline]
    pub fn note_list(self) {
        self.hold(NOTED, self.value(-1));
    }

    #[inline]
    pub fn read_noted_list(self, visit: impl FnOnce(View)) {
        self.read_value(self.pooled(NOTED), visit);
    }

    pub(super) fn forget_noted(self) {
        self.hold(NOTED, Value::NIL);
    }

    fn hold(self, place: i32, value: Value) {
        self.push_value(self.context.pool.holder.get());
        self.push_value(value);
        self.set_item_while_reading(-2, place);
        self.pop(1);
    }

    /// Only for a program that [`Stack::keeps_nothing`], and until its run ends.
    #[inline]
    pub fn recycle_lists(self) {
        self.context.pool.allow(true);
    }

    /// Redis appends a reply's items to an empty table. Valkey makes one of the right size.
    #[inline(always)]
    pub fn room_for_reply(self, len: usize) -> usize {
        if self.key_order() == KeyOrder::Valkey { len } else { grown_room(len) }
    }

    /// Pushes a table in which the caller then sets every item from 1 to `len`.
    #[inline(always)]
    pub fn push_list(self, len: usize) {
        let room = self.room_for_reply(len);
        let taken = self.context.pool.taken.as_array_of_cells().get(len).filter(|taken| taken.get() < PER_LENGTH);
        let Some(taken) = taken else { return self.push_unpooled_list(room) };
        let place = (usize::from(taken.replace(taken.get() + 1)) * LENGTHS + len) as i32 + 1;
        if !self.push_pooled(place, len, room) {
            self.push_new_list(room, place);
        }
    }

    #[inline(never)]
    fn push_new_list(self, room: usize, place: i32) {
        self.push_table(room, 0);
        self.hold(place, self.value(-1));
    }

    #[inline(never)]
    fn push_unpooled_list(self, room: usize) {
        let fits = room <= LONG || self.check_memory(room.saturating_mul(size_of::<Value>())).is_ok();
        self.push_table(if fits { room } else { 0 }, 0);
    }

    /// Gives the list on top, in which only the first `items` have been set, an array for exactly `room`.
    pub fn fit_list(self, items: usize, room: usize) {
        self.context.held.assert_not_reading();
        assert!(items <= room);
        if room > Self::LARGEST_SIZE_HINT || self.stopped().is_some() {
            return;
        }
        let is_item =
            |key: View| matches!(key, View::Number(key) if key >= 1.0 && key <= room as f64 && key.fract() == 0.0);
        assert!(
            self.read(
                -1,
                |list| matches!(list, View::Table(list) if list.hashed().all(|(key, _)| is_item(key.view())))
            )
        );
        // SAFETY: it is a table, and all that it holds fits in the new array.
        unsafe { luaJIT_fitlist(self.state, -1, items as u32, room as u32) }
    }

    /// Whether a function has nowhere to keep a value: its globals are read-only, so that leaves the variables that it
    /// closes over. All must be never assigned, and hold constants or functions of which the same is true.
    pub fn keeps_nothing(self, function: Index) -> bool {
        let (top, mut seen) = (self.top(), HashSet::new());
        // Those on the stack are yet to be checked.
        self.push_copy(function);
        while self.top() > top {
            let last = self.top();
            match self.type_of(last) {
                LuaType::Nil | LuaType::Boolean | LuaType::Number | LuaType::String => {}
                LuaType::Function if !seen.insert(self.value(last)) => {}
                // SAFETY: it only looks at the function.
                LuaType::Function if unsafe { luaJIT_constupvalues(self.state, last) } != 0 => {
                    (1..).find(|&upvalue| api!(self, lua_getupvalue, last, upvalue).is_null());
                }
                _ => {
                    self.set_top(top);
                    return false;
                }
            }
            self.remove(last);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::super::Lua;

    #[test]
    fn only_functions_that_close_over_constants_keep_nothing() {
        let mut lua = Lua::new();
        let stack = lua.stack();
        for (locals, keeps_nothing) in [
            ("local x = 'text'", true),
            ("local n = 1 local function x() return x(n) end", true),
            ("local function x() local n = 0 return function() n = n + 1 end end", true),
            ("local x = {}", false),
            ("local x = 1 local function other(value) x = value end", false),
            ("local last local function x(value) last = value end", false),
            ("local t = {} local function inner() return t end local function x() return inner end", false),
            ("local x = coroutine.wrap(function() end)", false),
        ] {
            stack.load(format!("{locals} return function() return x end").as_bytes(), c"test").unwrap();
            stack.call(0, 1).unwrap();
            assert_eq!(stack.keeps_nothing(-1), keeps_nothing, "{locals}");
        }
    }
}
