//! Values that Rust holds on to, and can push without a lookup.

use super::stack::api;
use super::value::Value;
use super::{REGISTRY, Stack};

/// Keeps a value alive until [`Stack::unpin`]. It means nothing to any other Lua state.
pub struct Pinned {
    value: Value,
    reference: i32,
}

/// Strings that every state keeps at hand.
#[derive(Clone, Copy)]
pub enum Word {
    Ok,
    Err,
    Double,
    BigNumber,
    Verbatim,
    Map,
    Set,
    Keys,
    Argv,
    Stopped,
}

pub(super) const WORDS: [&str; 10] =
    ["ok", "err", "double", "big_number", "verbatim_string", "map", "set", "KEYS", "ARGV", "the script was stopped"];

impl Stack<'_> {
    /// Pops a value.
    pub fn pin(self) -> Pinned {
        assert!(self.top() > 0);
        Pinned { value: self.value(-1), reference: api!(self, luaL_ref, REGISTRY) }
    }

    pub fn unpin(self, pinned: Pinned) {
        api!(self, luaL_unref, REGISTRY, pinned.reference);
    }

    #[inline]
    pub fn push_pinned(self, pinned: &Pinned) {
        self.push_value(pinned.value);
    }

    #[inline]
    pub fn push_word(self, word: Word) {
        self.push_value(self.context.words[word as usize].get());
    }

    pub(super) fn pin_words(self) {
        for (word, slot) in WORDS.iter().zip(&self.context.words) {
            self.push_bytes(word.as_bytes());
            slot.set(self.pin().value);
        }
    }
}
