//! The work that no client asks for: active expiry, and the eviction and garbage that commands have left.

pub(super) mod eviction;
mod expiry;
pub(super) mod local_keys;

pub(super) use self::eviction::Eviction;
pub(super) use self::expiry::Expiry;
pub use self::expiry::expire_all;
pub(super) use self::local_keys::LocalKeys;
use super::Exclusive;

/// Does a slice of upkeep, and returns whether the next should follow at once.
pub fn run_slice(sole: &mut Exclusive) -> bool {
    expiry::sweep(sole) | local_keys::expire(sole) | eviction::carry_on(sole) | sole.worker.interpreter.upkeep()
}
