//! A script can reach nothing outside Lua, and can change nothing that another script sees.

use crate::support::{Client, Reply, Server, Tap};

/// Runs `body` as a script and as a function, and gives both replies.
fn both_ways(client: &mut Client, body: &str) -> [Reply; 2] {
    client.load(&format!("#!lua name=probe\nredis.register_function('probe', function() {body} end)"));
    [client.eval(body, "0"), client.call("FCALL probe 0")]
}

/// Lists every function, string and number that can be reached from the globals and the string metatable.
const SURVEY: &str = "
    local seen, lines = {}, {}
    local function walk(path, value)
        if type(value) ~= 'table' then
            lines[#lines + 1] = path .. '=' .. tostring(value)
        elseif not seen[value] then
            seen[value] = true
            local names = {}
            for name in pairs(value) do names[#names + 1] = tostring(name) end
            table.sort(names)
            for _, name in ipairs(names) do walk(path .. '.' .. name, value[name]) end
        end
    end
    walk('_G', _G)
    walk('string metatable', getmetatable(''))
    return table.concat(lines, ' ')";

#[test]
fn only_the_globals_of_redis_exist() {
    let server = Server::start();
    let mut client = server.client();
    let names = "local names = {} for name in pairs(_G) do names[#names + 1] = name end table.sort(names) \
                 return table.concat(names, ' ')";
    let shared = "_G _VERSION assert bit cjson cmsgpack collectgarbage coroutine error gcinfo getmetatable ipairs load \
                  loadstring math next os pairs pcall rawequal rawget rawset redis select server setmetatable string \
                  struct table tonumber tostring type unpack xpcall";
    let [script, function] = both_ways(&mut client, names);
    script.is(format!("ARGV KEYS {shared}"));
    function.is(shared);
    for name in "io ffi jit debug package require module dofile loadfile print getfenv setfenv newproxy".split(' ') {
        for reply in both_ways(&mut client, &format!("return {name}")) {
            reply.contains(&format!("nonexistent global variable '{name}'"));
        }
    }
}

#[test]
fn bytecode_is_never_loaded() {
    let server = Server::start();
    let mut client = server.client();
    let dump = "string.dump(function() return 1 end)";
    client.eval(&format!("return type((loadstring({dump})))"), "0").is("'nil'");
    client
        .eval(&format!("local s = {dump} return type((load(function() local r = s s = nil return r end)))"), "0")
        .is("'nil'");
    let bytecode = client.eval(&format!("return {dump}"), "0");
    client.call([b"EVAL", bytecode.bytes(), b"0"]).fails_with("ERR Error compiling script");
    let library = [b"#!lua name=a\n", bytecode.bytes()].concat();
    client.call_with("FUNCTION LOAD", &[&library]).fails_with("ERR Error compiling function");
}

#[test]
fn no_way_of_writing_to_a_shared_table_works() {
    let server = Server::start();
    let mut client = server.client();
    let before = both_ways(&mut client, SURVEY).map(|reply| reply.text());
    let tables = [
        "_G",
        "math",
        "redis",
        "(function() return string end)()",
        "({table})[1]",
        "type and bit or os",
        "_G.cjson",
        "rawget(_G, 'struct')",
        "select(2, pairs(os))",
        "select(2, ipairs(os))",
        "select(2, pcall(error, cmsgpack))",
        "table.foreach(_G, function(name, value) return name == 'coroutine' and value or nil end)",
        "loadstring('return math')()",
        "getmetatable('')",
        "getmetatable('').__index",
        "getmetatable(_G)",
    ];
    let writes =
        ["t.floor = 1", "t.call = nil", "t[1] = 1", "rawset(t, 'len', 1)", "setmetatable(t, {})", "table.insert(t, 1)"];
    let assignments =
        ["tostring = nil", "function type() end", "math.floor = nil", "math['pi'] = 3", "function string:f() end"];
    let through_tables = tables.iter().flat_map(|table| writes.map(|write| format!("local t = {table} {write}")));
    for body in through_tables.chain(assignments.map(String::from)) {
        for reply in both_ways(&mut client, &body) {
            assert!(reply.text().contains("Attempt to modify a readonly table"), "{body}: {}", reply.text());
        }
    }
    assert_eq!(both_ways(&mut client, SURVEY).map(|reply| reply.text()), before);
}

#[test]
fn shared_tables_read_the_same_however_they_are_reached() {
    let server = Server::start();
    let body = "local m, r = math, redis
        local own = setmetatable({}, {__index = string})
        rawset(own, 'x', 1) table.insert(own, 'item')
        return {m.floor(2.5), r.call('ECHO', 'a'), rawget(m, 'pi') == m.pi, (next(os)), own.len('abc'), own.x, own[1]}";
    for reply in both_ways(&mut server.client(), body) {
        reply.is("[2, a, 1, clock, 3, 1, item]");
    }
}

#[test]
fn settings_last_for_one_run() {
    let server = Server::start();
    let mut client = server.client();
    let change = "redis.setresp(3) cjson.encode_number_precision(2) collectgarbage('stop') KEYS[1] = 'left' \
                  redis.set_repl(redis.REPL_NONE) redis.call('SELECT', 5)";
    client.eval(change, "0").is("nil");
    let look = "for i = 1, 2e5 do KEYS[2] = {} end
        return {redis.call('GET', 'none') == false, cjson.encode(1.234), KEYS[1] == nil, gcinfo() < 4096}";
    client.eval(look, "0").is("[1, 1.234, 1, 1]");
    let mut tap = Tap::attach(&server);
    client.eval(change, "0").is("nil");
    client.call("SET k v").is("OK");
    assert_eq!(tap.commands(), ["SELECT 0", "SET k v"]);
}

#[test]
fn what_one_run_does_to_its_lists_is_not_seen_by_the_next() {
    let server = Server::start();
    let mut client = server.client();
    client.call("MSET a 1 b 2").is("OK");
    let lists = "KEYS, ARGV, redis.call('MGET', 'a', 'b'), redis.call('MGET', 'b', 'none')";
    let look = format!(
        "local seen = {{}}
        for _, list in ipairs{{{lists}}} do
            for key, value in pairs(list) do seen[#seen + 1] = key .. '=' .. tostring(value) end
            seen[#seen + 1] = list.missing
        end
        return seen"
    );
    for change in [
        "list[0] = 1",
        "list[1] = nil",
        "list[3] = 1",
        "list.field = 1",
        "setmetatable(list, {__index = {missing = 1}})",
    ] {
        client.eval(&format!("for _, list in ipairs{{{lists}}} do {change} end"), "0 x y").is("nil");
        client.eval(&look, "0 p q").is("[1=p, 2=q, 1=1, 2=2, 1=2, 2=false]");
    }
}

#[test]
fn lists_that_a_library_keeps_stay_as_they_were() {
    let server = Server::start();
    let mut client = server.client();
    client.load(
        "#!lua name=keeper
        local all, last = {}, nil
        local function note(args) last = args end
        redis.register_function('in_table', function(_, args) all[#all + 1] = args return all end)
        redis.register_function('in_local', function(_, args) local before = last note(args) return before end)
        redis.register_function('nowhere', function(_, args) return args end)",
    );
    let replies = client.pipeline(
        ["in_table 0 a", "in_local 0 b", "nowhere 0 c", "in_table 0 d", "in_local 0 e"]
            .map(|call| format!("FCALL {call}")),
    );
    assert_eq!([replies[3].text(), replies[4].text()], ["[[a], [d]]", "[b]"]);
}

#[test]
fn a_loading_library_sees_only_what_it_needs_to_register() {
    let server = Server::start();
    let mut client = server.client();
    for (top_level, refusal) in [
        ("local _ = math", "nonexistent global variable 'math'"),
        ("redis.call('PING')", "nonexistent global variable 'call'"),
        ("redis = nil", "readonly table"),
        ("redis.log = nil", "readonly table"),
    ] {
        client.call(["FUNCTION", "LOAD", &format!("#!lua name=a\n{top_level}")]).fails_with("ERR").contains(refusal);
    }
    client.load("#!lua name=a\nlocal add = server.register_function add('f', function() add('g', type) end)");
    client.call("FCALL f 0").fails_with("ERR").contains("can only be called on FUNCTION LOAD");
}
