//! The dense encoding: six bits for each register, from the lowest bit of each byte up.

use std::ops::Range;

use super::estimate::{REGISTERS, Registers};
use super::sketch::HEADER_LEN;
use crate::commands::vectors;

pub(super) const LEN: usize = HEADER_LEN + REGISTERS * 6 / 8;

/// Where a register is in the string.
#[derive(Clone, Copy)]
pub(super) struct RegisterBits {
    start: usize,
    shift: usize,
}

impl RegisterBits {
    #[inline]
    pub fn of(index: usize) -> Self {
        // It ends in the second of two bytes, so that even the last register has two inside the string.
        let start = HEADER_LEN + (index * 6 + 5) / 8 - 1;
        Self { start, shift: HEADER_LEN * 8 + index * 6 - start * 8 }
    }

    /// The two bytes that [`Self::get`] and [`Self::set`] take.
    #[inline]
    pub fn bytes(self) -> Range<usize> {
        self.start..self.start + 2
    }

    #[inline]
    pub fn get(self, bytes: &[u8]) -> u8 {
        (u16::from_le_bytes([bytes[0], bytes[1]]) >> self.shift) as u8 & 63
    }

    #[inline]
    pub fn set(self, bytes: &mut [u8], rank: u8) {
        let others = u16::from_le_bytes([bytes[0], bytes[1]]) & !(63 << self.shift);
        bytes.copy_from_slice(&(others | u16::from(rank) << self.shift).to_le_bytes());
    }
}

pub(super) fn merge_into(sketch: &[u8], registers: &mut Registers) {
    let (packed, unpacked) = (sketch[HEADER_LEN..].as_chunks::<3>().0, registers.as_chunks_mut::<4>().0);
    vectors::widest(
        #[inline(always)]
        || {
            for (&[low, middle, high], four) in packed.iter().zip(unpacked) {
                four[0] = four[0].max(low & 63);
                four[1] = four[1].max((low >> 6 | middle << 2) & 63);
                four[2] = four[2].max((middle >> 4 | high << 4) & 63);
                four[3] = four[3].max(high >> 2);
            }
        },
    );
}

/// Replaces the registers, and leaves the header alone.
pub(super) fn pack(sketch: &mut [u8], registers: &Registers) {
    let (packed, unpacked) = (sketch[HEADER_LEN..].as_chunks_mut::<3>().0, registers.as_chunks::<4>().0);
    vectors::widest(
        #[inline(always)]
        || {
            for (three, &[first, second, third, fourth]) in packed.iter_mut().zip(unpacked) {
                *three = [first | second << 6, second >> 2 | third << 4, third >> 4 | fourth << 2];
            }
        },
    );
}
