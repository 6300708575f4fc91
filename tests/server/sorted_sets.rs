//! Sorted sets and places.

use crate::support::{Client, Server, Tap};

/// Runs a test on `z` holding a 1, b 2 and c 3: packed, and then in the large form.
fn in_both_forms(test: impl Fn(&mut Client)) {
    let server = Server::start();
    let mut client = server.client();
    for (first, encoding) in [("x".to_owned(), "listpack"), ("x".repeat(200), "skiplist")] {
        client.pipeline(["FLUSHALL".into(), format!("ZADD z 0 {first} 3 c 1 a 2 b"), format!("ZREM z {first}")]);
        client.call("OBJECT ENCODING z").is(encoding);
        test(&mut client);
    }
}

#[test]
fn options_decide_which_scores_change() {
    in_both_forms(|client| {
        client.call("ZADD z GT CH 0 a 5 b 4 d").is("2");
        client.call("ZADD z XX INCR 1 missing").is("nil");
        client.call("ZADD z 1 e oops f").fails_with("ERR value is not a valid float");
        client.call("ZINCRBY z inf a").is("inf");
        client.call("ZINCRBY z -inf a").fails_with("ERR resulting score is not a number");
        client.call("ZRANGE z 0 -1 WITHSCORES").is("[c, '3', d, '4', b, '5', a, inf]");
    });
}

#[test]
fn ranges_honour_open_ends_limits_and_direction() {
    in_both_forms(|client| {
        client.call("ZRANGEBYSCORE z (1 +inf").is("[b, c]");
        client.call("ZRANGE z (3 -inf BYSCORE REV LIMIT 1 5").is("[a]");
        client.call("ZREVRANGE z -100 1").is("[c, b]");
        client.call("ZREVRANK z a WITHSCORE").is("[2, '1']");
        client.call("ZADD z inf top").is("1");
        client.call("ZCOUNT z (inf +inf").is("0");
        client.call("ZREMRANGEBYSCORE z 2 (inf").is("2");
        client.call("ZPOPMAX z 9").is("[top, inf, a, '1']");
        client.call("EXISTS z").is("0");
    });
}

#[test]
fn plain_sets_take_part_in_combinations() {
    in_both_forms(|client| {
        client.call("SADD s b 7").is("2");
        client.call("ZUNION 2 z s WEIGHTS 1 10 WITHSCORES").is("[a, '1', c, '3', '7', '10', b, '12']");
        client.call("ZINTER 2 z s AGGREGATE MIN WITHSCORES").is("[b, '1']");
        client.call("ZDIFFSTORE z 2 z s").is("2");
        client.call("ZRANGE z 0 -1").is("[a, c]");
    });
}

#[test]
fn a_huge_negative_count_is_refused() {
    in_both_forms(|client| {
        client.call("ZRANDMEMBER z -9000000000").fails_with("ERR value is out of range");
        client.call("ZRANDMEMBER z 9000000000").is_unordered(&["a", "b", "c"]);
    });
}

#[test]
fn replicas_get_commands_that_every_server_knows() {
    let server = Server::start();
    let (mut client, mut tap) = (server.client(), Tap::attach(&server));
    client.pipeline([
        "ZADD z 1 a 2 b 3 c",
        "ZADD z 1 a",
        "BZMPOP 0 2 none z MAX COUNT 2",
        "ZUNIONSTORE u 2 z z AGGREGATE COUNT",
        "GEOADD g NX 13.361389 38.115556 Palermo",
    ]);
    let expected = ["ZADD z 1 a 2 b 3 c", "ZPOPMAX z 2", "ZADD u 2 a", "ZADD g NX 3479099956230698 Palermo"];
    assert_eq!(tap.writes(), expected);
}

#[test]
fn places_are_found_with_the_figures_that_redis_gives() {
    let server = Server::start();
    let mut client = server.client();
    client.call("GEOADD g 13.361389 38.115556 Palermo 15.087269 37.502669 Catania 179.9 0 east -179.9 0 west").is("4");
    client.call("GEOPOS g Palermo").is("[[13.361389338970184, 38.1155563954963]]");
    client.call("GEOHASH g Palermo").is("[sqc8b49rny0]");
    client.call("GEODIST g Palermo Catania").is("166274.1516");
    client.call("GEORADIUS g 15 37 200 km WITHDIST ASC").is("[[Catania, 56.4413], [Palermo, 190.4424]]");
    client.call("GEOSEARCH g FROMMEMBER east BYBOX 50 50 km DESC").is("[west, east]");
    client.call("GEOSEARCHSTORE near g FROMLONLAT 15 37 BYRADIUS 200 km COUNT 1 STOREDIST").is("1");
    client.call("ZRANGE near 0 -1 WITHSCORES").is("[Catania, 56.4412578701582]");
    client.call("GEOADD g 0 86 pole").fails_with("ERR invalid longitude,latitude pair");
}
