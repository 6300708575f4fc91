//! Failover on etcd, with real processes on loopback. How long it takes is measured in benches/.

use std::time::Duration;

use crate::support::{Builder, Client, EtcdCluster, Http, Server, Shard, Workspace, wait_for, wait_until};

const LIBRARY: &str = "#!lua name=stock
redis.register_function('take', function(keys) return redis.call('DECR', keys[1]) end)";

fn node() -> Builder {
    Server::builder().args("--enable-debug-command yes --busy-reply-threshold 100")
}

pub fn shard_of(count: usize) -> (EtcdCluster, Shard) {
    let etcd = EtcdCluster::start(1);
    let shard = Shard::of(&etcd, node(), count);
    (etcd, shard)
}

/// The primary, and then the others.
pub fn roles<const N: usize>(shard: &Shard) -> [usize; N] {
    let primary = shard.primary();
    std::array::from_fn(|place| (primary + place) % N)
}

/// A change of role closes connections, so each try has its own.
pub fn until_info(server: &Server, field: &str, part: &str) {
    let value = || server.client().try_call("INFO").ok()?.info_field(field);
    wait_until(&format!("{field} has {part:?}"), || value().is_some_and(|value| value.contains(part)));
}

pub fn until_reply(server: &Server, request: &str, expected: &str) {
    let reply = || server.client().try_call(request).map(|reply| reply.text());
    wait_until(&format!("{request} gives {expected}"), || reply().is_ok_and(|reply| reply == expected));
}

fn is_never_answered_with_success(client: &mut Client) {
    if let Ok(reply) = client.try_read() {
        assert!(reply.is_error(), "{}", reply.text());
    }
}

#[test]
fn a_killed_primary_is_replaced_with_everything_that_it_acknowledged() {
    let (_etcd, mut shard) = shard_of(3);
    let [old, first, second] = roles(&shard);
    let mut client = shard.client(old);
    let epoch = client.info_int("shard_epoch");
    client.load(LIBRARY);
    let digest = client.call(["SCRIPT", "LOAD", "return redis.call('GET', 'stock')"]).text();
    client.pipeline(["FCALL take 1 stock"; 500]).last().unwrap().is(-500);
    let token = client.call("REPLTOKEN").text();
    shard.nodes[old].kill();

    let new = shard.primary_among([first, second].into_iter());
    let mut client = shard.client(new);
    client.call(format!("EVALSHA {digest} 0")).is("'-500'");
    client.call(format!("WAITTOKEN {token} 0")).succeeds();
    client.call("FCALL take 1 stock").is(-501);
    assert_eq!(client.info_int("shard_epoch"), epoch + 1);
    shard.nodes[old].start_again();
    shard.wait_until_whole();
    assert_eq!((client.info_int("sync_full"), client.info_int("sync_partial_ok")), (0, 2));
    shard.client(old).call("GET stock").is("'-501'");
    for command in ["REPLICAOF NO ONE", "SLAVEOF 127.0.0.1 1", "FAILOVER", "PSYNC ? -1 FAILOVER"] {
        shard.client(old).call(command).fails_with("ERR The coordinator chooses");
        client.call(command).fails_with("ERR The coordinator chooses");
    }
    client.call("CONFIG SET replica-read-only no").fails_with("ERR").contains("coordinator");
}

