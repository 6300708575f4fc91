//! Libraries that belong to the whole cluster.
//!
//! etcd holds them, and each primary mirrors them into its shard's data. A client's change is tried on the latest
//! edition, swapped into etcd as the next, and answered once the other primaries have it too.

mod archive;
mod manifest;
mod mirror;
mod repeats;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Mutex;
use tracing::warn;

use self::archive::{Archive, Head};
use self::manifest::{Edition, LibraryManifest};
use self::mirror::{CONTENDED, MAX_ATTEMPTS, Mirror, own_libraries, transact};
use self::repeats::{Repeats, deleted_name};
use super::cluster::ShardLink;
use super::net::Answer;
use super::{Peer, Server, ServerFn};
use crate::cluster::coordinator::Coordinator;
use crate::commands::Arity::Exactly;
use crate::commands::{Command, Family, Flags, Topic};
use crate::engine::{Caller, Conditions, LibraryChange, Transaction, unix_millis};
use crate::persistence::files::Disk;
use crate::protocol::{Args, Error, Outcome, Reply, parse};
use crate::scripting::LibraryHeader;

/// A primary that takes longer to have a change is not waited for. It gets it from etcd when it can.
const PATIENCE: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(100);

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Cluster,
    commands: &[Command::new("cluster|synclibraries", sync_libraries as ServerFn)
        .arity(Exactly(3))
        .flags(Flags::ADMIN.union(Flags::NO_SCRIPT))
        .help("edition", "Between primaries: answers once this shard has that edition of the libraries.")],
};

pub struct SharedLibraries {
    /// Its holder alone changes the shard's libraries.
    keeper: Arc<Mutex<Keeper>>,
    /// The number of the edition that this server has.
    edition: AtomicU64,
}

struct Keeper {
    mirror: Mirror,
    repeats: Repeats,
}

impl SharedLibraries {
    pub fn open(coordinator: &Coordinator, disk: &Arc<dyn Disk>) -> anyhow::Result<Self> {
        let mirror = Mirror::open(Archive::new(coordinator), disk)?;
        let edition = mirror.edition().into();
        Ok(Self { keeper: Arc::new(Keeper { mirror, repeats: Repeats::default() }.into()), edition })
    }
}

fn keeper(server: &Server) -> Result<Arc<Mutex<Keeper>>, Error> {
    let shared = server.libraries.as_ref().ok_or(Error::fixed("ERR This server is not part of a cluster of shards"))?;
    Ok(shared.keeper.clone())
}

pub fn edition(server: &Server) -> u64 {
    server.libraries.as_ref().map_or(0, |shared| shared.edition.load(Relaxed))
}

/// Returns once this shard has that edition or a later one.
pub async fn catch_up(server: &Arc<Server>, at_least: u64) -> Outcome {
    let (server, keeper) = (server.clone(), keeper(server)?);
    if edition(&server) >= at_least {
        return Ok(());
    }
    let mut keeper = keeper.lock_owned().await;
    to_the_end(async move {
        if edition(&server) < at_least {
            keeper.mirror.synchronize(&server).await?;
        }
        let is_there = edition(&server) >= at_least;
        if is_there { Ok(()) } else { Err(Error::fixed("ERR etcd does not have that edition of the libraries")) }
    })
    .await
}

/// Goes on even if whoever waits for it does not.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(work).await.unwrap_or(Err(Error::fixed("ERR The change of the libraries was cut short")))
}

fn sync_libraries(peer: &mut Peer, tx: &mut Transaction, args: Args, _: &mut dyn Reply) -> Outcome {
    let (server, edition) = (peer.server.clone(), parse::integer(args[2])?.max(0) as u64);
    if tx.caller != Caller::Client {
        return Err(Error::fixed("ERR CLUSTER SYNCLIBRARIES is not allowed in a transaction"));
    }
    tx.exclusive()?.check_writable()?;
    peer.suspend_writer(tx, async move {
        let outcome = catch_up(&server, edition).await;
        Box::new(|reply: &mut dyn Reply| outcome.map(|()| reply.ok())) as Answer
    });
    Ok(())
}

/// Makes a client's change on every shard.
pub fn change(peer: &mut Peer, tx: &mut Transaction, change: LibraryChange) {
    let server = peer.server.clone();
    let source = change.words.last().filter(|_| change.words[1].eq_ignore_ascii_case(b"load"));
    let name = source.and_then(|source| LibraryHeader::parse(source).ok()).map(|header| header.name);
    let work = async move {
        let (mut keeper, own) = (keeper(&server)?.lock_owned().await, server.clone());
        to_the_end(async move { keeper.make(&own, &change).await }).await?;
        wait_for_other_shards(&server).await;
        Ok(())
    };
    peer.suspend_writer(tx, async move {
        let outcome: Outcome = work.await;
        let answer = move |reply: &mut dyn Reply| {
            outcome.map(|()| match name {
                Some(name) => reply.bulk(name.as_bytes()),
                None => reply.ok(),
            })
        };
        Box::new(answer) as Answer
    });
}

