//! What is particular to our hashes, sets and lists. The differential test compares the rest with Redis.

use std::collections::BTreeSet;

use crate::support::{Client, Pair, Server, Tap, wait_until};

/// Gives fields a deadline, and waits until it has passed.
fn let_expire(client: &mut Client, key: &str, fields: &[&str]) {
    client.call(format!("HPEXPIRE {key} 1 FIELDS {} {}", fields.len(), fields.join(" "))).succeeds();
    let now =
        |client: &mut Client| client.call("TIME").items().iter().fold(0, |sum, part| sum * 1_000_000 + part.int());
    let then = now(client);
    wait_until("the deadline has passed", || now(client) > then + 3000);
}

#[test]
fn small_collections_keep_the_order_that_redis_gives_them() {
    let server = Server::start();
    let mut client = server.client();
    client.call("HSET hash z 1 a 2 m 3").is(3);
    client.call("HSET hash a longer b 4").is(1);
    client.call("HGETALL hash").is("[z, '1', a, longer, m, '3', b, '4']");
    client.call("SADD set 30 -7 5000000000 4").is(4);
    client.call("SMEMBERS set").is("['-7', '4', '30', '5000000000']");
    client.call("OBJECT ENCODING set").is("intset");
    client.call("SADD set pear 1 apple").is(3);
    client.call("SMEMBERS set").is("['-7', '4', '30', '5000000000', pear, '1', apple]");
}

#[test]
fn a_hash_keeps_its_order_up_to_512_fields() {
    let server = Server::start();
    let mut client = server.client();
    let names: Vec<_> = (0..512).rev().map(|number| format!("step{number}")).collect();
    client.pipeline(names.iter().map(|name| format!("HSET form {name} 1")));
    client.call("HEXPIRE form 900 FIELDS 1 step7").is("[1]");
    assert_eq!(client.call("HKEYS form").texts(), names);
    client.call("OBJECT ENCODING form").is("listpackex");
}

#[test]
fn scans_page_and_encodings_change_when_they_would_on_redis() {
    let server = Server::start();
    let mut client = server.client();
    for (add, scan, most, small, large) in [
        ("HSET key m# 1", "HSCAN", 512, "listpack", "hashtable"),
        ("SADD key m#", "SSCAN", 128, "listpack", "hashtable"),
        ("SADD key 1#", "SSCAN", 512, "intset", "hashtable"),
        ("ZADD key 1 m#", "ZSCAN", 128, "listpack", "skiplist"),
    ] {
        for (len, last) in [(most, "-".to_owned()), (40, "-".repeat(64))] {
            client.call("DEL key");
            client.pipeline((0..len).map(|number| add.replace('#', &number.to_string())));
            for (encoding, is_paged) in [(small, false), (large, true)] {
                client.call("OBJECT ENCODING key").is(encoding);
                let cursor = client.call(format!("{scan} key 0 COUNT 10")).items()[0].text();
                assert_eq!(cursor != "0", is_paged, "{add} {len}");
                client.call(add.replace('#', &last));
            }
        }
    }
    client.pipeline(vec!["RPUSH list 1000"; 2728]);
    client.call("OBJECT ENCODING list").is("listpack");
    client.call("RPUSH list 1000");
    client.call("OBJECT ENCODING list").is("quicklist");
}

#[test]
fn sort_gives_a_page_in_the_stored_order() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline(["RPUSH list c a d b", "ZADD board 1 c 2 a 3 d 4 b"]);
    for key in ["list", "board"] {
        client.call(format!("SORT {key} BY nosort LIMIT 1 2")).is("[a, d]");
        client.call(format!("SORT {key} BY nosort LIMIT 1 9 DESC")).is("[d, a, c]");
        client.call(format!("SORT {key} BY nosort LIMIT 4 1")).is("[]");
    }
}

#[test]
fn random_picks_are_distinct_fair_and_bounded() {
    let server = Server::start();
    let mut client = server.client();
    for len in [10, 400] {
        let members: Vec<_> = (0..len).map(|number| format!("m{number}")).collect();
        client.call(format!("SADD set{len} {}", members.join(" "))).is(len);
        for count in [len / 10, len / 2] {
            let draws = client.pipeline(vec![format!("SRANDMEMBER set{len} {count}"); 300]);
            assert!(draws.iter().all(|draw| BTreeSet::from_iter(draw.texts()).len() == count));
            assert_eq!(BTreeSet::from_iter(draws.iter().flat_map(|draw| draw.texts())).len(), len);
        }
    }
    client.call("SRANDMEMBER set10 -9223372036854775807").fails_with("ERR value is out of range");
    client.call(["HSET", "hash", "field", &"x".repeat(1 << 20)]).is(1);
    client.call("HRANDFIELD hash -1000 WITHVALUES").fails_with("ERR value is out of range");
    assert_eq!(client.call("HRANDFIELD hash -1000").items().len(), 1000);
}

