//! The Lua stack. No method here raises an error or runs a metamethod.
//!
//! Indices and types are checked, the stack grows as needed, and what is borrowed from it stays valid: see `held`.

use std::ffi::c_int;
use std::ptr;

use mlua::ffi;

use super::context::LuaContext;
use super::mirror::Value;

/// A slot: from 1 at the bottom, or from -1 at the top.
pub type Index = c_int;

pub const GLOBALS: Index = ffi::LUA_GLOBALSINDEX;
pub const REGISTRY: Index = ffi::LUA_REGISTRYINDEX;

/// The running closure's upvalue, from 1.
pub const fn upvalue(number: u8) -> Index {
    GLOBALS - number as Index
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LuaType {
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

impl LuaType {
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
    pub(super) context: &'a LuaContext,
}

/// Calls a function of the C API that cannot raise here.
macro_rules! api {
    ($stack:expr, $function:ident $(, $argument:expr)*) => {{
        $stack.make_room();
        // SAFETY: the state is live and ours, there is room for a result, the allocator does not refuse while Rust runs,
        // and the caller has checked the indices.
        unsafe { mlua::ffi::$function($stack.state $(, $argument)*) }
    }};
}
pub(super) use api;

/// Slots.
impl Stack<'_> {
    /// Whether `slots` more values fit in the 8000 that Redis allows a function, which then have room.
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
        self.push_value(self.value(index));
    }

    #[inline]
    fn assert_in_frame(self, index: Index) {
        assert!(index > REGISTRY && self.type_of(index) != LuaType::None);
    }

    /// Moves the top value to `index`, shifting the others up.
    #[inline]
    pub fn insert(self, index: Index) {
        self.assert_in_frame(index);
        api!(self, lua_insert, index);
    }

    #[inline]
    pub fn remove(self, index: Index) {
        self.assert_in_frame(index);
        api!(self, lua_remove, index);
    }

    /// Pops the top value into `index`.
    #[inline]
    pub fn replace(self, index: Index) {
        self.assert_in_frame(index);
        api!(self, lua_replace, index);
    }
}

/// Reading.
impl<'a> Stack<'a> {
    #[inline]
    pub fn type_of(self, index: Index) -> LuaType {
        self.value(index).type_of()
    }

    #[inline]
    pub fn is_none_or_nil(self, index: Index) -> bool {
        matches!(self.type_of(index), LuaType::None | LuaType::Nil)
    }

    #[inline]
    pub fn truthy(self, index: Index) -> bool {
        self.value(index).truthy()
    }

    /// Only a number.
    #[inline]
    pub fn number(self, index: Index) -> Option<f64> {
        self.value(index).number()
    }

    /// A number, or a string that reads as one.
    #[inline]
    pub fn to_number(self, index: Index) -> Option<f64> {
        self.number(index).or_else(|| {
            let reads_as_one = self.type_of(index) == LuaType::String && api!(self, lua_isnumber, index) != 0;
            reads_as_one.then(|| api!(self, lua_tonumber, index))
        })
    }

    /// Only a string. It is kept until the native function returns, so a long loop should use [`Stack::read`].
    #[inline(always)]
    pub fn bytes(self, index: Index) -> Option<&'a [u8]> {
        let value = self.value(index);
        // SAFETY: the value is on the stack, and then kept for as long as `'a` lasts.
        unsafe { value.bytes() }.inspect(|_| self.context.held.keep(value))
    }

    /// A string, or a number, which becomes a string in its slot.
    #[inline]
    pub fn to_bytes(self, index: Index) -> Option<&'a [u8]> {
        self.bytes(index).or_else(|| {
            self.number_to_string(index);
            self.bytes(index)
        })
    }

    /// Leaves any other value as it is.
    #[inline]
    pub fn number_to_string(self, index: Index) {
        if self.type_of(index) == LuaType::Number {
            self.assert_in_frame(index);
            api!(self, lua_tolstring, index, ptr::null_mut());
        }
    }

    /// `#value` of a string or table.
    #[inline]
    pub fn len(self, index: Index) -> usize {
        assert!(matches!(self.type_of(index), LuaType::String | LuaType::Table));
        api!(self, lua_objlen, index)
    }

    /// What identifies a table, function, thread or userdata.
    #[inline]
    pub fn address(self, index: Index) -> usize {
        self.assert_in_frame(index);
        api!(self, lua_topointer, index).addr()
    }
}

/// Pushing.
impl Stack<'_> {
    pub const LONGEST_STRING: usize = 0x7fff_fe00;
    pub(super) const LARGEST_SIZE_HINT: usize = 1 << 26;

    #[inline]
    pub fn push_nil(self) {
        self.push_value(Value::NIL);
    }

    #[inline]
    pub fn push_boolean(self, value: bool) {
        self.push_value(Value::boolean(value));
    }

    #[inline]
    pub fn push_number(self, value: f64) {
        self.push_value(Value::from_number(value));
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
        assert!(self.type_of(table) == LuaType::Table && self.top() > 0);
        api!(self, lua_rawget_, table);
    }

    /// Pops a value and the key below it. A nil or NaN key sets nothing and gives `false`.
    #[inline]
    pub fn raw_set(self, table: Index) -> bool {
        self.context.held.assert_not_reading();
        assert!(self.type_of(table) == LuaType::Table);
        if self.is_none_or_nil(-2) || self.number(-2).is_some_and(f64::is_nan) {
            self.pop(2);
            return false;
        }
        api!(self, lua_rawset, table);
        true
    }

    /// Pushes `table[name]`, and gives its type.
    #[inline]
    pub fn get_field(self, table: Index, name: impl AsRef<[u8]>) -> LuaType {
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

    /// Pushes the value's metatable if it has one.
    #[inline]
    pub fn get_metatable(self, index: Index) -> bool {
        self.type_of(index) != LuaType::None && api!(self, lua_getmetatable, index) != 0
    }

    /// Pops a table or nil, and makes it the table's metatable.
    #[inline]
    pub fn set_metatable(self, index: Index) {
        self.context.held.assert_not_reading();
        assert!(self.type_of(index) == LuaType::Table && matches!(self.type_of(-1), LuaType::Table | LuaType::Nil));
        api!(self, lua_setmetatable, index);
    }
}
