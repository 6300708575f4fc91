//! Text in an alphabet of sixteen letters, two to a byte. Eight letters are handled at once.

use crate::text::first_word;

const EACH: u64 = u64::from_le_bytes([1; 8]);

#[derive(Clone, Copy)]
pub enum Alphabet {
    /// `0123456789:;<-./`, for decimals, times, addresses and padded numbers.
    Digits,
    /// In lower case.
    Hex,
}

impl Alphabet {
    #[inline(always)]
    fn letters(self, values: u64) -> u64 {
        match self {
            Self::Digits => values | ((values + 3 * EACH) & (0x10 * EACH)) ^ (0x30 * EACH),
            Self::Hex => values + 0x30 * EACH + ((values + 6 * EACH) >> 4 & EACH) * 39,
        }
    }

    /// Packs up to eight letters into four bytes, unless one is not in the alphabet.
    #[inline(always)]
    pub fn pack(self, text: &[u8]) -> Option<u64> {
        let letters = first_word(text);
        let values = match self {
            Self::Digits => letters & (0xf * EACH),
            Self::Hex => ((letters & (0xf * EACH)) + (letters >> 6 & EACH) * 9) & (0xf * EACH),
        };
        if (self.letters(values) ^ letters) << (64 - 8 * text.len()) != 0 {
            return None;
        }
        let pairs = (values | values >> 4) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs | pairs >> 8) & 0x0000_ffff_0000_ffff;
        Some((fours | fours >> 16) & 0xffff_ffff)
    }

    /// The eight letters of the first four bytes.
    #[inline(always)]
    pub fn unpack(self, bytes: &[u8]) -> [u8; 8] {
        let packed = first_word(bytes) & 0xffff_ffff;
        let fours = (packed | packed << 16) & 0x0000_ffff_0000_ffff;
        let pairs = (fours | fours << 8) & 0x00ff_00ff_00ff_00ff;
        self.letters((pairs | pairs << 4) & (0xf * EACH)).to_le_bytes()
    }
}
