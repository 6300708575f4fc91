//! Shards on a real etcd: the slot map, routing, and moves.

mod faults;
mod map;
mod moves;

use crate::support::{Client, EtcdCluster, Server, Shard, join_cluster, slots_of, wait_until};

/// The slot of the tag `{m}`, which the tests move, and that of `{s}`, which stays.
const MOVING: &str = "15627";
const STAYING: &str = "3828";

/// The shard `a` with every slot, and `b` with none.
struct Two {
    a: Shard,
    b: Shard,
    etcd: EtcdCluster,
}

impl Two {
    fn start(nodes: usize, args: &str) -> Self {
        let etcd = EtcdCluster::start(1);
        let node = Server::builder().args("--enable-debug-command yes").args(args);
        let [a, b] = ["a", "b"].map(|name| join_cluster(&etcd, node.clone(), name, nodes));
        wait_until("each knows the other", || {
            [&a, &b].iter().all(|shard| primary(shard).call("CLUSTER SHARDS").items().len() == 2)
        });
        Self { a, b, etcd }
    }

    fn clients(&self) -> (Client, Client) {
        (primary(&self.a), primary(&self.b))
    }
}

fn primary(shard: &Shard) -> Client {
    shard.client(shard.primary())
}

fn moved_to(slot: &str, shard: &Shard) -> String {
    format!("(error) MOVED {slot} 127.0.0.1:{}", shard.nodes[shard.primary()].port())
}

#[track_caller]
fn wait_for_slots(client: &mut Client, shard: &str, slots: &str) {
    wait_until("the map is as expected", || slots_of(client, shard).is_some_and(|known| known == slots));
}
