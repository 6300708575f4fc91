//! The `moonwake` command. `examples`, `modules` and `release` also run against Redis, from `tests/peers`.

mod check;
mod dry_runs;
mod examples;
mod links;
mod migrate;
mod modules;
mod release;
mod shadows;
mod specs;
mod status;
mod tutorial;
mod up;

use crate::support::{Program, Server, Workspace};

const PROGRAM: Program = Program::Moonwake;

#[test]
fn of_deploys_that_saw_the_same_libraries_one_wins() {
    let (mut server, work) = (Server::start(), Workspace::new());
    let library = |name: &str, function: &str| {
        format!("#!lua name={name}\nredis.register_function('{function}', function() return '{name}' end)")
    };
    let mut client = server.client();
    client.load(&library("old", "f"));
    client.load(&library("kept", "g"));
    client.call("FCALL g 0").is("kept");
    let seen = moonwake::engine::swap_digest([library("old", "f").as_bytes()].into_iter());
    let mut swap = |name: &str, function: &str| {
        let payload = moonwake::rdb::payload::dump_libraries([library(name, function)]);
        client.call_with("FUNCTION RESTORE", &[&payload, b"SWAP", seen.as_bytes(), b"old", b"a", b"b"])
    };
    swap("c", "f").fails_with("ERR Library 'c' is in the payload");
    swap("a", "g").fails_with("ERR Function g already exists");
    swap("a", "f").is("OK");
    swap("b", "f").fails_with("CHANGED");
    assert_eq!(work.run(format!("status --json {}", server.url())).json()["functions"][0]["calls"], 1);
    server.crash_and_restart();
    server.client().call("FCALL f 0").is("a");
}

#[test]
fn a_description_is_part_of_drift() {
    let (server, work) = (Server::start(), Workspace::new());
    let library = |text| format!("#!lua name=a description=\"{text}\"\nredis.register_function('f', function() end)");
    server.client().load(&library("clears \\x1b[2J"));
    work.write("a.lua", library("new"));
    work.run(format!("functions diff . {}", server.url())).exits(1).says(r#"description: "new" -> "clears \u{1b}[2J""#);
}

#[test]
fn help_has_examples_and_shells_have_completions() {
    let work = Workspace::new();
    let nested = ["init", "check", "test", "deploy", "diff", "export", "wrap"].map(|name| format!("functions {name}"));
    for command in [
        "",
        "up",
        "call",
        "cluster rebalance",
        "cluster remove-shard",
        "migrate check",
        "migrate verify",
        "migrate switch",
        "status",
    ]
    .map(String::from)
    .iter()
    .chain(&nested)
    {
        work.run(format!("{command} --help")).exits(0).says("Example");
    }
    for shell in ["bash", "zsh", "fish"] {
        work.run(format!("completions {shell}")).exits(0).says("allow-removal");
    }
}

#[test]
fn the_release_guides_example_runs_on_the_sample_config() {
    let server = Server::builder().config(include_str!("../../../docs/service/moonwake.conf")).start();
    let (work, guide) = (Workspace::new(), include_str!("../../../docs/releasing.md"));
    std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/docs"), work.path("docs")).unwrap();
    for line in guide.lines().filter_map(|line| line.strip_prefix("moonwake ")) {
        work.run(line.replace("redis://127.0.0.1:6379", &server.url())).exits(0);
    }
    server.client().call("FCALL rl_allow 1 k 1 60").is(1);
}
