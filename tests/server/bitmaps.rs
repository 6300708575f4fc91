//! Bitmaps, bit fields, and the longest common subsequence.

use crate::support::{Server, Tap};

#[test]
fn bits_are_set_counted_and_found() {
    let server = Server::start();
    let mut client = server.client();
    client.call("SETBIT k 9 1").is(0);
    client.call("SETBIT k 9 1").is(1);
    client.call("SETBIT k 5000 1").is(0);
    client.call("GETBIT k 99999").is(0);
    client.call("BITCOUNT k").is(2);
    client.call("BITCOUNT k 10 -8 BIT").is(1);
    client.call("BITPOS k 1 2").is(5000);
    client.call("BITPOS k 1 10 4999 BIT").is(-1);
    client.call("SET full \"\\xff\\xff\"").is("OK");
    client.call("BITPOS k 1 0 x y").fails_with("ERR syntax error");
    client.call("BITPOS k 1 x 0 y").fails_with("ERR value is not an integer");
    client.call("BITCOUNT k 0 x y").fails_with("ERR value is not an integer");
    client.call("BITPOS full 0").is(16);
    client.call("BITPOS full 0 0 -1").is(-1);
    client.call("SETBIT k 4294967296 1").fails_with("ERR bit offset");
}

#[test]
fn bitop_pads_shorter_strings_with_zeros() {
    let server = Server::start();
    let mut client = server.client();
    client.call("MSET a \"\\xf0\" b \"\\xcc\\x01\" c \"\\xaa\"").is("OK");
    for (operation, expected) in [
        ("AND", b"\x80\x00"),
        ("OR", b"\xfe\x01"),
        ("XOR", b"\x96\x01"),
        ("DIFF", b"\x10\x00"),
        ("DIFF1", b"\x0e\x01"),
        ("ANDOR", b"\xe0\x00"),
        ("ONE", b"\x16\x01"),
    ] {
        client.call(format!("BITOP {operation} out a b c")).is(2);
        assert_eq!(client.call("GET out").bytes(), expected, "{operation}");
    }
    client.call("BITOP NOT out missing").is(0);
    client.call("EXISTS out").is(0);
}

#[test]
fn bitop_combines_long_strings_of_unequal_lengths() {
    let server = Server::start();
    let (mut client, mut random) = (server.client(), fastrand::Rng::with_seed(1));
    let sources = [1100, 2500, 1024].map(|len| Vec::from_iter((0..len).map(|_| random.u8(..))));
    for (key, bytes) in ["a", "b", "c"].iter().zip(&sources) {
        client.call_with(&format!("SET {key}"), &[bytes]).is("OK");
    }
    let mut check = |operation: &str, combine: fn([u8; 3]) -> u8| {
        client.call(format!("BITOP {operation} out a b c")).is(2500);
        let expected = (0..2500).map(|at| combine(sources.each_ref().map(|bytes| bytes.get(at).copied().unwrap_or(0))));
        assert_eq!(client.call("GET out").bytes(), Vec::from_iter(expected), "{operation}");
    };
    check("AND", |[a, b, c]| a & b & c);
    check("OR", |[a, b, c]| a | b | c);
    check("XOR", |[a, b, c]| a ^ b ^ c);
    check("DIFF", |[a, b, c]| a & !(b | c));
    check("DIFF1", |[a, b, c]| !a & (b | c));
    check("ANDOR", |[a, b, c]| a & (b | c));
    check("ONE", |[a, b, c]| (a ^ b ^ c) & !(a & b & c));
}

#[test]
fn fields_wrap_saturate_or_fail() {
    let server = Server::start();
    let mut client = server.client();
    client.call("BITFIELD k SET i8 3 120 INCRBY i8 3 10 GET u4 3").is("[0, -126, 8]");
    client.call("BITFIELD k OVERFLOW SAT INCRBY i8 3 -99 OVERFLOW FAIL INCRBY i8 3 -1").is("[-128, nil]");
    client.call("BITFIELD k SET i64 #1 -1 GET u63 65").is("[0, 9223372036854775807]");
    client.call("BITFIELD_RO k SET u8 0 1").fails_with("ERR BITFIELD_RO");
    client.call("BITFIELD missing GET u8 0").is("[0]");
    client.call("EXISTS missing").is(0);
}

#[test]
fn only_a_change_is_replicated() {
    let server = Server::start();
    let mut tap = Tap::attach(&server);
    server.client().pipeline(["SETBIT k 0 0", "SETBIT k 1 0", "BITFIELD k SET u8 0 0", "BITFIELD k SET u8 8 0"]);
    assert_eq!(tap.writes(), ["SETBIT k 0 0", "BITFIELD k SET u8 8 0"]);
}

#[test]
fn lcs_gives_the_text_or_its_places() {
    let server = Server::start();
    let mut client = server.client();
    client.call("MSET a moonlight b noonflight").is("OK");
    client.call("LCS a b").is("oonlight");
    client.call("LCS a b IDX MINMATCHLEN 4 WITHMATCHLEN").is("[matches, [[[4, 8], [5, 9], 5]], len, 8]");
    client.call(["MSET", "a", &"ab".repeat(100), "b", &"ba".repeat(70)]).is("OK");
    client.call("LCS a b LEN").is(140);
}

#[test]
fn a_string_in_pieces_reads_as_one() {
    const PIECE: usize = 60 * 1024;
    let server = Server::start();
    let mut client = server.client();
    let mut model = vec![0; 3 * PIECE + 10];
    model[PIECE - 1..=PIECE].copy_from_slice(b"ab");
    client.pipeline([format!("SETRANGE k {} ab", PIECE - 1), format!("SETBIT k {} 0", 8 * model.len() - 1)]);
    client.call(format!("GETRANGE k {} {PIECE}", PIECE - 1)).is("ab");
    client.call(format!("BITFIELD k GET u16 {}", 8 * PIECE - 8)).is("[24930]");
    client.call(format!("BITFIELD k SET u16 {} 65535", 16 * PIECE - 8)).is("[0]");
    model[2 * PIECE - 1..=2 * PIECE].fill(0xff);
    client.call("BITCOUNT k").is(22);
    client.call(format!("BITCOUNT k {} {} BIT", 8 * PIECE, 16 * PIECE)).is(12);
    client.call(format!("BITPOS k 1 {}", PIECE + 1)).is(16 * PIECE - 8);
    client.call(format!("BITPOS k 0 {}", 2 * PIECE - 1)).is(16 * PIECE + 8);
    client.call(format!("BITPOS k 1 {}", 2 * PIECE + 1)).is(-1);
    client.call("INCR k").fails_with("ERR value is not an integer");
    let payload = client.call("DUMP k").bytes().to_vec();
    client.call_with("RESTORE restored 0", &[&payload]).is("OK");
    client.pipeline([
        "COPY k copy",
        "RENAME copy renamed",
        "SET one a",
        "BITOP XOR xor k one",
        "BITOP XOR xor xor one",
    ]);
    client.pipeline(["APPEND k more", "RPUSH names renamed"]);
    for read in
        ["GET restored", "GET renamed", "GET xor", "GETRANGE k 0 -5", "EVAL \"return redis.call('GET', 'xor')\" 0"]
    {
        assert!(client.call(read).bytes() == model, "{read}");
    }
    assert!(client.call("SORT names BY nosort GET *").items()[0].bytes() == model);
    client.call_with("DELIFEQ renamed", &[&model]).is(1);
}
