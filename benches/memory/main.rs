//! Measures resident memory per key over many shapes of data, beside the peers. See `benches/README.md`.

#[path = "../common/mod.rs"]
mod common;
mod fill;
mod shapes;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use common::contender::{Contender, Field};
use common::report::{self, Row, Sample};
use common::{os, table};
use fill::{Dataset, Fill};
use indicatif::ProgressIterator;

/// Measures resident memory per key, as soon as a server has been filled.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench memory --")]
struct Options {
    /// Run only the rows whose name contains one of these, such as hash/ or zset/board:1000
    filters: Vec<String>,
    /// Fill each row in all of these ways. Otherwise the rows take the ways in turn
    #[arg(long, value_delimiter = ',')]
    fill: Vec<Fill>,
    /// About how many items each server is given
    #[arg(long, default_value_t = 300_000)]
    items: u64,
    #[command(flatten)]
    field: Field,
}

impl Options {
    fn plan(&self) -> Vec<(String, Dataset, Fill)> {
        let sized = shapes::SHAPES.iter().flat_map(|shape| shape.sizes.iter().map(move |size| (shape, *size)));
        let mut plan = Vec::new();
        for ((shape, size), turn) in sized.zip(Fill::value_variants().chunks(1).cycle()) {
            let dataset = Dataset { shape, size, keys: self.items.div_ceil(size * shape.weight) };
            let ways = if self.fill.is_empty() { turn } else { &self.fill };
            let name = |way| format!("{}:{size} {way:?}", shape.name).to_lowercase();
            plan.extend(ways.iter().map(|way| (name(way), dataset, *way)));
        }
        plan.retain(|(name, ..)| common::is_selected(name, &self.filters));
        plan
    }

    fn measure(&self, contender: Contender, cores: &[usize], dataset: Dataset, way: Fill) -> Result<Sample> {
        let server = self.field.without_compaction(contender, cores).start();
        // What a server sets up on first use is not the data's.
        Dataset { keys: 1, size: 1, ..dataset }.fill(&server, way)?;
        server.client().call("FLUSHALL").succeeds();
        let empty = os::resident_bytes(server.pid());
        dataset.fill(&server, way)?;
        let cost = (os::resident_bytes(server.pid()) - empty) / dataset.keys as f64;
        Ok(Sample { cost, per_second: None, latency: None })
    }
}

fn main() -> Result<()> {
    if !common::is_wanted() {
        return Ok(());
    }
    let (options, cores) = (Options::parse(), os::pin_to_last_core());
    let (plan, mut rows) = (options.plan(), Vec::new());
    ensure!(!plan.is_empty(), "no shape matches {:?}", options.filters);
    println!("{}. Ratios are the better peer's bytes per key over ours.\n", options.field.conditions(cores.len()));
    for (name, dataset, way) in plan.into_iter().progress() {
        let sample = |server: &Contender| Ok((*server, options.measure(*server, &cores, dataset, way)?));
        let samples = options.field.servers.iter().map(sample).collect::<Result<_>>().context(name.clone())?;
        rows.push(Row { name, samples });
    }
    print!("{}", report::group(&rows, &options.field.servers));
    if let Some(line) = report::summary("Resident memory per key", &rows) {
        let mut summary = table::heading(&["", "Geometric mean", "Lowest row"]);
        summary.push(line);
        print!("\n{}", table::markdown(&summary));
    }
    Ok(())
}
