//! What `table.lua` needs from Rust.

use super::arguments::int_or;
use super::buffer::Buffer;
use super::fields::{self, Field, Fields};
use crate::scripting::luajit::{LuaError, LuaResult, Stack, Type, View};

/// Into the table on top of the stack.
pub(super) fn register(stack: Stack) {
    stack.set_function(-1, "concat", concat);
    stack.set_function(-1, "sort_plain", |stack| {
        stack.push_boolean(sort_plain(stack)?);
        Ok(1)
    });
    stack.set_function(-1, "setn", |stack| {
        stack.check_type(1, Type::Table)?;
        Err(LuaError::message("'setn' is obsolete"))
    });
    stack.set_function(-1, "refuse_sort", |stack| {
        stack.check_type(1, Type::Table)?;
        if !stack.is_none_or_nil(2) {
            stack.check_type(2, Type::Function)?;
        }
        Err(LuaError::message("invalid order function for sorting"))
    });
    stack.set_function(-1, "less_than", |stack| {
        stack.set_top(2);
        stack.push_boolean(stack.less_than(1, 2)?);
        Ok(1)
    });
}

/// Sorts a list of only numbers or only strings, where no order of ties could be told from another. Gives whether it is
/// such a list.
fn sort_plain(stack: Stack) -> LuaResult<bool> {
    let len = stack.len(1);
    stack.check_memory(len * size_of::<Field>())?;
    let mut items = Fields::with_capacity(len);
    let mut kind = None;
    for position in 1..=len as i32 {
        stack.interrupted()?;
        stack.get_item(1, position);
        let item = stack.slot(-1);
        stack.pop(1);
        let is_number = match item.view() {
            View::Number(number) if !number.is_nan() && number.to_bits() != (-0f64).to_bits() => true,
            View::String(_) => false,
            _ => return Ok(false),
        };
        if *kind.get_or_insert(is_number) != is_number {
            return Ok(false);
        }
        items.push(Field::new(item, item));
    }
    fields::sort_by(stack, &mut items, Field::compare)?;
    for (position, item) in (1..).zip(&items) {
        stack.push_slot(item.key);
        stack.set_item(1, position);
    }
    Ok(true)
}

fn concat(stack: Stack) -> LuaResult {
    let separator = if stack.is_none_or_nil(2) { b"" } else { stack.check_bytes(2)? };
    stack.check_type(1, Type::Table)?;
    let (first, last) = (int_or(stack, 3, 1)?, int_or(stack, 4, stack.len(1) as i32)?);
    let mut output = Buffer::new(stack);
    for position in first..=last {
        stack.interrupted()?;
        stack.get_item(1, position);
        let Some(text) = stack.to_bytes(-1) else {
            let kind = stack.type_of(-1).name();
            return Err(LuaError::message(format!("invalid value ({kind}) at index {position} in table for 'concat'")));
        };
        output.append(text)?;
        stack.pop(1);
        if position < last {
            output.append(separator)?;
        }
    }
    output.finish()
}
