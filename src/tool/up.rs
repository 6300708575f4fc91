//! `moonwake up`: a primary and replicas on this machine, for as long as the command runs.
//!
//! Each server is this same program run again, so `cargo run` need build nothing else. It holds the end of a pipe from
//! here and shuts down when that closes, so no server outlives `up`, even after `kill -9`.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Signal, getpid, kill_process};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

use super::connection::Target;
use super::functions::{self, Libraries};
use super::output::{BAD, STRONG, printable, say};

/// The first argument that makes this program a server.
pub const SERVE: &str = "__serve";
const DEFAULT_PORT: u16 = 6379;
const POLL: Duration = Duration::from_millis(20);

/// Start a primary and a replica on this machine, until Ctrl-C
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  moonwake up --load docs/examples
  moonwake up --port 7000 --replicas 2 --dir data")]
pub struct Up {
    /// Load the libraries in this .lua file or folder
    #[arg(long, value_name = "PATH")]
    load: Vec<PathBuf>,
    /// The primary's port. Replicas take the next ones
    #[arg(long, default_value_t = DEFAULT_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// How many replicas to start
    #[arg(long, default_value_t = 1, value_name = "COUNT")]
    replicas: u16,
    /// Keep data and logs in this folder. Without it they are deleted at the end
    #[arg(long)]
    dir: Option<PathBuf>,
}

pub fn serve(args: Vec<OsString>) -> ExitCode {
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        kill_process(getpid(), Signal::TERM)
    });
    crate::server::run(args)
}

impl Up {
    pub fn run(self) -> Result<ExitCode> {
        self.port.checked_add(self.replicas).context("the replicas' ports would pass 65535: lower --port")?;
        let libraries = if self.load.is_empty() {
            Libraries::new()
        } else {
            functions::Project::at(&self.load)?.unless(|_| true)?
        };
        let scratch;
        let dir = match &self.dir {
            Some(dir) => dir,
            None => {
                scratch = tempfile::Builder::new().prefix("moonwake-").tempdir().context("no temporary folder")?;
                scratch.path()
            }
        };
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.supervise(dir, &libraries))
    }

    async fn supervise(&self, dir: &Path, libraries: &Libraries) -> Result<ExitCode> {
        let [interrupt, terminate, hang_up] =
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
        let (mut interrupt, mut terminate, mut hang_up) = (interrupt?, terminate?, hang_up?);
        let mut told_to_stop = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = hang_up.recv() => {} };
        let mut servers = Vec::new();
        let outcome = tokio::select! {
            outcome = self.start_and_watch(dir, libraries, &mut servers) => outcome,
            () = told_to_stop() => Ok(()),
        };
        // Replicas go first, so that the primary does not wait for them. A second signal kills those that are left.
        while let Some(mut server) = servers.pop() {
            tokio::select! {
                _ = server.process.wait() => {}
                () = told_to_stop() => break,
            }
        }
        outcome.map(|()| ExitCode::SUCCESS)
    }

    async fn start_and_watch(&self, dir: &Path, libraries: &Libraries, servers: &mut Vec<Server>) -> Result<()> {
        for number in 0..=self.replicas {
            servers.push(Server::spawn(dir, self.port, number)?);
            let server = &mut servers[usize::from(number)];
            server.wait_until(|server| Ok(server.log()?.contains("Ready to accept"))).await?;
            if number > 0 {
                server.wait_until(Server::is_following).await?;
            } else if !libraries.is_empty() {
                functions::load(&mut Target::local(self.port)?.connect()?, libraries)?;
            }
        }
        self.welcome(dir, libraries, servers);
        // The others stay up when one ends, so that a failover can be tried.
        while !servers.is_empty() {
            tokio::time::sleep(POLL * 5).await;
            servers.retain_mut(|server| {
                let Ok(Some(status)) = server.process.try_wait() else { return true };
                say!("{BAD}The {} on port {} has ended{BAD:#} ({status}).", server.role, server.port);
                false
            });
        }
        bail!("all the servers have ended")
    }

    fn welcome(&self, dir: &Path, libraries: &Libraries, servers: &[Server]) {
        for Server { role, port, process, .. } in servers {
            say!("{STRONG}{role}{STRONG:#}  redis://127.0.0.1:{port}  (process {})", process.id().unwrap_or_default());
        }
        let fate = if self.dir.is_some() { "" } else { ", deleted at the end (--dir keeps them)" };
        say!("Data and logs are in {}{fate}.", printable(&*dir.to_string_lossy()));
        for library in libraries.values() {
            say!("Loaded {}: {}", library.name, library.functions.join(", "));
        }
        let program =
            if std::env::var_os("CARGO_MANIFEST_DIR").is_some() { "cargo run -q --release --" } else { "moonwake" };
        let url = |option, port| {
            if port == DEFAULT_PORT { String::new() } else { format!("{option} redis://127.0.0.1:{port}") }
        };
        let has = |name| libraries.values().flat_map(|library| &library.functions).any(|function| function == name);
        say!("\nIn another terminal, try:");
        if has("rl_allow") && has("rl_peek") {
            say!("  {program} call{} rl_allow user:1 , 2 60", url(" --url", self.port));
            say!("  {program} call{} rl_peek user:1", url(" --url", self.port + self.replicas.min(1)));
        } else if libraries.is_empty() {
            say!("  {program} functions deploy FOLDER redis://127.0.0.1:{}", self.port);
        } else {
            say!("  {program} call{} FUNCTION KEY... , ARG...", url(" --url", self.port));
        }
        say!("  {program} status{} --watch", url("", self.port));
        say!("\nReady. Press Ctrl-C to stop.");
    }
}

struct Server {
    role: &'static str,
    port: u16,
    log: PathBuf,
    /// Waiting for it closes its input first, which is its cue to shut down.
    process: Child,
}

impl Server {
    /// Number 0 is the primary.
    fn spawn(root: &Path, primary_port: u16, number: u16) -> Result<Self> {
        let (role, port) = (if number == 0 { "primary" } else { "replica" }, primary_port + number);
        let dir = root.join(if number == 0 { role.into() } else { format!("{role}-{number}") });
        let log = dir.join("server.log");
        let output = std::fs::create_dir_all(&dir).and_then(|()| File::create(&log));
        let output = output.with_context(|| format!("cannot use {}", dir.display()))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args([SERVE, "--port", &port.to_string(), "--dir"]).arg(&dir);
        if number > 0 {
            command.args(["--replicaof", "127.0.0.1", &primary_port.to_string()]);
        }
        // In a group of its own, a server is spared the terminal's Ctrl-C and can be stopped in its turn.
        command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output).process_group(0).kill_on_drop(true);
        Ok(Self { role, port, log, process: command.spawn().context("cannot start a server")? })
    }

    fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&std::fs::read(&self.log)?).into_owned())
    }

    fn is_following(&self) -> Result<bool> {
        Ok(Target::local(self.port)?.connect()?.info("replication")?.text("master_link_status") == Some("up"))
    }

    async fn wait_until(&mut self, ready: impl Fn(&Self) -> Result<bool>) -> Result<()> {
        while self.process.try_wait()?.is_none() {
            if ready(self)? {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
        let log = self.log()?;
        let cause = log.lines().last().unwrap_or("it gave no reason");
        let advice = if cause.contains("in use") { "; choose another with --port" } else { "" };
        bail!("the {} did not start: {cause}{advice}", self.role)
    }
}
