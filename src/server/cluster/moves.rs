//! The commands by which `moonwake cluster` changes the slot map, and the refusal of Redis's.

use anyhow::{Context, ensure};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::source::Move;
use super::target::{parsed, refuse_stock_replicas};
use super::{MOVING, ShardServer, query, require_cluster_mode};
use crate::cluster::{SlotSet, Stage, Transfer};
use crate::commands::Arity::{self, AtLeast, Exactly};
use crate::commands::{Command, Family, Flags, Topic};
use crate::engine::{Transaction, handover};
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::replication::ReplicationId;
use crate::server::net::Answer;
use crate::server::{Peer, ServerFn};

const fn change(name: &'static str, handler: ServerFn) -> Command<ServerFn> {
    Command::new(name, handler).flags(handover::FLAGS.difference(Flags::SKIP_SLOWLOG))
}

const fn refused(name: &'static str, arity: Arity, syntax: &'static str) -> Command<ServerFn> {
    let flags = Flags::ADMIN.union(Flags::STALE);
    Command::new(name, refuse as ServerFn).arity(arity).flags(flags).help(syntax, "Refused: use moonwake cluster.")
}

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Cluster,
    commands: &[
        query("cluster|slotmap", slotmap).help("", "Returns the slot map as JSON."),
        change("cluster|moveslots", moveslots)
            .arity(Exactly(4))
            .help("shard ranges", "Starts moving slots, such as 0-99,200, from this shard to another."),
        query("cluster|movestatus", movestatus).help("", "Describes the latest move from this server."),
        change("cluster|movecancel", movecancel).arity(Exactly(2)).help("", "Gives up a move that is still copying."),
        change("cluster|retireshard", retireshard)
            .arity(Exactly(3))
            .help("shard", "Removes a shard that has no slots from the cluster."),
        query("debug|pause-move", pause_move)
            .arity(Exactly(3))
            .flags(Flags::ADMIN.union(Flags::NO_SCRIPT))
            .help("copied | frozen | ready | swapped | none", "Makes moves from this server wait at a step."),
        refused("cluster|addslots", AtLeast(3), "slot [slot ...]"),
        refused("cluster|addslotsrange", AtLeast(4), "start end [start end ...]"),
        refused("cluster|bumpepoch", Exactly(2), ""),
        refused("cluster|delslots", AtLeast(3), "slot [slot ...]"),
        refused("cluster|delslotsrange", AtLeast(4), "start end [start end ...]"),
        refused("cluster|failover", AtLeast(2), "[FORCE | TAKEOVER]"),
        refused("cluster|flushslots", Exactly(2), ""),
        refused("cluster|forget", Exactly(3), "node-id"),
        refused("cluster|meet", AtLeast(4), "ip port [bus-port]"),
        Command::new("cluster|migration", migration as ServerFn)
            .arity(AtLeast(4))
            .flags(Flags::ADMIN.union(Flags::STALE))
            .help(
                "STATUS ALL | STATUS ID id",
                "Returns an empty list, since IMPORT is refused: see CLUSTER MOVESTATUS.",
            ),
        refused("cluster|replicate", Exactly(3), "node-id"),
        refused("cluster|reset", AtLeast(2), "[HARD | SOFT]").flags(Flags::NO_SCRIPT),
        refused("cluster|set-config-epoch", Exactly(3), "epoch"),
        refused("cluster|setslot", AtLeast(4), "slot action [node-id]"),
    ],
};

#[derive(Clone, Default)]
pub enum MovePhase {
    #[default]
    Idle,
    Copying,
    Switching,
    Done,
    Failed(String),
}

/// Of a move from this server.
#[derive(Clone, Default)]
pub struct MoveProgress {
    id: String,
    target: String,
    slots: SlotSet,
    pub phase: MovePhase,
    pub keys: usize,
    pub keys_sent: usize,
    /// Its own task is still running.
    pub is_driven: bool,
    cancelled: CancellationToken,
}

impl MoveProgress {
    pub fn is_driving(&self, id: &[u8]) -> bool {
        self.is_driven && self.id.as_bytes() == id
    }

    pub fn end(&mut self, id: &str, outcome: Result<(), String>) {
        if self.id == id {
            (self.phase, self.is_driven) = (outcome.map_or_else(MovePhase::Failed, |()| MovePhase::Done), false);
        }
    }
}

fn refuse(_: &mut Peer, tx: &mut Transaction, args: Args, _: &mut dyn Reply) -> Outcome {
    require_cluster_mode(tx)?;
    let advice = " is not supported: shards join through their coordinator, 'moonwake cluster rebalance' and 'moonwake \
                  cluster remove-shard' move slots, and 'moonwake failover' changes a primary";
    Err(Error::quoting("ERR CLUSTER ", &args[1].to_ascii_uppercase(), advice))
}

fn migration(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    match args[2].eq_ignore_ascii_case(b"STATUS") {
        true => require_cluster_mode(tx).map(|()| reply.array(0)),
        false => refuse(peer, tx, args, reply),
    }
}

fn slotmap(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let map = ShardServer::of(peer, tx)?.sharding.news.borrow().map.clone();
    reply.bulk(&map.ok_or(Error::fixed("CLUSTERDOWN This server has no slot map yet"))?.encode());
    Ok(())
}

