//! The Lua stack. No method raises, and none but `call`, `get` and `less_than` runs a metamethod.
//!
//! Lua's own rules for C code still hold, and debug builds assert those that can be checked:
//! - an index names a slot that exists, and a table operation names a table;
//! - a native function has room for 16 more values, and calls [`Stack::reserve`] for more;
//! - a string's bytes are used only while Lua still holds the string, on the stack or in a table.

use std::ffi::{CStr, c_int};
use std::{ptr, slice};

use mlua::ffi;

use super::context::Context;
use super::{LuaError, LuaResult};

/// A slot: from 1 at the bottom, or from -1 at the top.
pub type Index = c_int;

pub const GLOBALS: Index = ffi::LUA_GLOBALSINDEX;
pub const REGISTRY: Index = ffi::LUA_REGISTRYINDEX;

/// The running closure's upvalue, from 1.
pub const fn upvalue(number: u8) -> Index {
    GLOBALS - number as Index
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// Past the top of the stack.
    None,
    Nil,
    Boolean,
    LightUserdata,
    Number,
    String,
    Table,
    Function,
    Userdata,
    Thread,
}

impl Type {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "no value",
            Self::Nil => "nil",
            Self::Boolean => "boolean",
            Self::Number => "number",
            Self::String => "string",
            Self::Table => "table",
            Self::Function => "function",
            Self::LightUserdata | Self::Userdata => "userdata",
            Self::Thread => "thread",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Stack<'a> {
    pub(super) state: *mut ffi::lua_State,
    pub(super) context: &'a Context,
}

/// Calls a function of the C API that cannot raise here.
macro_rules! api {
    ($stack:expr, $function:ident $(, $argument:expr)*) => {
        // SAFETY: the state is live and ours, the allocator does not refuse while Rust runs, and callers keep the rules
        // at the top of this file.
        unsafe { ffi::$function($stack.state $(, $argument)*) }
    };
}
#[allow(unused_imports)]
pub(super) use api;

/// Slots.
impl Stack<'_> {
    #[inline]
    pub fn top(self) -> Index {
        api!(self, lua_gettop)
    }

    #[inline]
    pub fn set_top(self, top: Index) {
        debug_assert!(top >= -self.top() - 1);
        api!(self, lua_settop, top);
    }

    #[inline]
    pub fn pop(self, count: Index) {
        self.set_top(-count - 1);
    }

    /// Makes room for `slots` more values. A frame holds at most 8000.
    #[inline]
    pub fn reserve(self, slots: usize) -> bool {
        c_int::try_from(slots).is_ok_and(|slots| api!(self, lua_checkstack, slots.saturating_add(2)) != 0)
    }

    /// The same slot, named so that pushing does not move it.
    #[inline]
    pub fn absolute(self, index: Index) -> Index {
        if index < 0 && index > REGISTRY { self.top() + 1 + index } else { index }
    }

    #[inline]
    pub fn push_copy(self, index: Index) {
        api!(self, lua_pushvalue, index);
    }

    /// Moves the top value to `index`, shifting the others up.
    #[inline]
    pub fn insert(self, index: Index) {
        debug_assert_ne!(self.type_of(index), Type::None);
        api!(self, lua_insert, index);
    }

    #[inline]
    pub fn remove(self, index: Index) {
        debug_assert_ne!(self.type_of(index), Type::None);
        api!(self, lua_remove, index);
    }

    /// Pops the top value into `index`.
    #[inline]
    pub fn replace(self, index: Index) {
        debug_assert_ne!(self.type_of(index), Type::None);
        api!(self, lua_replace, index);
    }
}

/// Reading.
impl<'a> Stack<'a> {
    #[inline]
    pub fn type_of(self, index: Index) -> Type {
        match api!(self, lua_type, index) {
            ffi::LUA_TNIL => Type::Nil,
            ffi::LUA_TBOOLEAN => Type::Boolean,
            ffi::LUA_TLIGHTUSERDATA => Type::LightUserdata,
            ffi::LUA_TNUMBER => Type::Number,
            ffi::LUA_TSTRING => Type::String,
            ffi::LUA_TTABLE => Type::Table,
            ffi::LUA_TFUNCTION => Type::Function,
            ffi::LUA_TUSERDATA => Type::Userdata,
            ffi::LUA_TTHREAD => Type::Thread,
            _ => Type::None,
        }
    }

    #[inline]
    pub fn is_none_or_nil(self, index: Index) -> bool {
        matches!(self.type_of(index), Type::None | Type::Nil)
    }

    #[inline]
    pub fn truthy(self, index: Index) -> bool {
        api!(self, lua_toboolean, index) != 0
    }

