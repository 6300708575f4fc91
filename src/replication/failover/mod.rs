//! Automatic failover on a coordinator. `machine` decides; the rest gives it the time, etcd, the disk and the sockets.
//!
//! It has a thread of its own, so that no command or script makes a primary look dead.

mod announce;
mod confirm;
mod driver;
mod info;
mod machine;
mod memory;
mod pulse;
mod registry;
mod roles;
mod trouble;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::warn;

pub use self::confirm::Confirmations;
use self::machine::{FromPrimary, Reading, Time, ToPrimary};
pub use self::machine::{OperatorRequest, Term};
use self::memory::MemoryFile;
use super::Replication;
use crate::cluster::coordinator::{Coordinator, ShardRecord};
use crate::cluster::etcd;
use crate::config::Config;
use crate::engine::{Conditions, Engine};
use crate::persistence::files::{Disk, NodeIdentity};
use crate::protocol::{Error, Outcome};

/// A sender waits while so many events do.
const MAX_EVENTS: usize = 256;
/// How long a server that stops tries to take its report out of etcd.
const FAREWELL: Duration = Duration::from_millis(300);

pub struct Failover {
    pub confirmations: Arc<Confirmations>,
    pub runtime: Handle,
    coordinator: Coordinator,
    timeout: Duration,
    host: OnceLock<String>,
    memory: Mutex<MemoryFile>,
    events: mpsc::Sender<DriverEvent>,
    inbox: Mutex<Option<mpsc::Receiver<DriverEvent>>>,
    roles: roles::Roles,
    status: watch::Sender<ShardStatus>,
    refusals: watch::Sender<String>,
    stopping: CancellationToken,
    stopped: CancellationToken,
}

/// The shard as this server sees it, which holds even while it cannot reach etcd.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShardStatus {
    pub record: Option<ShardRecord>,
    /// It serves as the primary of that record, or follows that primary and hears from it.
    pub is_active: bool,
    /// Why it has no primary.
    pub trouble: Option<String>,
    pub etcd_error: Option<String>,
    has_left: bool,
}

impl ShardStatus {
    pub fn epoch(&self) -> u64 {
        self.record.as_ref().map_or(0, |record| record.epoch)
    }
}

enum DriverEvent {
    Read(Result<Reading, String>),
    EtcdChanged,
    FromPrimary(FromPrimary),
    FromReplica(ToPrimary),
    PulseOpened(String, mpsc::Sender<FromPrimary>),
    Request(OperatorRequest),
    Leaving(bool),
    /// Something that the machine is told at each step has changed.
    Progress,
}

