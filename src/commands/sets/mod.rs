//! Commands on sets.

mod algebra;
mod members;

use super::prelude::*;
use crate::store::{Set, SetView};

pub const FAMILIES: &[Family] = &[members::FAMILY, algebra::FAMILY];

/// A missing set reads as an empty one.
#[inline]
fn view<'a>(tx: &ReadTx<'a>, key: &[u8]) -> Result<SetView<'a>, Error> {
    Ok(tx.get::<Set>(key)?.unwrap_or_default())
}
