//! Trying a release on real calls before it is made.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::errors::Frame;
use super::library::{Libraries, home_of, payload};
use super::modules::Sources;
use crate::tool::connection::{MapReply, ServerConnection, Target};
use crate::tool::output::{BAD, Cell, GOOD, NOTICE, STRONG, count, duration, plain, printable, table};
use crate::tool::topology::Topology;

/// Keeps a connection from being closed as idle, which would end its shadow.
const PING_INTERVAL: Duration = Duration::from_millis(500);
/// For each function.
const EXAMPLES_SHOWN: usize = 3;

#[derive(clap::Args)]
#[command(next_help_heading = "Shadowing")]
pub struct ShadowOptions {
    /// First run the new code beside the live code for so long, on real calls, and stop if they differ
    #[arg(long = "shadow", value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..=86_000))]
    pub seconds: Option<u32>,
    /// Go on if replies or writes differ, as long as the new code does not crash
    #[arg(long, requires = "seconds", alias = "allow-differences")]
    accept_differences: bool,
    /// The share of a server's time that shadowing may take
    #[arg(long = "shadow-budget", default_value_t = 4, value_name = "PERCENT", requires = "seconds", value_parser = clap::value_parser!(u32).range(1..=100))]
    percent: u32,
}

/// What all the servers found.
#[derive(Default, Serialize)]
pub struct ShadowReport {
    functions: BTreeMap<String, ShadowFindings>,
    /// The functions of changed libraries that saw no call.
    not_called: Vec<String>,
    /// Why some replicas took no part.
    warnings: Vec<String>,
}

#[derive(Default, Serialize)]
struct ShadowFindings {
    compared: u64,
    undecided: u64,
    differences: u64,
    errors: u64,
    /// For all the calls compared.
    live_usec: f64,
    new_usec: f64,
    examples: Vec<ShownExample>,
}

#[derive(Serialize)]
struct ShownExample {
    server: String,
    /// `difference` or `error`.
    kind: String,
    call: String,
    live_reply: String,
    new_reply: String,
    live_writes: Vec<String>,
    new_writes: Vec<String>,
    traceback: Vec<Frame>,
}

/// A primary, and all the libraries that it is to have.
pub type Release<'a> = (&'a Target, &'a Libraries);

impl ShadowOptions {
    /// Shadows the primaries and their replicas, all at once. `changed` names the functions that it is about.
    pub fn run(
        &self,
        releases: &[Release],
        changed: BTreeSet<String>,
        sources: &BTreeMap<String, Sources>,
    ) -> Result<ShadowReport> {
        let (time, mut report) = (Duration::from_secs(self.seconds.unwrap_or(0).into()), ShadowReport::default());
        // Each with whether it is a primary, without which the release cannot go on.
        let (mut shadows, mut seen) = (Vec::new(), BTreeSet::new());
        for (primary, libraries) in releases {
            let payload = payload(libraries.values());
            let members = Topology::sharing_with(primary)?.members;
            for member in members.into_iter().filter(|member| seen.insert(member.target.to_string())) {
                let started = member.info.and_then(|_| self.start(&member.target, &payload, time));
                let is_primary = member.primary.is_none();
                shadows.extend(report.tolerate(started, is_primary)?.map(|server| (server, is_primary, *libraries)));
            }
        }
        let started = Instant::now();
        while let Some(left) = time.checked_sub(started.elapsed()) {
            std::thread::sleep(left.min(PING_INTERVAL));
            // A server that has gone says so when it is asked for its findings.
            shadows.iter_mut().for_each(|(server, ..)| drop(server.info("server")));
        }
        for (mut server, is_primary, libraries) in shadows {
            let found: Result<Vec<MapReply>> = server.ask(redis::cmd("FUNCTION").arg("SHADOW").arg("STOP"));
            for mut findings in report.tolerate(found, is_primary)?.unwrap_or_default() {
                let function: String = findings.take("function")?;
                let sources = home_of(libraries, &function).and_then(|library| sources.get(&library.name));
                report.functions.entry(function.clone()).or_default().add(
                    &function,
                    findings,
                    &server.target,
                    sources,
                )?;
            }
        }
        report.functions.retain(|_, findings| findings.compared + findings.undecided > 0);
        // Findings go by the live name, whose letter case may differ.
        let was_called = |name: &str| report.functions.keys().any(|live| live.eq_ignore_ascii_case(name));
        report.not_called = changed.into_iter().filter(|name| !was_called(name)).collect();
        Ok(report)
    }

    fn start(&self, target: &Target, payload: &[u8], time: Duration) -> Result<ServerConnection> {
        let (mut server, millis) = (target.connect()?, time.as_millis() as u64);
        let started = redis::cmd("FUNCTION")
            .arg("SHADOW")
            .arg("START")
            .arg(payload)
            .arg(millis)
            .arg(self.percent)
            .exec(&mut server.link);
        let is_unknown =
            started.as_ref().is_err_and(|error| error.detail().is_some_and(|it| it.starts_with("unknown subcommand")));
        ensure!(!is_unknown, "{target} cannot shadow: that takes a moonwake server with FUNCTION SHADOW");
        started.map_err(|error| target.explain(&error)).map(|()| server)
    }

