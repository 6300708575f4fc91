//! The sparse encoding: runs of equal registers. Lengths and ranks are stored less one.
//!
//! `00llllll` is a run of zeros, `01llllll llllllll` a longer one, and `1rrrrrll` a run of one rank.

use std::borrow::Cow;
use std::ops::Range;

use smallvec::SmallVec;

use super::CORRUPT;
use super::estimate::REGISTERS;
use super::sketch::HEADER_LEN;
use crate::protocol::{Error, Outcome};

const LONG_ZEROS: u8 = 0x40;
const RANKS: u8 = 0x80;
const HIGHEST_RANK: u8 = 32;
const MOST_SHORT_ZEROS: usize = 64;
const MOST_RANKS: usize = 4;

/// The rank and length for each one-byte code. A branch on its kind would be guessed wrong half of the time.
static SHORT_RUNS: [(u8, u8); 256] = {
    let mut runs = [(0, 0); 256];
    let mut code = 0;
    while code < RANKS {
        runs[code as usize] = (0, code + 1);
        runs[(RANKS | code) as usize] = ((code >> 2) + 1, (code & 3) + 1);
        code += 1;
    }
    runs
};

#[derive(Clone, Copy)]
struct Run {
    rank: u8,
    len: usize,
}

impl Run {
    /// The run at byte `at`, and where the next one starts.
    #[inline(always)]
    fn read(sketch: &[u8], at: usize) -> Option<(Self, usize)> {
        let code = *sketch.get(at)?;
        if (LONG_ZEROS..RANKS).contains(&code) {
            let len = usize::from(u16::from_be_bytes([code - LONG_ZEROS, *sketch.get(at + 1)?])) + 1;
            return Some((Self { rank: 0, len }, at + 2));
        }
        let (rank, len) = SHORT_RUNS[usize::from(code)];
        Some((Self { rank, len: len.into() }, at + 1))
    }

    fn write(self, codes: &mut SmallVec<[u8; 8]>) {
        match (self.rank, self.len) {
            (_, 0) => {}
            (0, len @ ..=MOST_SHORT_ZEROS) => codes.push(len as u8 - 1),
            (0, len) => codes.extend([LONG_ZEROS | ((len - 1) >> 8) as u8, (len - 1) as u8]),
            _ => codes.push(self.code_of_ranks()),
        }
    }

    fn code_of_ranks(self) -> u8 {
        RANKS | (self.rank - 1) << 2 | (self.len as u8 - 1)
    }
}

/// Visits the indexes and the rank of each run. The runs must cover the registers exactly.
#[inline]
pub(super) fn for_each_run(sketch: &[u8], mut visit: impl FnMut(Range<usize>, u8)) -> Outcome {
    let (mut at, mut first) = (HEADER_LEN, 0);
    while let Some((run, next)) = Run::read(sketch, at).filter(|(run, _)| first + run.len <= REGISTERS) {
        visit(first..first + run.len, run.rank);
        (at, first) = (next, first + run.len);
    }
    if (at, first) == (sketch.len(), REGISTERS) { Ok(()) } else { Err(CORRUPT) }
}

/// Makes a register at least `rank`, with the bytes that Redis would leave. Gives false if that takes a dense sketch.
pub(super) fn raise(sketch: &mut Cow<[u8]>, index: usize, rank: u8, longest: usize) -> Result<bool, Error> {
    if rank > HIGHEST_RANK {
        return Ok(false);
    }
    let bytes: &[u8] = sketch;
    let (mut previous, mut at, mut before) = pass_words(bytes, index);
    let (run, next) = loop {
        let Some((run, next)) = Run::read(bytes, at) else { return Err(CORRUPT) };
        if before < run.len {
            break (run, next);
        }
        (previous, at, before) = (at, next, before - run.len);
    };
    if run.rank >= rank {
        return Ok(true);
    }
    let mut codes = SmallVec::new();
    for part in [Run { len: before, ..run }, Run { rank, len: 1 }, Run { len: run.len - before - 1, ..run }] {
        part.write(&mut codes);
    }
    if codes.len() > next - at && sketch.len() + codes.len() - (next - at) > longest {
        return Ok(false);
    }
    sketch.to_mut().splice(at..next, codes);
    join_neighbours(sketch.to_mut(), previous);
    Ok(true)
}

/// Passes runs that end at or before a register, eight bytes at a time. Gives where the last of them starts, where it
/// ends, and how many registers lie between there and this one.
#[inline(always)]
fn pass_words(sketch: &[u8], mut before: usize) -> (usize, usize, usize) {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    const PAIRS: u64 = 0x0001_0001_0001_0001;
    let sum = |bytes: u64| ((bytes & (PAIRS * 0xff)) + (bytes >> 8 & (PAIRS * 0xff))).wrapping_mul(PAIRS) >> 48;
    // In these masks a byte is 1 if it is the first of a two-byte code, or the second.
    let (mut at, mut firsts, mut seconds) = (HEADER_LEN, 0, 0);
    for codes in sketch[HEADER_LEN..].as_chunks().0.iter().map(|codes| u64::from_le_bytes(*codes)) {
        let (has_rank, carried) = (codes >> 7 & ONES, firsts >> 56);
        // In a row of bytes that look like firsts, every other one is. An addition's carry marks the rows that start odd.
        let likely = codes >> 6 & ONES & !has_rank & !carried;
        let after_likely = likely << 8 | carried;
        let new_seconds = (PAIRS ^ (likely & !PAIRS & !after_likely).wrapping_add(likely * 0xff) << 8) & after_likely;
        let new_firsts = likely & !new_seconds;
        let lens = codes & (((ONES * 0x3f) ^ (has_rank * 0x3c)) | (new_seconds * 0xff));
        let (high, starts) = (lens & (new_firsts * 0xff), ONES ^ new_seconds);
        let Some(left) = before.checked_sub((sum(lens - high + starts) + (sum(high) << 8)) as usize) else { break };
        (at, before, firsts, seconds) = (at + 8, left, new_firsts, new_seconds);
    }
    if firsts >> 56 != 0 {
        (at, seconds) = (at - 1, seconds << 8);
        before += 1 + (usize::from(sketch[at] - LONG_ZEROS) << 8);
    }
    ((at - 1 - (seconds >> 56) as usize).max(HEADER_LEN), at, before)
}

/// Joins runs of one rank, looking five steps on from byte `at`.
fn join_neighbours(sketch: &mut Vec<u8>, mut at: usize) {
    for _ in 0..5 {
        let Some((run, next)) = Run::read(sketch, at) else { return };
        match Run::read(sketch, next) {
            Some((other, _)) if run.rank > 0 && other.rank == run.rank && run.len + other.len <= MOST_RANKS => {
                sketch[at] = Run { len: run.len + other.len, ..run }.code_of_ranks();
                sketch.remove(next);
            }
            _ => at = next,
        }
    }
}
