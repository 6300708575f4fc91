//! The tool and the example libraries, against Redis.

#[path = "../server/tool/examples.rs"]
mod examples;
#[path = "../server/tool/modules.rs"]
mod modules;
#[path = "../server/tool/release.rs"]
mod release;

use crate::support::{Program, Workspace};

const PROGRAM: Program = Program::Redis;

#[test]
fn what_only_moonwake_accepts_is_named_before_anything_changes() {
    let (server, work) = (Program::Valkey.start(), Workspace::new());
    let deploy = || work.run(format!("functions deploy a.lua {}", server.url()));
    work.write("a.lua", "#!lua name=a description=x\nredis.register_function('f', function() return 1 end)");
    deploy().exits(1).says("library a has description= in its first line, which only moonwake accepts");
    work.write("a.lua", "#!lua name=a\nredis.register_function('f', function() return 1 end)");
    deploy().exits(0);
    server.client().call("FCALL f 0").is(1);
}

#[test]
fn a_command_that_only_the_server_in_question_has_is_no_fault() {
    let (server, work) = (Program::Valkey.start(), Workspace::new());
    for (command, code) in [("PFSELFTESTS", 1), ("CLUSTERSCAN", 0)] {
        work.write(
            "a.lua",
            format!("#!lua name=a\nredis.register_function('f', function() redis.call('{command}') end)"),
        );
        work.run("functions check a.lua").exits(1);
        work.run(format!("functions deploy a.lua {}", server.url())).exits(code);
    }
}
