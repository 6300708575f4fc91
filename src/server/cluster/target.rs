//! What one shard's primary asks of another's in a move. Each is a write, so its reply waits for the in-sync replicas.

use std::str::FromStr;

use super::{MOVING, ShardServer};
use crate::cluster::{Holding, SlotMap, SlotSet, Stage, Transfer};
use crate::commands::Arity::Exactly;
use crate::commands::{Command, Family, Topic};
use crate::engine::handover::{self, NO_SUCH_MOVE};
use crate::engine::{State, Transaction};
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::server::net::Answer;
use crate::server::{Peer, ServerFn, libraries};

const fn command(name: &'static str, handler: ServerFn) -> Command<ServerFn> {
    Command::new(name, handler).arity(Exactly(3)).flags(handover::FLAGS)
}

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Cluster,
    commands: &[
        command("handover|begin", begin)
            .arity(Exactly(8))
            .help("move cluster source target slots bytes", "Internal: starts receiving slots."),
        command("handover|sync", sync)
            .arity(Exactly(4))
            .help("move edition", "Internal: waits for those libraries, and until the copy is on the disk."),
        command("handover|ready", ready).help("move", "Internal: keeps a whole copy until its outcome is known."),
        command("handover|adopt", adopt).arity(Exactly(5)).help("move epoch map", "Internal: starts serving a copy."),
        command("handover|resolve", resolve).help("move", "Internal: drops a copy unless it is ready."),
        command("handover|pending", pending).help("move", "Internal: asks a source whether a move may yet commit."),
    ],
};

pub(super) fn parsed<T: FromStr>(arg: &[u8]) -> Result<T, Error> {
    str::from_utf8(arg).ok().and_then(|text| text.parse().ok()).ok_or(Error::SYNTAX)
}

/// Redis and Valkey would neither take the keys that come nor drop those that go.
pub(super) fn refuse_stock_replicas(state: &State) -> Outcome {
    match state.effects.stock_replicas().is_empty() {
        true => Ok(()),
        false => Err(Error::fixed("ERR Slots cannot move while a Redis or Valkey replica follows this shard")),
    }
}

/// Records the holding that `change` gives, and returns it.
fn record(
    peer: &Peer,
    tx: &mut Transaction,
    change: impl FnOnce(&Holding, &State) -> Result<Holding, Error>,
) -> Result<Holding, Error> {
    let (node, sole) = (ShardServer::of(peer, tx)?, &mut tx.exclusive()?);
    let holding = change(node.sharding.holding_in(sole.state)?, sole.state)?;
    handover::record_holding(sole, holding.clone(), &SlotSet::NONE);
    Ok(holding)
}

fn at<'h>(holding: &'h Holding, stage: Stage, id: &[u8]) -> Option<&'h Transfer> {
    holding.transfer_at(stage).filter(|transfer| transfer.id.as_bytes() == id)
}

fn begin(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (cluster, target, bytes): (u64, String, usize) = (parsed(args[3])?, parsed(args[5])?, parsed(args[7])?);
    let new =
        Transfer { id: parsed(args[2])?, peer: parsed(args[4])?, slots: parsed(args[6])?, stage: Stage::Receiving };
    let is_source = ShardServer::of(peer, tx)?.sharding.outgoing.lock().is_driven;
    let engine = tx.engine;
    record(peer, tx, |holding, state| {
        if (holding.cluster, &holding.shard) != (cluster, &target) {
            return Err(Error::new(format!("ERR This server is not the shard {target} of that cluster")));
        }
        // The same source starts anew only once it has given up its last move.
        let is_left_over = |old: &Transfer| old.stage == Stage::Receiving && old.peer == new.peer && old.id != new.id;
        if is_source || !holding.transfer.iter().all(is_left_over) {
            return Err(MOVING);
        }
        refuse_stock_replicas(state)?;
        if holding.slots.overlaps(&new.slots) || state.store.databases()[0].table().bytes_in(&new.slots) > 0 {
            return Err(Error::fixed(
                "ERR This shard has keys of its own in those slots, which the move would replace",
            ));
        }
        handover::check_room(engine, state, bytes)?;
        Ok(holding.with_transfer(Some(new)))
    })?;
    reply.ok();
    Ok(())
}

/// The keys were safe from a power cut where they were, so they must be here before they go there.
fn sync(peer: &mut Peer, tx: &mut Transaction, args: Args, _: &mut dyn Reply) -> Outcome {
    let ShardServer { server, sharding } = ShardServer::of(peer, tx)?;
    at(sharding.holding_in(tx.state()?)?, Stage::Receiving, args[2]).ok_or(NO_SUCH_MOVE)?;
    tx.publish_effects();
    let (position, edition) = (server.engine.outbox.position(), parsed(args[3])?);
    peer.suspend(tx, async move {
        let commit = &server.persistence.commit;
        commit.flush();
        let outcome = if commit.synced().is_some() { commit.until_durable(position, 0).await } else { Ok(()) };
        let outcome = outcome.and(libraries::catch_up(&server, edition).await);
        Box::new(|reply: &mut dyn Reply| outcome.map(|()| reply.ok())) as Answer
    });
    Ok(())
}

fn ready(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let engine = tx.engine;
    let holding = record(peer, tx, |holding, state| {
        let receiving = at(holding, Stage::Receiving, args[2]).ok_or(NO_SUCH_MOVE)?;
        // The shard's own keys may have taken the room since the last load.
        handover::check_room(engine, state, state.store.incoming_bytes())?;
        Ok(holding.with_transfer(Some(Transfer { stage: Stage::Ready, ..receiving.clone() })))
    })?;
    reply.bulk(&holding.encode());
    Ok(())
}

/// The map may have told this shard first.
fn adopt(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let epoch = parsed(args[3])?;
    record(peer, tx, |holding, _| {
        let is_awaited = holding.incoming().is_some_and(|incoming| incoming.id.as_bytes() == args[2]);
        Ok(if is_awaited { holding.after_commit(epoch) } else { holding.clone() })
    })?;
    if let Ok(map) = SlotMap::decode(args[4]) {
        ShardServer::of(peer, tx)?.sharding.learn(map);
    }
    reply.ok();
    Ok(())
}

/// Here and below the holding is recorded even if it is the same, so that a deposed primary cannot answer.
fn resolve(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let holding = record(peer, tx, |holding, _| {
        Ok(if at(holding, Stage::Receiving, args[2]).is_some() { holding.with_transfer(None) } else { holding.clone() })
    })?;
    reply.bulk(&holding.encode());
    Ok(())
}

fn pending(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let sharding = ShardServer::of(peer, tx)?.sharding;
    let is_recorded = sharding.holding_in(tx.state()?)?.transfer.as_ref().is_some_and(|it| it.id.as_bytes() == args[2]);
    let is_pending = is_recorded || sharding.outgoing.lock().is_driving(args[2]);
    if !is_pending {
        record(peer, tx, |holding, _| Ok(holding.clone()))?;
    }
    reply.integer(is_pending.into());
    Ok(())
}
