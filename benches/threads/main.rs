//! Measures what bounds a primary with many unpipelined clients: the CPU of each thread. See `benches/README.md`.

#[path = "../common/mod.rs"]
mod common;

use std::thread;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use common::contender::{Contender, Field, settled_cpu_time};
use common::generator::{Generator, Pace, Until};
use common::support::{Server, run_app};
use common::table::{self, whole};
use common::{os, workload};

const CALLS: [&str; 3] = ["write/fixed-window", "plain/get", "plain/set"];
const JOBS: &str = "bullmq";
const PROJECTED_CORES: [usize; 3] = [4, 8, 16];

/// Compares moonwake's threads with Redis's and Valkey's io-threads. Nothing is pinned.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench threads --")]
struct Options {
    /// Run only the rows whose name contains one of these
    filters: Vec<String>,
    /// Each server is measured with one thread and with this many
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(3..))]
    threads: u16,
    #[arg(long, default_value_t = 200)]
    connections: usize,
    /// Threads that send the load. Give them the cores that the server does not use
    #[arg(long, default_value_t = 1)]
    generators: usize,
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// BullMQ jobs to add and process. They need tests/peers/apps/install
    #[arg(long, default_value_t = 20_000)]
    jobs: u64,
    #[command(flatten)]
    field: Field,
}

/// Nanoseconds of CPU for each operation.
#[derive(Clone, Copy)]
struct Cost {
    /// The thread that runs commands.
    executor: f64,
    busiest: f64,
    all: f64,
    per_second: f64,
}

fn main() -> Result<()> {
    if !common::is_wanted() {
        return Ok(());
    }
    let (options, cores) = (Options::parse(), os::cores());
    println!("{}. {} connections, no pipelining.", options.field.conditions(cores.len()), options.connections);
    for name in CALLS.into_iter().chain([JOBS]).filter(|name| common::is_selected(name, &options.filters)) {
        options.compare(name, &cores)?;
    }
    Ok(())
}

impl Options {
    fn compare(&self, name: &str, cores: &[usize]) -> Result<()> {
        let mut rows = table::heading(&[name, "Threads", "Executor ns", "Busiest ns", "All ns", "Per second"]);
        rows[0].extend(["Pipelined ns".into(), "One client p50 µs".into()]);
        let (mut peer, mut floor, mut ours) = (f64::NAN, f64::NAN, Vec::new());
        for (contender, threads, always) in self.field.servers.iter().flat_map(|each| self.settings(*each)) {
            let more = if always { "--io-threads-always-active yes" } else { "" };
            let server = self.field.builder(contender, cores).args(&format!("--io-threads {threads} {more}")).start();
            let cost = if name == JOBS {
                self.run_jobs(&server, contender)?
            } else {
                self.run_calls(&server, contender, name)?
            };
            let mut row = vec![contender.name().into(), format!("{threads}{}", if always { ", always" } else { "" })];
            row.extend([cost.executor, cost.busiest, cost.all, cost.per_second].map(whole));
            if name != JOBS {
                let pipelined = self.measure_calls(&server, contender, name, 32)?.executor;
                let mut alone = Generator::connect(&[server.port()], 1, workload::named(name)?.1)?;
                // The first run outlasts whatever the server set up for the load before.
                let mut run = |seconds| alone.run(Pace::Pipeline(1), Until::Elapsed(Duration::from_secs_f64(seconds)));
                let latency = run(1.2).and_then(|_| run(0.5))?.latency_micros(50.0);
                row.extend([whole(pipelined), format!("{latency:.1}")]);
                floor = if contender.is_stock() && threads == 1 { floor.min(pipelined) } else { floor };
            }
            peer = if contender.is_stock() && threads > 1 { peer.min(cost.executor) } else { peer };
            ours.extend((!contender.is_stock()).then_some(cost));
            rows.push(row);
        }
        println!("\n{}", table::markdown(&rows));
        if let [one, many, always] = ours[..] {
            summarise(one, many, always, peer, floor);
        }
        Ok(())
    }

