//! What persistence needs to know of the latest turn, kept where it can be read without the keyspace lock.
//!
//! An edition is a change that is saved at once even with no log: to the libraries, or a wipe by `FLUSHALL`.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::State;
use crate::scripting::Libraries;

#[derive(Default)]
pub struct Editions {
    /// The libraries, and the replication offset of the turn that made them. `latest` moves on under this lock.
    libraries: Mutex<(Libraries, u64)>,
    latest: AtomicU64,
    wipes: AtomicU64,
    changes: AtomicU64,
}

impl Editions {
    /// `offset` covers the turn's effects.
    #[inline]
    pub(super) fn collect(&self, state: &mut State, offset: u64) {
        self.changes.store(state.store.change_count(), Ordering::Relaxed);
        let config = &state.config;
        let wipes = std::mem::take(&mut state.effects.has_wiped) && !config.appendonly && !config.save.is_empty();
        if wipes || !state.catalogue.libraries.is(&state.collected_libraries) {
            state.collected_libraries = state.catalogue.libraries.clone();
            let mut libraries = self.libraries.lock();
            *libraries = (state.collected_libraries.clone(), offset);
            self.wipes.fetch_add(wipes.into(), Ordering::Relaxed);
            self.latest.fetch_add(1, Ordering::Release);
        }
    }

    #[inline]
    pub fn latest(&self) -> u64 {
        self.latest.load(Ordering::Acquire)
    }

    /// The latest libraries, their edition, and an offset at which they held.
    pub fn libraries(&self) -> (Libraries, u64, u64) {
        let libraries = self.libraries.lock();
        (libraries.0.clone(), self.latest(), libraries.1)
    }

    /// Counts the wipes that only a snapshot can make last.
    pub fn wipes(&self) -> u64 {
        self.wipes.load(Ordering::Relaxed)
    }

    /// The store's change count.
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Relaxed)
    }
}
