//! Why a snapshot or a payload cannot be read.

use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the data ends too early")]
    Truncated,
    #[error("the data is damaged: {0}")]
    Damaged(&'static str),
    #[error("the checksum is wrong")]
    Checksum,
    #[error("format version {0} is not one that this server reads")]
    Version(u16),
    /// Sound data that this server has no place for.
    #[error("this server cannot hold {0}")]
    Unsupported(&'static str),
}
