//! Requests and replies on the wire, and start-up.

use std::io::Read;
use std::net::{Shutdown, TcpListener, TcpStream};

use crate::support::{Client, Server};

#[test]
fn inline_and_array_requests_mix_in_a_pipeline() {
    let server = Server::start();
    let mut client = server.client();
    client.send_raw("SET k \"a b\\x21\"\r\n\r\n*0\r\n*2\r\n$3\r\ngEt\r\n$1\r\nk\r\nECHO 'it\\'s'\n");
    client.read().is("OK");
    client.read().is("a b!");
    client.read().is("it's");
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time() {
    let server = Server::start();
    let mut client = server.client();
    b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$12\r\nhello\r\nworld\r\n".iter().for_each(|byte| client.send_raw([*byte]));
    client.read().is("OK");
    client.call("GET k").is("hello\r\nworld");
}

#[test]
fn a_malformed_request_closes_only_its_connection_after_the_earlier_replies() {
    let server = Server::start();
    let mut bystander = server.client();
    for (request, cause) in [
        ("*x\r\n", "invalid multibulk length"),
        ("*3000000000\r\n", "invalid multibulk length"),
        ("*1\r\n$-5\r\n", "invalid bulk length"),
        ("*1\r\n$600000000\r\n", "invalid bulk length"),
        ("*1\r\n+PING\r\n", "expected '$', got '+'"),
        ("*1\r\n$2\r\nPING\r\n", "expected CRLF after a bulk string"),
        ("GET \"k\r\n", "unbalanced quotes in request"),
    ] {
        let mut client = server.client();
        client.send_raw(format!("PING\r\n{request}"));
        client.read().is("PONG");
        client.read().fails_with(&format!("ERR Protocol error: {cause}"));
        client.is_closed();
        bystander.call("PING").is("PONG");
    }
}

#[test]
fn an_http_request_runs_no_commands() {
    let server = Server::start();
    let mut browser = server.client();
    browser.send_raw("POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET k v\r\n");
    browser.is_closed();
    server.client().call("EXISTS k").is("0");
}

#[test]
fn a_client_that_stops_writing_still_gets_its_replies() {
    let server = Server::start();
    let mut socket = TcpStream::connect(("127.0.0.1", server.port())).unwrap();
    Client::over(socket.try_clone().unwrap()).send_raw("INCR n\r\n".repeat(5000));
    socket.shutdown(Shutdown::Write).unwrap();
    let mut replies = String::new();
    socket.read_to_string(&mut replies).unwrap();
    assert_eq!(replies.lines().last(), Some(":5000"));
}

#[test]
fn hello_switches_the_shapes_of_replies() {
    let server = Server::start();
    let mut client = server.client();
    client.call("HSET h f v").is("1");
    client.call("HGETALL h").is_raw("*2\r\n$1\r\nf\r\n$1\r\nv\r\n");
    assert_eq!(client.call("HELLO 3").field("proto").int(), 3);
    client.call("HGETALL h").is_raw("%1\r\n$1\r\nf\r\n$1\r\nv\r\n");
    client.call("GET none").is_raw("_\r\n");
    client.call("HELLO 4").fails_with("NOPROTO");
    client.call("RESET").is("+RESET");
    client.call("GET none").is_raw("$-1\r\n");
}

#[test]
fn an_error_that_quotes_a_user_stays_one_line() {
    let server = Server::start();
    let mut client = server.client();
    client
        .call(["NOPE\r\n+OK", "a\nb"])
        .is_raw("-ERR unknown command 'NOPE  +OK', with args beginning with: 'a b' \r\n");
    client.call("OBJECT NOPE").fails_with("ERR unknown subcommand 'NOPE'. Try OBJECT HELP.");
    client.call("OBJECT FREQ").fails_with("ERR wrong number of arguments for 'object|freq' command");
}

#[test]
fn sixteen_databases_are_separate() {
    let server = Server::start();
    let mut client = server.client();
    client.call("SET k zero").is("OK");
    client.call("SELECT 15").is("OK");
    client.call("GET k").is("nil");
    client.call("SELECT 16").fails_with("ERR DB index is out of range");
    client.call("SWAPDB 0 15").is("OK");
    client.call("GET k").is("zero");
}

#[test]
fn a_start_that_fails_says_why_in_one_line() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let dir = tempfile::tempdir().unwrap();
    for (args, cause) in [
        (["--port", &port], "Address already in use"),
        (["--colour", "blue"], "colour"),
        (["--dir", "no/such/folder"], "no/such/folder"),
    ] {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_moonwake-server"));
        let output = command.args(args).current_dir(&dir).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && message.contains(cause) && message.lines().count() == 1, "{message}");
    }
}

#[test]
fn a_long_value_is_sent_as_it_was_when_it_was_read() {
    let server = Server::start();
    let (mut reader, mut writer) = (server.client(), server.client());
    let value: Vec<u8> = (0..3_000_000u32).map(|at| (at % 251) as u8).collect();
    writer.call_with("SET long", &[&value]).is("OK");
    let reads = "GET long\r\nCLIENT REPLY SKIP\r\nGET long\r\nGETRANGE long 61000 200000\r\nMGET long none long\r\n";
    reader.send_raw(reads.repeat(4) + "INCR asked\r\n");
    writer.wait_for_reply("GET asked", "1");
    writer.call_with("SETRANGE long 0", &[&vec![0; value.len()]]).is(value.len());
    for _ in 0..4 {
        assert!(reader.read().bytes() == value);
        assert!(reader.read().bytes() == &value[61_000..=200_000]);
        let several = reader.read();
        assert!(several.items()[0].bytes() == value && several.items()[2].bytes() == value);
    }
    reader.read().is(1);
}
