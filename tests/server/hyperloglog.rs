//! HyperLogLogs have the bytes and the estimates that they have in Redis.

use std::ops::Range;

use crate::support::{Client, Pair, Server};

fn add(client: &mut Client, key: &str, items: Range<u32>) {
    client.call(["PFADD".into(), key.into()].into_iter().chain(items.map(|item| item.to_string())).collect::<Vec<_>>());
}

#[test]
fn a_small_one_is_sparse_and_keeps_its_count() {
    let server = Server::start();
    let mut client = server.client();
    client.call("PFADD h a b c").is(1);
    client.call("PFADD h a").is(0);
    assert_eq!(client.call("GET h").bytes(), b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80`\xf3\x80P\xb1\x84K\xfb\x80BZ");
    client.call("PFCOUNT h").is(3);
    assert_eq!(client.call("GETRANGE h 8 15").bytes(), 3u64.to_le_bytes());
}

#[test]
fn large_ones_are_dense_and_merge() {
    let server = Server::start();
    let mut client = server.client();
    add(&mut client, "small", 0..500);
    add(&mut client, "large", 300..10_000);
    add(&mut client, "large", 10_000..20_000);
    client.call("STRLEN large").is(12304);
    client.call("PFCOUNT large").is(19565);
    client.call("PFCOUNT small large missing").is(19891);
    client.call("PFMERGE small large").is("OK");
    client.call("PFCOUNT small").is(19891);
    client.call("PFMERGE large small").is("OK");
    client.call("PFCOUNT large").is(19891);
}

#[test]
fn a_broken_one_is_refused_and_left_as_it_is() {
    let server = Server::start();
    let mut client = server.client();
    let short = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80\x63\x00";
    client.call_with("SET h", &[short]).is("OK");
    for command in ["PFADD h c a b", "PFCOUNT h", "PFMERGE h"] {
        client.call(command).fails_with("INVALIDOBJ");
    }
    assert_eq!(client.call("GET h").bytes(), short);
    client.call("SET h HYLL").is("OK");
    client.call("PFADD h a").fails_with("WRONGTYPE Key is not a valid HyperLogLog");
}

#[test]
fn a_replica_has_the_same_bytes_after_a_count() {
    let pair = Pair::start();
    let (mut primary, _) = pair.clients();
    primary.call("PFADD h a b c").is(1);
    primary.call("PFCOUNT h").is(3);
    pair.assert_same_data();
}