#[test]
fn the_stream_holds_what_happened_and_not_how_it_was_chosen() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline(["RPUSH list a b c d", "SADD one m", "SADD two m n", "HSET hash f 1 g 2", "SET weight_d 1"]);
    let mut tap = Tap::attach(&server);
    for (request, effects) in [
        ("BLPOP none list 0", "LPOP list"),
        ("BLMOVE list list left right 0", "LMOVE list list left right"),
        ("BRPOPLPUSH list list 0", "RPOPLPUSH list list"),
        ("SORT list BY weight_* DESC STORE sorted", "MULTI; DEL sorted; RPUSH sorted d c b; EXEC"),
        ("LMPOP 2 none list RIGHT COUNT 9", "RPOP list 3"),
        ("SPOP one", "SREM one m"),
        ("SPOP two 5", "DEL two"),
        ("HINCRBYFLOAT hash f 0.5", "HSET hash f 1.5"),
        ("HEXPIREAT hash 4000000000 NX FIELDS 2 f none", "HPEXPIREAT hash 4000000000000 FIELDS 1 f"),
        ("HINCRBYFLOAT hash f 1", "HSETEX hash KEEPTTL FIELDS 1 f 2.5"),
        ("HGETEX hash PERSIST FIELDS 2 f g", "HPERSIST hash FIELDS 1 f"),
        ("HSETEX hash FXX EXAT 4000000000 FIELDS 1 f 3", "HSETEX hash PXAT 4000000000000 FIELDS 1 f 3"),
        ("HEXPIRE hash 0 FIELDS 1 f", "HDEL hash f"),
        ("HGETDEL hash FIELDS 2 f g", "HDEL hash g"),
        ("SREM none m", ""),
    ] {
        client.call(request).succeeds();
        assert_eq!(tap.writes().join("; "), effects, "{request}");
    }
}

#[test]
fn an_overdue_field_is_gone_for_readers_and_writers() {
    let server = Server::with("--enable-debug-command yes");
    let mut client = server.client();
    client.call("DEBUG SET-ACTIVE-EXPIRE 0").is("OK");
    client.pipeline(["HSET read a 1 b 2", "HSET written a 1 b 2", "HSET undone a 1"]);
    ["read", "written", "undone"].iter().for_each(|key| let_expire(&mut client, key, &["a"]));
    let mut tap = Tap::attach(&server);

    client.call("HGETALL read").is("[b, '2']");
    assert_eq!(tap.writes(), ["HDEL read a"]);
    client.call("HINCRBY written a 10").is(10);
    client.call("HTTL written FIELDS 1 a").is("[-1]");
    assert_eq!(tap.writes(), ["MULTI", "HDEL written a", "HINCRBY written a 10", "EXEC"]);
    client.eval("#!lua flags=atomic\nredis.call('hsetnx', 'undone', 'a', 2) error('no')", "0").fails_with("ERR");
    assert_eq!(tap.writes(), [""; 0]);
    client.call("HLEN undone").is(0);
    client.call("EXISTS undone").is(0);
}

#[test]
fn fields_that_nobody_reads_expire_on_both_servers() {
    let pair = Pair::start();
    let (mut primary, mut replica) = pair.clients();
    let fields: Vec<_> = (0..20_000).map(|number| format!("f{number} v")).collect();
    primary.call(format!("HSETEX hash PX 1 FIELDS {} {}", fields.len(), fields.join(" "))).is(1);
    primary.wait_for_reply("DBSIZE", "0");
    primary.wait_for_info("expired_subkeys", fields.len());
    pair.wait_caught_up();
    replica.call("DBSIZE").is(0);
}

#[test]
fn rotating_a_list_of_one_item_keeps_its_deadline() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline(["RPUSH list only", "EXPIREAT list 4000000000"]);
    client.call("LMOVE list list LEFT RIGHT").is("only");
    client.call("EXPIRETIME list").is(4_000_000_000u64);
}
