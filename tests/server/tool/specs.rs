//! `moonwake functions test`

use crate::support::{Ran, Workspace};

const LIBRARY: &str = "#!lua name=shop
local money = require('money')
local calls = 0
redis.register_function('count', function() calls = calls + 1 return calls end)
redis.register_function('pick', function() return math.random(1e9) end)
redis.register_function('spin', function() while true do end end)
redis.register_function('price', function(keys)
  local text = money.format(redis.call('GET', keys[1]))
  return text
end)
";
const MODULE: &str = "local money = {}
function money.format(cents)
  if cents == '0' then
    return 'free'
  end
  return ('%.2f'):format(cents / 100)
end
function money.digest(value)
  return redis.sha1hex(cjson.encode(value)):sub(1, 4)
end
return money
";

fn project(spec: &str) -> Workspace {
    let work = Workspace::new();
    [("main.lua", LIBRARY), ("money.lua", MODULE), ("shop_spec.lua", spec)]
        .iter()
        .for_each(|(name, text)| work.write(&format!("lua/{name}"), text));
    work
}

/// Runs each line as a test.
fn each(lines: &[&str], options: &str) -> Ran {
    let spec: String = lines.iter().map(|line| format!("it('t', function() {line} end)\n")).collect();
    project(&spec).run(format!("functions test lua {options}"))
}

#[test]
fn the_examples_pass_their_specs_which_run_every_line() {
    let (work, examples) = (Workspace::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/docs/examples"));
    let ran = work.run(format!("functions test '{examples}' --coverage"));
    assert_eq!(ran.exits(0).out.matches(" 100% ").count(), 6, "{}", ran.out);
    work.run(format!("functions test '{examples}/spec/queue_spec.lua'")).exits(0).says("\n2 passed");
}

#[test]
fn a_spec_finds_its_libraries_from_any_folder() {
    let work = project("");
    for spec in ["spec/a", "spec/unit/b", "tests/unit/c"] {
        work.write(&format!("lua/{spec}_spec.lua"), "it('t', function() assert.same(1, fcall('count')) end)");
    }
    for (folder, paths, tests) in [
        ("lua/spec", "a_spec.lua", 1),
        ("lua/spec", "", 2),
        ("lua/spec/unit", "b_spec.lua ../a_spec.lua", 2),
        ("lua", "spec/unit/b_spec.lua", 1),
        ("lua", "tests/unit", 1),
        (".", "lua/spec/unit/", 1),
    ] {
        let mut command = work.command(&format!("functions test {paths} --json"));
        let ran = Ran::of(command.current_dir(work.path(folder)));
        assert_eq!(ran.exits(0).json()["totals"]["passed"], tests, "{paths} in {folder}");
    }
}

#[test]
fn each_test_starts_afresh() {
    let test = "assert.same({0, 1, 2}, {redis.call('DBSIZE'), fcall('count'), fcall('count')})
        assert.same({'1893456000', '0'}, redis.call('TIME'))
        redis.call('SADD', 's', 1, 2, 3, 4, 5, 6, 7, 8, 9)
        local picks = {fcall('pick'), math.random(1e9), redis.call('SPOP', 's')}
        first = rawget(_G, 'first') or picks
        assert.same(first, picks)
        redis.call('SELECT', 1) redis.call('SET', 'k', 1) clock.advance(5) redis.call('MULTI')";
    each(&[test; 3], "").exits(0).says("3 passed");
}

const STUB: &str = r"redis.call('FUNCTION', 'LOAD', 'REPLACE',
    '#!lua name=shop\n\n\nredis.register_function([[count]], function(keys) return keys.a.b end)')";

#[test]
fn what_a_test_does_to_libraries_and_scripts_ends_with_it() {
    let fresh = "assert.same({1, 1}, {fcall('count'), #redis.call('FUNCTION', 'LIST')})
        assert.same({0}, redis.call('SCRIPT', 'EXISTS', redis.sha1hex('return 1')))";
    let changes = [
        STUB,
        "redis.call('FUNCTION', 'DELETE', 'shop')",
        "redis.call('FUNCTION', 'FLUSH')",
        r"redis.call('FUNCTION', 'LOAD', '#!lua name=b\nredis.register_function([[g]], function() end)')",
        "redis.call('SCRIPT', 'LOAD', 'return 1')",
    ];
    each(&changes.map(|change| [change, fresh]).concat(), "").exits(0).says("10 passed");
}

#[test]
fn a_stubs_lines_are_not_taken_for_the_librarys() {
    let ran = each(&[&format!("{STUB} fcall('count')")], "");
    assert!(!ran.exits(1).says("attempt to index").out.contains("at lua/main.lua"), "{}", ran.out);
}

