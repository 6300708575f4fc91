//! `moonwake up`

use std::net::TcpStream;

use rustix::process::Signal;

use crate::support::{Client, Port, Ran, Running, Server, Workspace, wait_until};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/examples");

fn start(work: &Workspace, options: &str) -> Running {
    let mut up = work.spawn(format!("up {options}"));
    up.says("Ready");
    up
}

fn is_closed(port: &Port) -> bool {
    TcpStream::connect(("127.0.0.1", port.number)).is_err()
}

#[test]
fn up_serves_the_examples_and_keeps_its_folder_across_runs() {
    let (work, ports) = (Workspace::new(), Port::reserve_run(3));
    let options = format!("--port {} --replicas 2 --dir data", ports[0].number);
    let call = |port: &Port, line| work.run(format!("call --url redis://127.0.0.1:{} {line}", port.number));

    let mut up = start(&work, &format!("{options} --load '{EXAMPLES}'"));
    for allowed in ["1\n", "1\n", "0\n"] {
        assert_eq!(call(&ports[0], "rl_allow user:1 , 2 600").exits(0).out, allowed);
    }
    for replica in &ports[1..] {
        Client::connect(replica.number).wait_for_reply("FCALL_RO rl_peek 1 user:1", "3");
    }
    call(&ports[1], "inventory.deduct tea , 1").exits(1).says("is a replica");
    assert_eq!(up.stop(Signal::INT), Some(0));
    assert!(ports.iter().all(is_closed));

    let mut up = start(&work, &options);
    assert_eq!(call(&ports[1], "rl_peek user:1").exits(0).out, "3\n");
    assert_eq!(up.stop(Signal::TERM), Some(0));
    assert!(ports.iter().all(is_closed));
}

#[test]
fn no_server_outlives_a_killed_up() {
    let (work, ports) = (Workspace::new(), Port::reserve_run(2));
    start(&work, &format!("--port {} --dir data", ports[0].number)).stop(Signal::KILL);
    wait_until("the servers are gone", || ports.iter().all(is_closed));
}

#[test]
fn a_taken_port_is_one_line_and_its_owner_is_left_alone() {
    let (work, owner) = (Workspace::new(), Server::start());
    let ran = work.run(format!("up --port {} --load '{EXAMPLES}'", owner.port()));
    ran.exits(1).says("the primary did not start").says("--port");
    assert_eq!(ran.err.lines().count(), 1);
    owner.client().call("FUNCTION LIST").is("[]");
}

#[test]
fn a_saved_library_or_module_is_reloaded_unless_it_has_faults() {
    let (work, ports) = (Workspace::new(), Port::reserve_run(2));
    let library = "#!lua name=app\nlocal version = require('version')\n\
        redis.register_function('version', function() redis.log(redis.LOG_NOTICE, 'asked for', version) return version end)";
    work.write("app.lua", library);
    let mut up = start(&work, &format!("--port {} --watch app.lua", ports[0].number));
    let mut client = Client::connect(ports[0].number);
    client.call("FCALL version 0").fails_with("ERR Function not found");

    work.write("version.lua", "return 1");
    up.says("add    app: adds version");
    client.call("FCALL version 0").is(1);
    up.says("primary asked for 1");

    work.write("app.lua", library.replace("redis.log", "redis.lg"));
    up.says("Not reloaded");
    client.call("FCALL version 0").is(1);
    work.write("version.lua", "return 22");
    work.write("app.lua", library);
    client.wait_for_reply("FCALL version 0", "22");
}

#[test]
fn settings_reach_every_server() {
    let (work, ports) = (Workspace::new(), Port::reserve_run(2));
    work.write("my.conf", "port 1\nloglevel warning\nrequirepass secret\n");
    let _up = start(&work, &format!("--port {} --load '{EXAMPLES}' -- my.conf --maxmemory 100mb", ports[0].number));
    for port in &ports {
        let mut client = Client::connect(port.number);
        client.call("AUTH secret").is("OK");
        assert_eq!(client.info_int("maxmemory"), 100 << 20);
    }
    work.run("up -- --maxmemory lots").exits(1).says("maxmemory");
    work.run("up -- --port 1").exits(1).says("up chooses --port");
}

#[test]
fn failover_without_etcd_says_what_to_install() {
    let (work, ports) = (Workspace::new(), Port::reserve_run(4));
    for option in ["--failover", "--shards 2"] {
        Ran::of(work.command(&format!("up {option} --port {}", ports[0].number)).env("PATH", ""))
            .exits(1)
            .says("no etcd on the PATH");
    }
}
