//! Stand-ins for shared tables, and the versions of the raw functions that know about them.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::{copy_fields, forward, wrap_function};
use crate::scripting::luajit::{CHUNK_NAME, Index, LuaError, LuaResult, LuaType, REGISTRY, Stack, upvalue};
use crate::scripting::stand_in;
use crate::scripting::stdlib::copy_in_order;

const READ_ONLY: &str = "Attempt to modify a readonly table";

/// Replaces the table on top with an empty one that reads like it and cannot be changed.
pub(super) fn replace_with_stand_in(stack: Stack) {
    if push_counterpart(stack, -1) {
        return stack.replace(-2);
    }
    stack.push_table(0, 0);
    stack.push_table(0, 4);
    for field in ["__index", stand_in::ORIGINAL] {
        stack.push_copy(-3);
        stack.set_field(-2, field);
    }
    stack.set_function(-1, "__newindex", |_| Err(LuaError::message(READ_ONLY)));
    // `getmetatable` gives this in place of the metatable.
    if stack.get_metatable(-3) {
        replace_with_stand_in(stack)
    } else {
        stack.push_null()
    }
    stack.set_field(-2, "__metatable");
    stack.set_metatable(-2);
    for (key, value) in [(-1, -3), (-2, -2)] {
        stack.push_copy(key);
        stack.push_copy(value);
        stack.raw_set(REGISTRY);
    }
    stack.replace(-2);
}

/// Pushes a stand-in's original, or an original's stand-in: the registry holds each under the other. A script that can
/// call the functions here holds no original.
fn push_counterpart(stack: Stack, index: Index) -> bool {
    stack.push_copy(index);
    stack.raw_get(REGISTRY);
    let found = stack.type_of(-1) == LuaType::Table;
    if !found {
        stack.pop(1);
    }
    found
}

/// Makes reading a name that the table lacks an error.
pub(super) fn forbid_missing_names(stack: Stack, table: Index) {
    let table = stack.absolute(table);
    stack.push_function(missing_name);
    set_fallback(stack, table);
}

/// The names that libraries have read from those given to [`lend_names`].
#[derive(Default)]
pub(super) struct NamesRead(pub RefCell<BTreeSet<Vec<u8>>>);

/// The same, except for the names in the table on top, which is popped. Reading one of those is noted.
pub(super) fn lend_names(stack: Stack, table: Index) {
    let table = stack.absolute(table);
    let lend = |stack: Stack| {
        stack.push_copy(2);
        stack.raw_get(upvalue(1));
        if stack.type_of(-1) == LuaType::Nil {
            return missing_name(stack);
        }
        stack.attached::<NamesRead>().0.borrow_mut().extend(stack.bytes(2).map(<[u8]>::to_vec));
        Ok(1)
    };
    stack.push_closure(lend, 1);
    set_fallback(stack, table);
}

/// Pops the function that answers for the names that `table` lacks.
fn set_fallback(stack: Stack, table: Index) {
    stack.push_table(0, 1);
    stack.insert(-2);
    stack.set_field(-2, "__index");
    stack.set_metatable(table);
}

fn missing_name(stack: Stack) -> LuaResult {
    let name = stack.to_bytes(2).ok_or_else(|| LuaError::message("a global's name must be a string or number"))?;
    Err(LuaError::message([b"Script attempted to access nonexistent global variable '", name, b"'"].concat()))
}

pub(super) fn hide_string_metatable(stack: Stack) {
    stack.push_bytes(b"");
    stack.get_metatable(-1);
    stack.push_table(0, 1);
    stack.get_field(-2, "__index");
    replace_with_stand_in(stack);
    stack.set_field(-2, "__index");
    replace_with_stand_in(stack);
    stack.set_field(-2, "__metatable");
    stack.pop(2);
}

/// Replaces each table in `globals` with a stand-in, and each function that ignores metatables with a wrapper.
pub(super) fn guard(stack: Stack, globals: Index) {
    stack.get_field(globals, "table");
    copy_in_order(stack, "table");
    wrap_function(stack, -1, "insert", writing);
    wrap_function(stack, -1, "foreach", reading);
    stack.set_field(globals, "table");
    wrap_function(stack, globals, "rawset", writing);
    wrap_function(stack, globals, "setmetatable", setmetatable);
    stack.load(include_bytes!("getmetatable.lua"), CHUNK_NAME).expect("it is Lua");
    stack.get_field(globals, "getmetatable");
    stack.push_null();
    stack.call(2, 1).expect("it only makes a function");
    stack.set_field(globals, "getmetatable");
    stack.get_field(globals, "pairs");
    for name in ["rawget", "next"] {
        wrap_function(stack, globals, name, reading);
    }
    stack.get_field(globals, "next");
    stack.push_closure(pairs, 2);
    stack.set_field(globals, "pairs");

    stack.push_nil();
    while stack.next(globals) {
        if stack.type_of(-1) != LuaType::Table {
            stack.pop(1);
            continue;
        }
        replace_with_stand_in(stack);
        stack.push_copy(-2);
        stack.insert(-2);
        stack.raw_set(globals);
    }
}

fn writing(stack: Stack) -> LuaResult {
    stack.check_type(1, LuaType::Table)?;
    if push_counterpart(stack, 1) {
        stack.push_bytes(READ_ONLY.as_bytes());
        return Err(LuaError::thrown());
    }
    forward(stack)
}

/// Lua would find no metamethod in a stand-in, so the table gets a copy of the original that passes for the stand-in.
fn setmetatable(stack: Stack) -> LuaResult {
    if stack.type_of(2) == LuaType::Table && push_counterpart(stack, 2) {
        stack.push_table(0, 0);
        copy_fields(stack, -2, -1);
        stack.push_copy(2);
        stack.set_field(-2, "__metatable");
        stack.replace(2);
        stack.pop(1);
    }
    writing(stack)
}

/// For functions that give out what is in a table, but never the table.
fn reading(stack: Stack) -> LuaResult {
    stack.check_type(1, LuaType::Table)?;
    if push_counterpart(stack, 1) {
        stack.replace(1);
    }
    forward(stack)
}

fn pairs(stack: Stack) -> LuaResult {
    stack.check_type(1, LuaType::Table)?;
    if !push_counterpart(stack, 1) {
        return forward(stack);
    }
    stack.push_copy(upvalue(2));
    stack.push_copy(1);
    stack.push_nil();
    Ok(3)
}
