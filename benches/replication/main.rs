//! Measures a full sync and replication lag on Redis, Valkey and moonwake in turn. See `benches/README.md`.

#[path = "../common/mod.rs"]
mod common;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use common::contender::{Contender, Field, attach_replica, settled_cpu_time};
use common::generator::{Pace, Until};
use common::load::{fill, generator};
use common::template::Order;
use common::{os, table};
use hdrhistogram::Histogram;
use indicatif::ProgressBar;

const LIMITER: &str = "#!lua name=limiter
redis.register_function('allow', function(keys)
  local count = redis.call('INCR', keys[1])
  if count == 1 then redis.call('EXPIRE', keys[1], 60) end
  return count
end)";

/// Compares full-sync time and replication lag with Redis and Valkey.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench replication --")]
struct Options {
    /// The strings of 32 bytes in the full sync
    #[arg(long, default_value_t = 2_000_000)]
    keys: u64,
    /// The function calls a second under which lag is measured
    #[arg(long, default_value_t = 20_000.0)]
    rate: f64,
    /// How long lag is measured
    #[arg(long, default_value_t = 5.0)]
    seconds: f64,
    /// Repeat on fresh servers, and report each figure's median
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    #[command(flatten)]
    field: Field,
}

fn main() -> Result<()> {
    if !common::is_wanted() {
        return Ok(());
    }
    let options = Options::parse();
    let cores = os::pin_to_last_core();
    let progress = ProgressBar::new(options.field.servers.len() as u64 * u64::from(options.rounds));
    let mut rows = table::heading(&["Server", "Full sync, ms", "Its CPU, ms", "Lag p50, µs", "Lag p99, µs"]);
    for &contender in &options.field.servers {
        let mut rounds = Vec::new();
        for _ in 0..options.rounds {
            rounds.push([full_sync(&options, contender, &cores)?, lag(&options, contender, &cores)?].concat());
            progress.inc(1);
        }
        let median = |column: usize| {
            table::whole(common::median(rounds.iter().map(|round| round[column]).collect(), |figure| *figure))
        };
        rows.push([contender.name().to_owned()].into_iter().chain((0..4).map(median)).collect());
    }
    progress.finish_and_clear();
    let (keys, rate) = (table::whole(options.keys as f64), table::whole(options.rate));
    println!("{}; every server may use every core.", options.field.conditions(cores.len()));
    print!("Full sync of {keys} keys; lag under {rate} function calls a second.\n\n{}", table::markdown(&rows));
    Ok(())
}

/// Milliseconds from `REPLICAOF` until the replica serves the data, and of both servers' CPU until they are idle.
fn full_sync(options: &Options, contender: Contender, cores: &[usize]) -> Result<[f64; 2]> {
    let servers = [(); 2].map(|()| options.field.builder(contender, cores).start());
    let [primary, replica] = &servers;
    fill(primary, "SET key:<key> <text:32>", options.keys)?;
    let cpu_time = || servers.iter().map(settled_cpu_time).sum::<Duration>();
    let mut client = replica.client();
    let (cpu_before, start) = (cpu_time(), Instant::now());
    client.call(format!("REPLICAOF 127.0.0.1 {}", primary.port())).is("OK");
    while !client.call("INFO replication").text().contains("master_link_status:up") {
        std::thread::sleep(Duration::from_millis(2));
    }
    let elapsed = start.elapsed();
    client.call("DBSIZE").is(options.keys);
    Ok([elapsed, cpu_time() - cpu_before].map(|time| time.as_secs_f64() * 1e3))
}

/// The median and 99th percentile of the microseconds from a `PUBLISH` on the primary to its arrival by the replica.
///
/// The message travels in the stream, behind the writes, and nothing has to poll for it.
fn lag(options: &Options, contender: Contender, cores: &[usize]) -> Result<[f64; 2]> {
    let primary = options.field.builder(contender, cores).start();
    primary.client().load(LIMITER);
    let replica = attach_replica(options.field.builder(contender, cores), &primary);
    let (mut publisher, mut subscriber) = (primary.client(), replica.client());
    subscriber.call("SUBSCRIBE lag").succeeds();
    let mut load = generator(&primary, 50, &["FCALL allow 1 rate:<key>"], 100_000, Order::Random)?;
    let mut run = |seconds| load.run(Pace::Rate(options.rate), Until::Elapsed(Duration::from_secs_f64(seconds)));
    // A stock primary may hold its stream back for a second after a full sync.
    run(1.5)?;

    let is_over = AtomicBool::new(false);
    let mut lags = Histogram::<u64>::new(3)?;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                let sent = Instant::now();
                publisher.send("PUBLISH lag x");
                subscriber.read();
                lags += sent.elapsed().as_nanos() as u64;
                publisher.read();
                std::thread::sleep(Duration::from_micros(500));
            }
        });
        let outcome = run(options.seconds);
        is_over.store(true, Relaxed);
        outcome
    })?;
    Ok([50.0, 99.0].map(|percentile| lags.value_at_percentile(percentile) as f64 / 1e3))
}
