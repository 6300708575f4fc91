//! The libraries that scripts see, with the contents and behaviour that they have in Redis.
//!
//! LuaJIT's own functions stay wherever they already behave right, since only they can be compiled. Where they differ
//! for rare arguments, a Lua function in front sends those to Rust. Rust code here never recurses without a small
//! bound, polls for a kill in every long loop, and counts its buffers against the memory limit. Settings and seeds
//! last for one run: they are stamped with its number, so nothing has to be reset.

mod arguments;
mod buffer;
mod cjson;
mod cmsgpack;
mod list;
mod numbers;
mod order;
mod string;
mod structs;
mod table;
mod tape;
#[cfg(test)]
mod tests;

pub use self::order::copy_in_order;
use super::luajit::{CHUNK_NAME, GLOBALS, LuaResult, REGISTRY, Stack};

/// A function of `random.lua`, kept in the registry.
pub const EXCHANGE_RANDOM_STATE: &str = "exchange_random_state";

/// Each is run with the table of Rust functions that it may put in place or fall back on.
const LUA_PARTS: [&str; 5] = [
    include_str!("names.lua"),
    include_str!("numbers.lua"),
    include_str!("random.lua"),
    include_str!("string.lua"),
    include_str!("table.lua"),
];

/// Brings the libraries of a new state to Redis's. Which base functions stay global is the sandbox's choice.
pub fn install(stack: Stack) -> LuaResult<()> {
    for (name, push) in [("cjson", cjson::push as fn(Stack)), ("cmsgpack", cmsgpack::push), ("struct", structs::push)] {
        push(stack);
        stack.set_field(GLOBALS, name);
    }
    stack.push_table(0, 0);
    numbers::register(stack);
    string::register(stack);
    table::register(stack);
    for part in LUA_PARTS {
        stack.load(part.as_bytes(), CHUNK_NAME)?;
        stack.push_copy(-2);
        stack.call(1, 0)?;
    }
    stack.get_field(-1, EXCHANGE_RANDOM_STATE);
    stack.set_field(REGISTRY, EXCHANGE_RANDOM_STATE);
    stack.pop(1);
    order::put_globals_in_order(stack);
    Ok(())
}

/// Sets string fields of the table on top of the stack.
fn set_texts(stack: Stack, texts: &[(&str, &str)]) {
    for (name, text) in texts {
        stack.push_bytes(text.as_bytes());
        stack.set_field(-2, name);
    }
}
