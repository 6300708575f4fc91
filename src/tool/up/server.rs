//! One of the servers that `up` runs.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use tokio::process::{Child, Command};

use super::layout::{Arrangement, FleetLayout};
use super::{POLL, SERVE};
use crate::tool::connection::{Fields, Target};
use crate::tool::output::{BAD, FAINT, NOTICE, printable, say};
use crate::tool::topology::connect_to_member;

/// What all the servers have in common.
pub struct Setup<'a> {
    pub root: &'a Path,
    /// As moonwake-server takes them.
    pub settings: &'a [OsString],
    pub password: Option<String>,
}

pub struct ServerProcess {
    label: String,
    pub shard: u16,
    pub port: u16,
    pub target: Target,
    /// Waiting for it closes its input first, which is its cue to shut down.
    pub process: Child,
    /// The server writes it once it is ready.
    pid_file: PathBuf,
    is_coordinated: bool,
    log: BufReader<File>,
    unfinished_line: Vec<u8>,
}

impl ServerProcess {
    pub fn spawn(setup: &Setup, layout: FleetLayout, number: u16, coordinator: Option<&str>) -> Result<Self> {
        let (label, shard, port) = (layout.label(number), layout.shard_of(number), layout.first_port + number);
        let dir = std::path::absolute(setup.root.join(layout.folder(number)))?;
        let (log, pid_file) = (dir.join("server.log"), dir.join("server.pid"));
        let output = std::fs::create_dir_all(&dir).and_then(|()| File::create(&log));
        let output = output.with_context(|| format!("cannot use {}", dir.display()))?;
        // One that was killed has left it behind.
        let _ = std::fs::remove_file(&pid_file);

        // What comes last wins over a config file.
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(SERVE).args(setup.settings).args(["--port", &port.to_string(), "--dir"]).arg(&dir);
        command.args(["--daemonize", "no", "--logfile", "", "--pidfile"]).arg(&pid_file);
        if let Some(url) = coordinator {
            command.args(["--coordinator", url, "--shard", &layout.shard_name(shard)]);
        } else if number > 0 {
            command.args(["--replicaof", "127.0.0.1", &layout.first_port.to_string()]);
        }
        if let Arrangement::Cluster(_) = layout.arrangement {
            command.args(["--cluster-enabled", "yes"]);
        }
        command.args(setup.password.iter().flat_map(|password| ["--masterauth", password]));
        // In a group of its own, a server is spared the terminal's Ctrl-C and can be stopped in its turn.
        command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output).process_group(0).kill_on_drop(true);
        let (target, log) = (Target::local(port, setup.password.as_deref())?, BufReader::new(File::open(log)?));
        let process = command.spawn().context("cannot start a server")?;
        Ok(Self {
            label,
            shard,
            port,
            target,
            process,
            pid_file,
            is_coordinated: coordinator.is_some(),
            log,
            unfinished_line: Vec::new(),
        })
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

    /// Gives whether it still runs.
    pub fn show_news(&mut self) -> bool {
        self.news().iter().for_each(|line| show_logged(&self.label, line));
        let Ok(Some(status)) = self.process.try_wait() else { return true };
        let place = if self.is_coordinated { String::new() } else { format!(" on port {}", self.port) };
        say!("{BAD}The {}{place} has ended{BAD:#} ({status}).", self.label);
        false
    }

    /// Until it serves clients and, if it was given a primary, has that one's data.
    pub async fn wait_until_ready(&mut self) -> Result<()> {
        let is_linked = |info: Fields| info.text("master_link_status").is_none_or(|status| status == "up");
        while !(self.pid_file.exists() && (self.is_coordinated || is_linked(self.info()?))) {
            tokio::time::sleep(POLL).await;
            self.check_running()?;
        }
        Ok(())
    }

    pub fn check_running(&mut self) -> Result<()> {
        if self.process.try_wait()?.is_none() {
            return Ok(());
        }
        let cause = self.news().pop().unwrap_or("it gave no reason".into());
        let advice = if cause.contains("in use") { "; choose another with --port" } else { "" };
        bail!("the {} did not start: {cause}{advice}", self.label)
    }

    fn info(&self) -> Result<Fields> {
        connect_to_member(&self.target)?.info("replication")
    }

    pub fn is_primary(&self) -> bool {
        // Until it has written the file, whoever answers on its port may be a stranger.
        self.pid_file.exists() && self.info().is_ok_and(|info| info.text("role") == Some("master"))
    }

    pub fn in_sync_count(&self) -> Option<u16> {
        self.info().ok()?.number("shard_in_sync_count")
    }

    pub fn why_no_primary(&self) -> Option<String> {
        Some(printable(self.info().ok()?.text("shard_no_primary_reason")?))
    }
}

/// Shortens `4021:M 02 Jan 2027 10:43:55.756 * message`.
fn show_logged(label: &str, line: &str) {
    let line = printable(line);
    match line.splitn(7, ' ').collect::<Vec<_>>()[..] {
        [_, _, _, _, time, "#", message] => say!("{FAINT}{time} {label}{FAINT:#} {NOTICE}{message}{NOTICE:#}"),
        [_, _, _, _, time, "*" | "-" | ".", message] => say!("{FAINT}{time} {label}{FAINT:#} {message}"),
        _ => say!("{FAINT}{label}{FAINT:#} {line}"),
    }
}
