//! Real clients find the primary through a failover, and their keys while slots move.

use std::net::{TcpListener, TcpStream};

use tempfile::TempDir;

use crate::support::{Client, EtcdCluster, Server, Shard, Workspace, run_app, wait_for, wait_until};

const LIBRARY: &str = "#!lua name=counting
redis.register_function('bump', function(keys)
  local count = redis.call('INCR', keys[1])
  assert(redis.call('INCR', keys[2]) == count, 'the keys have come apart')
  return count
end)";

const CLIENTS: [&str; 6] = ["redis-py-2", "redis-py-3", "ioredis-2", "ioredis-3", "node-redis-2", "node-redis-3"];

fn guarded_shard(etcd: &EtcdCluster, args: &str, count: usize) -> Shard {
    let config = "requirepass secret\nmasterauth secret\nuser app on >app-secret ~* &* +@all -@admin +role\n";
    Shard::with_login(etcd, Server::builder().config(config).args(args), count, Some("AUTH secret"))
}

fn run_tool(line: &str, node: &Server, rest: &str) {
    Workspace::new().run(format!("{line} redis://:secret@127.0.0.1:{} {rest}", node.port())).exits(0);
}

/// Where the programs count their rounds. They stop when this is dropped.
struct Counting<'a> {
    folder: &'a TempDir,
    clients: Vec<&'static str>,
}

impl Counting<'_> {
    /// Runs `counting.py` and `counting.js` for as long as `events` does.
    fn during(mode: &str, ports: &[u16], events: impl FnOnce(&Counting)) {
        let folder = tempfile::tempdir().unwrap();
        let args =
            [mode.into(), folder.path().display().to_string()].into_iter().chain(ports.iter().map(u16::to_string));
        std::thread::scope(|scope| {
            for app in ["counting.py", "counting.js"] {
                let args = args.clone();
                scope.spawn(move || run_app(app, args));
            }
            let clients = CLIENTS.into_iter().chain((mode == "growing").then_some("bullmq")).collect();
            let counting = Counting { folder: &folder, clients };
            counting.goes_on("at the start");
            events(&counting);
        });
    }

    fn goes_on(&self, when: &str) {
        let rounds = |client| self.folder.path().join(client).metadata().map_or(0, |file| file.len());
        for (client, before) in self.clients.iter().map(|client| (client, rounds(client))).collect::<Vec<_>>() {
            wait_until(&format!("{client} counts {when}"), || rounds(client) >= before + 2);
        }
    }
}

impl Drop for Counting<'_> {
    fn drop(&mut self) {
        std::fs::write(self.folder.path().join("stop"), "").unwrap();
    }
}

fn clients_follow_failovers(mode: &str, args: &str) {
    let etcd = EtcdCluster::start(1);
    let mut shard = guarded_shard(&etcd, args, 3);
    shard.client(shard.primary()).load(LIBRARY);
    let others = |old| (0..3).filter(move |node| *node != old);
    Counting::during(mode, &shard.nodes.iter().map(Server::port).collect::<Vec<_>>(), |counting| {
        run_tool("failover", &shard.nodes[shard.primary()], "");
        counting.goes_on("after a hand-over");

        shard.wait_until_whole();
        let frozen = shard.primary();
        shard.nodes[frozen].pause();
        shard.primary_among(others(frozen));
        shard.nodes[frozen].resume();
        counting.goes_on("after a deposed primary has thawed");

        shard.wait_until_whole();
        let killed = shard.primary();
        shard.nodes[killed].kill();
        counting.goes_on("after a crash");
    });
}

#[test]
fn sentinel_clients_follow_failovers() {
    clients_follow_failovers("sentinel", "");
}

#[test]
fn cluster_clients_follow_failovers() {
    clients_follow_failovers("cluster", "--cluster-enabled yes");
}

#[test]
fn clients_see_no_error_while_a_cluster_grows_and_shrinks() {
    let etcd = EtcdCluster::start(1);
    let start = |name| guarded_shard(&etcd, &format!("--cluster-enabled yes --shard {name}"), 1);
    let first = start("a");
    first.client(0).load(LIBRARY);
    let mut added = Vec::new();
    Counting::during("growing", &[first.nodes[0].port()], |counting| {
        for name in ["b", "c"] {
            let shard = added.push_mut(start(name));
            run_tool("cluster rebalance", &shard.nodes[0], "");
            counting.goes_on(&format!("with shard {name}"));
            assert!(shard.client(0).call("DBSIZE").int() > 0);
        }
        run_tool("cluster remove-shard", &first.nodes[0], "a");
        counting.goes_on("without the first shard");
        first.client(0).wait_for_reply("DBSIZE", "0");
    });
}

