//! Keeps a primary and a replica under a steady load while their Lua code keeps changing. See `benches/README.md`.

#[path = "../common/mod.rs"]
mod common;

use std::thread;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use common::contender::{Contender, Field, attach_replica, settled_cpu_time};
use common::generator::{Generator, Outcome, Pace, Until};
use common::load::{cpu_each, fill, generator};
use common::os;
use common::support::Server;
use common::table::{heading, markdown, whole};
use common::template::Order;
use common::workload::{self, Subject};

/// Rows of `benches/workloads`. Each goes to the server that it names as its subject.
const MIX: [&str; 10] = [
    "write/fixed-window",
    "write/sliding-window",
    "write/queue",
    "varied-write/cart",
    "varied-write/leaderboard",
    "varied-write/session-touch",
    "read/range-arithmetic",
    "varied-read/many-keys",
    "varied-read/neighbours",
    "varied-read/receipt",
];
/// The libraries that keep changing, how often one is replaced, and how often each server calls one.
const LIBRARIES: u64 = 20;
const REPLACEMENTS_A_SECOND: f64 = 3.0;
const CALLS_A_SECOND: f64 = 50.0;
/// Differs each time that it is sent. Its loop is compiled in the first run, and is many times slower if it cannot be.
const CODE: &str = "local sum = 0 for i = 1, 20000 do sum = sum + math.abs(i - <seq>) end return sum";

/// Prints the memory and the speed of a primary and a replica at intervals, under a steady load.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench soak --", mut_arg("servers", |servers| servers.default_value("moonwake")))]
struct Options {
    #[arg(long, default_value_t = 30)]
    minutes: u64,
    /// The seconds of load between two lines of the table
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..))]
    interval: u64,
    /// Operations a second in the mix
    #[arg(long, default_value_t = 3_000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// New scripts a second for each server
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    scripts: u32,
    #[command(flatten)]
    field: Field,
}

/// One server, and the loads that it takes.
struct Side {
    server: Server,
    /// Each with its rate.
    steady: Vec<(Generator, f64)>,
    /// Calls to a function that never changes, and scripts never seen before. Both are slow unless compiled.
    probes: [Generator; 2],
}

fn main() -> Result<()> {
    if !common::is_wanted() {
        return Ok(());
    }
    let (options, cores) = (Options::parse(), os::pin_to_last_core());
    println!(
        "{}; {} operations and {} new scripts a second.",
        options.field.conditions(cores.len()),
        options.rate,
        options.scripts
    );
    for &contender in &options.field.servers {
        println!("\n### {}\n", contender.name());
        soak(&options, start(&options, contender, &cores)?)?;
    }
    Ok(())
}

fn start(options: &Options, contender: Contender, cores: &[usize]) -> Result<[Side; 2]> {
    let builder = options.field.builder(contender, cores);
    let primary = builder.clone().start();
    let mix = MIX.into_iter().map(workload::named).collect::<Result<Vec<_>>>()?;
    mix.iter().try_for_each(|(case, _)| case.set_up(primary.port()))?;
    fill(&primary, &load_library("lasting"), 1)?;
    fill(&primary, &load_library("changing<key>"), LIBRARIES)?;

    let replica = attach_replica(builder, &primary);
    let mut sides = [Side::new(primary, options)?, Side::new(replica, options)?];
    let rate = f64::from(options.rate) / MIX.len() as f64;
    for (case, operations) in mix {
        let side = &mut sides[usize::from(case.subject == Subject::Replica)];
        side.steady.push((Generator::connect(&[side.server.port()], 5, operations)?, rate));
    }
    let replacing = generator(&sides[0].server, 1, &[load_library("changing<key>")], LIBRARIES, Order::Random)?;
    sides[0].steady.push((replacing, REPLACEMENTS_A_SECOND));
    Ok(sides)
}

/// The command that loads a library with one function, both called `name`.
fn load_library(name: &str) -> String {
    format!(
        r##"FUNCTION LOAD REPLACE "#!lua name={name}\n redis.register_function{{
            function_name = '{name}', flags = {{ 'no-writes' }}, callback = function() {CODE} end }}""##
    )
}

fn soak(options: &Options, mut sides: [Side; 2]) -> Result<()> {
    let mut rows = heading(&[
        "Seconds",
        "Server",
        "Resident MB",
        "CPU ns each",
        "Old function, ns",
        "New script, ns",
        "Longest wait, ms",
    ]);
    let mut printed = 0;
    for interval in 1..=(options.minutes * 60).div_ceil(options.interval) {
        let before = sides.each_ref().map(|side| settled_cpu_time(&side.server));
        let outcomes = run_steady(&mut sides, Duration::from_secs(options.interval))?;
        let after = sides.each_ref().map(|side| settled_cpu_time(&side.server));
        for (at, (side, name)) in sides.iter_mut().zip(["primary", "replica"]).enumerate() {
            let operations: u64 = outcomes[at].iter().map(|outcome| outcome.operations).sum();
            let [old, new] = side.probe()?;
            rows.push(vec![
                (interval * options.interval).to_string(),
                name.into(),
                format!("{:.1}", os::resident_bytes(side.server.pid()) / 1e6),
                whole((after[at] - before[at]).as_nanos() as f64 / operations as f64),
                whole(old),
                whole(new),
                format!("{:.1}", outcomes[at].iter().map(Outcome::longest_millis).fold(0.0, f64::max)),
            ]);
        }
        // The heading is wider than any figure, so earlier lines stay as they were printed.
        let table = markdown(&rows);
        print!("{}", &table[printed..]);
        printed = table.len();
    }
    Ok(())
}

/// Runs every steady load at once, and gives each side's outcomes.
fn run_steady(sides: &mut [Side; 2], time: Duration) -> Result<Vec<Vec<Outcome>>> {
    thread::scope(|scope| {
        let threads = sides.each_mut().map(|side| {
            let loads = side.steady.iter_mut();
            Vec::from_iter(loads.map(|(load, rate)| scope.spawn(|| load.run(Pace::Rate(*rate), Until::Elapsed(time)))))
        });
        let join = |thread: thread::ScopedJoinHandle<_>| thread.join().expect("a load failed");
        threads.into_iter().map(|side| side.into_iter().map(join).collect()).collect()
    })
}

impl Side {
    fn new(server: Server, options: &Options) -> Result<Self> {
        let load = |line: &str| generator(&server, 4, &[line], LIBRARIES, Order::Random);
        let new_scripts = |name: &str| load(&format!("EVAL_RO \"{CODE} -- {name}\" 0"));
        let steady =
            vec![(new_scripts("steady")?, options.scripts.into()), (load("FCALL_RO changing<key> 0")?, CALLS_A_SECOND)];
        let probes = [load("FCALL_RO lasting 0")?, new_scripts("probe")?];
        Ok(Self { server, steady, probes })
    }

    /// The CPU per call of each probe, in a short burst.
    fn probe(&mut self) -> Result<[f64; 2]> {
        let burst = |load| cpu_each(&self.server, load, Pace::Pipeline(32), Until::Sent(200));
        let [old, new] = self.probes.each_mut().map(burst);
        Ok([old?.1, new?.1])
    }
}
