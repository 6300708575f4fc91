//! Sockets, threads and time: what turns the engine into a running server.

mod admin;
mod cluster;
mod housekeeping;
mod libraries;
mod migrate;
mod net;
mod persistence;
pub mod process;
mod relay;
mod replication;
mod sentinel;
mod shutdown;
pub mod tls;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tracing::{info, warn};

use self::net::Peer;
use self::process::Process;
use crate::cluster::coordinator::Coordinator;
use crate::commands::{Family, Spec, Topic};
use crate::config::Config;
use crate::engine::{Conditions, Engine, Transaction};
use crate::persistence::Persistence;
use crate::persistence::files::{Disk, LocalDisk, NodeIdentity};
use crate::protocol::{Args, Outcome, Reply};
use crate::replication::{Failover, Replication, Surroundings};

/// Connections wait this long for the data before they are accepted, so that a short load never shows.
const LOADING_GRACE: Duration = Duration::from_millis(250);

/// A command that needs the connection or the server around the engine.
type ServerFn = fn(&mut Peer, &mut Transaction, Args, &mut dyn Reply) -> Outcome;

const FAMILIES: &[Family<ServerFn>] = &[
    // One line for each family.
    replication::FAMILY,
    replication::WAITS,
    cluster::TOPOLOGY,
    cluster::KEYS,
    cluster::MOVES,
    cluster::HANDOVER,
    admin::ACL,
    admin::CLIENT,
    admin::COMMAND,
    admin::CONFIG,
    admin::DEBUG,
    admin::INFO,
    admin::OBSERVE,
    admin::HOT_KEYS,
    libraries::FAMILY,
    relay::FAMILY,
    migrate::FAMILY,
    shutdown::FAMILY,
    persistence::FAMILY,
];

struct Server {
    engine: Arc<Engine>,
    /// In the order that the engine numbered them.
    handlers: Vec<ServerFn>,
    workers: net::Threads,
    net: net::Net,
    persistence: Arc<Persistence>,
    replication: Arc<Replication>,
    /// From the data directory in cluster mode or with a coordinator, and otherwise the run id.
    node_id: String,
    coordinator: Option<Coordinator>,
    /// In a cluster of shards.
    libraries: Option<libraries::SharedLibraries>,
    receipts: relay::Receipts,
    sharding: Option<Arc<cluster::Sharding>>,
    admin: admin::Admin,
    shutdown: shutdown::Requests,
}

fn families(has_coordinator: bool) -> impl Iterator<Item = &'static Family<ServerFn>> {
    FAMILIES.iter().chain(has_coordinator.then_some(&sentinel::FAMILY))
}

/// The commands that the server adds to the engine's.
pub fn commands() -> impl Iterator<Item = (Topic, Spec)> {
    specs(false)
}

fn specs(has_coordinator: bool) -> impl Iterator<Item = (Topic, Spec)> {
    families(has_coordinator).flat_map(|family| family.commands.iter().map(|command| (family.group, command.spec)))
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
    if config.cluster_enabled {
        config.databases = 1;
    }
    Failover::complete(&mut config);
    let mut process = Process::start(&mut config)?;
    // Signals have a thread of their own, so that no script can hold them up.
    let control = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = control.block_on(async {
        let mut signals = shutdown::StopSignals::catch()?;
        let workers = net::Threads::start(config.worker_threads())?;
        let (listeners, _socket_file) = {
            let _first = workers.first().enter();
            net::listeners::bind(&config)?
        };
        let metrics_listeners = net::listeners::bind_port(config.metrics_port, &config)?;
        let dir = || format!("cannot use the directory {}", config.dir.display());
        let disk = Arc::new(LocalDisk::lock(&config.dir).with_context(dir)?);
        let server = Server::new(config, disk, workers)?;
        // Connections may come before the load has begun, as when etcd is slow to answer.
        server.engine.status.set(Conditions::LOADING, true);
        server.engine.users.load(&server.engine.config())?;
        warn_if_unreachable(&server.engine);
        admin::start(&server, metrics_listeners);
        let watched = server.clone();
        std::thread::Builder::new().name("watchdog".into()).spawn(move || watched.engine.watch_scripts())?;
        std::thread::Builder::new().name("memory".into()).spawn(|| crate::memory::return_free_pages())?;

        let (is_loaded, loaded) = tokio::sync::oneshot::channel();
        let accepting = server.clone();
        server.workers.first().spawn(async move {
            let _ = tokio::time::timeout(LOADING_GRACE, loaded).await;
            listeners.into_iter().for_each(|listener| drop(tokio::spawn(listener.accept_for(accepting.clone()))));
        });
        tokio::select! {
            outcome = server.load() => outcome?,
            () = shutdown::requested(&server, &mut signals) => return Ok(()),
        }
        let _ = is_loaded.send(());
        process.announce_ready(&server.engine.config());
        info!("Ready to accept connections");
        shutdown::run(&server, signals, &process).await;
        Ok(())
    });
    control.shutdown_background();
    outcome
}

