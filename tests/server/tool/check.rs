//! `moonwake functions check`

use crate::support::Workspace;

/// The problems in a library, as `line: message`. `body` starts on line 2.
fn problems(body: &str) -> Vec<String> {
    let work = Workspace::new();
    work.write("a.lua", format!("#!lua name=a\n{body}"));
    let ran = work.run("functions check a.lua");
    let found: Vec<_> = ran.out.lines().filter_map(|line| line.strip_prefix("a.lua:")).map(String::from).collect();
    ran.exits(i32::from(!found.is_empty()));
    found
}

fn reader(callback: &str) -> String {
    format!("redis.register_function{{function_name = 'r', flags = {{'no-writes'}}, callback = {callback}}}\n")
}

#[test]
fn what_a_server_would_refuse_is_reported_at_its_line() {
    assert_eq!(problems("\nlocal = 1"), ["3: syntax error: '<name>' expected near '='"]);
    let unknown_flag =
        problems("\n\nredis.register_function{function_name = 'f', callback = function() end, flags = {'fast'}}");
    assert!(unknown_flag[0].starts_with("4: unknown flag given: the flags are no-writes, "), "{unknown_flag:?}");
    assert_eq!(problems(""), ["1: No functions registered"]);

    let work = Workspace::new();
    work.write("a.lua", "\n#!lua name=a\n");
    work.run("functions check .")
        .exits(1)
        .says("a.lua:1: Missing library metadata: the first line must be #!lua name=NAME");
}

#[test]
fn undefined_globals_are_found_in_code_that_has_not_run() {
    let found =
        problems("redis.register_function('f', function(keys)\n  total = KEYS[1]\n  return cjson.encode(kyes)\nend)");
    let expected = [
        "3: assignment to the global 'total': declare it with local",
        "3: undefined global 'KEYS': a function gets its keys and arguments as parameters",
        "4: undefined global 'kyes'",
    ];
    assert_eq!(found, expected);
    assert_eq!(problems("redis.register_function('f', function(KEYS, ARGV) return KEYS[1] .. ARGV[1] end)"), [""; 0]);
}

#[test]
fn a_literal_write_is_found_in_a_no_writes_function_and_its_helpers() {
    let write = |line, command| [format!("{line}: {command} is a write command, but function r is flagged no-writes")];
    assert_eq!(
        problems(&reader("function(k)\n if k then return redis.pcall('set', k[1], 1) end\nend")),
        write(3, "SET")
    );
    assert_eq!(problems(&reader("function(k) local call = redis.call\n call(\"DEL\", k[1]) end")), write(3, "DEL"));
    let helpers =
        "local M = {}\nfunction M.bump(k) redis.call('INCR', k) end\nlocal function outer(k)\n M.bump(k)\nend\n";
    assert_eq!(problems(&(helpers.to_owned() + &reader("outer"))), write(3, "INCR"));
    let both = format!(
        "{helpers}redis.register_function('w', function(k) outer(k) end)\n{}",
        reader("function(k) outer(k) end")
    );
    assert_eq!(problems(&both), write(3, "INCR"));
}

#[test]
fn a_literal_write_is_found_behind_a_wrapper_and_in_any_kind_of_string() {
    let wrapper = "local function logged(f) return function(k) return f(k) end end\n";
    for body in [
        wrapper.to_owned() + &reader("logged(function(k) redis.call('DEL', k[1]) end)"),
        format!("{wrapper}local function drop(k) redis.call('DEL', k[1]) end\n{}", reader("logged(drop)")),
        reader("function(k)\n redis.call([=[del]=], k[1]) end"),
        reader("function(k)\n redis.call 'del' end"),
        reader("function(k)\n redis['call']('DEL', k[1]) end"),
        reader("function(k) local try = server[ [[pcall]] ]\n try('DEL', k[1]) end"),
    ] {
        assert_eq!(problems(&body)[0], "3: DEL is a write command, but function r is flagged no-writes", "{body}");
    }
    let writer = "redis.register_function('w', logged(function(k) redis.call('DEL', k[1]) end))\n";
    assert_eq!(problems(&[wrapper, writer, &reader("logged(function() end)")].concat()), [""; 0]);
}

