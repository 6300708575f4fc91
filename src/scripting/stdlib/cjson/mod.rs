//! `cjson`, as lua-cjson 2.1.0 behaves in Redis.

mod decode;
mod encode;
mod settings;
mod special_bytes;

use settings::{Settings, SettingsHolder};

use super::{copy_in_order, set_texts};
use crate::scripting::luajit::{LuaError, LuaResult, Stack};

/// The metatable field that makes a table an array, even when it is empty.
const ARRAY_MARK: &str = "__is_cjson_array";

/// Pushes the global `cjson`.
pub(super) fn push(stack: Stack) {
    push_instance::<settings::PerRun>(stack);
}

/// The functions of an instance have one table as their upvalue.
fn push_instance<I: SettingsHolder>(stack: Stack) {
    stack.push_table(0, 16);
    set_texts(stack, &[("_NAME", "cjson"), ("_VERSION", "2.1.0")]);
    stack.push_null();
    stack.set_field(-2, "null");
    stack.set_function(-1, "new", |stack| {
        push_instance::<settings::Own>(stack);
        copy_in_order(stack, "cjson");
        Ok(1)
    });
    stack.push_table(0, 0);
    set_method(stack, "encode", |stack| encode::encode(stack, &settings_for_one_argument::<I>(stack)?));
    set_method(stack, "decode", |stack| decode::decode(stack, &settings_for_one_argument::<I>(stack)?));
    settings::set_methods::<I>(stack);
    stack.pop(1);
}

/// With the instance and its upvalue on the stack.
fn set_method(stack: Stack, name: &str, method: impl Fn(Stack) -> LuaResult + Copy + 'static) {
    stack.push_copy(-1);
    stack.push_closure(method, 1);
    stack.set_field(-3, name);
}

#[inline]
fn settings_for_one_argument<I: SettingsHolder>(stack: Stack) -> LuaResult<Settings> {
    if stack.top() == 1 { Ok(I::load(stack)) } else { Err(LuaError::argument(1, "expected 1 argument")) }
}
