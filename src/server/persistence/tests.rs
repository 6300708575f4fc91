//! A whole server on a simulated disk, seen by its clients.

use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use moonwake_resp::write_request;
use redis::Value;

use crate::config::Config;
use crate::persistence::files::simulated::SimulatedDisk;
use crate::server::{Server, net};

const PATIENCE: Duration = Duration::from_secs(60);
const LIBRARY: &str = "#!lua name=lib\nredis.register_function('hello', function() return 'hi' end)";

fn start(disk: &SimulatedDisk, args: &str) -> Arc<Server> {
    let args = ["--threads", "1", "--save", ""].into_iter().chain(args.split_whitespace());
    let server = Server::new(Config::from_args(args).unwrap(), disk.shared(), net::Threads::start(1).unwrap()).unwrap();
    server.engine.users.load(&server.engine.config()).unwrap();
    server.workers.first().block_on(server.load()).unwrap();
    server
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "timed out");
        std::thread::sleep(Duration::from_millis(2));
    }
}

struct Client(UnixStream, redis::Parser);

impl Client {
    fn of(server: &Arc<Server>) -> Self {
        let ((ours, theirs), served) = (UnixStream::pair().unwrap(), server.clone());
        ours.set_read_timeout(Some(PATIENCE)).and_then(|()| theirs.set_nonblocking(true)).unwrap();
        server.workers.first().spawn(async move {
            let addresses = net::Addresses { remote: None, local: None, descriptor: theirs.as_raw_fd() };
            let socket = tokio::net::UnixStream::from_std(theirs).unwrap();
            net::listeners::welcome(&served, Box::new(socket), 0, addresses);
        });
        Self(ours, redis::Parser::new())
    }

    fn send(&mut self, args: &[&str]) {
        let mut request = Vec::new();
        write_request(&mut request, &args.iter().map(|arg| arg.as_bytes()).collect::<Vec<_>>());
        self.0.write_all(&request).unwrap();
    }

    fn read(&mut self) -> String {
        match self.1.parse_value(&self.0) {
            Ok(Value::ServerError(error)) => format!("{} {}", error.code(), error.details().unwrap_or_default()),
            Ok(Value::Nil) => "nil".into(),
            Ok(value) => redis::from_redis_value(value).unwrap(),
            Err(_) => "closed".into(),
        }
    }

    fn call(&mut self, args: &[&str]) -> String {
        self.send(args);
        self.read()
    }

