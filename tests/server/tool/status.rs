//! `moonwake status`

use crate::support::{Pair, Server, Workspace, wait_until};

#[test]
fn status_ranks_functions_across_servers() {
    let pair = Pair::with_library(include_str!("../../../docs/examples/ratelimit.lua"));
    let (mut primary, mut replica) = pair.clients();
    primary.call("FCALL rl_allow 1 k 2 60").is(1);
    primary.call("FCALL rl_allow 1 k").fails_with("ERR usage");
    primary.call("FCALL rl_peek 1 k").is("'1'");
    replica.call("FCALL_RO rl_peek 1 k").succeeds();

    let work = Workspace::new();
    let report = work.run(format!("status --json {}", pair.replica.url())).exits(0).json();
    let functions = report["functions"].as_array().unwrap();
    let mut figures: Vec<_> =
        functions.iter().map(|f| format!("{} {} {}", f["name"], f["calls"], f["errors"])).collect();
    figures.sort();
    assert_eq!(figures, [r#""rl_allow" 2 1"#, r#""rl_peek" 2 0"#]);
    work.run(format!("status {}", pair.primary.url())).says("BUSIEST FUNCTIONS").says("rl_peek");
}

#[test]
fn status_names_what_a_server_is_stuck_in() {
    let (pair, work) = (Pair::with("--busy-reply-threshold 20"), Workspace::new());
    pair.primary.client().load(
        "#!lua name=a\nredis.register_function{function_name = 'spin', flags = {'no-writes'}, \
         callback = function() while true do end end}",
    );
    pair.wait_caught_up();
    for (server, role) in [(&pair.primary, "primary"), (&pair.replica, "replica")] {
        for (request, kill, problem) in [
            ("FCALL_RO spin 0", "FUNCTION KILL", "is stuck in the function spin, for"),
            ("EVAL_RO 'while true do end' 0", "SCRIPT KILL", "is stuck in a script"),
        ] {
            let (mut caller, mut other) = (server.client(), server.client());
            caller.send(request);
            wait_until("the server is busy", || other.call("PING").is_error());
            let address = format!("127.0.0.1:{}", server.port());
            for start in [&pair.primary, &pair.replica] {
                work.run(format!("status {}", start.url())).exits(1).says(format!("{address} {problem}")).says(kill);
            }
            assert_eq!(work.run(format!("status --json {}", server.url())).json()["servers"][0]["role"], role);
            other.call(kill).is("OK");
            caller.read().fails_with("ERR Script killed");
        }
    }
}

#[test]
fn status_fails_while_the_primary_is_dead() {
    let (mut pair, work) = (Pair::start(), Workspace::new());
    let status = format!("status --json {}", pair.replica.url());
    assert_eq!(work.run(&status).exits(0).json()["problems"], serde_json::json!([]));
    pair.primary.kill();
    pair.replica.client().wait_for_info("master_link_status", "down");
    work.run(&status).exits(1).says("nothing is listening").says("has no working link to its primary");
    pair.primary.start_again();
    wait_until("status succeeds", || work.run(&status).code == Some(0));
}

#[test]
fn status_fails_while_writes_are_refused() {
    let work = Workspace::new();
    for (args, problem) in [
        ("--maxmemory 1", "is over maxmemory"),
        ("--maxmemory 1 --maxmemory-policy volatile-lru", "is over maxmemory"),
        ("--min-replicas-to-write 1", "min-replicas-to-write"),
    ] {
        let server = Server::with(args);
        work.run(format!("status {}", server.url())).exits(1).says(problem);
    }
    let cache = Server::with("--maxmemory 1 --maxmemory-policy allkeys-lru");
    work.run(format!("status {}", cache.url())).exits(0);
}
