//! Cluster mode: one shard, with Redis Cluster's key rules.

use crate::support::{Pair, Server, wait_until};

const CLUSTER: &str = "--cluster-enabled yes";

/// The ports that `CLUSTER SLOTS` lists, the primary's first.
fn ports(server: &Server) -> Vec<u16> {
    let reply = server.client().call("CLUSTER SLOTS");
    let range = reply.items()[0].items();
    assert_eq!((range[0].int(), range[1].int()), (0, 16383));
    range[2..].iter().map(|node| node.items()[1].int() as u16).collect()
}

#[test]
fn every_member_lists_the_same_shard_and_follows_a_promotion() {
    let Pair { mut primary, replica } = Pair::with(CLUSTER);
    let second = Server::builder().args(CLUSTER).replica_of(&primary).start();
    let all = [primary.port(), replica.port(), second.port()];
    for server in [&primary, &replica, &second] {
        wait_until("it knows all the members", || ports(server) == all);
    }
    let (primary_id, id) = (primary.client().call("CLUSTER MYID").text(), replica.client().call("CLUSTER MYID").text());
    let line = format!("{id} 127.0.0.1:{}@0 slave {primary_id} 0 0 0 connected\n", replica.port());
    second.client().call("CLUSTER NODES").contains(&line).contains("myself,slave");
    second.client().call("CLUSTER INFO").contains("cluster_known_nodes:3");
    assert_eq!(second.client3().call("CLUSTER SHARDS").items()[0].field("nodes").items()[1].field("id").text(), id);

    primary.kill();
    replica.client().call("REPLICAOF NO ONE").is("OK");
    second.client().call(format!("REPLICAOF 127.0.0.1 {}", replica.port())).is("OK");
    for server in [&replica, &second] {
        wait_until("it knows the new primary", || ports(server) == all[1..]);
    }
}

#[test]
fn a_replica_redirects_all_but_the_reads_of_a_readonly_connection() {
    let pair = Pair::of(
        Server::builder().args("--cluster-enabled yes --cluster-announce-ip primary.test --cluster-announce-port 7000"),
        Server::builder().args(CLUSTER),
    );
    let ((mut primary, mut replica), moved) = (pair.clients(), "(error) MOVED 15495 primary.test:7000");
    primary.call("SET a 1").is("OK");
    pair.wait_caught_up();
    replica.wait_for_reply("GET a", moved);
    replica.call("READONLY").is("OK");
    replica.call("GET a").is("'1'");
    replica.eval("#!lua flags=no-writes\nreturn redis.call('GET', KEYS[1])", "1 a").is("'1'");
    replica.call("SET a 2").is(moved);
    replica.eval("#!lua\nreturn 1", "1 a").is(moved);
    replica.call("READWRITE").is("OK");
    replica.call("GET a").is(moved);
    replica.eval("return redis.call('GET', 'a')", "0").contains("non local key");
    replica.call("SSUBSCRIBE a").is("[ssubscribe, a, 1]");
}

#[test]
fn keys_of_one_command_transaction_or_script_must_share_a_slot() {
    let server = Server::with(CLUSTER);
    let mut client = server.client();
    for (key, slot) in [("123456789", 12739), ("{a}b", 15495), ("x{a}{b}", 15495), ("{}a", 10875), ("a{", 14311)] {
        client.call(["CLUSTER", "KEYSLOT", key]).is(slot);
    }
    client.call("MGET a b").fails_with("CROSSSLOT");
    client.call("MSET a 1 {a}b 2").is("OK");
    client.pipeline(["MULTI", "INCR a", "INCR b", "EXEC"])[3].fails_with("CROSSSLOT");
    client.pipeline(["MULTI", "INCR a", "INCR {a}b", "EXEC"])[3].is("[2, 3]");
    client.eval("return 1", "2 a b").fails_with("CROSSSLOT");
    client.eval("return redis.call('GET', '{' .. KEYS[1] .. '}b')", "1 a").is("'3'");
    for header in ["", "#!lua\n"] {
        client.eval(&format!("{header}return redis.call('GET', 'b')"), "1 a").contains("do not hash to the same slot");
    }
    client.eval("#!lua flags=allow-cross-slot-keys\nreturn redis.call('GET', 'b')", "1 a").is("nil");
    client.eval("#!lua flags=allow-cross-slot-keys\nreturn redis.call('MGET', 'a', 'b')", "0").contains("same slot");
    client.eval("#!lua flags=no-cluster\nreturn 1", "0").contains("no-cluster");
    client.call("SORT list BY weight_*").fails_with("ERR BY option of SORT denied in Cluster mode");
    client.call("SORT list GET {list}name_*").is("[]");
}

