//! `functions.cbor`: the source of every function library.
//!
//! Without a log it is where libraries come from at start. With one it is a copy, which recovery brings up to date.

use std::sync::Arc;

use ciborium::Value;
use serde::{Deserialize, Serialize};

use super::sealed::SealedFormat;
use super::{Disk, Error, Result};

pub const FORMAT: SealedFormat = SealedFormat { file: "functions.cbor", name: "moonwake-functions", version: 1 };

#[derive(Serialize, Deserialize)]
struct SavedLibraries {
    /// A point in the stream at which these were the libraries.
    offset: u64,
    /// Byte strings, as Lua source need not be UTF-8.
    libraries: Vec<Value>,
}

pub fn write_libraries(
    disk: &Arc<dyn Disk>,
    sources: impl Iterator<Item = impl AsRef<[u8]>>,
    offset: u64,
) -> Result<()> {
    FORMAT.write(disk, &SavedLibraries { offset, libraries: sources.map(|source| source.as_ref().into()).collect() })
}

pub fn read_libraries(disk: &Arc<dyn Disk>) -> Result<Option<Vec<Vec<u8>>>> {
    let Some(SavedLibraries { libraries, .. }) = FORMAT.read(disk)? else { return Ok(None) };
    let sources = libraries.into_iter().map(Value::into_bytes).collect::<Result<_, _>>();
    sources.map(Some).map_err(|_| Error::damage(FORMAT.file, "a library is not a byte string"))
}
