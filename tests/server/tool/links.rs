//! Symbolic links among the Lua files.

use crate::support::{Server, Workspace};

fn library(value: u32) -> String {
    format!("#!lua name=a\nredis.register_function('f', function() return {value} end)")
}

fn link(work: &Workspace, name: &str, target: &str) {
    std::os::unix::fs::symlink(target, work.path(name)).unwrap();
}

fn project() -> Workspace {
    let work = Workspace::new();
    work.write("lua/a.lua", library(1));
    work.write("lua/a_spec.lua", "it('t', function() assert.same(1, fcall('f')) end)");
    for (name, target) in [(".#a.lua", "me@host.1234"), ("latest", "gone"), ("itself", "itself"), ("here", ".")] {
        link(&work, &format!("lua/{name}"), target);
    }
    work
}

#[test]
fn a_broken_link_matters_only_if_it_stands_for_a_lua_file() {
    let (server, work) = (Server::start(), project());
    let commands = ["check lua".into(), "test lua".into(), format!("deploy lua {}", server.url())];
    for command in &commands {
        work.run(format!("functions {command}")).exits(0);
    }
    server.client().call("FCALL f 0").is(1);

    link(&work, "lua/b.lua", "gone.lua");
    work.write("c.lua", library(1) + " require('lua.b')");
    for command in commands.iter().map(String::as_str).chain(["check lua/b.lua", "check c.lua"]) {
        work.run(format!("functions {command}")).exits(1).says("lua/b.lua is a link to gone.lua, which does not exist");
    }
}

#[test]
fn a_watch_sees_saves_beside_broken_links() {
    let work = project();
    let mut watching = work.spawn("functions test lua --watch");
    watching.says("1 passed in");
    work.write("lua/a.lua", library(22));
    watching.says("got:      22");
    link(&work, "lua/b.lua", "../b.txt");
    watching.says("lua/b.lua is a link to ../b.txt");
    work.write("lua/a.lua", library(333));
    work.write("b.txt", "return 1");
    watching.says("got:      333");
}
