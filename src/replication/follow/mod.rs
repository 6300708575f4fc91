//! Following a primary: connecting, applying its stream, and starting again when anything goes wrong.
//!
//! Nothing is ever skipped. After a write that cannot be applied, only a full sync brings the link up again.

mod apply;
mod load;
mod old_data;
mod resync;
mod upstream;

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

use moonwake_replica::{Credentials, Options, Position};
use parking_lot::MutexGuard;
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

pub use self::upstream::{LinkStage, Upstream};
use super::{Duplex, Failover, Introduction, Replication, Standing};
use crate::cluster::Ports;
use crate::config::{Address, Config};
use crate::engine::{Conditions, Session, Signals};
use crate::protocol::Error;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Data that failed once will probably fail again, and each try costs the primary a snapshot.
const LONGEST_PAUSE_AFTER_BAD_DATA: Duration = Duration::from_secs(30);

type Link = moonwake_replica::Link<Box<dyn Duplex>>;

/// Why a link has ended.
#[derive(Debug, thiserror::Error)]
enum Break {
    #[error(transparent)]
    Link(#[from] moonwake_replica::Error),
    #[error("{0}")]
    Data(String),
    #[error(
        "its history is unrelated to ours, as when it has lost its files. This server keeps its data and waits for \
         REPLICAOF: name the primary again to take its data, or say NO ONE to serve ours"
    )]
    Unrelated,
    #[error("it is no longer the primary that the coordinator named")]
    Deposed,
    #[error("it has handed over to {0}")]
    Redirected(Address),
    #[error("the link was closed by CLIENT KILL")]
    Killed,
    #[error("the server follows another primary now")]
    Replaced,
}

impl From<io::Error> for Break {
    fn from(error: io::Error) -> Self {
        Self::Link(error.into())
    }
}

impl From<Error> for Break {
    fn from(error: Error) -> Self {
        Self::Data(error.to_string())
    }
}

/// Serves one [`Upstream`]. A cancellation takes effect only at the next wait, so it is also checked before each change.
struct Task {
    replication: Arc<Replication>,
    dropped: CancellationToken,
}

impl Task {
    async fn run(self) -> Result<Infallible, Break> {
        // Start-up sets the role before it has finished with the recovered data.
        while self.replication.engine.status.has(Conditions::LOADING) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let (mut pause, mut successor) = (Duration::ZERO, None);
        loop {
            // A successor becomes the upstream only once it has answered.
            let address = successor.take().map_or_else(|| self.update(|upstream| upstream.address.clone()), Ok)?;
            let started = Instant::now();
            let Err(cause) = self.connect_and_follow(&address).await;
            if let Break::Redirected(next) = cause {
                info!("The primary {address} has handed over to {next}");
                successor = Some(next);
                continue;
            }
            let was_up = self.note_break(&address, &cause, LinkStage::Down)?;
            if let Break::Unrelated = cause {
                return Err(cause);
            }
            self.replication.conclude_switchover(false).await;
            let is_bad_data = matches!(cause, Break::Data(_));
            let longest = if is_bad_data { LONGEST_PAUSE_AFTER_BAD_DATA } else { LONGEST_PAUSE };
            let is_new_trouble = was_up && (!is_bad_data || started.elapsed() > longest);
            pause = if is_new_trouble { FIRST_PAUSE } else { (pause * 2).clamp(FIRST_PAUSE, longest) };
            // Replicas that lost their primary together should not come back together.
            tokio::time::sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        }
    }

    fn standing(&self) -> Result<MutexGuard<'_, Standing>, Break> {
        let standing = self.replication.standing.lock();
        if self.dropped.is_cancelled() { Err(Break::Replaced) } else { Ok(standing) }
    }

    fn update<T>(&self, change: impl FnOnce(&mut Upstream) -> T) -> Result<T, Break> {
        self.standing()?.upstream.as_mut().map(change).ok_or(Break::Replaced)
    }

    /// Enters a stage in which the stream is not applied. Returns whether the link was up.
    fn note_break(&self, address: &Address, cause: &dyn ToString, stage: LinkStage) -> Result<bool, Break> {
        self.update(|upstream| {
            let was_up = std::mem::replace(&mut upstream.stage, stage) == LinkStage::Up;
            let cause = cause.to_string().replace(char::is_control, " ");
            if was_up || upstream.last_error.as_ref() != Some(&cause) {
                warn!("Not following the primary {address}: {cause}");
            }
            upstream.last_error = Some(cause);
            if was_up {
                upstream.down_since = Some(Instant::now());
                self.replication.engine.status.set(Conditions::LINK_DOWN, true);
            }
            was_up
        })
    }

    fn note_up(&self, upstream: &mut Upstream) {
        (upstream.stage, upstream.last_heard) = (LinkStage::Up, Instant::now());
        self.replication.engine.status.set(Conditions::LINK_DOWN, false);
    }

    async fn connect_and_follow(&self, address: &Address) -> Result<Infallible, Break> {
        let config = self.replication.engine.config();
        self.update(|upstream| upstream.stage = LinkStage::Connecting)?;
        let dialing = (self.replication.surroundings.dial)(address.clone(), config.clone());
        let connection = tokio::time::timeout(config.repl_timeout, dialing).await;
        let totals = self.replication.engine.clients.totals.clone();
        let count = move |bytes: &[u8]| _ = totals.replication_received.fetch_add(bytes.len() as u64, Relaxed);
        let connection = InspectReader::new(connection.map_err(|_| moonwake_replica::Error::Timeout)??, count);
        let mut link = Link::new(Box::new(connection), self.options(&config)?);
        self.update(|upstream| upstream.stage = LinkStage::Handshake)?;
        let linked = self.resync(&mut link, address).await?;
        let mut stream =
            pin!(self.apply_stream(&mut link, Session::internal(linked.client.clone()), linked.is_moonwake));
        poll_fn(|cx| {
            linked.client.attach(cx.waker());
            if linked.client.signals().contains(Signals::KILL) {
                Poll::Ready(Err(Break::Killed))
            } else {
                stream.as_mut().poll(cx)
            }
        })
        .await
    }

    fn options(&self, config: &Config) -> Result<Options, Break> {
        let (Replication { engine, surroundings, .. }, standing) = (&*self.replication, self.standing()?);
        let can_resume = standing.upstream.as_ref().is_some_and(|upstream| upstream.can_resume);
        let (ports, uses_tls) = (Ports::for_replication(config), config.tls_replication && config.tls_port != 0);
        let member = self.replication.failover.as_ref().and_then(Failover::announced_host);
        let own_port = if uses_tls { config.tls_port } else { config.port };
        let announced = [config.replica_announce_port, config.cluster_announce_port, own_port];
        Ok(Options {
            credentials: config
                .masterauth
                .clone()
                .map(|password| Credentials { user: config.masteruser.clone(), password }),
            announced_port: announced.into_iter().find(|port| *port != 0),
            announced_host: config.replica_announce_ip.clone().or(config.cluster_announce_ip.clone()).or(member),
            capabilities: Introduction::capabilities(&surroundings.node_id, ports),
            resume: can_resume
                .then(|| Position { id: standing.history.id().to_string(), offset: engine.outbox.offset() }),
            failover: standing.switchover.is_some(),
            timeout: config.repl_timeout,
        })
    }
}
