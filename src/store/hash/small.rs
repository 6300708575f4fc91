//! A hash in its key's record, in order of insertion.
//!
//! Its rows are a name and a value. They get a third column when a field is first given a deadline.

use crate::store::Record;
use crate::store::packed::{PackingFlags, Rows, Small};

/// As on Redis, while every name and value is short.
const MAX_LISTED_FIELDS: usize = 512;
const MAX_OUTGROWN_FIELDS: usize = 128;
const MAX_OUTGROWN_BYTES: usize = 16 * 1024;

#[inline(always)]
pub fn width(flags: PackingFlags) -> usize {
    if flags.contains(PackingFlags::TIMED) { 3 } else { 2 }
}

/// Empty for a large hash.
#[inline(always)]
pub fn rows(record: Option<&Record>) -> Rows<'_> {
    Small::rows(record, width(Small::flags_of(record)))
}

#[inline(always)]
pub fn fits(flags: PackingFlags, fields: usize, bytes: usize) -> bool {
    match flags.contains(PackingFlags::OUTGROWN) {
        true => fields <= MAX_OUTGROWN_FIELDS && bytes <= MAX_OUTGROWN_BYTES,
        false => fields <= MAX_LISTED_FIELDS,
    }
}

#[inline(always)]
pub fn earliest(record: Option<&Record>) -> Option<u64> {
    let bytes = record.filter(|_| Small::flags_of(record).contains(PackingFlags::TIMED))?.value();
    Some(u64::from_le_bytes(*bytes[Small::EARLIEST].first_chunk()?)).filter(|deadline| *deadline != 0)
}
