//! Short byte strings, for which a call to the C library costs more than the work.

pub use moonwake_resp::copy_bytes;

/// Some editors start a file with one.
pub fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// `a == b`. The two ends overlap, so that only the length is branched on.
#[inline(always)]
pub fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        let last = a.len() - N;
        (a[..N] == b[..N]) & (a[last..last + N] == b[last..last + N])
    }
    match a.len() {
        len if len != b.len() => false,
        len @ 1..4 => (a[0], a[len / 2], a[len - 1]) == (b[0], b[len / 2], b[len - 1]),
        4..8 => same_ends::<4>(a, b),
        8..=16 => same_ends::<8>(a, b),
        17..=32 => same_ends::<16>(a, b),
        _ => a == b,
    }
}

/// The first eight bytes, padded with zeros, with the first one lowest.
#[inline(always)]
pub fn first_word(text: &[u8]) -> u64 {
    let len = text.len();
    if let Some(word) = text.first_chunk() {
        u64::from_le_bytes(*word)
    } else if let (Some(first), Some(last)) = (text.first_chunk(), text.last_chunk()) {
        u64::from(u32::from_le_bytes(*first)) | u64::from(u32::from_le_bytes(*last)) << (8 * (len - 4))
    } else if len > 0 {
        [0, len / 2, len - 1].into_iter().fold(0, |word, at| word | u64::from(text[at]) << (8 * at))
    } else {
        0
    }
}

/// The same bytes, as a number that sorts as they do.
#[inline]
pub fn leading_bytes(text: &[u8]) -> u64 {
    first_word(text).swap_bytes()
}

/// Raises eight ASCII letters at once.
#[inline(always)]
pub fn upper_case(word: u64) -> u64 {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let low_bits = word & (0x7f * EACH);
    let (from_a, past_z) = (low_bits + (0x80 - b'a' as u64) * EACH, low_bits + (0x7f - b'z' as u64) * EACH);
    word ^ (from_a & !past_z & !word & (0x80 * EACH)) >> 2
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_is_copied_whole() {
        for from in (0..40).map(|len| Vec::from_iter(1..=len)) {
            let mut to = vec![0; from.len()];
            super::copy_bytes(&mut to, &from);
            assert_eq!(to, from);
            to.resize(8, 0);
            assert_eq!(super::first_word(&from).to_le_bytes(), *to);
        }
    }

    #[test]
    fn only_letters_change_case() {
        for bytes in (0..=u8::MAX).map(|byte| [b'q', byte, 0xff, byte, 0, b'Z', b'{', byte]) {
            assert_eq!(super::upper_case(u64::from_le_bytes(bytes)).to_le_bytes(), *bytes.to_ascii_uppercase());
        }
    }

    #[test]
    fn a_difference_anywhere_is_found() {
        let text = [7; 40];
        for len in 0..text.len() {
            assert!(super::same_bytes(&text[..len], &text[1..=len]) && !super::same_bytes(&text[..len], &text[..=len]));
            for at in 0..len {
                let mut other = text;
                other[at] = 8;
                assert!(!super::same_bytes(&text[..len], &other[..len]), "{at} of {len}");
            }
        }
    }
}
