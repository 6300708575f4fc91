//! The data directory: the log and its base, `dump.rdb` and `functions.cbor`. Files only: no threads and no clock.
//!
//! A change to the set of files takes effect when the manifest is replaced, so a crash at any step leaves either the
//! old set or the new one. `docs/durability.md` gives the byte layouts.

mod check;
mod dataset;
mod directory;
mod disk;
mod error;
mod foreign;
mod frame;
mod libraries;
mod likeness;
mod load;
mod log;
mod manifest;
mod position;
mod recovery;
mod scan;
mod sealed;
#[cfg(test)]
pub mod simulated;
mod temporary;
#[cfg(test)]
mod tests;

pub use check::{Finding, check, repair};
pub use dataset::{Dataset, image_of, key_count, merged};
pub use directory::Directory;
pub use disk::{Disk, LocalDisk};
pub use error::{Error, Result};
pub use libraries::write_libraries;
pub use load::{Loader, Progress, read_snapshot_file};
pub use log::{Log, Segment, Synced};
pub use position::Position;
pub use recovery::recover;
pub use sealed::Format;
pub use temporary::Temporary;
