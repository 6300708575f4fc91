//! What `table.lua` needs from Rust.

use super::arguments::int_or;
use super::buffer::Buffer;
use super::string::text_of;
use crate::scripting::lua::{LuaError, LuaResult, Stack, Type};

/// Into the table on top of the stack.
pub(super) fn register(stack: Stack) {
    stack.set_function(-1, "concat", concat);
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

fn concat(stack: Stack) -> LuaResult {
    let separator = if stack.is_none_or_nil(2) { b"" } else { stack.check_bytes(2)? };
    stack.check_type(1, Type::Table)?;
    let (first, last) = (int_or(stack, 3, 1)?, int_or(stack, 4, stack.len(1) as i32)?);
    let mut output = Buffer::new(stack);
    for position in first..=last {
        stack.interrupted()?;
        stack.get_item(1, position);
        let Some(text) = text_of(stack, -1) else {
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
