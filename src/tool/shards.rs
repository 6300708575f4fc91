//! The shards of a cluster, ours or Redis's, as `CLUSTER SHARDS` gives them.

use anyhow::{Context, Result};

use super::connection::{Fields, MapReply, ServerConnection, Target};
use super::output::printable;
use crate::cluster::SlotSet;

pub struct Shard {
    /// Redis's have none, so theirs is made up from their place.
    pub name: String,
    pub slots: SlotSet,
    /// None while it has no primary that works.
    pub primary: Option<Target>,
    pub others: Vec<Target>,
}

impl Shard {
    /// A server that stands for all the slots.
    pub fn whole(server: &Target) -> Self {
        Self { name: String::new(), slots: SlotSet::ALL, primary: Some(server.clone()), others: Vec::new() }
    }

    pub fn primary(&self) -> Result<&Target> {
        self.primary.as_ref().with_context(|| format!("shard {} has no primary", printable(&self.name)))
    }

    pub fn members(&self) -> impl Iterator<Item = &Target> {
        self.primary.iter().chain(&self.others)
    }
}

/// Whether the server belongs to a cluster on a coordinator, whose shards share their libraries.
pub fn is_sharded(info: &Fields) -> bool {
    info.is_cluster() && is_coordinated(info)
}

pub fn is_coordinated(info: &Fields) -> bool {
    info.text("shard_name").is_some()
}

/// In order of their first slots.
pub fn shards(server: &mut ServerConnection) -> Result<Vec<Shard>> {
    let subcommand = if is_sharded(&server.info("default")?) { "NAMEDSHARDS" } else { "SHARDS" };
    let listed: Vec<MapReply> = server.ask(redis::cmd("CLUSTER").arg(subcommand))?;
    let mut shards = listed.into_iter().map(|shard| read(shard, &server.target)).collect::<Result<Vec<_>>>()?;
    shards.sort_by_cached_key(|shard| (shard.slots.iter().next().unwrap_or(u16::MAX), shard.name.clone()));
    for (shard, number) in shards.iter_mut().zip(1..).filter(|(shard, _)| shard.name.is_empty()) {
        shard.name = format!("shard-{number}");
    }
    Ok(shards)
}

/// Those of the server's cluster, or none unless it [`is_sharded`].
pub fn shards_around(server: &mut ServerConnection) -> Result<Vec<Shard>> {
    if is_sharded(&server.info("default")?) { shards(server) } else { Ok(Vec::new()) }
}

fn read(mut shard: MapReply, asked: &Target) -> Result<Shard> {
    let bounds: Vec<u16> = shard.take("slots")?;
    let slots = bounds.as_chunks().0.iter().flat_map(|[first, last]| *first..=*last).collect();
    let (mut primary, mut others) = (None, Vec::new());
    for mut node in shard.take::<Vec<MapReply>>("nodes")? {
        let tls_port = node.take("tls-port").ok().filter(|_| asked.uses_tls());
        let host = node.take::<String>("endpoint").ok().filter(|host| !matches!(&**host, "" | "?"));
        let target = asked.sibling(
            host.as_deref().unwrap_or(asked.host_and_port().0),
            tls_port.map_or_else(|| node.take("port"), Ok)?,
        );
        match node.take::<String>("role")? == "master" && node.take::<String>("health")? == "online" {
            true => primary = Some(target),
            false => others.push(target),
        }
    }
    Ok(Shard { name: shard.take("name").unwrap_or_default(), slots, primary, others })
}
