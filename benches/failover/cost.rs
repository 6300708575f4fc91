//! The primary's CPU for pipelined functions, with and without waiting for the replicas.

use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;

use crate::Options;
use crate::common::contender::{Contender, attach_replica};
use crate::common::generator::{Pace, Until};
use crate::common::load::{cpu_each, generator};
use crate::common::median;
use crate::common::support::{EtcdCluster, Server};
use crate::common::table::{self, Rows};
use crate::common::template::Order;

const LIBRARY: &str = include_str!("../../docs/examples/ratelimit.lua");
const CALL: &str = "FCALL rl_allow 1 rate:<hex:4> 100 60";
const PIPELINE: usize = 32;
const CONNECTIONS: usize = 50;

#[derive(Clone, Copy, PartialEq)]
enum Safety {
    /// With a coordinator.
    Confirmed,
    Asynchronous,
    /// One `WAIT` for both replicas ends each pipeline, which is the cheapest way to use it.
    Wait,
}

pub fn measure(options: &Options, cores: &[usize], progress: &ProgressBar) -> Result<Rows> {
    let peers = options.field.servers.iter().filter(|contender| contender.is_stock());
    let mut cases = vec![(Contender::Moonwake, Safety::Confirmed), (Contender::Moonwake, Safety::Asynchronous)];
    cases.extend(peers.map(|peer| (*peer, Safety::Wait)));
    progress.set_length(cases.len() as u64 * u64::from(options.rounds));
    // The cases take turns, so that a slow spell of the machine falls on all of them.
    let mut results = vec![Vec::new(); cases.len()];
    for _ in 0..options.rounds {
        for (&(contender, safety), results) in cases.iter().zip(&mut results) {
            results.push(run(options, contender, safety, cores)?);
            progress.inc(1);
        }
    }
    let figure =
        |case: usize, column: usize| median(results[case].iter().map(|round| round[column]).collect(), f64::clone);
    let mut rows = table::heading(&["Server", "Primary's CPU a call, ns", "Against the first", "Calls a second"]);
    for (case, (contender, safety)) in cases.iter().enumerate() {
        let how = match safety {
            Safety::Confirmed => "confirmed",
            Safety::Asynchronous => "asynchronous",
            Safety::Wait => "WAIT",
        };
        let (name, ratio) = (format!("{}, {how}", contender.name()), figure(case, 0) / figure(0, 0));
        rows.push(vec![name, table::whole(figure(case, 0)), format!("{ratio:.2}x"), table::whole(figure(case, 1))]);
    }
    Ok(rows)
}

fn run(options: &Options, contender: Contender, safety: Safety, cores: &[usize]) -> Result<[f64; 2]> {
    if safety == Safety::Confirmed {
        let etcd = EtcdCluster::start(1);
        let shard = options.shard(&etcd, cores);
        let figures = load(options, &shard.nodes[shard.primary()], safety)?;
        let in_sync = shard.nodes[shard.primary()].client().info_int("shard_in_sync_count");
        anyhow::ensure!(in_sync == 3, "a replica fell out of the in-sync set, so not every write waited for it");
        return Ok(figures);
    }
    let builder = || options.field.without_compaction(contender, cores);
    let primary = builder().start();
    let _replicas = [(); 2].map(|()| attach_replica(builder(), &primary));
    load(options, &primary, safety)
}

/// The nanoseconds of the primary's CPU for a call, and the calls a second.
fn load(options: &Options, primary: &Server, safety: Safety) -> Result<[f64; 2]> {
    primary.client().load(LIBRARY);
    let mut batch = vec![CALL; PIPELINE];
    batch.extend((safety == Safety::Wait).then_some("WAIT 2 0"));
    let mut load = generator(primary, CONNECTIONS, &batch, 1, Order::Random)?;
    // It makes nearly every key.
    load.run(Pace::Pipeline(1), Until::Sent(5000))?;
    let until = Until::Elapsed(Duration::from_secs_f64(options.seconds));
    let (outcome, each_batch) = cpu_each(primary, &mut load, Pace::Pipeline(1), until)?;
    Ok([each_batch / PIPELINE as f64, outcome.per_second() * PIPELINE as f64])
}
