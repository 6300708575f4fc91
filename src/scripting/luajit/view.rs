//! Reads values straight from LuaJIT's memory, several times faster than the C API can walk a table.
//!
//! A view is used only until Lua code next runs. The collector may run meanwhile, so a table that might be weak goes
//! through [`Stack::hold_contents`] before it is read.

use std::marker::PhantomData;
use std::slice;

use super::layout::Table;
use super::value::Value;
use super::{Index, Stack, Type};

#[derive(Clone, Copy)]
pub enum View<'a> {
    Nil,
    Boolean(bool),
    Number(f64),
    String(&'a [u8]),
    Table(TableView<'a>),
    Other(Type),
}

/// A value as a table holds it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ValueRef<'a>(Value, PhantomData<&'a ()>);

#[derive(Clone, Copy)]
pub struct TableView<'a>(&'a Table);

impl<'a> Stack<'a> {
    #[inline(always)]
    pub fn view(self, index: Index) -> View<'a> {
        self.slot(index).view()
    }

    #[inline]
    pub fn slot(self, index: Index) -> ValueRef<'a> {
        ValueRef(self.value(index), PhantomData)
    }

    /// A native function's arguments. The stack must not grow while they are gone through.
    #[inline(always)]
    pub fn arguments(self) -> impl ExactSizeIterator<Item = ValueRef<'a>> {
        // SAFETY: by the rule above, the slots stay where they are.
        unsafe { &*self.frame_slots() }.iter().map(|value| ValueRef(*value, PhantomData))
    }

    #[inline]
    pub fn push_slot(self, slot: ValueRef) {
        self.push_value(slot.0);
    }

    /// If `table` is weak, keeps what it holds alive by adding that to a chain of lists on top of the stack.
    #[inline]
    pub fn hold_contents(self, table: TableView) {
        if table.metafield("__mode").is_some() {
            self.hold_weak_contents(table);
        }
    }

    #[cold]
    fn hold_weak_contents(self, table: TableView) {
        self.push_table(0, 0);
        self.insert(-2);
        self.set_item(-2, 0);
        for (position, slot) in (1..).zip(table.pairs().flat_map(<[ValueRef; 2]>::from)) {
            self.push_slot(slot);
            self.set_item(-2, position);
        }
    }
}

impl<'a> ValueRef<'a> {
    /// Lua must hold the value.
    #[inline]
    pub(super) fn of(value: Value) -> Self {
        Self(value, PhantomData)
    }

    #[inline]
    fn number(value: f64) -> Self {
        Self(Value::from_number(value), PhantomData)
    }

    #[inline]
    pub fn is_nil(self) -> bool {
        self.0 == Value::NIL
    }

    #[inline(always)]
    pub fn view(self) -> View<'a> {
        let value = self.0;
        // SAFETY: Lua holds what is in a slot.
        if let Some(bytes) = unsafe { value.bytes() } {
            return View::String(bytes);
        } else if let Some(number) = value.number() {
            return View::Number(number);
        }
        match value.type_of() {
            Type::None | Type::Nil => View::Nil,
            Type::Boolean => View::Boolean(value.truthy()),
            // SAFETY: likewise.
            Type::Table => View::Table(TableView(unsafe { &*value.table() })),
            other => View::Other(other),
        }
    }
}

impl<'a> TableView<'a> {
    /// The values of the keys 0, 1, 2 and so on that are in the array part. Any may be nil.
    #[inline]
    pub fn array(self) -> &'a [ValueRef<'a>] {
        match self.0.array_len {
            0 => &[],
            // SAFETY: the array part has that many slots.
            len => unsafe { slice::from_raw_parts(self.0.array.cast(), len as usize) },
        }
    }

    /// The keys and values that are not in the array part.
    #[inline]
    pub fn hashed(self) -> impl Iterator<Item = (ValueRef<'a>, ValueRef<'a>)> {
        // SAFETY: there is always one node more than the mask, each a value, a key and a link. The key of a nil value
        // may be dead, and is never viewed.
        let nodes =
            unsafe { slice::from_raw_parts(self.0.nodes.cast::<[ValueRef; 3]>(), self.0.node_mask as usize + 1) };
        nodes.iter().filter(|[value, ..]| !value.is_nil()).map(|&[value, key, _]| (key, value))
    }

    /// Those that are.
    #[inline]
    pub fn listed(self) -> impl Iterator<Item = (ValueRef<'a>, ValueRef<'a>)> {
        let listed = self.array().iter().enumerate().filter(|(_, value)| !value.is_nil());
        listed.map(|(key, &value)| (ValueRef::number(key as f64), value))
    }

    /// Every key and value.
    pub fn pairs(self) -> impl Iterator<Item = (ValueRef<'a>, ValueRef<'a>)> {
        self.listed().chain(self.hashed())
    }

    /// A field of the metatable.
    #[inline]
    pub fn metafield(self, name: &str) -> Option<ValueRef<'a>> {
        let is_named = |key: ValueRef| matches!(key.view(), View::String(text) if text == name.as_bytes());
        self.metatable()?.hashed().find_map(|(key, value)| is_named(key).then_some(value))
    }

    #[inline]
    fn metatable(self) -> Option<Self> {
        // SAFETY: it is null or a table.
        unsafe { self.0.metatable.as_ref() }.map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::super::Lua;
    use super::*;

    fn describe(view: View) -> String {
        match view {
            View::Nil => "nil".into(),
            View::Boolean(value) => value.to_string(),
            View::Number(value) => value.to_string(),
            View::String(bytes) => String::from_utf8_lossy(bytes).into(),
            View::Other(kind) => kind.name().into(),
            View::Table(table) => {
                let pair =
                    |(key, value): (ValueRef, ValueRef)| format!("{}={}", describe(key.view()), describe(value.view()));
                let mut pairs: Vec<_> = table.pairs().map(pair).collect();
                pairs.sort();
                let metatable = table.metatable().map(|metatable| describe(View::Table(metatable)));
                format!("{{{}}}{}", pairs.join(" "), metatable.unwrap_or_default())
            }
        }
    }

    #[test]
    fn the_layouts_are_luajits() {
        let mut lua = Lua::new();
        let stack = lua.stack();
        let source = "local t = {7, -2.5, 0/0, 'text', true, false, type, coroutine.create(function() end), ..., nil,
            [0] = -1/0, [100] = setmetatable({}, {a = 0}), gone = 1} t.gone = nil return t";
        stack.load(source.as_bytes(), c"@test").unwrap();
        stack.push_null();
        stack.call(1, 1).unwrap();
        assert_eq!(
            describe(stack.view(-1)),
            "{0=-inf 100={}{a=0} 1=7 2=-2.5 3=NaN 4=text 5=true 6=false 7=function 8=thread 9=userdata}"
        );
    }
}