#[test]
fn a_write_that_a_no_writes_function_may_never_make_is_no_fault() {
    let mention = reader("function(k) -- redis.call('SET')\n return redis.call('GET', \"redis.call('SET')\") end");
    let neighbour =
        "redis.register_function('w', function(k) redis.call('DEL', k[1]) end) ".to_owned() + &reader("function() end");
    let on_request = "local function count(k, commit)\n if commit then redis.call('INCR', k) end\nend\n\
        redis.register_function('w', function(k) count(k[1], true) end)\n";
    for body in [mention, neighbour, on_request.to_owned() + &reader("function(k) count(k[1]) end")] {
        assert_eq!(problems(&body), [""; 0], "{body}");
    }
}

fn problems_in(expression: &str) -> Vec<String> {
    problems(&format!("redis.register_function('f', function(keys, args, ...) return {expression} end)"))
}

#[test]
fn a_call_that_can_only_fail_is_found() {
    for (expression, message) in [
        ("redis.call('HINCRYB', keys[1], 'a', 1)", "unknown command HINCRYB: did you mean HINCRBY?"),
        ("server.pcall('json.get', keys[1])", "unknown command JSON.GET"),
        ("redis.call('XGROUP', 'CRATE', keys[1])", "unknown command XGROUP CRATE: did you mean XGROUP CREATE?"),
        ("redis.call('config', 'get', 'x')", "CONFIG GET is not allowed in a function"),
        ("redis.call'MULTI'", "MULTI is not allowed in a function"),
        ("redis.call('GET')", "wrong number of arguments for GET key"),
        ("redis.call('GET', keys[1], args[1] .. 'x')", "wrong number of arguments for GET key"),
        ("redis.call('GET', 1, 2, unpack(keys))", "wrong number of arguments for GET key"),
        ("redis.call('MSET', 'a', 1, 'b')", "wrong number of arguments for MSET key value [key value ...]"),
        ("redis.cal('GET', keys[1])", "redis.cal does not exist: did you mean redis.call?"),
        ("math.flor(1.5) or 0", "math.flor does not exist: did you mean math.floor?"),
        ("redis.LOG_WARNNG", "redis.LOG_WARNNG does not exist: did you mean redis.LOG_WARNING?"),
        ("os.time()", "os.time does not exist: use redis.call('TIME')"),
        ("table.unpack(args)", "table.unpack does not exist: in Lua 5.1 it is unpack"),
    ] {
        assert_eq!(problems_in(expression), [format!("2: {message}")]);
    }
    let at_load = problems("local floor = math.floor");
    assert_eq!(at_load, ["2: 'math' is not there while a library loads: use it inside a function"]);
}

#[test]
fn a_call_that_may_work_is_no_fault() {
    let sound = [
        "redis.call('HSET', keys[1], unpack(args))",
        "redis.call('HSET', ...)",
        "redis.call('GET', keys[1], unpack{})",
        "redis.call('GET', table.concat({'a', 'b'}, ':') .. keys[math.min(1, 2)])",
        "redis.call('GET', (function(a, b) local c, d = a, b return c, d end)(1, 2) .. '')",
        "redis.call('H' .. args[1], keys[1])",
        "redis.call('OBJECT', args[1], keys[1])",
        "redis.call('INFO'), redis.call('TIME')",
        "(table.unpack or unpack)(args)",
        "redis.replicate_commands and redis.replicate_commands()",
        "args.math.flor, ('x'):len(), _G.redis",
        "(function(table, server)\n return table.size, server.call('ours') end)()",
    ];
    assert_eq!(problems_in(&sound.join(",\n")), [""; 0]);
}

