//! `cmsgpack`, as lua-cmsgpack 0.4.0 behaves in Redis.

mod pack;
mod unpack;

use super::arguments::{long, long_or};
use super::set_texts;
use crate::scripting::luajit::Stack;

/// The first bytes of the MessagePack forms that Redis knows. A wider form follows each narrower one.
mod marker {
    pub const SHORT_MAP: u8 = 0x80;
    pub const SHORT_ARRAY: u8 = 0x90;
    pub const SHORT_STRING: u8 = 0xa0;
    pub const NIL: u8 = 0xc0;
    pub const FALSE: u8 = 0xc2;
    pub const TRUE: u8 = 0xc3;
    pub const FLOAT_32: u8 = 0xca;
    pub const FLOAT_64: u8 = 0xcb;
    pub const UNSIGNED_8: u8 = 0xcc;
    pub const UNSIGNED_64: u8 = 0xcf;
    pub const SIGNED_8: u8 = 0xd0;
    pub const SIGNED_64: u8 = 0xd3;
    pub const STRING_8: u8 = 0xd9;
    pub const STRING_16: u8 = 0xda;
    pub const STRING_32: u8 = 0xdb;
    pub const ARRAY_16: u8 = 0xdc;
    pub const ARRAY_32: u8 = 0xdd;
    pub const MAP_16: u8 = 0xde;
    pub const MAP_32: u8 = 0xdf;
    pub const SHORT_NEGATIVE: u8 = 0xe0;
}

pub(super) fn push(stack: Stack) {
    stack.push_table(0, 8);
    stack.set_function(-1, "pack", pack::pack);
    stack.set_function(-1, "unpack", |stack| unpack::unpack(stack, 0, 0));
    stack.set_function(-1, "unpack_one", |stack| unpack::unpack(stack, 1, long_or(stack, 2, 0)?));
    stack.set_function(-1, "unpack_limit", |stack| unpack::unpack(stack, long(stack, 2)?, long_or(stack, 3, 0)?));
    // Scripts can read these, so they are Redis's.
    set_texts(
        stack,
        &[
            ("_NAME", "cmsgpack"),
            ("_VERSION", "lua-cmsgpack 0.4.0"),
            ("_COPYRIGHT", "Copyright (C) 2012, Salvatore Sanfilippo"),
            ("_DESCRIPTION", "MessagePack C implementation for Lua"),
        ],
    );
}
