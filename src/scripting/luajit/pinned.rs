//! Values that Rust holds on to, and can push without a lookup.

use super::mirror::Value;
use super::stack::api;
use super::{REGISTRY, Stack};

/// Keeps a value alive until [`Stack::unpin`]. No other Lua state takes it.
pub struct Pinned {
    value: Value,
    reference: i32,
    state_id: u64,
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
        self.context.held.assert_not_reading();
        assert!(self.top() > 0);
        Pinned { value: self.value(-1), reference: api!(self, luaL_ref, REGISTRY), state_id: self.context.id }
    }

    pub fn unpin(self, pinned: Pinned) {
        self.context.held.assert_not_reading();
        assert!(pinned.state_id == self.context.id);
        api!(self, luaL_unref, REGISTRY, pinned.reference);
    }

    #[inline]
    pub fn push_pinned(self, pinned: &Pinned) {
        assert!(pinned.state_id == self.context.id);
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
