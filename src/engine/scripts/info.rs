//! What `INFO` says about scripts.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Catalogue, Scripts};
use crate::scripting::Program;

impl Catalogue {
    /// The functions by library and name, and then the cached scripts by digest.
    pub fn programs(&self) -> impl Iterator<Item = Arc<Program>> {
        self.libraries.iter().flat_map(|library| library.functions.iter().cloned()).chain(self.scripts().sorted())
    }
}

impl Scripts {
    /// How many scripts from `EVAL` have made way for others.
    pub fn evicted(&self) -> u64 {
        self.evicted.load(Relaxed)
    }

    pub fn reset_statistics(&self, catalogue: &Catalogue) {
        self.evicted.store(0, Relaxed);
        catalogue.programs().for_each(|program| program.statistics.reset());
    }
}
