//! Sweeps replicas, threads and the share of writes, for moonwake and the peers. See `benches/README.md`.

mod chart;
#[path = "../common/mod.rs"]
mod common;
mod measure;
mod report;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use common::contender::Field;
use common::{os, workload};
use indicatif::{ProgressBar, ProgressStyle};

/// Measures how reads scale with replicas and threads.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench scaling --")]
struct Options {
    #[arg(long, value_delimiter = ',', default_value = "0,1,2,3,4")]
    replicas: Vec<usize>,
    /// Threads for each server
    #[arg(long, value_delimiter = ',', default_value = "1,2")]
    threads: Vec<usize>,
    /// Writes, as percentages of --rate
    #[arg(long, value_delimiter = ',', default_value = "5,50", value_parser = clap::value_parser!(u32).range(0..100))]
    writes: Vec<u32>,
    /// The fixed arrival rate: operations a second
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// The workload row that reads
    #[arg(long, default_value = "read/hash-as-json")]
    read: String,
    /// The workload row that writes
    #[arg(long, default_value = "write/fixed-window")]
    write: String,
    /// How long each run lasts
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
    /// Where scaling.md, scaling.json and scaling.svg go
    #[arg(long, default_value = "target/scaling")]
    out: PathBuf,
    #[command(flatten)]
    field: Field,
}

fn main() -> Result<()> {
    if !common::is_wanted() {
        return Ok(());
    }
    let mut options = Options::parse();
    options.replicas.sort();
    ensure!(!options.threads.contains(&0), "a server needs a thread");
    std::fs::create_dir_all(&options.out)?;
    let cores = os::pin_to_last_core();

    let steps = options.field.servers.len() * options.threads.len() * options.replicas.len() * options.writes.len();
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len}, {eta} left: {msg}")?;
    let sweep = measure::Sweep {
        options: &options,
        cores: &cores,
        read: workload::named(&options.read)?,
        write: workload::named(&options.write)?,
        progress: ProgressBar::new(steps as u64).with_style(style),
    };
    let mut points = Vec::new();
    for &contender in &options.field.servers {
        for &threads in &options.threads {
            points.extend(sweep.series(contender, threads)?);
        }
    }
    sweep.progress.finish_and_clear();

    let Options { read, write, rate, out, .. } = &options;
    let conditions =
        format!("{}. Reads: {read}; writes: {write}; fixed rate: {rate}/s.", options.field.conditions(cores.len()));
    let tables = report::tables(&conditions, &points);
    let json = serde_json::json!({"format": 1, "conditions": conditions, "measured": points});
    std::fs::write(out.join("scaling.md"), &tables)?;
    std::fs::write(out.join("scaling.json"), serde_json::to_string_pretty(&json)?)?;
    chart::draw(&out.join("scaling.svg"), &points, cores.len())?;
    println!("{tables}\nThe tables, JSON and chart are in {}.", out.display());
    Ok(())
}
