//! Measures the server's CPU per job under real BullMQ. See `benches/README.md`.

#[path = "../common/mod.rs"]
mod common;

use anyhow::Result;
use clap::Parser;
use common::contender::{Field, settled_cpu_time};
use common::os;
use common::report::{self, Row, Sample};
use common::support::{Server, run_app};

/// Compares moonwake with Redis and Valkey under BullMQ, each pinned to one core.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench bullmq --")]
struct Options {
    /// The jobs in each row
    #[arg(long, default_value_t = 30_000, value_parser = clap::value_parser!(u64).range(1..))]
    jobs: u64,
    #[arg(long, default_value_t = 5)]
    queues: u64,
    /// How many producers there are, and how many workers. Each has its own connections
    #[arg(long, default_value_t = 50)]
    clients: u64,
    /// The jobs that each producer or worker has in hand at once
    #[arg(long, default_value_t = 10)]
    concurrency: u64,
    #[command(flatten)]
    field: Field,
}

fn main() -> Result<()> {
    if !common::is_wanted() {
        return Ok(());
    }
    let options = Options::parse();
    let Options { queues, clients, concurrency, field, .. } = &options;
    let cores = os::pin_to_last_core();
    println!("{}.", field.conditions(cores.len()));
    println!("{queues} queues; {clients} producers and {clients} workers, each with {concurrency} jobs in hand.\n");
    let mut rows = ["adding", "processing", "one, then the other", "both at once"]
        .map(|name| Row { name: name.into(), samples: Default::default() });
    for &contender in &field.servers {
        let server = field.builder(contender, &cores[..1]).start();
        options.run(&server, "both", options.jobs.div_ceil(5))?;
        let [add, process, both] = ["add", "process", "both"].map(|phase| options.run(&server, phase, options.jobs));
        let (add, process) = (add?, process?);
        let sum = Sample { cost: add.cost + process.cost, per_second: None, latency: None };
        for (row, sample) in rows.iter_mut().zip([add, process, sum, both?]) {
            row.samples.insert(contender, sample);
        }
    }
    print!("{}", report::group(&rows, &field.servers));
    Ok(())
}

impl Options {
    fn run(&self, server: &Server, phase: &str, jobs: u64) -> Result<Sample> {
        let counts = [jobs, self.queues, self.clients, self.concurrency].map(|count| count.to_string());
        let before = settled_cpu_time(server);
        let printed = run_app("bullmq_load.js", [server.port().to_string(), phase.into()].into_iter().chain(counts));
        let cost = (settled_cpu_time(server) - before).as_nanos() as f64 / jobs as f64;
        Ok(Sample { cost, per_second: Some(jobs as f64 / printed.trim().parse::<f64>()?), latency: None })
    }
}
