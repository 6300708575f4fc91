//! Commands on lists.

mod ends;
mod items;
mod pops;

use super::prelude::*;
use crate::store::End;

pub const FAMILIES: &[Family] = &[ends::FAMILY, pops::FAMILY, items::FAMILY];

fn parse_end(arg: &[u8]) -> Result<End, Error> {
    match &*Keyword::new(arg) {
        b"LEFT" => Ok(End::Left),
        b"RIGHT" => Ok(End::Right),
        _ => Err(Error::SYNTAX),
    }
}

/// One of two spellings, by end.
#[inline]
fn by_end<T>(end: End, left: T, right: T) -> T {
    if end == End::Left { left } else { right }
}
