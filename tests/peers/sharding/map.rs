//! Joining, routing, and what clients and tools are told.

use std::process::Command;

use super::{MOVING, STAYING, Two, moved_to, primary, wait_for_slots};
use crate::support::{EtcdCluster, Program, Server, end_of_move, join_cluster, move_slots, start_move, wait_until};

#[test]
fn every_node_routes_and_describes_the_cluster_as_redis_cli_expects() {
    let Two { a, b, etcd: _etcd } = Two::start(2, "");
    let (mut source, mut target) = (primary(&a), primary(&b));
    target.call("GET {m}").is(moved_to(MOVING, &a));
    source.call("MSET {m}1 x {m}2 y").is("OK");
    move_slots(&mut source, "b", "100,8000-16383");
    source.call("GET {m}1").is(moved_to(MOVING, &b));
    source.eval("return redis.call('GET', '{m}1')", "0").contains("non local key");
    target.call("GET {s}").is(moved_to(STAYING, &a));
    for (shard, node) in [&a, &b].into_iter().flat_map(|shard| [(shard, 0), (shard, 1)]) {
        let mut client = shard.client(node);
        wait_for_slots(&mut client, "b", "100,8000-16383");
        wait_until("all are listed", || client.call("CLUSTER SLOTS").items().iter().all(|it| it.items().len() == 4));
        let ranges = client.call("CLUSTER SLOTS");
        assert_eq!(ranges.items().iter().map(|range| range.items()[0].int()).collect::<Vec<_>>(), [0, 100, 101, 8000]);
        client.call("CLUSTER NODES").contains(" connected 0-99 101-7999\n").contains(" connected 100 8000-16383\n");
        client.call("CLUSTER INFO").contains("cluster_state:ok").contains("known_nodes:4").contains("cluster_size:2");
    }
    let (id, mut replica) = (target.call("CLUSTER MYID").text(), b.client(1 - b.primary()));
    source.call(["CLUSTER", "REPLICAS", &id]).contains(&replica.call("CLUSTER MYID").text());
    replica.call("CLUSTER MYSHARDID").is(target.call("CLUSTER MYSHARDID").text());
    replica.call("GET {m}1").is(moved_to(MOVING, &b));
    replica.call("READONLY").is("OK");
    replica.wait_for_reply("GET {m}1", "x");
    replica.call("GET {s}").is(moved_to(STAYING, &a));
    let mut check = Command::new(Program::peer_binary("REDIS", "redis-cli"));
    let output = check.args(["--cluster", "check", &format!("127.0.0.1:{}", a.nodes[0].port())]).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("2 keys in 2 masters"), "{printed}");

    source.call("CLUSTER RETIRESHARD b").contains("still owns 8385 slots");
    source.call("CLUSTER MOVESLOTS b 16384").fails_with("ERR slots are numbers");
    source.call("CLUSTER MOVESLOTS c 1").fails_with("ERR There is no shard 'c'");
    move_slots(&mut target, "a", "0-16383");
    source.call("CLUSTER RETIRESHARD b").is("OK");
    assert_eq!(source.call("CLUSTER SHARDS").items().len(), 1);
    source.call("MGET {m}1 {m}2").is("[x, y]");
}

#[test]
fn the_first_shard_joins_with_its_data_and_a_later_one_keeps_its_own_aside() {
    let etcd = EtcdCluster::start(1);
    let [first, second] = ["a", "b"].map(|name| {
        let mut server = Server::with("--cluster-enabled yes");
        server.client().call(["SET", "{m}", name]).is("OK");
        server.set_args(&format!("--cluster-enabled yes --shard {name} --coordinator {}", etcd.url("test")));
        server.restart();
        server.client().wait_for_reply("CLUSTER COUNTKEYSINSLOT 15627", "1");
        wait_for_slots(&mut server.client(), "a", "0-16383");
        server
    });
    first.client().wait_for_reply("GET {m}", "a");
    second.wait_for_log("it has keys, but would own no slots");
    second.client().call("DBSIZE").is(1);
    second.client().call("GET {m}").fails_with("MOVED");
    start_move(&mut first.client(), "b", MOVING);
    assert!(end_of_move(&mut first.client()).field("error").text().contains("it has keys"));
    second.client().call("FLUSHALL").is("OK");
    wait_for_slots(&mut second.client(), "b", "");
    move_slots(&mut first.client(), "b", MOVING);
    second.client().call("GET {m}").is("a");
}

#[test]
fn a_shard_can_claim_given_slots_and_the_rest_are_not_served() {
    let etcd = EtcdCluster::start(1);
    let shard = join_cluster(&etcd, Server::builder().args("--shard-slots 0-9000"), "a", 1);
    let mut client = primary(&shard);
    client.call("SET {s} 1").is("OK");
    client.call("SET {m} 1").fails_with("CLUSTERDOWN Hash slot not served");
    client.call("CLUSTER INFO").contains("cluster_state:fail").contains("cluster_slots_assigned:9001");
}

#[test]
fn the_shards_refill_an_etcd_that_is_restored_or_emptied() {
    let mut two = Two::start(1, "");
    let (mut source, mut target) = two.clients();
    source.call("SET {m} 1").is("OK");
    two.etcd.snapshot();
    move_slots(&mut source, "b", MOVING);
    for empties in [false, true] {
        two.etcd.stop();
        target.call("INCR {m}").succeeds();
        if empties {
            two.etcd.wipe();
        } else {
            two.etcd.restore();
        }
        two.etcd.start_again();
        wait_until("etcd has the map again", || {
            assert!(source.call("INCR {m}").is_error());
            let map = two.etcd.ctl(&["get", "/test/slots"]);
            map.contains(r#""slots":"0-15626,15628-16383""#) && map.contains(r#""slots":"15627""#)
        });
    }
    target.call("GET {m}").is("'3'");
    source.wait_for_reply("GET {m}", &moved_to(MOVING, &two.b));
}

#[test]
fn a_shard_that_comes_back_with_old_files_gives_up_what_has_moved_since() {
    let mut two = Two::start(1, "--appendonly no --save ''");
    let (mut source, mut target) = two.clients();
    source.pipeline(["SET {m} old", "SET {s} kept", "SAVE"]);
    move_slots(&mut source, "b", MOVING);
    target.call("SET {m} new").is("OK");
    two.a.nodes[0].crash_and_restart();
    let mut source = primary(&two.a);
    source.call("GET {m}").fails_with("MOVED");
    source.wait_for_reply("KEYS *", "[{s}]");
}
