//! `moonwake status`

mod errors;
mod problems;
mod report;
mod screen;
mod shards;
mod stuck;
mod survey;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use report::StatusReport;
use survey::StatusSurvey;

use super::connection::{DEFAULT_URL, Target, TlsFiles};
use super::output::{BAD, CLEAR_SCREEN, printable};

/// Show a primary, its replicas, their lag, the busiest functions and their latest errors
///
/// Exits with 1 if anything is wrong, and says what.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  moonwake status
  moonwake status redis://replica-2:6379 --watch
  moonwake status redis://sentinel:26379 --master main
  moonwake status --json | jq '.servers[].lag_bytes'")]
pub struct StatusCommand {
    /// Any member of the topology, or a Sentinel
    #[arg(env = "MOONWAKE_URL", hide_env_values = true, default_value = DEFAULT_URL)]
    url: String,
    /// Refresh every second until interrupted
    #[arg(long)]
    watch: bool,
    /// Print JSON: one line for each refresh
    #[arg(long)]
    json: bool,
    /// A replica that is further behind than this is unhealthy
    #[arg(long, default_value_t = 10, value_name = "SECONDS")]
    max_lag: u64,
    #[command(flatten)]
    survey: StatusSurvey,
    #[command(flatten)]
    tls: TlsFiles,
}

const REFRESH: Duration = Duration::from_secs(1);

impl StatusCommand {
    pub fn run(self) -> Result<ExitCode> {
        let target = Target::parse(&self.url, &self.tls)?;
        let mut report = StatusReport::new(&self.survey.members(&target)?, None, self.max_lag);
        let mut open = self.show(&self.render(&report)?);
        while self.watch && open {
            std::thread::sleep(REFRESH);
            // A server that restarts should not end the watch.
            open = match self.survey.members(&target) {
                Ok(members) => {
                    report = StatusReport::new(&members, Some(&report), self.max_lag);
                    self.show(&self.render(&report)?)
                }
                Err(error) if self.json => self.show(&serde_json::json!({"error": format!("{error:#}")}).to_string()),
                Err(error) => self.show(&format!("{BAD}{}{BAD:#}", printable(&format!("{error:#}")))),
            };
        }
        Ok(if report.problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn render(&self, report: &StatusReport) -> Result<String> {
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
