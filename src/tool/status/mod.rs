//! `moonwake status`

mod errors;
mod report;
mod screen;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use report::Report;

use super::connection::{DEFAULT_URL, Target, Tls};
use super::output::{BAD, CLEAR_SCREEN, printable};
use super::topology::Topology;

/// Show a primary, its replicas, their lag, the busiest functions and their latest errors
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  moonwake status
  moonwake status redis://replica-2:6379 --watch
  moonwake status --json | jq '.servers[].lag_bytes'")]
pub struct Status {
    /// Any member of the topology
    #[arg(env = "MOONWAKE_URL", hide_env_values = true, default_value = DEFAULT_URL)]
    url: String,
    /// Refresh every second until interrupted
    #[arg(long)]
    watch: bool,
    /// Print JSON: one line for each refresh
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tls: Tls,
}

const REFRESH: Duration = Duration::from_secs(1);

impl Status {
    pub fn run(self) -> Result<ExitCode> {
        let target = Target::parse(&self.url, &self.tls)?;
        let mut report = Report::new(&Topology::around(&target)?, None);
        let mut open = self.show(&self.render(&report)?);
        while self.watch && open {
            std::thread::sleep(REFRESH);
            // A server that restarts should not end the watch.
            open = match Topology::around(&target) {
                Ok(topology) => {
                    report = Report::new(&topology, Some(&report));
                    self.show(&self.render(&report)?)
                }
                Err(error) if self.json => self.show(&serde_json::json!({"error": format!("{error:#}")}).to_string()),
                Err(error) => self.show(&format!("{BAD}{}{BAD:#}", printable(&format!("{error:#}")))),
            };
        }
        Ok(ExitCode::SUCCESS)
    }

    fn render(&self, report: &Report) -> Result<String> {
        Ok(if self.json { serde_json::to_string(report)? } else { screen::render(report) })
    }

    /// Gives whether anyone is still reading.
    fn show(&self, frame: &str) -> bool {
        let mut terminal = std::io::stdout();
        if self.watch && !self.json && terminal.is_terminal() {
            let _ = terminal.write_all(CLEAR_SCREEN);
        }
        anstream::stdout().write_all(format!("{frame}\n").as_bytes()).is_ok()
    }
}
