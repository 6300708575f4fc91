//! Redis Cluster's rules for keys, applied in cluster mode. The one shard holds every slot.

use super::{Gate, ScriptPass};
use crate::cluster::key_slot;
use crate::commands::Flags;
use crate::engine::{Conditions, Entry, Session};
use crate::protocol::{Args, Error, Outcome};
use crate::scripting::Flags as Declared;

/// The slots of the keys and shard channels that a call, a `MULTI` or a script has named.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum SlotUse {
    #[default]
    None,
    One(u16),
    Several,
}

impl SlotUse {
    pub fn of(entry: &Entry, args: Args) -> Self {
        let mut used = Self::None;
        entry.spec.for_each_key(args, |position, _| used = used.and(Self::One(key_slot(args[position]))));
        let channels = if entry.spec.flags.contains(Flags::SHARDED) { entry.spec.channels.among(args) } else { &[] };
        channels.iter().fold(used, |used, channel| used.and(Self::One(key_slot(channel))))
    }

    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, only) | (only, Self::None) => only,
            _ if self == other => self,
            _ => Self::Several,
        }
    }
}

pub fn check_client(gate: &Gate, session: &Session, entry: &Entry, args: Args, flags: Flags) -> Outcome {
    match if entry.is_exec() { session.multi.slots } else { SlotUse::of(entry, args) } {
        SlotUse::Several => Err(Error::fixed("CROSSSLOT Keys in request don't hash to the same slot")),
        SlotUse::One(slot) if !serves(gate, session, flags) => {
            let primary = gate.frontend.and_then(|frontend| frontend.primary_address());
            primary.map_or(Ok(()), |primary| Err(Error::new(format!("MOVED {slot} {primary}"))))
        }
        _ => Ok(()),
    }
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
    match used {
        SlotUse::None => return Ok(()),
        SlotUse::Several => {
            return Err(Error::new(format!(
                "ERR Command '{}' in script attempted to access keys that don't hash to the same slot",
                entry.spec.name
            )));
        }
        SlotUse::One(_) if !serves(gate, session, Flags::READ_ONLY) => {
            return Err(Error::fixed("ERR Script attempted to access a non local key in a cluster node"));
        }
        SlotUse::One(_) if pass.declared.contains(Declared::ALLOW_CROSS_SLOT_KEYS) => return Ok(()),
        SlotUse::One(_) => {}
    }
    if let (SlotUse::None, Some(own)) = (pass.slots, gate.engine.table.find(pass.command)) {
        pass.slots = SlotUse::of(own, pass.command);
    }
    if pass.slots.and(used) == SlotUse::Several {
        return Err(Error::fixed("ERR Script attempted to access keys that do not hash to the same slot"));
    }
    pass.slots = used;
    Ok(())
}

fn serves(gate: &Gate, session: &Session, flags: Flags) -> bool {
    !gate.engine.status.has(Conditions::REPLICA)
        || flags.contains(Flags::SHARDED)
        || session.reads_from_replica && !flags.contains(Flags::WRITE)
}
