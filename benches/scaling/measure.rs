//! Grows one topology replica by replica, and measures it at each size.

use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;
use serde::Serialize;

use crate::Options;
use crate::common::contender::{Contender, attach_replica, settled_cpu_time};
use crate::common::generator::{Generator, Outcome, Pace, Until};
use crate::common::support::{Builder, Client, Server};
use crate::common::template::Operations;
use crate::common::workload::Case;

/// It divides evenly among 1 to 4 replicas.
const READ_CONNECTIONS: usize = 48;
const WRITE_CONNECTIONS: usize = 8;
const FULL_SPEED: Pace = Pace::Pipeline(32);
/// For each second of `--seconds`, how many writes measure the primary's cost.
const WRITES_PER_SECOND: f64 = 300_000.0;
const LAG_PROBE_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Serialize)]
pub struct Point {
    pub server: Contender,
    pub threads: usize,
    pub replicas: usize,
    pub write_percent: u32,
    /// Whether the servers and the generator had fewer cores than threads.
    pub shares_cores: bool,
    pub reads_per_second: f64,
    pub reads_per_cpu_second: f64,
    /// At the fixed rate: p50, p99 and p99.9.
    pub latency_micros: [f64; 3],
    /// At the fixed rate: the median and the longest.
    pub lag_micros: Option<[f64; 2]>,
    pub primary_nanos_per_write: f64,
    pub primary_nanos_per_write_and_replica: Option<f64>,
}

pub struct Sweep<'a> {
    pub options: &'a Options,
    pub cores: &'a [usize],
    pub read: (Case, Operations),
    pub write: (Case, Operations),
    pub progress: ProgressBar,
}

impl Sweep<'_> {
    pub fn series(&self, contender: Contender, threads: usize) -> Result<Vec<Point>> {
        let mut servers = vec![self.builder(contender, threads, 0).start()];
        self.read.0.set_up(servers[0].port())?;
        self.write.0.set_up(servers[0].port())?;
        let mut points = Vec::<Point>::new();
        for &replicas in &self.options.replicas {
            self.progress.set_message(format!("{}, {threads} threads, {replicas} replicas", contender.name()));
            while servers.len() <= replicas {
                servers.push(attach_replica(self.builder(contender, threads, servers.len()), &servers[0]));
            }
            let (primary, readers) = (&servers[0], &servers[replicas.min(1)..]);
            let ports: Vec<_> = readers.iter().map(Server::port).collect();
            let mut reads = Generator::connect(&ports, READ_CONNECTIONS, self.read.1.clone())?;
            let mut writes = Generator::connect(&[primary.port()], WRITE_CONNECTIONS, self.write.1.clone())?;
            reads.run(FULL_SPEED, Until::Elapsed(self.duration() / 5))?;
            writes.run(FULL_SPEED, Until::Sent(10_000))?;

            let rate = f64::from(self.options.rate);
            // At a fixed rate, the cost of a write would depend on how many happen to share a wake-up.
            let (written, cpu) = with_cpu_time(&servers[..1], || {
                let outcome =
                    writes.run(FULL_SPEED, Until::Sent((WRITES_PER_SECOND * self.options.seconds).ceil() as u64));
                write_and_await(&mut primary.client(), replicas);
                outcome
            })?;
            let per_write = cpu.as_nanos() as f64 / written.operations as f64;
            let fewest = points.first().filter(|first| first.replicas < replicas);
            let per_replica =
                fewest.map(|first| (per_write - first.primary_nanos_per_write) / (replicas - first.replicas) as f64);

            for &write_percent in &self.options.writes {
                let write_rate = rate * f64::from(write_percent) / 100.0;
                let mut mixed = |pace| self.mixed(&mut reads, pace, &mut writes, write_rate);
                let (fast, cpu) = with_cpu_time(readers, || mixed(FULL_SPEED))?;
                let (paced, lag_micros) = std::thread::scope(|scope| {
                    let lag = scope.spawn(|| self.probe_lag(primary, replicas));
                    (mixed(Pace::Rate(rate - write_rate)), finished(lag))
                });
                let paced = paced?;
                points.push(Point {
                    server: contender,
                    threads,
                    replicas,
                    write_percent,
                    shares_cores: servers.len() * threads >= self.cores.len(),
                    reads_per_second: fast.per_second(),
                    reads_per_cpu_second: fast.operations as f64 / cpu.as_secs_f64(),
                    latency_micros: [50.0, 99.0, 99.9].map(|percentile| paced.latency_micros(percentile)),
                    lag_micros,
                    primary_nanos_per_write: per_write,
                    primary_nanos_per_write_and_replica: per_replica,
                });
                self.progress.inc(1);
            }
        }
        Ok(points)
    }

    /// Server `number` gets the next `threads` cores. The generator's is used only if one server needs it.
    fn builder(&self, contender: Contender, threads: usize, number: usize) -> Builder {
        let pool = &self.cores[..self.cores.len() - usize::from(threads < self.cores.len())];
        let cores: Vec<_> = pool.iter().copied().cycle().skip(number * threads).take(threads).collect();
        let setting = if contender.is_stock() { "io-threads" } else { "threads" };
        self.options.field.builder(contender, &cores).args(&format!("--{setting} {threads}"))
    }

    fn duration(&self) -> Duration {
        Duration::from_secs_f64(self.options.seconds)
    }

    fn length(&self) -> Until {
        Until::Elapsed(self.duration())
    }

    /// Gives the outcome of the reads.
    fn mixed(&self, reads: &mut Generator, pace: Pace, writes: &mut Generator, write_rate: f64) -> Result<Outcome> {
        std::thread::scope(|scope| {
            let writer = (write_rate > 0.0).then(|| scope.spawn(|| writes.run(Pace::Rate(write_rate), self.length())));
            let outcome = reads.run(pace, self.length());
            writer.map(finished).transpose().and(outcome)
        })
    }

    fn probe_lag(&self, primary: &Server, replicas: usize) -> Option<[f64; 2]> {
        let (mut client, start, mut lags) = (primary.client(), Instant::now(), Vec::new());
        while replicas > 0 && start.elapsed() < self.duration() {
            lags.push(write_and_await(&mut client, replicas));
            std::thread::sleep(LAG_PROBE_INTERVAL);
        }
        lags.sort();
        Some([lags.get(lags.len() / 2)?, lags.last()?].map(|lag| lag.as_secs_f64() * 1e6))
    }
}

/// Gives the time from a write's reply until all the replicas have it.
fn write_and_await(primary: &mut Client, replicas: usize) -> Duration {
    primary.call("INCR bench:mark").succeeds();
    let written = Instant::now();
    primary.call(format!("WAIT {replicas} 0")).is(replicas);
    written.elapsed()
}

fn finished<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn with_cpu_time(servers: &[Server], run: impl FnOnce() -> Result<Outcome>) -> Result<(Outcome, Duration)> {
    let total = || servers.iter().map(settled_cpu_time).sum::<Duration>();
    let before = total();
    Ok((run()?, total() - before))
}
