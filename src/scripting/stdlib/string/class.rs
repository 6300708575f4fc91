//! The parts of a Lua pattern that match one byte, with the classes of the C locale.

use crate::scripting::luajit::{LuaError, LuaResult};

/// The letters that name classes. Each has the bit of its position in [`CLASSES_OF_BYTE`].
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

/// For each byte, the bits of the classes that it is in, and then the bit of the class that it names after `%`.
/// The upper halves are for the capital letters, which name the complements.
static CLASSES_OF_BYTE: [(u32, u32); 256] = {
    let mut table = [(0, 0); 256];
    let mut index = 0;
    while index < 256 * CLASS_LETTERS.len() {
        let (byte, class) = (index % 256, index / 256);
        table[byte].0 |= 1 << if classes_of(byte as u8)[class] { class } else { class + 16 };
        table[CLASS_LETTERS[class] as usize].1 = 1 << class;
        table[CLASS_LETTERS[class].to_ascii_uppercase() as usize].1 = 1 << (class + 16);
        index += 1;
    }
    table
};

#[derive(Clone, Copy)]
pub(super) enum Class<'a> {
    Any,
    Byte(u8),
    AllBut(u8),
    Named {
        bit: u32,
    },
    /// What stands between the brackets.
    Set(&'a [u8]),
}

impl<'a> Class<'a> {
    /// The class that starts a pattern, which is not empty, and the rest of the pattern.
    #[inline(always)]
    pub fn take(pattern: &'a [u8]) -> LuaResult<(Self, &'a [u8])> {
        match pattern {
            [b'.', rest @ ..] => Ok((Self::Any, rest)),
            [b'%', escaped, rest @ ..] => Ok((Self::escaped(*escaped), rest)),
            [b'%'] | [] => Err(LuaError::message("malformed pattern (ends with '%')")),
            [b'[', b'^', byte, b']', rest @ ..] if *byte != b'%' => Ok((Self::AllBut(*byte), rest)),
            [b'[', rest @ ..] => Self::take_set(rest),
            [byte, rest @ ..] => Ok((Self::Byte(*byte), rest)),
        }
    }

    #[inline]
    fn escaped(letter: u8) -> Self {
        match CLASSES_OF_BYTE[usize::from(letter)].1 {
            0 => Self::Byte(letter),
            bit => Self::Named { bit },
        }
    }

    /// The first member may be a `]`.
    #[inline]
    fn take_set(pattern: &'a [u8]) -> LuaResult<(Self, &'a [u8])> {
        let mut end = usize::from(pattern.first() == Some(&b'^'));
        while let Some(&byte) = pattern.get(end) {
            end += if byte == b'%' { 2 } else { 1 };
            if pattern.get(end) == Some(&b']') {
                return Ok((Self::Set(&pattern[..end]), &pattern[end + 1..]));
            }
        }
        Err(LuaError::message("malformed pattern (missing ']')"))
    }

    #[inline(always)]
    pub fn contains(self, byte: u8) -> bool {
        match self {
            Self::Any => true,
            Self::Byte(wanted) => byte == wanted,
            Self::AllBut(unwanted) => byte != unwanted,
            Self::Named { bit } => is_in_class(bit, byte),
            Self::Set([b'^', members @ ..]) => !is_in_set(members, byte),
            Self::Set(members) => is_in_set(members, byte),
        }
    }
}

#[inline]
fn is_in_class(bit: u32, byte: u8) -> bool {
    CLASSES_OF_BYTE[usize::from(byte)].0 & bit != 0
}

#[inline]
fn is_in_set(mut members: &[u8], byte: u8) -> bool {
    loop {
        let found;
        (found, members) = match members {
            [] => return false,
            [b'%', escaped, rest @ ..] => match Class::escaped(*escaped) {
                Class::Named { bit } => (is_in_class(bit, byte), rest),
                _ => (*escaped == byte, rest),
            },
            // After a range such as `+-%`, Lua pairs a last `%` with the closing bracket.
            [b'%'] => return byte == b']',
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [member, rest @ ..] => (*member == byte, rest),
        };
        if found {
            return true;
        }
    }
}
