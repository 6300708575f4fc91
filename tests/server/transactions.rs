//! `MULTI`, `EXEC` and `WATCH`.

use crate::support::{Client, Server};

fn exec_of_ping(client: &mut Client) -> String {
    client.pipeline(["MULTI", "PING", "EXEC"])[2].text()
}

#[test]
fn a_queueing_error_aborts_and_a_run_time_error_does_not() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline(["MULTI", "SET a 1", "GET", "EXEC"])[3].fails_with("EXECABORT");
    client.call("EXISTS a").is("0");
    let replies = client.pipeline(["MULTI", "SET a x", "INCR a", "SET b 2", "EXEC"]);
    replies[4].is("[OK, (error) ERR value is not an integer or out of range, OK]");
    client.call("MGET a b").is("[x, '2']");
}

#[test]
fn nobody_sees_half_a_transaction() {
    let server = Server::start();
    let (mut writer, mut reader) = (server.client(), server.client());
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| {
            for _ in 0..20 {
                writer.pipeline(["MULTI", "INCR a", "INCR b", "EXEC"].repeat(100));
            }
        });
        while !writing.is_finished() {
            let pair = reader.call("MGET a b").texts();
            assert_eq!(pair[0], pair[1]);
        }
    });
    reader.call("MGET a b").is("['2000', '2000']");
}

#[test]
fn a_watch_is_broken_by_exactly_the_writes_that_change_its_key() {
    let server = Server::start();
    let (mut watcher, mut other) = (server.client(), server.client());
    for (write, breaks) in [
        ("SET k v", true),
        ("EXPIRE k 100", true),
        ("RENAME other k", true),
        ("FLUSHALL", true),
        ("SWAPDB 0 1", true),
        ("MOVE k 1", true),
        ("SET k w NX", false),
        ("PERSIST k", false),
        ("DEL other", false),
        ("COPY k k DB 1", false),
        ("SWAPDB 1 2", false),
    ] {
        other.pipeline(["FLUSHALL", "MSET k v other v"]);
        watcher.call("WATCH k").is("OK");
        other.call(write).succeeds();
        assert_eq!(exec_of_ping(&mut watcher), if breaks { "nil" } else { "[PONG]" }, "{write}");
    }
}

#[test]
fn a_key_that_expires_breaks_a_watch_only_if_it_was_alive_then() {
    let server = Server::with("--enable-debug-command yes");
    let (mut watcher, mut other) = (server.client(), server.client());
    other.call("DEBUG SET-ACTIVE-EXPIRE 0").is("OK");
    watcher.pipeline(["SET k v PX 500", "WATCH k"]);
    other.wait_for_reply("KEYS k", "[]");
    assert_eq!(exec_of_ping(&mut watcher), "nil");
    watcher.call("WATCH k").is("OK");
    other.call("DEL k").is("0");
    assert_eq!(exec_of_ping(&mut watcher), "[PONG]");
}

#[test]
fn a_refused_debug_aborts_its_transaction() {
    let server = Server::with("--enable-debug-command no");
    let mut client = server.client();
    let replies = client.pipeline(["MULTI", "SET a 1", "DEBUG SLEEP 0", "EXEC", "EXISTS a"]);
    replies[2].fails_with("ERR DEBUG command not allowed");
    replies[3].fails_with("EXECABORT");
    replies[4].is(0);
}