    fn is_waiting(&self) -> bool {
        self.0.set_nonblocking(true).unwrap();
        let outcome = (&self.0).read(&mut [0]);
        self.0.set_nonblocking(false).unwrap();
        outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    #[track_caller]
    fn is_refused(&mut self, args: &[&str], cause: &str) {
        let reply = self.call(args);
        assert!(reply.starts_with("MISCONF") && reply.contains(cause), "{reply}");
    }
}

fn restarted(disk: &SimulatedDisk) -> Client {
    Client::of(&start(disk, ""))
}

#[test]
fn under_always_a_power_cut_loses_nothing_that_was_acknowledged() {
    let disk = SimulatedDisk::default();
    disk.set(|troubles| troubles.longest_write = Some(50));
    let server = start(&disk, "--appendfsync always --auto-aof-rewrite-min-size 2kb");
    let cuts: Vec<_> = std::thread::scope(|scope| {
        let count = |key| {
            let (mut client, disk) = (Client::of(&server), &disk);
            scope.spawn(move || {
                let mut cut =
                    |seed| (key, (0..40).map(|_| client.call(&["INCR", key])).last(), disk.after_power_cut(seed));
                [0, 1, 2].map(&mut cut)
            })
        };
        ["a", "b", "c"].map(count).into_iter().flat_map(|counter| counter.join().unwrap()).collect()
    });
    for (key, acknowledged, disk) in cuts {
        assert_eq!(
            restarted(&disk).call(&["GET", key]).parse::<u32>().unwrap(),
            acknowledged.unwrap().parse::<u32>().unwrap()
        );
    }
}

#[test]
fn a_slow_fsync_holds_up_only_those_who_were_promised_it() {
    let disk = SimulatedDisk::default();
    let server = start(&disk, "--appendfsync always");
    let (mut writer, mut other) = (Client::of(&server), Client::of(&server));
    assert_eq!(writer.call(&["SET", "old", "1"]), "OK");
    disk.set(|troubles| troubles.holds_syncs = true);
    writer.send(&["SET", "new", "2"]);
    wait_until(|| disk.held_syncs() > 0);
    assert_eq!(other.call(&["GET", "old"]), "1");
    assert_eq!(other.call(&["CONFIG", "SET", "appendfsync", "everysec"]), "OK");
    assert_eq!(other.call(&["SET", "unsynced", "3"]), "OK");
    assert!(writer.is_waiting());
    assert_eq!(restarted(&disk.after_crash()).call(&["GET", "unsynced"]), "3");
    disk.set(|troubles| troubles.holds_syncs = false);
    assert_eq!(writer.read(), "OK");
}

#[test]
fn a_library_outlasts_a_power_cut_with_or_without_the_log() {
    for args in ["--appendfsync no", "--appendonly no"] {
        let disk = SimulatedDisk::default();
        let mut client = Client::of(&start(&disk, args));
        assert_eq!(client.call(&["FUNCTION", "LOAD", LIBRARY]), "lib");
        assert_eq!(Client::of(&start(&disk.after_power_cut(0), args)).call(&["FCALL", "hello", "0"]), "hi");

        disk.set(|troubles| troubles.fails_writes = true);
        client.is_refused(&["FUNCTION", "DELETE", "lib"], "input/output error");
    }
}

#[test]
fn without_a_log_flushall_outlasts_a_power_cut() {
    let disk = SimulatedDisk::default();
    let mut client = Client::of(&start(&disk, "--appendonly no --save 3600 1"));
    for command in [&["SET", "key", "1"][..], &["SAVE"], &["FLUSHALL"]] {
        assert_eq!(client.call(command), "OK");
    }
    assert_eq!(restarted(&disk.after_power_cut(0)).call(&["DBSIZE"]), "0");
    disk.set(|troubles| troubles.capacity = Some(0));
    client.is_refused(&["FLUSHALL"], "may or may not last");
}

#[test]
fn a_full_disk_refuses_writes_before_they_change_anything() {
    let disk = SimulatedDisk::default();
    disk.set(|troubles| troubles.capacity = Some(5 << 20));
    let (mut client, value) = (Client::of(&start(&disk, "")), "x".repeat(30_000));
    let written = (0..).take_while(|key| client.call(&["SET", &key.to_string(), &value]) == "OK").count();
    assert!(written > 50);
    client.is_refused(&["SET", "more", &value], "no room");
    assert_eq!((client.call(&["DBSIZE"]), client.call(&["GET", "0"])), (written.to_string(), value.clone()));
    assert_eq!(restarted(&disk.after_crash()).call(&["DBSIZE"]), written.to_string());

    disk.set(|troubles| troubles.capacity = None);
    wait_until(|| client.call(&["SET", "more", &value]) == "OK");
}

#[test]
fn a_tiny_disk_takes_writes_until_it_is_nearly_full() {
    let disk = SimulatedDisk::default();
    disk.set(|troubles| troubles.capacity = Some(200_000));
    let (mut client, value) = (Client::of(&start(&disk, "")), "x".repeat(1000));
    let written = (0..).take_while(|key| client.call(&["SET", &key.to_string(), &value]) == "OK").count();
    assert!(written > 100);
    assert_eq!(client.call(&["DBSIZE"]), written.to_string());
}

#[test]
fn a_write_bigger_than_the_space_left_leaves_no_trace() {
    let disk = SimulatedDisk::default();
    disk.set(|troubles| troubles.capacity = Some(5 << 20));
    let mut client = Client::of(&start(&disk, ""));
    client.is_refused(&["SET", "big", &"x".repeat(6 << 20)], "no room");
    wait_until(|| client.call(&["SET", "small", "1"]) == "OK");
    let script = "redis.call('INCR', 'small') redis.call('SET', 'big', string.rep('x', 6e6)) return 1";
    client.is_refused(&["EVAL", script, "0"], "no room");
    assert_eq!((client.call(&["GET", "small"]), client.call(&["GET", "big"])), ("1".into(), "nil".into()));
}

#[test]
fn a_short_command_whose_effects_do_not_fit_leaves_no_trace() {
    let disk = SimulatedDisk::default();
    let mut client = Client::of(&start(&disk, ""));
    let fill = "for n = 1, 5 do redis.call('SADD', 'set', n .. string.rep('x', 1e6)) end";
    assert_eq!(client.call(&["EVAL", fill, "0"]), "nil");
    assert_eq!(client.call(&["SADD", "set", &"y".repeat(3 << 20), &"z".repeat(3 << 20)]), "2");
    disk.set(|troubles| troubles.capacity = Some(0));
    for command in [&["SPOP", "set", "6"][..], &["SORT", "set", "BY", "weight:*", "STORE", "list"]] {
        client.is_refused(command, "no room");
        assert_eq!((client.call(&["SCARD", "set"]), client.call(&["DBSIZE"])), ("7".into(), "1".into()));
        wait_until(|| client.call(&["DEL", "absent"]) == "0");
    }
}

#[test]
fn a_server_starts_on_a_disk_that_had_no_room_for_its_libraries_file() {
    let disk = SimulatedDisk::default();
    let mut client = Client::of(&start(&disk, ""));
    disk.set(|troubles| troubles.capacity = Some(1 << 20));
    client.is_refused(&["FUNCTION", "LOAD", LIBRARY], "functions.cbor");
    let disk = disk.after_crash();
    disk.set(|troubles| troubles.capacity = Some(1 << 20));
    assert_eq!(restarted(&disk).call(&["FCALL", "hello", "0"]), "hi");
}

#[test]
fn a_write_that_the_log_fails_is_neither_acknowledged_nor_replicated() {
    let disk = SimulatedDisk::default();
    let server = start(&disk, "");
    let mut client = Client::of(&server);
    assert_eq!(client.call(&["SET", "old", "1"]), "OK");
    let streamed = server.replication.backlog.end();
    disk.set(|troubles| troubles.fails_writes = true);
    client.is_refused(&["INCR", "doubtful"], "may or may not last");
    client.is_refused(&["INCR", "refused"], "cannot be written");
    assert_eq!((client.call(&["GET", "old"]), server.replication.backlog.end()), ("1".into(), streamed));
    assert_eq!(restarted(&disk.after_crash()).call(&["DBSIZE"]), "1");

    disk.set(|troubles| troubles.fails_writes = false);
    wait_until(|| client.call(&["INCR", "later"]) == "1");
    assert_eq!(restarted(&disk.after_crash()).call(&["EXISTS", "old", "doubtful", "later"]), "3");

    disk.set(|troubles| troubles.fails_writes = true);
    client.0.write_all(b"SET a 1\r\nSET b 2\r\n").unwrap();
    assert!(client.read().starts_with("MISCONF"));
    assert_eq!(client.read(), "closed");
}

#[test]
fn after_a_failed_fsync_writes_resume_only_on_a_new_base() {
    let disk = SimulatedDisk::default();
    let mut client = Client::of(&start(&disk, "--appendfsync always"));
    assert_eq!(client.call(&["SET", "old", "1"]), "OK");
    disk.set(|troubles| troubles.fails_syncs = true);
    client.is_refused(&["SET", "doubtful", &"x".repeat(2000)], "cannot be synced");
    client.is_refused(&["SET", "refused", "1"], "cannot be synced");
    assert_eq!(client.call(&["GET", "old"]), "1");
    assert_eq!(restarted(&disk.after_power_cut(0)).call(&["GET", "old"]), "1");

    disk.set(|troubles| troubles.fails_syncs = false);
    wait_until(|| client.call(&["SET", "later", "1"]) == "OK");
    assert_eq!(restarted(&disk.after_power_cut(0)).call(&["EXISTS", "old", "doubtful", "later", "refused"]), "3");
}

#[test]
fn failing_snapshots_refuse_writes_until_one_succeeds() {
    let disk = SimulatedDisk::default();
    let mut client = Client::of(&start(&disk, "--appendonly no"));
    assert_eq!(client.call(&["CONFIG", "SET", "save", "3600 1"]), "OK");
    disk.set(|troubles| troubles.capacity = Some(0));
    assert!(client.call(&["SAVE"]).starts_with("ERR"));
    client.is_refused(&["SET", "key", "1"], "snapshots are failing");
    disk.set(|troubles| troubles.capacity = None);
    wait_until(|| client.call(&["SET", "key", "1"]) == "OK");
}
