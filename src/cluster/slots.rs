//! Redis Cluster's key slots.
//!
//! Every call needs one, and keys are short: a general CRC library spends more on getting started than this does in all.

use crate::text::first_word;

pub const SLOTS: u16 = 16384;

/// The CRC-16/XMODEM of a byte that is followed by 7, 6, … 0 zeros.
static CRC_TABLES: [[u16; 256]; 8] = {
    let (mut tables, mut byte) = ([[0; _]; _], 0);
    while byte < 256 {
        let (mut crc, mut bit) = ((byte as u16) << 8, 0);
        while bit < 64 {
            crc = crc << 1 ^ if crc & 0x8000 != 0 { 0x1021 } else { 0 };
            tables[7 - bit / 8][byte] = crc;
            bit += 1;
        }
        byte += 1;
    }
    tables
};

#[inline(always)]
fn crc_of_word(word: u64) -> u16 {
    CRC_TABLES.iter().zip(word.to_le_bytes()).fold(0, |crc, (table, byte)| crc ^ table[usize::from(byte)])
}

#[inline(always)]
fn crc(text: &[u8]) -> u16 {
    // Zeros in front change nothing, so the odd bytes are taken first, as a whole word.
    let (odd, words) = text.as_rchunks::<8>();
    let head = if odd.is_empty() { 0 } else { crc_of_word(first_word(text) << (64 - 8 * odd.len())) };
    words.iter().fold(head, |crc, word| crc_of_word(u64::from_le_bytes(*word) ^ u64::from(crc.swap_bytes())))
}

/// Which byte of a word is the first with this value, or 8.
#[inline(always)]
fn position_in(word: u64, byte: u8) -> usize {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let differences = word ^ (EACH * u64::from(byte));
    (differences.wrapping_sub(EACH) & !differences & (0x80 * EACH)).trailing_zeros() as usize / 8
}

/// Where a byte other than zero first is.
#[inline(always)]
fn position(byte: u8, text: &[u8]) -> Option<usize> {
    let mut start = 0;
    while start < text.len() {
        if start > 32 {
            return Some(start + memchr::memchr(byte, &text[start..])?);
        }
        match position_in(first_word(&text[start..]), byte) {
            8 => start += 8,
            found => return Some(start + found),
        }
    }
    None
}

/// The part of a key that decides its slot: what stands in its first braces, if anything does, or else all of it.
#[inline(always)]
pub fn hash_tag(key: &[u8]) -> &[u8] {
    let Some(open) = position(b'{', key) else { return key };
    match position(b'}', &key[open + 1..]) {
        Some(len @ 1..) => &key[open + 1..][..len],
        _ => key,
    }
}

#[inline]
pub fn key_slot(key: &[u8]) -> u16 {
    // The two commonest kinds stay in registers: a short tag at the front, and a short key without one.
    if let (Some(first), Some(last)) = (key.first_chunk(), key.last_chunk()) {
        let (first, last) = (u64::from_le_bytes(*first), u64::from_le_bytes(*last));
        if key[0] == b'{' {
            let inside = first >> 8 | u64::from(*key.get(8).unwrap_or(&0)) << 56;
            if let len @ 1..8 = position_in(inside, b'}') {
                return crc_of_word(inside << (64 - 8 * len)) % SLOTS;
            }
        } else if key.len() <= 16 && position_in(first, b'{') == 8 && position_in(last, b'{') == 8 {
            let head = crc_of_word(first.unbounded_shl(128 - 8 * key.len() as u32));
            return crc_of_word(last ^ u64::from(head.swap_bytes())) % SLOTS;
        }
    }
    any_slot(key)
}

#[inline(never)]
fn any_slot(key: &[u8]) -> u16 {
    crc(hash_tag(key)) % SLOTS
}

/// The slot of every key that matches a glob pattern, if they all have the same.
pub fn pattern_slot(pattern: &[u8]) -> Option<u16> {
    let literal = &pattern[..pattern.iter().position(|byte| b"*?[\\".contains(byte)).unwrap_or(pattern.len())];
    (literal.len() == pattern.len() || hash_tag(literal) != literal).then(|| key_slot(literal))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_definition() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let len = random.usize(..60);
            let key: Vec<_> = (0..len).map(|_| *b"{}z|\0".get(random.usize(..20)).unwrap_or(&random.u8(..))).collect();
            let key = if random.u8(..4) == 0 { [b"{", &key[..]].concat() } else { key };
            let inside = key.iter().position(|byte| *byte == b'{').map(|open| &key[open + 1..]);
            let tag = inside.and_then(|rest| Some(&rest[..rest.iter().position(|byte| *byte == b'}')?]));
            let tag = tag.filter(|tag| !tag.is_empty()).unwrap_or(&key);
            let expected = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc16Xmodem, tag) as u16 % SLOTS;
            assert_eq!(key_slot(&key), expected, "{}", key.escape_ascii());
        }
    }

    #[test]
    fn a_pattern_has_a_slot_only_if_its_tag_is_certain() {
        for (pattern, key) in [("{a}*", "a"), ("x{a}?", "a"), ("plain", "plain"), ("{}a", "{}a")] {
            assert_eq!(pattern_slot(pattern.as_bytes()), Some(key_slot(key.as_bytes())), "{pattern}");
        }
        for pattern in ["*", "*{a}", "{a*}", "{}*", "{a", "\\{a}"].map(|pattern| format!("{pattern}*")) {
            assert_eq!(pattern_slot(pattern.as_bytes()), None, "{pattern}");
        }
    }
}
