//! What spans all the shards of a cluster: libraries, messages, and the tool.

mod libraries;
mod messages;
mod moving_in;
mod tool;

use crate::support::{Builder, EtcdCluster, Server, Shard, wait_until};

fn node(shard: &str) -> Builder {
    Server::builder().args(&format!("--cluster-enabled yes --shard {shard}"))
}

/// Shards `a`, `b` and so on with so many servers each, who all know of each other. The first has every slot.
fn shards<const N: usize>(etcd: &EtcdCluster, sizes: [usize; N], args: &str, login: Option<&str>) -> [Shard; N] {
    let mut names = 'a'..;
    let shards = sizes.map(|size| {
        let shard = Shard::with_login(etcd, node(&names.next().unwrap().to_string()).args(args), size, login);
        wait_until("the slots have an owner", || shard.client(0).call("CLUSTER INFO").text().contains("state:ok"));
        shard
    });
    wait_until_acquainted(&shards.each_ref());
    shards
}

fn wait_until_acquainted(shards: &[&Shard]) {
    let total: usize = shards.iter().map(|shard| shard.nodes.len()).sum();
    for mut client in shards.iter().flat_map(|shard| (0..shard.nodes.len()).map(|node| shard.client(node))) {
        wait_until("it knows every server", || client.call("CLUSTER SHARDS").text().matches("online").count() == total);
    }
}

/// Its one function has the library's name, and returns `answer`.
fn library(name: &str, answer: &str) -> String {
    format!(
        "#!lua name={name}\nredis.register_function{{function_name='{name}', flags={{'no-writes'}}, callback=function() return '{answer}' end}}\n"
    )
}
