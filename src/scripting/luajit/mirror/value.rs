//! A Lua value, as LuaJIT holds it in a stack slot or a table.

use std::{ptr, slice};

use super::super::LuaType;
use super::layout::{StringObject, TableObject};

/// A float, or a NaN whose upper 17 bits are a type and whose lower 47 are an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Value(u64);

pub(super) const ADDRESS: u64 = (1 << 47) - 1;

pub(super) mod tag {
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
    pub(super) fn of_text(text: *mut StringObject) -> Self {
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
        (self.tag() == tag).then(|| ptr::with_exposed_provenance_mut((self.0 & ADDRESS) as usize))
    }

    #[inline]
    pub fn type_of(self) -> LuaType {
        match self.tag() {
            tag::INTEGER.. => LuaType::Number,
            tag::STRING => LuaType::String,
            tag::TABLE => LuaType::Table,
            tag::NIL => LuaType::Nil,
            tag::FALSE | tag::TRUE => LuaType::Boolean,
            tag::LIGHT_USERDATA => LuaType::LightUserdata,
            tag::THREAD => LuaType::Thread,
            tag::FUNCTION => LuaType::Function,
            tag::NONE => LuaType::None,
            _ => LuaType::Userdata,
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
    pub(super) fn table(self) -> *mut TableObject {
        self.object(tag::TABLE).expect("a table")
    }

    /// Whether it is a table with an array for exactly `room` items, no hash part and no metatable.
    ///
    /// # Safety
    /// Lua holds the value.
    #[inline]
    pub(super) unsafe fn is_bare_list(self, room: usize) -> bool {
        self.object::<TableObject>(tag::TABLE).is_some_and(|table| {
            // SAFETY: as the caller promises.
            let TableObject { array_len, metatable, node_mask, .. } = unsafe { *table };
            array_len.saturating_sub(1) as usize == room && node_mask == 0 && metatable.is_null()
        })
    }

    /// # Safety
    /// Lua holds the value for the whole of `'a`.
    #[inline]
    pub unsafe fn bytes<'a>(self) -> Option<&'a [u8]> {
        let text = self.object::<StringObject>(tag::STRING)?;
        // SAFETY: the bytes follow the header, and neither move nor change.
        Some(unsafe { slice::from_raw_parts(text.add(1).cast(), (*text).len as usize) })
    }
}
