//! The numbers that the format is made of.

use crc_fast::{CrcAlgorithm, Digest};

use super::{Error, Result};
use crate::config::RdbDialect;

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

impl From<RdbDialect> for Dialect {
    fn from(setting: RdbDialect) -> Self {
        match setting {
            RdbDialect::Redis => Self::Redis,
            RdbDialect::Valkey => Self::Valkey,
        }
    }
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

    /// The dialect of a snapshot that starts with these bytes, and its version.
    pub(super) fn of_header(header: &[u8; 9]) -> Result<(Self, u16)> {
        let digits = header.strip_prefix(b"REDIS").or_else(|| header.strip_prefix(b"VALKEY"));
        let version = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        let version = version.ok_or(Error::Damaged("it does not start as an RDB file does"))?;
        Ok((Self::of_version(version)?, version))
    }

    pub(super) fn header(self) -> String {
        match self {
            Self::Common | Self::Redis => format!("REDIS{:04}", self.version()),
            Self::Valkey => format!("VALKEY{:03}", self.version()),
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
    /// A module's data on the next key in Redis; a slot being imported in Valkey.
    pub const EXTENSION: u8 = 243;
    pub const SLOT_INFO: u8 = 244;
    pub const LIBRARY: u8 = 245;
    /// A function as Redis 7.0's release candidates wrote it.
    pub const EARLY_FUNCTION: u8 = 246;
    pub const MODULE_AUX: u8 = 247;
    pub const IDLE: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const AUX: u8 = 250;
    pub const SIZE_HINT: u8 = 251;
    pub const DEADLINE_MILLIS: u8 = 252;
    pub const DEADLINE_SECONDS: u8 = 253;
    pub const SELECT: u8 = 254;
    pub const END: u8 = 255;
}

/// The first byte of a key, which says how its value is laid out.
pub mod layout {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const SORTED_SET_TEXT: u8 = 3;
    pub const HASH: u8 = 4;
    pub const SORTED_SET: u8 = 5;
    pub const EARLY_MODULE: u8 = 6;
    pub const MODULE: u8 = 7;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTSET: u8 = 11;
    pub const SORTED_SET_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_OF_ZIPLISTS: u8 = 14;
    pub const STREAM_1: u8 = 15;
    pub const HASH_LISTPACK: u8 = 16;
    pub const SORTED_SET_LISTPACK: u8 = 17;
    pub const LIST_OF_LISTPACKS: u8 = 18;
    pub const STREAM_2: u8 = 19;
    pub const SET_LISTPACK: u8 = 20;
    pub const STREAM_3: u8 = 21;
    pub const VALKEY_HASH_DEADLINES: u8 = 22;
    pub const REDIS_HASH_DEADLINES: u8 = 24;
    pub const REDIS_HASH_LISTPACK_DEADLINES: u8 = 25;
    pub const STREAM_4: u8 = 26;
    pub const STREAM_5: u8 = 27;
    pub const ARRAY: u8 = 28;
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
