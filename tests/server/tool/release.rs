//! The tool against running servers.

use std::process::Command;

use super::PROGRAM;
use crate::support::{Pair, Port, Ran, Server, Workspace, wait_until};

fn pair() -> Pair {
    Pair::of(PROGRAM.builder(), PROGRAM.builder())
}

/// A library whose functions all give `answer`.
fn library(name: &str, functions: &[&str], answer: u32) -> String {
    let function = |function| {
        format!(
            "redis.register_function{{function_name = '{function}', flags = {{'no-writes'}}, callback = function() return {answer} end}}\n"
        )
    };
    format!("#!lua name={name}\n{}", functions.iter().map(function).collect::<String>())
}

#[track_caller]
fn assert_version(servers: &[&Server], version: u32) {
    servers.iter().for_each(|server| server.client().call("FCALL_RO version 0").is(version));
}

#[test]
fn a_library_goes_through_check_deploy_drift_a_failed_canary_and_rollback() {
    let (canary, main, work) = (pair(), pair(), Workspace::new());
    let everywhere = [&canary.primary, &canary.replica, &main.primary, &main.replica];
    let urls = format!("{} {}", canary.primary.url(), main.primary.url());
    let deploy = |options: &str| work.run(format!("functions deploy lua {urls} {options}"));
    let diff = || work.run(format!("functions diff lua {urls}"));

    work.write("lua/app.lua", library("app", &["version"], 1));
    work.run("functions check lua").exits(0).says("1 library, 1 function");
    deploy("--dry-run").exits(0).says("add    app: adds version");
    diff().exits(1).says("missing app");
    deploy("").exits(0).says("and 1 replica");
    assert_version(&everywhere, 1);
    diff().exits(0).says(format!("127.0.0.1:{}: same", main.replica.port()));
    assert_eq!(deploy("--json").exits(0).json()["servers"][0]["state"], "unchanged");

    main.primary.client().load(&library("app", &["version"], 9));
    diff().exits(1).says("changed app").says("\n+redis.register_function").says("return 9");
    main.primary.client().load(&library("app", &["version"], 1).trim_end().replace('\n', "\r\n"));
    main.wait_caught_up();
    diff().exits(0);

    work.write("lua/app.lua", library("app", &["version"], 2));
    let failed = deploy("--json --verify 'test $(moonwake call version) = 1'");
    let servers = &failed.exits(1).says("--verify failed").json()["servers"];
    assert_eq!([&servers[0]["state"], &servers[1]["state"]], ["rolled_back", "planned"]);
    assert_version(&everywhere, 1);
    deploy(&format!("--verify 'test $MOONWAKE_PORT = {}'", canary.primary.port())).exits(1);
    assert_version(&everywhere, 1);

    deploy("--verify 'kill -TERM $PPID'").exits(1).says("interrupted");
    assert_version(&everywhere, 1);

    let deployed = deploy("--verify 'test $(moonwake call version) = 2'");
    deployed.exits(0);
    assert_version(&everywhere, 2);
    for command in deployed.out.lines().filter_map(|line| line.strip_prefix("  moonwake ")) {
        work.run(command).exits(0);
    }
    assert_version(&everywhere, 1);
}

#[test]
fn a_rollback_never_erases_a_later_deploy() {
    let (server, work) = (PROGRAM.start(), Workspace::new());
    let url = server.url();
    (1..=3).for_each(|version| work.write(&format!("v{version}/app.lua"), library("app", &["version"], version)));
    work.write("theirs/other.lua", library("other", &["other"], 7));
    let fail_after = |later: &str| {
        work.run(format!("functions deploy v2 {url} --json --verify 'moonwake functions deploy {later} && false'"))
    };
    work.run(format!("functions deploy v1 {url}")).exits(0);

    let failed = fail_after("v3");
    assert_eq!(failed.exits(1).says("would erase a later deploy").json()["servers"][0]["state"], "overtaken");
    assert_version(&[&server], 3);

    assert_eq!(fail_after("theirs --only other").exits(1).json()["servers"][0]["state"], "rolled_back");
    assert_version(&[&server], 3);
    server.client().call("FCALL_RO other 0").is(7);
}

#[test]
fn a_deploy_stops_at_a_server_that_has_changed_since_the_plan() {
    let (first, second, work) = (PROGRAM.start(), PROGRAM.start(), Workspace::new());
    (1..=2).for_each(|version| work.write(&format!("v{version}/app.lua"), library("app", &["version"], version)));
    let meddle = format!("moonwake functions deploy v2 {}", second.url());
    work.run(format!("functions deploy v1 {} {} --verify '{meddle}'", first.url(), second.url()))
        .exits(1)
        .says("have changed since the plan was made");
    first.client().call("FUNCTION LIST").is("[]");
    assert_version(&[&second], 2);
}

