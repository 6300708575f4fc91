//! What scripts and functions do here beyond, or apart from, the recorded cases.

use crate::support::{Pair, Server, Tap, dataset};

const BANK: &str = "#!lua name=bank description=\"moves money\"
local function pay(keys, args)
  redis.call('DECRBY', keys[1], 10)
  redis.call('PUBLISH', 'ledger', 'paid')
  if args[1] == 'raise' then error('declined') end
  if args[1] == 'return' then return redis.error_reply('DECLINED no funds') end
  if args[1] == 'command' then redis.call('INCR', keys[1], 'extra') end
  return redis.call('GET', keys[1])
end
redis.register_function('pay_loosely', pay)
redis.register_function{function_name = 'pay', callback = pay, flags = {'atomic'}}";

#[test]
fn a_failed_atomic_function_leaves_no_trace() {
    let server = Server::with("--notify-keyspace-events KEA");
    let (mut client, mut watcher, mut listener) = (server.client(), server.client(), server.client());
    client.load(BANK);
    client.call("SET balance 100").is("OK");
    watcher.call("WATCH balance").is("OK");
    listener.call("PSUBSCRIBE *").succeeds();
    let mut tap = Tap::attach(&server);
    for (failure, error) in
        [("raise", "ERR user_function:5: declined"), ("return", "DECLINED"), ("command", "ERR Wrong")]
    {
        client.call(format!("FCALL pay 1 balance {failure}")).fails_with(error);
    }
    listener.call("PING").is("[pong, ]");
    assert_eq!(watcher.pipeline(["MULTI", "GET balance", "EXEC"])[2].text(), "[100]");
    client.call("FCALL pay 1 balance").is("'90'");
    assert_eq!(tap.writes(), ["MULTI", "DECRBY balance 10", "PUBLISH ledger paid", "EXEC"]);
}

#[test]
fn a_failed_plain_function_keeps_its_writes() {
    let pair = Pair::with_library(BANK);
    let mut client = pair.primary.client();
    client.call("FCALL pay_loosely 1 balance raise").fails_with("ERR");
    client.call("GET balance").is("'-10'");
    pair.assert_same_data();
}

#[test]
fn an_atomic_script_is_undone_across_databases_and_flushes() {
    let server = Server::start();
    let (mut client, mut waiter) = (server.client(), server.client());
    client.call("SET kept value EX 1000").is("OK");
    waiter.send("BLPOP queue 0");
    client.wait_for_info("blocked_clients", 1);
    let before = dataset(&mut client);
    let script = "#!lua flags=atomic
        redis.call('RPUSH', 'queue', 'ghost') redis.call('SWAPDB', 0, 1) redis.call('FLUSHALL')
        redis.call('SELECT', 2) redis.call('SET', 'new', 1) return {err = 'NO thanks'}";
    client.eval(script, "0").fails_with("NO thanks");
    assert_eq!(dataset(&mut client), before);
    client.call("RPUSH queue real").is("1");
    waiter.read().is("[queue, real]");
}

#[test]
fn a_function_can_be_named_with_its_library() {
    let server = Server::start();
    let mut client = server.client();
    client.load(BANK);
    client.load("#!lua name=other\nredis.register_function('f', function() end)");
    client.call("FCALL bank.PAY 1 balance").is("'-10'");
    for name in ["other.pay", "bank.f", "bank.", ".pay", "bank.bank.pay"] {
        client.call(["FCALL", name, "0"]).fails_with("ERR Function not found");
    }
}

#[test]
fn libraries_are_listed_and_dumped_in_name_order_with_a_description_last() {
    let (first, second) = (Server::start(), Server::start());
    let (mut first, mut second) = (first.client(), second.client());
    let plain = "#!lua name=zebra\nredis.register_function('f', function() end)";
    [BANK, plain].into_iter().for_each(|library| first.load(library));
    [plain, BANK].into_iter().for_each(|library| second.load(library));
    assert_eq!(first.call("FUNCTION DUMP").raw, second.call("FUNCTION DUMP").raw);
    second.call("FUNCTION LIST").is(
        "[[library_name, bank, engine, LUA, functions, [[name, pay, description, nil, flags, [+atomic]], \
         [name, pay_loosely, description, nil, flags, []]], description, moves money], \
         [library_name, zebra, engine, LUA, functions, [[name, f, description, nil, flags, []]]]]",
    );
    let listed = first.call("FUNCTION LIST WITHCODE LIBRARYNAME bank");
    assert_eq!(listed.items()[0].texts()[6..], ["library_code", BANK, "description", "moves money"]);
}

