//! The start of LuaJIT's structures, as `lj_obj.h` has them for 64-bit targets.
//!
//! Each new state compares them with the C API.

use std::ffi::c_void;

use super::bytecode::Instruction;
use super::context::Context;
use super::value::Value;

const _: () = assert!(size_of::<usize>() == 8, "these layouts are those of 64-bit LuaJIT");

#[repr(C)]
pub(super) struct Thread {
    header: [u64; 2],
    pub global: *mut Global,
    gray_list: u64,
    pub base: *mut Value,
    pub top: *mut Value,
    pub end: *mut Value,
}

#[repr(C)]
pub(super) struct Global {
    allocator: *const c_void,
    pub context: *const Context,
    pub collector: Collector,
    /// It is in no chain.
    pub empty_string: Text,
    modes: u64,
    pub strings: Strings,
}

#[repr(C)]
pub(super) struct Collector {
    pub total: usize,
    /// The total at which its next step is due.
    pub threshold: usize,
    pub white: u8,
    pub state: u8,
    /// While it sweeps the strings.
    pub next_chain: u32,
    lists_and_debt: [u64; 7],
    pub estimate: usize,
    settings: [u64; 2],
}

#[repr(C)]
pub(super) struct Strings {
    pub chains: *mut *mut Text,
    pub mask: u32,
    pub count: u32,
    pub next_id: u32,
    /// Until the ids start again from a random one.
    pub ids_left: u8,
    pub seed: u64,
}

/// Followed by its bytes.
#[repr(C)]
pub(super) struct Text {
    pub next: *mut Text,
    pub colour: u8,
    pub kind: u8,
    pub flags: [u8; 2],
    pub id: u32,
    pub hash: u32,
    pub len: u32,
}

#[repr(C)]
pub(super) struct Table {
    next: u64,
    pub colour: u8,
    kind: u8,
    /// Notes which metamethods it is known to lack.
    pub lacking: u8,
    pub array: *mut Value,
    gray_list: u64,
    pub metatable: *const Table,
    /// Each is a value, a key and a link.
    pub nodes: *mut [Value; 3],
    pub array_len: u32,
    pub node_mask: u32,
}

/// Followed by the address of each upvalue, if it is written in Lua.
#[repr(C)]
pub(super) struct Function {
    next: u64,
    colour_and_type: [u8; 2],
    /// 0 for a function written in Lua.
    pub builtin: u8,
    pub upvalue_count: u8,
    links: [u64; 2],
    pub instructions: *mut Instruction,
}

#[repr(C)]
pub(super) struct Upvalue {
    next: u64,
    flags: [u8; 3],
    pub never_assigned: bool,
    storage: [u64; 2],
    pub value: *const Value,
}

/// The collector has finished with a black table, and must be told of a store into it.
pub(super) const BLACK: u8 = 0x04;
pub(super) const STRING_TYPE: u8 = 4;
