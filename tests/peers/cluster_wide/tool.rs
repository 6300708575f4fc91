use rustix::process::Signal;

use super::{library, shards};
use crate::support::{EtcdCluster, Server, Shard, Workspace, wait_until};

fn slot_counts(server: &Server) -> Vec<usize> {
    let map = moonwake::cluster::SlotMap::decode(server.client().call("CLUSTER SLOTMAP").bytes()).unwrap();
    map.shards.values().filter(|shard| !shard.retired).map(|shard| shard.slots.len()).collect()
}

fn keys_in(shards: &[Shard]) -> Vec<i64> {
    shards.iter().map(|shard| shard.client(shard.primary()).call("DBSIZE").text().parse().unwrap()).collect()
}

#[test]
fn a_rebalance_and_a_removal_can_be_interrupted_and_run_again() {
    let (etcd, work) = (EtcdCluster::start(1), Workspace::new());
    let all = shards(&etcd, [1, 1, 1], "", None);
    let [a, b, c] = all.each_ref().map(|shard| &shard.nodes[0]);
    a.client().pipeline((0..3000).map(|n| format!("SET key{n} {n}")));
    let rebalance = format!("cluster rebalance {}", b.url());
    work.run(format!("{rebalance} --dry-run")).exits(0).says("a -> b: 5461 slots").says("10922 slots would move");
    assert_eq!(slot_counts(a), [16384, 0, 0]);

    // It gets as far as the shard that is frozen.
    c.pause();
    let mut running = work.spawn(&rebalance);
    wait_until("some slots have moved", || slot_counts(a)[1] > 0);
    running.stop(Signal::KILL);
    c.resume();
    work.run(&rebalance).exits(0).says("balanced");
    assert_eq!(slot_counts(c), [5462, 5461, 5461]);
    work.run(&rebalance).exits(0).says("Moved 0 slots");
    assert!(keys_in(&all).iter().all(|keys| *keys > 900));

    let remove = |name: &str| work.run(format!("cluster remove-shard {} {name}", a.url()));
    remove("d").exits(1).says("the shards are a, b, c");
    remove("a").exits(0).says("Moved 5462 slots");
    remove("a").exits(0).says("Moved 0 slots");
    assert_eq!(slot_counts(b), [8192, 8192]);
    remove("b").exits(0);
    remove("c").exits(1).says("only shard");
    assert_eq!(keys_in(&all), [0, 0, 3000]);
    let lone = Server::start();
    work.run(format!("cluster rebalance {}", lone.url())).exits(1).says("not in a cluster");
}

#[test]
fn one_url_stands_for_the_whole_cluster() {
    let (etcd, work) = (EtcdCluster::start(1), Workspace::new());
    let [a, mut b] = shards(&etcd, [2, 1], "", None);
    let (url, other) = (a.nodes[1 - a.primary()].url(), format!("127.0.0.1:{}", b.nodes[0].port()));
    work.run(format!("cluster rebalance {url}")).exits(0);
    work.write("lua/one.lua", library("one", "v1"));
    let ran = work.run(format!("functions deploy lua {url} --verify 'moonwake call one'"));
    ran.exits(0).says("Deployed to shard b").says(format!("Verified {other}"));
    // These two keys are on different shards.
    for key in ["foo", "bar"] {
        work.run(format!("call --url {url} one {key}")).exits(0).says("v1");
    }
    work.run(format!("functions diff lua {url}")).exits(0).says(format!("{other}: same as"));
    assert_eq!(work.run(format!("status --json {url}")).exits(0).json()["servers"].as_array().unwrap().len(), 3);

    work.write("lua/one.lua", library("one", "v2"));
    let fails_on_b = format!("test $MOONWAKE_PORT != {}", b.nodes[0].port());
    work.run(format!("functions deploy lua {url} --verify '{fails_on_b}'")).exits(1).says("Rolled back");
    let (mut deploy, mut client) = (work.spawn(format!("functions deploy lua {url} --shadow 1")), b.client(0));
    while !deploy.has_ended() {
        client.call("FCALL one 0").is("v1");
    }
    deploy.finish().exits(1).says("the new code differed");

    b.nodes[0].kill();
    work.run(format!("status {url}")).exits(1).says(&other);
    work.run(format!("functions deploy lua {url}")).exits(0).says("Shard b is down");
    work.run(format!("functions diff lua {url}")).exits(2);
}