/// Unlike `Instant`, it counts the time for which the machine was suspended.
#[inline]
fn now() -> Time {
    let time = clock_gettime(ClockId::Boottime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl Failover {
    pub fn new(
        engine: &Arc<Engine>,
        coordinator: Coordinator,
        disk: &Arc<dyn Disk>,
        identity: &NodeIdentity,
    ) -> anyhow::Result<Self> {
        let config = engine.config();
        Self::check(&config).map_err(anyhow::Error::msg)?;
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("failover").enable_all().build()?;
        let (events, inbox) = mpsc::channel(MAX_EVENTS);
        Ok(Self {
            confirmations: Arc::new(Confirmations::new(engine.clone())),
            // It runs until the process ends.
            runtime: Box::leak(Box::new(runtime)).handle().clone(),
            memory: Mutex::new(MemoryFile::read(disk, &config, identity)?),
            timeout: config.failover_timeout,
            host: OnceLock::new(),
            inbox: Mutex::new(Some(inbox)),
            roles: roles::Roles::default(),
            status: watch::Sender::default(),
            refusals: watch::Sender::default(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
            coordinator,
            events,
        })
    }

    /// Why these settings do not go together.
    pub fn check(config: &Config) -> Result<(), &'static str> {
        match config.coordinator {
            Some(_) if !config.replica_read_only => Err("with a coordinator, replica-read-only must be yes"),
            Some(_) if config.port == 0 && !(config.tls_replication && config.tls_port != 0) => {
                Err("with a coordinator, the other servers need a port, or tls-port with tls-replication")
            }
            _ => Ok(()),
        }
    }

    /// Members take turns as the primary, so the password that they ask of clients is the one they give each other.
    pub fn complete(config: &mut Config) {
        if config.coordinator.is_some() && config.masterauth.is_none() && config.masteruser.is_none() {
            config.masterauth.clone_from(&config.requirepass);
        }
    }

    pub fn status(&self) -> ShardStatus {
        self.status.borrow().clone()
    }

    pub fn statuses(&self) -> watch::Receiver<ShardStatus> {
        self.status.subscribe()
    }

    pub(super) fn announced_host(&self) -> Option<String> {
        self.host.get().cloned()
    }

    /// Whether this server has ever been in the shard.
    pub fn has_joined(&self) -> bool {
        self.memory.lock().memory().known.is_some()
    }

    async fn send(&self, event: DriverEvent) {
        // The driver never ends.
        let _ = self.events.send(event).await;
    }

    /// Waits until the shard has a new primary. A hand-over may be asked of any member.
    pub async fn request(&self, request: OperatorRequest) -> Outcome {
        let (mut statuses, mut refusals) = (self.statuses(), self.refusals.subscribe());
        let epoch = statuses.borrow().epoch();
        self.send(DriverEvent::Request(request)).await;
        let is_done = async { statuses.wait_for(|status| status.epoch() > epoch && status.is_active).await.is_ok() };
        let cause = tokio::select! {
            true = is_done => return Ok(()),
            Ok(()) = refusals.changed() => refusals.borrow().replace(char::is_control, " "),
            () = tokio::time::sleep(self.timeout * 5) => "it has taken too long, and may yet happen".into(),
        };
        Err(Error::new(format!("ERR No failover: {cause}")))
    }

    /// Hands over, or leaves the in-sync set, so that stopping holds up nobody.
    pub async fn leave(&self) {
        let mut statuses = self.statuses();
        self.send(DriverEvent::Leaving(true)).await;
        if timeout(self.timeout * 2, statuses.wait_for(|status| status.has_left)).await.is_err() {
            warn!("Stopping without having left the shard");
        }
    }

    /// A shutdown has been called off.
    pub async fn stay(&self) {
        self.send(DriverEvent::Leaving(false)).await;
    }
}

impl Replication {
    /// Call it before the data loads, so that no empty server founds the shard meanwhile.
    pub async fn start_failover(self: &Arc<Self>) -> anyhow::Result<()> {
        let Some(failover) = &self.failover else { return Ok(()) };
        let (replication, coordinator) = (self.clone(), failover.coordinator.clone());
        let start = failover.runtime.spawn(async move {
            let config = replication.engine.config();
            // An etcd that is down must not keep a server from starting, but a wrong password is a mistake.
            let quick = coordinator.etcd.with_timeout(config.failover_timeout / 2);
            if let Err(error @ etcd::Error::Denied(_)) = quick.get(&coordinator.record_key(&config.shard)).await {
                return Err(error);
            }
            let me = announce::myself(&config, &replication.surroundings.node_id, &coordinator.etcd).await;
            replication.coordinated().host.get_or_init(|| me.host.clone());
            tokio::spawn(async move { coordinator.keep_view().await });
            tokio::spawn(driver::run(replication, me));
            Ok(())
        });
        Ok(start.await??)
    }

    /// The last step of a shutdown, once the files are complete.
    pub async fn stop_failover(&self) {
        let Some(failover) = &self.failover else { return };
        let token = self.standing.lock().history.token(self.engine.outbox.offset());
        if let Err(error) = failover.memory.lock().close(token) {
            warn!("Cannot note that the server stopped in good order: {error}");
        }
        failover.stopping.cancel();
        let _ = timeout(FAREWELL, failover.stopped.cancelled()).await;
    }

    /// Whether this is a primary that may answer just now. It takes no lock.
    pub fn is_serving(&self) -> bool {
        !self.engine.status.has(Conditions::REPLICA | Conditions::NOT_SERVING)
            && self.failover.as_ref().is_none_or(|failover| failover.confirmations.has_lease())
    }

    /// Whether it serves as its shard's primary, or hears from that.
    pub fn is_active(&self) -> bool {
        self.failover.as_ref().is_some_and(|failover| failover.status.borrow().is_active)
    }

    /// Waits until everything that is published is in the log of every in-sync member, while this is the primary.
    pub async fn until_confirmed(&self) -> Outcome {
        self.persistence.commit.until_logged().await?;
        let Some(failover) = &self.failover else { return Ok(()) };
        failover.confirmations.until_all_is_confirmed().await
    }

    /// Only for the tasks that [`Replication::start_failover`] starts.
    fn coordinated(&self) -> &Failover {
        self.failover.as_ref().expect("there is a coordinator")
    }
}