#[test]
fn a_module_does_the_same_in_a_spec_as_in_a_function() {
    let cases = [
        (
            "cjson.encode({id = 1, user = 'ada', amount = 5, note = 'x', ts = 3})",
            r#"{"note":"x","user":"ada","id":1,"ts":3,"amount":5}"#,
        ),
        (r#"next(cjson.decode('{"id":1,"name":"x","qty":2,"zz":4,"a":1,"bb":2}'))"#, "zz"),
        ("cjson.encode_number_precision(4) and cjson.encode(1.23456)", "1.235"),
        ("cjson.encode(1.23456)", "1.23456"),
        ("cjson.decode_array_with_array_mt(true) and cjson.encode(cjson.decode('[]'))", "[]"),
        ("cjson.encode_sparse_array(true) and cjson.encode({[1000] = 1})", r#"{"1000":1}"#),
        ("cjson.new().encode({1})", "[1]"),
        ("redis.call('HSET', 'h', 'a', 1) and redis.setresp(3) or redis.call('HGETALL', 'h').map.a", "1"),
        ("redis.call('SADD', 's', 'a') and redis.setresp(3) or next(redis.call('SMEMBERS', 's').set)", "a"),
        ("redis.call('ZADD', 'z', 1.5, 'a') and redis.setresp(3) or redis.call('ZSCORE', 'z', 'a').double", "1.5"),
        ("redis.call('GET', 'absent')", "false"),
        ("math.randomseed(1) or math.random(1000)", "42"),
        ("math.random(1000)", "397"),
        ("pcall(string.format, '%s', nil)", "false"),
        ("string.gfind('a b', '%a')() .. math.mod(5, 3)", "a2"),
        ("(function(...) return arg.n end)(1, 2)", "2"),
        ("select(2, pcall(redis.call, 'INCR'))", "ERR Wrong number of args calling Redis command from script"),
        ("redis.pcall('ABSENT').err", "ERR Unknown Redis command called from script"),
        ("redis.acl_check_cmd('GET', 'k')", "true"),
        ("loadstring('return cjson.encode({})')()", "{}"),
        ("pcall(function() return setfenv end)", "false"),
    ];
    let (work, mut module, mut spec) = (Workspace::new(), String::new(), String::new());
    for (number, (code, expected)) in (1..).zip(cases) {
        module += &format!("function() return tostring(({code})) end,\n");
        spec += &format!(
            "it([=[{code} ]=], function()
               assert.same([=[{expected}]=], fcall('run', {{}}, {{{number}}}), 'in a function')
               assert.same([=[{expected}]=], require('cases')[{number}](), 'in the spec')
             end)\n"
        );
    }
    work.write("cases.lua", format!("return {{{module}}}"));
    work.write("cases_spec.lua", spec);
    let run = "redis.register_function('run', function(_, args) return cases[tonumber(args[1])]() end)";
    work.write("main.lua", format!("#!lua name=a\nlocal cases = require('cases')\n{run}"));
    work.run("functions test").exits(0).says(format!("\n{} passed", cases.len()));
}

#[test]
fn the_clock_stands_still_until_it_is_moved() {
    let tests = [
        "redis.call('SET', 'k', 1, 'PX', 1) for _ = 1, 2000 do assert.same(1, redis.call('PTTL', 'k')) end",
        "redis.call('SET', 'k', 1, 'EX', 10) clock.advance(10001) assert.same(0, redis.call('DBSIZE'))",
        "clock.set(1500) clock.advance(0.25) assert.same({{'1', '500250'}, 1500}, {redis.call('TIME'), clock.now()})",
        "clock.set(7) assert.same('7-0', redis.call('XADD', 's', '*', 'a', 1))",
        "assert.is_false(redis.call('BLPOP', 'l', 0))",
        "assert.has_error(function() clock.advance(-1) end, 'not negative')",
    ];
    each(&tests, "").exits(0);
}

#[test]
fn assertions_hold_and_fail_as_in_busted() {
    let pairs = [
        ("assert.same({a = {1}}, {a = {1}})", "assert.same({a = {1}}, {a = {1, 2}})"),
        ("assert.are_not.same(1, '1')", "assert.are.same({}, {false})"),
        ("local t = {} t.t = t assert.same(t, t)", "assert.same(false, nil)"),
        ("assert.are.equal(1, 1)", "assert.equals({}, {})"),
        ("assert.is_true(true)", "assert.is_true(1)"),
        ("assert.is_not_nil(false)", "assert.is_nil(false)"),
        ("assert.is.truthy(0)", "assert.falsy(0)"),
        ("assert.is_string('')", "assert.is_not.number(1)"),
        ("assert.near(1, 1.05, 0.1)", "assert.near(1, 1.2, 0.1)"),
        ("assert.matches('^a%d', 'a1')", "assert.matches('^a%d', nil)"),
        ("assert.has_error(function() fcall('absent') end, 'not found')", "assert.has_error(function() end)"),
        ("assert.has_no.errors(function() end)", "assert.has_error(function() error('a') end, 'other')"),
        ("assert.error_matches(function() error('a1') end, '%d$')", "assert.has_error(1)"),
        ("assert.same(2, assert(2))", "assert(false)"),
        ("assert.same({err = 'ERR syntax error'}, redis.pcall('SET', 1, 2, 3))", "assert.smae(1, 1)"),
        ("assert.same({ok = 'OK'}, redis.call('SET', 'k', 1e15))", "redis.call('SET', 'k', {})"),
        ("assert.same({cjson.null, '\\0\\255'}, cjson.decode('[null, \"\\\\u0000\\255\"]'))", "cjson.decode('{')"),
        ("assert.same('f629', require('money').digest({1}))", "assert.same(undefined, nil)"),
    ];
    let (holding, failing): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    each(&holding, "").exits(0);
    assert_eq!(each(&failing, "--json").exits(1).json()["totals"]["failed"], failing.len());
}

#[test]
fn a_failure_gives_its_line_its_values_and_the_functions_traceback() {
    let work = project(
        "describe('price', function()
           before_each(function() redis.call('SET', 'tea', 250) end)
           it('has two decimals', function()
             assert.same({'2.5'}, {fcall('price', {'tea'})})
           end)
           it('of nothing <crashes>', function()
             fcall('price', {'air'})
           end)
           it('is known', function() assert.same('2.50', fcall('price', {'tea'})) end)
           pending('is rounded')
         end)",
    );
    let ran = work.run("functions test lua --junit out/report.xml");
    ran.exits(1).says("lua/shop_spec.lua:4: price has two decimals\n    the tables differ at [1]\n    expected: {'2.5'}\n    got:      {'2.50'}\n");
    ran.says("    at lua/money.lua:6: return ('%.2f'):format(cents / 100)\n    at lua/main.lua:8: local text");
    ran.says("lua/shop_spec.lua:7: price of nothing").says("\n2 failed, 1 passed, 1 pending in ");
    let report = work.read("out/report.xml");
    for part in [
        r#"tests="4" failures="2" errors="0" skipped="1""#,
        "nothing &lt;crashes&gt;",
        r#"message="lua/shop_spec.lua:4"#,
    ] {
        assert!(report.contains(part), "{part} is not in {report}");
    }
    work.run("functions test lua --filter 'price IS known'").exits(0).says("\n1 passed");
    work.run("functions test lua --filter absent").exits(1).says("no test has 'absent'");
}

