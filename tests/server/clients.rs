//! `CLIENT`, idle connections, and the ways in other than plain TCP.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::support::Server;

const A_MOMENT: Duration = Duration::from_millis(50);

#[test]
fn the_list_describes_each_connection() {
    let server = Server::start();
    let (mut worker, mut listener, mut admin) = (server.client3(), server.client(), server.client());
    worker.pipeline(["CLIENT SETNAME worker", "CLIENT SETINFO LIB-NAME mine", "SELECT 3", "WATCH k", "MULTI", "GET k"]);
    listener.call("SUBSCRIBE a").succeeds();
    let listed = admin.call("CLIENT LIST");
    for part in ["name=worker age=", "flags=x db=3", "multi=1 watch=1", "cmd=get user=default", "resp=3 lib-name=mine"]
    {
        listed.contains(part);
    }
    assert_eq!(admin.call("CLIENT LIST TYPE pubsub").contains("flags=P db=0 sub=1").text().lines().count(), 1);
    let address = admin.stream.get_ref().local_addr().unwrap();
    admin.call("CLIENT INFO").contains(&format!(" addr={address} ")).contains("cmd=client|info");
    admin.call("CLIENT SETNAME 'a b'").fails_with("ERR Client names cannot contain");
    admin.call(["CLIENT", "SETINFO", "lib-ver", "1\nid=9"]).fails_with("ERR lib-ver cannot contain");
}

#[test]
fn kill_spares_the_caller_unless_told_not_to() {
    let server = Server::start();
    let (mut other, mut admin) = (server.client(), server.client());
    let id = other.call("CLIENT ID").int();
    admin.call(format!("CLIENT KILL ID {id} TYPE pubsub")).is(0);
    admin.call("CLIENT KILL TYPE normal").is(1);
    other.is_closed();
    admin.call("CLIENT KILL USER default SKIPME no").is(1);
    admin.is_closed();
}

#[test]
fn unblock_ends_a_wait_either_way() {
    let server = Server::start();
    let (mut waiter, mut admin) = (server.client(), server.client());
    let id = waiter.call("CLIENT ID").int();
    admin.call(format!("CLIENT UNBLOCK {id}")).is(0);
    for (how, answer) in [("TIMEOUT", "nil"), ("ERROR", "(error) UNBLOCKED client unblocked via CLIENT UNBLOCK")] {
        waiter.send("BLPOP jobs 0");
        admin.wait_for_info("blocked_clients", 1);
        admin.call(format!("CLIENT UNBLOCK {id} {how}")).is(1);
        waiter.read().is(answer);
    }
}

#[test]
fn a_write_pause_holds_writes_and_scripts_but_not_reads() {
    let server = Server::start();
    let (mut writer, mut scripter, mut admin) = (server.client(), server.client(), server.client());
    admin.call("CLIENT PAUSE 60000 WRITE").is("OK");
    writer.send_raw("GET k\r\nINCR k\r\nGET k\r\n");
    scripter.send(["EVAL", "return redis.call('SET', 'other', 1)", "0"]);
    writer.read().is("nil");
    admin.wait_for_info("blocked_clients", 2);
    admin.call(["EVAL_RO", "return redis.call('DBSIZE')", "0"]).is(0);
    assert!(writer.is_silent_for(A_MOMENT));
    admin.call("CLIENT UNPAUSE").is("OK");
    writer.read().is(1);
    writer.read().is("'1'");
    scripter.read().is("OK");
}

#[test]
fn a_pause_ends_by_itself() {
    let server = Server::start();
    let mut client = server.client();
    let replies = client.pipeline(["TIME", "CLIENT PAUSE 100", "TIME"]);
    let micros = |at: usize| replies[at].items()[0].int() * 1_000_000 + replies[at].items()[1].int();
    assert!(micros(2) - micros(0) >= 100_000);
}

#[test]
fn replies_can_be_skipped_or_turned_off() {
    let server = Server::start();
    let mut client = server.client();
    client.send_raw("CLIENT REPLY SKIP\r\nINCR k\r\nINCR k\r\n");
    client.read().is(2);
    client.send_raw("CLIENT REPLY OFF\r\nINCR k\r\nNONSENSE\r\nBLPOP none 0.001\r\nCLIENT REPLY ON\r\n");
    client.read().is("OK");
    client.call("GET k").is("'3'");
}

#[test]
fn timeout_closes_only_idle_clients() {
    let server = Server::start();
    let (mut listener, mut waiter, mut idler) = (server.client(), server.client(), server.client());
    listener.call("SUBSCRIBE a").succeeds();
    waiter.send("BLPOP jobs 0");
    idler.wait_for_info("blocked_clients", 1);
    idler.call("CONFIG SET timeout 1").is("OK");
    idler.is_closed();
    server.client().pipeline(["PUBLISH a hello", "RPUSH jobs one"]);
    listener.read().is("[message, a, hello]");
    waiter.read().is("[jobs, one]");
}

#[test]
fn requests_are_small_until_a_client_has_logged_in() {
    let server = Server::with("--requirepass secret");
    for (request, what) in [("*11\r\n", "multibulk"), ("*1\r\n$16385\r\n", "bulk")] {
        let mut client = server.client();
        client.send_raw(request);
        client.read().is(format!("(error) ERR Protocol error: unauthenticated {what} length"));
        client.is_closed();
    }
    let large = format!("SET k {}", "v".repeat(2 << 20));
    server.client().pipeline(["AUTH secret", &large])[1].is("OK");
}

#[test]
fn a_unix_socket_serves_and_is_cleaned_up() {
    let mut server = Server::with("--unixsocket server.sock --unixsocketperm 600");
    server.crash_and_restart();
    let path = server.dir().join("server.sock");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let (mut socket, mut replies) = (UnixStream::connect(&path).unwrap(), String::new());
    socket.write_all(b"CLIENT INFO\r\nQUIT\r\n").unwrap();
    socket.read_to_string(&mut replies).unwrap();
    assert!(replies.contains("server.sock:0") && replies.contains("flags=U"), "{replies}");
    server.terminate();
    assert!(!path.exists());
}
