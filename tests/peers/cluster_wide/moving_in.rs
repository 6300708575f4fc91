//! From a live Redis Cluster, or to a server with a coordinator.

use std::sync::atomic::{AtomicI64, Ordering};

use super::library;
use crate::support::{Client, EtcdCluster, Port, Program, Server, Workspace, wait_until, while_writing};

const SLOTS: [&str; 2] = ["0 5000 12000 16383", "5001 11999"];
/// A hash tag on each shard.
const TAGS: [&str; 2] = ["{foo}", "{c}"];

fn logged_in(server: &Server) -> Client {
    let mut client = server.client();
    client.call("AUTH pw").is("OK");
    client
}

fn url(server: &Server) -> String {
    format!("redis://:pw@127.0.0.1:{}", server.port())
}

fn move_in_from(peer: &Program) {
    let (etcd, work, buses) = (EtcdCluster::start(1), Workspace::new(), [Port::reserve(), Port::reserve()]);
    let args = "--cluster-enabled yes --requirepass pw --bind 127.0.0.1 --repl-diskless-sync-delay 0 --cluster-port";
    let old = buses.each_ref().map(|bus| peer.builder().args(&format!("{args} {}", bus.number)).start());
    let mut clients = old.each_ref().map(logged_in);
    for (index, client) in clients.iter_mut().enumerate() {
        client.call(format!("CLUSTER ADDSLOTSRANGE {}", SLOTS[index])).is("OK");
        client.call(format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1)).is("OK");
    }
    clients[0].call(format!("CLUSTER MEET 127.0.0.1 {} {}", old[1].port(), buses[1].number)).is("OK");
    for (index, client) in clients.iter_mut().enumerate() {
        wait_until("the old cluster serves", || client.call("CLUSTER INFO").text().contains("state:ok"));
        client.load(&library("both", ""));
        client.load(&library(&format!("only{index}"), "yes"));
        // Each takes those that are its own.
        client.pipeline((0..1000).map(|n| format!("SET key{n} {n} EX 1000")));
    }

    let report = work.run(format!("migrate check --json --save moonwake.conf {}", url(&old[0]))).exits(0).json();
    let config = format!("{}coordinator {}\n", work.read("moonwake.conf"), etcd.url("test"));
    let start = |shard: usize| {
        let server = Server::builder().config(&config).args(report["shards"][shard].as_str().unwrap()).start();
        logged_in(&server).wait_for_info("master_link_status", "up");
        server
    };
    let first = start(0);
    let migrate = |command: &str| work.run(format!("migrate {command} {} {}", url(&old[1]), url(&first)));
    migrate("check").exits(1).says("no moonwake server follows");
    migrate("verify").exits(1).says("no server of B has the slots 5001-11999");
    migrate("switch").exits(1).says("no moonwake server follows");
    let mut second = start(1);

    let written = [AtomicI64::new(0), AtomicI64::new(0)];
    std::thread::scope(|scope| {
        for ((mut client, tag), written) in clients.into_iter().zip(TAGS).zip(&written) {
            scope.spawn(move || {
                wait_until("the old cluster refuses writes", || {
                    let reply = client.call(format!("INCR {tag}"));
                    written.fetch_add((!reply.is_error()).into(), Ordering::Relaxed);
                    reply.text().contains("NOREPLICAS")
                })
            });
        }
        migrate("check").exits(0);
        migrate("verify").exits(0);
        migrate("switch").exits(0);
    });
    migrate("switch").exits(0);
    for server in [&first, &second] {
        wait_until("it has every library", || logged_in(server).call("FUNCTION LIST").items().len() == 3);
    }
    let ran = migrate("verify");
    ran.exits(1).says("library only0: only in B").says("2 differences in 1002 keys");

    // It has joined, so its `replicaof` no longer counts.
    second.restart();
    let replica = Server::builder().config(&config).args("--shard shard-2").start();
    logged_in(&replica).wait_for_info("shard_in_sync_count", 2);
    for (index, mut client) in [logged_in(&first), logged_in(&second)].into_iter().enumerate() {
        client.call(format!("INCR {}", TAGS[index])).is(written[index].load(Ordering::Relaxed) + 1);
        client.call(format!("GET {}", TAGS[1 - index])).fails_with("MOVED");
        client.wait_for_reply(&format!("FCALL only{} 0", 1 - index), "yes");
    }
}

#[test]
fn a_redis_cluster_moves_in_with_its_slot_map() {
    move_in_from(&Program::Redis);
}

#[test]
fn a_valkey_cluster_moves_in_with_its_slot_map() {
    move_in_from(&Program::Valkey);
}

#[test]
fn a_lone_redis_moves_to_a_server_with_a_coordinator() {
    let (etcd, work) = (EtcdCluster::start(1), Workspace::new());
    let old = Program::Redis.builder().args("--requirepass pw --repl-diskless-sync-delay 0").start();
    let args = format!("--requirepass pw --coordinator {}", etcd.url("test"));
    let new = Server::builder().args(&args).replica_of(&old).start();
    logged_in(&new).wait_for_info("master_link_status", "up");
    let written = while_writing(logged_in(&old), || {
        logged_in(&new).wait_for_reply("EXISTS counter", "1");
        for command in ["check", "switch"] {
            work.run(format!("migrate {command} {} {}", url(&old), url(&new))).exits(0);
        }
    });
    logged_in(&new).call("INCR counter").is(written + 1);
    logged_in(&old).call("INCR counter").fails_with("NOREPLICAS");
}
