//! Redis Cluster's rules for keys, applied in cluster mode.
//!
//! A call's slot is worked out once. The gate leaves it with the worker, for the store to find the keys by.

use super::{Gate, Refusal, ScriptPass};
use crate::cluster::key_slot;
use crate::commands::{Flags, Keys};
use crate::engine::routing::{self, Whereabouts};
use crate::engine::table::Run;
use crate::engine::{Conditions, Entry, Session};
use crate::protocol::{Args, Error, Outcome};
use crate::scripting::ScriptFlags;

/// The slots of the keys and shard channels that a call, a `MULTI` or a script has named.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum SlotUse {
    #[default]
    None,
    One(u16),
    Several,
}

impl SlotUse {
    #[inline(always)]
    pub fn of(entry: &Entry, args: Args) -> Self {
        match (entry.spec.keys, args) {
            ([Keys::First(_) | Keys::Range { first: 1, last: 1, .. }], [_, key, ..]) => Self::One(key_slot(key)),
            _ => Self::of_any(entry, args),
        }
    }

    #[inline(never)]
    fn of_any(entry: &Entry, args: Args) -> Self {
        let mut used = Self::None;
        entry.spec.for_each_key(args, |position, _| used = used.and(Self::One(key_slot(args[position]))));
        let channels = if entry.spec.flags.contains(Flags::SHARDED) { entry.spec.channels.among(args) } else { &[] };
        channels.iter().fold(used, |used, channel| used.and(Self::One(key_slot(channel))))
    }

    #[inline(always)]
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, only) | (only, Self::None) => only,
            _ if self == other => self,
            _ => Self::Several,
        }
    }

    #[inline(always)]
    pub fn one(self) -> Option<u16> {
        if let Self::One(slot) = self { Some(slot) } else { None }
    }
}

/// Whether a client's call on a healthy primary needs none of [`check_client`].
#[inline(always)]
pub(super) fn is_plainly_here(gate: &Gate, entry: &Entry) -> bool {
    let slots = gate.worker.call_slots.get();
    gate.worker.slot.set(slots.one());
    match slots {
        SlotUse::One(slot) => gate.state.is_some_and(|state| state.routing.is_here(&state.store, slot)),
        SlotUse::None => !entry.spec.flags.contains(Flags::WRITE) && !entry.is_exec(),
        SlotUse::Several => false,
    }
}

pub(super) fn check_client(gate: &Gate, session: &Session, entry: &Entry, flags: Flags) -> Result<(), Refusal> {
    let slots = gate.worker.call_slots.get();
    gate.worker.slot.set(slots.one());
    let place = match if entry.is_exec() { session.multi.slots } else { slots } {
        SlotUse::Several => return Err(Error::fixed("CROSSSLOT Keys in request don't hash to the same slot").into()),
        SlotUse::One(slot) if !serves(gate, session, slot, flags) => Some(slot),
        SlotUse::None if is_untimely_flush(gate, entry) => None,
        _ => return Ok(()),
    };
    // Otherwise it is about to be told that the server is busy or loading.
    let Some(state) = gate.state.filter(|_| !gate.engine.status.has(Conditions::LOADING)) else { return Ok(()) };
    let Some(slot) = place else { return Err(hold(gate)) };
    match state.routing.locate(&state.store, slot) {
        Whereabouts::Elsewhere(shard) => {
            Err(state.routing.redirection(slot, shard, &session.client, &gate.worker.config).into())
        }
        Whereabouts::Nowhere => Err(routing::UNASSIGNED.into()),
        _ if gate.engine.status.has(Conditions::REPLICA) => {
            match gate.frontend.and_then(|frontend| frontend.primary_address()) {
                Some(primary) => Err(routing::moved(slot, &primary).into()),
                None if state.routing.is_alone() => Ok(()),
                None => Err(routing::NO_PRIMARY.into()),
            }
        }
        Whereabouts::ThisShard => Err(hold(gate)),
    }
}

fn hold(gate: &Gate) -> Refusal {
    let is_overdue = gate.state.is_some_and(|state| state.routing.has_held_for_long(gate.worker.moment.now));
    if is_overdue { routing::UNSETTLED.into() } else { Refusal::Held }
}

/// At a switch neither shard could flush the moving keys.
fn is_untimely_flush(gate: &Gate, entry: &Entry) -> bool {
    let is_flush = matches!(entry.run, Run::Data(_)) && entry.spec.flags.contains(Flags::WRITE);
    is_flush && gate.state.is_some_and(|state| state.routing.is_switching(&state.store))
}

/// `EXEC` has been admitted with the slot of all that is queued.
#[inline(never)]
pub(super) fn check_queued(gate: &Gate, entry: &Entry, args: Args) -> Outcome {
    let slots = SlotUse::of(entry, args);
    gate.worker.call_slots.set(slots);
    gate.worker.slot.set(slots.one());
    if slots == SlotUse::None && is_untimely_flush(gate, entry) { Err(routing::UNSETTLED) } else { Ok(()) }
}

#[inline(never)]
pub(super) fn check_script(
    gate: &Gate,
    session: &Session,
    pass: &mut ScriptPass,
    entry: &Entry,
    args: Args,
) -> Outcome {
    // Redis holds a script only to its keys.
    let used = if entry.spec.flags.contains(Flags::SHARDED) { SlotUse::None } else { SlotUse::of(entry, args) };
    gate.worker.slot.set(used.one());
    match used {
        SlotUse::None if is_untimely_flush(gate, entry) => return Err(routing::UNSETTLED),
        SlotUse::None => return Ok(()),
        // The script was admitted with it, or has been here before.
        SlotUse::One(_) if used == pass.slots => return Ok(()),
        SlotUse::Several => {
            return Err(Error::new(format!(
                "ERR Command '{}' in script attempted to access keys that don't hash to the same slot",
                entry.spec.name
            )));
        }
        SlotUse::One(slot) if !serves(gate, session, slot, Flags::READ_ONLY) => {
            return Err(Error::fixed("ERR Script attempted to access a non local key in a cluster node"));
        }
        SlotUse::One(_) if pass.declared.contains(ScriptFlags::ALLOW_CROSS_SLOT_KEYS) => return Ok(()),
        SlotUse::One(_) => {}
    }
    if pass.slots != SlotUse::None {
        return Err(Error::fixed("ERR Script attempted to access keys that do not hash to the same slot"));
    }
    pass.slots = used;
    Ok(())
}

fn serves(gate: &Gate, session: &Session, slot: u16, flags: Flags) -> bool {
    let Some(state) = gate.state else { return false };
    let is_here = state.routing.is_here(&state.store, slot);
    match gate.engine.status.has(Conditions::REPLICA) {
        true => {
            (is_here || state.routing.is_moving_in(&state.store, &gate.worker.config, slot))
                && (flags.contains(Flags::SHARDED) || session.reads_from_replica && !flags.contains(Flags::WRITE))
        }
        false => is_here || state.routing.is_alone(),
    }
}
