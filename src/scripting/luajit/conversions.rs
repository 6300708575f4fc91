//! Shortcuts for LuaJIT's conversions between numbers and strings, which are a tenth of a rate limiter's work.
//!
//! The linker puts these in front of LuaJIT's own functions (see `build.rs`), for compiled and interpreted code alike.
//! They take ordinary numbers, give the same results for them, and pass on the rest. LuaJIT may raise an error through
//! their frames, which hold nothing to drop.

use std::ffi::{c_int, c_void};

use super::layout::Text;
use super::value::Value;
use crate::text::{NumberText, parse_integer};

/// `%.14g`, as `lj_strfmt.h` encodes it.
const USUAL_FORMAT: u32 = 0x0f00_0035;

unsafe extern "C-unwind" {
    fn __real_lj_strscan_num(text: *mut Text, number: *mut Value) -> c_int;
    fn __real_lj_strfmt_num(state: *mut c_void, number: *const f64) -> *mut Text;
    fn __real_lj_strfmt_putfnum(buffer: *mut c_void, format: u32, number: f64) -> *mut c_void;
    fn lj_str_new(state: *mut c_void, bytes: *const u8, len: usize) -> *mut Text;
    fn lj_buf_putmem(buffer: *mut c_void, bytes: *const u8, len: u32) -> *mut c_void;
}

#[inline(always)]
fn read_decimal(text: &[u8]) -> Option<f64> {
    #[inline(never)]
    fn read_fraction(text: &[u8]) -> Option<f64> {
        let is_ordinary = matches!(text, [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..]) && text.len() <= 32;
        is_ordinary.then(|| fast_float2::parse(text).ok().filter(|number: &f64| number.is_normal()))?
    }
    parse_integer(text).map(|whole| whole as f64).or_else(|| read_fraction(text))
}

/// What the usual format makes of a whole number that it prints in full.
#[inline(always)]
fn whole_text(number: f64) -> Option<NumberText> {
    let whole = number as i64;
    ((whole as f64).to_bits() == number.to_bits() && number.abs() < 1e14).then(|| NumberText::integer(whole))
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn __wrap_lj_strscan_num(text: *mut Text, number: *mut Value) -> c_int {
    // SAFETY: LuaJIT passes a string, and a place for the result.
    unsafe {
        let Some(read) = Value::of_text(text).bytes().and_then(read_decimal) else {
            return __real_lj_strscan_num(text, number);
        };
        number.cast::<f64>().write(read);
    }
    1
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn __wrap_lj_strfmt_num(state: *mut c_void, number: *const f64) -> *mut Text {
    // SAFETY: LuaJIT passes its state and a float, and copies the text.
    unsafe {
        match &whole_text(*number) {
            Some(text) => lj_str_new(state, text.as_ptr(), text.len()),
            None => __real_lj_strfmt_num(state, number),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn __wrap_lj_strfmt_putfnum(buffer: *mut c_void, format: u32, number: f64) -> *mut c_void {
    // SAFETY: LuaJIT passes a buffer of its own, and copies the text.
    unsafe {
        match &(format == USUAL_FORMAT).then(|| whole_text(number)).flatten() {
            Some(text) => lj_buf_putmem(buffer, text.as_ptr(), text.len() as u32),
            None => __real_lj_strfmt_putfnum(buffer, format, number),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Lua;
    use super::*;

    #[test]
    fn numbers_read_as_luajit_reads_them() {
        let mut lua = Lua::new();
        let (stack, mut random) = (lua.stack(), fastrand::Rng::with_seed(1));
        for _ in 0..100_000 {
            let len = random.usize(1..24);
            let text: Vec<u8> = (0..len).map(|_| *random.choice(b"00112233445566778899..-ex ").unwrap()).collect();
            let Some(read) = read_decimal(&text) else { continue };
            stack.push_bytes(&text);
            let mut own = Value::NIL;
            // SAFETY: the string is on the stack.
            unsafe {
                __real_lj_strscan_num(stack.bytes(-1).unwrap().as_ptr().cast::<Text>().sub(1).cast_mut(), &mut own)
            };
            assert_eq!(own.number().map(f64::to_bits), Some(read.to_bits()), "{}", text.escape_ascii());
            stack.pop(1);
        }
    }

    #[test]
    fn whole_numbers_print_in_full_up_to_fourteen_digits() {
        let mut lua = Lua::new();
        let stack = lua.stack();
        let source =
            "local big = 1e14 return table.concat({big - 1, big, 1 - big, 0 * -big}, ' ') .. 7 .. tostring(big / 8)";
        stack.load(source.as_bytes(), c"test").and_then(|()| stack.call(0, 1)).unwrap();
        assert_eq!(stack.bytes(-1).unwrap(), b"99999999999999 1e+14 -99999999999999 -0712500000000000");
    }
}