#[test]
fn unchanged_and_unnamed_libraries_are_left_alone() {
    let (pair, work) = (pair(), Workspace::new());
    let deploy = |options: &str| work.run(format!("functions deploy lua {} {options}", pair.primary.url()));
    let mut client = pair.primary.client();
    client.call("ACL SETUSER releaser on nopass +info +function|list +function|restore +wait").is("OK");
    work.write(
        "lua/tick.lua",
        "#!lua name=tick\nlocal n = 0 redis.register_function('tick', function() n = n + 1 return n end)",
    );
    work.write("lua/app.lua", library("app", &["version"], 1));
    deploy("").exits(0);
    client.call("FCALL tick 0").is(1);

    work.write("lua/app.lua", library("app", &["version"], 2));
    deploy("--dry-run").exits(0).says("\n-redis.register_function").says("return 2");
    work.run(format!("functions deploy lua redis://releaser:x@127.0.0.1:{}", pair.primary.port())).exits(0);
    client.call("FCALL tick 0").is(2);

    client.load(&library("theirs", &["theirs"], 7));
    work.write("lua/tick.lua", "#!lua name=tick\nnot Lua");
    work.write("lua/app.lua", library("app", &["version"], 3));
    deploy("--only ap").exits(1).says("there is no library ap");
    deploy("--only app").exits(0);
    assert_version(&[&pair.primary, &pair.replica], 3);
    client.call("FCALL tick 0").is(3);
    deploy("--only theirs").exits(1).says("would remove theirs");
    deploy("--only theirs --allow-removal").exits(0);
    pair.replica.client().call("FCALL_RO theirs 0").fails_with("ERR Function not found");
    assert_version(&[&pair.primary, &pair.replica], 3);
}

#[test]
fn a_live_function_may_move_but_not_vanish() {
    let (server, work) = (PROGRAM.start(), Workspace::new());
    let deploy = |options: &str| work.run(format!("functions deploy lua {} {options}", server.url()));
    server.client().load(&library("old", &["version", "spare"], 1));
    work.write("lua/new.lua", library("new", &["version"], 2));
    deploy("").exits(1).says("would remove spare").says("--allow-removal");
    assert_version(&[&server], 1);
    deploy("--allow-removal").exits(0).says("remove old: removes spare; hands over version");
    assert_version(&[&server], 2);
}

#[test]
fn nothing_is_deployed_unless_every_file_and_server_is_fit() {
    let (pair, work, closed) = (pair(), Workspace::new(), Port::reserve());
    let deploy = |more: &str| work.run(format!("functions deploy lua {} {more}", pair.primary.url()));
    work.write("lua/app.lua", library("app", &["version"], 1));
    deploy(&pair.replica.url()).exits(1).says(format!("is a replica: deploy to its primary, {}", pair.primary.url()));
    deploy(&format!("redis://127.0.0.1:{}", closed.number)).exits(1).says("nothing is listening");
    work.write("lua/bad.lua", "#!lua name=bad\nredis.register_function('f', function() return KEYS end)");
    deploy("").exits(1).says("lua/bad.lua:2: undefined global 'KEYS'");
    pair.primary.client().call("FUNCTION LIST").is("[]");
    work.run(format!("functions diff . redis://127.0.0.1:{}", closed.number)).exits(2);
}

#[test]
fn a_replica_that_does_not_confirm_undoes_the_deploy() {
    let (pair, work) = (pair(), Workspace::new());
    work.write("app.lua", library("app", &["version"], 1));
    pair.replica.pause();
    work.run(format!("functions deploy app.lua {} --timeout 1", pair.primary.url()))
        .exits(1)
        .says("0 of the 1 replicas");
    pair.primary.client().call("FUNCTION LIST").is("[]");
}

#[test]
fn export_gives_the_files_back_and_overwrites_nothing() {
    let (server, work) = (PROGRAM.start(), Workspace::new());
    let export = |options: &str| work.run(format!("functions export {} out {options}", server.url()));
    server.client().load(&library("app", &["version"], 1));
    export("").exits(0).says("out/app.lua");
    server.client().load(&library("app", &["version"], 2));
    export("").exits(1).says("--force");
    export("--force").exits(0);
    assert_eq!(std::fs::read_to_string(work.path("out/app.lua")).unwrap(), library("app", &["version"], 2));
}

