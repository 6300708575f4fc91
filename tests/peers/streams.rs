//! Streams in the payloads of stock servers, and in their replication stream.

use crate::support::{Pair, Program, Server, assert_same_data, wait_caught_up};

/// Several nodes, with gaps, mixed field names, and a group at work.
fn fill(server: &Server) {
    let mut client = server.client();
    client
        .pipeline((1..300).map(|n| format!("XADD s {}-{} f{} {}", n / 3, n % 3, n % 50 / 49, "7".repeat(n % 70 + 1))));
    let work =
        ["XGROUP CREATE s g 0", "XREADGROUP GROUP g ann COUNT 9 STREAMS s >", "XDEL s 1-1 50", "XTRIM s MINID 1"];
    client.pipeline(work).iter().for_each(|reply| _ = reply.succeeds());
}

#[test]
fn payloads_pass_both_ways() {
    for peer in [Program::Redis, Program::Valkey] {
        let servers = [Server::start(), peer.start()];
        for [from, to] in [[&servers[0], &servers[1]], [&servers[1], &servers[0]]] {
            from.client().call("FLUSHALL").is("OK");
            fill(from);
            let payload = from.client().call("DUMP s");
            to.client().call_with("RESTORE s 0", &[payload.bytes(), b"REPLACE"]).is("OK");
            assert_same_data(from, to);
        }
    }
}

#[test]
fn idempotent_producers_and_unowned_entries_reach_a_replica_of_redis() {
    let pair = Pair::of(Program::Redis.builder(), Server::builder());
    fill(&pair.primary);
    let repeated = "XADD s IDMP producer token * a b";
    let work = ["XCFGSET s IDMP-MAXSIZE 5", repeated, repeated, "XADD s IDMPAUTO p * c d", "XNACK s g FATAL IDS 1 2"];
    pair.primary.client().pipeline(work).iter().for_each(|reply| _ = reply.succeeds());
    pair.assert_same_data();
    let latecomer = Pair { replica: Server::builder().replica_of(&pair.primary).start(), primary: pair.primary };
    latecomer.assert_same_data();
    let (id, mut promoted) = (latecomer.primary.client().call(repeated), latecomer.replica.client());
    promoted.call("REPLICAOF NO ONE").is("OK");
    promoted.call(repeated).is(id.text());
}

#[test]
fn producers_travel_in_payloads_and_to_the_log_beside_a_stock_replica() {
    let (mut pair, redis) = (Pair::of(Server::builder(), Program::Valkey.builder()), Program::Redis.start());
    let (mut client, send) = (pair.primary.client(), "XADD s IDMP producer token * a b");
    let id = client.call(send).text();
    client.call(format!("MIGRATE 127.0.0.1 {} s 0 20000", redis.port())).is("OK");
    redis.client().call(send).is(&id);
    redis.client().call(format!("MIGRATE 127.0.0.1 {} s 0 20000", pair.primary.port())).is("OK");
    pair.assert_same_data();
    pair.primary.crash_and_restart();
    pair.primary.client().call(send).is(&id);

    let (mut client, valkey) = (pair.primary.client(), Program::Valkey.start());
    client.call("CONFIG SET rdb-dialect valkey").is("OK");
    client.call(format!("MIGRATE 127.0.0.1 {} s 0 20000", valkey.port())).is("OK");
}

#[test]
fn a_repeat_is_recognised_after_a_crash_and_on_a_replica_though_a_stock_replica_is_attached() {
    for peer in Program::PEERS {
        let mut pair = Pair::of(Server::builder(), peer.builder().args("--propagation-error-behavior panic"));
        let (own, send) = (Server::builder().replica_of(&pair.primary).start(), "XADD s IDMP producer token * a b");
        let mut client = pair.primary.client();
        wait_caught_up(&mut client, &mut own.client());
        let id = client.call(send).text();
        wait_caught_up(&mut client, &mut own.client());
        pair.assert_same_data();
        own.client().pipeline(["REPLICAOF NO ONE", send])[1].is(&id);
        pair.primary.crash_and_restart();
        pair.primary.client().call(send).is(&id);
    }
}
