//! Redis Cluster's rules for keys, applied in cluster mode. The one shard holds every slot.

use super::{Conditions, EngineFn, Entry, Transaction};
use crate::commands::Arity::Exactly;
use crate::commands::{Command, Family, Flags, Group};
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::text::key_slot;

pub const CLUSTER_DISABLED: Error = Error::fixed("ERR This instance has cluster support disabled");
const CROSS_SLOT: Error = Error::fixed("CROSSSLOT Keys in request don't hash to the same slot");

const fn command(name: &'static str, handler: EngineFn) -> Command<EngineFn> {
    Command::new(name, handler).arity(Exactly(1)).flags(Flags::LOADING.union(Flags::STALE).union(Flags::SHARES)).fast()
}

pub const FAMILY: Family<EngineFn> = Family {
    group: Group::Connection,
    commands: &[
        command("readonly", |tx, _, reply| choose_reads(tx, true, reply))
            .help("", "In cluster mode, lets a replica serve this connection's reads."),
        command("readwrite", |tx, _, reply| choose_reads(tx, false, reply)).help("", "Undoes READONLY."),
        command("asking", |tx, _, reply| choose_reads(tx, tx.session.reads_from_replica, reply))
            .help("", "Accepted in cluster mode, where it has no effect: slots never move."),
    ],
};

fn choose_reads(tx: &mut Transaction, from_replica: bool, reply: &mut dyn Reply) -> Outcome {
    if !tx.config().cluster_enabled {
        return Err(CLUSTER_DISABLED);
    }
    tx.session.reads_from_replica = from_replica;
    reply.ok();
    Ok(())
}

/// The slot of a call's keys or shard channels, if it has any.
pub(super) fn slot_of(entry: &Entry, args: Args) -> Result<Option<u16>, Error> {
    let (mut slot, mut differ) = (None, false);
    entry.spec.for_each_key(args, |position, _| differ |= !agrees(&mut slot, args[position]));
    if entry.spec.flags.contains(Flags::SHARDED) {
        differ |= !entry.spec.channels.among(args).iter().all(|channel| agrees(&mut slot, channel));
    }
    if differ { Err(CROSS_SLOT) } else { Ok(slot) }
}

/// The first key decides the slot.
fn agrees(slot: &mut Option<u16>, key: &[u8]) -> bool {
    let own = key_slot(key);
    *slot.get_or_insert(own) == own
}

impl Transaction<'_> {
    /// The check for a client's command.
    pub(super) fn check_slot(&mut self, entry: &Entry, args: Args, flags: Flags) -> Outcome {
        let multi = &mut self.session.multi;
        let slot = match entry.is_exec() {
            true if multi.crosses_slots => return Err(CROSS_SLOT),
            true => multi.slot,
            false => slot_of(entry, args)?,
        };
        let Some(slot) = slot else { return Ok(()) };
        if multi.is_open() && !flags.contains(Flags::NOT_QUEUED) {
            multi.crosses_slots |= *multi.slot.get_or_insert(slot) != slot;
        }
        match (!self.serves_here(flags)).then(|| self.host.as_ref()?.primary_address()).flatten() {
            Some(primary) => Err(Error::new(format!("MOVED {slot} {primary}"))),
            None => Ok(()),
        }
    }

    fn serves_here(&self, flags: Flags) -> bool {
        !self.engine.status.has(Conditions::REPLICA)
            || flags.contains(Flags::SHARDED)
            || self.session.reads_from_replica && !flags.contains(Flags::WRITE)
    }

    /// The check for a script's call. `slot` is the script's so far, or `None` if it may use any.
    pub(super) fn check_slot_in_script(&self, entry: &Entry, args: Args, slot: Option<&mut Option<u16>>) -> Outcome {
        // Redis holds a script only to its keys.
        if entry.spec.flags.contains(Flags::SHARDED) {
            return Ok(());
        }
        let name = entry.spec.name;
        let crossed =
            |_| format!("ERR Command '{name}' in script attempted to access keys that don't hash to the same slot");
        let Some(own) = slot_of(entry, args).map_err(crossed).map_err(Error::new)? else { return Ok(()) };
        if !self.serves_here(Flags::READ_ONLY) {
            return Err(Error::fixed("ERR Script attempted to access a non local key in a cluster node"));
        }
        match slot.map(|slot| *slot.get_or_insert(own)) {
            Some(slot) if slot != own => {
                Err(Error::fixed("ERR Script attempted to access keys that do not hash to the same slot"))
            }
            _ => Ok(()),
        }
    }
}
