//! Why a snapshot or a payload cannot be read.

use std::io;

use crate::store::Duplicate;
use crate::text::UserData;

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
    #[error("this server does not know value type {0}")]
    UnknownType(u8),
    #[error("it has keys in database {0}, so the setting 'databases' must be higher than that")]
    Database(u64),
    #[error("key \"{}\": {cause}", UserData(key.escape_ascii()))]
    AtKey { key: Vec<u8>, cause: Box<Self> },
}

impl Error {
    /// Names the key, or the start of a very long one.
    #[cold]
    pub(super) fn at_key(self, key: &[u8]) -> Self {
        Self::AtKey { key: key[..key.len().min(256)].to_vec(), cause: Box::new(self) }
    }
}

impl From<Duplicate> for Error {
    fn from(_: Duplicate) -> Self {
        Self::Damaged("a member appears twice")
    }
}
