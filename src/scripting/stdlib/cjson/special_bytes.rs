//! Finds the end of a string's plain stretch, eight bytes at a time.

use crate::text::first_word;

const ONES: u64 = u64::from_le_bytes([1; 8]);

/// The length of the stretch before the first byte that is less than `below` or one of `others`.
#[inline(always)]
pub(super) fn plain_length<const N: usize>(bytes: &[u8], below: u8, others: [u8; N]) -> usize {
    // A subtraction sets the top bit of each byte that is too small, and can disturb only the bytes after that one.
    let less_than = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound)) & !word & (ONES << 7);
    let first_in = |word: u64| {
        let equal_to = |byte: u8| less_than(word ^ (ONES * u64::from(byte)), 1);
        let found = others.into_iter().fold(less_than(word, below), |found, byte| found | equal_to(byte));
        (found != 0).then(|| found.trailing_zeros() as usize / 8)
    };
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, &word) in words.iter().enumerate() {
        if let Some(offset) = first_in(u64::from_le_bytes(word)) {
            return index * 8 + offset;
        }
    }
    // The zeros that pad the last word count as special, so the search ends at the end.
    words.len() * 8 + first_in(first_word(rest)).unwrap_or(rest.len())
}