#[test]
fn a_spec_or_a_library_that_cannot_load_fails() {
    project("\ndescribe('x', function(")
        .run("functions test lua")
        .exits(1)
        .says("lua/shop_spec.lua:2: (loading the spec)");
    project("\n\nrequire('tax')")
        .run("functions test lua")
        .exits(1)
        .says("lua/shop_spec.lua:3:")
        .says("there is no lua/tax.lua");
    project("").run("functions test lua").exits(1).says("the specs have no tests");
    let work = project("it('t', function() end)");
    work.write("lua/money.lua", "return {");
    work.run("functions test lua").exits(1).says("lua/money.lua:1: syntax error");
}

#[test]
fn a_test_that_never_ends_is_ended() {
    let tests = [
        "pcall(fcall, 'spin')",
        "pcall(string.rep, 'xxxx', 2 ^ 30)",
        "while true do pcall(function() while true do end end) end",
    ];
    let ran = each(&tests, "--timeout 1");
    ran.exits(1).says("at lua/main.lua:6").says("not enough memory").says("\n3 failed");
    assert_eq!(ran.out.matches("took more than 1s").count(), 2);
}

#[test]
fn coverage_counts_the_lines_run_in_the_engine_and_in_specs() {
    let work = project(
        "it('t', function()
           redis.call('SET', 'tea', 250)
           for _ = 1, 500 do fcall('price', {'tea'}) end
           require('money').digest(1)
         end)",
    );
    work.run("functions test lua --coverage lcov.info").exits(0).says("lua/money.lua  not run: 4\n");
    let lcov = work.read("lcov.info");
    let module = lcov.split_once("SF:lua/money.lua\n").unwrap().1;
    assert!(module.contains("DA:3,500\nDA:4,0\nDA:6,500\n") && module.contains("LF:8\nLH:7\n"), "{lcov}");
}

#[test]
fn watching_runs_the_specs_again_on_each_save() {
    let work = project("it('t', function() assert.same('free', require('money').format('0')) end)");
    let mut watching = work.spawn("functions test lua --watch");
    watching.says("1 passed in");
    work.write("lua/money.lua", "return {");
    watching.says("syntax error");
    work.write("lua/money.lua", MODULE.replace("free", "gratis"));
    watching.says("got:      'gratis'");
}
