//! The sparse encoding: runs of equal registers. Lengths and ranks are stored less one.
//!
//! `00llllll` is a run of zeros, `01llllll llllllll` a longer one, and `1rrrrrll` a run of one rank.

use std::borrow::Cow;
use std::ops::Range;

use smallvec::SmallVec;

use super::CORRUPT;
use super::estimate::REGISTERS;
use super::sketch::HEADER_LEN;
use crate::commands::vectors;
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
struct RankRun {
    rank: u8,
    len: usize,
}

impl RankRun {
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
    while let Some((run, next)) = RankRun::read(sketch, at).filter(|(run, _)| first + run.len <= REGISTERS) {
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
    let (mut previous, mut at, mut before) = pass_blocks(bytes, index);
    let (run, next) = loop {
        let Some((run, next)) = RankRun::read(bytes, at) else { return Err(CORRUPT) };
        if before < run.len {
            break (run, next);
        }
        (previous, at, before) = (at, next, before - run.len);
    };
    if run.rank >= rank {
        return Ok(true);
    }
    let mut codes = SmallVec::new();
    for part in [RankRun { len: before, ..run }, RankRun { rank, len: 1 }, RankRun { len: run.len - before - 1, ..run }]
    {
        part.write(&mut codes);
    }
    if codes.len() > next - at && sketch.len() + codes.len() - (next - at) > longest {
        return Ok(false);
    }
    match sketch {
        Cow::Owned(bytes) => drop(bytes.splice(at..next, codes)),
        Cow::Borrowed(old) => {
            // With room for a few more items.
            let mut bytes = Vec::with_capacity(old.len() + 32);
            [&old[..at], &codes, &old[next..]].iter().for_each(|part| bytes.extend_from_slice(part));
            *sketch = bytes.into();
        }
    }
    join_neighbours(sketch.to_mut(), previous);
    Ok(true)
}

/// Passes runs that end at or before a register, many bytes at a time. Gives where the last of them starts, where it
/// ends, and how many registers lie between there and this one.
#[inline(always)]
fn pass_blocks(sketch: &[u8], mut before: usize) -> (usize, usize, usize) {
    let mut at = HEADER_LEN;
    if !looks_long(sketch[at - 1]) {
        vectors::widest(
            #[inline(always)]
            || {
                pass::<64>(sketch, &mut at, &mut before);
                pass::<16>(sketch, &mut at, &mut before);
            },
        );
    }
    let is_second = |at: usize| at > HEADER_LEN && looks_long(sketch[at - 1]) && !looks_long(sketch[at - 2]);
    if is_second(at) {
        at -= 1;
        before += 1 + (usize::from(sketch[at] - LONG_ZEROS) << 8);
    }
    ((at - 1 - usize::from(is_second(at - 1))).max(HEADER_LEN), at, before)
}

#[inline(always)]
fn looks_long(byte: u8) -> bool {
    byte & 0xc0 == LONG_ZEROS
}

/// A byte is the second of a code if the one before looks like the first, and the one before that does not. That
/// holds until three in a row look so, which takes two runs of zeros side by side.
#[inline(always)]
fn pass<const BLOCK: usize>(sketch: &[u8], at: &mut usize, before: &mut usize) {
    while let Some(bytes) = sketch.get(*at - 2..*at + BLOCK) {
        let (mut lows, mut highs, mut is_unclear) = ([0u8; BLOCK], [0u8; BLOCK], false);
        for index in 0..BLOCK {
            let (code, [two_back, one_back, this]) =
                (bytes[index + 2], [0, 1, 2].map(|step| looks_long(bytes[index + step])));
            let (is_second, len) = (one_back & !two_back, code & if code >= RANKS { 3 } else { 0x3f });
            let is_first = this & !is_second;
            lows[index] = if is_second { code } else { 1 + if is_first { 0 } else { len } };
            highs[index] = if is_first { len } else { 0 };
            is_unclear |= two_back & one_back & this;
        }
        let [low, high] = [lows, highs].map(|lens| usize::from(lens.iter().map(|len| u16::from(*len)).sum::<u16>()));
        let Some(left) = before.checked_sub(low + (high << 8)).filter(|_| !is_unclear) else { return };
        (*at, *before) = (*at + BLOCK, left);
    }
}

/// Joins runs of one rank, looking five steps on from byte `at`.
fn join_neighbours(sketch: &mut Vec<u8>, mut at: usize) {
    for _ in 0..5 {
        let Some((run, next)) = RankRun::read(sketch, at) else { return };
        match RankRun::read(sketch, next) {
            Some((other, _)) if run.rank > 0 && other.rank == run.rank && run.len + other.len <= MOST_RANKS => {
                sketch[at] = RankRun { len: run.len + other.len, ..run }.code_of_ranks();
                sketch.remove(next);
            }
            _ => at = next,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Redis never puts two runs of zeros side by side, but a client may.
    #[test]
    fn blocks_are_passed_as_single_runs_would_be() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..2000 {
            let (mut sketch, mut runs, mut first) = (vec![random.u8(..); HEADER_LEN], Vec::new(), 0);
            while first < REGISTERS {
                let is_zeros = if round % 2 == 0 { runs.len() % 2 == 0 } else { random.bool() };
                let run = RankRun {
                    rank: if is_zeros { 0 } else { 3 },
                    len: random.usize(1..if is_zeros { 400 } else { 5 }),
                };
                let mut codes = SmallVec::new();
                run.write(&mut codes);
                runs.push((sketch.len(), first));
                sketch.extend(codes);
                first += run.len;
            }
            let index = random.usize(..REGISTERS);
            let (previous, at, before) = pass_blocks(&sketch, index);
            let passed = runs.iter().position(|run| *run == (at, index - before)).unwrap();
            assert_eq!(previous, runs[passed.saturating_sub(1)].0);
        }
    }
}