/// Redis listens on every interface by default, so a file that prepares for other machines often has no `bind`.
fn warn_if_unreachable(engine: &Engine) {
    let config = engine.config();
    let expects_others = !engine.users.is_open() || !config.protected_mode;
    if expects_others && !config.is_bind_given && (config.port, config.tls_port) != (0, 0) {
        warn!(
            "No other machine or pod can reach this server: without 'bind' it listens on loopback only, unlike Redis. \
             Set 'bind * -::*' for every interface, or 'bind 127.0.0.1 -::1' if loopback is what you want"
        );
    }
}

impl Server {
    fn new(config: Config, disk: Arc<dyn Disk>, workers: net::Threads) -> anyhow::Result<Arc<Self>> {
        let (admin, net) = (admin::Admin::new(&config)?, net::Net::new(config.worker_threads()));
        let coordinator = Coordinator::of(&config)?;
        let sharding = cluster::Sharding::new(&config, coordinator.as_ref())?;
        let is_named = config.cluster_enabled || coordinator.is_some();
        let identity = is_named.then(|| NodeIdentity::establish(&disk, &config)).transpose()?;
        let node_id = identity.as_ref().map_or(&admin.run_id, |identity| &identity.id).clone();
        let of_shards = coordinator.as_ref().filter(|_| config.has_shards());
        let libraries = of_shards.map(|it| libraries::SharedLibraries::open(it, &disk)).transpose()?;
        let mut engine = Engine::new(config, specs(coordinator.is_some()));
        engine.config().renames.iter().try_for_each(|line| engine.table.rename(line))?;
        let engine = Arc::new(engine);
        let failover = coordinator.clone().zip(identity.as_ref());
        let failover = failover.map(|(it, identity)| Failover::new(&engine, it, &disk, identity)).transpose()?;
        let persistence = Arc::new(Persistence::new(&engine, disk, workers.first().clone()));
        let surroundings = Surroundings {
            node_id: node_id.clone(),
            applier: workers.first().clone(),
            dial: replication::dial,
            show_role: process::set_log_role,
        };
        let replication = Arc::new(Replication::new(engine.clone(), persistence.clone(), surroundings, failover));
        let server = Arc::new(Self {
            handlers: families(coordinator.is_some())
                .flat_map(|family| family.commands)
                .map(|command| command.handler)
                .collect(),
            replication,
            shutdown: shutdown::Requests::default(),
            node_id,
            coordinator,
            libraries,
            receipts: relay::Receipts::default(),
            sharding,
            admin,
            workers,
            net,
            engine,
            persistence,
        });
        net::start(&server);
        Ok(server)
    }

    /// Recovers the data and takes up the server's role. Clients get `LOADING` meanwhile.
    async fn load(self: &Arc<Self>) -> anyhow::Result<()> {
        let (Persistence { commit, jobs, .. }, replication) = (&*self.persistence, self.replication.clone());
        commit.pass_on_to(move |effects, offset| replication.forward(effects, offset));
        self.replication.start_failover().await?;
        let backlog = self.replication.backlog.clone();
        let bookmark = jobs.load(move |bytes, end| backlog.append(bytes, end)).await?;
        self.replication.start(&bookmark).await?;
        jobs.finish_start().await?;
        if let Some(coordinator) = self.coordinator.clone() {
            tokio::spawn(sentinel::announce_changes(self.clone(), coordinator));
        }
        if self.libraries.is_some() {
            self.workers.first().spawn(libraries::follow(self.clone()));
            self.workers.first().spawn(relay::run(self.clone()));
        }
        cluster::start(self);
        self.workers.first().spawn(housekeeping::run(self.clone()));
        Ok(())
    }
}
