//! Read-your-writes.

use std::time::Duration;

use super::{Proxied, follow, in_step, replica_of};
use crate::support::{Client, Pair, Server};

fn write(primary: &mut Client, command: &str) -> String {
    primary.pipeline([command, "REPLTOKEN"])[1].succeeds().text()
}

#[test]
fn a_read_behind_a_token_sees_the_write() {
    let pair = Pair::start();
    let last = replica_of(&pair.replica);
    let (mut primary, mut reader) = (pair.primary.client(), last.client());
    for count in 1..=300 {
        let token = write(&mut primary, "INCR n");
        let replies = reader.pipeline([&format!("WAITTOKEN {token} 0"), "GET n"]);
        replies[0].is("OK");
        replies[1].is(format!("'{count}'"));
    }
}

#[test]
fn a_wait_blocks_only_its_connection_and_can_time_out() {
    let link = Proxied::with("");
    let (mut primary, mut replica) = link.clients();
    link.proxy.hold_after(0);
    let token = write(&mut primary, "SET k v");
    primary.call(format!("WAITTOKEN {token} 1")).is("OK");
    replica.call(format!("WAITTOKEN {token} 10")).fails_with("TIMEOUT");
    replica.pipeline(["MULTI", &format!("WAITTOKEN {token} 0"), "EXEC"])[2].contains("TIMEOUT");
    replica.send(format!("WAITTOKEN {token} 0"));
    replica.send("GET k");
    link.replica.client().call("GET k").is("nil");
    assert!(replica.is_silent_for(Duration::from_millis(20)));
    link.proxy.release();
    replica.read().is("OK");
    replica.read().is("v");
}

#[test]
fn a_write_lost_in_a_failover_is_reported_everywhere_and_for_good() {
    let Proxied { primary: old, replica: mut new, proxy } = Proxied::with("");
    let kept = write(&mut old.client(), "SET kept 1");
    in_step(&old, &new);
    proxy.hold_after(0);
    let lost = write(&mut old.client(), "SET lost 1");
    let mut waiter = new.client();
    waiter.send(format!("WAITTOKEN {lost} 0"));
    new.client().wait_for_info("blocked_clients", 1);
    new.client().call("REPLICAOF NO ONE").is("OK");
    waiter.read().fails_with("DIVERGED");
    new.client().call(["SET", "filler", &"x".repeat(1000)]).is("OK");
    new.set_args("");
    new.crash_and_restart();
    follow(&old, &new);
    in_step(&new, &old);
    for server in [&new, &old] {
        server.client().call(format!("WAITTOKEN {kept} 1")).is("OK");
        server.client().call(format!("WAITTOKEN {lost} 0")).fails_with("DIVERGED");
    }
}

#[test]
fn a_lost_heartbeat_is_not_a_lost_write() {
    let link = Proxied::with("");
    let (mut primary, mut replica) = link.clients();
    primary.call("SET k v").is("OK");
    in_step(&link.primary, &link.replica);
    link.proxy.hold_after(0);
    let offset = primary.info_int("master_repl_offset");
    primary.call("WAIT 2 1").succeeds();
    assert!(primary.info_int("master_repl_offset") > offset);
    let token = primary.call("REPLTOKEN").text();
    replica.call("REPLICAOF NO ONE").is("OK");
    replica.call(format!("WAITTOKEN {token} 1")).is("OK");
}

#[test]
fn a_token_inside_a_transaction_covers_all_of_it() {
    let link = Proxied::with("");
    let (mut primary, mut replica) = link.clients();
    link.proxy.hold_after(0);
    let token = primary.pipeline(["MULTI", "SET a 1", "REPLTOKEN", "SET b 2", "EXEC"])[4].texts().remove(1);
    replica.call(format!("WAITTOKEN {token} 5")).fails_with("TIMEOUT");
    link.proxy.release();
    replica.pipeline([&format!("WAITTOKEN {token} 0"), "MGET a b"])[1].is("['1', '2']");
}

#[test]
fn foreign_tokens_time_out_and_malformed_ones_are_errors() {
    let (server, other) = (Server::start(), Server::start());
    let (mut client, token) = (server.client(), write(&mut other.client(), "SET k v"));
    client.call(format!("WAITTOKEN {token} 5")).fails_with("TIMEOUT");
    client.call("WAITTOKEN nonsense 5").fails_with("ERR malformed token");
    client.call(format!("WAITTOKEN {token} -1")).fails_with("ERR timeout is negative");
}
