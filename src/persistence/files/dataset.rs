//! An engine's data, as loading and saving see it.

use moonwake_replica::Batch;

use crate::engine::{Engine, ExclusiveTurn, ReplayError, Session, State, replay};
use crate::protocol::Error;
use crate::rdb::Image;
use crate::scripting::{Libraries, Library};
use crate::store::Store;

/// Each call blocks for a turn of its own, so that `INFO` is answered in between.
#[derive(Clone, Copy)]
pub struct Dataset<'a>(pub &'a Engine);

impl<'a> Dataset<'a> {
    pub fn turn(self) -> ExclusiveTurn<'a> {
        pollster::block_on(self.0.exclusive())
    }

    pub(super) fn with_state<T>(self, work: impl FnOnce(&mut State) -> T) -> T {
        work(self.turn().state_mut())
    }

    pub(super) fn replace_keys(self, store: Store) {
        self.with_state(|state| state.store.replace_data(store, 0));
    }

    pub(super) fn key_count(self) -> usize {
        self.with_state(|state| key_count(&state.store))
    }

    pub(super) fn libraries(self) -> Libraries {
        self.with_state(|state| state.catalogue.libraries.clone())
    }

    pub(super) fn set_libraries(self, libraries: Libraries) {
        self.with_state(|state| state.catalogue.libraries = libraries);
    }

    /// `db` is the selected database, before and after.
    pub(super) fn apply(self, db: &mut usize, transactions: &Batch) -> Result<(), ReplayError> {
        let mut session = Session::default();
        session.db = *db;
        let outcome = replay(&mut self.turn().transaction(&mut session, None), transactions, false);
        *db = session.db;
        outcome
    }
}

pub fn key_count(store: &Store) -> usize {
    store.databases().iter().map(|database| database.table().len()).sum()
}

pub fn image_of(state: &State) -> Image {
    let libraries = state.catalogue.libraries.sources().map(<[u8]>::to_vec).collect();
    Image { databases: state.store.snapshot(), libraries, aux: Vec::new() }
}

/// `added`, and those of `known` that have other names.
pub fn merged(known: &Libraries, added: Libraries) -> Result<Libraries, Error> {
    let mut kept = known.iter().filter(|library| !added.contains(&library.name)).map(Library::source).peekable();
    if kept.peek().is_none() { Ok(added.clone()) } else { Libraries::from_sources(kept.chain(added.sources())) }
}

/// Whether these are the libraries' sources, in any order.
pub(super) fn are_sources_of(libraries: &Libraries, sources: &[Vec<u8>]) -> bool {
    libraries.iter().len() == sources.len() && libraries.sources().all(|own| sources.iter().any(|other| other == own))
}
