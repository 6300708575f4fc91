//! `manifest.cbor`: which files hold the data.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::sealed::Format;

pub const FORMAT: Format = Format { file: "manifest.cbor", name: "moonwake-manifest", version: 1 };

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The data is the first number's base, then each number's segment. With none, it is the snapshot.
    pub log: Option<RangeInclusive<u64>>,
    /// Fingerprints of the snapshots and Redis logs that were written or read here. Any other was put here since.
    pub known: Vec<u64>,
}

pub fn base_name(number: u64) -> String {
    format!("moonwake-{number}.base")
}

pub fn segment_name(number: u64) -> String {
    format!("moonwake-{number}.wal")
}

/// The number of a base or a segment.
pub fn number_of(name: &str) -> Option<u64> {
    let number = name.strip_prefix("moonwake-")?.split_once('.')?.0.parse().ok()?;
    (name == base_name(number) || name == segment_name(number)).then_some(number)
}

impl Manifest {
    /// Whether this is a base or a segment that holds no current data.
    pub fn disowns(&self, name: &str) -> bool {
        number_of(name).is_some_and(|number| match &self.log {
            Some(numbers) if name == base_name(number) => number != *numbers.start(),
            Some(numbers) => !numbers.contains(&number),
            None => true,
        })
    }
}
