//! `moonwake up`: servers on this machine, for as long as the command runs.
//!
//! Each server is this same program run again, so `cargo run` need build nothing else. It holds the end of a pipe from
//! here and shuts down when that closes, so no server outlives `up`, even after `kill -9`. etcd has a keeper
//! that does the same for it.

mod etcd;
mod fleet;
mod layout;
mod server;
mod welcome;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Signal, getpid, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use self::fleet::Fleet;
use self::layout::{Arrangement, FleetLayout};
use self::server::Setup;
use super::functions::{Libraries, Project, Reloader, WATCH_INTERVAL};
use super::output::{BAD, printable, say};
use crate::config::Config;

/// The first argument that makes this program a server.
pub const SERVE: &str = "__serve";
const DEFAULT_PORT: u16 = 6379;
const POLL: Duration = Duration::from_millis(20);
/// The settings that `up` gives each server.
const OWN_SETTINGS: [&str; 7] = ["port", "dir", "replicaof", "slaveof", "daemonize", "logfile", "pidfile"];
/// Those that it gives them with `--failover` or `--shards`.
const COORDINATOR_SETTINGS: [&str; 2] = ["coordinator", "shard"];

/// Start a primary and a replica on this machine, or a cluster, until Ctrl-C
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  moonwake up --load docs/examples
  moonwake up --load lua/ --watch
  moonwake up --port 7000 --replicas 2 --dir data
  moonwake up --failover
  moonwake up --shards 3
  moonwake up -- --maxmemory 100mb --loglevel debug

What the servers log, redis.log included, is shown here.")]
pub struct Up {
    /// Load the libraries in this .lua file or folder
    #[arg(long, value_name = "PATH")]
    load: Vec<PathBuf>,
    /// Reload on each save, unless the new code has faults. PATH is that of --load, or else the current folder
    #[arg(long, value_name = "PATH")]
    watch: Option<Option<PathBuf>>,
    /// The first server's port. The others take the next ones
    #[arg(long, default_value_t = DEFAULT_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// How many replicas each primary has [default: 1, or 2 with --failover]
    #[arg(long, value_name = "COUNT")]
    replicas: Option<u16>,
    /// Start three nodes that fail over by themselves, and the etcd on the PATH for them
    #[arg(long)]
    failover: bool,
    /// Start a cluster with the slots spread over this many shards, and the etcd on the PATH for it
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=100))]
    shards: Option<u16>,
    /// Keep data and logs in this folder. Without it they are deleted at the end
    #[arg(long)]
    dir: Option<PathBuf>,
    /// For every server, as moonwake-server takes them: a config file, --name value, or both
    #[arg(last = true)]
    settings: Vec<OsString>,
}

pub fn serve(args: Vec<OsString>) -> ExitCode {
    if args.first().is_some_and(|first| first == etcd::KEEP) {
        return etcd::keep(&args[1..]);
    }
    when_input_closes(|| _ = kill_process(getpid(), Signal::TERM));
    crate::server::run(args)
}

fn when_input_closes(act: impl FnOnce() + Send + 'static) {
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        act();
    });
}

impl Up {
    pub fn run(mut self) -> Result<ExitCode> {
        let unsharded = if self.failover { Arrangement::Failover } else { Arrangement::Plain };
        let replicas = self.replicas.unwrap_or(if self.failover { 2 } else { 1 });
        let layout = FleetLayout::new(self.shards.map_or(unsharded, Arrangement::Cluster), self.port, replicas)?;
        let password =
            self.check_settings(layout)?.requirepass.map(|password| String::from_utf8_lossy(&password).into_owned());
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
        let setup = Setup { root, settings: &self.settings, password };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(self.supervise(&setup, Fleet::new(layout), reloader, libraries))
    }

    fn check_settings(&self, layout: FleetLayout) -> Result<Config> {
        let words = self.settings.iter().map(|word| word.to_string_lossy().to_lowercase());
        let own = OWN_SETTINGS.iter().chain(COORDINATOR_SETTINGS.iter().filter(|_| layout.has_coordinator()));
        let is_own = |word: &String| own.clone().any(|name| word.strip_prefix("--") == Some(name));
        if let Some(setting) = words.into_iter().find(is_own) {
            bail!("up chooses {setting} for each server: see `moonwake up --help`");
        }
        Ok(Config::from_args(&self.settings)?)
    }

    async fn supervise(
        &self,
        setup: &Setup<'_>,
        mut fleet: Fleet,
        reloader: Reloader,
        libraries: Libraries,
    ) -> Result<ExitCode> {
        let [interrupt, terminate, hang_up] =
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
        let (mut interrupt, mut terminate, mut hang_up) = (interrupt?, terminate?, hang_up?);
        let mut told_to_stop = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = hang_up.recv() => {} };
        let outcome = tokio::select! {
            outcome = self.start_and_watch(setup, reloader, libraries, &mut fleet) => outcome,
            () = told_to_stop() => Ok(()),
        };
        // A second signal kills those that are left.
        for mut process in fleet.into_stopping_order() {
            tokio::select! {
                _ = process.wait() => {}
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
        fleet: &mut Fleet,
    ) -> Result<()> {
        fleet.start(setup).await?;
        // How they started is in their files.
        fleet.servers.iter_mut().for_each(|server| drop(server.news()));
        reloader.load(libraries, &fleet.primary(0)?)?;
        self.welcome(setup.root, &reloader.libraries, fleet);
        // The others stay up when one ends, so that a failover can be tried.
        while !fleet.servers.is_empty() {
            tokio::time::sleep(WATCH_INTERVAL).await;
            if self.watch.is_some() {
                reloader.reload_if_saved(|| fleet.primary(0));
            }
            fleet.show_news();
        }
        bail!("all the servers have ended")
    }

    fn welcome(&self, dir: &Path, libraries: &Libraries, fleet: &Fleet) {
        welcome::list_processes(fleet);
        let fate = if self.dir.is_some() { "" } else { ", deleted at the end (--dir keeps them)" };
        say!("Data and logs are in {}{fate}.", printable(&*dir.to_string_lossy()));
        for library in libraries.values() {
            say!("Loaded {}: {}", library.name, library.functions.join(", "));
        }
        welcome::suggest_commands(fleet, libraries, self.watch.is_some());
        let watching = if self.watch.is_some() { " Libraries are reloaded when you save them." } else { "" };
        say!("\nReady.{watching} Press Ctrl-C to stop.");
    }
}
