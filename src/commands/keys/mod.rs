//! Commands on keys of any type, and on whole databases.

mod databases;
mod dump;
mod expiry;
mod inspect;
mod manage;
mod stock;

pub use dump::replicate_whole;
pub(super) use expiry::expire_at;
pub(super) use manage::{delete, store_result};
pub use stock::stock_command;

use super::Family;

pub const FAMILIES: &[Family] = &[manage::FAMILY, expiry::FAMILY, inspect::FAMILY, databases::FAMILY, dump::FAMILY];
