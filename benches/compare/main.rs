//! Runs the workloads on Redis, Valkey and moonwake in turn, and prints Markdown tables. See `benches/README.md`.

#[path = "../common/mod.rs"]
mod common;
mod measure;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use common::contender::Field;
use common::generator::{Generator, Pace, Until};
use common::support::Client;
use common::workload::{self, Group};
use common::{os, report, table};
use indicatif::ProgressBar;

/// Compares moonwake with Redis and Valkey, each pinned to one core.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench compare --")]
struct Options {
    /// Run only the rows whose group/row name contains one of these
    filters: Vec<String>,
    /// Print the names of the rows
    #[arg(long)]
    list: bool,
    /// How long the first server runs each row. The others are then sent the same operations
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
    /// Repeat each case on fresh servers, and report the median by CPU
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    #[arg(long, default_value_t = 50)]
    connections: usize,
    /// Use this depth in place of each group's own
    #[arg(long)]
    pipeline: Option<u64>,
    /// Use this many keys in every case that has more than one
    #[arg(long)]
    keys: Option<u64>,
    /// Start nothing: set up and drive one row on the server at this loopback port, as for profiling
    #[arg(long)]
    port: Option<u16>,
    /// With --port, when the data is there already, as on a replica
    #[arg(long, requires = "port")]
    no_setup: bool,
    /// With --port, send this many operations instead of running for --seconds
    #[arg(long, requires = "port")]
    count: Option<u64>,
    #[command(flatten)]
    field: Field,
}

impl Options {
    fn pace(&self, group: &Group) -> Pace {
        Pace::Pipeline(self.pipeline.or(group.pipeline).unwrap_or(32))
    }
}

fn main() -> Result<()> {
    if !common::is_wanted() {
        return Ok(());
    }
    let options = Options::parse();
    let mut groups = workload::select(&options.filters)?;
    for case in groups.iter_mut().flat_map(|group| &mut group.cases).filter(|case| case.keys > 1) {
        case.keys = options.keys.unwrap_or(case.keys);
    }
    if options.list {
        row_names(&groups).iter().for_each(|name| println!("{name}"));
        return Ok(());
    }
    let cores = os::pin_to_last_core();
    match options.port {
        Some(port) => drive(&options, &groups, port),
        None => compare(&options, &groups, &cores),
    }
}

fn row_names(groups: &[Group]) -> Vec<String> {
    let names = |group: &Group| -> Vec<_> {
        group.cases.iter().flat_map(|case| case.rows.keys()).map(|row| format!("{}/{row}", group.name)).collect()
    };
    groups.iter().flat_map(names).collect()
}

fn compare(options: &Options, groups: &[Group], cores: &[usize]) -> Result<()> {
    println!("{}; {} connections.", options.field.conditions(cores.len()), options.connections);
    println!("CPU is the server's, per operation. Ratios are against the better peer: above 1, moonwake is ahead.");
    let steps = row_names(groups).len() * options.field.servers.len() * options.rounds as usize;
    let bench = measure::Bench { options, cores, progress: ProgressBar::new(steps as u64) };
    let (mut summaries, mut complete) = (Vec::new(), true);
    for group in groups {
        let rows: Vec<_> = group.cases.iter().flat_map(|case| bench.measure(group, case)).collect();
        complete &= rows.iter().all(|row| row.samples.len() == options.field.servers.len());
        bench
            .progress
            .suspend(|| println!("\n### {}\n\n{}", group.title, report::group(&rows, &options.field.servers)));
        summaries.extend(report::summary(&group.title, &rows));
    }
    bench.progress.finish_and_clear();
    if !summaries.is_empty() {
        summaries.insert(0, ["Work", "Geometric mean", "Lowest row"].map(String::from).into());
        print!("\n### Summary\n\n{}", table::markdown(&summaries));
    }
    ensure!(complete, "some rows failed");
    Ok(())
}

fn drive(options: &Options, groups: &[Group], port: u16) -> Result<()> {
    let names = row_names(groups);
    let [name] = names.as_slice() else { bail!("--port drives one row, but these match: {}", names.join(", ")) };
    let (group, case) = (&groups[0], &groups[0].cases[0]);
    let mut client = Client::connect(port);
    if !options.no_setup {
        case.set_up(port)?;
    }
    let pid = client.info_int("process_id") as u32;
    let mut generator =
        Generator::connect(&[port], options.connections, case.operations(&name[group.name.len() + 1..])?)?;
    let until = options.count.map_or(Until::Elapsed(Duration::from_secs_f64(options.seconds)), Until::Sent);
    let before = [pid, std::process::id()].map(|pid| (pid, os::cpu_time(pid)));
    let outcome = generator.run(options.pace(group), until)?;
    let [server, own] =
        before.map(|(pid, time)| (os::cpu_time(pid) - time).as_nanos() / u128::from(outcome.operations.max(1)));
    let (rate, p50, p99) =
        (table::whole(outcome.per_second()), outcome.latency_micros(50.0), outcome.latency_micros(99.0));
    println!("{name}: {rate}/s, p50 {p50:.0} µs, p99 {p99:.0} µs; CPU each: server {server} ns, generator {own} ns");
    Ok(())
}
