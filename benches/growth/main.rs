//! Measures how cost and pauses grow with the data, for moonwake and the peers. See `benches/README.md`.

#[path = "../common/mod.rs"]
mod common;
mod costs;
mod pauses;

use anyhow::{Result, ensure};
use clap::Parser;
use common::contender::Field;
use common::{os, table};

/// Measures how cost and pauses grow with the data.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench growth --")]
struct Options {
    /// Run only the parts whose name contains one of these, such as cost/keys or pause/
    filters: Vec<String>,
    /// Multiplies the large sizes
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// How long each cost is measured
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
    #[command(flatten)]
    field: Field,
}

impl Options {
    fn scaled(&self, count: u64) -> u64 {
        ((count as f64 * self.scale) as u64).max(1)
    }

    fn wants(&self, name: &str) -> bool {
        common::is_selected(name, &self.filters)
    }
}

fn main() -> Result<()> {
    if !common::is_wanted() {
        return Ok(());
    }
    let (options, cores) = (Options::parse(), os::pin_to_last_core());
    println!("{}", options.field.conditions(cores.len()));
    let mut is_any = false;
    for measure in [costs::measure, pauses::measure] {
        let rows = measure(&options, &cores)?;
        if rows.len() > 1 {
            print!("\n{}", table::markdown(&rows));
            is_any = true;
        }
    }
    ensure!(is_any, "no part matches {:?}", options.filters);
    Ok(())
}
