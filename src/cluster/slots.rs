//! Redis Cluster's key slots.

pub const SLOTS: u16 = 16384;

/// The part of a key that decides its slot: what stands in its first braces, if anything does, or else all of it.
pub fn hash_tag(key: &[u8]) -> &[u8] {
    let inside = memchr::memchr(b'{', key).map(|open| &key[open + 1..]);
    inside.and_then(|rest| Some(&rest[..memchr::memchr(b'}', rest)?])).filter(|tag| !tag.is_empty()).unwrap_or(key)
}

pub fn key_slot(key: &[u8]) -> u16 {
    crc_fast::checksum(crc_fast::CrcAlgorithm::Crc16Xmodem, hash_tag(key)) as u16 % SLOTS
}
