//! The parts of a Lua pattern that match one byte, with the classes of the C locale.

/// A bit for each byte.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct ByteClass([u64; 4]);

/// The letters that name classes. Their capitals name the complements.
const CLASS_LETTERS: &[u8; 10] = b"acdlpsuwxz";

const fn classes_of(byte: u8) -> [bool; 10] {
    [
        byte.is_ascii_alphabetic(),
        byte.is_ascii_control(),
        byte.is_ascii_digit(),
        byte.is_ascii_lowercase(),
        byte.is_ascii_punctuation(),
        matches!(byte, b' ' | b'\t'..=b'\r'),
        byte.is_ascii_uppercase(),
        byte.is_ascii_alphanumeric(),
        byte.is_ascii_hexdigit(),
        byte == 0,
    ]
}

static NAMED: [ByteClass; 10] = {
    let mut named = [ByteClass::NONE; 10];
    let mut index = 0;
    while index < 256 * named.len() {
        let (byte, class) = (index % 256, index / 256);
        named[class].0[byte / 64] |= (classes_of(byte as u8)[class] as u64) << (byte % 64);
        index += 1;
    }
    named
};

impl ByteClass {
    pub const NONE: Self = Self([0; 4]);
    pub const ALL: Self = Self([u64::MAX; 4]);

    pub fn of(byte: u8) -> Self {
        Self(std::array::from_fn(|word| u64::from(word == usize::from(byte / 64)) << (byte % 64)))
    }

    fn range(low: u8, high: u8) -> Self {
        let below = |end: usize, word: usize| !u64::MAX.unbounded_shl(end.saturating_sub(word * 64) as u32);
        Self(std::array::from_fn(|word| below(usize::from(high) + 1, word) & !below(low.into(), word)))
    }

    /// The class that starts a pattern, which is not empty, and the rest of the pattern.
    pub fn take(pattern: &[u8]) -> Result<(Self, &[u8]), &'static str> {
        match pattern {
            [b'.', rest @ ..] => Ok((Self::ALL, rest)),
            [b'%', escaped, rest @ ..] => Ok((Self::escaped(*escaped), rest)),
            [b'%'] | [] => Err("malformed pattern (ends with '%')"),
            [b'[', b'^', rest @ ..] => Self::take_set(rest).map(|(set, rest)| (set.complement(), rest)),
            [b'[', rest @ ..] => Self::take_set(rest),
            [byte, rest @ ..] => Ok((Self::of(*byte), rest)),
        }
    }

    fn escaped(letter: u8) -> Self {
        match CLASS_LETTERS.iter().position(|known| known.eq_ignore_ascii_case(&letter)) {
            Some(class) if letter.is_ascii_lowercase() => NAMED[class],
            Some(class) => NAMED[class].complement(),
            None => Self::of(letter),
        }
    }

    /// The first member may be a `]`.
    fn take_set(pattern: &[u8]) -> Result<(Self, &[u8]), &'static str> {
        let mut end = 0;
        while let Some(&byte) = pattern.get(end) {
            end += if byte == b'%' { 2 } else { 1 };
            if pattern.get(end) == Some(&b']') {
                return Ok((Self::of_members(&pattern[..end]), &pattern[end + 1..]));
            }
        }
        Err("malformed pattern (missing ']')")
    }

    fn of_members(mut members: &[u8]) -> Self {
        let mut set = Self::NONE;
        loop {
            let more;
            (more, members) = match members {
                [] => return set,
                [b'%', escaped, rest @ ..] => (Self::escaped(*escaped), rest),
                // After a range such as `+-%`, Lua pairs a last `%` with the closing bracket.
                [b'%'] => return set.union(Self::of(b']')),
                [low, b'-', high, rest @ ..] => (Self::range(*low, *high), rest),
                [member, rest @ ..] => (Self::of(*member), rest),
            };
            set = set.union(more);
        }
    }

    fn complement(self) -> Self {
        Self(self.0.map(|word| !word))
    }

    pub fn union(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).any(|(word, other)| word & other != 0)
    }

    /// Its one member, if it has just one.
    pub fn sole_byte(&self) -> Option<u8> {
        let word = self.0.iter().position(|&word| word != 0)?;
        Some((word * 64) as u8 + self.0[word].trailing_zeros() as u8).filter(|&byte| *self == Self::of(byte))
    }

    #[inline(always)]
    pub fn contains(&self, byte: u8) -> bool {
        self.0[usize::from(byte / 64)] >> (byte % 64) & 1 != 0
    }
}