    /// The threads, and whether every request is handed over.
    fn settings(&self, contender: Contender) -> impl Iterator<Item = (Contender, u16, bool)> {
        let all = [(contender, 1, false), (contender, self.threads, false), (contender, self.threads, true)];
        all.into_iter().take(if contender.is_stock() { 2 } else { 3 })
    }

    fn run_calls(&self, server: &Server, contender: Contender, name: &str) -> Result<Cost> {
        workload::named(name)?.0.set_up(server.port())?;
        self.measure_calls(server, contender, name, 1)
    }

    fn measure_calls(&self, server: &Server, contender: Contender, name: &str, depth: u64) -> Result<Cost> {
        let connect =
            |_| Generator::connect(&[server.port()], self.connections / self.generators, workload::named(name)?.1);
        let mut generators = (0..self.generators).map(connect).collect::<Result<Vec<_>>>()?;
        let mut run = |seconds: f64| {
            let until = Until::Elapsed(Duration::from_secs_f64(seconds));
            thread::scope(|scope| {
                let runs =
                    generators.iter_mut().map(|load| scope.spawn(move || load.run(Pace::Pipeline(depth), until)));
                let runs = runs.collect::<Vec<_>>().into_iter().map(|run| run.join().expect("a generator panicked"));
                Ok((runs.map(|outcome| Ok(outcome?.operations)).sum::<Result<u64>>()?, seconds))
            })
        };
        run(self.seconds / 4.0)?;
        measure(server, contender, || run(self.seconds))
    }

    /// A producer has one connection, and a worker two.
    fn run_jobs(&self, server: &Server, contender: Contender) -> Result<Cost> {
        let run = |jobs: u64| {
            let args =
                [&server.port().to_string(), "both", &jobs.to_string(), "5", &(self.connections / 3).to_string(), "1"];
            Ok((jobs, run_app("bullmq_load.js", args).trim().parse()?))
        };
        run(self.jobs / 5)?;
        measure(server, contender, || run(self.jobs))
    }
}

/// `run` gives how many operations it sent, and in how many seconds.
fn measure(server: &Server, contender: Contender, run: impl FnOnce() -> Result<(u64, f64)>) -> Result<Cost> {
    let (all_before, before) = (settled_cpu_time(server), os::thread_times(server.pid()));
    let (operations, seconds) = run()?;
    let (after, all) = (os::thread_times(server.pid()), settled_cpu_time(server) - all_before);
    let each = |time: Duration| time.as_nanos() as f64 / operations as f64;
    let first_worker = after.iter().filter(|(_, (name, _))| name == "worker-0").map(|(id, _)| id).min();
    let threads = after.iter().map(|(id, (_, time))| {
        let is_executor = if contender.is_stock() { *id == server.pid() } else { Some(id) == first_worker };
        (is_executor, each(*time - before.get(id).map_or(Duration::ZERO, |(_, time)| *time)))
    });
    Ok(Cost {
        executor: threads.clone().filter(|(is_executor, _)| *is_executor).map(|(_, nanos)| nanos).sum(),
        busiest: threads.map(|(_, nanos)| nanos).fold(0.0, f64::max),
        all: each(all),
        per_second: operations as f64 / seconds,
    })
}

/// An I/O worker may run a small batch itself, so what the executor needs is taken from the run that forbids that.
fn summarise(one: Cost, many: Cost, always: Cost, peer: f64, floor: f64) {
    for (cost, what) in
        [(peer, "main thread"), (floor, "pipelined cost")].into_iter().filter(|(cost, _)| !cost.is_nan())
    {
        println!("The better peer's {what} over our executor: {:.2}x", cost / always.executor);
    }
    println!("One thread over the busiest of several: {:.2}x", one.busiest / many.busiest);
    println!("All of several threads over one: {:.2}x", many.all / one.all);
    let ceilings = PROJECTED_CORES.map(|cores| {
        // The slower of the executor and an even share of the rest.
        let per_second = 1e9 / always.executor.max((always.all - always.executor) / (cores - 1) as f64);
        let unit = 10f64.powf(per_second.log10().floor() - 1.0);
        format!("{} on {cores} cores", whole((per_second / unit).round() * unit))
    });
    println!("Projected ceiling, a second: {}", ceilings.join(", "));
}
