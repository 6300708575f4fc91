//! How long a move takes, and how long calls wait for it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::Options;
use crate::common::contender::Contender;
use crate::common::median;
use crate::common::support::{Builder, EtcdCluster, Port, Server, join_cluster, move_slots, start_move, wait_until};
use crate::common::{load, os, table};

const FILL: &str = "SET user:<key> <text:32>";
/// The upper half of the slots moves. This key is in it, and that one is not.
const MOVING_KEY: &str = "{a}probe";
const STAYING_KEY: &str = "{b}probe";
const UPPER_HALF: &str = "8192-16383";

/// A node of Redis or Valkey with every slot or none, and the port of its bus.
pub fn stock_node(node: Builder, has_slots: bool) -> (Server, Option<Port>) {
    let bus = Port::reserve();
    let server = node.args(&format!("--cluster-enabled yes --cluster-port {}", bus.number)).start();
    if has_slots {
        server.client().call("CLUSTER ADDSLOTSRANGE 0 16383").is("OK");
        wait_until("it serves", || !server.client().call(["GET", MOVING_KEY]).is_error());
    }
    (server, Some(bus))
}

/// From the order to move until the target serves the slots, with how many keys it then has.
fn timed_move(source: &Server, target: &Server, keys: u64, order: impl FnOnce()) -> Result<(Duration, i64)> {
    load::fill(source, FILL, 2 * keys)?;
    // The disk catches up with the filling.
    source.client().call("WAITAOF 1 0 5000");
    let (mut client, started) = (target.client(), Instant::now());
    order();
    while client.call(["GET", MOVING_KEY]).is_error() {
        anyhow::ensure!(started.elapsed() < Duration::from_secs(120), "the move does not end");
        thread::sleep(Duration::from_millis(1));
    }
    Ok((started.elapsed(), client.call("DBSIZE").int()))
}

fn move_once(options: &Options, contender: Contender) -> Result<(Duration, i64)> {
    let node = options.field.without_compaction(contender, &os::cores());
    if contender == Contender::Moonwake {
        let etcd = EtcdCluster::start(1);
        let [a, b] = ["a", "b"].map(|name| join_cluster(&etcd, node.clone(), name, 1));
        return timed_move(&a.nodes[0], &b.nodes[0], options.keys, || start_move(&mut a.client(0), "b", UPPER_HALF));
    }
    let [(source, _bus), (target, bus)] = [true, false].map(|has_slots| stock_node(node.clone(), has_slots));
    let (id, bus) = (target.client().call("CLUSTER MYID").text(), bus.expect("it has one"));
    source.client().call(format!("CLUSTER MEET 127.0.0.1 {} {}", target.port(), bus.number)).is("OK");
    wait_until("they have met", || {
        source.client().call("CLUSTER NODES").text().contains(&id)
            && target.client().call(["GET", MOVING_KEY]).text().contains("MOVED")
    });
    timed_move(&source, &target, options.keys, || match contender {
        Contender::Redis => _ = target.client().call("CLUSTER MIGRATION IMPORT 8192 16383").succeeds(),
        _ => source.client().call(format!("CLUSTER MIGRATESLOTS SLOTSRANGE 8192 16383 NODE {id}")).is("OK"),
    })
}

pub fn against_peers(options: &Options) -> Result<table::Rows> {
    let mut times = Vec::new();
    for contender in &options.field.servers {
        let runs = (0..options.rounds.min(3)).map(|_| move_once(options, *contender)).collect::<Result<_>>()?;
        times.push((*contender, median(runs, |(time, _): &(Duration, i64)| time.as_secs_f64())));
    }
    let best_peer = times.iter().filter(|(contender, _)| contender.is_stock()).map(|(_, (time, _))| *time).min();
    let mut rows = table::heading(&["Moving half the slots", "Keys", "ms", "Against the faster peer"]);
    for (contender, (time, keys)) in times {
        let gain = best_peer.map(|best| format!("{:.2}x", best.div_duration_f64(time))).unwrap_or_default();
        rows.push(vec![contender.name().into(), table::whole(keys as f64), time.as_millis().to_string(), gain]);
    }
    Ok(rows)
}

/// Writes to a key until told to stop, following `MOVED`, and gives the longest that one write took in all.
fn longest_write(primaries: [&Server; 2], key: &str, is_over: &AtomicBool) -> Duration {
    let (mut clients, mut longest) = (primaries.map(Server::client), Duration::ZERO);
    while !is_over.load(Relaxed) {
        let started = Instant::now();
        while let Some(reply) = Some(clients[0].call(["INCR", key])).filter(|reply| reply.is_error()) {
            reply.fails_with("MOVED");
            clients.swap(0, 1);
        }
        longest = longest.max(started.elapsed());
        thread::sleep(Duration::from_micros(500));
    }
    longest
}

pub fn longest_waits(options: &Options) -> Result<table::Rows> {
    let keys = options.keys;
    let cases = [
        ("Small keys", FILL, 2 * keys, 1),
        ("Small keys, a replica each", FILL, 2 * keys, 2),
        ("One sorted set", "ZADD {a}huge <rand> member:<key>", 2 * keys, 2),
        ("One stream", "XADD {a}huge * field <text:32>", 2 * keys, 2),
        ("One string, 100 bytes a key", "APPEND {a}huge <text:10000>", keys / 100, 2),
    ];
    let mut rows =
        table::heading(&["Longest wait in ms", "Moving slot", "Other slot", "Other slot, no move", "The move"]);
    for (name, fill, count, nodes) in cases {
        let (etcd, node) = (EtcdCluster::start(1), options.field.without_compaction(Contender::Moonwake, &os::cores()));
        let shards = ["a", "b"].map(|name| join_cluster(&etcd, node.clone(), name, nodes));
        let primaries = shards.each_ref().map(|shard| &shard.nodes[shard.primary()]);
        load::fill(primaries[0], fill, count)?;
        primaries[0].client().call(format!("WAITAOF 1 {} 5000", nodes - 1));
        let waits_during = |event: &dyn Fn()| {
            let is_over = AtomicBool::new(false);
            thread::scope(|scope| {
                let is_over = &is_over;
                let probes =
                    [MOVING_KEY, STAYING_KEY].map(|key| scope.spawn(move || longest_write(primaries, key, is_over)));
                let started = Instant::now();
                event();
                let took = started.elapsed();
                // The source frees the keys afterwards.
                thread::sleep(Duration::from_millis(300));
                is_over.store(true, Relaxed);
                (probes.map(|probe| probe.join().unwrap()), took)
            })
        };
        let ([_, usual], _) = waits_during(&|| thread::sleep(Duration::from_millis(500)));
        let ([moving, staying], took) = waits_during(&|| move_slots(&mut primaries[0].client(), "b", UPPER_HALF));
        let millis = [moving, staying, usual, took].map(|time| format!("{:.1}", time.as_secs_f64() * 1e3));
        rows.push([name.into()].into_iter().chain(millis).collect());
    }
    Ok(rows)
}
