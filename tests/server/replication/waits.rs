//! WAIT and WAITAOF.

use super::Proxied;
use crate::support::{Pair, Server};

#[test]
fn wait_counts_the_replicas_that_have_this_connections_writes() {
    let link = Proxied::with("");
    let (mut primary, mut replica) = link.clients();
    primary.pipeline(["SET k 1", "WAIT 1 0"])[1].is(1);
    replica.call("GET k").is("'1'");
    link.proxy.hold_after(0);
    link.primary.client().pipeline(["SET k 2", "WAIT 1 20"])[1].is(0);
    primary.call("WAIT 1 20").is(1);
    primary.pipeline(["SET k 3", "MULTI", "WAIT 1 0", "EXEC"])[3].is("[0]");
    primary.send("WAIT 1 0");
    link.proxy.release();
    primary.read().is(1);
    replica.call("WAIT 0 0").fails_with("ERR WAIT cannot be used with replica instances");
}

#[test]
fn waitaof_counts_the_logs_that_are_on_disk() {
    let pair = Pair::with("--appendonly yes");
    let (mut primary, mut replica) = pair.clients();
    primary.pipeline(["SET k 1", "WAITAOF 1 1 0"])[1].is("[1, 1]");
    replica.call("CONFIG SET appendonly no").is("OK");
    primary.pipeline(["SET k 2", "WAITAOF 1 0 0", "WAITAOF 1 1 50"])[2].is("[1, 0]");
    replica.call("WAITAOF 0 0 0").fails_with("ERR WAITAOF cannot be used with replica instances");
}

#[test]
fn waitaof_needs_the_log() {
    let server = Server::with("--appendonly no");
    let mut client = server.client();
    client
        .call("WAITAOF 1 0 0")
        .fails_with("ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled");
    client.call("WAITAOF 0 0 0").is("[0, 0]");
}

#[test]
fn a_shutdown_gives_a_replica_time_to_catch_up() {
    let mut link = Proxied::with("--shutdown-timeout 600");
    link.proxy.hold_after(0);
    link.primary.client().call("SET k v").is("OK");
    link.primary.signal(rustix::process::Signal::TERM);
    link.primary.wait_for_log("Waiting for replicas");
    link.proxy.release();
    assert!(link.primary.wait_for_exit().success());
    link.replica.client().call("GET k").is("v");
}

#[test]
fn waitaof_counts_a_write_that_came_in_the_snapshot() {
    let primary = Server::with("--repl-ping-replica-period 3600");
    let mut client = primary.client();
    client.call("SET k 1").is("OK");
    let _replica = Server::builder().args("--appendfsync no").replica_of(&primary).start();
    client.call("WAITAOF 1 1 0").is("[1, 1]");
}
