//! `manifest.cbor`: which files hold the data.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::sealed::SealedFormat;

pub const FORMAT: SealedFormat = SealedFormat { file: "manifest.cbor", name: "moonwake-manifest", version: 1 };

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The data is the first number's base, then each number's segment. With none, it is the snapshot.
    pub log: Option<RangeInclusive<u64>>,
    /// Fingerprints of the snapshot that was last written here, and of the one before while it is being replaced.
    #[serde(rename = "known")]
    pub written: Vec<u64>,
    /// Fingerprints of the other snapshots and Redis logs that were loaded or passed over here.
    #[serde(default)]
    pub found: Vec<u64>,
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
    /// The base and the segments.
    pub fn log_files(&self) -> impl Iterator<Item = String> {
        self.log
            .iter()
            .flat_map(|numbers| [base_name(*numbers.start())].into_iter().chain(numbers.clone().map(segment_name)))
    }

    /// Whether this is a base or a segment that holds no current data.
    pub fn disowns(&self, name: &str) -> bool {
        number_of(name).is_some_and(|number| match &self.log {
            Some(numbers) if name == base_name(number) => number != *numbers.start(),
            Some(numbers) => !numbers.contains(&number),
            None => true,
        })
    }
}
