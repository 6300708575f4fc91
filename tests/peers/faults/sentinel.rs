//! Redis with Sentinel, under the partition and the workload that moonwake is tested with.

use super::history::Verdict;
use super::nemesis::{Direction, partition};
use super::network::{Host, Trial};
use super::node::{Node, connect};
use super::workload::{LIBRARY, Routing, Workload, keys};
use super::{OBJECTS, PRIMARY_CUT_OFF};
use crate::support::{Program, wait_until};

pub fn cut_off_the_primary(trial: &Trial) -> Verdict {
    let start = |number, config: &str, args| {
        let mut node =
            Node::new(Host::plug_in(number), Program::Redis.builder().config(config).args(args), &trial.folder);
        node.revive();
        wait_until("Redis answers", || node.ask("PING").is_some());
        node
    };
    let durable = "--appendonly yes --repl-diskless-sync-delay 0";
    let primary = start(1, "", durable);
    let address = format!("{} {}", primary.host.ip(), primary.server.port());
    let replicas = [2, 3].map(|number| start(number, &format!("replicaof {address}"), durable));
    let says = |node: &Node, request, part| node.ask(request).is_some_and(|reply| reply.text().contains(part));
    connect(primary.address()).unwrap().load(LIBRARY);
    wait_until("the replicas follow", || replicas.iter().all(|replica| says(replica, "FUNCTION LIST", "shop")));
    let config = format!("sentinel monitor main {address} 2\nsentinel down-after-milliseconds main 2000\n");
    let sentinels = [101, 102, 103].map(|number| start(number, &config, "--sentinel"));
    let knows_all = |sentinel| says(sentinel, "SENTINEL MASTER main", "num-slaves, 2, num-other-sentinels, 2");
    wait_until("the Sentinels know everyone", || sentinels.iter().all(knows_all));

    let addresses = [&primary, &replicas[0], &replicas[1]].map(Node::address);
    let workload = Workload::start(&addresses, OBJECTS, Routing::Role, trial.seed);
    workload.wait_for_writes(20);
    let others: Vec<_> = replicas.iter().chain(&sentinels).map(|node| node.host).collect();
    partition(primary.host, &others, Direction::Both);
    std::thread::sleep(PRIMARY_CUT_OFF);
    let promoted = replicas.iter().find(|replica| says(replica, "ROLE", "[master")).expect("no replica was promoted");
    others.iter().chain([&primary.host]).for_each(|host| host.listen_to_all());
    wait_until("the old primary follows", || says(&primary, "ROLE", "connected"));
    workload.finish(&trial.folder, |object| {
        let journal = promoted.ask(&format!("LRANGE {} 0 -1", keys(object)[1])).unwrap();
        journal.items().iter().map(|id| id.int()).collect()
    })
}
