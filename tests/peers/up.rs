//! `moonwake up --failover` and `--shards`, which need etcd.

use std::net::TcpStream;

use rustix::process::Signal;

use crate::support::{Client, Port, Program, Running, Workspace, wait_until};

fn library(version: u32) -> String {
    format!(
        "#!lua name=app\nredis.register_function('bump', function(keys) return redis.call('INCRBY', keys[1], {version}) end)"
    )
}

/// With the port of its etcd.
fn start(work: &Workspace, options: &str) -> (Running, u16) {
    let etcd = Program::peer_binary("ETCD", "etcd");
    let mut up = Running::of(work.command(&format!("up {options}")).env("PATH", etcd.parent().unwrap()));
    up.says("Ready");
    let output = up.output();
    let port = output.split_once("etcd://127.0.0.1:").and_then(|(_, rest)| rest.split('/').next()?.parse().ok());
    (up, port.unwrap())
}

fn all_closed(ports: &[Port], etcd_port: u16) -> bool {
    ports.iter().map(|port| port.number).chain([etcd_port]).all(|port| TcpStream::connect(("127.0.0.1", port)).is_err())
}

#[test]
fn three_nodes_fail_over_reload_and_keep_their_data() {
    let (work, ports) = (Workspace::new(), Port::reserve_run(3));
    let options = format!("--failover --port {} --dir data", ports[0].number);
    let status =
        || work.run(format!("status redis://127.0.0.1:{} --json", ports[1].number)).json()["shards"][0].clone();
    let primary = || Client::connect(status()["primary"].as_str().unwrap().split_once(':').unwrap().1.parse().unwrap());
    work.write("app.lua", library(1));
    let (mut up, etcd_port) = start(&work, &format!("{options} --watch app.lua"));
    Client::connect(ports[0].number).call("FCALL bump 1 n").is(1);
    let (url, epoch) = (format!("redis://127.0.0.1:{}", ports[0].number), status()["epoch"].as_u64().unwrap());
    work.run(format!("status {url}"))
        .exits(0)
        .says(format!("Shard main, epoch {epoch}, in sync: 127.0.0.1:{}, ", ports[0].number));

    work.run(format!("failover {url} --to 127.0.0.1:{}", ports[1].number)).exits(0);
    wait_until("status has the next epoch", || status()["epoch"] == epoch + 1 && status()["primary"].is_string());
    work.write("app.lua", library(10));
    up.says("Reloaded");
    primary().call("FCALL bump 1 n").is(11);
    assert_eq!(up.stop(Signal::INT), Some(0));
    assert!(all_closed(&ports, etcd_port));

    work.run(format!("up {options} --replicas 1")).exits(1).says("node-3 holds a server");
    let (mut up, etcd_port) = start(&work, &options);
    primary().call("FCALL bump 1 n").is(21);
    up.stop(Signal::KILL);
    wait_until("nothing is left running", || all_closed(&ports, etcd_port));
}

#[test]
fn shards_share_the_slots_and_the_libraries() {
    let (work, ports) = (Workspace::new(), Port::reserve_run(3));
    work.write("app.lua", library(1));
    let (mut up, etcd_port) =
        start(&work, &format!("--shards 3 --replicas 0 --port {} --watch app.lua", ports[0].number));
    // Each key is in another third of the slots, and each shard must serve one of them.
    let bump_on_each_shard = |expected: &str| {
        for port in &ports {
            let replies =
                Client::connect(port.number).pipeline(["a", "b", "c"].map(|key| format!("FCALL bump 1 {key}")));
            let served: Vec<_> = replies.iter().filter(|reply| !reply.is_error()).map(|reply| reply.text()).collect();
            assert_eq!(served, [expected], "{replies:?}");
        }
    };
    bump_on_each_shard("1");
    work.write("app.lua", library(10));
    up.says("Reloaded");
    bump_on_each_shard("11");
    assert_eq!(up.stop(Signal::TERM), Some(0));
    assert!(all_closed(&ports, etcd_port));
}
