//! What a restart keeps, and what stops one. The failures that need a simulated disk are tested beside the code.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::{
    Client, Pair, Server, Workspace, add_field_deadlines, dataset, fill_with_every_type, wait_for, wait_until,
};

const SEGMENT: &str = "moonwake-1.wal";

fn library(name: &str, result: &str) -> String {
    format!("#!lua name={name}\nredis.register_function('{name}', function() return '{result}' end)")
}

fn files(dir: &Path) -> BTreeMap<String, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.file_name().unwrap().to_str().unwrap().into(), fs::read(path).unwrap())).collect()
}

fn change(path: PathBuf, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn find(bytes: &[u8], text: &str) -> usize {
    memchr::memmem::find(bytes, text.as_bytes()).unwrap()
}

fn compact(client: &mut Client) {
    let before = client.info_int("aof_rewrites");
    client.call("BGREWRITEAOF").contains("started");
    client.wait_for_info("aof_rewrites", before + 1);
}

#[test]
fn every_type_survives_a_kill_in_the_log_and_in_its_base() {
    let mut server = Server::start();
    fill_with_every_type(&mut server.client());
    add_field_deadlines(&mut server.client());
    let expected = dataset(&mut server.client());
    server.crash_and_restart();
    assert_eq!(dataset(&mut server.client()), expected);
    compact(&mut server.client());
    server.crash_and_restart();
    assert_eq!(dataset(&mut server.client()), expected);
    assert_eq!(
        Vec::from_iter(files(server.dir()).keys()),
        ["functions.cbor", "manifest.cbor", "moonwake-2.base", "moonwake-2.wal"]
    );
}

#[test]
fn the_selected_database_carries_across_compaction_and_restarts() {
    let mut server = Server::start();
    let mut client = server.client();
    client.pipeline(["SELECT 3", "SET before 1"]);
    compact(&mut client);
    client.call("SET after 2").is("OK");
    server.crash_and_restart();
    server.client().call("SET zero 3").is("OK");
    server.crash_and_restart();
    assert_eq!(Vec::from_iter(dataset(&mut server.client()).keys()), ["db0 zero", "db3 after", "db3 before"]);
}

#[test]
fn the_log_holds_effects_and_honours_set_repl() {
    let mut server = Server::start();
    let mut client = server.client();
    let script = "redis.call('SET', 'kept', redis.call('TIME')[2])
        redis.set_repl(redis.REPL_REPLICA) redis.call('SET', 'unlogged', 1)
        redis.set_repl(redis.REPL_AOF) redis.call('SET', 'logged', 1)";
    let digest = client.call(["SCRIPT", "LOAD", script]).text();
    client.call(format!("EVALSHA {digest} 0")).succeeds();
    let kept = client.call("GET kept").text();
    server.crash_and_restart();
    server.client().call("MGET kept logged").is(format!("['{kept}', '1']"));
    server.client().call("EXISTS unlogged").is("0");
    server.client().call(format!("EVALSHA {digest} 0")).fails_with("NOSCRIPT");
}

#[test]
fn a_key_that_was_renewed_in_time_outlives_its_first_deadline() {
    let mut server = Server::start();
    let mut client = server.client();
    client.pipeline(["MULTI", "SET renewed 1 PX 1", "INCR renewed", "PERSIST renewed", "SET gone 1 PX 20", "EXEC"]);
    server.kill();
    let killed = std::time::Instant::now();
    wait_until("the deadline has passed", || killed.elapsed().as_millis() > 20);
    server.start_again();
    server.client().call("DBSIZE").is("1");
    server.client().call("GET renewed").is("'2'");
}

#[test]
fn the_log_is_compacted_as_it_grows() {
    let mut server = Server::with("--auto-aof-rewrite-min-size 20kb");
    let mut client = server.client();
    client.pipeline((0..3000).map(|_| "INCR counter"));
    wait_until("the log is small again", || client.info_int("aof_current_size") < 21_000);
    wait_until("a rewrite is counted", || client.info_int("aof_rewrites") > 0);
    server.crash_and_restart();
    server.client().call("GET counter").is("'3000'");
}

#[test]
fn a_snapshot_is_of_the_moment_it_was_asked_for() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline(["SET key before", "BGSAVE", "SET key after"])[1].is("+Background saving started");
    client.wait_for_info("rdb_saves", 1);
    assert_eq!(client.info_int("rdb_changes_since_last_save"), 1);
    client.call("LASTSAVE").is(client.info("rdb_last_save_time"));
    let mut restored = Server::builder().file("dump.rdb", &files(server.dir())["dump.rdb"]).start();
    restored.crash_and_restart();
    restored.client().call("GET key").is("before");

    client.pipeline(["MULTI", "SET a 1", "BGSAVE", "SET b 2", "EXEC"])[4].is("[OK, +Background saving scheduled, OK]");
    client.wait_for_info("rdb_saves", 2);
    assert_eq!(client.info_int("rdb_changes_since_last_save"), 0);
}

