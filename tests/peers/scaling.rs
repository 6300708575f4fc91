//! What `docs/scaling.md` recommends: cluster clients, other hosts, and a sharding proxy.

use std::net::TcpStream;
use std::process::{Child, Command};

use crate::support::{Client, Pair, Port, Program, Server, run_app, wait_caught_up, wait_for, wait_until};

const GREET: &str = "#!lua name=greet
redis.register_function{function_name = 'greet', flags = {'no-writes'},
  callback = function(keys) return redis.call('GET', keys[1]) end}";

#[test]
fn cluster_clients_send_reads_to_the_replicas() {
    let Pair { primary, replica } = Pair::with("--cluster-enabled yes");
    let replicas = [replica, Server::builder().args("--cluster-enabled yes").replica_of(&primary).start()];
    let mut client = primary.client();
    client.load(GREET);
    client.call("SET greeting hello").is("OK");
    wait_until("all are listed", || replicas[0].client().call("CLUSTER NODES").text().lines().count() == 3);
    for app in ["cluster_reads.py", "cluster_reads.js"] {
        for replica in &replicas {
            wait_caught_up(&mut client, &mut replica.client());
            replica.client().call("CONFIG RESETSTAT").is("OK");
        }
        run_app(app, [replicas[0].port()]);
        for replica in &replicas {
            for command in ["cmdstat_get", "cmdstat_fcall_ro"] {
                let stats = replica.client().try_info(command).unwrap_or_default();
                assert!(stats.starts_with("calls=") && !stats.starts_with("calls=0"), "{app} {command}: {stats}");
            }
        }
    }
    client.call("MGET python").is("['1']");
}

#[test]
fn replicas_on_other_hosts_serve_through_a_partition_and_then_catch_up() {
    let programs = [Program::Moonwake.path(), Program::peer_binary("REDIS", "redis-cli")];
    let output = Command::new("tests/peers/namespaces").args(programs).output().unwrap();
    let (printed, logs) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(printed.ends_with("during the partition: 1\nafter it: sync_full:1 sync_partial_ok:1\n"), "{printed}{logs}");
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn scripts_with_hash_tags_run_on_two_pairs_behind_nutcracker() {
    let (pairs, [listen, stats]) = ([Pair::start(), Pair::start()], [Port::reserve(), Port::reserve()]);
    let mut config = include_str!("../../docs/service/nutcracker.yml").to_owned();
    for (from, to) in [("22121", listen.number), ("7001", pairs[0].primary.port()), ("7002", pairs[1].primary.port())] {
        config = config.replace(&format!(":{from}"), &format!(":{to}"));
    }
    let path = pairs[0].primary.dir().join("nutcracker.yml");
    std::fs::write(&path, config).unwrap();
    let mut command = Command::new("/usr/sbin/nutcracker");
    command.args(["-a", "127.0.0.1", "-s", &stats.number.to_string(), "-o", "/dev/null", "-c"]).arg(path);
    let _proxy = KilledOnDrop(command.spawn().expect("install Debian's nutcracker"));
    let mut client = Client::over(wait_for("it listens", || TcpStream::connect(("127.0.0.1", listen.number)).ok()));

    let transfer = "redis.call('DECRBY', KEYS[1], 5) return redis.call('INCRBY', KEYS[2], 5)";
    for user in (0..40).map(|n| format!("{{{n}-user}}")) {
        client.eval(transfer, &format!("2 {user}:checking {user}:savings")).is("5");
        client.call(format!("MGET {user}:checking {user}:savings")).is("['-5', '5']");
    }
    let sizes = pairs.each_ref().map(|pair| pair.primary.client().call("DBSIZE").int());
    assert!(sizes.iter().all(|size| *size > 0) && sizes[0] + sizes[1] == 80, "{sizes:?}");
    pairs.iter().for_each(Pair::assert_same_data);
}
