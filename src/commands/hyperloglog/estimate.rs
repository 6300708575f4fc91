//! From items to registers, and from registers to a count. Both must match Redis to the bit.

use crate::commands::vectors;

const INDEX_BITS: usize = 14;
const RANK_BITS: usize = 64 - INDEX_BITS;
pub(super) const REGISTERS: usize = 1 << INDEX_BITS;

pub(super) type Registers = [u8; REGISTERS];
/// How many registers have each rank.
type Histogram = [usize; 64];

/// An item's register, and its rank: one more than the zeros that its hash has above the index.
#[inline]
pub(super) fn place(item: &[u8]) -> (usize, u8) {
    let hash = murmur_64a(item, 0xadc8_3b19);
    (hash as usize % REGISTERS, (hash >> INDEX_BITS | 1 << RANK_BITS).trailing_zeros() as u8 + 1)
}

#[inline]
fn murmur_64a(bytes: &[u8], seed: u64) -> u64 {
    let times = |value: u64| value.wrapping_mul(0xc6a4_a793_5bd1_e995);
    let folded = |value: u64| value ^ value >> 47;
    let (words, rest) = bytes.as_chunks::<8>();
    let mut hash = words.iter().fold(seed ^ times(bytes.len() as u64), |hash, word| {
        times(hash ^ times(folded(times(u64::from_le_bytes(*word)))))
    });
    if !rest.is_empty() {
        hash = times(hash ^ rest.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte)));
    }
    folded(times(folded(hash)))
}

pub(super) fn from_registers(registers: &Registers) -> u64 {
    let mut histogram = [0; _];
    // Only about twenty ranks occur, and a vector pass for each beats one pass of scattered additions.
    vectors::widest(
        #[inline(always)]
        || {
            let lowest = registers.iter().fold(u8::MAX, |lowest, rank| lowest.min(*rank));
            let highest = registers.iter().fold(0, |highest, rank| highest.max(*rank));
            for rank in lowest..=highest {
                histogram[usize::from(rank)] = occurrences(registers, rank);
            }
        },
    );
    from_histogram(&histogram)
}

#[inline(always)]
fn occurrences(registers: &Registers, wanted: u8) -> usize {
    const LANES: usize = 128;
    const { assert!(REGISTERS / LANES <= u8::MAX as usize) };
    let mut counts = [0u8; LANES];
    for row in registers.as_chunks::<LANES>().0 {
        for (count, rank) in counts.iter_mut().zip(row) {
            *count += u8::from(*rank == wanted);
        }
    }
    counts.iter().map(|count| u16::from(*count)).sum::<u16>().into()
}

/// The estimator of Otmar Ertl, "New cardinality estimation algorithms for HyperLogLog sketches", 2017.
pub(super) fn from_histogram(histogram: &Histogram) -> u64 {
    const ALPHA: f64 = 0.5 / std::f64::consts::LN_2;
    let registers = REGISTERS as f64;
    let saturated = registers * tau((registers - histogram[RANK_BITS + 1] as f64) / registers);
    let ranked = histogram[1..=RANK_BITS].iter().rfold(saturated, |sum, count| (sum + *count as f64) * 0.5);
    let sum = ranked + registers * sigma(histogram[0] as f64 / registers);
    // Signed, so that no count has the bit that marks a stored one as stale.
    (ALPHA * registers * registers / sum).round() as i64 as u64
}

fn sigma(mut share: f64) -> f64 {
    if share == 1.0 {
        return f64::INFINITY;
    }
    let (mut sum, mut weight) = (share, 1.0);
    loop {
        share *= share;
        let next = sum + share * weight;
        if next == sum {
            return sum;
        }
        (sum, weight) = (next, weight * 2.0);
    }
}

fn tau(mut share: f64) -> f64 {
    if share == 0.0 || share == 1.0 {
        return 0.0;
    }
    let (mut sum, mut weight) = (1.0 - share, 0.5);
    loop {
        share = share.sqrt();
        let next = sum - (1.0 - share).powi(2) * weight;
        if next == sum {
            return sum / 3.0;
        }
        (sum, weight) = (next, weight * 0.5);
    }
}