#[test]
fn a_save_point_takes_a_snapshot() {
    let mut server = Server::with("--appendonly no --save 1 2");
    server.client().pipeline(["SET a 1", "SET b 2"]);
    server.client().wait_for_info("rdb_saves", 1);
    server.crash_and_restart();
    server.client().call("MGET a b").is("['1', '2']");
}

#[test]
fn switching_the_log_never_goes_back_to_older_data() {
    let mut server = Server::with("--save ''");
    server.client().pipeline(["SET step 1", "SAVE", "SET step 2"]);
    let mut step = |args: &str, expected: &str, then: &[&str]| {
        server.set_args(&format!("--save '' {args}"));
        server.crash_and_restart();
        let mut client = server.client();
        client.call("GET step").is(format!("'{expected}'"));
        then.iter().for_each(|command| client.call(*command).is("OK"));
    };
    step("--appendonly no", "2", &["SET step 3", "SAVE"]);
    step("--appendonly yes", "3", &["SET step 4", "CONFIG SET appendonly no"]);
    step("--appendonly yes", "4", &["CONFIG SET appendonly no", "SET step 5", "SAVE"]);
    step("--appendonly no", "5", &["SET step 6", "CONFIG SET appendonly yes"]);
    step("--appendonly no", "6", &["CONFIG SET appendonly yes", "SET step 7"]);
    step("--appendonly yes", "7", &[]);
}

#[test]
fn libraries_survive_a_kill_without_a_log_or_a_snapshot_that_has_them() {
    let mut server = Server::with("--appendonly no");
    let mut client = server.client();
    client.load(&library("deleted", "1"));
    client.load(&library("replaced", "old"));
    client.call("SAVE").is("OK");
    client.call("FUNCTION DELETE deleted").is("OK");
    client.call(["FUNCTION", "LOAD", "REPLACE", &library("replaced", "new")]).succeeds();
    server.crash_and_restart();
    server.client().call("FCALL replaced 0").is("new");
    server.client().call("FCALL deleted 0").fails_with("ERR Function not found");
}

#[test]
fn the_library_file_is_rebuilt_from_the_log_and_its_damage_stops_start_up() {
    let mut server = Server::start();
    let path = server.dir().join("functions.cbor");
    server.client().load(&library("first", "1"));
    let stale = fs::read(&path).unwrap();
    server.client().load(&library("second", "2"));
    server.kill();
    fs::write(&path, stale).unwrap();
    server.start_again();
    server.client().call("FCALL second 0").is("'2'");
    server.kill();

    change(path, |bytes| {
        let at = find(bytes, "name=second");
        bytes[at] ^= 1;
    });
    let before = files(server.dir());
    assert!(server.fails_to_start().contains("functions.cbor"));
    assert_eq!(files(server.dir()), before);
    Workspace::new().run(format!("check-data --repair {}", server.dir().display())).exits(0).says("nothing is lost");
    server.start_again();
    server.client().call("FCALL second 0").is("'2'");
}

#[test]
fn a_torn_tail_is_cut_with_a_log_line() {
    let mut server = Server::start();
    server.client().call("SET whole 1").is("OK");
    server.client().pipeline(["MULTI", "SET first 1", "SET second 2", "EXEC"]);
    server.kill();
    // The log may have been marked as synced after that, but a tear takes the mark with it.
    change(server.dir().join(SEGMENT), |log| log.truncate(find(log, "second")));
    Workspace::new().run(format!("check-data {}", server.dir().display())).exits(0).says("torn tail");
    server.start_again();
    assert!(server.log().contains("torn tail"));
    server.client().call("KEYS *").is("[whole]");
}

