//! No script can wedge the server, or leave half its work when it is ended.

use crate::support::{Client, Pair, Server, Tap, dataset, wait_until};

const QUICKLY_BUSY: &str = "--busy-reply-threshold 10";

/// Each runs for ever, or for longer than anyone would wait.
const ENDLESS: &[&str] = &[
    "while true do end",
    "local n = 0 for i = 1, math.huge do n = n + i % 7 end",
    "local function spin() return spin() end spin()",
    "while true do redis.call('GET', 'kept') end",
    "while true do pcall(function() while true do end end) end",
    "local function retry() return retry(xpcall(function() while true do end end, retry)) end retry()",
    "xpcall(error, function() while true do end end)",
    "while true do xpcall(function() while true do end end, function() while true do end end) end",
    "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
    "for _ in coroutine.wrap(function() while true do coroutine.yield(1) end end) do end",
    "tostring(setmetatable({}, {__tostring = function() while true do end end}))",
    "load(function() while true do end end)",
    "while true do loadstring('while true do end')() end",
    "string.find(('a'):rep(60), ('a*'):rep(30) .. 'b')",
    "string.match(('a'):rep(60), ('a-'):rep(30) .. 'b')",
    "for _ in string.gmatch(('a'):rep(60), ('a*'):rep(30) .. 'b') do end",
    "while true do pcall(string.gsub, ('a'):rep(60), ('a*'):rep(30) .. 'b', '') end",
    "local s = ('a'):rep(1e6) for _ in s:gmatch('a*b') do end",
    "table.insert({}, -2^31, 1)",
    "table.sort({3, 2, 1}, function() while true do end end)",
    "local t = {} for i = 1, 1e5 do t[i] = i * 7919 % 1e5 end while true do table.sort(t) end",
    "while true do collectgarbage() end",
    "local t = {} for _ = 1, 60 do t = {t, t} end return t",
    "local t = {(' '):rep(2^24) .. 1} for i = 2, 7000 do t[i] = t[1] end return bit.bor(unpack(t))",
    "local t = {(' '):rep(2^24) .. 1} for i = 2, 7000 do t[i] = t[1] end return string.char(unpack(t))",
    "local t = {(' '):rep(2^24) .. 1} for i = 2, 7000 do t[i] = t[1] end return math.max(unpack(t))",
    "loadstring('local a return ' .. ('a or '):rep(8e5) .. 'a')",
];

/// Each needs more than `--lua-memory-limit 8mb`.
const HOGS: &[&str] = &[
    "local t = {} for i = 1, math.huge do t[i] = {} end",
    "local s = 'x' while true do s = s .. s end",
    "local t = {} while true do pcall(function() t[#t + 1] = ('x'):rep(1e5) .. #t end) end",
    "local s = ('x'):rep(1e6) pcall(function() return s .. s .. s .. s .. s .. s .. s .. s .. s .. s .. s .. s .. s end)",
    "xpcall(function() return ('x'):rep(1e9) end, function() end)",
    "coroutine.resume(coroutine.create(function() local s = 'x' while true do s = s .. s end end))",
    "local t = {('x'):rep(1e6)} for i = 2, 99 do t[i] = t[1] end redis.call('EXISTS', unpack(t))",
    "local t = {('x'):rep(1e5)} for _ = 1, 40 do t = {t, t} end return t",
    "local t = {('x'):rep(1e5)} for _ = 1, 40 do t = {t, t} end return cjson.encode(t)",
];

const WRITES: &str = "redis.call('SET', 'kept', 'lost') redis.call('SET', 'new', 1) redis.call('PERSIST', 'timed')";

fn fill(client: &mut Client) {
    client.call("SET kept value").is("OK");
    client.call("SET timed value EX 1000").is("OK");
}

fn library(flags: &str, bodies: &[&str], first: &str) -> String {
    let register = |(index, body)| {
        format!(
            "redis.register_function{{function_name = 'f{index}', flags = {{{flags}}}, \
             callback = function() {first} {body} end}}\n"
        )
    };
    format!("#!lua name=runaways\n{}", bodies.iter().enumerate().map(register).collect::<String>())
}

/// Starts `request`, and returns once it has made the server busy.
fn run_until_busy(server: &Server, request: &[&str]) -> Client {
    let warnings = || server.log().matches("Slow script detected").count();
    let (before, mut caller) = (warnings(), server.client());
    caller.send(request);
    wait_until("the script is slow", || warnings() > before);
    caller
}

fn kill(server: &Server, request: &[&str], kill_command: &str) {
    let mut caller = run_until_busy(server, request);
    let mut other = server.client();
    other.call(kill_command).is("OK");
    caller.read().fails_with("ERR Script killed by user");
    other.call("GET kept").is("value");
}

