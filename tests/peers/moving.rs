//! Moving in from Redis and Valkey with their files, and out again with ours.

use std::fs;
use std::path::Path;

use crate::support::{
    Builder, Client, Pair, Program, Server, Workspace, add_field_deadlines, assert_same_data, fill_with_every_type,
    wait_until,
};

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.file_type().unwrap().is_dir() {
            true => copy_folder(&entry.path(), &to.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

/// A stopped server whose directory is a copy of `source`'s.
fn successor(source: &Server, builder: Builder) -> Server {
    let server = builder.prepare();
    copy_folder(source.dir(), server.dir());
    server
}

fn assert_moves(source: &Server, builder: Builder) -> Server {
    let mut server = successor(source, builder);
    server.start_again();
    assert_same_data(source, &server);
    server
}

fn filled(builder: Builder) -> Server {
    let server = builder.start();
    fill_with_every_type(&mut server.client());
    server
}

#[test]
fn a_peers_snapshot_loads_whatever_its_settings() {
    for peer in Program::PEERS {
        for args in [
            "",
            "--maxmemory-policy allkeys-lfu --list-compress-depth 1",
            "--maxmemory-policy allkeys-lru --rdbchecksum no",
        ] {
            let source = filled(peer.builder().args(args));
            add_field_deadlines(&mut source.client());
            source.client().call("SAVE").is("OK");
            let mut ours = assert_moves(&source, Server::builder());
            ours.crash_and_restart();
            assert_same_data(&source, &ours);
        }
    }
}

#[test]
fn a_peers_append_only_directory_loads_in_every_form() {
    for peer in Program::PEERS {
        for (args, rewrites) in
            [("", false), ("--aof-timestamp-enabled yes", true), ("--aof-use-rdb-preamble no", true)]
        {
            let source = filled(peer.builder().args("--appendonly yes --appendfsync always").args(args));
            let mut client = source.client();
            add_field_deadlines(&mut client);
            client.call("SAVE").is("OK");
            if rewrites {
                client.call("BGREWRITEAOF").succeeds();
                client.wait_for_info("aof_rewrite_in_progress", 0);
            }
            client.pipeline(["MULTI", "SPOP set600 5", "HINCRBYFLOAT hash3 item2 1.5", "EXEC", "SETEX newest 1000 1"]);
            Workspace::new().run(format!("check-data {}", source.dir().display())).exits(0).says("appendonlydir");
            let mut ours = assert_moves(&source, Server::builder());
            for server in [&source, &ours] {
                server.client().call("DEL newest").is("1");
            }
            ours.crash_and_restart();
            assert_same_data(&source, &ours);
        }
    }
}

#[test]
fn a_snapshot_wins_over_a_log_that_was_switched_off_before_it() {
    let source = Program::Redis.builder().args("--appendonly yes").start();
    source.client().pipeline(["SET key old", "CONFIG SET appendonly no", "SET key new", "SAVE"]);
    let mut ours = successor(&source, Server::builder());
    for part in fs::read_dir(ours.dir().join("appendonlydir")).unwrap() {
        let an_hour_ago = std::time::SystemTime::now() - std::time::Duration::from_secs(3600);
        fs::File::open(part.unwrap().path()).unwrap().set_modified(an_hour_ago).unwrap();
    }
    ours.start_again();
    ours.client().call("GET key").is("new");
}

/// Fills a peer's log, saves, makes `changes` with the log on or off, and returns the peer.
fn with_both_files(peer: &Program, is_log_on: bool, changes: &[&str]) -> Server {
    let source = filled(peer.builder().args("--appendonly yes --appendfsync always"));
    let mut client = source.client();
    // A snapshot's time comes from a coarser clock than TIME's, and LASTSAVE shows that one.
    let second = |client: &mut Client| client.pipeline(["SAVE", "LASTSAVE"])[1].text();
    let started = second(&mut client);
    wait_until("a second has passed since the log's base", || second(&mut client) != started);
    client.pipeline(["SET key old", if is_log_on { "SAVE" } else { "CONFIG SET appendonly no" }]);
    client.pipeline(changes.iter().copied().chain((!is_log_on).then_some("SAVE")));
    source
}

#[test]
fn the_newer_of_a_log_and_a_snapshot_is_told_by_content() {
    for peer in Program::PEERS {
        let source = with_both_files(&peer, true, &["SET key new", "DEL list3"]);
        let mut ours = successor(&source, Server::builder());
        for part in fs::read_dir(ours.dir().join("appendonlydir")).unwrap() {
            fs::File::open(part.unwrap().path()).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        ours.start_again();
        ours.restart();
        assert_same_data(&source, &ours);
        assert_eq!(
            fs::read(ours.dir().join("dump.rdb.kept-1")).unwrap(),
            fs::read(source.dir().join("dump.rdb")).unwrap()
        );

        assert_moves(&with_both_files(&peer, false, &["SET more 1"]), Server::builder());

        let source = with_both_files(&peer, false, &["SET key new", "DEL list3"]);
        let said = successor(&source, Server::builder()).fails_to_start();
        assert!(said.contains("appendonlydir: dump.rdb holds other data"), "{said}");
        assert_moves(&source, Server::builder().args("--appendonly no"));
    }
}

#[test]
fn a_polygon_finds_what_it_does_in_valkey() {
    let (pair, mut random) = (Pair::of(Program::Valkey.builder(), Server::builder()), fastrand::Rng::with_seed(1));
    let mut place = || format!("{:.4} {:.4}", random.f64() * 30.0 - 10.0, random.f64() * 30.0 + 30.0);
    let mut primary = pair.primary.client();
    primary.pipeline((0..500).map(|member| format!("GEOADD places {} {member}", place())));
    for (index, options) in ["", "COUNT 5", "COUNT 5 ANY", "DESC COUNT 3"].repeat(10).into_iter().enumerate() {
        let corners = Vec::from_iter((0..3 + index % 5).map(|_| place()));
        let polygon = format!("BYPOLYGON {} {}", corners.len(), corners.join(" "));
        primary.call(format!("GEOSEARCHSTORE found{index} places {polygon} {options}")).succeeds();
    }
    pair.assert_same_data();
}

/// Distributions ship this file with a few paths changed.
#[test]
fn the_config_file_that_comes_with_redis_starts_us() {
    let config = fs::read(Program::Redis.path().with_file_name("../etc/redis.conf")).unwrap();
    let mut server = Server::builder().config(config).args("--pidfile server.pid").start();
    let mut client = server.client();
    client.call("CONFIG GET appendonly").is("[appendonly, no]");
    client.call("CONFIG GET repl-diskless-sync-delay").is("[repl-diskless-sync-delay, '5']");
    client.call("SET key value").is("OK");
    client.call("CONFIG REWRITE").is("OK");
    server.restart();
    server.client().call("GET key").is("value");
}

#[test]
fn an_array_stops_start_up_by_name() {
    for args in ["--appendonly no", "--appendonly yes --appendfsync always"] {
        let source = Program::Redis.builder().args(args).start();
        source.client().call("ARSET sparse-array 5 value").succeeds();
        source.client().call("SAVE").is("OK");
        let said = successor(&source, Server::builder()).fails_to_start();
        assert!(said.contains("sparse-array"), "{said}");
    }
}

#[test]
fn our_snapshot_loads_in_both_peers_and_with_field_deadlines_in_the_chosen_one() {
    let source = filled(Server::builder());
    source.client().call("SAVE").is("OK");
    for peer in Program::PEERS {
        assert_moves(&source, peer.builder().args("--sanitize-dump-payload yes"));
    }
    add_field_deadlines(&mut source.client());
    source.client().call("SAVE").is("OK");
    assert_moves(&source, Program::Redis.builder());
    assert!(successor(&source, Program::Valkey.builder()).fails_to_start().contains("RDB format version 12"));
    source.client().pipeline(["CONFIG SET rdb-dialect valkey", "SAVE"]);
    assert_moves(&source, Program::Valkey.builder());
}

#[test]
fn payloads_move_both_ways() {
    for peer in Program::PEERS {
        for (source, target) in [(filled(peer.builder()), Server::start()), (filled(Server::builder()), peer.start())] {
            let (mut from, mut to) = (source.client(), target.client());
            from.pipeline(["PERSIST hash3", "SELECT 9", "FLUSHDB", "SELECT 0"]);
            add_field_deadlines(&mut from);
            if peer == Program::Valkey {
                from.call("CONFIG SET rdb-dialect valkey");
            }
            for key in from.call("KEYS *").items() {
                to.call_with("RESTORE", &[key.bytes(), b"0", from.call_with("DUMP", &[key.bytes()]).bytes()]).is("OK");
            }
            to.call_with("FUNCTION RESTORE", &[from.call("FUNCTION DUMP").bytes()]).is("OK");
            assert_same_data(&source, &target);
        }
    }
}
