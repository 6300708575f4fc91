//! Following a primary: connecting, applying its stream, and starting again when anything goes wrong.
//!
//! Nothing is ever skipped. After a write that cannot be applied, only a full sync brings the link up again.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::Bytes;
use moonwake_replica::{Batch, Credentials, Event, Options, Position};
use parking_lot::MutexGuard;
use tokio::net::TcpStream;
use tokio::task::AbortHandle;
use tracing::{info, warn};

use super::cluster;
use super::role::set_history;
use super::wait::synced_log;
use super::{CAPABILITY, State, TICK, Tail, failover, load};
use crate::config::{Address, Config};
use crate::engine::{Client, Conditions, ExclusiveTurn, Role, Session, Signals, Transaction, replay};
use crate::protocol::Error;
use crate::replication::{History, ReplicationId};
use crate::scripting::{Program, ScriptCache};
use crate::server::Server;
use crate::server::net::Socket;
use crate::server::tls::Tls;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Data that failed once will probably fail again, and each try costs the primary a snapshot.
const LONGEST_PAUSE_AFTER_BAD_DATA: Duration = Duration::from_secs(30);

pub type Link = moonwake_replica::Link<Box<dyn Socket>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Waiting,
    Connecting,
    Handshake,
    Syncing { received: u64 },
    Connected,
}

/// The primary that this server follows. Dropping it ends the link.
pub struct Upstream {
    pub address: Address,
    /// The data is exactly the history up to the offset.
    pub can_resume: bool,
    pub stage: Stage,
    /// When the link was last up.
    pub down_since: Option<Instant>,
    pub last_heard: Instant,
    pub last_error: Option<String>,
    /// In cluster mode, as the primary last announced them.
    pub(super) members: Vec<cluster::Member>,
    is_dropped: Arc<AtomicBool>,
    task: Option<AbortHandle>,
}

impl Upstream {
    pub fn new(address: Address, can_resume: bool) -> Self {
        let (stage, last_heard, is_dropped) = (Stage::Waiting, Instant::now(), Arc::default());
        Self {
            address,
            can_resume,
            stage,
            down_since: None,
            last_heard,
            last_error: None,
            members: Vec::new(),
            is_dropped,
            task: None,
        }
    }

    pub fn start(&mut self, server: &Arc<Server>) {
        let task = Task { server: server.clone(), address: self.address.clone(), is_dropped: self.is_dropped.clone() };
        self.task = Some(server.workers.first().spawn(task.run()).abort_handle());
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        // An abort takes effect only at the task's next wait, so it also checks the flag before each change.
        self.is_dropped.store(true, Ordering::Relaxed);
        self.task.iter().for_each(AbortHandle::abort);
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Link(#[from] moonwake_replica::Error),
    #[error("{0}")]
    Data(String),
    #[error("the link was closed by CLIENT KILL")]
    Killed,
    #[error("the server follows another primary now")]
    Replaced,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Link(error.into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Data(error.to_string())
    }
}

struct Task {
    server: Arc<Server>,
    address: Address,
    is_dropped: Arc<AtomicBool>,
}

impl Task {
    async fn run(self) -> Result<Infallible, Failure> {
        // Start-up sets the role before it has finished with the recovered data.
        while self.server.engine.status.has(Conditions::LOADING) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let mut pause = Duration::ZERO;
        loop {
            let started = Instant::now();
            let Err(failure) = self.connect_and_follow().await;
            let was_up = self.note_failure(&failure)?;
            failover::conclude(&self.server, false).await;
            let is_bad_data = matches!(failure, Failure::Data(_));
            let longest = if is_bad_data { LONGEST_PAUSE_AFTER_BAD_DATA } else { LONGEST_PAUSE };
            let is_new_trouble = was_up && (!is_bad_data || started.elapsed() > longest);
            pause = if is_new_trouble { FIRST_PAUSE } else { (pause * 2).clamp(FIRST_PAUSE, longest) };
            // Replicas that lost their primary together should not come back together.
            tokio::time::sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        }
    }

    fn state(&self) -> Result<MutexGuard<'_, State>, Failure> {
        let state = self.server.replication.state.lock();
        if self.is_dropped.load(Ordering::Relaxed) { Err(Failure::Replaced) } else { Ok(state) }
    }

    fn update<T>(&self, change: impl FnOnce(&mut Upstream) -> T) -> Result<T, Failure> {
        self.state()?.upstream.as_mut().map(change).ok_or(Failure::Replaced)
    }

    async fn turn(&self, link: &mut Link) -> Result<ExclusiveTurn<'_>, Failure> {
        let turn = link.keep_alive_during(self.server.engine.exclusive()).await;
        if self.is_dropped.load(Ordering::Relaxed) { Err(Failure::Replaced) } else { Ok(turn) }
    }

