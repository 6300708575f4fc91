//! Generated table programs give the same answers here, interpreted and compiled, as on Redis and on Valkey.
//!
//! `TABLE_PROGRAMS=100000` is the long mode. `RECORD_TABLES=1` rewrites the answers that `cargo test` replays.

use crate::support::tables::{HOT, RecordedTables, TableProgram};
use crate::support::{Client, Program, Server};

const STEPS: usize = 14;
const RECORDED: &str = "tests/server/cases/tables.jsonl";

fn agree_with(peer: Program, settings: &str) {
    let count = std::env::var("TABLE_PROGRAMS").map_or(1500, |count| count.parse().unwrap());
    let servers = [peer.start(), Server::with(settings)];
    let [mut theirs, mut ours] = servers.each_ref().map(TableProgram::client_of);
    let mut differences = Vec::new();
    for seed in 0..count {
        let program = TableProgram::generate(seed, STEPS);
        program.send(&mut theirs, 0);
        program.send(&mut ours, HOT);
        let [expected, actual] = [&mut theirs, &mut ours].map(TableProgram::read_answer);
        if actual != expected {
            differences.push(format!("seed {seed}: {}\n    ours: {actual}\n  theirs: {expected}", program.functions));
        }
    }
    differences.sort_by_key(String::len);
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(3)].join("\n")
    );
}

#[test]
fn tables_agree_with_redis() {
    agree_with(Program::Redis, "");
}

#[test]
fn tables_agree_with_valkey_when_set_to() {
    agree_with(Program::Valkey, "--lua-key-order valkey");
}

#[test]
fn the_recorded_answers_are_those_of_the_peers() {
    let servers = [Program::Redis.start(), Program::Valkey.start()];
    let mut clients = servers.each_ref().map(TableProgram::client_of);
    let record = |program: TableProgram| {
        let [redis, valkey] = clients.each_mut().map(|client: &mut Client| {
            program.send(client, 0);
            TableProgram::read_answer(client)
        });
        serde_json::to_string(&RecordedTables { program, redis, valkey }).unwrap() + "\n"
    };
    if std::env::var_os("RECORD_TABLES").is_some() {
        let lines = (0..).map(|seed| TableProgram::generate(seed, 6)).map(record);
        let short: String = lines.filter(|line| line.len() < 1200).take(300).collect();
        return std::fs::write(RECORDED, short).unwrap();
    }
    let recorded = std::fs::read_to_string(RECORDED).unwrap();
    let programs = recorded.lines().map(|line| serde_json::from_str::<RecordedTables>(line).unwrap().program);
    programs.map(record).zip(recorded.lines()).for_each(|(now, then)| assert_eq!(now.trim_end(), then));
}

#[test]
fn a_replica_warns_unless_it_has_its_stock_primarys_key_order() {
    for (peer, theirs) in [(Program::Redis, "redis"), (Program::Valkey, "valkey")] {
        let primary = peer.builder().args("--repl-diskless-sync-delay 0").start();
        for ours in ["redis", "valkey"] {
            let replica = Server::builder().args(&format!("--lua-key-order {ours}")).replica_of(&primary).start();
            replica.wait_for_log("Following");
            assert_eq!(replica.log().contains(&format!("has lua-key-order {theirs}")), ours != theirs);
        }
    }
}

#[test]
fn the_libraries_list_their_names_in_the_order_of_redis() {
    let servers = [Program::Redis.start(), Server::start()];
    for library in "string table math coroutine bit struct os cjson cjson.new() cmsgpack redis".split(' ') {
        let script =
            format!("local names = {{}} for name in pairs({library}) do names[#names + 1] = name end return names");
        let [expected, actual] = servers.each_ref().map(|server| server.client().eval(&script, "0").texts());
        assert_eq!(actual, expected);
    }
}
