//! `FUNCTION SHADOW`, and `deploy --shadow`.

use moonwake::rdb::payload::dump_libraries;

use crate::support::{Client, Pair, Ran, Reply, Server, Workspace, wait_until};

fn library(body: &str) -> String {
    format!("#!lua name=app\nredis.register_function('f', function(keys, args)\n{body}\nend)\n")
}

fn start(client: &mut Client, code: &str) -> Reply {
    client.call_with("FUNCTION SHADOW START", &[&dump_libraries([code]), b"600000", b"100"])
}

/// What a shadow of `new` finds in `calls` calls of `live`. Clients get `live`'s results all the same.
fn findings(setup: &[&str], live: &str, new: &str, calls: usize) -> Reply {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline(setup.iter().copied());
    client.load(&library(live));
    start(&mut client, &format!("{}-- new", library(new))).is("OK");
    client.pipeline((0..calls).map(|number| format!("FCALL f 1 k {number}")));
    client.call("FUNCTION SHADOW STOP").at("0")
}

/// `[differences, errors]` as 0 or 1.
fn verdict(found: &Reply) -> [i64; 2] {
    assert!(found.at("compared").int() > 0);
    ["differences", "errors"].map(|name| found.at(name).int().min(1))
}

#[test]
fn the_same_code_agrees_with_itself_whatever_it_draws_on() {
    let fill = "EVAL \"for i = 1, 5000 do redis.call('SADD', 's', 'm' .. i) redis.call('HSET', 'h', i, i) end\" 0";
    let body = "redis.call('SET', 'k', math.random(1e9), 'PX', 100000)
        redis.call('SADD', 's', 'n' .. args[1], 'o' .. args[1], 'p' .. args[1])
        redis.call('HDEL', 'h', args[1])
        return {redis.call('TIME'), redis.call('XADD', 'x', '*', 'a', 1), redis.call('SPOP', 's', 2),
          redis.call('SRANDMEMBER', 's'), redis.call('HRANDFIELD', 'h'), redis.call('SSCAN', 's', 0), redis.call('RANDOMKEY')}";
    let found = findings(&[fill], body, body, 300);
    assert_eq!(verdict(&found), [0, 0], "{}", found.text());
}

#[test]
fn replies_and_the_results_of_writes_are_compared() {
    let both = "redis.call('INCR', 'k') redis.call('HSET', 'h', 'a', args[1])";
    for (live, new, expected) in [
        (both, "redis.call('HSET', 'h', 'a', args[1]) redis.call('incrby', 'k', 1)", [0, 0]),
        (both, "redis.call('INCR', 'k')", [1, 0]),
        ("redis.call('INCR', 'k')", both, [1, 0]),
        ("redis.call('SET', 'k', 1)", "redis.call('SET', 'k', 1, 'EX', 100)", [1, 0]),
        ("redis.call('SET', 'k', 1)", "redis.call('SELECT', 1) redis.call('SET', 'k', 1)", [1, 0]),
        ("redis.call('PUBLISH', 'c', 1)", "redis.call('PUBLISH', 'c', 2)", [1, 0]),
        ("return 1", "return '1'", [1, 0]),
        ("return 1", "return redis.error_reply('NO')", [1, 0]),
        ("return keys.a.b", "return 1", [1, 0]),
        ("return keys.a.b", "\n\nreturn keys.a.b", [0, 0]),
        ("redis.call('INCR')", "\nredis.call('INCR')", [0, 0]),
        ("return 1", "return keys.a.b", [0, 1]),
    ] {
        assert_eq!(verdict(&findings(&[], live, new, 3)), expected, "{live} against {new}");
    }
}

#[test]
fn new_code_that_loops_is_ended_and_not_tried_again() {
    let found = findings(&[], "return 1", "while true do pcall(function() while true do end end) end", 100);
    assert_eq!([found.at("compared").int(), found.at("errors").int()], [1, 1]);
    found.at("examples").contains("The new code was ended after");
}

/// Far over the allowance of a function that has no call on record.
const SLOW: &str = "local x = 0 for i = 1, 2e7 do x = (x + i) % 7 end return x";

#[test]
fn the_allowance_grows_until_it_tells_a_loop_from_slow_live_code() {
    let found = findings(&[], SLOW, "while true do end", 12);
    assert!(found.at("undecided").int() > 0, "{}", found.text());
    assert_eq!([found.at("compared").int(), found.at("errors").int()], [1, 1]);
}

