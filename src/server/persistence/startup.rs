//! Loading the data while clients get `LOADING`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use moonwake_replica::Batch;
use tracing::info;

use super::jobs::image_of;
use super::{Persistence, schedule, syncer};
use crate::engine::{Conditions, State, replay, unix_millis, upkeep};
use crate::persistence::{Dataset, Position, Sink, recover};
use crate::protocol::Error;
use crate::rdb::Image;
use crate::scripting::{Libraries, Library};
use crate::server::Server;
use crate::store::Store;

const PROGRESS_PERIOD: Duration = Duration::from_secs(1);

/// Loads the data, and returns where it stands in the stream. The caller has set `LOADING`.
pub async fn load(server: &Arc<Server>) -> anyhow::Result<Position> {
    let (Persistence { progress, record, files, .. }, started) = (&server.persistence, Instant::now());
    record.lock().load_started_at = unix_millis();
    let mut loading = server.in_background(|server| {
        let Persistence { disk, log, progress, .. } = &server.persistence;
        recover(disk, log, &server.engine.config(), &mut Loader(server), progress)
    });
    let recovered = loop {
        match tokio::time::timeout(PROGRESS_PERIOD, &mut loading).await {
            Ok(recovered) => break recovered?,
            Err(_) => info!("Loaded {} of {} bytes", progress.loaded.load(Relaxed), progress.total.load(Relaxed)),
        }
    };
    let (directory, position) = recovered.map_err(|error| {
        let advice = if error.is_damage { ". Nothing was changed; see `moonwake check-data --help`" } else { "" };
        anyhow!("cannot start from the data in {}: {error}{advice}", server.engine.config().dir.display())
    })?;
    server.persistence.note_files(&directory);
    *files.lock().await = Some(directory);

    let mut turn = server.engine.exclusive().await;
    let state = turn.state_mut();
    // A primary's stream carries on in its database. This server's own starts with a `SELECT`.
    state.effects.stream_db = server.engine.config().replicaof.as_ref().map(|_| position.stream_db);
    server.engine.outbox.set_offset(position.offset);
    let record = &mut *record.lock();
    (record.saved_at, record.saved_changes) = (unix_millis(), state.store.change_count());
    record.keys_loaded = key_count(state);
    let (keys, libraries) = (record.keys_loaded, state.catalogue.libraries.iter().len());
    info!("Loaded {keys} keys and {libraries} libraries in {:.3} seconds", started.elapsed().as_secs_f64());
    Ok(position)
}

/// Ends `LOADING`, once the server knows its role.
pub async fn finish_start(server: &Arc<Server>) -> anyhow::Result<()> {
    syncer::note_libraries_saved(server);
    let weak = Arc::downgrade(server);
    let make_room = move |bytes| weak.upgrade().map_or(Ok(()), |server| server.reserve(bytes));
    // On a full disk the server starts all the same, and refuses writes.
    let _ = server.engine.outbox.make_room.get_or_init(|| Box::new(make_room))(0);
    let syncing = server.clone();
    std::thread::Builder::new().name("sync".into()).spawn(move || syncer::run(syncing))?;
    tokio::spawn(schedule::run(server.clone()));

    let mut turn = server.engine.exclusive().await;
    server.engine.status.set(Conditions::LOADING, false);
    // A primary deletes the keys that expired while it was down, in a way that its replicas hear of.
    upkeep::expire_all(&mut turn.begin());
    let (left, record) = (key_count(turn.state_mut()), &mut *server.persistence.record.lock());
    (record.keys_expired_on_load, record.keys_loaded) = (record.keys_loaded - left, left);
    Ok(())
}

/// `added`, and those of `known` that have other names.
pub fn merged(known: &Libraries, added: Libraries) -> Result<Libraries, Error> {
    let mut kept = known.iter().filter(|library| !added.contains(&library.name)).map(Library::source).peekable();
    if kept.peek().is_none() { Ok(added.clone()) } else { Libraries::from_sources(kept.chain(added.sources())) }
}

fn key_count(state: &State) -> usize {
    state.store.databases().iter().map(|database| database.table().len()).sum()
}

/// Takes a turn for each step, so that `INFO` is answered in between.
struct Loader<'a>(&'a Server);

impl Loader<'_> {
    fn catalogue(&self) -> Libraries {
        self.with_state(|state| state.catalogue.libraries.clone())
    }

    fn with_state<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        self.0.exclusively(|tx| work(tx.state_mut().expect("the turn is exclusive")))
    }
}

impl Sink for Loader<'_> {
    fn replace_keys(&mut self, store: Store) {
        self.with_state(|state| state.store.replace_data(store, 0));
    }

    fn add_libraries(&mut self, sources: &[Vec<u8>]) -> Result<(), String> {
        let all = Libraries::from_sources(sources).and_then(|added| merged(&self.catalogue(), added));
        let all = all.map_err(|error| format!("a function library does not load: {error}"))?;
        self.with_state(|state| state.catalogue.libraries = all);
        Ok(())
    }

    fn apply(&mut self, db: &mut usize, transactions: &Batch) -> Result<(), String> {
        self.0.exclusively(|tx| {
            tx.session.db = *db;
            replay(tx, transactions, false).map(|()| *db = tx.session.db).map_err(|error| error.to_string())
        })
    }
}

impl Dataset for Loader<'_> {
    fn passed(&mut self, stream: &[u8], end_offset: u64) {
        self.0.replication.backlog.append(stream, end_offset);
    }

    fn has_keys(&mut self) -> bool {
        self.with_state(|state| key_count(state) > 0)
    }

    fn libraries(&mut self) -> Vec<Vec<u8>> {
        self.catalogue().sources().map(<[u8]>::to_vec).collect()
    }

    fn image(&mut self) -> Image {
        self.with_state(|state| image_of(state))
    }
}
