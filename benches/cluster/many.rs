//! Many shards of one real server each: what they ask of etcd while idle, and how soon they all know of a move.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::Options;
use crate::common::contender::Contender;
use crate::common::median;
use crate::common::support::{EtcdCluster, join_cluster, slots_of, start_move, wait_until};
use crate::common::{os, table};

const IDLE: Duration = Duration::from_secs(10);

/// How many requests etcd has had, and how many of them were writes.
fn etcd_counts(etcd: &EtcdCluster) -> Result<[f64; 2]> {
    let (mut socket, mut metrics) = (TcpStream::connect(("127.0.0.1", etcd.port(0)))?, String::new());
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    socket.read_to_string(&mut metrics)?;
    let sum = |name| {
        metrics
            .lines()
            .filter(|line| line.starts_with(name))
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .sum()
    };
    Ok(["grpc_server_started_total", "etcd_server_proposals_committed_total"].map(sum))
}

pub fn idle_and_changed(options: &Options) -> Result<table::Rows> {
    let node = options.field.builder(Contender::Moonwake, &os::cores()).args("--threads 1");
    let (etcd, mut shards, mut moved) = (EtcdCluster::start(1), Vec::new(), 0);
    let mut rows = table::heading(&[
        "Shards",
        "Idle: requests a second per server",
        "Idle: writes",
        "ms until all know of a move",
    ]);
    for count in [options.shards.min(10), options.shards] {
        shards.extend((shards.len()..count).map(|index| join_cluster(&etcd, node.clone(), &index.to_string(), 1)));
        let mut clients: Vec<_> = shards.iter().map(|shard| shard.client(0)).collect();
        thread::sleep(Duration::from_secs(1));
        let before = etcd_counts(&etcd)?;
        thread::sleep(IDLE);
        let after = etcd_counts(&etcd)?;
        let time_a_move = |_| {
            let started = Instant::now();
            moved += 1;
            start_move(&mut clients[0], "1", &format!("0-{moved}"));
            for client in &mut clients {
                wait_until("it knows", || slots_of(client, "1") == Some(format!("0-{moved}")));
            }
            started.elapsed()
        };
        let time = median((0..options.rounds).map(time_a_move).collect(), Duration::as_secs_f64);
        let each = (after[0] - before[0]) / IDLE.as_secs_f64() / count as f64;
        rows.push(vec![
            count.to_string(),
            format!("{each:.2}"),
            table::whole(after[1] - before[1]),
            time.as_millis().to_string(),
        ]);
    }
    Ok(rows)
}