#[test]
fn damage_stops_start_up_until_it_is_repaired() {
    let mut server = Server::start();
    for command in ["SET kept 1", "SET damaged 2", "SET dropped 3"] {
        server.client().call(command).is("OK");
    }
    let check = format!("check-data {}", server.dir().display());
    Workspace::new().run(&check).exits(1).says("another server is using it");
    server.kill();
    Workspace::new().run(&check).exits(0).says("transactions: 3");

    change(server.dir().join(SEGMENT), |log| {
        let at = find(log, "damaged");
        log[at] ^= 1;
    });
    let before = files(server.dir());
    assert!(server.fails_to_start().contains(&format!("{SEGMENT} at offset ")));
    Workspace::new().run(&check).exits(1).says(format!("{SEGMENT} at offset "));
    assert_eq!(files(server.dir()), before);

    Workspace::new().run(format!("{check} --repair")).exits(0).says("1 sound transaction");
    assert_eq!(files(server.dir())["moonwake-1.wal.before-repair-1"], before[SEGMENT]);
    server.start_again();
    server.client().call("KEYS *").is("[kept]");
}

#[test]
fn a_damaged_role_is_found_and_dropped_by_repair() {
    let (primary, mut server) = (Server::start(), Server::start());
    server.client().pipeline([format!("REPLICAOF 127.0.0.1 {}", primary.port()), "REPLICAOF NO ONE".into()]);
    server.client().call("SET kept 1").is("OK");
    server.kill();
    change(server.dir().join("role.cbor"), |file| file.truncate(30));
    let check = format!("check-data {}", server.dir().display());
    assert!(server.fails_to_start().contains("role.cbor"));
    Workspace::new().run(&check).exits(1).says("role.cbor");
    Workspace::new().run(format!("{check} --repair")).exits(0).says("check replicaof");
    server.start_again();
    server.client().call("KEYS *").is("[kept]");
}

#[test]
fn a_second_server_on_the_directory_is_refused() {
    let first = Server::start();
    let said = Server::builder().args(&format!("--dir {}", first.dir().display())).fails_to_start();
    assert!(said.contains("another server is using it"), "{said}");
    first.client().call("SET still serving").is("OK");
}

#[test]
fn a_limit_on_file_size_refuses_writes_until_it_is_lifted() {
    let mut server = Server::start();
    let mut client = server.client();
    let limit =
        |current| prlimit(Pid::from_raw(server.pid() as i32), Resource::Fsize, Rlimit { current, maximum: None });
    limit(Some(20_000)).unwrap();
    let set = |client: &mut Client, key: usize| client.call(["SET", &key.to_string(), &"x".repeat(1000)]);
    let written = (0..).take_while(|key| !set(&mut client, *key).is_error()).count();
    set(&mut client, 1000).fails_with("MISCONF").contains("File too large");
    client.call("STRLEN 0").is("1000");
    assert_eq!(client.info("aof_last_write_status"), "err");
    limit(None).unwrap();
    client.wait_for_reply("SET resumed 1", "OK");
    server.crash_and_restart();
    server.client().call(format!("EXISTS 0 {} resumed 1000", written - 1)).is("3");
}