#[test]
fn every_runaway_on_a_primary_is_killed_and_undone() {
    let server = Server::with(&format!("{QUICKLY_BUSY} --threads 1"));
    let mut client = server.client();
    fill(&mut client);
    client.load(&library("", ENDLESS, WRITES));
    let (before, mut tap) = (dataset(&mut client), Tap::attach(&server));
    for (index, body) in ENDLESS.iter().enumerate() {
        kill(&server, &["EVAL", &format!("{WRITES} {body}"), "0"], "SCRIPT KILL");
        kill(&server, &["FCALL", &format!("f{index}"), "0"], "FUNCTION KILL");
    }
    assert_eq!(dataset(&mut client), before);
    assert_eq!(tap.writes(), [""; 0]);
}

#[test]
fn every_runaway_on_a_replica_is_killed() {
    for threads in [1, 2] {
        let pair = Pair::with(&format!("{QUICKLY_BUSY} --threads {threads}"));
        let mut primary = pair.primary.client();
        fill(&mut primary);
        primary.load(&library("'no-writes'", ENDLESS, ""));
        pair.wait_caught_up();
        for (index, body) in ENDLESS.iter().enumerate() {
            primary.call("INCR streamed").succeeds();
            match (index + threads) % 2 {
                0 => kill(&pair.replica, &["EVAL_RO", body, "0"], "SCRIPT KILL"),
                _ => kill(&pair.replica, &["FCALL_RO", &format!("f{index}"), "0"], "FUNCTION KILL"),
            }
        }
        pair.assert_same_data();
        assert_eq!(primary.info("sync_full"), "1");
    }
}

#[test]
fn a_script_is_killed_while_it_compiles() {
    let pair = Pair::with(&format!("{QUICKLY_BUSY} --threads 2"));
    fill(&mut pair.primary.client());
    pair.wait_caught_up();
    let source = format!("local a return {}a", "a or ".repeat(800_000));
    kill(&pair.primary, &["EVAL", &source, "0"], "SCRIPT KILL");
    kill(&pair.primary, &["SCRIPT", "LOAD", &source], "SCRIPT KILL");
    kill(&pair.replica, &["EVAL_RO", &source, "0"], "SCRIPT KILL");
    let mut client = pair.primary.client();
    client.call(["FUNCTION", "LOAD", &format!("#!lua name=a\n{source}")]).fails_with("ERR").contains("LOAD timeout");
    client.call("SCRIPT LIST").is("[]");
}

#[test]
fn source_has_a_limit() {
    let server = Server::start();
    let mut client = server.client();
    let source = format!("#!lua name=a\n--{}", " ".repeat(16 << 20));
    for request in [["EVAL", &source, "0"], ["SCRIPT", "LOAD", &source], ["FUNCTION", "LOAD", &source]] {
        client.call(request).fails_with("ERR Lua source is limited to 16 MiB");
    }
    client.eval("return select(2, loadstring((' '):rep(2^24 + 1)))", "0").is("Lua source is limited to 16 MiB");
}

#[test]
fn every_idle_worker_frees_its_garbage() {
    let pair = Pair::with("--threads 4");
    let mut clients = [(); 4].map(|()| pair.replica.client());
    // One run is short, and the other long enough to leave its seat.
    for work in ["for i = 1, 50 do", "while os.clock() < stop do end for i = 1, 300 do"] {
        let script = format!("local t, stop = {{}}, os.clock() + 0.1 {work} t[i] = ('x'):rep(1e5) .. i end return 1");
        clients.iter_mut().for_each(|client| client.eval(&script, "0").is(1));
        wait_until("the garbage is gone", || clients[0].info_int("used_memory_lua") < 4 << 20);
    }
}

#[test]
fn a_busy_server_says_so_and_names_the_function() {
    let server = Server::with(&format!("{QUICKLY_BUSY} --threads 1"));
    let mut client = server.client();
    client.load(&library("", &["while true do end"], ""));
    let mut caller = run_until_busy(&server, &["FCALL", "runaways.F0", "1", "key"]);
    client.call("PING").fails_with("BUSY Redis is busy running a script. You can only call FUNCTION KILL");
    client.call("SCRIPT KILL").fails_with("BUSY");
    let running = client.call("FUNCTION STATS").field("running_script");
    assert_eq!([running.field("name").text(), running.field("command").text()], ["f0", "[FCALL, runaways.F0, 1, key]"]);
    client.call("FUNCTION KILL").is("OK");
    caller.read().fails_with("ERR Script killed by user with SCRIPT KILL... script: f0, on @user_function:2.");
    client.call("FUNCTION KILL").fails_with("NOTBUSY");
}