    /// Only a number.
    #[inline]
    pub fn number(self, index: Index) -> Option<f64> {
        (self.type_of(index) == Type::Number).then(|| api!(self, lua_tonumber, index))
    }

    /// A number, or a string that reads as one.
    #[inline]
    pub fn to_number(self, index: Index) -> Option<f64> {
        let number = api!(self, lua_tonumber, index);
        (number != 0.0 || api!(self, lua_isnumber, index) != 0).then_some(number)
    }

    /// Only a string.
    #[inline]
    pub fn bytes(self, index: Index) -> Option<&'a [u8]> {
        if self.type_of(index) == Type::String { self.to_bytes(index) } else { None }
    }

    /// A string, or a number, which becomes a string in its slot.
    #[inline]
    pub fn to_bytes(self, index: Index) -> Option<&'a [u8]> {
        let mut len = 0;
        let start = api!(self, lua_tolstring, index, &mut len);
        // SAFETY: a Lua string has `len` bytes, and neither moves nor changes.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), len) })
    }

    /// `#value` of a string or table.
    #[inline]
    pub fn len(self, index: Index) -> usize {
        api!(self, lua_objlen, index)
    }

    /// What identifies a table, function, thread or userdata.
    #[inline]
    pub fn address(self, index: Index) -> usize {
        api!(self, lua_topointer, index).addr()
    }

    #[inline]
    pub fn raw_equal(self, left: Index, right: Index) -> bool {
        api!(self, lua_rawequal, left, right) != 0
    }
}

/// Pushing.
impl Stack<'_> {
    pub const LONGEST_STRING: usize = 0x7fff_fe00;
    const LARGEST_SIZE_HINT: usize = 1 << 26;

    #[inline]
    pub fn push_nil(self) {
        api!(self, lua_pushnil);
    }

    #[inline]
    pub fn push_boolean(self, value: bool) {
        api!(self, lua_pushboolean, value.into());
    }

    #[inline]
    pub fn push_number(self, value: f64) {
        api!(self, lua_pushnumber, value);
    }

    /// More than Lua can hold in a string ends the script, as the memory limit does.
    #[inline]
    pub fn push_bytes(self, bytes: &[u8]) {
        let len =
            if bytes.len() <= Self::LONGEST_STRING || self.check_memory(bytes.len()).is_ok() { bytes.len() } else { 0 };
        api!(self, lua_pushlstring_, bytes.as_ptr().cast(), len);
    }

    /// The light userdata whose address is 0.
    #[inline]
    pub fn push_null(self) {
        api!(self, lua_pushlightuserdata, ptr::null_mut());
    }

    /// An empty table with room for that many list items and other fields.
    #[inline]
    pub fn push_table(self, items: usize, fields: usize) {
        let [items, fields] = [items, fields].map(|hint| hint.min(Self::LARGEST_SIZE_HINT) as c_int);
        api!(self, lua_createtable, items, fields);
    }
}

/// Tables, without metamethods.
impl Stack<'_> {
    /// Replaces the key on top with its value.
    #[inline]
    pub fn raw_get(self, table: Index) {
        debug_assert_eq!(self.type_of(table), Type::Table);
        api!(self, lua_rawget_, table);
    }

    /// Pops a value and the key below it. A nil or NaN key sets nothing and gives `false`.
    #[inline]
    pub fn raw_set(self, table: Index) -> bool {
        debug_assert_eq!(self.type_of(table), Type::Table);
        if self.is_none_or_nil(-2) || self.number(-2).is_some_and(f64::is_nan) {
            self.pop(2);
            return false;
        }
        api!(self, lua_rawset, table);
        true
    }

    /// Pushes `table[position]`.
    #[inline]
    pub fn get_item(self, table: Index, position: i32) {
        debug_assert_eq!(self.type_of(table), Type::Table);
        api!(self, lua_rawgeti_, table, position);
    }

    /// Pops a value into `table[position]`.
    #[inline]
    pub fn set_item(self, table: Index, position: i32) {
        debug_assert_eq!(self.type_of(table), Type::Table);
        api!(self, lua_rawseti_, table, position);
    }

    /// Pushes `table[name]`, and gives its type.
    #[inline]
    pub fn get_field(self, table: Index, name: impl AsRef<[u8]>) -> Type {
        let table = self.absolute(table);
        self.push_bytes(name.as_ref());
        self.raw_get(table);
        self.type_of(-1)
    }

    /// Pops a value into `table[name]`.
    #[inline]
    pub fn set_field(self, table: Index, name: impl AsRef<[u8]>) {
        let table = self.absolute(table);
        self.push_bytes(name.as_ref());
        self.insert(-2);
        self.raw_set(table);
    }

    /// Pops a key (nil at first) and pushes the next key and its value, or nothing at the end. The table must gain
    /// no key meanwhile, and `to_bytes` must not touch the key.
    #[inline]
    pub fn next(self, table: Index) -> bool {
        debug_assert_eq!(self.type_of(table), Type::Table);
        api!(self, lua_next, table) != 0
    }

    /// Pushes the value's metatable if it has one.
    #[inline]
    pub fn get_metatable(self, index: Index) -> bool {
        api!(self, lua_getmetatable, index) != 0
    }

    /// Pops a table or nil, and makes it the value's metatable.
    #[inline]
    pub fn set_metatable(self, index: Index) {
        debug_assert!(matches!(self.type_of(-1), Type::Table | Type::Nil));
        api!(self, lua_setmetatable, index);
    }
}