    /// Returns whether the link was up.
    fn note_failure(&self, failure: &Failure) -> Result<bool, Failure> {
        self.update(|upstream| {
            let was_up = std::mem::replace(&mut upstream.stage, Stage::Waiting) == Stage::Connected;
            let cause = failure.to_string().replace(char::is_control, " ");
            if was_up || upstream.last_error.as_ref() != Some(&cause) {
                warn!("No link to the primary {}: {cause}", self.address);
            }
            upstream.last_error = Some(cause);
            if was_up {
                upstream.down_since = Some(Instant::now());
                self.server.engine.status.set(Conditions::LINK_DOWN, true);
            }
            was_up
        })
    }

    async fn connect_and_follow(&self) -> Result<Infallible, Failure> {
        let config = self.server.engine.config();
        self.update(|upstream| upstream.stage = Stage::Connecting)?;
        let socket = tokio::time::timeout(config.repl_timeout, self.connect(&config)).await;
        let mut link = Link::new(socket.map_err(|_| moonwake_replica::Error::Timeout)??, self.options(&config)?);
        self.update(|upstream| upstream.stage = Stage::Handshake)?;
        let Listing(_, client) = &self.resync(&mut link).await?;
        let mut stream = pin!(self.apply_stream(&mut link, Session::internal(client.clone())));
        poll_fn(|cx| {
            client.attach(cx.waker());
            if client.signals().contains(Signals::KILL) {
                Poll::Ready(Err(Failure::Killed))
            } else {
                stream.as_mut().poll(cx)
            }
        })
        .await
    }

    async fn connect(&self, config: &Config) -> io::Result<Box<dyn Socket>> {
        let socket = TcpStream::connect((self.address.host.as_str(), self.address.port)).await?;
        socket.set_nodelay(true)?;
        if !config.tls_replication {
            return Ok(Box::new(socket));
        }
        Ok(Box::new(Tls::load(config).map_err(io::Error::other)?.connect(&self.address.host, socket).await?))
    }

    fn options(&self, config: &Config) -> Result<Options, Failure> {
        let state = self.state()?;
        let can_resume = state.upstream.as_ref().is_some_and(|upstream| upstream.can_resume);
        let own_port = if config.tls_replication && config.tls_port != 0 { config.tls_port } else { config.port };
        let ports = [config.replica_announce_port, config.cluster_announce_port, own_port];
        Ok(Options {
            credentials: config
                .masterauth
                .clone()
                .map(|password| Credentials { user: config.masteruser.clone(), password }),
            announced_port: ports.into_iter().find(|port| *port != 0),
            announced_host: config.replica_announce_ip.clone().or(config.cluster_announce_ip.clone()),
            capabilities: vec![CAPABILITY.into(), format!("{}{}", cluster::ID_CAPABILITY, self.server.admin.run_id)],
            resume: can_resume
                .then(|| Position { id: state.history.id().to_string(), offset: self.server.engine.outbox.offset() }),
            failover: state.failover.is_some(),
            timeout: config.repl_timeout,
        })
    }

    /// Brings the data to the point where the stream starts. The link is listed as a client from when it counts as up.
    async fn resync(&self, link: &mut Link) -> Result<Listing<'_>, Failure> {
        let mut preface = Preface::default();
        let (position, is_full) = loop {
            match link.next().await? {
                Event::Preface(items) => preface = Preface::read(&items),
                Event::Continue(position) => break (position, false),
                Event::FullResync(position) => break (position, true),
                _ => {}
            }
        };
        failover::conclude(&self.server, true).await;
        let id = ReplicationId::parse(position.id.as_bytes()).unwrap_or_default();
        let history = preface.history.take().filter(|history| history.id() == id);
        let loaded = match is_full {
            true => {
                info!("Taking a full sync from {}", self.address);
                let progress = |received| self.update(|upstream| upstream.stage = Stage::Syncing { received });
                Some(load::receive(&self.server, link, progress).await?)
            }
            false => None,
        };