#[test]
fn a_busy_script_goes_on_to_its_end() {
    let server = Server::with(QUICKLY_BUSY);
    let script = "local stop = os.clock() + 1 while os.clock() < stop do end return redis.call('INCR', 'n')";
    run_until_busy(&server, &["EVAL", script, "0"]).read().is("1");
    server.client().call("GET n").is("'1'");
}

#[test]
fn a_kill_inside_a_transaction_undoes_only_that_script() {
    let server = Server::with(QUICKLY_BUSY);
    let (mut caller, mut other) = (server.client(), server.client());
    caller.call("MULTI").is("OK");
    caller.call("INCR n").is("QUEUED");
    caller.eval("redis.call('INCRBY', 'n', 100) while true do end", "0").is("QUEUED");
    caller.call("INCR n").is("QUEUED");
    caller.send("EXEC");
    other.wait_for_reply("SCRIPT KILL", "OK");
    let replies = caller.read();
    assert!(
        matches!(replies.items(), [first, killed, last] if (first.int(), last.int()) == (1, 2) && killed.is_error())
    );
}

#[test]
fn a_shutdown_undoes_the_running_script() {
    let mut server = Server::with(QUICKLY_BUSY);
    fill(&mut server.client());
    let _caller = run_until_busy(&server, &["EVAL", &format!("{WRITES} while true do end"), "0"]);
    server.restart();
    server.client().call("MGET kept new").is("[value, nil]");
}

#[test]
fn a_shutdown_undoes_the_whole_block_around_the_running_script() {
    for settings in ["", "--appendonly no"] {
        let mut server = Server::with(&format!("{QUICKLY_BUSY} {settings}"));
        let mut caller = server.client();
        caller.pipeline(["MSET debit 0 credit 0 after 0", "MULTI", "INCR debit"]);
        caller.eval("return redis.call('INCR', 'debit')", "0").is("QUEUED");
        caller.eval("redis.call('INCR', 'credit') while true do end", "0").is("QUEUED");
        caller.call("INCR after").is("QUEUED");
        caller.send("EXEC");
        server.wait_for_log("Slow script detected");
        server.restart();
        server.client().call("MGET debit credit after").is("['0', '0', '0']");
    }
}

#[test]
fn a_library_that_loops_while_loading_is_refused() {
    let server = Server::start();
    for top_level in ["while true do end", "local _ = ('a'):rep(60):find(('a*'):rep(30) .. 'b')"] {
        let source = format!("#!lua name=slow\nredis.register_function('f', function() end) {top_level}");
        let refusal = "ERR Error registering functions: ERR FUNCTION LOAD timeout";
        server.client().call(["FUNCTION", "LOAD", &source]).fails_with(refusal);
    }
    server.client().call("FUNCTION LIST").is("[]");
}

const OVER_LIMIT: &str = "ERR Script killed for using more memory than 'lua-memory-limit' allows.";

#[test]
fn every_hog_is_ended_on_a_primary_and_a_replica() {
    let pair = Pair::with("--lua-memory-limit 8mb");
    let (mut primary, mut replica) = pair.clients();
    fill(&mut primary);
    let before = dataset(&mut primary);
    for body in HOGS {
        primary.eval(&format!("{WRITES} {body}"), "0").fails_with(OVER_LIMIT);
        replica.eval(body, "0").fails_with(OVER_LIMIT);
    }
    assert_eq!(dataset(&mut primary), before);
    pair.assert_same_data();
    replica.eval("return #('x'):rep(2e6)", "0").is("2000000");
}

#[test]
fn values_effects_and_replies_count_towards_the_memory_limit() {
    let server = Server::with("--lua-memory-limit 8mb");
    let mut client = server.client();
    client.call("SADD set member").is("1");
    for call in [
        "'SET', 'key' .. i, big",
        "'PUBLISH', 'channel', big",
        "'SRANDMEMBER', 'set', -2e6",
        "'SETRANGE', 'key' .. i, 1e6, 'x'",
        "'SETRANGE', 'key', i * 1e5, 'x'",
        "'SETBIT', 'key', 8e6, 1) redis.call('FLUSHDB'",
        "'SET', 'key', big, 'NX') redis.call('COPY', 'key', i",
        "'RENAME', 'set', big) redis.call('RENAME', big, 'set'",
    ] {
        let script = format!("local big, t = ('x'):rep(1e5) for i = 1, math.huge do t = redis.pcall({call}) end");
        client.eval(&script, "0").fails_with(OVER_LIMIT);
    }
    client.call("KEYS *").is("[set]");
}

