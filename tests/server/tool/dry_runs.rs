//! Dry runs, traces, tracebacks and the latest errors.

use serde_json::json;

use crate::support::{Pair, Ran, Server, Workspace};

const LIBRARY: &str = "#!lua name=shop
local stock = require('stock')
local sales = 0
redis.register_function('sell', function(keys, args)
  sales = sales + 1
  local left = stock.take(keys[1], args[1])
  redis.log(redis.LOG_WARNING, 'sold', args[1])
  redis.call('PUBLISH', 'sales', keys[1])
  redis.call('RPUSH', 'orders', keys[1])
  return {left, sales}
end)
redis.register_function('check', function(keys, args)
  if not args[1] then return redis.error_reply('USAGE no quantity') end
  return stock.take(keys[1], args[1])
end)
redis.register_function('run', function(_, args) return loadstring(args[1])() end)
redis.register_function{function_name = 'all', flags = {'atomic'}, callback = function()
  redis.call('SET', 'a', 1) return redis.error_reply('NO way')
end}
";
const MODULE: &str = "return {take = function(key, count)
  local left = redis.call('DECRBY', key, count)
  return left
end}";

fn deploy(server: &Server) -> Workspace {
    let work = Workspace::new();
    work.write("lua/main.lua", LIBRARY);
    work.write("lua/stock.lua", MODULE);
    work.run(format!("functions deploy lua {}", server.url())).exits(0);
    server.client().call("SET tea 10").is("OK");
    work
}

fn call(work: &Workspace, server: &Server, line: &str) -> Ran {
    work.run(format!("call --url {} {line}", server.url()))
}

#[test]
fn a_dry_run_shows_its_writes_and_leaves_no_trace() {
    let pair = Pair::with("--notify-keyspace-events KEA");
    let (server, work) = (&pair.primary, deploy(&pair.primary));
    let [mut client, mut subscriber, mut watcher, mut waiter, mut monitor] = [(); 5].map(|()| server.client());
    subscriber.call("PSUBSCRIBE *").succeeds();
    watcher.call("WATCH tea").is("OK");
    waiter.send("BLPOP orders 0");
    client.wait_for_info("blocked_clients", 1);
    monitor.call("MONITOR").is("OK");

    let report = client.call("FCALL_DRYRUN sell 1 tea 3");
    report.at("reply").is("[7, 1]");
    report.at("writes").is("[[DECRBY, tea, '3'], [PUBLISH, sales, tea], [RPUSH, orders, tea]]");
    client.call("PUBLISH mark 1").succeeds();
    monitor.read().contains("FCALL_DRYRUN");
    monitor.read().contains("mark");
    subscriber.read().contains("mark");
    for option in ["--dry-run", "--trace"] {
        call(&work, server, &format!("{option} sell tea , 3")).exits(0).says("1) 7\n2) 1\n").says("\n  DECRBY tea 3\n");
    }
    call(&work, server, "--dry-run all").exits(1).says("(error) NO way").says("it would write nothing");

    watcher.pipeline(["MULTI", "GET tea", "EXEC"])[2].is("['10']");
    assert_eq!((client.info_int("blocked_clients"), client.try_info("cmdstat_decrby")), (1, None));
    assert!(client.info("fnstat_sell").starts_with("calls=0,") && !server.log().contains("sold"));
    client.call("FCALL sell 1 tea 1").is("[9, 1]");
    pair.wait_caught_up();
    pair.assert_same_data();
}

#[test]
fn a_dry_run_inside_a_transaction_undoes_only_itself() {
    let mut server = Server::start();
    let _work = deploy(&server);
    let other_database = "redis.call('SELECT', 2) redis.set_repl(redis.REPL_NONE) return redis.call('SET', 'k', 1)";
    let mut client = server.client3();
    client.pipeline(["MULTI", "INCR tea"]);
    client.call(["FCALL_DRYRUN", "run", "0", other_database]);
    let replies = client.pipeline(["INCR tea", "EXEC"]);
    replies[1].at("1.writes").is("[[SELECT, '2'], [SET, k, '1']]");
    server.crash_and_restart();
    server.client().call("GET tea").is("'12'");
    assert_eq!(server.client().try_info("db2"), None);
}

#[test]
fn a_trace_gives_each_commands_file_line_and_reply() {
    let server = Server::start();
    let work = deploy(&server);
    let trace = call(&work, &server, "--trace --json sell tea , 3").exits(0).json();
    let steps = trace["steps"].as_array().unwrap();
    let brief: Vec<_> =
        steps.iter().map(|it| json!([it["file"], it["line"], it["command"][0], it["reply"], it["log"]])).collect();
    let expected = json!([
        ["lua/stock.lua", 2, "DECRBY", 7, null],
        ["lua/main.lua", 7, null, null, "sold 3"],
        ["lua/main.lua", 8, "PUBLISH", 0, null],
        ["lua/main.lua", 9, "RPUSH", 1, null],
    ]);
    assert_eq!(json!(brief), expected);
    assert!(trace["lua_usec"].as_f64() > Some(0.0) && trace["commands_usec"].as_f64() >= steps[0]["usec"].as_f64());
    call(&work, &server, "--trace sell tea , many")
        .exits(1)
        .says("DECRBY tea many -> (error) ERR value is not an integer");

    let long =
        "redis.call('SET', 'k', ('x'):rep(1e5)) redis.call('GET', 'k') for i = 1, 10005 do redis.call('INCR', 'n') end";
    let report = server.client().call(["FCALL_TRACE", "run", "0", long]);
    report.at("steps.1.reply").contains("too long to show");
    report.at("steps_left_out").is(7);
    report.at("writes_left_out").is(6);
}

