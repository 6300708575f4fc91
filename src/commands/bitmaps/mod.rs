//! Strings as arrays of bits, numbered from the top bit of the first byte. Bits past the end read as zero.

mod bits;
mod combine;
mod fields;

use super::{Context, Family};
use crate::protocol::Error;

pub const FAMILIES: &[Family] = &[bits::FAMILY, combine::FAMILY, fields::FAMILY];

/// Accepts the number of a bit that the longest string could hold.
#[inline]
fn bit_offset(context: &Context, offset: Option<i64>) -> Result<usize, Error> {
    let offset = offset.and_then(|offset| u64::try_from(offset).ok());
    let offset = offset.filter(|offset| context.check_string_len(offset / 8 + 1).is_ok());
    offset.map(|offset| offset as usize).ok_or(Error::fixed("ERR bit offset is not an integer or out of range"))
}
