//! The instructions that `jit.util` gives.

/// The numbers of the operations.
pub mod operation {
    pub const CLOSURE: u8 = 51;
    pub const GET_GLOBAL: u8 = 54;
    pub const SET_GLOBAL: u8 = 55;
    pub const GET_FIELD: u8 = 57;
}

/// From the lowest byte up: the operation, its target, and either two operands or one of 16 bits.
#[derive(Clone, Copy)]
pub struct Instruction(pub u32);

impl Instruction {
    pub fn operation(self) -> u8 {
        self.0 as u8
    }

    pub fn target(self) -> u8 {
        (self.0 >> 8) as u8
    }

    /// The first of two operands, such as the table that is indexed.
    pub fn left(self) -> u8 {
        (self.0 >> 24) as u8
    }

    pub fn sole_operand(self) -> u16 {
        (self.0 >> 16) as u16
    }
}
