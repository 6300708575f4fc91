//! `moonwake up`: a primary and replicas on this machine, for as long as the command runs.
//!
//! Each server is this same program run again, so `cargo run` need build nothing else. It holds the end of a pipe from
//! here and shuts down when that closes, so no server outlives `up`, even after `kill -9`.

mod server;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use rustix::process::{Signal, getpid, kill_process};
use server::{Server, Setup};
use tokio::signal::unix::{SignalKind, signal};

use super::functions::{Libraries, Project, Reloader, WATCH_INTERVAL};
use super::output::{BAD, FAINT, NOTICE, STRONG, printable, say};
use crate::config::Config;

/// The first argument that makes this program a server.
pub const SERVE: &str = "__serve";
const DEFAULT_PORT: u16 = 6379;
/// The settings that `up` gives each server.
const OWN_SETTINGS: [&str; 7] = ["port", "dir", "replicaof", "slaveof", "daemonize", "logfile", "pidfile"];

/// Start a primary and a replica on this machine, until Ctrl-C
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  moonwake up --load docs/examples
  moonwake up --load lua/ --watch
  moonwake up --port 7000 --replicas 2 --dir data
  moonwake up -- --maxmemory 100mb --loglevel debug

What the servers log, redis.log included, is shown here.")]
pub struct Up {
    /// Load the libraries in this .lua file or folder
    #[arg(long, value_name = "PATH")]
    load: Vec<PathBuf>,
    /// Reload on each save, unless the new code has faults. PATH is that of --load, or else the current folder
    #[arg(long, value_name = "PATH")]
    watch: Option<Option<PathBuf>>,
    /// The primary's port. Replicas take the next ones
    #[arg(long, default_value_t = DEFAULT_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// How many replicas to start
    #[arg(long, default_value_t = 1, value_name = "COUNT")]
    replicas: u16,
    /// Keep data and logs in this folder. Without it they are deleted at the end
    #[arg(long)]
    dir: Option<PathBuf>,
    /// For every server, as moonwake-server takes them: a config file, --name value, or both
    #[arg(last = true)]
    settings: Vec<OsString>,
}

pub fn serve(args: Vec<OsString>) -> ExitCode {
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        kill_process(getpid(), Signal::TERM)
    });
    crate::server::run(args)
}

impl Up {
    pub fn run(mut self) -> Result<ExitCode> {
        self.port.checked_add(self.replicas).context("the replicas' ports would pass 65535: lower --port")?;
        let password =
            self.check_settings()?.requirepass.map(|password| String::from_utf8_lossy(&password).into_owned());
        if let Some(path) = self.watch.clone() {
            self.load.extend(path.or_else(|| self.load.is_empty().then(|| ".".into())));
        }
        let mut reloader = Reloader::new(&self.load);
        let libraries = match self.watch {
            None if self.load.is_empty() => Libraries::new(),
            None => Project::at(&self.load)?.unless(|_| true)?,
            Some(_) if self.load.iter().all(|path| path.exists()) => reloader.read().unwrap_or_else(|error| {
                say!("{BAD}Nothing is loaded yet{BAD:#}: {}", printable(&format!("{error:#}")));
                Libraries::new()
            }),
            Some(_) => reloader.read()?,
        };
        let scratch;
        let root = match &self.dir {
            Some(dir) => dir,
            None => {
                scratch = tempfile::Builder::new().prefix("moonwake-").tempdir().context("no temporary folder")?;
                scratch.path()
            }
        };
        let setup = Setup { root, primary_port: self.port, settings: &self.settings, password };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(self.supervise(&setup, reloader, libraries))
    }

    fn check_settings(&self) -> Result<Config> {
        let words = self.settings.iter().map(|word| word.to_string_lossy().to_lowercase());
        let is_own = |word: &String| word.strip_prefix("--").is_some_and(|name| OWN_SETTINGS.contains(&name));
        if let Some(setting) = words.into_iter().find(is_own) {
            bail!("up chooses {setting} for each server: see its own --port and --dir");
        }
        Ok(Config::from_args(&self.settings)?)
    }

    async fn supervise(&self, setup: &Setup<'_>, reloader: Reloader, libraries: Libraries) -> Result<ExitCode> {
        let [interrupt, terminate, hang_up] =
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
        let (mut interrupt, mut terminate, mut hang_up) = (interrupt?, terminate?, hang_up?);
        let mut told_to_stop = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = hang_up.recv() => {} };
        let mut servers = Vec::new();
        let outcome = tokio::select! {
            outcome = self.start_and_watch(setup, reloader, libraries, &mut servers) => outcome,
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

    async fn start_and_watch(
        &self,
        setup: &Setup<'_>,
        mut reloader: Reloader,
        libraries: Libraries,
        servers: &mut Vec<Server>,
    ) -> Result<()> {
        for number in 0..=self.replicas {
            servers.push_mut(Server::spawn(setup, number)?).wait_until_ready().await?;
        }
        // How they started is in their files.
        servers.iter_mut().for_each(|server| drop(server.news()));
        let primary = servers[0].target.clone();
        reloader.load(libraries, &primary)?;
        self.welcome(setup.root, &reloader.libraries, servers);
        // The others stay up when one ends, so that a failover can be tried.
        while !servers.is_empty() {
            tokio::time::sleep(WATCH_INTERVAL).await;
            if self.watch.is_some() {
                reloader.reload_if_saved(&primary);
            }
            servers.retain_mut(|server| {
                server.news().iter().for_each(|line| show_logged(server.role, line));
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
        } else if libraries.is_empty() && self.watch.is_none() {
            say!("  {program} functions deploy FOLDER redis://127.0.0.1:{}", self.port);
        } else {
            say!("  {program} call{} FUNCTION KEY... , ARG...", url(" --url", self.port));
        }
        say!("  {program} status{} --watch", url("", self.port));
        let watching = if self.watch.is_some() { " Libraries are reloaded when you save them." } else { "" };
        say!("\nReady.{watching} Press Ctrl-C to stop.");
    }
}

/// Shortens `4021:M 02 Jan 2027 10:43:55.756 * message`.
fn show_logged(role: &str, line: &str) {
    let line = printable(line);
    match line.splitn(7, ' ').collect::<Vec<_>>()[..] {
        [_, _, _, _, time, "#", message] => say!("{FAINT}{time} {role}{FAINT:#} {NOTICE}{message}{NOTICE:#}"),
        [_, _, _, _, time, "*" | "-" | ".", message] => say!("{FAINT}{time} {role}{FAINT:#} {message}"),
        _ => say!("{FAINT}{role}{FAINT:#} {line}"),
    }
}
