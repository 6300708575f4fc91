//! What each role allows and reports.

use super::follow;
use crate::support::{Pair, Server, wait_until};

const READS: &str = "#!lua name=reads
local function get(keys) return keys[1] and redis.call('GET', keys[1]) or 'no read' end
redis.register_function('unflagged', get)
redis.register_function{function_name = 'fresh', callback = get, flags = {'no-writes'}}
redis.register_function{function_name = 'stale', callback = get, flags = {'no-writes', 'allow-stale'}}";

#[test]
fn role_and_info_describe_the_pair() {
    let pair = Pair::with("--repl-ping-replica-period 3600");
    let (mut primary, mut replica) = pair.clients();
    primary.pipeline(["SET k v", "WAIT 1 0"]);
    let (offset, [first, second]) = (primary.info("master_repl_offset"), [pair.primary.port(), pair.replica.port()]);
    primary.wait_for_reply("ROLE", &format!("[master, {offset}, [[127.0.0.1, {second}, {offset}]]]"));
    replica.call("ROLE").is(format!("[slave, 127.0.0.1, {first}, connected, {offset}]"));
    assert!(
        primary.info("slave0").starts_with(&format!("ip=127.0.0.1,port={second},state=online,offset={offset},lag="))
    );
    replica.call("CONFIG GET replicaof").is(format!("[replicaof, 127.0.0.1 {first}]"));
    replica.call(format!("REPLICAOF 127.0.0.1 {first}")).is("+OK Already connected to specified master");
    replica.call("REPLICAOF 127.0.0.1 65536").fails_with("ERR Invalid master port");
    replica.call(["REPLICAOF", "two\r\nlines", "1"]).fails_with("ERR Invalid master host");
}

#[test]
fn a_replica_refuses_writes_unless_told_otherwise() {
    let pair = Pair::with_library(READS);
    let (mut primary, mut replica) = pair.clients();
    replica.call("SET k v").fails_with("READONLY");
    replica.call("FCALL unflagged 0").fails_with("READONLY");
    replica.call("FCALL fresh 0").is("no read");
    replica.call("CONFIG SET replica-read-only no").is("OK");
    replica.pipeline(["SELECT 4", "SET local v", "PUBLISH channel message"])[1].is("OK");
    primary.call("SET k v").is("OK");
    pair.wait_caught_up();
    replica.call("KEYS *").is("[local]");
    assert_eq!(replica.info("master_repl_offset"), primary.info("master_repl_offset"));
    pair.replica.client().call("GET k").is("v");
}

#[test]
fn a_writable_replica_expires_its_own_keys_only() {
    let pair = Pair::with("--replica-read-only no --enable-debug-command yes");
    let (mut primary, mut replica) = pair.clients();
    primary.pipeline(["DEBUG SET-ACTIVE-EXPIRE 0", "SET theirs v PX 1"]);
    pair.wait_caught_up();
    replica.pipeline(["SET own v PX 20", "HSET fields f v", "HPEXPIRE fields 20 FIELDS 1 f", "SET kept v EX 3600"]);
    replica.wait_for_reply("DBSIZE", "2");
    replica.call("KEYS *").is("[kept]");
}

#[test]
fn a_replica_stores_a_count_without_touching_the_stream() {
    let pair = Pair::with("--repl-ping-replica-period 3600");
    let (mut primary, mut replica) = pair.clients();
    primary.call("PFADD visitors a b c").is(1);
    pair.wait_caught_up();
    replica.call("PFCOUNT visitors").is(3);
    assert_eq!(replica.call("GETRANGE visitors 8 15").bytes(), 3u64.to_le_bytes());
    assert_eq!(replica.info("master_repl_offset"), primary.info("master_repl_offset"));
}

