//! Load that is written in place as commands, and what it costs or has to wait.

use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::contender::settled_cpu_time;
use super::generator::{Generator, Outcome, Pace, Until};
use super::support::Server;
use super::template::{Operations, Order};

/// A generator whose operation is the commands in `lines`.
pub fn generator(
    server: &Server,
    connections: usize,
    lines: &[impl ToString],
    keys: u64,
    order: Order,
) -> Result<Generator> {
    let lines: Vec<_> = lines.iter().map(ToString::to_string).collect();
    Generator::connect(&[server.port()], connections, Operations::new(&lines, "", keys, 1, order)?)
}

/// Sends `line` once for each key.
pub fn fill(server: &Server, line: &str, keys: u64) -> Result<()> {
    generator(server, 1, &[line], keys, Order::Sweep)?.run(Pace::Pipeline(500), Until::Sent(keys)).map(drop)
}

/// Runs the load, and also gives the nanoseconds of the server's CPU that each operation took.
pub fn cpu_each(server: &Server, load: &mut Generator, pace: Pace, until: Until) -> Result<(Outcome, f64)> {
    let before = settled_cpu_time(server);
    let outcome = load.run(pace, until)?;
    let each = (settled_cpu_time(server) - before).as_nanos() as f64 / outcome.operations as f64;
    Ok((outcome, each))
}

/// Keeps the load going at `rate` while `event` runs, and gives the longest wait in milliseconds.
pub fn longest_wait(load: &mut Generator, rate: f64, event: impl FnOnce() + Send) -> Result<f64> {
    thread::scope(|scope| {
        let event = scope.spawn(|| {
            // The load must be under way first.
            thread::sleep(Duration::from_millis(30));
            event();
        });
        let mut longest = 0f64;
        while !event.is_finished() {
            let outcome = load.run(Pace::Rate(rate), Until::Elapsed(Duration::from_millis(100)))?;
            longest = longest.max(outcome.longest_millis());
        }
        Ok(longest)
    })
}

/// The longest wait in two seconds when nothing else happens.
pub fn usual_wait(load: &mut Generator, rate: f64) -> Result<f64> {
    let mut wait = |seconds| longest_wait(load, rate, || thread::sleep(Duration::from_secs(seconds)));
    // The first seconds let the disk catch up with the filling.
    wait(3).and_then(|_| wait(2))
}