#[test]
fn the_tool_and_a_shutdown_hand_over_even_from_under_a_stuck_script() {
    let (_etcd, mut shard) = shard_of(3);
    let ([first, second, third], tool) = (roles(&shard), Workspace::new());
    shard.client(first).call("SET k 1").is("OK");
    let mut bystander = shard.client(first);
    bystander.call("PING").is("PONG");
    let target = format!("127.0.0.1:{}", shard.nodes[third].port());
    tool.run(format!("failover {} --to {target}", shard.nodes[second].url())).exits(0).says(&target);
    bystander.is_closed();
    shard.wait_until_whole();
    assert_eq!((shard.primary(), shard.client(third).info_int("sync_full")), (third, 0));

    // However long it runs, a script is no reason to fail over.
    let (mut stuck, epoch) = (shard.client(third), shard.client(third).info("shard_epoch"));
    stuck.send(["EVAL", "redis.call('INCR', 'k') while true do end", "0"]);
    assert!(stuck.is_silent_for(Duration::from_secs(3)));
    assert_eq!(shard.client(first).info("shard_epoch"), epoch);
    tool.run(format!("failover {}", shard.nodes[third].url())).exits(0);
    is_never_answered_with_success(&mut stuck);
    shard.wait_until_whole();

    let leaving = shard.primary();
    shard.client(leaving).call("INCR k").is(2);
    assert!(shard.nodes[leaving].terminate().success());
    assert!(shard.nodes[leaving].log().contains(&format!("In epoch {}", epoch.parse::<u64>().unwrap() + 2)));
    let heir = shard.primary_among((0..3).filter(|node| *node != leaving));
    shard.client(heir).call("INCR k").is(3);
}

#[test]
fn a_frozen_primary_answers_nothing_when_it_wakes() {
    let (_etcd, shard) = shard_of(2);
    let [old, new] = roles(&shard);
    let [mut reader, mut writer, mut blocked] = [(); 3].map(|()| shard.client(old));
    writer.call("SET lock first").is("OK");
    reader.call("PING").is("PONG");
    blocked.send("BLPOP queue 1");
    shard.nodes[old].pause();
    shard.primary_among([new].into_iter());
    shard.client(new).pipeline(["SET lock second", "RPUSH queue job"]).last().unwrap().is(1);
    let mut newcomer = shard.client(old);
    reader.send("GET lock");
    newcomer.send("GET lock");
    writer.send("SET lost 1");
    shard.nodes[old].resume();
    is_never_answered_with_success(&mut reader);
    is_never_answered_with_success(&mut writer);
    assert!(newcomer.try_read().map_or(true, |reply| reply.is_error() || reply.text() == "second"));
    // Its time may have been up just before the freeze, on a slow machine.
    assert!(blocked.try_read().map_or(true, |reply| reply.is_error() || reply.text() == "nil"));
    shard.wait_until_whole();
    shard.client(old).call("MGET lock lost").is("[second, nil]");
}

#[test]
fn nothing_unconfirmed_is_shown_and_only_etcd_can_let_it_through() {
    let (mut etcd, shard) = shard_of(2);
    let [primary, replica] = roles(&shard);
    let [mut writer, mut reader, mut subscriber, mut blocked] = [(); 4].map(|()| shard.client(primary));
    subscriber.call("SUBSCRIBE news").succeeds();
    blocked.send("BLPOP queue 0");
    reader.wait_for_info("blocked_clients", 1);
    etcd.stop();
    // For longer than any lease, a whole shard needs no etcd.
    assert!(blocked.is_silent_for(Duration::from_secs(3)));
    writer.call("SET k whole").is("OK");
    assert_eq!(writer.info("coordinator_status"), "down");

    shard.nodes[replica].pause();
    writer.send([
        "EVAL",
        "redis.call('SET', 'k', 'x') redis.call('RPUSH', 'queue', 1) redis.call('PUBLISH', 'news', 1)",
        "0",
    ]);
    reader.wait_for_info("blocked_clients", 0);
    reader.call("GET k").fails_with("MASTERDOWN");
    writer.read().fails_with("UNCONFIRMED");
    is_never_answered_with_success(&mut blocked);
    is_never_answered_with_success(&mut subscriber);
    until_info(&shard.nodes[primary], "shard_no_primary_reason", "cannot reach");
    shard.client(primary).call("SET k refused").fails_with("MASTERDOWN");

    etcd.start_again();
    until_reply(&shard.nodes[primary], "GET k", "x");
    shard.nodes[replica].resume();
    shard.wait_until_whole();
}

