//! What cluster mode costs, and what a second shard gains.

use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::common::contender::Contender;
use crate::common::generator::{Pace, Until};
use crate::common::median;
use crate::common::support::{EtcdCluster, Server, join_cluster, move_slots};
use crate::common::template::Order;
use crate::common::{load, os, table};
use crate::{Options, moves};

const LIBRARIES: [&str; 2] = [include_str!("../../docs/examples/ratelimit.lua"), include_str!("accounts.lua")];
/// A name, the command that makes a key, and the call.
const CALLS: [(&str, &str, &str); 4] = [
    ("GET", "SET user:<key> <text:32>", "GET user:<key>"),
    ("SET", "SET user:<key> <text:32>", "SET user:<key> <text:32>"),
    ("A function on one key", "FCALL rl_allow 1 rate:<key> 100 600", "FCALL rl_allow 1 rate:<key> 100 600"),
    ("A function on two keys", "MSET {<key>}:a 0 {<key>}:b 0", "FCALL transfer 2 {<key>}:a {<key>}:b 5"),
];
const ROUND: Until = Until::Elapsed(Duration::from_millis(400));

fn load_libraries(server: &Server) {
    LIBRARIES.iter().for_each(|library| server.client().load(library));
}

pub fn against_standalone(options: &Options) -> Result<table::Rows> {
    let node = options.field.without_compaction(Contender::Moonwake, &os::cores()[..1]);
    let mut rows = table::heading(&["Call", "Pipeline", "CPU ns, standalone", "CPU ns, cluster mode", "Cost"]);
    for (name, fill, call) in CALLS {
        let servers = [node.clone().start(), node.clone().args("--cluster-enabled yes").start()];
        let mut loads = Vec::new();
        for server in &servers {
            load_libraries(server);
            load::fill(server, fill, options.keys)?;
            loads.push(load::generator(server, 50, &[call], options.keys, Order::Random)?);
        }
        for depth in [1, 32] {
            let mut cpu =
                |at: usize| anyhow::Ok(load::cpu_each(&servers[at], &mut loads[at], Pace::Pipeline(depth), ROUND)?.1);
            let pairs = (0..options.rounds).map(|_| Ok((cpu(0)?, cpu(1)?))).collect::<Result<_>>()?;
            let (alone, slotted) = median(pairs, |(alone, slotted): &(f64, f64)| slotted / alone);
            let cost = format!("{:+.1}%", (slotted / alone - 1.0) * 100.0);
            rows.push(vec![name.into(), depth.to_string(), table::whole(alone), table::whole(slotted), cost]);
        }
    }
    Ok(rows)
}

pub fn memory(options: &Options) -> Result<table::Rows> {
    let (cores, sizes) = (os::cores(), [20_000, options.keys]);
    let mut rows = table::heading(&["Resident bytes per key"]);
    rows[0].extend(sizes.map(|keys| format!("{} keys", table::whole(keys as f64))));
    let clustered = options.field.servers.iter().map(|contender| (*contender, true));
    for (contender, is_clustered) in clustered.chain([(Contender::Moonwake, false)]) {
        let mut row =
            vec![format!("{}, {}", contender.name(), if is_clustered { "cluster mode" } else { "standalone" })];
        for keys in sizes {
            let node = options.field.without_compaction(contender, &cores).args("--appendonly no");
            let (server, _bus) = match (is_clustered, contender.is_stock()) {
                (true, true) => moves::stock_node(node, true),
                (true, false) => (node.args("--cluster-enabled yes").start(), None),
                (false, _) => (node.start(), None),
            };
            let before = os::resident_bytes(server.pid());
            load::fill(&server, CALLS[0].1, keys)?;
            row.push(table::whole((os::resident_bytes(server.pid()) - before) / keys as f64));
        }
        rows.push(row);
    }
    Ok(rows)
}

/// Each shard has a core, which it shares with the load.
pub fn two_shards(options: &Options) -> Result<table::Rows> {
    let (etcd, cores) = (EtcdCluster::start(1), os::cores());
    let node = |core: usize| options.field.without_compaction(Contender::Moonwake, &cores[core..=core]);
    let shards = [join_cluster(&etcd, node(0), "a", 1), join_cluster(&etcd, node(1), "b", 1)];
    let [first, second] = shards.each_ref().map(|shard| &shard.nodes[0]);
    load_libraries(first);
    let calls_per_second = |servers: [&Server; 2]| {
        let run = |(server, tag)| {
            let mut load =
                load::generator(server, 8, &[format!("FCALL accrue 1 {{{tag}}}<key> 5000")], 10_000, Order::Random)?;
            anyhow::Ok(load.run(Pace::Pipeline(32), Until::Elapsed(Duration::from_secs(1)))?.per_second())
        };
        thread::scope(|scope| {
            let runs = [(servers[0], "low"), (servers[1], "high")].map(|side| scope.spawn(move || run(side)));
            runs.into_iter().map(|run| run.join().unwrap()).sum::<Result<f64>>()
        })
    };
    let slot = first.client().call("CLUSTER KEYSLOT high").text();
    let round = |_| {
        let one = calls_per_second([first, first])?;
        move_slots(&mut first.client(), "b", &slot);
        let two = calls_per_second([first, second])?;
        move_slots(&mut second.client(), "a", &slot);
        Ok((one, two))
    };
    let (one, two) =
        median((0..options.rounds).map(round).collect::<Result<_>>()?, |(one, two): &(f64, f64)| two / one);
    let mut rows = table::heading(&["Calls a second", "One shard", "Two shards", "Gain"]);
    rows.push(vec!["Computes and writes".into(), table::whole(one), table::whole(two), format!("{:.2}x", two / one)]);
    Ok(rows)
}
