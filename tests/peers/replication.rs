//! Replication with stock servers, in both directions.

use std::process::Command;

use crate::support::{Builder, Client, Pair, Program, Server, assert_same_data, wait_caught_up, wait_until};

/// The correctness suite's functions, less the flag that only we know.
fn chaos() -> String {
    include_str!("../server/correctness/chaos.lua")
        .replace("'atomic'", "")
        .replace("consumers = false", "consumers = true")
}

fn churn(client: &mut Client, seeds: std::ops::Range<u32>) {
    for reply in client.pipeline(seeds.map(|seed| format!("FCALL transfer 0 {seed}"))) {
        reply.succeeds();
    }
}

/// Compares once the short-lived keys and fields of the library are gone.
fn assert_settled_and_same(primary: &Server, replica: &Server) {
    std::thread::sleep(std::time::Duration::from_millis(500));
    wait_caught_up(&mut primary.client(), &mut replica.client());
    assert_same_data(primary, replica);
}

/// A full sync, the stream, a partial resync, and then a swap of roles that needs no snapshot.
fn migrate(from: Builder, to: Builder) {
    let primary = from.args("--repl-diskless-sync-delay 0 --repl-ping-replica-period 3600").start();
    let mut client = primary.client();
    client.load(&chaos());
    churn(&mut client, 0..1000);
    client.pipeline(["HSET timed kept 1 due 2", "HEXPIRE timed 3600 FIELDS 1 due"])[1].is("[1]");
    let replica = to.replica_of(&primary).start();
    assert_settled_and_same(&primary, &replica);

    churn(&mut client, 1000..3000);
    client.call(["SCRIPT", "LOAD", "return 1"]).succeeds();
    client.call("WAIT 1 0").is(1);
    client.call("CLIENT KILL TYPE replica").is(1);
    churn(&mut client, 3000..3500);
    assert_settled_and_same(&primary, &replica);
    assert_eq!([client.info("sync_full"), client.info("sync_partial_ok")], ["1", "1"]);
    let mut promoted = replica.client();

    client.call("FAILOVER").is("OK");
    client.wait_for_info("master_link_status", "up");
    churn(&mut promoted, 3500..4000);
    assert_settled_and_same(&replica, &primary);
    assert_eq!([promoted.info("sync_full"), promoted.info("sync_partial_ok")], ["0", "1"]);
}

#[test]
fn we_follow_redis() {
    migrate(Program::Redis.builder(), Server::builder());
}

#[test]
fn we_follow_valkey() {
    migrate(Program::Valkey.builder(), Server::builder());
}

#[test]
fn redis_follows_us() {
    migrate(Server::builder(), Program::Redis.builder().args("--propagation-error-behavior panic"));
}

#[test]
fn valkey_follows_us() {
    migrate(Server::builder(), Program::Valkey.builder().args("--propagation-error-behavior panic"));
}

#[test]
fn we_load_a_snapshot_that_a_peer_sends_from_its_disk() {
    for peer in Program::PEERS {
        let primary = peer.builder().args("--repl-diskless-sync no").start();
        primary.client().load(&chaos());
        churn(&mut primary.client(), 0..300);
        assert_settled_and_same(&primary, &Server::builder().replica_of(&primary).start());
    }
}

