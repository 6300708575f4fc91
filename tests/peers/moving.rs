//! Moving in from Redis and Valkey with their files, and out again with ours.

use std::fs;
use std::path::Path;

use crate::support::{
    Builder, Program, Server, Workspace, add_field_deadlines, assert_same_data, fill_with_every_type,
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
fn our_snapshot_loads_in_both_peers_and_with_field_deadlines_in_redis() {
    let source = filled(Server::builder());
    source.client().call("SAVE").is("OK");
    for peer in Program::PEERS {
        assert_moves(&source, peer.builder().args("--sanitize-dump-payload yes"));
    }
    add_field_deadlines(&mut source.client());
    source.client().call("SAVE").is("OK");
    assert_moves(&source, Program::Redis.builder());
    assert!(successor(&source, Program::Valkey.builder()).fails_to_start().contains("RDB format version 12"));
}

#[test]
fn payloads_move_both_ways() {
    for peer in Program::PEERS {
        for (source, target) in [(filled(peer.builder()), Server::start()), (filled(Server::builder()), peer.start())] {
            let (mut from, mut to) = (source.client(), target.client());
            from.pipeline(["PERSIST hash3", "SELECT 9", "FLUSHDB", "SELECT 0"]);
            if peer == Program::Redis {
                add_field_deadlines(&mut from);
            }
            for key in from.call("KEYS *").items() {
                to.call_with("RESTORE", &[key.bytes(), b"0", from.call_with("DUMP", &[key.bytes()]).bytes()]).is("OK");
            }
            to.call_with("FUNCTION RESTORE", &[from.call("FUNCTION DUMP").bytes()]).is("OK");
            assert_same_data(&source, &target);
        }
    }
}