#[test]
fn a_dry_run_obeys_acls_roles_and_limits() {
    let pair = Pair::with("--busy-reply-threshold 10 --lua-memory-limit 20mb");
    let (mut client, _work) = (pair.primary.client(), deploy(&pair.primary));
    let mut dry_run_as = |rules: &str| {
        client.call(format!("ACL SETUSER u reset on nopass +@all &* {rules}")).is("OK");
        pair.primary.client().pipeline(["AUTH u x", "FCALL_DRYRUN sell 1 tea 1"]).remove(1)
    };
    dry_run_as("~coffee").fails_with("NOPERM");
    dry_run_as("~* -fcall").fails_with("NOPERM");
    dry_run_as("~* -decrby").at("error").contains("no permissions to run the 'decrby' command");
    pair.wait_caught_up();
    pair.replica.client().call("FCALL_DRYRUN sell 1 tea 1").fails_with("READONLY");

    let mut error_of = |code| client.call(["FCALL_DRYRUN", "run", "0", code]).at("error");
    error_of("local s = 'x' while true do s = s .. s end").contains("lua-memory-limit");
    error_of("return redis.call('SLOWLOG', 'RESET')").contains("not allowed");
    client.send(["FCALL_DRYRUN", "run", "0", "redis.call('DEL', 'tea') while true do end"]);
    pair.primary.client().wait_for_reply("FUNCTION KILL", "OK");
    client.read().at("error").contains("killed");
    client.call("GET tea").is("'10'");
}

#[test]
fn errors_are_kept_with_tracebacks_and_crashes_are_counted_apart() {
    let server = Server::start();
    let (work, mut client) = (deploy(&server), server.client());
    let traceback =
        "  at lua/stock.lua:2: local left = redis.call('DECRBY', key, count)\n  at lua/main.lua:14: return stock.take";
    call(&work, &server, "check tea , many")
        .exits(1)
        .says("out of range script: check, on @user_function:22.\n")
        .says(traceback);
    assert_eq!(call(&work, &server, "--json sell tea , many").exits(1).json()["traceback"][1]["line"], 6);
    assert_eq!(call(&work, &server, "check tea").exits(1).err.lines().count(), 1);
    client.call("FCALL check 1 tea").fails_with("USAGE");

    let status = work.run(format!("status {}", server.url()));
    status.says("check crashed 1 time, last ").says(traceback).says("check returned 2 times");
    let figures = client.info("fnstat_check");
    assert!(figures.starts_with("calls=3,errors=3,") && figures.contains(",crashes=1"), "{figures}");

    client.call(["FCALL", "run", "0", "error('once')"]).fails_with("ERR");
    for number in 0..20 {
        client.call(["FCALL", "run", "0", &format!("return {{err = 'NO {number}'}}")]).fails_with("NO");
    }
    let kept = client.call("FUNCTION ERRORS run");
    assert_eq!(kept.items().len(), 6);
    kept.at("0.error").is("NO 19");
    kept.at("5.error").contains("once");

    client.call("ACL SETUSER app on nopass +@scripting +@write ~*").is("OK");
    let as_app = work.run(format!("call --url redis://app:x@127.0.0.1:{} check tea , many", server.port()));
    as_app.exits(1).says(traceback);
    client.pipeline(["CONFIG RESETSTAT", "FUNCTION ERRORS"])[1].is("[]");
    client.pipeline(["AUTH app x", "FUNCTION ERRORS"])[1].fails_with("NOPERM");
}

#[test]
fn a_client_that_asks_for_the_debugger_gets_a_trace_and_commits_nothing() {
    let server = Server::start();
    let script = "local a = 1\nreturn redis.call('INCR', 'n')";
    for mode in ["yes", "sync"] {
        let mut client = server.client();
        assert_eq!(client.call(["SCRIPT", "DEBUG", mode]).is_error(), mode == "sync");
        client.call(["EVALSHA", &"0".repeat(40), "0"]).fails_with("ERR Please use EVAL");
        client
            .eval(script, "0")
            .contains("<redis> line 2: INCR n")
            .contains("<reply> 1")
            .contains("Would write: INCR n");
        client.call("continue").contains("<endsession>");
        client.read().is(1);
        client.is_closed();
    }
    let mut client = server.client();
    client.pipeline(["SCRIPT DEBUG YES", "SCRIPT DEBUG NO"]);
    client.eval(script, "0").is(1);
}