#[test]
fn a_stale_replica_serves_only_what_is_allowed() {
    let mut pair = Pair::with_library(READS);
    let mut replica = pair.replica.client();
    pair.primary.kill();
    replica.wait_for_info("master_link_status", "down");
    replica.call("GET k").is("nil");
    replica.call("CONFIG SET replica-serve-stale-data no").is("OK");
    replica.call("GET k").fails_with("MASTERDOWN");
    replica.eval("return 1", "0").fails_with("MASTERDOWN");
    replica.call("FCALL unflagged 0").fails_with("READONLY");
    replica.call("FCALL fresh 0").fails_with("MASTERDOWN");
    replica.call("FCALL stale 0").is("no read");
    replica.call("FCALL stale 1 k").fails_with("ERR Can not execute the command on a stale replica");
    replica.call("PUBLISH channel message").is(0);
}

#[test]
fn writes_need_enough_healthy_replicas() {
    let primary = Server::with("--min-replicas-to-write 1 --min-replicas-max-lag 1");
    let mut client = primary.client();
    client.call("SET k v").fails_with("NOREPLICAS");
    let replica = Server::builder().replica_of(&primary).start();
    client.wait_for_reply("SET k v", "OK");
    replica.pause();
    wait_until("writes are refused", || client.call("SET k v").text().contains("NOREPLICAS"));
    client.call("GET k").is("v");
}

#[test]
fn a_demotion_releases_blocked_clients() {
    let (server, other) = (Server::start(), Server::start());
    let (mut popper, mut waiter) = (server.client(), server.client());
    popper.send("BLPOP list 0");
    waiter.send("WAIT 1 0");
    server.client().wait_for_info("blocked_clients", 2);
    follow(&server, &other);
    popper.read().fails_with("UNBLOCKED");
    waiter.read().fails_with("UNBLOCKED");
}

#[test]
fn sentinels_transaction_changes_the_role() {
    let pair = Pair::start();
    let mut replica = pair.replica.client();
    let replies = replica.pipeline(["MULTI", "SLAVEOF NO ONE", "CLIENT KILL TYPE normal", "ROLE", "EXEC", "SET k v"]);
    assert_eq!(replies[4].items()[2].texts()[0], "master");
    replies[5].is("OK");
}

#[test]
fn either_end_of_a_link_can_be_killed_as_a_client() {
    let pair = Pair::start();
    let (mut primary, mut replica) = pair.clients();
    replica.call("CLIENT KILL TYPE master").is(1);
    primary.wait_for_info("sync_partial_ok", 1);
    pair.wait_caught_up();
    primary.call("CLIENT KILL TYPE replica").is(1);
    primary.wait_for_info("sync_partial_ok", 2);
}

#[test]
fn a_paused_replica_keeps_its_data_still_and_both_ends_say_so() {
    let pair = Pair::start();
    let (mut primary, mut replica) = pair.clients();
    replica.call("CLIENT PAUSE 600000 WRITE").is("OK");
    primary.call("SET k v").is("OK");
    replica.wait_for_info("master_link_status", "down");
    assert!(replica.info("replica_last_error").contains("paused"));
    wait_until("the primary notices", || primary.info("slave0").contains("state=stalled"));
    replica.call("GET k").is("nil");
    replica.call(["SCRIPT", "LOAD", "return 1"]).succeeds();

    replica.call("CLIENT UNPAUSE").is("OK");
    primary.call("WAIT 1 0").is(1);
    assert!(primary.info("slave0").contains("state=online"));
    assert_eq!([replica.info("master_link_status"), primary.info("sync_partial_ok")], ["up", "0"]);
}

#[test]
fn a_write_that_an_older_valkey_would_skip_is_refused() {
    let server = Server::start();
    let (mut client, mut link) = (server.client(), server.client());
    link.pipeline(["REPLCONF listening-port 1 version 8.1.0", "PSYNC ? -1"]);
    client.call("HSETEX h FIELDS 1 f v").is(1);
    for command in ["HEXPIRE h 9 FIELDS 1 f", "HGETEX h EX 9 FIELDS 1 f", "HSETEX h EX 9 FIELDS 1 f w"] {
        client.call(command).fails_with("ERR A deadline for a hash field is refused");
    }
    drop(link);
    client.wait_for_reply("HEXPIRE h 9 FIELDS 1 f", "[1]");
}
