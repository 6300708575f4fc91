//! One of the servers that `up` runs.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::process::{Child, Command};

use super::SERVE;
use crate::tool::connection::Target;

const POLL: Duration = Duration::from_millis(20);

/// What all the servers have in common.
pub struct Setup<'a> {
    pub root: &'a Path,
    pub primary_port: u16,
    /// As moonwake-server takes them.
    pub settings: &'a [OsString],
    pub password: Option<String>,
}

pub struct Server {
    pub role: &'static str,
    pub port: u16,
    pub target: Target,
    /// Waiting for it closes its input first, which is its cue to shut down.
    pub process: Child,
    /// The server writes it once it is ready.
    pid_file: PathBuf,
    log: BufReader<File>,
    unfinished_line: Vec<u8>,
}

impl Server {
    /// Number 0 is the primary.
    pub fn spawn(setup: &Setup, number: u16) -> Result<Self> {
        let (role, port) = (if number == 0 { "primary" } else { "replica" }, setup.primary_port + number);
        let dir =
            std::path::absolute(setup.root.join(if number == 0 { role.into() } else { format!("{role}-{number}") }))?;
        let (log, pid_file) = (dir.join("server.log"), dir.join("server.pid"));
        let output = std::fs::create_dir_all(&dir).and_then(|()| File::create(&log));
        let output = output.with_context(|| format!("cannot use {}", dir.display()))?;
        // One that was killed has left it behind.
        let _ = std::fs::remove_file(&pid_file);

        // What comes last wins over a config file.
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(SERVE).args(setup.settings).args(["--port", &port.to_string(), "--dir"]).arg(&dir);
        command.args(["--daemonize", "no", "--logfile", "", "--pidfile"]).arg(&pid_file);
        if number > 0 {
            command.args(["--replicaof", "127.0.0.1", &setup.primary_port.to_string()]);
            command.args(setup.password.iter().flat_map(|password| ["--masterauth", password]));
        }
        // In a group of its own, a server is spared the terminal's Ctrl-C and can be stopped in its turn.
        command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output).process_group(0).kill_on_drop(true);
        let (target, log) = (Target::local(port, setup.password.as_deref())?, BufReader::new(File::open(log)?));
        let process = command.spawn().context("cannot start a server")?;
        Ok(Self { role, port, target, process, pid_file, log, unfinished_line: Vec::new() })
    }

    /// The lines that it has logged since the last call.
    pub fn news(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        while self.log.read_until(b'\n', &mut self.unfinished_line).is_ok()
            && self.unfinished_line.pop_if(|end| *end == b'\n').is_some()
        {
            lines.push(String::from_utf8_lossy(&std::mem::take(&mut self.unfinished_line)).into_owned());
        }
        lines
    }

    /// Until it serves clients and, if it is a replica, has its primary's data.
    pub async fn wait_until_ready(&mut self) -> Result<()> {
        let is_linked = |target: &Target| -> Result<bool> {
            Ok(target.connect()?.info("replication")?.text("master_link_status").is_none_or(|status| status == "up"))
        };
        while self.process.try_wait()?.is_none() {
            if self.pid_file.exists() && is_linked(&self.target)? {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
        let cause = self.news().pop().unwrap_or("it gave no reason".into());
        let advice = if cause.contains("in use") { "; choose another with --port" } else { "" };
        bail!("the {} did not start: {cause}{advice}", self.role)
    }
}
