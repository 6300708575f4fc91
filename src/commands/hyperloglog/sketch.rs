//! A HyperLogLog's string: `HYLL`, the encoding, three spare bytes, the last count, then the registers.

use std::borrow::Cow;
use std::ops::Range;

use super::estimate::{self, Registers};
use super::{dense, sparse};
use crate::protocol::{Error, Outcome};
use crate::store::StrView;

pub(super) const HEADER_LEN: usize = 16;
/// Little-endian. Its top bit says that it is out of date.
pub(super) const COUNT: Range<usize> = 8..HEADER_LEN;
const ENCODING: usize = 4;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
/// One run of zeros.
const EMPTY: &[u8] = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\0\x7f\xff";

/// The byte of [`COUNT`], and its bit, that say that it is out of date.
pub(super) const STALE: (usize, u8) = (COUNT.end - 1, 0x80);

/// Borrows the stored string until it is first changed, so that a corrupt one is never left half changed.
pub(super) struct Sketch<'a>(Cow<'a, [u8]>);

impl<'a> Sketch<'a> {
    #[inline]
    pub fn read(string: StrView<'a>) -> Result<Self, Error> {
        match (string.run_at(0), string.len()) {
            ([b'H', b'Y', b'L', b'L', DENSE, ..], dense::LEN)
            | ([b'H', b'Y', b'L', b'L', SPARSE, ..], HEADER_LEN..) => Ok(Self(string.whole())),
            _ => Err(Error::fixed("WRONGTYPE Key is not a valid HyperLogLog string value.")),
        }
    }

    #[inline]
    pub fn read_or_new(string: Option<StrView<'a>>) -> Result<Self, Error> {
        string.map_or_else(|| Ok(Self(EMPTY.to_vec().into())), Self::read)
    }

    pub fn is_dense(&self) -> bool {
        self.0[ENCODING] == DENSE
    }

    pub fn stored_count(&self) -> Option<u64> {
        u64::try_from(i64::from_le_bytes(*self.0[COUNT].first_chunk()?)).ok()
    }

    pub fn count(&self) -> Result<u64, Error> {
        if !self.is_dense() {
            let mut histogram = [0; _];
            sparse::for_each_run(&self.0, |indexes, rank| histogram[usize::from(rank)] += indexes.len())?;
            return Ok(estimate::from_histogram(&histogram));
        }
        let mut registers = [0; _];
        dense::merge_into(&self.0, &mut registers);
        Ok(estimate::from_registers(&registers))
    }

    pub fn merge_into(&self, registers: &mut Registers) -> Outcome {
        if self.is_dense() {
            dense::merge_into(&self.0, registers);
            return Ok(());
        }
        sparse::for_each_run(&self.0, |indexes, rank| {
            if rank > 0 {
                registers[indexes].iter_mut().for_each(|register| *register = rank.max(*register));
            }
        })
    }

    /// Makes a register at least `rank`. The sketch turns dense if it cannot stay within `longest_sparse` bytes.
    pub fn raise(&mut self, index: usize, rank: u8, longest_sparse: usize) -> Outcome {
        if !self.is_dense() {
            if sparse::raise(&mut self.0, index, rank, longest_sparse)? {
                return Ok(());
            }
            let mut registers = [0; _];
            self.merge_into(&mut registers)?;
            self.make_dense(&registers);
        }
        let cell = dense::RegisterBits::of(index);
        let bytes = &mut self.0.to_mut()[cell.bytes()];
        cell.set(bytes, rank.max(cell.get(bytes)));
        Ok(())
    }

    /// Replaces the registers.
    pub fn make_dense(&mut self, registers: &Registers) {
        let mut bytes = vec![0; dense::LEN];
        bytes[..HEADER_LEN].copy_from_slice(&self.0[..HEADER_LEN]);
        dense::pack(&mut bytes, registers);
        bytes[ENCODING] = DENSE;
        self.0 = bytes.into();
    }

    pub fn into_changed(self) -> Option<Vec<u8>> {
        matches!(self.0, Cow::Owned(_)).then(|| self.into_stale())
    }

    pub fn into_stale(self) -> Vec<u8> {
        let mut bytes = self.0.into_owned();
        bytes[STALE.0] |= STALE.1;
        bytes
    }
}
