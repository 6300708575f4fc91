//! The newer classes of keyspace notification, beside Redis's.

use crate::support::{Program, Server};

const CALLS: &str = "RPUSH l a;SET l 1;SETEX l 100 1;GETSET l 2;MSET l 1 m 1;APPEND l 1;INCREX l EX 100;SADD s a;\
    SUNIONSTORE l s;ZUNIONSTORE l 1 s;SORT s ALPHA STORE l;BITOP NOT l m;RENAME s l;COPY m l REPLACE;RENAME m l;\
    HSET h a 1 bb 2 a 3;HSETNX h c 1;HINCRBY h c 1;HINCRBYFLOAT h c 1;HDEL h a zz a;HGETDEL h FIELDS 2 zz c;\
    HSETEX h EX 100 FIELDS 2 a 1 c 1;HEXPIRE h 200 FIELDS 3 a c zz;HPERSIST h FIELDS 3 a bb zz;\
    HGETEX h EX 100 FIELDS 2 a zz;HEXPIRE h 0 FIELDS 2 a zz;HDEL h bb c;PUBLISH end end";

fn heard(server: &Server, classes: &str) -> Vec<String> {
    let (mut listener, mut client) = (server.client(), server.client());
    client.call(["CONFIG", "SET", "notify-keyspace-events", classes]).is("OK");
    client.call("FLUSHALL").is("OK");
    listener.call("PSUBSCRIBE *").succeeds();
    client.pipeline(CALLS.split(';')).iter().for_each(|reply| _ = reply.succeeds());
    std::iter::repeat_with(|| listener.read().texts()[2..].join(" ")).take_while(|it| it != "end end").collect()
}

#[test]
fn overwrites_and_hash_fields_are_announced_alike() {
    let (ours, redis) = (Server::start(), Program::Redis.start());
    for classes in ["EAnoc", "Kc", "STIVh", "ETA"] {
        let expected = heard(&redis, classes);
        assert!(!expected.is_empty());
        assert_eq!(heard(&ours, classes), expected, "{classes}");
    }
}
