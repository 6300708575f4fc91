//! What `string.lua` needs from Rust.

mod class;
mod format;
mod iteration;
mod matcher;
mod pattern;
mod search;

use super::arguments::{int, long, long_or};
use super::buffer::Buffer;
use crate::scripting::luajit::{LuaResult, Stack};

/// Into the table on top of the stack.
pub(super) fn register(stack: Stack) {
    stack.set_function(-1, "find", search::find);
    stack.set_function(-1, "match", search::match_first);
    stack.set_function(-1, "start_search", iteration::start);
    stack.set_function(-1, "go_on_searching", iteration::go_on);
    stack.set_function(-1, "gsub", search::gsub);
    stack.set_function(-1, "format", format::format);
    stack.set_function(-1, "rep", rep);
    stack.set_function(-1, "sub", sub);
}

/// How many bytes there are up to and including `position`, which counts from the end if it is negative.
#[inline]
fn bytes_through(position: i64, text: &[u8]) -> usize {
    (if position < 0 { position + text.len() as i64 + 1 } else { position }).max(0) as usize
}

fn sub(stack: Stack) -> LuaResult {
    let text = stack.check_bytes(1)?;
    let start = bytes_through(long(stack, 2)?, text).saturating_sub(1);
    let end = bytes_through(long_or(stack, 3, -1)?, text).min(text.len());
    stack.push_bytes(text.get(start..end).unwrap_or_default());
    Ok(1)
}

fn rep(stack: Stack) -> LuaResult {
    let text = stack.check_bytes(1)?;
    let len = text.len() * usize::try_from(int(stack, 2)?).unwrap_or(0);
    let mut output = Buffer::new(stack);
    if len > 0 {
        output.append(text)?;
        output.repeat_to(len)?;
    }
    output.finish()
}
