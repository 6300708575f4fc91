//! Measures how long a failover stops writes, and what confirming every write costs. See `benches/README.md`.

#[path = "../common/mod.rs"]
mod common;
mod cost;
mod pauses;

use anyhow::Result;
use clap::Parser;
use common::contender::{Contender, Field};
use common::support::{EtcdCluster, Shard};
use common::{is_selected, os, table};
use indicatif::ProgressBar;

/// Measures failovers on etcd, and compares confirmed writes with WAIT on Redis and Valkey.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench failover --")]
struct Options {
    /// Run only these parts: pauses, cost
    parts: Vec<String>,
    /// How long each server's cost is measured
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
    /// Repeat each measurement this often
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    #[command(flatten)]
    field: Field,
}

impl Options {
    /// Three nodes that may use only `cores`.
    fn shard(&self, etcd: &EtcdCluster, cores: &[usize]) -> Shard {
        Shard::of(etcd, self.field.without_compaction(Contender::Moonwake, cores), 3)
    }
}

fn main() -> Result<()> {
    if !common::is_wanted() {
        return Ok(());
    }
    let (options, cores) = (Options::parse(), os::cores());
    println!("{}; a primary and two replicas.", options.field.conditions(cores.len()));
    for (name, part) in [("pauses", pauses::measure as fn(&_, &_, &_) -> _), ("cost", cost::measure)] {
        if is_selected(name, &options.parts) {
            let progress = ProgressBar::no_length();
            let rows = part(&options, &cores[..], &progress)?;
            progress.finish_and_clear();
            print!("\n{}", table::markdown(&rows));
        }
    }
    Ok(())
}