#[test]
fn one_restore_can_move_a_function_between_libraries() {
    let server = Server::start();
    let mut client = server.client();
    let library = |name, function| {
        format!("#!lua name={name}\nredis.register_function('{function}', function() return '{name}' end)")
    };
    [library("a", "f"), library("b", "g")].into_iter().for_each(|source| client.load(&source));
    let dump = client.call("FUNCTION DUMP");
    client.call("FUNCTION FLUSH").is("OK");
    [library("a", "g"), library("b", "f")].into_iter().for_each(|source| client.load(&source));
    client.call([b"FUNCTION", &b"RESTORE"[..], dump.bytes(), b"REPLACE"]).is("OK");
    client.call("FCALL f 0").is("a");
}

#[test]
fn local_variables_last_until_their_own_library_is_replaced() {
    let server = Server::start();
    let mut client = server.client();
    let counter = "#!lua name=counter\nlocal n = 0 redis.register_function('count', function() n = n + 1 return n end)";
    client.load(counter);
    client.call("FCALL count 0").is("1");
    client.load(BANK);
    client.call("SCRIPT FLUSH").is("OK");
    client.call(["FUNCTION", "LOAD", "REPLACE", "#!lua name=counter\nnot lua"]).fails_with("ERR Error compiling");
    client.call("FCALL count 0").is("2");
    client.load(counter);
    client.call("FCALL count 0").is("1");
}

#[test]
fn source_saved_on_windows_works_and_keeps_its_line_numbers() {
    let server = Server::start();
    let mut client = server.client();
    let saved = |source: &str| format!("\u{feff}{}", source.replace('\n', "\r\n"));
    client.load(&saved(BANK));
    client.call("FUNCTION LIST").contains("description, moves money]");
    client.call("FCALL pay 1 balance raise").fails_with("ERR user_function:5: declined");
    client.eval(&saved("#!lua flags=no-writes\n\nerror('x')"), "0").fails_with("ERR user_script:3: x");
    client.eval(&saved("return 1\n"), "0").is("1");
    let utf16: Vec<u8> = saved(BANK).encode_utf16().flat_map(u16::to_le_bytes).collect();
    client.call_with("FUNCTION LOAD", &[&utf16]).fails_with("ERR").contains("UTF-16");
}

#[test]
fn only_scripts_from_eval_are_evicted_and_used_ones_last() {
    let server = Server::start();
    let mut client = server.client();
    let loaded = client.call(["SCRIPT", "LOAD", "return 'loaded'"]).text();
    let [used, unused] = ["return redis.sha1hex(ARGV[1])", "return 'unused'"];
    client.eval(unused, "0").is("unused");
    for round in 0..6 {
        client.call(["EVAL", used, "0", ""]).succeeds();
        client.pipeline((0..200).map(|index| format!("EVAL 'return {round}.{index}' 0")));
    }
    let [used, unused] = [used, unused].map(|source| client.call(["EVAL", used, "0", source]).text());
    client.call(["SCRIPT", "EXISTS", &loaded, &used, &unused]).is("[1, 1, 0]");
    client.call(["SCRIPT", "SHOW", &loaded]).is("return 'loaded'");
    client.call(["SCRIPT", "SHOW", &unused]).fails_with("NOSCRIPT");
    let listed = client.call("SCRIPT LIST").texts();
    assert!(listed.len() == 501 && listed.is_sorted() && listed.contains(&loaded));
}

#[test]
fn the_stream_holds_effects_as_set_repl_directs() {
    let server = Server::start();
    let (mut client, mut tap) = (server.client(), Tap::attach(&server));
    let script = "server.call('SET', 'a', 1) server.set_repl(server.REPL_AOF) server.call('SET', 'b', 2)
        server.set_repl(server.REPL_NONE) server.call('SET', 'c', 3)
        server.set_repl(server.REPL_REPLICA) server.call('SET', 'd', 4)";
    client.eval(script, "0").is("nil");
    assert_eq!(tap.writes(), ["MULTI", "SET a 1", "SET d 4", "EXEC"]);
}