#[test]
fn a_replica_does_not_apply_a_write_that_its_log_has_no_room_for() {
    let pair = Pair::start();
    let (mut primary, mut replica) = pair.clients();
    let pid = Pid::from_raw(pair.replica.pid() as i32);
    let limit = |current| prlimit(pid, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    primary.call("SET small 1").is("OK");
    pair.wait_caught_up();
    limit(Some(5 << 20));
    primary.call(["SET", "big", &"x".repeat(6 << 20)]).is("OK");
    wait_until("the replica finds no room", || replica.info("aof_last_write_status") == "err");
    primary.call("WAIT 1 1200").is("0");
    replica.call("DBSIZE").is("1");
    replica.wait_for_info("master_link_status", "down");
    assert!(replica.info("replica_last_error").contains("no room"));
    wait_until("the primary notices", || primary.info("slave0").contains("state=stalled"));
    limit(None);
    replica.wait_for_reply("DBSIZE", "2");
}

#[test]
fn shutdown_saves_unless_told_not_to() {
    let mut server = Server::with("--appendonly no");
    server.client().call("SET key 1").is("OK");
    server.restart();
    for (args, command, expected) in
        [("", "SHUTDOWN NOSAVE", "1"), ("--save ''", "SHUTDOWN", "1"), ("--save ''", "SHUTDOWN SAVE", "2")]
    {
        server.set_args(&format!("--appendonly no {args}"));
        server.crash_and_restart();
        let mut client = server.client();
        client.call("SET key 2").is("OK");
        client.send(command);
        assert!(server.wait_for_exit().success());
        server.start_again();
        server.client().call("GET key").is(format!("'{expected}'"));
    }
}

#[test]
fn a_shutdown_that_would_lose_data_is_called_off() {
    let mut server = Server::with("--appendonly no");
    let mut client = server.client();
    fs::create_dir(server.dir().join("dump.rdb")).unwrap();
    client.call("SHUTDOWN").fails_with("ERR Errors trying to SHUTDOWN");
    client.call("SET still serving").is("OK");
    client.send("SHUTDOWN FORCE");
    assert!(server.wait_for_exit().success());
}

#[test]
fn shutdown_waits_for_a_replica_and_can_be_aborted() {
    let mut pair = Pair::with("--shutdown-timeout 600");
    let (mut client, mut stopper) = (pair.primary.client(), pair.primary.client());
    pair.replica.pause();
    client.call("SET last word").is("OK");
    stopper.send("SHUTDOWN");
    pair.primary.wait_for_log("Waiting for replicas");
    client.call("SHUTDOWN ABORT").is("OK");
    stopper.read().fails_with("ERR Errors trying to SHUTDOWN");
    client.call("SET last words").is("OK");

    stopper.send("SHUTDOWN");
    pair.replica.resume();
    assert!(pair.primary.wait_for_exit().success());
    pair.replica.client().call("GET last").is("words");
}

#[test]
fn a_replica_recovers_a_full_sync_and_what_followed() {
    let mut primary = Server::start();
    fill_with_every_type(&mut primary.client());
    let replica = Server::start();
    replica.client().call("SET replaced 1").is("OK");
    replica.client().call(format!("REPLICAOF 127.0.0.1 {}", primary.port())).is("OK");
    replica.client().wait_for_info("master_link_status", "up");
    primary.client().pipeline(["SET later 1", "WAIT 1 0"])[1].is("1");
    let (expected, mut replica) = (dataset(&mut primary.client()), replica);
    primary.kill();
    replica.crash_and_restart();
    assert_eq!(dataset(&mut replica.client()), expected);
}

#[test]
fn clients_get_loading_and_see_progress() {
    let snapshot = crate::support::endless_snapshot();
    let mut server = Server::builder().file("dump.rdb", &snapshot).prepare();
    server.spawn();
    let mut client =
        Client::over(wait_for("it listens", || std::net::TcpStream::connect(("127.0.0.1", server.port())).ok()));
    client.call("GET key").fails_with("LOADING");
    client.wait_for_info("loading_loaded_bytes", snapshot.len());
    assert_eq!((client.info("loading"), client.info("loading_loaded_perc")), ("1".into(), "100.00".into()));
    server.wait_for_log(&format!("of {} bytes", snapshot.len()));
    assert!(server.terminate().success());
    assert_eq!(files(server.dir())["dump.rdb"], snapshot);
}

#[test]
fn a_log_from_redis_6_is_imported_once() {
    let log = "*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n#TS:1700000000\r\n*2\r\n$4\r\nINCR\r\n$1\r\nn\r\n\
        *1\r\n$5\r\nMULTI\r\n*2\r\n$4\r\nINCR\r\n$1\r\nn\r\n*1\r\n$4\r\nEX";
    for args in ["", "--appendonly no"] {
        let mut server = Server::builder().args(args).file("appendonly.aof", log).start();
        server.client().call("INCR n").is("2");
        server.restart();
        server.client().call("GET n").is("'2'");
    }
}

#[test]
fn another_servers_snapshot_is_never_passed_over() {
    let snapshot = [&b"REDIS0011\x00\x06theirs\x011\xff"[..], &[0; 8]].concat();
    let mut server = Server::start();
    server.kill();
    fs::write(server.dir().join("dump.rdb"), &snapshot).unwrap();
    server.start_again();
    server.client().call("GET theirs").is("'1'");

    server.kill();
    change(server.dir().join("dump.rdb"), |bytes| bytes[18] = b'2');
    assert!(server.fails_to_start().contains("dump.rdb: another server has written it"));
}

#[test]
fn a_backup_copied_over_the_snapshot_is_never_overwritten() {
    let mut server = Server::start();
    let path = server.dir().join("dump.rdb");
    server.client().pipeline(["SET stock backed-up", "SAVE"]);
    let backup = fs::read(&path).unwrap();
    server.client().pipeline(["SET stock live", "SAVE", "SAVE"]);
    fs::write(&path, &backup).unwrap();
    server.restart();
    assert_eq!(files(server.dir())["dump.rdb.kept-1"], backup);

    server.kill();
    fs::write(&path, &backup).unwrap();
    server.start_again();
    assert!(server.log().contains("dump.rdb is not the snapshot that this server wrote last, and is NOT loaded"));
    server.restart();
    server.restart();
    server.client().call("GET stock").is("live");
    assert_eq!(files(server.dir())["dump.rdb.kept-2"], backup);
    assert!(!files(server.dir()).contains_key("dump.rdb.kept-3"));

    // As in Redis, this is how to have it loaded.
    server.kill();
    fs::write(&path, &backup).unwrap();
    let log = files(server.dir()).remove(SEGMENT).unwrap();
    server.set_args("--appendonly no");
    server.start_again();
    server.client().call("GET stock").is("backed-up");
    assert_eq!(files(server.dir())["moonwake-1.wal.kept-1"], log);
}

#[test]
fn dump_and_restore_move_every_type() {
    let (source, target) = (Server::start(), Server::start());
    let (mut from, mut to) = (source.client(), target.client());
    fill_with_every_type(&mut from);
    add_field_deadlines(&mut from);
    from.pipeline(["SELECT 9", "FLUSHDB", "SELECT 0", "FUNCTION FLUSH"]);
    for key in from.call("KEYS *").items() {
        let deadline = from.call_with("PEXPIRETIME", &[key.bytes()]).int().max(0).to_string();
        let payload = from.call_with("DUMP", &[key.bytes()]);
        to.call_with("RESTORE", &[key.bytes(), deadline.as_bytes(), payload.bytes(), b"ABSTTL"]).is("OK");
    }
    assert_eq!(dataset(&mut to), dataset(&mut from));

    let mut payload = from.call("DUMP list3").bytes().to_vec();
    to.call_with("RESTORE small 0", &[&payload]).fails_with("BUSYKEY");
    to.call_with("RESTORE idle 100000", &[&payload, b"IDLETIME", b"500"]).is("OK");
    assert!(to.call("OBJECT IDLETIME idle").int() >= 500 && (1..=100).contains(&to.call("TTL idle").int()));
    to.call_with("RESTORE idle 1", &[&payload, b"REPLACE", b"ABSTTL"]).is("OK");
    to.call("EXISTS idle").is("0");
    payload[3] ^= 1;
    to.call_with("RESTORE small 0", &[&payload, b"REPLACE"]).fails_with("ERR DUMP payload version or checksum");
    to.call("GET small").is("'-7'");
}

/// `tests/fixtures` has a directory for each format version. Each must load for ever.
#[test]
fn every_format_version_still_loads() {
    for fixture in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/data")).unwrap() {
        let files = files(&fixture.unwrap().path());
        let start = |names: &dyn Fn(&str) -> bool| {
            let kept = files.iter().filter(|(name, _)| names(name));
            kept.fold(Server::builder(), |builder, (name, bytes)| builder.file(name, bytes)).start()
        };
        let (from_log, from_snapshot) = (start(&|name| name != "dump.rdb"), start(&|name| name == "dump.rdb"));
        from_log.client().call("MGET in-base in-log").is("['1', '2']");
        assert_eq!(dataset(&mut from_log.client()), dataset(&mut from_snapshot.client()));
        start(&|name| name == "functions.cbor").client().call("FCALL hello 0").is("hi");
    }
}
