//! Scripts and libraries on replicas.

use super::{in_step, replica_of, resyncs};
use crate::support::{Client, Pair, Server, Tap, wait_until};

const ATOMIC: &str =
    "#!lua name=ledger\nredis.register_function{function_name = 'f', callback = function() end, flags = {'atomic'}}";
const DESCRIBED: &str = "#!lua name=notes description=\"some notes\"\nredis.register_function('g', function() end)";
const JUMPING: &str = "#!lua name=jumps\nredis.register_function('h', function() goto last ::last:: end)";

/// Asks for the stream as a stock replica does.
fn stock_replica(server: &Server, position: &str) -> (Client, String) {
    let mut link = server.client();
    link.call("REPLCONF listening-port 1 capa psync2").is("OK");
    let answer = link.call(format!("PSYNC {position}")).text();
    (link, answer)
}

#[test]
fn loaded_scripts_reach_replicas_by_every_route() {
    let mut pair = Pair::start();
    let mut primary = pair.primary.client();
    let call = format!("EVALSHA_RO {} 0", primary.call(["SCRIPT", "LOAD", "return 7"]).text());
    pair.wait_caught_up();
    pair.replica.client().call(&call).is(7);
    let by_snapshot = replica_of(&pair.replica);
    by_snapshot.client().call(&call).is(7);
    // Once it has acknowledged a write, its full sync is on the disk.
    primary.pipeline(["SET k v", "WAIT 1 0"])[1].is(1);
    pair.replica.crash_and_restart();
    pair.wait_caught_up();
    assert_eq!(resyncs(&pair.primary), [1, 1]);
    pair.replica.client().call(&call).is(7);
    primary.call("SCRIPT FLUSH").is("OK");
    in_step(&pair.primary, &by_snapshot);
    by_snapshot.client().call(&call).fails_with("NOSCRIPT");
}

#[test]
fn a_promoted_replica_runs_scripts_and_functions_but_forgets_scripts_on_restart() {
    let mut pair = Pair::with_library(ATOMIC);
    let call = format!(
        "EVALSHA {} 0",
        pair.primary.client().call(["SCRIPT", "LOAD", "return redis.call('INCR', 'n')"]).text()
    );
    pair.wait_caught_up();
    let mut promoted = pair.replica.client();
    promoted.call("REPLICAOF NO ONE").is("OK");
    promoted.call(&call).is(1);
    promoted.call("FCALL f 0").is("nil");
    pair.primary.crash_and_restart();
    pair.primary.client().call(&call).fails_with("NOSCRIPT");
}

#[test]
fn heartbeats_go_on_while_either_end_runs_a_long_script() {
    let pair = Pair::with("--repl-timeout 5 --repl-ping-replica-period 1 --busy-reply-threshold 20");
    let (mut primary, mut replica) = pair.clients();
    let mut tap = pair.primary.client();
    tap.send_raw("SYNC\r\n");
    primary.wait_for_info("connected_slaves", 2);
    primary.send(["EVAL", "while true do end", "0"]);
    replica.send(["EVAL", "while true do end", "0"]);
    let mut seen = Vec::new();
    wait_until("the heartbeats have outlasted repl-timeout", || {
        std::io::BufRead::read_until(&mut tap.stream, b'G', &mut seen).unwrap();
        seen.windows(4).filter(|word| word == b"PING").count() >= 8
    });
    for (server, runner) in [(&pair.primary, &mut primary), (&pair.replica, &mut replica)] {
        server.client().call("SCRIPT KILL").is("OK");
        runner.read().contains("killed");
    }
    pair.wait_caught_up();
    assert_eq!(resyncs(&pair.primary), [2, 0]);
}

#[test]
fn a_library_that_stock_servers_cannot_load_never_meets_one() {
    for (library, name, cause) in
        [(ATOMIC, "ledger", "atomic"), (DESCRIBED, "notes", "description"), (JUMPING, "jumps", "'goto' on line 2")]
    {
        let server = Server::start();
        let mut client = server.client();
        client.load(library);
        let dump = client.call("FUNCTION DUMP");
        let (_, refusal) = stock_replica(&server, "? -1");
        assert!(refusal.contains(name) && refusal.contains(cause), "{refusal}");
        assert!(!Tap::attach(&server).snapshot.is_empty(), "backups still work");

        client.call("FUNCTION FLUSH").is("OK");
        let (_link, answer) = stock_replica(&server, "? -1");
        assert!(answer.starts_with("FULLRESYNC"), "{answer}");
        client.call(["FUNCTION", "LOAD", library]).fails_with("ERR").contains(name).contains(cause);
        client.call_with("FUNCTION RESTORE", &[dump.bytes()]).fails_with("ERR").contains(name).contains(cause);
        client.call("FUNCTION LIST").is("[]");
    }
}

#[test]
fn a_stock_replica_is_not_sent_such_a_library_from_the_backlog() {
    let pair = Pair::start();
    let mut primary = pair.primary.client();
    let position = format!("{} {}", primary.info("master_replid"), primary.info_int("master_repl_offset") + 1);
    primary.load(ATOMIC);
    primary.call("FUNCTION DELETE ledger").is("OK");
    pair.wait_caught_up();
    for server in [&pair.primary, &pair.replica] {
        assert!(stock_replica(server, &position).1.starts_with("FULLRESYNC"));
    }
}

#[test]
fn a_replica_drops_its_stock_replicas_when_such_a_library_arrives() {
    let pair = Pair::start();
    let (mut link, _) = stock_replica(&pair.replica, "? -1");
    pair.primary.client().load(ATOMIC);
    let mut received = Vec::new();
    std::io::Read::read_to_end(&mut link.stream, &mut received).unwrap();
    assert!(!String::from_utf8_lossy(&received).contains("ledger"));
    pair.replica.wait_for_log("ledger");
    pair.assert_same_data();
}
