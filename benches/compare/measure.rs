//! Measures one case on each server.
//!
//! Every server gets the same operations in the same number, so each ends with the same data and as much log.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use indicatif::ProgressBar;

use crate::Options;
use crate::common::contender::{Contender, attach_replica, settled_cpu_time};
use crate::common::generator::{Generator, Outcome, Pace, Until};
use crate::common::median;
use crate::common::report::{Row, Sample};
use crate::common::support::Server;
use crate::common::workload::{Case, Group, Subject};

pub struct Bench<'a> {
    pub options: &'a Options,
    pub cores: &'a [usize],
    pub progress: ProgressBar,
}

/// By row, how long the warm-up and the measured run last.
type Lengths = Vec<[Until; 2]>;

impl Bench<'_> {
    pub fn measure(&self, group: &Group, case: &Case) -> Vec<Row> {
        let seconds = Duration::from_secs_f64(self.options.seconds);
        let mut lengths = vec![[Until::Elapsed(seconds / 5), Until::Elapsed(seconds)]; case.rows.len()];
        let mut rounds: BTreeMap<Contender, Vec<Vec<Sample>>> = BTreeMap::new();
        for &contender in (0..self.options.rounds).flat_map(|_| &self.options.field.servers) {
            // The harness panics on trouble. One server's failure should not cost the rest of a long run.
            let round = catch_unwind(AssertUnwindSafe(|| self.round(contender, group, case, &mut lengths)));
            match round.unwrap_or_else(|_| Err(anyhow!("see above"))) {
                Ok(samples) => rounds.entry(contender).or_default().push(samples),
                Err(error) => {
                    self.progress.suspend(|| eprintln!("{} failed in {}: {error:#}", contender.name(), group.name))
                }
            }
        }
        let row = |(index, name): (usize, &String)| {
            let median = |rounds: &Vec<Vec<Sample>>| {
                median(rounds.iter().map(|round| round[index]).collect(), |sample| sample.cost)
            };
            Row { name: name.clone(), samples: rounds.iter().map(|(who, rounds)| (*who, median(rounds))).collect() }
        };
        case.rows.keys().enumerate().map(row).collect()
    }

    fn round(&self, contender: Contender, group: &Group, case: &Case, lengths: &mut Lengths) -> Result<Vec<Sample>> {
        let measured = self.options.field.builder(contender, &self.cores[..1]);
        let (subject, primary) = if case.subject == Subject::Primary {
            (measured.start(), None)
        } else {
            // The primary keeps off the measured core, and holds all that a frozen replica misses.
            let spare = &self.cores[1.min(self.cores.len() - 1)..][..1];
            let limits = "--client-output-buffer-limit 'replica 0 0 0' --repl-backlog-size 1gb";
            let primary = self.options.field.builder(contender, spare).args(limits).start();
            case.set_up(primary.port())?;
            (attach_replica(measured, &primary), Some(primary))
        };
        if primary.is_none() {
            case.set_up(subject.port())?;
        }
        let stage = Stage { kind: case.subject, subject: &subject, primary: primary.as_ref().unwrap_or(&subject) };
        let sample = |(row, lengths): (&String, &mut [Until; 2])| {
            self.progress.inc(1);
            let port = if case.subject == Subject::Replica { subject.port() } else { stage.primary.port() };
            let mut generator = Generator::connect(&[port], self.options.connections, case.operations(row)?)?;
            let mut run =
                |length| stage.run(&mut generator, self.options.pace(group), length).with_context(|| row.clone());
            let [warm_up, in_earnest] = lengths;
            run(warm_up)?;
            run(in_earnest)
        };
        case.rows.keys().zip(lengths).map(sample).collect()
    }
}

/// The running servers of one round.
struct Stage<'a> {
    kind: Subject,
    subject: &'a Server,
    primary: &'a Server,
}

impl Stage<'_> {
    /// Measures one run, and fixes `length` at the number of operations that it had.
    fn run(&self, generator: &mut Generator, pace: Pace, length: &mut Until) -> Result<Sample> {
        let before = settled_cpu_time(self.subject);
        if self.kind == Subject::CatchingUp {
            self.subject.pause();
        }
        let outcome = generator.run(pace, *length)?;
        *length = Until::Sent(outcome.operations);
        let (per_second, latency) = self.finish(&outcome);
        let cost = (settled_cpu_time(self.subject) - before).as_nanos() as f64 / outcome.operations as f64;
        Ok(Sample { cost, per_second: Some(per_second), latency })
    }

    /// Lets a measured replica apply the load. Gives the subject's throughput and latency.
    fn finish(&self, outcome: &Outcome) -> (f64, Option<[f64; 2]>) {
        if matches!(self.kind, Subject::Primary | Subject::Replica) {
            return (outcome.per_second(), Some([50.0, 99.0].map(|percentile| outcome.latency_micros(percentile))));
        }
        let start = Instant::now();
        self.subject.resume();
        // Unlike polling, WAIT costs the replica next to nothing.
        self.primary.client().pipeline(["INCR bench:mark", "WAIT 1 0"])[1].is(1);
        let following = if self.kind == Subject::Following { outcome.elapsed } else { Duration::ZERO };
        (outcome.operations as f64 / (following + start.elapsed()).as_secs_f64(), None)
    }
}
