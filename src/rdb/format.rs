//! The numbers that the format is made of.

use crc_fast::{CrcAlgorithm, Digest};

use super::{Error, Result};

pub const CHECKSUM: CrcAlgorithm = CrcAlgorithm::Crc64Redis;

pub fn digest() -> Digest {
    Digest::new(CHECKSUM)
}

/// Redis and Valkey agree up to version 11. They part over hash fields with deadlines, which came after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Version 11, which both load. It cannot express the deadline of a field.
    Common,
    /// Redis 7.4 and later.
    Redis,
    /// Valkey 9 and later.
    Valkey,
}

impl Dialect {
    /// The dialect that a version number belongs to, if this server reads that version.
    pub(super) fn of_version(version: u16) -> Result<Self> {
        match version {
            0..=11 => Ok(Self::Common),
            12..=14 => Ok(Self::Redis),
            80 => Ok(Self::Valkey),
            _ => Err(Error::Version(version)),
        }
    }

    /// The version that this server writes.
    pub(super) fn version(self) -> u16 {
        match self {
            Self::Common => 11,
            Self::Redis => 12,
            Self::Valkey => 80,
        }
    }
}

/// The first byte of a record that is not a key.
pub mod opcode {
    pub const LIBRARY: u8 = 245;
    /// A function as Redis 7.0's release candidates wrote it.
    pub const EARLY_FUNCTION: u8 = 246;
}

/// The first byte of a length, where its top two bits are not enough.
pub mod prefix {
    pub const LEN_14: u8 = 0x40;
    pub const LEN_32: u8 = 0x80;
    pub const LEN_64: u8 = 0x81;
    pub const INT_8: u8 = 0xc0;
    pub const INT_16: u8 = 0xc1;
    pub const INT_32: u8 = 0xc2;
    pub const LZF: u8 = 0xc3;
}
