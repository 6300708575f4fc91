//! Which server of one side stands for which of the other, when either side is a cluster.

use anyhow::Result;

use super::stream;
use crate::cluster::SlotSet;
use crate::tool::connection::{Fields, ServerConnection, Target};
use crate::tool::shards::{Shard, shards};
use crate::tool::topology::replicas_of;

pub struct Pairing {
    pub shard: String,
    pub slots: SlotSet,
    pub source: Target,
    /// None if no server of the other side has these slots.
    pub target: Option<Target>,
}

/// Whether the server belongs to a cluster of Redis's or Valkey's own.
pub fn is_stock_cluster(info: &Fields) -> bool {
    info.is_cluster() && info.text("moonwake_version").is_none()
}

/// A slot's counterpart is its owner in `target`'s cluster or, until it has one, the moonwake server that follows its
/// shard.
pub fn pairings(source: &Target, target: &Target) -> Result<Vec<Pairing>> {
    let (sources, mut given) = (parts(&mut source.connect()?)?, target.connect()?);
    let given_info = given.info("default")?;
    let infos =
        sources.iter().map(|shard| shard.primary()?.connect()?.info("replication")).collect::<Result<Vec<_>>>()?;
    let is_followed_by_given = |info: &Fields| stream::is_shared(info, &given_info);
    let owners = if infos.iter().any(is_followed_by_given) { Vec::new() } else { parts(&mut given)? };
    let mut pairings = Vec::new();
    for (shard, info) in sources.iter().zip(&infos) {
        let (source, mut rest) = (shard.primary()?, shard.slots.clone());
        let mut add =
            |slots, target| pairings.push(Pairing { shard: shard.name.clone(), slots, source: source.clone(), target });
        for owner in owners.iter().filter(|owner| owner.slots.overlaps(&shard.slots)) {
            add(&owner.slots & &shard.slots, Some(owner.primary()?.clone()));
            rest = &rest - &owner.slots;
        }
        if !rest.is_empty() {
            add(rest, if is_followed_by_given(info) { Some(target.clone()) } else { follower(info, target) });
        }
    }
    Ok(pairings)
}

/// The shards that have slots. Outside a cluster, and in one of a single shard, the server itself stands for all.
fn parts(server: &mut ServerConnection) -> Result<Vec<Shard>> {
    let mut parts = if server.info("default")?.is_cluster() { shards(server)? } else { Vec::new() };
    let is_alone = parts.iter().all(|shard| shard.slots == SlotSet::ALL);
    if is_alone {
        let name = parts.pop().map(|shard| shard.name).unwrap_or_default();
        return Ok(vec![Shard { name, ..Shard::whole(&server.target) }]);
    }
    parts.retain(|shard| !shard.slots.is_empty());
    Ok(parts)
}

/// A moonwake server among a primary's replicas. It is reached with the credentials of `given`.
fn follower(primary: &Fields, given: &Target) -> Option<Target> {
    let is_ours = |replica: &Target| {
        replica.connect().and_then(|mut it| it.info("server")).is_ok_and(|info| info.text("moonwake_version").is_some())
    };
    replicas_of(given, primary).into_iter().map(|(replica, _)| replica).find(is_ours)
}

/// Whether Redis Cluster is moving one of the primary's slots, whose keys are then on two shards.
pub fn is_resharding(primary: &mut ServerConnection) -> Result<bool> {
    let nodes: String = primary.ask(redis::cmd("CLUSTER").arg("NODES"))?;
    Ok(nodes.contains("->-") || nodes.contains("-<-"))
}

/// The slots that a follower will claim when it takes over.
pub fn claimed_slots(follower: &mut ServerConnection) -> Result<SlotSet> {
    let setting: Vec<String> = follower.ask(redis::cmd("CONFIG").arg("GET").arg("shard-slots"))?;
    setting.get(1).filter(|slots| !slots.is_empty()).map_or(Ok(SlotSet::ALL), |slots| Ok(slots.parse()?))
}
