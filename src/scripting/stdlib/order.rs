//! Fills each library's table as Redis does, so that `pairs` lists it in the same order.

use crate::scripting::luajit::{GLOBALS, LuaType, Stack};

/// A global's name, the fields that its table is made with room for, and the order in which they are set.
const LIBRARIES: [(&str, usize, &str); 9] = [
    ("string", 15, "byte char dump find format gfind gmatch gsub len lower match rep reverse sub upper"),
    ("table", 9, "concat foreach foreachi getn maxn insert remove setn sort"),
    (
        "math",
        28,
        "abs acos asin atan2 atan ceil cosh cos deg exp floor fmod frexp ldexp log10 log max min modf pow rad random \
         randomseed sinh sin sqrt tanh tan pi huge mod",
    ),
    ("coroutine", 6, "create resume running status wrap yield"),
    ("bit", 12, "tobit bnot band bor bxor lshift rshift arshift rol ror bswap tohex"),
    ("struct", 3, "pack unpack size"),
    (
        "cjson",
        0,
        "encode decode decode_array_with_array_mt encode_sparse_array encode_max_depth decode_max_depth \
         encode_number_precision encode_keep_buffer encode_invalid_numbers decode_invalid_numbers new null _NAME _VERSION",
    ),
    ("cmsgpack", 0, "pack unpack unpack_one unpack_limit _NAME _VERSION _COPYRIGHT _DESCRIPTION"),
    (
        "redis",
        0,
        "call pcall log LOG_DEBUG LOG_VERBOSE LOG_NOTICE LOG_WARNING REDIS_VERSION_NUM REDIS_VERSION setresp sha1hex \
         error_reply status_reply set_repl REPL_NONE REPL_AOF REPL_SLAVE REPL_REPLICA REPL_ALL acl_check_cmd breakpoint \
         debug replicate_commands",
    ),
];

/// Replaces the table on top, which is the named library, with a copy.
pub fn copy_in_order(stack: Stack, library: &str) {
    let (_, room, names) = LIBRARIES.into_iter().find(|(name, ..)| *name == library).expect("a library");
    stack.push_table(0, room);
    for name in names.split_whitespace() {
        if stack.get_field(-2, name) == LuaType::Nil { stack.pop(1) } else { stack.set_field(-2, name) }
    }
    stack.replace(-2);
}

/// Does that for those that are global by now.
pub(super) fn put_globals_in_order(stack: Stack) {
    for (library, ..) in LIBRARIES {
        if stack.get_field(GLOBALS, library) == LuaType::Table {
            copy_in_order(stack, library);
        }
        stack.set_field(GLOBALS, library);
    }
    stack.push_bytes(b"");
    stack.get_metatable(-1);
    stack.get_field(GLOBALS, "string");
    stack.set_field(-2, "__index");
    stack.pop(2);
}
