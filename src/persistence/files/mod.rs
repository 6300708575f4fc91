//! The data directory: the log and its base, `dump.rdb` and `functions.cbor`. Files only: no threads and no clock.
//!
//! A change to the set of files takes effect when the manifest is replaced, so a crash at any step leaves either the
//! old set or the new one. `docs/durability.md` gives the byte layouts.

mod bookmark;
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
mod node;
mod recovery;
mod scan;
mod sealed;
#[cfg(test)]
pub mod simulated;
pub mod standing;
mod temporary;
#[cfg(test)]
mod tests;

pub use bookmark::Bookmark;
pub use check::{Finding, check, repair};
pub use dataset::{Dataset, image_of, key_count, merged};
pub use directory::DataDirectory;
pub use disk::{Disk, LocalDisk};
pub use error::{Error, Result};
pub use libraries::write_libraries;
pub use load::{FileLoader, LoadProgress, read_snapshot_file};
pub use log::{Log, LogSegment, Reach};
pub use node::NodeIdentity;
pub use recovery::recover;
pub use sealed::SealedFormat;
pub use temporary::Temporary;
