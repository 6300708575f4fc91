//! The planned switch.

use super::{in_step, replica_of, resyncs};
use crate::support::{Pair, Server};

#[test]
fn a_failover_loses_no_acknowledged_write() {
    let Pair { primary: old, replica: new } = Pair::start();
    let mut other = replica_of(&old);
    let mut writer = old.client();
    let acknowledged = std::thread::scope(|scope| {
        let writes = scope.spawn(|| {
            let refusal =
                std::iter::repeat_with(|| writer.call("INCR n")).enumerate().find(|(_, reply)| reply.is_error());
            refusal.map(|(count, reply)| (reply.fails_with("READONLY"), count).1).unwrap()
        });
        new.client().wait_for_reply("EXISTS n", "1");
        old.client().call(format!("FAILOVER TO 127.0.0.1 {}", new.port())).is("OK");
        writes.join().unwrap()
    });
    old.client().wait_for_info("master_failover_state", "no-failover");
    new.client().call("INCR n").is(acknowledged + 1);
    for replica in [&old, &other] {
        in_step(&new, replica);
        replica.client().call("GET n").is(format!("'{}'", acknowledged + 1));
    }
    assert_eq!(resyncs(&new), [0, 2]);
    other.crash_and_restart();
    assert_eq!(other.client().info_int("master_port"), i64::from(new.port()));
}

#[test]
fn a_replica_that_cannot_reach_the_successor_stays_behind_the_old_primary() {
    let Pair { primary: old, replica: new } = Pair::start();
    let other = replica_of(&old);
    let mut client = new.client();
    client.call("CONFIG SET requirepass secret").is("OK");
    old.client().pipeline(["CONFIG SET masterauth secret", &format!("FAILOVER TO 127.0.0.1 {}", new.port())]);
    other.wait_for_log("NOAUTH");
    client.call("SET k v").is("OK");
    other.client().wait_for_reply("GET k", "v");
    assert_eq!(other.client().info_int("master_port"), i64::from(old.port()));
}

#[test]
fn a_failover_that_times_out_or_is_aborted_lets_writes_go_on() {
    let pair = Pair::start();
    let (mut primary, mut writer) = (pair.primary.client(), pair.primary.client());
    pair.replica.pause();
    primary.call("INCR n").is(1);
    primary.call("FAILOVER TIMEOUT 20").is("OK");
    writer.call("INCR n").is(2);

    primary.call("FAILOVER").is("OK");
    writer.send("INCR n");
    assert_eq!(primary.info("master_failover_state"), "waiting-for-sync");
    primary.call("GET n").is("'2'");
    primary.call("REPLICAOF NO ONE").fails_with("ERR REPLICAOF not allowed while failing over");
    primary.call("FAILOVER ABORT").is("OK");
    writer.read().is(3);
    assert_eq!(primary.info("role"), "master");
}

#[test]
fn a_forced_failover_goes_ahead_without_the_replicas_word() {
    let Pair { primary: old, replica: new } = Pair::start();
    let mut client = old.client();
    new.pause();
    client.call("SET k v").is("OK");
    client.call(format!("FAILOVER TO 127.0.0.1 {} TIMEOUT 10 FORCE", new.port())).is("OK");
    client.wait_for_info("master_failover_state", "failover-in-progress");
    new.resume();
    client.wait_for_info("master_link_status", "up");
    assert_eq!(new.client().info("role"), "master");
}

#[test]
fn a_failover_that_cannot_work_is_refused() {
    Server::start().client().call("FAILOVER").fails_with("ERR FAILOVER requires connected replicas");
    let pair = Pair::start();
    let (mut primary, mut replica) = pair.clients();
    replica.call("FAILOVER").fails_with("ERR FAILOVER is not valid when server is a replica");
    primary.call("FAILOVER TO 127.0.0.1 1").fails_with("ERR FAILOVER target HOST and PORT is not a replica");
    primary.call("FAILOVER FORCE").fails_with("ERR FAILOVER with force option requires both a timeout and target");
    primary.call("FAILOVER TIMEOUT 0").fails_with("ERR FAILOVER timeout must be greater than 0");
    primary.call("FAILOVER ABORT").fails_with("ERR No failover in progress");
    replica.call(format!("PSYNC {} 1 FAILOVER", "0".repeat(40))).fails_with("ERR PSYNC FAILOVER replid must match");
}