/// Running Lua code. After an error its value is on top of the stack, and `?` passes it on.
impl Stack<'_> {
    /// Compiles source text, never bytecode, and pushes it as a function.
    pub fn load(self, source: &[u8], chunk_name: &CStr) -> LuaResult<()> {
        unsafe extern "C-unwind" {
            fn luaL_loadbufferx(
                state: *mut ffi::lua_State,
                source: *const u8,
                len: usize,
                name: *const std::ffi::c_char,
                mode: *const std::ffi::c_char,
            ) -> c_int;
        }
        // SAFETY: the pointers last for the call, which is protected.
        self.protected(|| unsafe {
            luaL_loadbufferx(self.state, source.as_ptr(), source.len(), chunk_name.as_ptr(), c"t".as_ptr())
        })
    }

    /// Pops a function and its arguments, and pushes `results` values, or all of them for -1.
    #[inline]
    pub fn call(self, arguments: Index, results: Index) -> LuaResult<()> {
        debug_assert!(self.top() > arguments);
        self.protected(|| api!(self, lua_pcall, arguments, results, 0))
    }

    /// Replaces the key on top with `value[key]`, honouring `__index`.
    pub fn get(self, value: Index) -> LuaResult<()> {
        unsafe extern "C-unwind" fn index(state: *mut ffi::lua_State) -> c_int {
            // SAFETY: there are two arguments, and nothing to drop if this raises.
            unsafe { ffi::lua_gettable_(state, 1) };
            1
        }
        let value = self.absolute(value);
        api!(self, lua_pushcfunction, index);
        self.push_copy(value);
        self.push_copy(-3);
        self.remove(-4);
        self.call(2, 1)
    }

    /// `left < right`, honouring `__lt`.
    pub fn less_than(self, left: Index, right: Index) -> LuaResult<bool> {
        unsafe extern "C-unwind" fn compare(state: *mut ffi::lua_State) -> c_int {
            // SAFETY: there are two arguments, and nothing to drop if this raises.
            unsafe { ffi::lua_pushboolean(state, ffi::lua_lessthan(state, 1, 2)) };
            1
        }
        let (left, right) = (self.absolute(left), self.absolute(right));
        api!(self, lua_pushcfunction, compare);
        self.push_copy(left);
        self.push_copy(right);
        self.call(2, 1)?;
        let less = self.truthy(-1);
        self.pop(1);
        Ok(less)
    }

    #[inline]
    pub(super) fn protected(self, run: impl FnOnce() -> c_int) -> LuaResult<()> {
        self.context.may_raise.set(true);
        let status = run();
        self.context.may_raise.set(false);
        if status == ffi::LUA_OK { Ok(()) } else { Err(LuaError::thrown()) }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Lua;
    use super::*;

    fn error_of(source: &str) -> String {
        let mut lua = Lua::new();
        lua.begin_run(1 << 20);
        let stack = lua.stack();
        stack.set_function(GLOBALS, "half", |stack| {
            stack.push_number(stack.check_number(1)? / 2.0);
            Ok(1)
        });
        stack.set_function(GLOBALS, "broken", |_| panic!("on purpose"));
        stack.load(source.as_bytes(), c"@test").and_then(|()| stack.call(0, 0)).unwrap_err();
        String::from_utf8_lossy(stack.bytes(-1).unwrap()).into_owned()
    }

    #[test]
    fn errors_and_panics_in_native_functions_become_lua_errors() {
        assert_eq!(error_of("error(half(5) .. '')"), "test:1: 2.5");
        assert_eq!(error_of("half({})"), "test:1: bad argument #1 to 'half' (number expected, got table)");
        assert_eq!(error_of("broken()"), "test:1: internal error, see the server's log");
    }

    #[test]
    fn the_allocator_refuses_lua_code_past_the_limit() {
        assert_eq!(error_of("local s = 'x' while true do s = s .. s end"), "not enough memory");
    }
}