        let (mut turn, mut session) = (self.turn(link).await?, Session::default());
        let (tx, state) = (&mut turn.transaction(&mut session, None), &mut *self.state()?);
        match loaded {
            Some(loaded) => {
                let history = history.unwrap_or(History::new(id));
                loaded.install(&self.server, tx, &history, position.offset)?;
                (state.tail, state.synced_as) = (Tail::default(), Some(id));
                state.extensions.end = 0;
                set_history(&self.server, state, history);
            }
            None if id == state.history.id() => {}
            None => {
                let history = history.unwrap_or_else(|| state.history.continued_as(id, position.offset));
                set_history(&self.server, state, history);
            }
        }
        preface.install_scripts(tx, is_full)?;
        let client = self.server.engine.clients.admit(usize::MAX).ok_or(Failure::Replaced)?;
        client.introduce(Role::Primary, Some(self.address.to_string()));
        if let Some(upstream) = &mut state.upstream {
            (upstream.stage, upstream.can_resume, upstream.last_heard) = (Stage::Connected, true, Instant::now());
        }
        self.server.engine.status.set(Conditions::LINK_DOWN, false);
        info!("Following {} from offset {}", self.address, position.offset);
        Ok(Listing(&self.server, client))
    }

    async fn apply_stream(&self, link: &mut Link, mut session: Session) -> Result<Infallible, Failure> {
        let server = &*self.server;
        let (mut config, mut durable) = (server.engine.config_changes(), server.persistence.durable.subscribe());
        // What was synced before this point may have been another history's.
        let start = server.engine.outbox.position();
        loop {
            link.keep_alive_during(self.until_logged()).await;
            let event = tokio::select! {
                biased;
                Ok(()) = durable.changed() => {
                    let synced = synced_log(server).filter(|synced| synced.ticket > start);
                    link.follower().set_durable(synced.map(|synced| synced.offset));
                    continue;
                }
                Ok(()) = config.changed() => {
                    link.follower().set_timeout(config.borrow_and_update().repl_timeout);
                    continue;
                }
                event = link.next() => event?,
            };
            let Event::Batch(batch) = event else { continue };
            let heard = link.follower().last_heard();
            while server.engine.outbox.check_room(batch.raw().len()).is_err() {
                link.keep_alive_during(tokio::time::sleep(LONGEST_PAUSE)).await;
                link.keep_alive_during(server.writable()).await;
            }
            let outcome = self.apply(&mut self.turn(link).await?.transaction(&mut session, None), &batch, heard);
            server.flush();
            outcome?;
        }
    }

    /// Waits until the log has all that was applied, which an ACK promises, and can take more.
    async fn until_logged(&self) {
        while self.server.until_logged().await.is_err() {
            tokio::time::sleep(TICK).await;
        }
        self.server.writable().await;
    }

    fn apply(&self, tx: &mut Transaction, batch: &Batch, heard: Instant) -> Result<(), Failure> {
        tx.session.db = tx.state()?.effects.stream_db.unwrap_or(0);
        let outcome = replay(tx, batch, true);
        let state = &mut *self.state()?;
        let catalogue = &tx.state()?.catalogue;
        if state.extensions.look(catalogue, batch.end_offset()) {
            for replica in state.replicas.iter().filter(|replica| replica.introduction.is_stock()) {
                warn!("Dropping replica {}: {}", replica.address, catalogue.last_obstacle);
                replica.disconnect();
            }
        }
        let upstream = state.upstream.as_mut().ok_or(Failure::Replaced)?;
        upstream.last_heard = heard;
        if let Some(members) = tx.config().cluster_enabled.then(|| cluster::announced_members(batch)).flatten() {
            upstream.members = members;
        }
        if let Err(error) = outcome {
            upstream.can_resume = false;
            state.apply_errors += 1;
            return Err(Failure::Data(format!("cannot apply its stream, so a full sync is needed: {error}")));
        }
        let last_write = batch.transactions().rfind(|transaction| transaction.commands().len() > 0);
        state.tail.note_quiet(last_write.map_or(batch.start_offset(), |write| write.end_offset())..batch.end_offset());
        Ok(())
    }
}

/// Takes the link off the list of clients when it ends.
struct Listing<'a>(&'a Server, Arc<Client>);

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        self.0.engine.clients.remove(self.1.id);
    }
}

/// What a moonwake primary sends ahead of its answer. A stock one leaves it empty.
#[derive(Default)]
struct Preface {
    history: Option<History>,
    scripts: Option<Vec<Program>>,
}

impl Preface {
    fn read(items: &[Bytes]) -> Self {
        let scripts = items.iter().skip(1).filter_map(|source| Program::script(source).ok());
        Self { history: items.first().and_then(|text| History::parse(text)), scripts: Some(scripts.collect()) }
    }

    /// A partial resync brings any `SCRIPT FLUSH` that was missed, and a full one does not.
    fn install_scripts(self, tx: &mut Transaction, replaces: bool) -> Result<(), Error> {
        let Some(scripts) = self.scripts else { return Ok(()) };
        let mut cache = tx.state()?.catalogue.scripts_mut();
        if replaces {
            *cache = ScriptCache::default();
        }
        scripts.into_iter().for_each(|script| cache.keep(Arc::new(script)));
        Ok(())
    }
}