#[test]
fn a_silent_replica_is_left_behind_and_never_promoted_unless_forced() {
    let (etcd, mut shard) = shard_of(2);
    let ([primary, replica], tool) = (roles(&shard), Workspace::new());
    let mut client = shard.client(primary);
    client.call("CONFIG SET min-replicas-to-write 1").is("OK");
    client.call("SET k both").is("OK");
    shard.nodes[replica].pause();
    assert!(client.call("SET other 1").is_error());
    shard.client(primary).call("SET other 1").fails_with("NOREPLICAS");
    shard.nodes[replica].resume();
    shard.wait_until_whole();

    shard.nodes[replica].kill();
    shard.client(primary).pipeline(["CONFIG SET min-replicas-to-write 0", "SET k alone"]).last().unwrap().is("OK");
    shard.nodes[primary].kill();
    let metrics = Http::reserve();
    shard.nodes[replica].set_args(&format!("--coordinator {} --metrics-port {}", etcd.url("test"), metrics.0.number));
    shard.nodes[replica].start_again();
    until_info(&shard.nodes[replica], "shard_no_primary_reason", "have missed writes");
    let shown = metrics.get("/metrics");
    assert!(shown.contains("moonwake_shard_no_primary{reason=\"the running servers have missed writes"), "{shown}");
    assert!(shown.contains(&format!("port=\"{}\"}} 1", shard.nodes[primary].port())), "{shown}");
    shard.nodes[replica].wait_for_log("No primary: the running servers have missed writes");
    let url = shard.nodes[replica].url();
    tool.run(format!("failover {url}")).exits(1).says("have missed writes");
    tool.run(format!("failover {url} --force")).exits(0).says("may be lost");
    shard.client(replica).call("GET k").is("both");
    shard.nodes[primary].start_again();
    shard.wait_until_whole();
    shard.client(primary).call("GET k").is("both");
    shard.nodes[primary].wait_for_log("discarded-");
}

#[test]
fn a_wiped_or_forgetful_primary_gets_its_data_back() {
    let (_etcd, mut shard) = shard_of(2);
    let [wiped, other] = roles(&shard);
    let mut client = shard.client(wiped);
    client.call("SET k 1").is("OK");
    let id = client.info("shard_node_id");
    shard.nodes[wiped].kill();
    std::fs::remove_dir_all(shard.nodes[wiped].dir()).unwrap();
    std::fs::create_dir(shard.nodes[wiped].dir()).unwrap();
    shard.nodes[wiped].start_again();
    until_reply(&shard.nodes[wiped], "GET k", "1");
    shard.wait_until_whole();
    assert_eq!(shard.primary(), other);
    assert_ne!(shard.client(wiped).info("shard_node_id"), id);

    shard.client(other).pipeline(["CONFIG SET appendonly no", "INCR k"]).last().unwrap().is(2);
    shard.nodes[other].crash_and_restart();
    until_reply(&shard.nodes[other], "GET k", "2");
    shard.wait_until_whole();
    assert_eq!(shard.primary(), wiped);
}

#[test]
fn an_empty_etcd_is_refilled_and_a_stale_backup_promotes_nobody() {
    let (mut etcd, mut shard) = shard_of(2);
    let [primary, replica] = roles(&shard);
    shard.client(primary).call("SET k 1").is("OK");
    let epoch = shard.client(primary).info_int("shard_epoch");
    etcd.wipe();
    etcd.start_again();
    wait_until("the record is back", || etcd.ctl(&["get", "/test/shards/main/record"]).contains("\"doubt\":null"));
    assert_eq!(shard.client(primary).info_int("shard_epoch"), epoch);
    shard.wait_until_whole();

    etcd.snapshot();
    shard.nodes[replica].kill();
    shard.client(primary).call("INCR k").is(2);
    shard.nodes[primary].kill();
    etcd.restore();
    etcd.start_again();
    shard.nodes[replica].start_again();
    until_info(&shard.nodes[replica], "shard_no_primary_reason", "etcd has lost writes");
    shard.nodes[primary].start_again();
    let mut client = wait_for("it is the primary", || (shard.primary() == primary).then(|| shard.client(primary)));
    client.call("GET k").is("'2'");
    assert!(client.info_int("shard_epoch") > epoch);
    until_reply(&shard.nodes[replica], "GET k", "2");
}