impl Keeper {
    async fn make(&mut self, server: &Server, change: &LibraryChange) -> Outcome {
        let (shard, words) = (&server.engine.config().shard.clone(), &change.words[..]);
        for _ in 0..MAX_ATTEMPTS {
            let head = self.mirror.synchronize(server).await;
            let tried = transact(server, |tx| change.outcome(tx)).await;
            let is_idle = tried.as_ref().is_ok_and(|after| after.sources().eq(own_libraries(server).sources()));
            // Programs that load their libraries when they start can do so while etcd is down.
            if is_idle && (head.is_ok() || self.mirror.edition() > 0) {
                let manifest = head.ok().and_then(|head| head.manifest);
                manifest.inspect(|manifest| _ = self.repeats.note(words, manifest, shard));
                return Ok(());
            }
            let head = head?;
            let base = head.manifest.as_ref();
            let libraries = match tried {
                Err(error) if base.is_some_and(|base| self.repeats.excuse(words, &error, base, shard)) => return Ok(()),
                tried => tried?,
            };
            let edition = Edition::after(base.map(|base| base.edition), unix_millis());
            let mut next = LibraryManifest::of(&libraries, base, edition, shard);
            deleted_name(words).into_iter().for_each(|name| next.note_deletion(name, shard));
            if self.mirror.archive.replace(&head, &next, &libraries).await? {
                let adopted = self.mirror.adopt(server, edition, libraries.sources().map(Vec::from).collect()).await;
                let lead = "UNCONFIRMED etcd has the change, but this shard does not yet: ";
                return adopted.map_err(|error| Error::quoting(lead, error.text(), ""));
            }
        }
        Err(CONTENDED)
    }
}

async fn wait_for_other_shards(server: &Server) {
    let Some(view) = server.coordinator.as_ref().map(Coordinator::view) else { return };
    let (config, edition) = (server.engine.config(), edition(server).to_string());
    let others = view.shards.values().filter(|shard| shard.name != config.shard);
    let (config, edition) = (&config, edition.as_bytes());
    join_all(others.filter_map(|shard| Some((&shard.name, shard.primary()?))).map(|(name, primary)| async move {
        let ask = async {
            ShardLink::to_member(name, primary, config.clone())
                .await?
                .call(&[b"CLUSTER", b"SYNCLIBRARIES", edition])
                .await
        };
        if let Err(cause) = tokio::time::timeout(PATIENCE, ask).await.unwrap_or_else(|late| Err(late.into())) {
            warn!("Shard {name} has not confirmed the change of the libraries, and will get it from etcd: {cause:#}");
        }
    }))
    .await;
}

/// Follows etcd for the life of the server. It asks nothing of etcd while nothing changes.
pub async fn follow(server: Arc<Server>) {
    let (Ok(keeper), Some(coordinator)) = (keeper(&server), &server.coordinator) else { return };
    let (mut watch, mut views) = (keeper.lock().await.mirror.archive.watch(), coordinator.views());
    let (mut is_read, mut settled, mut trouble) = (false, None, None);
    loop {
        tokio::select! {
            update = watch.next() => (is_read, settled) = (update.is_ok(), None),
            _ = views.changed() => {}
            () = tokio::time::sleep(TICK) => {}
        }
        let is_replica = server.engine.status.has(Conditions::REPLICA);
        let state = Some((is_replica, server.engine.editions.latest()));
        if !is_read || settled == state {
            continue;
        }
        let mirror = &mut keeper.lock().await.mirror;
        let outcome = match Head::of(watch.entries().values().next()) {
            _ if !is_replica => mirror.synchronize(&server).await.map(drop),
            Ok(Head { manifest: Some(manifest), .. }) => {
                mirror.observe(&server, &manifest).await;
                Ok(())
            }
            other => other.map(drop),
        };
        let cause = outcome.err().map(|error| error.to_string());
        if let Some(cause) = cause.as_ref().filter(|_| cause != trouble) {
            warn!("This shard may not have the cluster's libraries: {cause}");
        }
        (settled, trouble) = (state.filter(|_| cause.is_none()), cause);
    }
}
