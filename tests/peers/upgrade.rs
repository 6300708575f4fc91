//! The rolling upgrade of `docs/installing.md`, from the released version and back to it.

use std::process::{Command, Stdio};
use std::sync::LazyLock;

use moonwake::commands::{Flags, families};

use crate::support::{
    Builder, Generator, Pair, Program, Server, Workspace, add_field_deadlines, assert_same_data, dataset,
    fill_with_every_type, wait_caught_up, wait_until, while_writing,
};

static RELEASED: LazyLock<Program> = LazyLock::new(|| {
    let built = Command::new("tests/peers/build-released").stderr(Stdio::inherit()).output().unwrap();
    assert!(built.status.success(), "tests/peers/build-released failed, and has said why");
    Program::At(String::from_utf8(built.stdout).unwrap().trim_end().into())
});

const LIBRARY: &str = "#!lua name=stock description=\"What is left\"
redis.register_function{function_name = 'take', flags = {'atomic'}, callback = function(keys)
  return redis.call('INCR', keys[1])
end}";

/// A primary with data of every type, two libraries and a script, and its replica. Also the script's digest.
fn start(primary: &Program, replica: Builder) -> (Pair, String) {
    let primary = primary.start();
    let mut client = primary.client();
    fill_with_every_type(&mut client);
    add_field_deadlines(&mut client);
    client.load(LIBRARY);
    let digest = client.call(["SCRIPT", "LOAD", "return redis.call('GET', 'medium')"]).text();
    let pair = Pair { replica: replica.replica_of(&primary).start(), primary };
    pair.assert_same_data();
    (pair, digest)
}

/// Swaps the roles under load, and checks that the new primary has every write that was acknowledged.
fn hand_over(pair: &mut Pair, digest: &str) {
    pair.primary.client().call("DEL counter");
    let (mut old, mut new) = pair.clients();
    wait_until("the replica is online", || old.info("slave0").contains("state=online"));
    let acknowledged = while_writing(pair.primary.client(), || {
        wait_until("writes are under way", || old.call("EXISTS counter").int() == 1);
        old.call(format!("FAILOVER TO 127.0.0.1 {}", pair.replica.port())).is("OK");
        old.wait_for_info("master_link_status", "up");
    });
    new.call("FCALL take 1 counter").is(acknowledged + 1);
    new.call(["EVALSHA", digest, "0"]).is("'30000'");
    std::mem::swap(&mut pair.primary, &mut pair.replica);
    settle(pair);
}

/// Compares the two, without the keys of `while_writing` that are about to expire.
fn settle(pair: &Pair) {
    let mut primary = pair.primary.client();
    primary.pipeline((0..50).map(|n| format!("DEL lock brief{n}")));
    pair.assert_same_data();
    assert_eq!(pair.replica.client().info_int("replica_apply_errors"), 0);
}

/// Restarts the replica as another version, from its own files and with its role in its settings.
fn replace_replica(pair: &mut Pair, program: &Program) {
    let full_syncs = pair.primary.client().info_int("sync_full");
    assert!(pair.replica.terminate().success());
    pair.primary.client().call("FCALL take 1 missed").succeeds();
    pair.replica.set_program(program);
    pair.replica.set_args(&format!("--replicaof 127.0.0.1 {}", pair.primary.port()));
    pair.replica.start_again();
    settle(pair);
    assert_eq!(pair.primary.client().info_int("sync_full"), full_syncs, "the resync was not partial");
}

#[test]
fn a_pair_is_upgraded_under_load_with_a_way_back_at_each_step() {
    let (mut pair, digest) = start(&RELEASED, RELEASED.builder());
    replace_replica(&mut pair, &Program::Moonwake);
    wait_until("status succeeds", || Workspace::new().run(format!("status {}", pair.primary.url())).code == Some(0));
    // To the new version, back to the old, and to the new again.
    (0..3).for_each(|_| hand_over(&mut pair, &digest));
    replace_replica(&mut pair, &Program::Moonwake);
    hand_over(&mut pair, &digest);
    // Its role outlasts a restart, whatever its settings say.
    let before = dataset(&mut pair.primary.client());
    pair.primary.restart();
    assert_eq!((pair.primary.client().info("role"), dataset(&mut pair.primary.client())), ("master".into(), before));
}

#[test]
fn the_way_back_is_an_empty_replica_of_the_old_version() {
    let (mut pair, digest) = start(&Program::Moonwake, RELEASED.builder());
    hand_over(&mut pair, &digest);
}

#[test]
fn every_write_crosses_the_link_in_both_directions() {
    let commands = families().flat_map(|family| family.commands);
    let names: Vec<_> = commands.filter(|it| it.spec.flags.contains(Flags::WRITE)).map(|it| it.spec.name).collect();
    for (primary, replica) in [(&*RELEASED, &Program::Moonwake), (&Program::Moonwake, &*RELEASED)] {
        let (pair, _) = start(primary, replica.builder());
        let mut client = pair.primary.client();
        for seed in 0..6 {
            let mut generator = Generator::new(seed);
            for names in names.chunks(12) {
                client.call("FLUSHALL").is("OK");
                client.pipeline(generator.fill());
                let calls = names.iter().flat_map(|name| [name; 4]).filter_map(|name| generator.call_of(name));
                client.pipeline(calls.map(|call| call.args).collect::<Vec<_>>());
                pair.assert_same_data();
            }
        }
        change_libraries(&pair.primary);
        pair.assert_same_data();
        assert_eq!([client.info_int("sync_full"), pair.replica.client().info_int("replica_apply_errors")], [1, 0]);

        // The same data again, as a snapshot.
        let late = replica.builder().replica_of(&pair.primary).start();
        wait_caught_up(&mut client, &mut late.client());
        assert_same_data(&pair.primary, &late);
    }
}

/// In each way that there is, and with what only one of the versions may know.
fn change_libraries(server: &Server) {
    let (mut client, work) = (server.client(), Workspace::new());
    let dump = client.call("FUNCTION DUMP");
    client.pipeline(["FUNCTION DELETE stock", "FUNCTION FLUSH", "SCRIPT FLUSH", "SCRIPT LOAD 'return 1'"]);
    client.call_with("FUNCTION RESTORE", &[dump.bytes()]).is("OK");
    work.write("app.lua", "#!lua name=app\nlocal answer = require('answer')\nserver.register_function('ask', answer)");
    for answer in 1..=2 {
        work.write("answer.lua", format!("return function() return {answer} end"));
        work.run(format!("functions deploy app.lua {} --only app", server.url())).exits(0);
    }
    client.pipeline(["XADD s IDMP producer 1 * f v", "XCFGSET s IDMP-DURATION 50", "INCREX n BYINT 2 EX 9999"]);
    client.eval("redis.set_repl(0) redis.call('SET', 'own', 1) redis.set_repl(3) redis.call('DEL', 'own')", "0");
}
