//! The harness reads stock servers correctly, so what it says about ours can be trusted.

use crate::support::{Pair, Program, Tap, dataset};

#[test]
fn a_stock_pair_compares_equal_until_it_differs() {
    for peer in Program::PEERS {
        let pair = Pair::of(peer.builder(), peer.builder().args("--replica-read-only no"));
        let (mut primary, mut replica) = pair.clients();
        let writes = ["SET s \"\\xff\" EX 9999", "HSET h f v", "SADD t b a", "ZADD z 1 m", "RPUSH l 1", "XADD x * f v"];
        for reply in primary.pipeline(writes) {
            reply.succeeds();
        }
        primary.call("XGROUP CREATE x g 0").is("OK");
        primary.call("XREADGROUP GROUP g c STREAMS x >").succeeds();
        pair.assert_same_data();
        replica.call("GET s").is("\\xff");
        pair.replica.client3().call("HGETALL h").is("{f: v}");
        replica.call("HPEXPIRE h 9999000 FIELDS 1 f").is("[1]");
        assert_ne!(dataset(&mut primary), dataset(&mut replica));
    }
}

#[test]
fn a_tap_sees_a_scripts_effects() {
    let mut server = Program::Redis.builder().args("--appendonly yes --appendfsync always").start();
    let mut tap = Tap::attach(&server);
    server.client().eval("redis.call('set', 'a', 1) return redis.call('incr', 'a')", "0").is(2);
    assert_eq!(tap.writes(), ["MULTI", "SET a 1", "INCR a", "EXEC"]);
    server.crash_and_restart();
    server.client().call("GET a").is("'2'");
}