    /// Whether the release may go on.
    pub fn judge(&self, report: &ShadowReport) -> Result<()> {
        let total = |figure: fn(&ShadowFindings) -> u64| report.functions.values().map(figure).sum::<u64>() as usize;
        let [errors, differences] = [total(|it| it.errors), total(|it| it.differences)];
        ensure!(errors == 0, "the new code failed on {}, so nothing was changed", count(errors, "call", "calls"));
        let undecided = report.undecided().join(", ");
        ensure!(
            undecided.is_empty(),
            "no call of {} could be compared, so nothing was changed: shadow for longer",
            printable(&undecided)
        );
        ensure!(
            differences == 0 || self.accept_differences,
            "the new code differed on {}, so nothing was changed: if it is meant to, add --accept-differences",
            count(differences, "call", "calls")
        );
        Ok(())
    }
}

impl ShadowReport {
    fn tolerate<T>(&mut self, outcome: Result<T>, is_needed: bool) -> Result<Option<T>> {
        match outcome {
            Err(error) if !is_needed => {
                self.warnings.push(format!("{error:#}"));
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// The functions whose new code ran out of time on every call that it was tried on.
    fn undecided(&self) -> Vec<&str> {
        self.functions.iter().filter(|(_, findings)| findings.compared == 0).map(|(name, _)| name.as_str()).collect()
    }

    pub fn lines(&self) -> Vec<String> {
        let heading = ["FUNCTION", "COMPARED", "DIFFERENT", "ERRORS", "LIVE MEAN", "NEW MEAN"];
        let mut lines =
            if self.functions.is_empty() { Vec::new() } else { table(&heading, 1, self.functions.iter().map(row)) };
        for findings in self.functions.values() {
            for kind in ["error", "difference"] {
                lines.extend(
                    findings
                        .examples
                        .iter()
                        .filter(|it| it.kind == kind)
                        .take(EXAMPLES_SHOWN)
                        .flat_map(ShownExample::lines),
                );
            }
        }
        lines.extend(self.functions.iter().filter(|(_, findings)| findings.undecided > 0).map(|(name, findings)| {
            format!(
                "{NOTICE}Undecided{NOTICE:#}: {} of {}, where the new code ran out of time and the live code was slow too",
                count(findings.undecided as usize, "call", "calls"),
                printable(name)
            )
        }));
        if !self.not_called.is_empty() {
            lines.push(format!(
                "{NOTICE}Saw no call{NOTICE:#}, so not compared: {}",
                printable(&self.not_called.join(", "))
            ));
        }
        lines.extend(
            self.warnings.iter().map(|cause| format!("{NOTICE}A replica took no part{NOTICE:#}: {}", printable(cause))),
        );
        lines
    }
}

fn row((name, findings): (&String, &ShadowFindings)) -> Vec<Cell> {
    let unwelcome = |count: u64| (count.to_string(), if count > 0 { BAD } else { GOOD });
    let mean = |usec: f64| plain((findings.compared > 0).then(|| duration(usec * 1000.0 / findings.compared as f64)));
    let (name, compared) = (plain(Some(printable(name))), plain(Some(findings.compared.to_string())));
    vec![
        name,
        compared,
        unwelcome(findings.differences),
        unwelcome(findings.errors),
        mean(findings.live_usec),
        mean(findings.new_usec),
    ]
}

impl ShadowFindings {
    fn add(&mut self, function: &str, mut found: MapReply, server: &Target, sources: Option<&Sources>) -> Result<()> {
        self.compared += found.take::<u64>("compared")?;
        self.undecided += found.take::<u64>("undecided")?;
        self.differences += found.take::<u64>("differences")?;
        self.errors += found.take::<u64>("errors")?;
        self.live_usec += found.take::<f64>("live_nsec")? / 1000.0;
        self.new_usec += found.take::<f64>("new_nsec")? / 1000.0;
        for mut example in found.take::<Vec<MapReply>>("examples")? {
            let lines: Vec<u32> = example.take("traceback")?;
            self.examples.push(ShownExample {
                server: server.to_string(),
                kind: example.take("kind")?,
                call: example.take("call")?,
                live_reply: example.take("live_reply")?,
                new_reply: example.take("new_reply")?,
                live_writes: example.take("live_writes")?,
                new_writes: example.take("new_writes")?,
                traceback: sources.map(|sources| sources.traceback(function, &lines)).unwrap_or_default(),
            });
        }
        Ok(())
    }
}

impl ShownExample {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("{STRONG}{}{STRONG:#}", printable(&self.call))];
        if self.live_reply != self.new_reply || self.live_writes == self.new_writes {
            lines.push(format!("  live reply:  {}", printable(&self.live_reply)));
            lines.push(format!("  new reply:   {}", printable(&self.new_reply)));
        }
        lines.extend(self.traceback.iter().map(|frame| format!("    {frame}")));
        if self.live_writes != self.new_writes && self.kind != "error" {
            for (label, writes) in [("live writes:", &self.live_writes), ("new writes: ", &self.new_writes)] {
                let writes: Vec<_> = writes.iter().map(printable).collect();
                lines.push(format!(
                    "  {label} {}",
                    if writes.is_empty() { "none".into() } else { writes.join(&format!("\n{:15}", "")) }
                ));
            }
        }
        lines
    }
}