fn moveslots(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (node, state, target) = (ShardServer::of(peer, tx)?, tx.state()?, parsed::<String>(args[2])?);
    let named =
        String::from_utf8_lossy(args[3]).parse::<SlotSet>().map_err(|cause| Error::new(format!("ERR {cause}")))?;
    let (sharding, holding) = (&node.sharding, node.sharding.holding_in(state)?);
    let progress = &mut *sharding.outgoing.lock();
    if progress.is_driven || holding.transfer.is_some() {
        return Err(MOVING);
    }
    if !sharding.coordinator.view().shards.contains_key(&target) {
        return Err(Error::quoting("ERR There is no shard '", args[2], "'"));
    }
    let slots = &named - state.routing.map().map_or(&SlotSet::NONE, |map| map.slots_of(&target));
    if let Some(slot) = (&slots - &holding.slots).iter().next() {
        return Err(Error::new(format!("ERR The slot {slot} is not this shard's")));
    }
    refuse_stock_replicas(state)?;
    let (id, is_driven) = (ReplicationId::random().to_string(), !slots.is_empty() && target != sharding.shard);
    reply.bulk(id.as_bytes());
    let frozen = Transfer { id: id.clone(), peer: target.clone(), slots: slots.clone(), stage: Stage::Frozen };
    let phase = if is_driven { MovePhase::Copying } else { MovePhase::Done };
    *progress = MoveProgress { id, target, slots, phase, is_driven, ..MoveProgress::default() };
    if is_driven {
        sharding.runtime.spawn(drive(Move { node: node.clone(), frozen }, progress.cancelled.clone()));
    }
    Ok(())
}

async fn drive(this: Move, cancelled: CancellationToken) {
    let Transfer { id, peer, slots, .. } = &this.frozen;
    info!("Moving {} slots to the shard {peer}", slots.len());
    let Err(cause) = this.run(&cancelled).await else { return };
    warn!("The move to the shard {peer} has stopped: {cause:#}");
    let is_unsettled = this.node.holding().await.is_some_and(|it| it.transfer.as_ref().is_some_and(|it| it.id == *id));
    let progress = &mut *this.node.sharding.outgoing.lock();
    if is_unsettled {
        progress.is_driven = false;
    } else {
        progress.end(id, Err(format!("{cause:#}")));
    }
}

fn movestatus(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let mut progress = ShardServer::of(peer, tx)?.sharding.outgoing.lock().clone();
    let recorded = tx.state()?.store.holding().and_then(|holding| holding.transfer.clone());
    match recorded.filter(|transfer| !transfer.stage.is_incoming()) {
        Some(Transfer { id, peer, slots, .. }) if id != progress.id => {
            progress = MoveProgress { id, target: peer, slots, phase: MovePhase::Switching, ..MoveProgress::default() };
        }
        // Another primary has settled it, and only the map says how.
        None if !progress.is_driven && matches!(progress.phase, MovePhase::Switching) => {
            progress = MoveProgress::default()
        }
        _ => {}
    }
    let (state, error) = match &progress.phase {
        MovePhase::Idle => ("idle", ""),
        MovePhase::Copying => ("copying", ""),
        MovePhase::Switching => ("switching", ""),
        MovePhase::Done => ("done", ""),
        MovePhase::Failed(cause) => ("failed", &**cause),
    };
    reply.map(7);
    reply.texts(&[
        "id",
        &progress.id,
        "state",
        state,
        "target",
        &progress.target,
        "slots",
        &progress.slots.to_string(),
    ]);
    for (name, count) in [("keys", progress.keys), ("keys-sent", progress.keys_sent)] {
        reply.texts(&[name]);
        reply.count(count);
    }
    reply.texts(&["error", error]);
    Ok(())
}

fn movecancel(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    ShardServer::of(peer, tx)?.sharding.outgoing.lock().cancelled.cancel();
    reply.ok();
    Ok(())
}

fn pause_move(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let step = args[2].to_ascii_lowercase();
    if !matches!(&step[..], b"copied" | b"frozen" | b"ready" | b"swapped" | b"none") {
        return Err(Error::SYNTAX);
    }
    ShardServer::of(peer, tx)?.sharding.pause_at.send_replace(step);
    reply.ok();
    Ok(())
}

fn retireshard(peer: &mut Peer, tx: &mut Transaction, args: Args, _: &mut dyn Reply) -> Outcome {
    let (sharding, name) = (ShardServer::of(peer, tx)?.sharding, parsed::<String>(args[2])?);
    let retiring = sharding.runtime.clone().spawn(async move {
        loop {
            let stored = sharding.read_map().await?;
            let mut map = stored.map.clone().context("etcd has no slot map")?;
            let allotment = map.shards.get_mut(&name).with_context(|| format!("there is no shard {name:?}"))?;
            ensure!(allotment.slots.is_empty(), "it still owns {} slots", allotment.slots.len());
            (allotment.retired, map.epoch) = (true, map.epoch + 1);
            if sharding.swap_map(&stored, &map).await? {
                return Ok(());
            }
        }
    });
    peer.suspend(tx, async {
        let outcome = retiring.await.map_err(anyhow::Error::from).flatten();
        let outcome = outcome.map_err(|cause| Error::new(format!("ERR The shard cannot be removed: {cause:#}")));
        Box::new(|reply: &mut dyn Reply| outcome.map(|()| reply.ok())) as Answer
    });
    Ok(())
}
