//! The work that no client asks for: active expiry, defragmenting, and the eviction and garbage that commands have left.

pub(super) mod eviction;
mod expiry;
mod fragments;
pub mod gauge;
pub(super) mod local_keys;
mod victims;

pub(super) use self::eviction::Eviction;
pub(super) use self::expiry::Expiry;
pub use self::expiry::expire_all;
pub use self::fragments::purge;
pub(super) use self::gauge::Gauge;
pub(super) use self::local_keys::LocalKeys;
use super::turn::Seated;
use super::{Conditions, Engine, Exclusive, blocking, invalidation};

/// Sees how memory stands. Call it about ten times a second, however many slices there are.
pub fn look_around(sole: &mut Exclusive) {
    sole.state.store.trim_undo();
    fragments::consider(sole);
    gauge::observe(sole);
}

/// Does a slice of upkeep, and returns whether the next should follow at once.
pub fn run_slice(sole: &mut Exclusive) -> bool {
    sole.engine.scripts.shadowing.tidy(&sole.engine.clients);
    sole.engine.hot_keys.stop_if_due();
    if sole.engine.status.has(Conditions::UPKEEP_OFF) {
        return false;
    }
    expiry::sweep(sole)
        | local_keys::expire(sole)
        | eviction::carry_on(sole)
        | fragments::carry_on(sole)
        | invalidation::upkeep(sole)
        | blocking::serve_due(sole)
}

/// The same for Lua's garbage, in every worker that is not in use. It needs no turn.
pub fn collect_lua_garbage(engine: &Engine) -> bool {
    let collect = |seated: &mut Seated| seated.as_mut().is_some_and(|worker| worker.interpreter.upkeep());
    engine.lock.idle_seats().any(|mut seat| collect(&mut seat)) || engine.spare_workers.lock().iter_mut().any(collect)
}
