//! Measures what snapshots, start-up and the log cost, for moonwake and the peers. See `benches/README.md`.

#[path = "../common/mod.rs"]
mod common;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use common::contender::Field;
use common::generator::{Generator, Pace, Until};
use common::load::{cpu_each, fill, generator, longest_wait, usual_wait};
use common::support::{Client, Server, wait_until};
use common::table::{Rows, heading, markdown, whole};
use common::template::Order;
use common::{os, workload};

const CONNECTIONS: usize = 50;
const SET: &str = "SET key:<key> <text:24><rand>";

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Snapshot,
    StartUp,
    Log,
}

/// Measures what snapshots, start-up and the log cost.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench persistence --")]
struct Options {
    #[arg(default_values = ["snapshot", "start-up", "log"])]
    parts: Vec<Part>,
    /// Multiplies the number of keys and members
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Writes a second during a snapshot
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// How long each run of the log's cost lasts
    #[arg(long, default_value_t = 3.0)]
    seconds: f64,
    #[command(flatten)]
    field: Field,
}

struct Bench {
    options: Options,
    /// A fork or a background thread may use the generator's core too, as on any machine with a core to spare.
    cores: Vec<usize>,
}

fn main() -> Result<()> {
    if !common::is_wanted() {
        return Ok(());
    }
    let bench = Bench { options: Options::parse(), cores: os::pin_to_last_core() };
    println!("{}\n", bench.options.field.conditions(bench.cores.len()));
    for part in &bench.options.parts {
        let rows = match part {
            Part::Snapshot => bench.snapshots()?,
            Part::StartUp => bench.start_ups()?,
            Part::Log => bench.log_costs()?,
        };
        println!("{}", markdown(&rows));
    }
    Ok(())
}

/// Gives the most bytes that the server and its children took while `work` ran.
fn with_peak_memory<T>(server: &Server, work: impl FnOnce() -> T) -> (T, f64) {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let sampler = scope.spawn(|| {
            let mut peak = os::proportional_bytes(server.pid());
            while !is_done.load(Relaxed) {
                thread::sleep(Duration::from_millis(20));
                peak = peak.max(os::proportional_bytes(server.pid()));
            }
            peak
        });
        let outcome = work();
        is_done.store(true, Relaxed);
        (outcome, sampler.join().expect("cannot sample memory"))
    })
}

fn run_to_end(client: &mut Client, command: &str) {
    client.call(command).succeeds();
    wait_until("it has ended", || !client.call("INFO persistence").text().contains("_in_progress:1"));
}

impl Bench {
    fn scaled(&self, count: u64) -> u64 {
        ((count as f64 * self.options.scale) as u64).max(1)
    }

    fn snapshots(&self) -> Result<Rows> {
        let mut rows =
            heading(&["Under writes", "Server", "Usual longest wait, ms", "During it, ms", "Extra memory", "Seconds"]);
        let datasets = [
            ("keys", SET, self.scaled(2_000_000)),
            ("members", "ZADD big <rand> member:<key>", self.scaled(5_000_000)),
        ];
        // Each command gets a fresh server, which has no spare memory left over from an earlier snapshot.
        for ((unit, line, count), command) in
            datasets.into_iter().flat_map(|set| [(set, "BGSAVE"), (set, "BGREWRITEAOF")])
        {
            for &contender in &self.options.field.servers {
                let server = self.options.field.without_compaction(contender, &self.cores).start();
                fill(&server, line, count)?;
                let (mut writes, rate) =
                    (generator(&server, CONNECTIONS, &[line], count, Order::Random)?, self.options.rate.into());
                let usual = usual_wait(&mut writes, rate)?;
                let mut during = || longest_wait(&mut writes, rate, || run_to_end(&mut server.client(), command));
                // Sampling memory stalls a process, so each is measured in a run of its own.
                let before = os::proportional_bytes(server.pid());
                let (outcome, peak) = with_peak_memory(&server, &mut during);
                let started = Instant::now();
                let longest = outcome.and_then(|_| during())?;
                rows.push(vec![
                    format!("{command}, {} {unit}", whole(count as f64)),
                    contender.name().into(),
                    format!("{usual:.1}"),
                    format!("{longest:.1}"),
                    format!("{:.0}%", 100.0 * (peak / before - 1.0)),
                    format!("{:.2}", started.elapsed().as_secs_f64()),
                ]);
            }
        }
        Ok(rows)
    }

    fn start_ups(&self) -> Result<Rows> {
        let keys = self.scaled(5_000_000);
        let title = format!("Seconds to start on {} keys", whole(keys as f64));
        let mut rows = heading(&[&title, "From the log", "From a compacted log", "From dump.rdb"]);
        for &contender in &self.options.field.servers {
            let mut server = self.options.field.without_compaction(contender, &self.cores).start();
            fill(&server, SET, keys)?;
            let mut row = vec![contender.name().to_owned()];
            for steps in [&[][..], &["BGREWRITEAOF"], &["SAVE"]] {
                steps.iter().for_each(|command| run_to_end(&mut server.client(), command));
                if steps == ["SAVE"] {
                    server.client().call("CONFIG SET appendonly no").is("OK");
                    server.set_args("--appendonly no --save ''");
                }
                server.terminate();
                let started = Instant::now();
                server.spawn();
                // Finer than the harness's own waiting.
                while !server.log().contains("Ready to accept") && started.elapsed() < common::support::PATIENCE {
                    thread::sleep(Duration::from_millis(2));
                }
                row.push(format!("{:.2}", started.elapsed().as_secs_f64()));
                server.client().call("DBSIZE").is(keys);
            }
            rows.push(row);
        }
        Ok(rows)
    }

    fn log_costs(&self) -> Result<Rows> {
        let mut rows = heading(&[
            "The log's cost",
            "Server",
            "Calls/s without",
            "With",
            "Loss",
            "CPU per call without, ns",
            "With",
        ]);
        for (name, depth) in [("write/fixed-window", 32), ("write/sliding-window", 32), ("write/fixed-window", 1)] {
            let (case, operations) = workload::named(name)?;
            for &contender in &self.options.field.servers {
                let measure = |appendonly| -> Result<_> {
                    let builder = self.options.field.builder(contender, &self.cores[..1]);
                    let server = builder.args(&format!("--appendonly {appendonly}")).start();
                    case.set_up(server.port())?;
                    let mut calls = Generator::connect(&[server.port()], CONNECTIONS, operations.clone())?;
                    let length = Until::Elapsed(Duration::from_secs_f64(self.options.seconds));
                    let (outcome, cpu) = cpu_each(&server, &mut calls, Pace::Pipeline(depth), length)?;
                    Ok((outcome.per_second(), cpu))
                };
                let (without, with) = (measure("no")?, measure("yes")?);
                let loss = format!("{:.0}%", 100.0 * (1.0 - with.0 / without.0));
                let title = format!("{name}, pipeline {depth}");
                rows.push(vec![
                    title,
                    contender.name().into(),
                    whole(without.0),
                    whole(with.0),
                    loss,
                    whole(without.1),
                    whole(with.1),
                ]);
            }
        }
        Ok(rows)
    }
}