/// Each must succeed on the peer, and be applied without a resync.
fn assert_we_apply(peer: Program, commands: &[&str]) {
    let pair = Pair::of(peer.builder(), Server::builder());
    let (mut primary, mut replica) = pair.clients();
    let mut failures = Vec::new();
    for command in BOTH.iter().chain(commands) {
        let errors = replica.info("replica_apply_errors");
        primary.call(*command).succeeds();
        pair.assert_same_data();
        if replica.info("replica_apply_errors") != errors {
            failures.push(format!("{command}: {}", replica.info("replica_last_error")));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

const BOTH: &[&str] = &[
    "SET s 1",
    "SET s 2 IFEQ 1",
    "SET s 3 IFEQ 2 GET EX 1000",
    "SET s 4 PXAT 99999999999999 GET",
    "INCRBYFLOAT s 1.1",
    "EXPIRE s 500 LT",
    "MSETEX 2 a 1 b 2 EX 1000",
    "MSETEX 2 a 3 b 4 XX KEEPTTL",
    "HSETEX h FNX EX 1000 FIELDS 3 f 1 g 2 i 3",
    "HSETEX h FXX KEEPTTL FIELDS 1 f 5",
    "HINCRBYFLOAT h f 0.5",
    "HINCRBYFLOAT h plain 0.5",
    "HINCRBY h g 1",
    "HSETNX h other 1",
    "HEXPIRE h 2000 GT FIELDS 2 f g",
    "HGETEX h PERSIST FIELDS 1 f",
    "HGETEX h EX 100 FIELDS 1 f",
    "HGETDEL h FIELDS 1 i",
    "HPEXPIREAT h 1 FIELDS 1 g",
    "XADD x 1-1 f v",
    "XADD x 2-* f v",
    "XADD x MAXLEN ~ 100 LIMIT 10 3-1 f v",
    "XADD x MINID ~ 1 LIMIT 10 4-1 f v",
    "XADD x 5-1 f v",
    "XADD x 6-1 f v",
    "XTRIM x MAXLEN ~ 0 LIMIT 1",
    "XGROUP CREATE x g 0",
    "XREADGROUP GROUP g c COUNT 5 STREAMS x >",
    "XREADGROUP GROUP g quiet NOACK STREAMS x >",
    "XDEL x 1-1",
    "XAUTOCLAIM x g d 0 0",
    "PFADD p a b c",
    "PFCOUNT p",
    "GEOADD geo 13.36 38.11 here",
    "GEOSEARCHSTORE near geo FROMMEMBER here BYRADIUS 1 km",
    "SPUBLISH channel message",
    "SWAPDB 5 6",
];

#[test]
fn we_apply_the_newer_commands_of_redis() {
    let commands = [
        "SET s 5 IFNE 1",
        "SET s 6 IFDNE 0000000000000000",
        "EVAL \"return redis.call('SET', 's', 7, 'IFDEQ', redis.call('DIGEST', 's'))\" 0",
        "DELEX s IFEQ 7",
        "DELEX a",
        "INCREX n EX 1000",
        "INCREX n",
        "SET l abc",
        "SET r abd",
        "BITOP DIFF bits l r",
        "BITOP DIFF1 bits l r",
        "BITOP ANDOR bits l r",
        "BITOP ONE bits l r",
        "ZADD z 5 m 6 n",
        "ZUNIONSTORE u 2 z geo AGGREGATE COUNT",
        "ZINTERSTORE u 2 z z WEIGHTS 2 3 AGGREGATE COUNT",
        "XACKDEL x g DELREF IDS 1 2-0",
        "XDELEX x ACKED IDS 2 3-1 6-1",
        "XNACK x g FAIL IDS 1 4-1",
        "XCFGSET x IDMP-DURATION 100",
        "XADD x IDMP producer one * f v",
        "XADD x IDMPAUTO producer * f v",
        "XADD x ACKED MAXLEN 1 * f v",
        "XREADGROUP GROUP g c CLAIM 0 STREAMS x >",
        "XTRIM x MAXLEN 1 DELREF",
    ];
    assert_we_apply(Program::Redis, &commands);
}

#[test]
fn we_apply_the_newer_commands_of_valkey() {
    assert_we_apply(
        Program::Valkey,
        &["DELIFEQ a 3", "HSETEX fresh NX EX 100 FIELDS 1 f v", "HSETEX fresh XX FIELDS 1 g v"],
    );
}

#[test]
fn a_type_that_we_lack_is_reported_and_the_old_data_kept() {
    let pair = Pair::of(Program::Redis.builder(), Server::builder());
    let (mut primary, mut replica) = pair.clients();
    primary.pipeline(["SET k v", "ARSET tiles 0 x"])[1].succeeds();
    wait_until("the snapshot is refused", || {
        replica.try_info("replica_last_error").unwrap_or_default().contains("tiles")
    });
    assert_eq!(replica.info("master_link_status"), "down");
    replica.call("GET k").is("v");
    primary.call("DEL tiles").is(1);
    pair.assert_same_data();
}

#[test]
fn an_atomic_library_keeps_stock_replicas_out_but_not_backups() {
    let atomic = include_str!("../server/correctness/chaos.lua");
    for (peer, folder) in Program::PEERS.into_iter().zip(["REDIS", "VALKEY"]) {
        let pair = Pair::of(Server::builder(), peer.builder());
        let mut primary = pair.primary.client();
        primary.call(["FUNCTION", "LOAD", atomic]).fails_with("ERR").contains("chaos").contains("atomic");
        drop(pair.replica);
        primary.wait_for_info("connected_slaves", 0);
        primary.load(atomic);
        primary.call("SET saved value").is("OK");
        peer.builder().replica_of(&pair.primary).start().wait_for_log("chaos");

        for (option, has_keys) in [("--rdb", true), ("--functions-rdb", false)] {
            let folder_for_backup = tempfile::tempdir().unwrap();
            let path = folder_for_backup.path().join("dump.rdb");
            let mut cli = Command::new(Program::peer_binary(folder, "redis-cli"));
            let output = cli.args(["-p", &pair.primary.port().to_string(), option]).arg(&path).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            let restored = Server::builder().file("dump.rdb", std::fs::read(path).unwrap()).start();
            restored.client().call("FCALL_RO audit 0").is(0);
            restored.client().call("DBSIZE").is(u8::from(has_keys));
        }
    }
}
