//! Bringing the data to the point where the primary's stream starts.

use std::net::IpAddr;
use std::sync::Arc;

use moonwake_replica::Event;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::load::{self, Received};
use super::old_data::{Fate, OldData, set_aside};
use super::{Break, Link, LinkStage, Task};
use crate::config::Address;
use crate::engine::{Client, Engine, Exclusive, Role};
use crate::persistence::files::Temporary;
use crate::rdb::Image;
use crate::replication::preface::Preface;
use crate::replication::{History, ReplicationId};
use crate::scripting::ScriptCache;

/// A link that is up. It is listed as a client for as long as this lives.
pub struct Linked<'a> {
    engine: &'a Engine,
    pub client: Arc<Client>,
    pub is_moonwake: bool,
}

impl Drop for Linked<'_> {
    fn drop(&mut self) {
        self.engine.clients.remove(self.client.id);
    }
}

impl Task {
    pub(super) async fn resync(&self, link: &mut Link, address: &Address) -> Result<Linked<'_>, Break> {
        let (replication, mut preface) = (&*self.replication, Preface::default());
        let (position, is_full) = loop {
            match link.next().await? {
                Event::Preface(items) => preface.read(&items),
                Event::Continue(position) => break (position, false),
                Event::FullResync(position) => break (position, true),
                _ => {}
            }
        };
        if self.update(|upstream| upstream.term.is_some() && upstream.term != preface.notes.term)? {
            return Err(Break::Deposed);
        }
        if let Some(mut successor) = preface.notes.successor.take() {
            if successor.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
                successor.host.clone_from(&address.host);
            }
            // Somebody who has just named this primary means it.
            if !self.update(|upstream| upstream.is_ordered)? {
                return Err(Break::Redirected(successor));
            }
        }
        replication.conclude_switchover(true).await;
        let (id, offset) = (ReplicationId::parse(position.id.as_bytes()).unwrap_or_default(), position.offset);
        preface.history.take_if(|history| history.id() != id);
        let theirs = preface.history.clone().unwrap_or(History::new(id));
        let received = match is_full {
            true => Some(self.take_full_sync(link, address, (&preface, &theirs, offset)).await?),
            false => None,
        };
        self.compare_key_order(address, &preface, received.as_ref());

        let (is_moonwake, is_lasting) = (preface.history.is_some(), preface.is_lasting());
        let files = {
            let mut turn = self.turn(link).await?;
            let (tx, standing) = (&mut turn.begin(), &mut *self.standing()?);
            let files = received.map(|received| received.install(replication, tx, &theirs, offset));
            if is_full {
                standing.primary.restart(id);
                standing.replaced = Some(standing.history.clone());
                replication.set_history(standing, theirs);
            } else if id != standing.history.id() {
                let history = preface.history.clone().unwrap_or_else(|| standing.history.continued_as(id, offset));
                replication.set_history(standing, history);
            }
            install_scripts(tx, preface, is_full);

            let upstream = standing.upstream.as_mut().ok_or(Break::Replaced)?;
            (upstream.can_resume, upstream.is_lasting) = (true, is_lasting);
            if upstream.address != *address {
                (upstream.address, upstream.members) = (address.clone(), Vec::new());
                replication.announce_role(standing, tx);
            }
            files
        };
        // A link that is up promises that a restart would find the snapshot.
        if let Some(files) = files {
            link.keep_alive_during(files).await.map_err(std::io::Error::other)?;
        }
        let standing = &mut *self.standing()?;
        let upstream = standing.upstream.as_mut().ok_or(Break::Replaced)?;
        let client = replication.engine.clients.admit(usize::MAX).ok_or(Break::Replaced)?;
        client.introduce(Role::Primary, Some(address.to_string()));
        upstream.is_ordered = false;
        self.note_up(upstream);
        replication.save_role(standing);
        info!("Following {address} from offset {offset}");
        Ok(Linked { engine: &replication.engine, client, is_moonwake })
    }

    fn compare_key_order(&self, address: &Address, preface: &Preface, received: Option<&Received>) {
        let ours = self.replication.engine.config().lua_key_order.name();
        let theirs = preface.notes.key_order.as_deref().or_else(|| Some(received?.stock_key_order()?.name()));
        if let Some(theirs) = theirs.filter(|theirs| *theirs != ours) {
            warn!(
                "The primary {address} has lua-key-order {} and this server {ours}, so pairs, cjson.encode and \
                 cmsgpack.pack can give other results here. Restart this server with the primary's setting",
                theirs.escape_debug()
            );
        }
    }

    /// Loads the snapshot on offer, and has the old data safely aside if that needs it.
    async fn take_full_sync(&self, link: &mut Link, address: &Address, offer: Offer<'_>) -> Result<Received, Break> {
        let image = self.data_to_set_aside(&mut self.turn(link).await?.begin(), offer)?;
        info!("Taking a full sync from {address}");
        let (disk, given_up) = (self.replication.persistence.disk.clone(), CancellationToken::new());
        let _gives_up = given_up.clone().drop_guard();
        let copying = image.map(|image| {
            let (disk, dialect) = (disk.clone(), self.replication.engine.config().rdb_dialect);
            spawn_blocking(move || Temporary::of_image(&disk, image, dialect, &|| given_up.is_cancelled()))
        });
        let progress = |received| self.update(|upstream| upstream.stage = LinkStage::Syncing { received });
        let received = load::receive(&self.replication, link, progress).await?;
        if let Some(copying) = copying {
            let keep = async {
                let copy = copying.await??;
                spawn_blocking(move || set_aside(&disk, copy)).await?
            };
            let failed = |cause| Break::Data(format!("cannot set aside the data that a full sync discards: {cause:#}"));
            link.keep_alive_during(keep).await.map_err(failed)?;
        }
        Ok(received)
    }

    fn data_to_set_aside(&self, tx: &mut Exclusive, (preface, theirs, offset): Offer) -> Result<Option<Image>, Break> {
        let own_offset = tx.publish_effects();
        let (data, standing) = (&*tx.state, self.standing()?);
        if data.is_empty() {
            return Ok(None);
        }
        let libraries: Vec<_> = data.catalogue.libraries.sources().map(<[u8]>::to_vec).collect();
        let old = OldData {
            history: &standing.history,
            last_write: standing.primary.last_write(own_offset),
            has_local_writes: !tx.config().replica_read_only,
            is_ordered: standing.upstream.as_ref().is_some_and(|upstream| upstream.is_ordered),
        };
        match old.fate(preface, theirs, offset) {
            Fate::Replaced => Ok(None),
            Fate::SetAside => Ok(Some(Image { databases: data.store.snapshot(), libraries, aux: Vec::new() })),
            Fate::Kept => Err(Break::Unrelated),
        }
    }
}

/// A full sync: what came ahead of it, its history and its offset.
type Offer<'a> = (&'a Preface, &'a History, u64);

/// A partial resync brings any `SCRIPT FLUSH` that was missed, and a full one does not.
fn install_scripts(tx: &mut Exclusive, preface: Preface, replaces: bool) {
    let Some(scripts) = preface.scripts else { return };
    let mut cache = tx.state.catalogue.scripts_mut();
    if replaces {
        *cache = ScriptCache::default();
    }
    scripts.into_iter().for_each(|script| cache.keep(Arc::new(script)));
}
