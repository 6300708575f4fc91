//! Undoing part of a transaction: its writes, its effects and its messages.

use super::Transaction;
use super::transaction::Access;
use crate::effects::EffectsMark;
use crate::store;

#[must_use]
pub struct Savepoint {
    /// A reader has none to undo.
    writes: Option<(store::StoreSavepoint, EffectsMark)>,
    messages: usize,
}

/// The bytes that a transaction has caused since a savepoint.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// Stored in keys, whether or not they are still there.
    pub values: usize,
    /// Effects, events and messages, which wait for the commit.
    pub notices: usize,
}

impl Savepoint {
    /// Starts recording undo. At most two savepoints are open at once.
    #[inline(always)]
    pub fn set(tx: &mut Transaction) -> Self {
        let writes = match &mut tx.access {
            Access::Exclusive(state) => Some((state.store.savepoint(), state.effects.mark())),
            _ => None,
        };
        Self { writes, messages: tx.worker.messages.len() }
    }

    #[inline]
    pub fn usage(&self, tx: &Transaction) -> Usage {
        let messages = tx.worker.messages.held_bytes();
        match (&tx.access, &self.writes) {
            (Access::Exclusive(state), Some((_, mark))) => Usage {
                values: state.store.created_bytes(),
                notices: messages + state.store.event_bytes() + state.effects.bytes_since(mark),
            },
            _ => Usage { values: 0, notices: messages },
        }
    }

    #[inline(always)]
    pub fn keep(self, tx: &mut Transaction) {
        if let (Access::Exclusive(state), Some((savepoint, _))) = (&mut tx.access, self.writes) {
            state.store.keep(savepoint);
        }
    }

    /// Leaves no trace of anything done since.
    pub fn roll_back(self, tx: &mut Transaction) {
        tx.worker.messages.truncate(self.messages);
        if let (Access::Exclusive(state), Some((savepoint, mark))) = (&mut tx.access, self.writes) {
            state.store.roll_back(savepoint);
            state.effects.roll_back(mark);
        }
    }
}
