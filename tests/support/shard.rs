//! Servers that share a coordinator and a shard.

use super::{Builder, Client, EtcdCluster, Server, wait_for, wait_until};

pub struct Shard {
    pub nodes: Vec<Server>,
    /// What each client sends first.
    login: Option<String>,
}

impl Shard {
    /// `count` nodes of the deployment `test`, all in sync.
    #[track_caller]
    pub fn of(etcd: &EtcdCluster, node: Builder, count: usize) -> Self {
        Self::with_login(etcd, node, count, None)
    }

    /// The same, for nodes that want this `AUTH` command.
    #[track_caller]
    pub fn with_login(etcd: &EtcdCluster, node: Builder, count: usize, login: Option<&str>) -> Self {
        let node = node.args(&format!("--coordinator {}", etcd.url("test")));
        let shard = Self { nodes: (0..count).map(|_| node.clone().start()).collect(), login: login.map(String::from) };
        shard.wait_until_whole();
        shard
    }

    /// Servers that have been started with the same coordinator, once all are in sync.
    #[track_caller]
    pub fn from_running(nodes: Vec<Server>) -> Self {
        let shard = Self { nodes, login: None };
        shard.wait_until_whole();
        shard
    }

    pub fn client(&self, node: usize) -> Client {
        let mut client = self.nodes[node].client();
        self.login.iter().for_each(|login| client.call(login).is("OK"));
        client
    }

    /// A field of `INFO replication`. A node that changes its role hangs up, which gives `None`.
    fn info(&self, node: usize, field: &str) -> Option<String> {
        let mut client = self.nodes[node].client();
        self.login.iter().try_for_each(|login| client.try_call(login).map(drop)).ok()?;
        client.try_call("INFO replication").ok()?.info_field(field)
    }

    /// Waits until one of these nodes is the primary.
    #[track_caller]
    pub fn primary_among(&self, nodes: impl Iterator<Item = usize> + Clone) -> usize {
        let is = |node, field, value| self.info(node, field).is_some_and(|it| it == value);
        wait_for("there is a primary", || {
            nodes.clone().find(|it| is(*it, "role", "master") && is(*it, "shard_has_primary", "1"))
        })
    }

    /// Every node must be running.
    #[track_caller]
    pub fn primary(&self) -> usize {
        self.primary_among(0..self.nodes.len())
    }

    /// Until every node says that all are in sync, in the same epoch.
    #[track_caller]
    pub fn wait_until_whole(&self) {
        wait_until("the shard is whole", || {
            let whole = [Some(self.nodes.len().to_string()), Some("1".into()), self.info(0, "shard_epoch")];
            let fields = ["shard_in_sync_count", "shard_has_primary", "shard_epoch"];
            (0..self.nodes.len()).all(|node| fields.map(|field| self.info(node, field)) == whole)
        });
    }
}
