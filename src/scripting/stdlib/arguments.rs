//! Whole-number arguments, cut down as Redis's C code does on x86-64.

use crate::scripting::luajit::{Index, LuaResult, Stack};

/// Drops the fraction. What does not fit becomes the lowest integer.
#[inline]
pub(super) fn to_long(number: f64) -> i64 {
    if number < i64::MAX as f64 { number as i64 } else { i64::MIN }
}

/// Negative numbers wrap, and those past 64 bits become 0.
pub(super) fn to_unsigned_long(number: f64) -> u64 {
    const HALF: f64 = (1u64 << 63) as f64;
    if number >= HALF { to_long(number - HALF) as u64 ^ (1 << 63) } else { to_long(number) as u64 }
}

#[inline]
pub(super) fn long(stack: Stack, position: Index) -> LuaResult<i64> {
    stack.check_number(position).map(to_long)
}

#[inline]
pub(super) fn long_or(stack: Stack, position: Index, default: i64) -> LuaResult<i64> {
    if stack.is_none_or_nil(position) { Ok(default) } else { long(stack, position) }
}

/// Keeps the low 32 bits.
#[inline]
pub(super) fn int(stack: Stack, position: Index) -> LuaResult<i32> {
    Ok(long(stack, position)? as i32)
}

#[inline]
pub(super) fn int_or(stack: Stack, position: Index, default: i32) -> LuaResult<i32> {
    Ok(long_or(stack, position, default.into())? as i32)
}

/// What C code sees of a string.
#[inline]
pub(super) fn before_zero(text: &[u8]) -> &[u8] {
    let zero = if text.len() < 16 { text.iter().position(|&byte| byte == 0) } else { memchr::memchr(0, text) };
    &text[..zero.unwrap_or(text.len())]
}
