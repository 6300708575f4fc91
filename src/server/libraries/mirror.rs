//! Keeping a shard's libraries equal to the cluster's.
//!
//! Each server notes on its disk the latest edition that it has had. So a primary can tell an etcd that has gone back in
//! time, which it refills, from one that has moved on. A shard that has had no edition of this lineage brings its own
//! libraries into the cluster.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use super::archive::{Archive, Head};
use super::manifest::{Edition, LibraryManifest};
use crate::engine::{Session, Transaction, adopt_libraries, unix_millis};
use crate::persistence::files::standing::EDITION as FORMAT;
use crate::persistence::files::{Disk, Temporary};
use crate::protocol::{Error, Outcome};
use crate::scripting::{Libraries, Library, sha1_hex};
use crate::server::Server;

/// Each but the last is lost to another shard's change.
pub const MAX_ATTEMPTS: usize = 1000;

pub const CONTENDED: Error = Error::fixed("ERR The cluster's libraries keep changing, or a source is missing in etcd");

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Had {
    edition: Edition,
    digest: String,
}

fn digest(libraries: &Libraries) -> String {
    sha1_hex(libraries.iter().map(Library::sha1).collect::<String>().as_bytes())
}

pub struct Mirror {
    pub archive: Archive,
    had: Option<Had>,
}

pub fn own_libraries(server: &Server) -> Libraries {
    server.engine.editions.libraries().0
}

/// Runs a transaction of the server's own, once writes are not paused.
pub async fn transact<T>(server: &Server, work: impl FnOnce(&mut Transaction) -> T) -> T {
    work(&mut server.engine.exclusive_unless_paused().await.transaction(&mut Session::default(), None))
}

impl Mirror {
    pub fn open(archive: Archive, disk: &Arc<dyn Disk>) -> anyhow::Result<Self> {
        Ok(Self { archive, had: FORMAT.read(disk)? })
    }

    pub fn edition(&self) -> u64 {
        self.had.as_ref().map_or(0, |had| had.edition.number)
    }

    /// For a replica, which gets the libraries themselves from its primary.
    pub async fn observe(&mut self, server: &Server, manifest: &LibraryManifest) {
        let own = own_libraries(server);
        if manifest.describes(&own) {
            self.note(server, manifest.edition, &own).await;
        }
    }

    /// For a primary. It ends with the shard's libraries as the head lists them.
    pub async fn synchronize(&mut self, server: &Server) -> Result<Head, Error> {
        for _ in 0..MAX_ATTEMPTS {
            let (head, own) = (self.archive.head().await?, own_libraries(server));
            let had = self.had.as_ref().map(|had| had.edition);
            let (libraries, edition) = match (&head.manifest, had) {
                (None, None) if own.iter().len() == 0 => return Ok(head),
                (None, None) => (own, Edition::after(None, unix_millis())),
                (None, Some(had)) => self.refill(server, own, had).await,
                (Some(LibraryManifest { edition, .. }), Some(had))
                    if edition.lineage == had.lineage && edition.number < had.number =>
                {
                    self.refill(server, own, had).await
                }
                (Some(manifest), _) if manifest.describes(&own) => {
                    self.note(server, manifest.edition, &own).await;
                    return Ok(head);
                }
                (Some(manifest), had) => {
                    let Some(sources) = self.archive.sources(manifest, &own).await? else {
                        let is_replaced =
                            self.archive.head().await?.manifest.is_none_or(|it| it.edition != manifest.edition);
                        if is_replaced { continue } else { break }
                    };
                    let is_joining = had.is_none_or(|had| had.lineage != manifest.edition.lineage);
                    match if is_joining { join(server, &sources, own).await? } else { None } {
                        Some(merged) => (merged, Edition::after(Some(manifest.edition), unix_millis())),
                        None => return self.adopt(server, manifest.edition, sources).await.map(|()| head),
                    }
                }
            };
            let next = LibraryManifest::of(&libraries, head.manifest.as_ref(), edition, &server.engine.config().shard);
            if self.archive.replace(&head, &next, &libraries).await? {
                info!("Gave the cluster this shard's libraries, as edition {}", edition.number);
            }
        }
        Err(CONTENDED)
    }

    /// Libraries that are not quite the edition noted, as after a lost tail of the log, yield to a shard's that are.
    async fn refill(&mut self, server: &Server, own: Libraries, mut edition: Edition) -> (Libraries, Edition) {
        if self.had.as_ref().is_some_and(|had| had.digest != digest(&own)) {
            edition.number = edition.number.saturating_sub(1);
            self.note(server, edition, &own).await;
        }
        (own, edition)
    }

    pub async fn adopt(&mut self, server: &Server, edition: Edition, sources: Vec<Vec<u8>>) -> Outcome {
        transact(server, |tx| adopt_libraries(tx, sources)).await?;
        server.persistence.commit.until_logged().await?;
        self.note(server, edition, &own_libraries(server)).await;
        Ok(())
    }

    async fn note(&mut self, server: &Server, edition: Edition, own: &Libraries) {
        let had = Had { edition, digest: digest(own) };
        if self.had.replace(had.clone()).as_ref() != Some(&had) {
            let disk = server.persistence.disk.clone();
            if let Ok(Err(error)) = spawn_blocking(move || FORMAT.write(&disk, &had)).await {
                warn!("Cannot note the edition of the libraries: {error}");
            }
        }
        server.libraries.iter().for_each(|shared| shared.edition.store(edition.number, Relaxed));
    }
}

/// The cluster's libraries with those that only this shard has, if there are any. One that clashes is put in a file.
async fn join(server: &Server, sources: &[Vec<u8>], own: Libraries) -> Result<Option<Libraries>, Error> {
    if own.iter().len() == 0 {
        return Ok(None);
    }
    let (sources, disk) = (sources.to_vec(), server.persistence.disk.clone());
    let merge = move || {
        let theirs = Libraries::from_sources(&sources)?;
        let fits = |library: &&Library| {
            !theirs.contains(&library.name)
                && library.functions.iter().all(|function| theirs.function(function.name.as_bytes()).is_none())
        };
        let (added, clashing): (Vec<_>, Vec<_>) =
            own.iter().filter(|library| sources.iter().all(|source| source != library.source())).partition(fits);
        clashing.into_iter().try_for_each(|library| set_aside(&disk, library))?;
        let all = theirs.sources().chain(added.iter().map(|library| library.source()));
        (!added.is_empty()).then(|| Libraries::from_sources(all)).transpose()
    };
    spawn_blocking(merge).await.unwrap_or(Err(Error::fixed("ERR The libraries cannot be merged")))
}

fn set_aside(disk: &Arc<dyn Disk>, library: &Library) -> Outcome {
    let name = format!("discarded-{:.200}.lua", library.name);
    let write = || -> anyhow::Result<()> {
        let mut file = Temporary::create(disk)?;
        file.write_all(library.source())?;
        Ok(file.keep_as(&name)?)
    };
    write().map_err(|error| Error::new(format!("ERR Cannot write {name}: {error:#}")))?;
    warn!("The library {} clashes with one of the cluster's, which wins. Its code is kept in {name}", library.name);
    Ok(())
}
