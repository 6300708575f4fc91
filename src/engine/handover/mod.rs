//! The writes of a slot move. They are commands like any other, so the log, the replicas and their confirmation need
//! know nothing of moves.

mod packing;

use moonwake_replica::Batch;
use smallvec::SmallVec;

pub use self::packing::{Freight, LOAD_BYTES, pack};
use super::table::Run;
use super::{Caller, CommandTable, Conditions, Engine, EngineFn, Exclusive, SlotUse, State, Transaction, routing};
use crate::cluster::{Holding, NO_ROOM, SlotSet, Stage};
use crate::commands::Arity::Exactly;
use crate::commands::{Command, Family, Flags, Topic};
use crate::protocol::{Args, Discard, Error, Outcome, Reply};
use crate::rdb;
use crate::scripting::Program;
use crate::store::Store;

pub const NO_SUCH_MOVE: Error = Error::fixed("ERR This shard is not receiving that move");

/// Those of every `HANDOVER` command.
pub const FLAGS: Flags =
    Flags::WRITE.union(Flags::ADMIN).union(Flags::NO_SCRIPT).union(Flags::NO_MULTI).union(Flags::SKIP_SLOWLOG);

const fn command(name: &'static str, handler: EngineFn) -> Command<EngineFn> {
    Command::new(name, handler).arity(Exactly(4)).flags(FLAGS)
}

pub const FAMILY: Family<EngineFn> = Family {
    group: Topic::Cluster,
    commands: &[
        command("handover|keys", keys).help("move parcel", "Internal: takes keys of incoming slots."),
        command("handover|effects", effects).help("move commands", "Internal: changes incoming keys."),
        command("handover|script", script).help("KEPT | CACHED source", "Internal: takes a script from the source."),
        command("handover|record", record).help("holding dropped", "Internal: the log's record of a shard's slots."),
    ],
};

/// Changes the shard's holding, and drops the keys of `dropped`, here and on the replicas.
pub fn record_holding(sole: &mut Exclusive, holding: Holding, dropped: &SlotSet) {
    let (encoded, dropped_text) = (holding.encode(), dropped.to_string());
    sole.write(0, |mut tx| tx.effects().add_for_moonwake(&[b"HANDOVER", b"RECORD", &encoded, dropped_text.as_bytes()]));
    // Those who are sent elsewhere wait for this record, so it goes to the outbox first.
    sole.seal();
    sole.publish_effects();
    take_holding(sole, holding, dropped);
    sole.commit();
}

fn take_holding(sole: &mut Exclusive, holding: Holding, dropped: &SlotSet) {
    if sole.state.store.holding().is_none_or(|old| **old != holding) {
        sole.state.store.set_holding(holding, dropped);
        routing::follow_change(sole);
    }
}

fn record(tx: &mut Transaction, args: Args, _: &mut dyn Reply) -> Outcome {
    if tx.caller != Caller::Replay {
        return Err(Error::fixed("ERR HANDOVER RECORD is only for the log and the replication stream"));
    }
    let holding =
        Holding::decode(args[2]).map_err(|cause| Error::new(format!("ERR A shard's record is refused: {cause}")))?;
    let dropped = str::from_utf8(args[3]).ok().and_then(|text| text.parse().ok()).ok_or(Error::SYNTAX)?;
    take_holding(&mut tx.exclusive()?, holding, &dropped);
    Ok(())
}

/// Whether a copy of `bytes`, in the place of any that is here, fits under `maxmemory` with nothing evicted.
pub fn check_room(engine: &Engine, state: &State, bytes: usize) -> Outcome {
    let (limit, others) = (engine.config().maxmemory, state.counted_memory() - state.store.incoming_bytes());
    match limit == 0 || bytes == 0 || others.saturating_add(bytes) <= limit {
        true => Ok(()),
        false => Err(Error::new(format!("OOM The slots' {bytes} bytes {NO_ROOM}"))),
    }
}

/// Runs `change` with the incoming keys in the place of the others, and passes the command on if it succeeds.
fn change_incoming(
    tx: &mut Transaction,
    args: Args,
    reply: &mut dyn Reply,
    change: impl FnOnce(&mut Exclusive) -> Outcome,
) -> Outcome {
    let sole = &mut tx.exclusive()?;
    let receiving = sole.state.store.holding().and_then(|holding| holding.transfer_at(Stage::Receiving));
    receiving.filter(|transfer| transfer.id.as_bytes() == args[2]).ok_or(NO_SUCH_MOVE)?;
    if sole.caller != Caller::Replay {
        check_room(sole.engine, sole.state, sole.state.store.incoming_bytes())?;
    }
    let caller = std::mem::replace(&mut sole.caller, Caller::Replay);
    let was_muted = std::mem::replace(&mut sole.state.effects.is_muted, true);
    let had_wiped = sole.state.effects.has_wiped;
    sole.worker.freeze(Caller::Replay);
    let outcome = Store::with_incoming(sole, |sole| &mut sole.state.store, change);
    (sole.caller, sole.state.effects.is_muted, sole.state.effects.has_wiped) = (caller, was_muted, had_wiped);
    sole.worker.freeze(caller);
    // After a failure the copy may be half changed. The source gives the move up, so it is never used.
    outcome.ok_or(NO_SUCH_MOVE)??;
    sole.state.effects.add(None, args);
    reply.ok();
    Ok(())
}

fn keys(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    change_incoming(tx, args, reply, |sole| {
        let outcome = rdb::read_parcel(args[3], &mut sole.state.store, &sole.worker.moment);
        outcome.map_err(|cause| Error::new(format!("ERR The keys of a move are refused: {cause}")))
    })
}

fn effects(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    const NOT_EFFECTS: Error = Error::fixed("ERR A move's effects must be whole commands on keys");
    let mut bytes = args[3].into();
    let batch = Batch::cut(&mut bytes, 0).ok().flatten().filter(|_| bytes.is_empty()).ok_or(NOT_EFFECTS)?;
    change_incoming(tx, args, reply, |sole| {
        batch.commands().try_for_each(|command| {
            let args: SmallVec<[_; 8]> = command.args().collect();
            let entry = sole.engine.table.find_effect(&args).ok_or(NOT_EFFECTS)?;
            let Run::Data(handler) = entry.run else { return Err(NOT_EFFECTS) };
            entry.check_arity(&args)?;
            sole.run_data(handler, 0, &args, &mut Discard)
        })
    })
}

/// Whether the target of a move of these slots needs a command of the source's stream.
pub fn concerns(table: &CommandTable, slots: &SlotSet, effect: Args) -> bool {
    let Some(entry) = table.find_effect(effect).filter(|entry| matches!(entry.run, Run::Data(_))) else { return false };
    match SlotUse::of(entry, effect) {
        SlotUse::One(slot) => slots.contains(slot),
        // A flush.
        SlotUse::None => entry.spec.flags.contains(Flags::WRITE),
        SlotUse::Several => false,
    }
}

/// The script is compiled when it is first called.
fn script(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    // Scripts do not outlive a restart.
    if !tx.engine.status.has(Conditions::LOADING) {
        let (script, state) = (Program::script(args[3])?.into(), tx.state_mut()?);
        let mut cache = state.catalogue.scripts_mut();
        match args[2] {
            b"KEPT" => cache.keep(script),
            _ if cache.by_source(args[3]).is_none() => _ = cache.remember(script),
            _ => {}
        }
        state.effects.add(None, args);
    }
    reply.ok();
    Ok(())
}
