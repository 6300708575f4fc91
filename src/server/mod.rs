//! Sockets, threads and time: what turns the engine into a running server.

mod admin;
mod commit;
mod connection;
mod housekeeping;
mod listeners;
pub mod process;
mod replication;
mod shutdown;
pub mod tls;
mod workers;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use tracing::info;

use self::connection::Peer;
use self::process::Process;
use crate::commands::Family;
use crate::config::Config;
use crate::engine::{Engine, Transaction};
use crate::protocol::{Args, Outcome, Reply};

/// A command that needs the connection or the server around the engine.
type ServerFn = fn(&mut Peer, &mut Transaction, Args, &mut dyn Reply) -> Outcome;

const FAMILIES: &[Family<ServerFn>] = &[
    // One line for each family.
    replication::FAMILY,
    replication::WAITS,
    admin::ACL,
    admin::CLIENT,
    admin::COMMAND,
    admin::CONFIG,
    admin::DEBUG,
    admin::INFO,
    admin::OBSERVE,
    shutdown::FAMILY,
];

struct Server {
    engine: Engine,
    /// In the order that the engine numbered them.
    handlers: Vec<ServerFn>,
    workers: workers::Workers,
    commit: commit::Commit,
    replication: replication::Replication,
    admin: admin::Admin,
    shutdown: shutdown::Requests,
}

/// Runs a server until it is shut down. `args` are redis-server's, without the program's name.
pub fn run(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let args: Vec<_> = args.into_iter().collect();
    match args.first().and_then(|first| first.to_str()) {
        Some("--version" | "-v") => println!("moonwake-server {}", env!("CARGO_PKG_VERSION")),
        Some("--help" | "-h") => println!("{USAGE}"),
        _ => {
            if let Err(error) = start(args) {
                eprintln!("moonwake-server: {error:#}");
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}

const USAGE: &str = "\
Usage: moonwake-server [config-file] [--key value ...]

The keys and the file's syntax are redis-server's. Examples:
  moonwake-server --port 7000 --dir /var/lib/moonwake
  moonwake-server moonwake.conf --replicaof 127.0.0.1 6379";

fn start(args: Vec<OsString>) -> anyhow::Result<()> {
    let mut config = Config::from_args(args)?;
    let mut process = Process::start(&mut config)?;
    // Listeners and signals have a thread of their own, so that no script can hold them up.
    let control = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = control.block_on(async {
        let signals = shutdown::Signals::catch()?;
        let listeners = listeners::bind(&config)?;
        let server = Server::new(config)?;
        server.engine.users.load(&server.engine.config())?;
        admin::start(&server);
        replication::start(&server, None).await?;
        listeners.into_iter().for_each(|listener| drop(tokio::spawn(listener.accept_for(server.clone()))));
        server.workers.first().spawn(housekeeping::run(server.clone()));
        let watched = server.clone();
        std::thread::Builder::new().name("watchdog".into()).spawn(move || watched.engine.watch_scripts())?;
        process.announce_ready(&server.engine.config());
        info!("Ready to accept connections");
        shutdown::run(&server, signals, &process).await;
        Ok(())
    });
    control.shutdown_background();
    outcome
}

impl Server {
    fn new(config: Config) -> anyhow::Result<Arc<Self>> {
        let commands = FAMILIES.iter().flat_map(|family| family.commands.iter().map(|command| (family.group, command)));
        Ok(Arc::new(Self {
            admin: admin::Admin::new(&config)?,
            workers: workers::Workers::start(config.worker_threads())?,
            handlers: commands.clone().map(|(_, command)| command.handler).collect(),
            engine: Engine::new(config, commands.map(|(group, command)| (group, command.spec))),
            commit: commit::Commit::default(),
            replication: replication::Replication::default(),
            shutdown: shutdown::Requests::default(),
        }))
    }
}
