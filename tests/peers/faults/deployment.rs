//! Shards of real servers and their etcd, each process on its own host.

use std::net::SocketAddr;
use std::ops::Range;

use super::etcd::Quorum;
use super::network::{Host, Trial};
use super::node::{Node, connect};
use super::workload::{LIBRARY, keys};
use crate::support::{Server, Value, wait_for, wait_until};

pub struct Deployment {
    pub etcd: Quorum,
    /// Shard after shard.
    pub nodes: Vec<Node>,
    shards: &'static [&'static str],
    /// Each node's id when the shards were last whole.
    ids: Vec<String>,
}

impl Deployment {
    /// With several shards it is a cluster, in which the first has every slot.
    pub fn start(trial: &Trial, shards: &'static [&'static str], nodes_each: usize) -> Self {
        let etcd = Quorum::start(&trial.folder);
        let mut args = format!("--coordinator etcd://{}/test --enable-debug-command yes", etcd.endpoints());
        args += if shards.len() > 1 { " --cluster-enabled yes" } else { "" };
        let node = |at: usize| {
            let server = Server::builder().args(&args).args(&format!("--shard {}", shards[at / nodes_each]));
            Node::new(Host::plug_in(at as u8), server, &trial.folder)
        };
        let nodes = (0..shards.len() * nodes_each).map(node).collect();
        let mut deployment = Self { etcd, nodes, shards, ids: Vec::new() };
        deployment.nodes[..nodes_each].iter_mut().for_each(Node::revive);
        wait_until("the library is loaded", || {
            let primary = deployment.primary(0).and_then(|at| connect(deployment.nodes[at].address()).ok());
            let reply = primary.and_then(|mut client| client.try_call(["FUNCTION", "LOAD", "REPLACE", LIBRARY]).ok());
            reply.is_some_and(|reply| !reply.is_error())
        });
        deployment.revive();
        deployment.wait_until_whole();
        deployment
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.nodes.iter().map(Node::address).collect()
    }

    fn nodes_each(&self) -> usize {
        self.nodes.len() / self.shards.len()
    }

    pub fn shard_of(&self, node: usize) -> usize {
        node / self.nodes_each()
    }

    pub fn members(&self, shard: usize) -> Range<usize> {
        shard * self.nodes_each()..(shard + 1) * self.nodes_each()
    }

    /// The first member that says it is the primary.
    pub fn primary(&self, shard: usize) -> Option<usize> {
        self.members(shard).find(|at| self.nodes[*at].info("role").is_some_and(|role| role == "master"))
    }

    pub fn primaries(&self) -> Vec<usize> {
        (0..self.shards.len()).filter_map(|shard| self.primary(shard)).collect()
    }

    /// The in-sync set of this node's shard, as etcd has it. Empty if etcd does not say.
    pub fn in_sync_with(&self, node: usize) -> Vec<usize> {
        let shard = self.shard_of(node);
        let record = self.etcd.read(&format!("/test/shards/{}/record", self.shards[shard])).unwrap_or_default();
        self.members(shard).filter(|at| record.to_string().contains(&self.ids[*at])).collect()
    }

    /// Ends every fault.
    pub fn revive(&mut self) {
        let hosts = self.nodes.iter().map(|node| node.host).chain(self.etcd.hosts).chain([Host::CLIENTS]);
        hosts.for_each(Host::listen_to_all);
        self.etcd.start_members();
        self.nodes.iter_mut().for_each(Node::revive);
    }

    pub fn wait_until_whole(&mut self) {
        self.etcd.wait_until_healthy();
        wait_until("every shard is whole", || self.is_whole());
    }

    /// Whether etcd has every node in its shard's in-sync set, and every node agrees.
    pub fn is_whole(&mut self) -> bool {
        std::thread::sleep(std::time::Duration::from_millis(100));
        let size = self.nodes_each();
        let is_linked = |node: &Node| node.info("master_link_status").is_some_and(|status| status == "up");
        let agrees = |node: &Node| node.info("shard_in_sync_count") == Some(size.to_string());
        self.ids = self.nodes.iter().map_while(|node| node.info("shard_node_id")).collect();
        self.ids.len() == self.nodes.len()
            && self.nodes.iter().all(agrees)
            && self.nodes.iter().filter(|node| is_linked(node)).count() == self.nodes.len() - self.shards.len()
            && (0..self.nodes.len()).step_by(size).all(|node| self.in_sync_with(node).len() == size)
    }

    /// An object's journal, once the members of one shard, and no other node, hold the same.
    pub fn journal(&self, object: usize) -> Vec<i64> {
        let copy = |node: &Node| {
            let mut client = connect(node.address()).ok()?;
            client.try_call("READONLY").ok()?;
            let reply = client.try_call(format!("LRANGE {} 0 -1", keys(object)[1])).ok()?;
            (!reply.is_error()).then_some(reply.value)
        };
        wait_for(&format!("one shard's members agree on object {object}"), || {
            let copies: Vec<_> = self.nodes.iter().filter_map(copy).collect();
            let agree = copies.len() == self.nodes_each() && copies.iter().all(|copy| *copy == copies[0]);
            agree.then(|| copies[0].items().iter().map(Value::int).collect())
        })
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        for node in self.nodes.iter().filter(|_| std::thread::panicking()) {
            let info = node.ask("INFO replication").map(|info| info.text().replace("\r\n", " "));
            eprintln!("{} says: {}", node.host, info.unwrap_or_default());
        }
    }
}
