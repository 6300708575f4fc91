//! Which servers `up` runs.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Arrangement {
    /// A fixed primary and its replicas.
    Plain,
    /// One shard, whose primary etcd chooses.
    Failover,
    /// This many shards, in cluster mode.
    Cluster(u16),
}

/// Servers are numbered from 0, shard after shard, and take their ports in that order.
#[derive(Clone, Copy)]
pub struct FleetLayout {
    pub arrangement: Arrangement,
    pub first_port: u16,
    /// For each shard.
    pub replicas: u16,
}

impl FleetLayout {
    pub fn new(arrangement: Arrangement, first_port: u16, replicas: u16) -> Result<Self> {
        let layout = Self { arrangement, first_port, replicas };
        let servers = replicas.checked_add(1).and_then(|each| each.checked_mul(layout.shards()));
        let last_port = servers.and_then(|servers| first_port.checked_add(servers - 1));
        last_port.map(|_| layout).context("the servers' ports would pass 65535: lower --port")
    }

    pub fn has_coordinator(self) -> bool {
        self.arrangement != Arrangement::Plain
    }

    pub fn shards(self) -> u16 {
        if let Arrangement::Cluster(shards) = self.arrangement { shards } else { 1 }
    }

    pub fn members(self, shard: u16) -> Range<u16> {
        shard * (self.replicas + 1)..(shard + 1) * (self.replicas + 1)
    }

    pub fn shard_of(self, number: u16) -> u16 {
        number / (self.replicas + 1)
    }

    pub fn shard_name(self, shard: u16) -> String {
        if let Arrangement::Cluster(_) = self.arrangement { format!("shard-{}", shard + 1) } else { "main".into() }
    }

    /// What messages call a server. Where roles change, it names none.
    pub fn label(self, number: u16) -> String {
        match (self.arrangement, number) {
            (Arrangement::Plain, 0) => "primary".into(),
            (Arrangement::Plain, _) => "replica".into(),
            _ => format!("node {}", self.first_port + number),
        }
    }

    pub fn folder(self, number: u16) -> PathBuf {
        let node = format!("node-{}", number % (self.replicas + 1) + 1);
        match (self.arrangement, number) {
            (Arrangement::Plain, 0) => "primary".into(),
            (Arrangement::Plain, _) => format!("replica-{number}").into(),
            (Arrangement::Failover, _) => node.into(),
            (Arrangement::Cluster(_), _) => [self.shard_name(self.shard_of(number)), node].iter().collect(),
        }
    }
}
