//! Getting back in step.

use super::{Proxied, follow, in_step, replica_of, resyncs};
use crate::support::{Client, Pair, Port, Server, assert_same_data, wait_until};

/// Writes megabytes that do not compress.
fn write_noise(client: &mut Client, megabytes: usize) {
    let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 18).collect();
    for key in 0..megabytes * 4 {
        client.call_with(&format!("SET noise:{key}"), &[&noise]).is("OK");
    }
}

#[test]
fn a_cut_link_resumes_from_the_backlog_until_that_is_overrun() {
    let link = Proxied::with("--repl-backlog-size 1000");
    let mut primary = link.primary.client();
    for (len, expected) in [(900, [1, 1]), (1100, [2, 1])] {
        link.proxy.hold_after(0);
        primary.call(["APPEND", "k", &"x".repeat(len)]).succeeds();
        link.proxy.cut();
        link.proxy.release();
        in_step(&link.primary, &link.replica);
        assert_eq!(resyncs(&link.primary), expected);
    }
    assert_same_data(&link.primary, &link.replica);
}

#[test]
fn a_killed_replica_resumes_in_the_right_database() {
    let mut pair = Pair::start();
    let mut primary = pair.primary.client();
    // A replica shows a write before its full sync is on the disk, but acknowledges it only afterwards.
    primary.pipeline(["SELECT 7", "INCR n", "WAIT 1 0"])[2].is(1);
    pair.replica.kill();
    primary.call("INCR n").is(2);
    pair.replica.start_again();
    pair.assert_same_data();
    assert_eq!(resyncs(&pair.primary), [1, 1]);
}

#[test]
fn a_killed_primary_gives_a_lagging_replica_what_it_missed() {
    let mut link = Proxied::with("");
    link.proxy.hold_after(0);
    link.primary.client().pipeline(["SELECT 2", "INCR n", "PUBLISH channel message", "INCR n"]);
    link.primary.crash_and_restart();
    link.primary.crash_and_restart();
    link.proxy.cut();
    link.proxy.release();
    link.primary.client().call("INCR n").is(1);
    in_step(&link.primary, &link.replica);
    assert_same_data(&link.primary, &link.replica);
    assert_eq!(resyncs(&link.primary), [0, 1]);
}

#[test]
fn a_promotion_costs_nobody_a_full_sync() {
    let Pair { primary: old, replica: new } = Pair::with("--repl-ping-replica-period 3600");
    let (sibling, chained) = (replica_of(&old), replica_of(&new));
    old.client().call("INCR n").is(1);
    [&new, &sibling, &chained].iter().for_each(|replica| in_step(&old, replica));
    new.client().call("REPLICAOF NO ONE").is("OK");
    new.client().call("INCR n").is(2);
    follow(&sibling, &new);
    follow(&old, &new);
    for replica in [&old, &sibling, &chained] {
        in_step(&new, replica);
        replica.client().call("GET n").is("'2'");
    }
    assert_eq!(resyncs(&new), [1, 3]);
}

#[test]
fn a_primary_that_wrote_past_the_fork_loses_those_writes() {
    let Pair { primary: old, replica: new } = Pair::start();
    new.client().call("REPLICAOF NO ONE").is("OK");
    old.client().call("SET a 1").is("OK");
    new.client().call("SET b 1").is("OK");
    follow(&old, &new);
    in_step(&new, &old);
    old.client().call("KEYS *").is("[b]");
}

#[test]
fn replicas_that_come_together_share_a_snapshot() {
    let primary = Server::with("--repl-diskless-sync-delay 600 --repl-diskless-sync-max-replicas 3");
    primary.client().call("SET k v").is("OK");
    let replicas = [(); 3].map(|()| Server::builder().replica_of(&primary).start());
    for replica in &replicas {
        replica.client().wait_for_reply("GET k", "v");
    }
    assert_eq!(primary.client().info("sync_snapshots"), "1");
}

