//! Real libraries and tools do real work against a pair.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::support::{Pair, Program, Server, run_app};

fn leaves_the_pair_equal(app: &str) {
    let pair = Pair::start();
    run_app(app, [pair.primary.port(), pair.replica.port()]);
    assert!(pair.primary.client().info_int("master_repl_offset") > 1000);
    pair.assert_same_data();
}

#[test]
fn bullmq() {
    leaves_the_pair_equal("bullmq.js");
}

#[test]
fn node_redis_rate_limiter_flexible_and_redlock() {
    leaves_the_pair_equal("node_clients.js");
}

#[test]
fn redis_py_and_limits() {
    leaves_the_pair_equal("python_clients.py");
}

#[test]
fn rq() {
    leaves_the_pair_equal("rq_jobs.py");
}

#[test]
fn celery() {
    leaves_the_pair_equal("celery_jobs.py");
}

/// Runs a stock tool in the server's directory, and returns what it printed.
#[track_caller]
fn tool(name: &str, server: &Server, args: &str, input: &str) -> String {
    let mut child = Command::new("timeout")
        .arg("60")
        .arg(Program::peer_binary("REDIS", name))
        .args(["-p", &server.port().to_string()])
        .args(args.split_whitespace())
        // Makes redis-cli interactive without a terminal, and keeps its history out of the home directory.
        .envs(input.starts_with("HELP").then_some(("FAKETTY_WITH_PROMPT", "1")))
        .env("REDISCLI_HISTFILE", "/dev/null")
        .current_dir(server.dir())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{name} {args}: {printed}");
    printed
}

#[test]
fn redis_cli() {
    let server = Server::builder().file("sum.lua", "return redis.call('INCRBY', KEYS[1], ARGV[1])").start();
    let inserts: String = (0..1000).map(|n| format!("SET item:{n} {n}\r\nSADD all {n}\r\n")).collect();
    for (args, input, expected) in [
        ("--pipe", inserts.as_str(), "errors: 0, replies: 2000"),
        ("", "HELP GETDEL\rGET item:7\rQUIT\r", "Removes a string and returns what it held"),
        ("--eval sum.lua item:40 , 2", "", "42"),
        ("--scan --pattern item:99?", "", "item:995"),
        ("--bigkeys", "", "\"all\" has 1000 members"),
        ("--rdb backup.rdb", "", "Transfer finished with success"),
    ] {
        let printed = tool("redis-cli", &server, args, input);
        assert!(printed.contains(expected), "{args}: {printed}");
    }
    let backup = std::fs::read(server.dir().join("backup.rdb")).unwrap();
    Program::Redis.builder().file("dump.rdb", backup).start().client().call("DBSIZE").is("1001");
}

#[test]
fn redis_benchmark() {
    let pair = Pair::start();
    let printed = tool("redis-benchmark", &pair.primary, "-n 200 -c 4 -P 4 -r 50 --csv", "");
    assert!(printed.contains("\"XADD\"") && !printed.to_lowercase().contains("warning"), "{printed}");
    pair.assert_same_data();
}
