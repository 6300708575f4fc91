//! The instructions of a chunk that has just been compiled, in LuaJIT's own memory.

use std::slice;

use super::layout::{STRING_TYPE, Text};
use super::value::Value;
use super::{Index, Stack};

const PROTOTYPE_TYPE: u8 = 7;

/// Mirrors `GCproto`, which is followed by its instructions.
#[repr(C)]
struct Prototype {
    header: [u8; 12],
    instruction_count: u32,
    links: [u64; 2],
    /// The constants that are objects lie before this address, the first one last.
    constants: *const *mut Text,
    upvalues: u64,
    object_count: u32,
    sizes_and_debugging: [u32; 13],
}

/// The numbers of the operations, from `lj_bc.h`.
pub mod operation {
    pub const MOVE: u8 = 18;
    pub const LENGTH: u8 = 21;
    pub const ADD_NUMBER: u8 = 22;
    pub const CLOSURE: u8 = 51;
    pub const NEW_TABLE: u8 = 52;
    pub const GET_GLOBAL: u8 = 54;
    pub const SET_GLOBAL: u8 = 55;
    pub const GET_KEY: u8 = 56;
    pub const GET_FIELD: u8 = 57;
    pub const SET_KEY: u8 = 60;
    pub const CALL: u8 = 66;
}

/// From the lowest byte up: the operation, its target, and either two operands or one of 16 bits.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Instruction(pub u32);

impl Instruction {
    pub fn operation(self) -> u8 {
        self.0 as u8
    }

    pub fn target(self) -> u8 {
        (self.0 >> 8) as u8
    }

    /// Of two operands: the table, or the left side of a sum.
    pub fn left(self) -> u8 {
        (self.0 >> 24) as u8
    }

    /// Of two operands: the key, or the right side.
    pub fn right(self) -> u8 {
        (self.0 >> 16) as u8
    }

    pub fn sole_operand(self) -> u16 {
        (self.0 >> 16) as u16
    }
}

/// One function's code.
pub struct Code<'a> {
    instructions: &'a mut [Instruction],
    objects: &'a [*mut Text],
}

impl Code<'_> {
    pub fn instructions(&self) -> &[Instruction] {
        self.instructions
    }

    /// The constant with this number, if it is a string.
    pub fn text(&self, number: u16) -> Option<&[u8]> {
        let object = *self.objects.iter().rev().nth(number.into())?;
        // SAFETY: every object starts as a string does, and the function holds its constants.
        unsafe { ((*object).kind == STRING_TYPE).then(|| Value::of_text(object).bytes())? }
    }

    /// Has the `{}` at `position` make room for that many list items, and for `1 << field_bits` other fields.
    pub fn size_table(&mut self, position: usize, items: u8, field_bits: u8) {
        let instruction = &mut self.instructions[position];
        assert!(instruction.operation() == operation::NEW_TABLE && field_bits < 8);
        let slots = if items == 0 { 0 } else { u32::from(items) + 1 };
        instruction.0 = instruction.0 & 0xffff | (slots | u32::from(field_bits) << 11) << 16;
    }
}

impl Stack<'_> {
    /// Visits a Lua function that has never run, and the functions inside it.
    pub fn for_each_code(self, function: Index, mut visit: impl FnMut(Code)) {
        // SAFETY: the function is on the stack and holds its prototypes, to which nothing else refers meanwhile.
        unsafe {
            let instructions = self.value(function).instructions().expect("a Lua function");
            let mut waiting = vec![instructions.cast::<Prototype>().sub(1)];
            while let Some(prototype) = waiting.pop() {
                let Prototype { instruction_count, constants, object_count, .. } = *prototype;
                let objects = slice::from_raw_parts(constants.sub(object_count as usize), object_count as usize);
                let inner = objects.iter().filter(|object| (***object).kind == PROTOTYPE_TYPE);
                waiting.extend(inner.map(|object| object.cast::<Prototype>()));
                let instructions = slice::from_raw_parts_mut(prototype.add(1).cast(), instruction_count as usize);
                visit(Code { instructions, objects });
            }
        }
    }

    /// Panics unless the above agrees with the LuaJIT that is linked.
    pub(super) fn verify_bytecode(self) {
        use operation::*;
        self.load(b"local t = {} t[#t + 1] = t[t] a = b.c(t) return function() end", c"=layout").expect("Lua");
        let expected =
            [NEW_TABLE, LENGTH, ADD_NUMBER, GET_KEY, SET_KEY, GET_GLOBAL, GET_FIELD, MOVE, CALL, SET_GLOBAL, CLOSURE];
        let mut found = Vec::new();
        self.for_each_code(-1, |code| {
            let operations = code.instructions().iter().skip(1).map(|instruction| instruction.operation());
            found.push(operations.take(expected.len()).eq(expected) && code.text(0) == Some(b"b"));
        });
        assert_eq!(found, [true, false], "LuaJIT's functions are as described here");
        self.pop(1);
    }
}
