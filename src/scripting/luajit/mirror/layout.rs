//! LuaJIT's structures, as far as they are used. A field whose name starts with `_` only takes up room.

use std::ffi::{CString, c_char};
use std::mem::offset_of;

use super::super::context::LuaContext;
use super::bytecode::{Instruction, operation};
use super::value::{ADDRESS, Value, tag};

#[repr(C)]
pub(super) struct Thread {
    _header: [u64; 2],
    pub global: *mut Global,
    _gray_list: u64,
    pub base: *mut Value,
    pub top: *mut Value,
    pub end: *mut Value,
}

#[repr(C)]
pub(super) struct Global {
    _allocator: u64,
    pub context: *const LuaContext,
}

/// Followed by its bytes.
#[repr(C)]
pub(super) struct StringObject {
    _header: [u32; 5],
    pub len: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct TableObject {
    _next: u64,
    pub colour: u8,
    /// Slot 0 is always nil.
    pub array: *mut Value,
    _gray_list: u64,
    pub metatable: *mut TableObject,
    pub nodes: *mut HashNode,
    pub array_len: u32,
    pub node_mask: u32,
}

#[repr(C)]
pub(super) struct HashNode {
    pub value: Value,
    /// It may be dead if the value is nil.
    pub key: Value,
    _next: u64,
}

/// The collector has finished with a black table, and must be told of a store into it.
pub(super) const BLACK: u8 = 0x04;

/// One of the numbers that `patches/45-host.patch` reports, or -1.
fn fact(name: &str) -> i64 {
    unsafe extern "C" {
        fn luaJIT_fact(name: *const c_char) -> i64;
    }
    let name = CString::new(name).expect("a C expression");
    // SAFETY: it only compares the name.
    unsafe { luaJIT_fact(name.as_ptr()) }
}

fn size_of_field<S, F>(_: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

/// Panics unless everything that is mirrored agrees with the LuaJIT that is linked.
pub fn verify() {
    let check = |name: &str, ours: usize| assert_eq!(fact(name), ours as i64, "LuaJIT's {name}");
    macro_rules! fields {
        ($($ours:ident = $theirs:literal { $($field:ident = $name:literal),* })*) => {$($(
            check(concat!("offset of ", $theirs, ".", $name), offset_of!($ours, $field));
            check(concat!("size of ", $theirs, ".", $name), size_of_field(|it: &$ours| &it.$field));
        )*)*};
    }
    fields! {
        Thread = "lua_State" { global = "glref", base = "base", top = "top", end = "maxstack" }
        Global = "global_State" { context = "allocd" }
        StringObject = "GCstr" { len = "len" }
        TableObject = "GCtab" {
            colour = "marked", array = "array", metatable = "metatable", nodes = "node", array_len = "asize",
            node_mask = "hmask"
        }
        HashNode = "Node" { value = "val", key = "key" }
    }
    check("sizeof(GCstr)", size_of::<StringObject>());
    check("sizeof(Node)", size_of::<HashNode>());
    check("LJ_GC64", 1);
    check("LJ_GCVMASK", ADDRESS as usize);
    for (name, ours) in [
        ("~LJ_TNIL", tag::NIL),
        ("~LJ_TFALSE", tag::FALSE),
        ("~LJ_TTRUE", tag::TRUE),
        ("~LJ_TLIGHTUD", tag::LIGHT_USERDATA),
        ("~LJ_TSTR", tag::STRING),
        ("~LJ_TUPVAL", tag::NONE),
        ("~LJ_TTHREAD", tag::THREAD),
        ("~LJ_TFUNC", tag::FUNCTION),
        ("~LJ_TTAB", tag::TABLE),
        ("~LJ_TISNUM", tag::INTEGER),
        ("LJ_GC_BLACK", BLACK.into()),
        ("BC_FNEW", operation::CLOSURE.into()),
        ("BC_GGET", operation::GET_GLOBAL.into()),
        ("BC_GSET", operation::SET_GLOBAL.into()),
        ("BC_TGETS", operation::GET_FIELD.into()),
    ] {
        check(name, ours as usize);
    }
    let [two, one] = ["BCINS_ABC(1, 2, 3, 4)", "BCINS_AD(1, 2, 3)"].map(|name| Instruction(fact(name) as u32));
    assert_eq!((two.operation(), two.target(), two.left(), one.sole_operand()), (1, 2, 3, 3), "LuaJIT's instructions");
}
