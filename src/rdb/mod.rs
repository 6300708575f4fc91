//! Redis's snapshot format: files, full syncs, and the payloads of `DUMP` and `FUNCTION DUMP`.
//!
//! Input is never trusted. Memory is taken as bytes arrive, not for a declared length, and damage is an error.

mod error;
mod format;
pub mod listpack;
mod lzf;
mod parcel;
pub mod payload;
mod read_snapshot;
mod read_value;
mod reader;
mod stream;
#[cfg(test)]
mod tests;
mod write_snapshot;
mod write_value;
mod writer;
mod ziplist;

pub use self::stream::producers_of;
pub use self::write_snapshot::{Image, VERSION_FIELD, has_field_deadlines, write_snapshot};
pub use error::{Error, Result};
pub use format::Dialect;
pub use parcel::Parcel;
pub use read_snapshot::{Loaded, read_leading_aux, read_parcel, read_snapshot};
pub use reader::Reader;
pub use writer::Writer;

/// Named facts about a snapshot, in order. A name may repeat.
pub type Aux = Vec<(Vec<u8>, Vec<u8>)>;