#[test]
fn writes_driven_by_time_and_chance_leave_both_servers_equal() {
    let pair = Pair::start();
    let script = "redis.call('SADD', 'pool', math.random(1e6), math.random(1e6), table.concat(redis.call('TIME')))
        redis.call('SET', 'won:' .. redis.call('SPOP', 'pool'), math.random(), 'EX', math.random(100, 900))";
    let mut client = pair.primary.client();
    (0..50).for_each(|_| client.eval(script, "0").is("nil"));
    pair.assert_same_data();
}

#[test]
fn compiled_code_gets_the_replies_that_it_uses() {
    let server = Server::start();
    let script = "local total = 0
        for i = 1, 2000 do
          redis.call('SET', 'n', i)
          total = total + redis.call('INCR', 'n') + #redis.call('SET', 'm', 1).ok + #{redis.call('GET', 'n')}
          redis.pcall('INCR')
        end
        return total";
    server.client().eval(script, "0").is(2000 * 2001 / 2 + 2000 * 4);
}

#[test]
fn a_script_behaves_the_same_once_it_is_hot() {
    let server = Server::start();
    let mut client = server.client();
    for (script, expected) in [
        ("return tonumber(ARGV[1]) + 1 -- no line end", "8"),
        ("return select('#', ...)", "0"),
        ("local function all(...) return {0, ...} end return {unpack(all(1, 2, ARGV[1]))}", "[0, 1, 2, '7']"),
        ("local g = _G return #{unpack({1, 2, 3})} + #{unpack({})}", "3"),
        ("local m = math return (pcall(function() m.pi = ARGV[1] end))", "nil"),
        ("#!lua\n\nreturn select(2, pcall(function() error(ARGV[1]) end))", "user_script:3: 7"),
    ] {
        client.pipeline([["EVAL", script, "0", "7"]; 400]).iter().for_each(|reply| reply.is(expected));
    }
}

#[test]
fn every_worker_of_a_replica_follows_a_library_in_step_with_the_data() {
    let pair = Pair::with("--threads 3");
    let mut primary = pair.primary.client();
    let mut readers: Vec<_> = (0..6).map(|_| pair.replica.client()).collect();
    for version in 0..20 {
        let library = format!(
            "#!lua name=versioned\nredis.register_function{{function_name = 'agrees', flags = {{'no-writes'}}, \
             callback = function() return redis.call('GET', 'version') == '{version}' end}}"
        );
        let version = version.to_string();
        primary.pipeline([
            vec!["MULTI"],
            vec!["FUNCTION", "LOAD", "REPLACE", &library],
            vec!["SET", "version", &version],
            vec!["EXEC"],
        ]);
        if version == "0" {
            pair.wait_caught_up();
        }
        let script = format!("return {version}");
        for reader in &mut readers {
            reader.send("FCALL_RO agrees 0");
            reader.send(["EVAL_RO", &script, "0"]);
        }
        readers.iter_mut().for_each(|reader| assert_eq!([reader.read().text(), reader.read().text()], ["1", &version]));
    }
    assert_eq!(pair.replica.client().call("SCRIPT LIST").items().len(), 20);
}

#[test]
fn the_example_in_the_guide_runs_as_shown() {
    let block = |language| {
        include_str!("../../docs/functions.md").split("```").find_map(|block| block.strip_prefix(language)).unwrap()
    };
    let server = Server::start();
    let mut client = server.client();
    client.load(block("lua\n"));
    for exchange in block("text\n> ").split("\n> ") {
        let (request, reply) = exchange.trim_end().split_once('\n').unwrap();
        client.call(request).is(reply);
    }
}

#[test]
fn each_function_and_script_has_statistics() {
    let server = Server::start();
    let mut client = server.client();
    client.load(BANK);
    client.pipeline(["FCALL pay 1 k", "FCALL pay 1 k raise", "FCALL pay 1 k return", "FCALL pay_loosely 1 k raise"]);
    let digest = client.call(["SCRIPT", "LOAD", "return 1"]).text();
    client.call(["EVALSHA", &digest, "0"]).is("1");
    let statistics = client.call("INFO functionstats");
    statistics.contains("fnstat_pay:calls=3,errors=2,undone=2,usec=");
    statistics.contains("fnstat_pay_loosely:calls=1,errors=1,undone=0,usec=");
    statistics.contains(&format!("{digest}:calls=1,errors=0,undone=0,usec="));
    client.call("CONFIG RESETSTAT").is("OK");
    client.call("FCALL pay 1 k").succeeds();
    client.call("INFO functionstats").contains("fnstat_pay:calls=1,errors=0,undone=0,usec=");
}