#[test]
fn shard_channels_have_slots() {
    let server = Server::with(CLUSTER);
    let mut client = server.client();
    client.call("SSUBSCRIBE a b").fails_with("CROSSSLOT");
    for request in ["SPUBLISH b message", "SSUBSCRIBE b"] {
        client.pipeline(["MULTI", "GET a", request, "EXEC"])[3].fails_with("CROSSSLOT");
    }
    client.pipeline(["MULTI", "GET a", "SPUBLISH {a}b other", "PUBLISH b message", "EXEC"])[4].is("[nil, 0, 0]");
    client.eval("#!lua\nreturn redis.call('SPUBLISH', 'b', 'message')", "1 a").is(0);
    client.call("SUNSUBSCRIBE a b").is("[sunsubscribe, a, 0]");
    client.read().is("[sunsubscribe, b, 0]");
}

#[test]
fn other_databases_are_refused_when_the_command_runs() {
    let server = Server::with(CLUSTER);
    let mut client = server.client();
    for (name, args) in [("SELECT", "1"), ("MOVE", "a 1"), ("SWAPDB", "0 0")] {
        let (request, refusal) =
            (format!("{name} {args}"), format!("(error) ERR {name} is not allowed in cluster mode"));
        client.call(&request).is(&refusal);
        client.eval("return redis.pcall(unpack(ARGV))", &format!("0 {request}")).is(&refusal);
        client.pipeline(["MULTI", &request, "EXEC"])[2].is(format!("[{refusal}]"));
    }
}

#[test]
fn without_the_setting_cluster_commands_are_refused() {
    let server = Server::start();
    for command in ["CLUSTER SLOTS", "CLUSTER KEYSLOT a", "READONLY"] {
        server.client().call(command).fails_with("ERR This instance has cluster support disabled");
    }
}

#[test]
fn the_keys_of_a_slot_are_counted_listed_and_scanned_across_a_restart() {
    let mut server = Server::with(CLUSTER);
    let fill = (0..300).flat_map(|number| [format!("SET {{a}}{number} 1"), format!("SET key{number} 1")]);
    server.client().pipeline(fill.chain(["SET {a}brief 1 PX 1".into(), "SAVE".into()]));
    server.restart();
    let mut client = server.client();
    client.wait_for_reply("CLUSTER COUNTKEYSINSLOT 15495", "300");
    assert!(
        client.call("CLUSTER GETKEYSINSLOT 15495 7").texts().iter().filter(|key| key.starts_with("{a}")).count() == 7
    );
    client.call("CLUSTER SLOT-STATS ORDERBY KEY-COUNT LIMIT 1").is("[[15495, [key-count, 300]]]");
    client.call("CLUSTER COUNTKEYSINSLOT 16384").fails_with("ERR Invalid slot");
    client.call("CLUSTER GETKEYSINSLOT 1 -1").fails_with("ERR Invalid slot or number of keys");
    for (pattern, count) in [("*", 600), ("{a}*", 300), ("{b}*", 0), ("key7", 1)] {
        let (mut found, mut cursor) = (0, "0".to_owned());
        loop {
            let reply = client.call(["SCAN", &cursor, "MATCH", pattern]);
            (cursor, found) = (reply.items()[0].text(), found + reply.items()[1].items().len());
            assert!(cursor.parse::<u64>().unwrap() < 512 << 14);
            if cursor == "0" {
                break;
            }
        }
        assert_eq!((found, client.call(["KEYS", pattern]).items().len()), (count, count), "{pattern}");
    }
}

#[test]
fn eviction_takes_the_worst_keys_whichever_slots_they_share() {
    let server = Server::with("--cluster-enabled yes --maxmemory-policy volatile-ttl");
    let (mut client, value) = (server.client(), "x".repeat(2000));
    let set = |(tag, ttl)| (0..1500).map(move |number| (tag, number, ttl));
    let keys = [("soon", 1000), ("late", 9000)].into_iter().flat_map(set);
    client.pipeline(keys.map(|(tag, number, ttl)| format!("SET {{{tag}}}{number} {value} EX {ttl}")));
    while client.call("DBSIZE").int() > 2700 {
        let used = client.info_int("used_memory");
        client.call(format!("CONFIG SET maxmemory {}", used - 100_000)).is("OK");
    }
    assert!(client.call("KEYS {late}*").items().len() > 1450);
}

#[test]
fn changes_of_the_topology_are_refused_by_naming_the_tool() {
    let server = Server::with(CLUSTER);
    for request in ["MEET 127.0.0.1 1", "SETSLOT 1 STABLE", "ADDSLOTS 1", "FORGET x", "RESET", "FAILOVER"] {
        server.client().call(format!("CLUSTER {request}")).fails_with("ERR CLUSTER").contains("moonwake cluster");
    }
    server.client().call("CLUSTER MOVESLOTS b 1").contains("need a coordinator");
    server.client().call("HANDOVER RECORD {} 1").contains("only for the log");
    server.client().call("HANDOVER KEYS id junk").contains("not receiving");
    assert!(Server::builder().args("--shard-slots 5-1").fails_to_start().contains("'shard-slots' is wrong"));
}
