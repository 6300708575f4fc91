//! From a key to the segment that holds it.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use foldhash::fast::RandomState;

use crate::store::Record;

/// Out of 256 keys, those that go to the segments with each of the 16 last hexadecimal digits.
///
/// With equal shares all segments would grow together, leaving the allocator full of holes of the size that they
/// had. With these, each size is in use at all times, and the memory per key stays near its mean.
pub const SHARES: [usize; 16] = [11, 12, 12, 13, 13, 14, 15, 15, 16, 17, 18, 18, 19, 20, 21, 22];
static LAST_DIGITS: [u8; 256] = {
    let (mut digits, mut digit, mut end, mut byte) = ([0; _], 0, SHARES[0], 0);
    while byte < digits.len() {
        if byte == end {
            digit += 1;
            end += SHARES[digit];
        }
        digits[byte] = digit as u8;
        byte += 1;
    }
    digits
};

pub const SKEWED_BITS: u32 = SHARES.len().ilog2();
/// Where the segment bits lie in a hash.
pub const SEGMENT_SHIFT: u32 = 24;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

#[inline(always)]
pub fn hash_key(key: &[u8]) -> u64 {
    let mut hasher = HASHER.build_hasher();
    hasher.write(key);
    hasher.finish()
}

pub fn rehash(record: &Record) -> u64 {
    hash_key(record.key())
}

/// The bits that choose a segment, from the lowest up. All but those that [`SHARES`] skews are the hash's own.
#[inline]
pub fn segment_bits(hash: u64) -> u32 {
    (hash >> SEGMENT_SHIFT) as u32 & !15 | u32::from(LAST_DIGITS[usize::from((hash >> 16) as u8)])
}
