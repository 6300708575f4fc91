//! Redis's snapshot format: files, full syncs, and the payloads of `DUMP` and `FUNCTION DUMP`.
//!
//! Input is never trusted. Memory is taken as bytes arrive, not for a declared length, and damage is an error.

mod error;
mod format;
pub mod listpack;
mod lzf;
pub mod payload;
mod reader;
mod writer;

pub use error::{Error, Result};
pub use format::Dialect;
pub use reader::Reader;
pub use writer::Writer;
