//! `moonwake check-data`

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::output::{BAD, GOOD, count, printable, say};
use crate::config::Config;
use crate::persistence::files::{Disk, LocalDisk, check, repair};

/// Verify a stopped server's data directory by loading it
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  moonwake check-data /var/lib/moonwake\n  moonwake check-data --repair /var/lib/moonwake"
)]
pub struct CheckData {
    /// The directory: moonwake's, Redis's or Valkey's
    dir: PathBuf,
    /// Drop what keeps a server from starting, say what that was, and keep a copy of each file that changes
    #[arg(long)]
    repair: bool,
    /// The snapshot's file name
    #[arg(long, default_value = "dump.rdb")]
    dbfilename: String,
    /// As the server has it: with no, a snapshot is loaded in preference to Redis's log
    #[arg(long, default_value = "yes", value_parser = ["yes", "no"])]
    appendonly: String,
}

impl CheckData {
    pub fn run(self) -> Result<ExitCode> {
        let disk = LocalDisk::lock(&self.dir).with_context(|| format!("cannot use {}", self.dir.display()))?;
        let (disk, mut config): (Arc<dyn Disk>, _) = (Arc::new(disk), Config::default());
        (config.dbfilename, config.appendonly, config.databases) = (self.dbfilename, self.appendonly == "yes", 1 << 16);
        if self.repair {
            repair(&disk, &config, &mut |step| say!("{}", printable(&step))).context("cannot repair it")?;
        }
        let findings = check(&disk, &config);
        for finding in &findings {
            match finding {
                Ok(content) => say!("{GOOD}ok{GOOD:#}   {}", printable(content)),
                Err(error) => say!("{BAD}bad{BAD:#}  {}", printable(&error.to_string())),
            }
        }
        let faults: Vec<_> = findings.iter().filter_map(|finding| finding.as_ref().err()).collect();
        let problems = count(faults.len(), "problem", "problems");
        match faults[..] {
            [] if findings.is_empty() => bail!("{} holds no data files", self.dir.display()),
            [] => Ok(ExitCode::SUCCESS),
            _ if faults.iter().any(|fault| fault.is_damage) && !self.repair => {
                bail!("found {problems}: restore a backup, or use --repair to keep what can be kept")
            }
            _ => bail!("found {problems} that --repair cannot mend"),
        }
    }
}
