//! `require`, and the bundles that come of it.

use super::PROGRAM;
use crate::support::Workspace;

const SHOP: &str = "#!lua name=shop
local money, again = require('money'), require 'money'
redis.register_function('price', function(_, args)
  return {money.format(args[1]), money == again and 'once', require('lib.name')}
end)
";
const MONEY: &str = "local digits = require('lib.digits')
local money = {}
function money.format(cents)
  return math.floor(cents / 100) .. '.' .. digits(cents % 100) .. [[
 each]]
end
return money
";
const FILES: [(&str, &str); 4] = [
    ("shop.lua", SHOP),
    ("money.lua", MONEY),
    ("lib/digits.lua", "return function(n) return string.format('%02d', n) end -- no line break follows"),
    ("lib/name.lua", "return ...\n"),
];

fn project() -> Workspace {
    let work = Workspace::new();
    FILES.iter().for_each(|(name, text)| work.write(&format!("lua/{name}"), text));
    work.write("lua/shop_spec.lua", "describe('shop', function() end)");
    work
}

#[test]
fn modules_go_through_deploy_diff_and_export() {
    let (server, work) = (PROGRAM.start(), project());
    let url = server.url();
    work.run(format!("functions deploy lua {url}")).exits(0);
    server.client().call("FCALL price 0 1205").is("[12.05 each, once, lib.name]");

    for (name, text) in FILES {
        work.write(
            &format!("windows/{}", name.replace(".lua", ".LUA")),
            format!("\u{feff}{text}\n").replace('\n', "\r\n"),
        );
    }
    work.run(format!("functions export {url} out")).exits(0).says("Exported 1 library");
    assert_eq!([work.read("out/shop.lua"), work.read("out/money.lua")], [SHOP, MONEY]);
    work.run(format!("functions diff {url} lua out windows")).exits(0);

    work.write("lua/money.lua", MONEY.replace("'.'", "','"));
    let drift = work.run(format!("functions diff {url} lua"));
    drift.exits(1).says("+++ money.lua of shop in lua\n@@ -1,7 +1,7 @@");
    assert!(!drift.out.contains("chunks"), "{drift:?}");

    let deployed = work.run(format!("functions deploy lua {url}"));
    work.run(deployed.exits(0).out.lines().find_map(|line| line.strip_prefix("  moonwake ")).unwrap()).exits(0);
    work.run(format!("functions diff {url} out")).exits(0);
}

#[test]
fn libraries_with_different_versions_of_a_module_are_exported_apart() {
    let (server, work) = (PROGRAM.start(), Workspace::new());
    for (name, module) in [("a", "shared"), ("b", "shared"), ("c", "c")] {
        let code = format!("#!lua name={name}\nredis.register_function('{name}', require('{module}'))");
        work.write(&format!("in/{name}/main.lua"), code);
        work.write(&format!("in/{name}/{module}.lua"), format!("return function() return '{name}' end"));
    }
    work.run(format!("functions deploy in {}", server.url())).exits(0);
    work.run(format!("functions export {} out", server.url())).exits(0).says("out/b.library/shared.lua");
    work.run("functions diff in out").exits(0);
}

#[test]
fn faults_are_reported_in_the_module_that_has_them() {
    for (file, text, problem) in [
        (
            "lib/digits.lua",
            "\nreturn require('money')",
            "lib/digits.lua:2: a cycle of requires: money -> lib.digits -> money",
        ),
        ("money.lua", "\n\nrequire('tax')", "money.lua:3: module 'tax' not found: there is no lua/tax.lua"),
        ("money.lua", "require('../tax')", "money.lua:1: '../tax' is not a module's name"),
        ("money.lua", "require('shop')", "money.lua:1: lua/shop.lua is a library, not a module"),
        ("money.lua", "require('lib.' .. 'name')", "money.lua:1: require takes a name in quotes"),
        ("money.lua", "end, function()", "money.lua:1: syntax error"),
        ("lib/name.lua", "\nreturn string.rep", "lib/name.lua:2: 'string' is not there while a library loads"),
        ("lib/digits.lua", "return function(args)\n return arg[1] end", "lib/digits.lua:2: undefined global 'arg'"),
        ("spare.lua", "return function() return math.flor end", "spare.lua:1: math.flor does not exist"),
        ("shop_spec.lua", "describe(", "shop_spec.lua:1: syntax error"),
        ("lost.lua", "redis.register_function('f', function() end)", "lost.lua:1: Missing library metadata"),
    ] {
        let work = project();
        work.write("lua/shop.lua", format!("{SHOP}require('lib.name')"));
        work.write("lua/till.lua", "#!lua name=till\nrequire('money')\nredis.register_function('f2', function() end)");
        work.write(&format!("lua/{file}"), text);
        let ran = work.run("functions check lua");
        assert_eq!(ran.exits(1).says(format!("lua/{problem}")).out.matches(problem).count(), 1, "{ran:?}");
    }
}

#[test]
fn a_write_in_a_module_is_found_from_a_no_writes_function() {
    let work = Workspace::new();
    work.write("counter.lua", "local M = {}\nfunction M.bump(key)\n  return redis.call('INCR', key)\nend\nreturn M");
    work.write(
        "a.lua",
        "#!lua name=a\nlocal counter = require('counter')\nredis.register_function{function_name = 'r', \
         flags = {'no-writes'}, callback = function(keys) return counter.bump(keys[1]) end}",
    );
    work.run("functions check a.lua").exits(1).says("counter.lua:3: INCR is a write command");
}

#[test]
fn a_library_may_have_a_require_of_its_own_and_modules_alone_are_no_release() {
    let (server, work) = (PROGRAM.start(), project());
    let code = "#!lua name=a\nlocal function require(x) return x end\nredis.register_function('f', function() return require('it') end)";
    work.write("a_spec.lua", code);
    work.run(format!("functions deploy a_spec.lua {}", server.url())).exits(0);
    work.run(format!("functions deploy lua/lib {} --allow-removal", server.url())).exits(1).says("there is no library");
    server.client().call("FCALL f 0").is("it");
}