#[test]
fn a_shadow_is_one_clients_and_ends_with_it() {
    let server = Server::start();
    let [mut first, mut second] = [server.client(), server.client()];
    second.load(&library("return 1"));
    start(&mut first, "#!lua name=app\nnot Lua").fails_with("ERR Error compiling");
    start(&mut first, &library("return 2")).is("OK");
    start(&mut second, &library("return 3")).fails_with("ERR Another client's shadow");
    second.call("FUNCTION SHADOW STOP").fails_with("ERR This client has no shadow");
    drop(first);
    wait_until("the shadow has ended", || !start(&mut second, &library("return 3")).is_error());
    second.call("ACL SETUSER app on nopass +@scripting").is("OK");
    second.call("AUTH app x").is("OK");
    start(&mut second, &library("return 3")).fails_with("NOPERM");
}

/// Deploys `lua` with a shadow, and makes calls until that is over.
fn deploy_under(work: &Workspace, server: &Server, options: &str, mut call: impl FnMut()) -> Ran {
    let mut deploy = work.spawn(format!("functions deploy lua {} --shadow 1 {options}", server.url()));
    wait_until("the deploy ends", || {
        call();
        deploy.has_ended()
    });
    deploy.finish()
}

#[test]
fn a_function_with_only_undecided_samples_is_not_released() {
    let (server, work) = (Server::start(), Workspace::new());
    let mut client = server.client();
    client.load(&library(SLOW));
    work.write("lua/main.lua", library("while true do end"));
    let mut deploy = work.spawn(format!("functions deploy lua {} --shadow 3 --accept-differences", server.url()));
    // An earlier call would go on record, and a second would decide.
    wait_until("the shadow starts", || client.call("INFO commandstats").text().contains("function|shadow"));
    client.call("FCALL f 0");
    let ran = deploy.finish();
    ran.exits(1).says("Undecided: 1 call of f").says("no call of f could be compared");
    assert!(!ran.out.contains("Saw no call"), "{}", ran.out);
    client.call("FUNCTION LIST WITHCODE").contains("2e7");
}

#[test]
fn a_bad_release_is_stopped_before_any_client_meets_it() {
    let (pair, work) = (Pair::start(), Workspace::new());
    let write = |step: &str, peek: &str| {
        let peek = format!(
            "redis.register_function{{function_name = 'peek', flags = {{'no-writes'}}, callback = function() return {peek} end}}"
        );
        work.write("lua/main.lua", library(&format!("return redis.call('INCRBY', 'n', {step})")) + &peek);
    };
    write("1", "1");
    work.run(format!("functions deploy lua {}", pair.primary.url())).exits(0);
    let ((mut primary, mut replica), mut total) = (pair.clients(), 0);
    let mut count = || {
        total += 1;
        primary.call("FCALL f 0").is(total);
    };

    write("2", "1");
    let differs = deploy_under(&work, &pair.primary, "", &mut count);
    differs
        .exits(1)
        .says("live writes: INCRBY n 1\n  new writes:  INCRBY n 2")
        .says("not compared: peek")
        .says("nothing was changed");
    write("args.a.b", "1");
    deploy_under(&work, &pair.primary, "--accept-differences", &mut count)
        .exits(1)
        .says("at lua/main.lua:3")
        .says("failed on");
    pair.wait_caught_up();
    pair.assert_same_data();

    write("1", "2");
    let mut peek = || drop(replica.call("FCALL_RO peek 0"));
    deploy_under(&work, &pair.primary, "", &mut peek)
        .exits(1)
        .says("FCALL_RO peek 0\n  live reply:  1\n  new reply:   2");
    deploy_under(&work, &pair.primary, "--accept-differences", &mut peek).exits(0).says("Deployed");
    replica.call("FCALL_RO peek 0").is(2);
}

#[test]
fn a_function_renamed_in_letter_case_has_seen_its_calls() {
    let (server, work) = (Server::start(), Workspace::new());
    let mut client = server.client();
    client.load(&library("return 1"));
    work.write("lua/main.lua", library("return 1").replace("'f'", "'F'"));
    let ran = deploy_under(&work, &server, "", || drop(client.call("FCALL f 0")));
    assert!(!ran.exits(0).says("COMPARED").out.contains("Saw no call"), "{}", ran.out);
}

#[test]
fn a_function_that_is_called_by_its_library_does_not_move_unasked() {
    let (server, work) = (Server::start(), Workspace::new());
    let deploy = || work.run(format!("functions deploy new.lua {} --dry-run", server.url()));
    server.client().load(&library("return 1"));
    work.write("new.lua", library("return 1").replace("=app", "=new"));
    server.client().call("FCALL f 0").is(1);
    deploy().exits(0);
    server.client().call("FCALL app.f 0").is(1);
    deploy().exits(1).says("call app.f, which would fail once it has moved");
}