#[test]
fn wrapped_scripts_reply_as_they_did_under_eval() {
    let scripts = [
        ("add", "redis.replicate_commands()\nreturn redis.call('INCRBY', KEYS[1], ARGV[1]) -- the total"),
        ("look", "return {redis.call('GET', KEYS[1]), [[two\n  lines]], select('#', ...)}"),
        ("flagged", "#!lua flags=no-writes\r\nreturn redis.pcall(ARGV[1] and 'DEL', KEYS[1]).err ~= nil"),
        ("loaded", "return {loadstring('return ARGV[1] + ..., loadstring[[return #KEYS]]() -- sum')(2)}"),
        ("pieces", "return load(('return{ARGV[1],#KEYS}'):gmatch('.'))()"),
        ("faulty", "return {select(2, loadstring('end')), select(2, pcall(loadstring('\\nerror(ARGV[1])', '=code')))}"),
    ];
    let (pair, work) = (pair(), Workspace::new());
    scripts.iter().for_each(|(name, script)| work.write(&format!("old/{name}.lua"), script));
    let (mut primary, mut replica) = pair.clients();
    primary.load(&work.run("functions wrap legacy old").exits(0).out);
    for (name, script) in scripts {
        let expected = primary.eval(script, "1 evaluated 5");
        primary.call(format!("FCALL {name} 1 called 5")).is_raw(&expected.succeeds().raw);
    }
    pair.wait_caught_up();
    replica.call("FCALL look 1 called").is("['5', two\n  lines, 0]");
}

#[test]
fn call_prints_replies_and_errors() {
    let (server, work) = (PROGRAM.start(), Workspace::new());
    server.client().load(
        "#!lua name=a\nredis.register_function('echo', function(keys, args) return {keys, args, false} end)\n\
         redis.register_function('refuse', function() return redis.error_reply('NOPE not today') end)",
    );
    let call = |line: &str| work.run(format!("call --url {} {line}", server.url()));
    assert_eq!(call("echo a b , -1 ,").exits(0).out, "1) 1) a\n   2) b\n2) 1) -1\n   2) ,\n3) (nil)\n");
    assert_eq!(call("echo , x --json").exits(0).out, "[[],[\"x\"],null]\n");
    call("refuse").exits(1).says("NOPE not today");
    call("absent").exits(1).says("has no function absent");
}

#[test]
fn passwords_are_used_and_never_shown() {
    let (server, work) = (PROGRAM.builder().args("--requirepass hunter2").start(), Workspace::new());
    work.write("app.lua", library("app", &["version"], 1));
    let with = |password: &str| format!("redis://:{password}@127.0.0.1:{}", server.port());
    let from_environment = |command: &mut Command| Ran::of(command.env("MOONWAKE_PASSWORD", "hunter2"));
    let runs = [
        (work.run(format!("functions deploy app.lua {}", with("hunter2"))), 0, "with MOONWAKE_PASSWORD set"),
        (from_environment(&mut work.command(&format!("functions diff app.lua {}", server.url()))), 0, "same"),
        (work.run(format!("status {}", server.url())), 1, "needs a password"),
        (work.run(format!("status {}", with("hunter3"))), 1, "refused the user or password"),
        (work.run(format!("status {}", with("hunter/2"))), 1, "is not a server URL"),
        (work.run(format!("status {0} {0}", with("hunter2"))), 2, "unexpected argument"),
        (work.run(format!("functions deploy {} app.lua", with("hunter2"))), 1, "No such file"),
        (Ran::of(work.command("status --help").env("MOONWAKE_URL", with("hunter2"))), 0, "MOONWAKE_URL"),
    ];
    for (ran, code, part) in runs {
        ran.exits(code).says(part);
        assert!(!format!("{ran:?}").contains("hunter"), "{ran:?}");
        assert!(code != 1 || ran.err.lines().count() == 1, "{ran:?}");
    }
}

#[test]
fn status_finds_the_topology_from_any_member() {
    let (mut pair, work) = (pair(), Workspace::new());
    pair.replica.client().call("CONFIG SET repl-diskless-sync-delay 0");
    let chained = PROGRAM.builder().replica_of(&pair.replica).start();
    chained.client().wait_for_info("master_link_status", "up");
    let rows = |from: &Server| -> Vec<String> {
        let report = work.run(format!("status {} --json", from.url())).json();
        let row =
            |s: &serde_json::Value| format!("{} {} {} {}", s["address"], s["role"], s["link"], s["error"].is_null());
        report["servers"].as_array().unwrap().iter().map(|server| row(server).replace('"', "")).collect()
    };
    let [top, middle, bottom] =
        [&pair.primary, &pair.replica, &chained].map(|server| format!("127.0.0.1:{}", server.port()));
    let healthy =
        [format!("{top} primary null true"), format!("{middle} replica up true"), format!("{bottom} replica up true")];
    for member in [&pair.primary, &pair.replica, &chained] {
        assert_eq!(rows(member), healthy);
    }
    let text = work.run(format!("status {}", chained.url()));
    assert!(!text.exits(0).says(format!("\n    {bottom}")).out.contains('\x1b'), "colour outside a terminal");

    pair.primary.kill();
    let broken = [format!("{top} primary null false"), format!("{middle} replica down true")];
    wait_until("the broken link shows", || rows(&pair.replica).starts_with(&broken));
}