#[test]
fn a_replica_that_is_not_to_be_announced_is_not_listed() {
    let etcd = EtcdCluster::start(1);
    let shard = Shard::of(&etcd, Server::builder().args("--replica-announced no"), 2);
    let mut client = shard.client(shard.primary());
    wait_until("the replica is known", || client.call("SENTINEL SENTINELS main").items().len() == 1);
    client.call("SENTINEL REPLICAS main").is("[]");
    client.call("CONFIG SET replica-announced yes").contains("read only at the start");
}

#[test]
fn every_node_answers_as_a_sentinel() {
    let etcd = EtcdCluster::start(1);
    let shard = Shard::of(&etcd, Server::builder().args("--shard shop"), 2);
    let (old, new) = (shard.primary(), 1 - shard.primary());
    let [old_port, new_port] = [old, new].map(|node| shard.nodes[node].port());
    for (mut client, other_port) in [(shard.nodes[old].client(), new_port), (shard.nodes[new].client3(), old_port)] {
        wait_until("the replica is listed as up", || client.call("SENTINEL REPLICAS shop").text().contains(" ok"));
        client.call("SENTINEL GET-MASTER-ADDR-BY-NAME shop").is(format!("[127.0.0.1, '{old_port}']"));
        client.call("SENTINEL GET-MASTER-ADDR-BY-NAME other").is("nil");
        client.call("SENTINEL MASTER other").fails_with("ERR No such master with that name");
        client.call("SENTINEL CKQUORUM shop").contains("OK 2 usable Sentinels");
        for (request, path, expected) in [
            ("MASTERS", "0.name", "shop".to_owned()),
            ("MASTER shop", "flags", "master".into()),
            ("MASTER shop", "num-other-sentinels", "'1'".into()),
            ("SLAVES shop", "0.name", format!("127.0.0.1:{new_port}")),
            ("REPLICAS shop", "0.flags", "slave".into()),
            ("SENTINELS shop", "0.port", format!("'{other_port}'")),
        ] {
            client.call(format!("SENTINEL {request}")).at(path).is(expected);
        }
    }
    let mut subscriber = shard.client(new);
    subscriber.call("SUBSCRIBE +switch-master").succeeds();
    shard.client(old).call("SENTINEL FAILOVER other").fails_with("ERR No such master");
    shard.client(old).call("SENTINEL FAILOVER shop").is("OK");
    subscriber.read().is(format!("[message, +switch-master, shop 127.0.0.1 {old_port} 127.0.0.1 {new_port}]"));
    Server::start().client().call("SENTINEL MASTERS").fails_with("ERR unknown command 'SENTINEL'");
}

#[test]
fn a_node_that_is_out_of_touch_names_no_primary() {
    let mut etcd = EtcdCluster::start(1);
    let mut shard = Shard::of(&etcd, Server::builder(), 2);
    let primary = shard.primary();
    etcd.stop();
    shard.nodes[1 - primary].kill();
    let ask = |request| shard.nodes[primary].client().try_call(request).map_or(String::new(), |reply| reply.text());
    wait_until("it doubts itself", || ask("SENTINEL GET-MASTER-ADDR-BY-NAME main").contains("MASTERDOWN"));
    assert!(ask("SENTINEL MASTERS").contains("s_down"));
    let status = Workspace::new().run(format!("status {}", shard.nodes[primary].url()));
    status.exits(1).says("shard main has no primary: ").says("cannot reach etcd");
}

#[test]
fn a_node_that_is_starting_does_not_pass_for_the_primary() {
    // An etcd that never answers holds the node in its start.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let args = format!("--coordinator etcd://{}/test --failover-timeout 600000", silent.local_addr().unwrap());
    let mut node = Server::builder().args(&args).prepare();
    node.spawn();
    let mut client = Client::over(wait_for("it listens", || TcpStream::connect(("127.0.0.1", node.port())).ok()));
    client.call("ROLE").at("0").is("slave");
    client.call("HELLO 3").at("role").is("replica");
    assert_eq!([client.info("role"), client.info("loading")], ["slave", "1"]);
    assert!(client.call("SET key value").is_error());
}
