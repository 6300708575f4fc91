//! A Lua value, as LuaJIT holds it in a stack slot or a table.

use std::{ptr, slice};

use super::Type;
use super::bytecode::Instruction;
use super::layout::{Function, Table, Text, Upvalue};

/// A float, or a NaN whose upper 17 bits are a type and whose lower 47 are an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(super) struct Value(pub u64);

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
    pub const NONE: Self = Self::bare(tag::NONE);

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

    #[inline]
    pub fn text(self) -> Option<*mut Text> {
        self.object(tag::STRING)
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
        let text = self.text()?;
        // SAFETY: the bytes follow the header, and neither move nor change.
        Some(unsafe { slice::from_raw_parts(text.add(1).cast(), (*text).len as usize) })
    }
}
