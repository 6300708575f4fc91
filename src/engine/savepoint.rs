//! Undoing part of a transaction: its writes, its effects and its messages.

use super::{Access, Transaction};
use crate::commands::EffectsMark;
use crate::store;

/// The point that [`Transaction::roll_back`] returns to.
#[must_use]
pub struct Savepoint {
    writes: Option<(store::Savepoint, EffectsMark)>,
    messages: usize,
}

impl Transaction<'_> {
    /// Starts recording undo. Savepoints do not nest.
    #[inline(always)]
    pub fn savepoint(&mut self) -> Savepoint {
        let writes = match &mut self.access {
            Access::Exclusive(state) => Some((state.store.savepoint(), state.effects.mark())),
            _ => None,
        };
        Savepoint { writes, messages: self.worker.messages.len() }
    }

    /// The memory held for undo, effects and messages since the savepoint.
    #[inline]
    pub fn held_bytes(&self, savepoint: &Savepoint) -> usize {
        let messages = self.worker.messages.last().map_or(0, |message| message.held_so_far);
        match (&self.access, &savepoint.writes) {
            (Access::Exclusive(state), Some((_, mark))) => {
                messages + state.store.held_bytes() + state.effects.bytes_since(mark)
            }
            _ => messages,
        }
    }

    #[inline(always)]
    pub fn keep(&mut self, savepoint: Savepoint) {
        if let (Access::Exclusive(state), Some((savepoint, _))) = (&mut self.access, savepoint.writes) {
            state.store.keep(savepoint);
        }
    }

    /// Leaves no trace of anything done since the savepoint.
    pub fn roll_back(&mut self, savepoint: Savepoint) {
        self.worker.messages.truncate(savepoint.messages);
        if let (Access::Exclusive(state), Some((savepoint, mark))) = (&mut self.access, savepoint.writes) {
            state.store.roll_back(savepoint);
            state.effects.roll_back(mark);
        }
    }
}