#[test]
fn a_script_may_remove_or_move_far_more_than_the_memory_limit() {
    let server = Server::with("--lua-memory-limit 1mb --enable-debug-command yes --appendonly no");
    let mut client = server.client();
    let fill = "for i = ARGV[1], ARGV[1] + 499 do
          redis.call('SETRANGE', 'page:' .. i, 199, 'x')
          redis.call('HSET', 'hash', i, ('v'):rep(100))
          redis.call('ZADD', 'ranks', i, i)
          redis.call('RPUSH', 'queue', ('v'):rep(100))
        end";
    (0..60).for_each(|batch| client.eval(fill, &format!("0 {}", batch * 500)).is("nil"));
    client.call("SETRANGE text 40000000 x").succeeds();
    let digest = client.call("DEBUG DIGEST").typed();
    for work in [
        "for i = 0, 29999 do redis.call('UNLINK', 'page:' .. i) redis.call('HDEL', 'hash', i) redis.call('LPOP', 'queue') end",
        "for i = 0, 29999 do redis.call('RENAME', 'page:' .. i, 'old:' .. i) end",
        "for _, key in ipairs{'hash', 'text', 'hash', 'text'} do redis.call('RENAME', key, 'x') redis.call('RENAME', 'x', key) end",
        "redis.call('ZREMRANGEBYRANK', 'ranks', 1, -1) redis.call('LTRIM', 'queue', 0, 0) redis.call('MOVE', 'text', 1)",
        "redis.call('MSET', 'text', 1, 'hash', 2, 'ranks', 3)",
        "redis.call('FLUSHALL')",
    ] {
        let script = format!("#!lua flags=atomic\n{work} redis.call('SET', 'done', 1) return {{err = 'UNDO it'}}");
        client.eval(&script, "0").fails_with("UNDO it");
        client.call("DEBUG DIGEST").is(&digest);
    }
}

#[test]
fn garbage_does_not_count_towards_the_memory_limit() {
    let server = Server::with("--lua-memory-limit 8mb");
    let script = "local live = {} for i = 1, 60 do live[i] = ('x'):rep(1e5) .. i end
        for i = 1, 500 do live[1] = live[2] .. i end return #live";
    server.client().eval(script, "0").is("60");

    // A trace compiled for `add` refers to the table that it fills.
    for fill in ["a", "b", "c"] {
        let script = format!(
            "local t = {{}} local function add(i) t[i] = ('{fill}'):rep(5e3) .. i end for i = 1, 1000 do add(i) end return #t"
        );
        server.client().eval(&script, "0").is("1000");
    }
}

#[test]
fn a_library_that_hoards_memory_starts_afresh_and_others_keep_their_state() {
    let server = Server::with("--lua-memory-limit 8mb");
    let mut client = server.client();
    client.load("#!lua name=counter\nlocal n = 0 redis.register_function('count', function() n = n + 1 return n end)");
    client.load(
        "#!lua name=hoarder\nlocal all = {}
        redis.register_function('hoard', function() all[#all + 1] = ('x'):rep(5e5) .. #all return #all end)",
    );
    client.call("FCALL count 0").is("1");
    let refused = (0..40).map(|_| client.call("FCALL hoard 0")).find(|reply| reply.is_error());
    refused.expect("the limit is reached").fails_with(OVER_LIMIT);
    client.call("FCALL hoard 0").is("1");
    client.call("FCALL count 0").is("2");
}

#[test]
fn endless_recursion_is_an_ordinary_error() {
    let server = Server::start();
    let mut client = server.client();
    for body in [
        "return 1 + f()",
        "return assert(pcall(f))",
        "return coroutine.wrap(f)()",
        "return assert(coroutine.resume(coroutine.create(f)))",
        "return (string.gsub('a', 'a', f))",
        "table.sort({1, 2}, f)",
        "return (setmetatable({}, {__index = f}).x)",
        "return assert(load(f))",
    ] {
        client.eval(&format!("local function f() {body} end f()"), "0").fails_with("ERR").contains("stack overflow");
    }
    client.eval("local function f() error(f) end return select(2, xpcall(f, f))", "0").is("error in error handling");
}

#[test]
fn a_reply_that_holds_itself_ends_in_an_error() {
    let server = Server::start();
    let mut client = server.client();
    client.send(["EVAL", "local t = {} t[1] = t return t", "0"]);
    let lines = std::io::BufRead::lines(&mut client.stream).map(Result::unwrap);
    assert_eq!(
        lines.enumerate().find(|(_, line)| line != "*1").map(|(depth, line)| (depth > 7000, line)),
        Some((true, "-ERR reached lua stack limit".into()))
    );
    client.call("PING").is("PONG");
}
