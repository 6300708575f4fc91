//! Measures cluster mode, shards and slot moves. See `benches/README.md`.

mod calls;
#[path = "../common/mod.rs"]
mod common;
mod many;
mod moves;

use anyhow::Result;
use clap::Parser;
use common::contender::Field;
use common::{os, table};

/// Measures cluster mode, shards and slot moves.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench cluster --")]
struct Options {
    /// The parts to run: calls, memory, shards, move, switch, many
    parts: Vec<String>,
    /// How many keys are used, or moved
    #[arg(long, default_value_t = 1_000_000)]
    keys: u64,
    /// How many times each comparison is made. The median counts
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// How many shards the part "many" starts
    #[arg(long, default_value_t = 100)]
    shards: usize,
    #[command(flatten)]
    field: Field,
}

type Part = fn(&Options) -> Result<table::Rows>;

const PARTS: [(&str, Part); 6] = [
    ("calls", calls::against_standalone),
    ("memory", calls::memory),
    ("shards", calls::two_shards),
    ("move", moves::against_peers),
    ("switch", moves::longest_waits),
    ("many", many::idle_and_changed),
];

fn main() -> Result<()> {
    if common::is_wanted() {
        let options = Options::parse();
        println!("{}", options.field.conditions(os::cores().len()));
        for (_, part) in PARTS.iter().filter(|(name, _)| common::is_selected(name, &options.parts)) {
            print!("\n{}", table::markdown(&part(&options)?));
        }
    }
    Ok(())
}
