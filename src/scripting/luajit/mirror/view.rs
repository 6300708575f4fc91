//! Reads tables straight from LuaJIT's memory, several times faster than the C API can walk them.

use std::iter::Zip;
use std::marker::PhantomData;
use std::ops::RangeFrom;
use std::ptr::NonNull;
use std::slice;

use super::super::{Index, LuaType, Stack};
use super::layout::{HashNode, TableObject};
use super::value::Value;

unsafe extern "C" {
    fn lj_tab_len(table: *mut TableObject) -> u32;
    fn lj_tab_getinth(table: *mut TableObject, key: i32) -> *const Value;
}

#[derive(Clone, Copy)]
pub enum View<'a> {
    Nil,
    Boolean(bool),
    Number(f64),
    String(&'a [u8]),
    Table(TableView<'a>),
    Other(LuaType),
}

/// A value as a table holds it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ValueRef<'a>(Value, PhantomData<&'a ()>);

/// Not a reference, as the collector may mark the table meanwhile.
#[derive(Clone, Copy)]
pub struct TableView<'a>(NonNull<TableObject>, PhantomData<&'a ()>);

impl Stack<'_> {
    /// Shows a value to `visit`, with all that it holds. Until that returns, none of it is collected, even from a weak
    /// table, and it is a panic to change any table or to run Lua code.
    #[inline(always)]
    pub fn read<T>(self, index: Index, visit: impl FnOnce(View) -> T) -> T {
        self.read_value(self.value(index), visit)
    }

    /// Lua must hold the value at the start.
    #[inline(always)]
    pub(in super::super) fn read_value<T>(self, value: Value, visit: impl FnOnce(View) -> T) -> T {
        let _reading = self.context.held.begin_reading(value);
        visit(ValueRef::of(value).view())
    }
}

impl<'a> ValueRef<'a> {
    #[inline]
    fn of(value: Value) -> Self {
        Self(value, PhantomData)
    }

    #[inline]
    pub fn is_nil(self) -> bool {
        self.0 == Value::NIL
    }

    #[inline(always)]
    pub fn view(self) -> View<'a> {
        let value = self.0;
        // SAFETY: the value is reachable from one that is being read.
        if let Some(bytes) = unsafe { value.bytes() } {
            return View::String(bytes);
        } else if let Some(number) = value.number() {
            return View::Number(number);
        }
        match value.type_of() {
            LuaType::None | LuaType::Nil => View::Nil,
            LuaType::Boolean => View::Boolean(value.truthy()),
            LuaType::Table => TableView::at(value.table()).map_or(View::Nil, View::Table),
            other => View::Other(other),
        }
    }
}

impl<'a> TableView<'a> {
    #[inline]
    fn at(table: *mut TableObject) -> Option<Self> {
        NonNull::new(table).map(|table| Self(table, PhantomData))
    }

    #[inline(always)]
    fn header(self) -> TableObject {
        // SAFETY: the table is reachable from a value that is being read.
        unsafe { self.0.read() }
    }

    /// The values of the keys 1, 2, 3 and so on that are in the array part. Any may be nil.
    #[inline]
    pub fn array(self) -> &'a [ValueRef<'a>] {
        match self.header().array_len as usize {
            0 => &[],
            // SAFETY: the array part has that many slots, and does not change while it is read.
            len => unsafe { slice::from_raw_parts(self.header().array.add(1).cast(), len - 1) },
        }
    }

    /// `table[position]`
    #[inline]
    pub fn item(self, position: usize) -> ValueRef<'a> {
        self.array().get(position.wrapping_sub(1)).copied().unwrap_or_else(|| {
            // SAFETY: it only looks, and gives null or a node's value.
            let found =
                i32::try_from(position).ok().and_then(|key| unsafe { lj_tab_getinth(self.0.as_ptr(), key).as_ref() });
            ValueRef::of(found.copied().unwrap_or(Value::NIL))
        })
    }

    /// `#table`
    pub fn border(self) -> usize {
        // SAFETY: it only looks.
        unsafe { lj_tab_len(self.0.as_ptr()) as usize }
    }

    /// Every key and value, in the order of `pairs`.
    #[inline]
    pub fn pairs(self) -> Pairs<'a> {
        Pairs { listed: (1..).zip(self.array()), ..self.hashed() }
    }

    /// Those that are not in the array part.
    #[inline]
    pub fn hashed(self) -> Pairs<'a> {
        let TableObject { nodes, node_mask, .. } = self.header();
        // SAFETY: there is always one node more than the mask, and they do not change while they are read.
        Pairs { listed: (1..).zip(&[]), nodes: unsafe { slice::from_raw_parts(nodes, node_mask as usize + 1) }.iter() }
    }

    /// `table[name]`, by a search that suits a small table.
    pub fn field(self, name: &str) -> Option<View<'a>> {
        let is_named = |key| matches!(key, View::String(text) if text == name.as_bytes());
        self.hashed().find_map(|(key, value)| is_named(key.view()).then(|| value.view()))
    }

    #[inline]
    pub fn metatable(self) -> Option<Self> {
        Self::at(self.header().metatable)
    }
}

pub struct Pairs<'a> {
    listed: Zip<RangeFrom<u32>, slice::Iter<'a, ValueRef<'a>>>,
    nodes: slice::Iter<'a, HashNode>,
}

impl<'a> Iterator for Pairs<'a> {
    type Item = (ValueRef<'a>, ValueRef<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if let Some((key, &value)) = self.listed.find(|(_, value)| !value.is_nil()) {
            return Some((ValueRef::of(Value::from_number(key.into())), value));
        }
        let node = self.nodes.find(|node| node.value != Value::NIL)?;
        Some((ValueRef::of(node.key), ValueRef::of(node.value)))
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::Lua;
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

    fn push_result(stack: Stack, source: &str) {
        stack.load(source.as_bytes(), c"@test").unwrap();
        stack.push_null();
        stack.call(1, 1).unwrap();
    }

    #[test]
    fn every_type_is_read() {
        let mut lua = Lua::new();
        let stack = lua.stack();
        let source = "local t = {7, -2.5, 0/0, 'text', true, false, type, coroutine.create(function() end), ..., nil,
            [0] = -1/0, [100] = setmetatable({}, {a = 0}), gone = 1} t.gone = nil return t";
        push_result(stack, source);
        assert_eq!(
            stack.read(-1, describe),
            "{0=-inf 100={}{a=0} 1=7 2=-2.5 3=NaN 4=text 5=true 6=false 7=function 8=thread 9=userdata}"
        );
    }

    #[test]
    fn a_weak_table_that_is_being_read_outlives_a_pop_and_a_collection() {
        let mut lua = Lua::new();
        let stack = lua.stack();
        push_result(stack, "collectgarbage() return setmetatable({{'kept'}}, {__mode = 'v'})");
        stack.read(-1, |view| {
            stack.pop(1);
            stack.collect_garbage().unwrap();
            assert_eq!(describe(view), "{1={1=kept}}{__mode=v}");
        });
    }

    #[test]
    #[should_panic = "is being read"]
    fn a_table_that_is_being_read_cannot_change() {
        let mut lua = Lua::new();
        let stack = lua.stack();
        stack.push_table(0, 0);
        stack.read(-1, |_| stack.set_item_to_bytes(1, b"item"));
    }
}