#[test]
fn a_slow_full_sync_outlasts_the_buffer_limit_while_the_old_data_is_served() {
    let link = Proxied::with("--repl-backlog-size 16kb --client-output-buffer-limit 'replica 1mb 0 0'");
    let (mut primary, mut replica) = link.clients();
    replica.pipeline(["REPLICAOF NO ONE", "SET old data"]);
    primary.wait_for_info("connected_slaves", 0);
    write_noise(&mut primary, 1);
    link.proxy.hold_after(100_000);
    replica.call(format!("REPLICAOF 127.0.0.1 {}", link.proxy.port())).is("OK");
    replica.wait_for_info("master_sync_in_progress", 1);
    write_noise(&mut primary, 24);
    replica.call("GET old").is("data");
    link.proxy.release();
    in_step(&link.primary, &link.replica);
    replica.call("EXISTS old").is(0);
    assert_eq!(replica.call("GET noise:95").value, primary.call("GET noise:95").value);
    assert_eq!(resyncs(&link.primary), [2, 0]);
}

#[test]
fn a_replica_that_falls_past_the_buffer_limit_is_dropped() {
    let pair = Pair::with("--repl-backlog-size 16kb --client-output-buffer-limit 'replica 1mb 0 0'");
    let mut primary = pair.primary.client();
    primary.pipeline(["SET k v", "WAIT 1 0"]);
    pair.replica.pause();
    wait_until("the replica is dropped", || {
        write_noise(&mut primary, 1);
        primary.info("connected_slaves") == "0"
    });
    pair.primary.wait_for_log("client-output-buffer-limit");
    pair.replica.resume();
    pair.wait_caught_up();
}

#[test]
fn a_replica_that_cannot_apply_a_write_says_so_and_resyncs() {
    let link = Proxied::with("");
    let (mut primary, mut replica) = link.clients();
    link.proxy.rewrite("INCRBY", "NOSUCH");
    primary.call("INCRBY n 5").is(5);
    replica.wait_for_reply("GET n", "5");
    assert_eq!(resyncs(&link.primary), [2, 0]);
    assert_eq!(replica.info("replica_apply_errors"), "1");
    assert!(replica.info("replica_last_error").contains("NOSUCH"));
    link.replica.wait_for_log("NOSUCH");
}

#[test]
fn a_transaction_that_cannot_be_applied_leaves_no_half() {
    let link = Proxied::with("");
    let (mut primary, mut replica) = link.clients();
    primary.call("CONFIG SET repl-diskless-sync-delay 600").is("OK");
    link.proxy.rewrite("INCRBY", "NOSUCH");
    primary.pipeline(["SET earlier 1", "MULTI", "DECRBY from 5", "INCRBY to 5", "EXEC"]);
    replica.wait_for_info("replica_apply_errors", 1);
    replica.call("MGET earlier from to").is("['1', nil, nil]");
}

#[test]
fn a_damaged_snapshot_leaves_the_old_data() {
    let link = Proxied::with("");
    let (mut primary, mut replica) = link.clients();
    replica.pipeline(["REPLICAOF NO ONE", "SET old data"]);
    primary.call("SET key original").is("OK");
    link.proxy.rewrite("original", "tampered");
    replica.call(format!("REPLICAOF 127.0.0.1 {}", link.proxy.port())).is("OK");
    wait_until("the replica complains", || {
        replica.try_info("replica_last_error").unwrap_or_default().contains("checksum")
    });
    replica.call("KEYS *").is("[old]");
}

#[test]
fn both_ends_drop_a_silent_link() {
    let pair = Pair::with("--repl-timeout 1 --repl-ping-replica-period 1");
    let (mut primary, mut replica) = pair.clients();
    pair.replica.pause();
    primary.wait_for_info("connected_slaves", 0);
    pair.replica.resume();
    pair.wait_caught_up();
    pair.primary.pause();
    replica.wait_for_info("master_link_status", "down");
}

#[test]
fn a_replica_keeps_trying_until_its_primary_is_there_and_lets_it_in() {
    let mut primary = Server::builder().args("--requirepass secret").prepare();
    let replica = Server::builder().replica_of(&primary).start();
    let mut client = replica.client();
    assert_eq!(client.info("master_link_down_since_seconds"), "-1");
    primary.start_again();
    replica.wait_for_log("NOAUTH");
    client.call("CONFIG SET masterauth secret").is("OK");
    client.wait_for_info("master_link_status", "up");
}

#[test]
fn a_replica_with_its_link_down_feeds_nobody() {
    let nowhere = Port::reserve();
    let replica = Server::with(&format!("--replicaof 127.0.0.1 {}", nowhere.number));
    replica.client().call("PSYNC ? -1").fails_with("NOMASTERLINK");
}
