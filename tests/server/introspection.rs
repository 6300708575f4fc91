//! `INFO`, `COMMAND`, `MONITOR`, `SLOWLOG` and `DEBUG`.

use crate::support::Server;

const LIBRARY: &str =
    "#!lua name=lib\nredis.register_function('bump', function(keys) return redis.call('INCR', keys[1]) end)";

#[test]
fn info_counts_until_it_is_reset() {
    let server = Server::start();
    let mut client = server.client();
    client.load(LIBRARY);
    client.pipeline(["SET text v EX 100", "GET text", "GET none", "GET", "FCALL bump 1 n", "FCALL bump 1 text"]);
    assert!(client.info("cmdstat_get").ends_with("rejected_calls=1,failed_calls=0"));
    assert!(client.info("fnstat_bump").starts_with("calls=2,errors=1,undone=0,usec="));
    assert!(client.info("db0").starts_with("keys=2,expires=1,"));
    assert_eq!(
        ["keyspace_hits", "keyspace_misses", "total_error_replies"].map(|name| client.info_int(name)),
        [1, 1, 2]
    );
    assert!(!client.call("INFO").text().contains("cmdstat_"));
    assert!(client.call("INFO KeySpace").text().starts_with("# Keyspace\r\ndb0:"));

    client.call("CONFIG RESETSTAT").is("OK");
    assert!(client.info_int("total_net_input_bytes") < 50);
    assert_eq!((client.try_info("cmdstat_get"), client.info_int("keyspace_hits")), (None, 0));
    assert!(client.info("fnstat_bump").starts_with("calls=0,"));
}

#[test]
fn command_says_where_the_keys_are() {
    let server = Server::start();
    let mut client = server.client();
    client.call("COMMAND INFO get nonsense").contains("[[get, 2, [readonly, fast], 1, 1, 1, [@read, @string, @fast]");
    // Cluster clients route by these three numbers alone.
    for (name, range) in [
        ("set", [1, 1, 1]),
        ("mset", [1, -1, 2]),
        ("rename", [1, 2, 1]),
        ("eval", [0, 0, 0]),
        ("spublish", [1, 1, 1]),
        ("ssubscribe", [1, -1, 1]),
    ] {
        let info = client.call(["COMMAND", "INFO", name]);
        assert_eq!(info.items()[0].items()[3..6].iter().map(|it| it.int()).collect::<Vec<_>>(), range, "{name}");
    }
    client.call("COMMAND GETKEYS EVAL body 2 a b c").is("[a, b]");
    client.call("COMMAND GETKEYSANDFLAGS GET a").is("[[a, [+RO, +access]]]");
    client.call("COMMAND GETKEYS PING").fails_with("ERR The command has no key arguments");
    client.call("COMMAND LIST FILTERBY PATTERN slowlog|?e*").is_unordered(&[
        "slowlog|get",
        "slowlog|help",
        "slowlog|len",
        "slowlog|reset",
    ]);
    assert_eq!(client.call("COMMAND").items().len() as i64, client.call("COMMAND COUNT").int());
    let arguments = client.call("COMMAND DOCS del").field("del").field("arguments");
    assert_eq!(arguments.text(), "[[name, key, type, key, flags, [multiple]]]");
}

#[test]
fn a_monitor_sees_scripts_and_their_calls() {
    let server = Server::start();
    let (mut monitor, mut client) = (server.client(), server.client());
    client.load(LIBRARY);
    monitor.call("MONITOR").is("OK");
    client.pipeline(["CONFIG GET port", "FCALL bump 1 n", "MULTI", r#"ECHO "a\r\n\"\xff""#, "EXEC"]);
    let address = client.stream.get_ref().local_addr().unwrap();
    monitor.read().contains(&format!(r#" [0 {address}] "FCALL" "bump" "1" "n""#));
    for end in [r#" [0 lua] "INCR" "n""#, r#""MULTI""#, r#""ECHO" "a\r\n\"\xff""#, r#""EXEC""#] {
        monitor.read().contains(end);
    }
    monitor.call("RESET").is("+RESET");
    client.call("PING").is("PONG");
    monitor.call("ECHO quiet").is("quiet");
}

#[test]
fn slow_commands_are_kept_in_short_form() {
    let server = Server::with("--enable-debug-command local --slowlog-max-len 2 --latency-monitor-threshold 20");
    let mut client = server.client();
    client.call("DEBUG SLEEP 0.03").is("OK");
    assert!(client.call("SLOWLOG GET").contains("[DEBUG, SLEEP, 0.03]").items()[0].items()[2].int() >= 20_000);
    client.call("LATENCY LATEST").contains("[command, ");

    client.call("CONFIG SET slowlog-log-slower-than 0").is("OK");
    client.call(format!("DEL {} {}", "k".repeat(130), "a ".repeat(40))).is(0);
    client.call("SLOWLOG GET 1").contains("k... (2 more bytes), a").contains("a, ... (11 more arguments)]");
    client.call("SLOWLOG LEN").is(2);
}

#[test]
fn a_digest_depends_on_content_alone() {
    let server = Server::with("--enable-debug-command yes");
    let mut client = server.client();
    client.call("DEBUG DIGEST").is(format!("+{:040}", 0));
    let large = "x".repeat(10_000);
    client.pipeline(["SADD a 1 2", &format!("SADD b 2 {large} 1"), &format!("SREM b {large}"), "RPUSH c 1 2"]);
    let digests = client.call("DEBUG DIGEST-VALUE a b c").texts();
    assert!(digests[0] == digests[1] && digests[1] != digests[2], "{digests:?}");
    let before = client.call("DEBUG DIGEST").text();
    client.call("EXPIRE a 100").is(1);
    assert_ne!(client.call("DEBUG DIGEST").text(), before);
}
