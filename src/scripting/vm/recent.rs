//! The functions that a Lua state has run lately, by the names that they were called by.
//!
//! Going from a name through the catalogue to the compiled function follows a dozen pointers. This follows none.

use super::Prepared;
use crate::scripting::Libraries;
use crate::text::first_word;

const PLACES: usize = 64;

pub(super) struct RecentFunctions([Option<(RecentName, Prepared)>; PLACES]);

/// A name of up to 24 bytes in one catalogue.
#[derive(Clone, Copy)]
pub(super) struct RecentName {
    words: [u64; 3],
    len: usize,
    catalogue: u64,
}

impl RecentName {
    #[inline(always)]
    pub fn of(libraries: &Libraries, name: &[u8]) -> Option<Self> {
        let words = match name.len() {
            ..=8 => [first_word(name), 0, 0],
            9..=24 => {
                [first_word(name), first_word(&name[(name.len() - 8) / 2..]), first_word(&name[name.len() - 8..])]
            }
            _ => return None,
        };
        Some(Self { words, len: name.len(), catalogue: libraries.id() })
    }

    #[inline(always)]
    fn place(self) -> usize {
        let [a, b, c] = self.words;
        ((a ^ b.rotate_left(21) ^ c.rotate_left(42)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - PLACES.ilog2()))
            as usize
    }

    /// Word by word, as the words are in registers.
    #[inline(always)]
    fn is(self, other: &Self) -> bool {
        let words = (0..3).fold(0, |differing, at| differing | self.words[at] ^ other.words[at]);
        words == 0 && (self.len, self.catalogue) == (other.len, other.catalogue)
    }
}

impl RecentFunctions {
    pub const NONE: Self = Self([None; PLACES]);

    #[inline(always)]
    pub fn get(&self, name: RecentName) -> Option<Prepared> {
        self.0[name.place()].as_ref().filter(|(known, _)| name.is(known)).map(|(_, function)| *function)
    }

    pub fn insert(&mut self, name: RecentName, function: Prepared) {
        self.0[name.place()] = Some((name, function));
    }
}