#[test]
fn init_writes_editor_settings_and_keeps_those_that_are_there() {
    let work = Workspace::new();
    work.write(".luacheckrc", "std = 'max'");
    work.write("a.lua", "#!lua name=a\nredis.register_function('f', function() end)");
    work.run("functions init").exits(0).says("Wrote .luarc.json\n").says(".moonwake/luacheckrc: merge it");
    assert_eq!(work.read(".luacheckrc"), "std = 'max'");
    work.run("functions init --force").exits(0);
    assert!(work.read(".luacheckrc").contains("os = { fields = { 'clock' } }"));
    work.run("functions check .").exits(0);
}

#[test]
fn names_clash_across_files() {
    let work = Workspace::new();
    work.write("lua/a.lua", "#!lua name=a\nredis.register_function('take', function() end)");
    work.write("lua/more/b.lua", "#!lua name=a\n\nredis.register_function('TAKE', function() end)");
    work.write("lua/.hidden/c.lua", "not a library");
    let ran = work.run("functions check lua lua/a.lua");
    ran.exits(1).says("lua/more/b.lua:1: library a is already defined at lua/a.lua:1\n").says("2 problems");
    ran.says("lua/more/b.lua:3: function TAKE is already defined at lua/a.lua:2\n");
    assert_eq!(work.run("functions check lua --json").json()["problems"][1]["line"], 3);
}

#[test]
fn a_library_saved_on_windows_is_the_same_library() {
    let (work, code) = (Workspace::new(), include_str!("../../../docs/examples/ratelimit.lua"));
    work.write("unix/ratelimit.lua", code);
    work.write("windows/RATELIMIT.LUA", "\u{feff}".to_owned() + &code.replace('\n', "\r\n"));
    let [unix, windows] =
        ["unix", "windows"].map(|dir| work.run(format!("functions check --json {dir}")).exits(0).json());
    assert_eq!(unix, windows);
    work.run("functions diff unix windows").exits(0);
}

#[test]
fn a_wrong_path_is_not_a_clean_result() {
    let work = Workspace::new();
    work.run("functions check .").exits(1).says("no .lua files");
    work.run("functions check absent").exits(1).says("absent: No such file");
}

#[test]
fn wrap_reports_faults_at_the_scripts_own_lines() {
    let work = Workspace::new();
    work.write("broken.lua", "local a = 1\nreturn a +* 2\n");
    work.write("sloppy.lua", "\n\nreturn missing");
    work.run("functions wrap old broken.lua").exits(1).says("broken.lua:2: syntax error");
    work.run("functions wrap old sloppy.lua").exits(0).says("warning: sloppy.lua:3: undefined global 'missing'");
    work.run("functions wrap 'old one' sloppy.lua").exits(1).says("only letters, digits and underscores");
}

#[test]
fn syntax_that_redis_lacks_is_named_but_is_no_fault() {
    let work = Workspace::new();
    work.write("a.lua", "#!lua name=a\nlocal count = require('count')\nredis.register_function('f', count)");
    work.write("count.lua", "local n = 0\nreturn function() n += 1 return n end");
    let note = "count.lua:2: note: Redis and Valkey cannot load this library, as it uses a compound assignment";
    work.run("functions check .").exits(0).says(note);
    assert_eq!(work.run("functions check --json .").exits(0).json()["notes"][0]["line"], 2);
}

#[test]
fn whatever_a_spec_leads_to_may_use_what_specs_have() {
    let work = Workspace::new();
    work.write("spec/z_spec.lua", "require('c')");
    work.write("spec/c.lua", "return require('b')");
    work.write("spec/b.LUA", "return require('a')");
    work.write("spec/a.lua", "return function() return fcall('f'), require('c') end");
    work.run("functions check .").exits(0);
    work.write("spec/c.lua", "return 1");
    work.run("functions check .").exits(1).says("spec/a.lua:1:").says("fcall");
}
