//! Commands on strings.

mod counters;
mod get;
mod lcs;
mod ranges;
mod set;

use super::Family;

pub const FAMILIES: &[Family] = &[get::FAMILY, set::FAMILY, counters::FAMILY, ranges::FAMILY, lcs::FAMILY];
