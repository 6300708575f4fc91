//! A shard as a Sentinel would see it.

use crate::cluster::coordinator::{ClusterView, ShardView};
use crate::cluster::{ShardMember, Transport};
use crate::server::Server;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    pub host: String,
    pub port: u16,
    /// Clients should keep away from it.
    pub is_down: bool,
}

impl Instance {
    pub fn of(member: &ShardMember, transport: Transport, is_down: bool) -> Self {
        Self { id: member.id.clone(), host: member.host.clone(), port: member.ports.by(transport), is_down }
    }

    pub fn address(&self) -> String {
        if self.host.contains(':') {
            format!("[{}]:{}", self.host, self.port)
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }

    pub fn is_at(&self, other: &Self) -> bool {
        (&self.host, self.port) == (&other.host, other.port)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub name: String,
    pub epoch: u64,
    pub primary: Instance,
    /// One that is not in sync counts as down: it may be empty, or far behind.
    pub replicas: Vec<Instance>,
    /// The other running members, which answer as Sentinels too.
    pub sentinels: Vec<Instance>,
    /// This server is out of touch, so another may know of a later primary.
    pub is_doubtful: bool,
}

/// The server that looks.
pub struct Observer<'a> {
    id: &'a str,
    /// The epoch in which it is the primary, or hears from the primary. It knows this before etcd does.
    active_in: Option<u64>,
    transport: Transport,
}

impl<'a> Observer<'a> {
    pub fn of(server: &'a Server, transport: Transport) -> Self {
        let status = server.replication.failover.as_ref().map(|failover| failover.status());
        let active_in = status.filter(|status| status.is_active).map(|status| status.epoch());
        Self { id: &server.node_id, active_in, transport }
    }

    /// `None` until the shard has had a primary.
    pub fn sight(&self, view: &ClusterView, shard: &ShardView) -> Option<Sighting> {
        let myself = shard.members.iter().find(|member| member.node.id == self.id);
        // A server that is cut off cannot tell etcd so, and goes on seeing itself as active.
        let is_doubtful =
            self.active_in.is_none() && (view.etcd_error.is_some() || myself.is_some_and(|me| me.is_active));
        let is_up = shard.primary().is_some() || myself.is_some() && self.active_in == Some(shard.epoch);
        let instance = |member, is_down| Instance::of(member, self.transport, is_down);
        let others = shard.members.iter().filter(|member| member.is_running && member.node.id != self.id);
        let announced = shard.replicas().filter(|member| !member.node.is_hidden);
        Some(Sighting {
            name: shard.name.clone(),
            epoch: shard.epoch,
            primary: instance(shard.last_primary()?, is_doubtful || !is_up),
            replicas: announced.map(|it| instance(&it.node, !(it.is_running && it.is_in_sync))).collect(),
            sentinels: others.map(|member| instance(&member.node, false)).collect(),
            is_doubtful,
        })
    }

    pub fn sight_all(&self, view: &ClusterView) -> Vec<Sighting> {
        view.shards.values().filter_map(|shard| self.sight(view, shard)).collect()
    }
}
