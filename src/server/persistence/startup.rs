//! Loading the data while clients get `LOADING`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use tracing::info;

use super::{Persistence, schedule, syncer};
use crate::engine::{Conditions, unix_millis, upkeep};
use crate::persistence::{Dataset, Loader, Position, key_count, recover};
use crate::server::Server;

const PROGRESS_PERIOD: Duration = Duration::from_secs(1);

/// Loads the data, and returns where it stands in the stream. The caller has set `LOADING`.
pub async fn load(server: &Arc<Server>) -> anyhow::Result<Position> {
    let (Persistence { progress, record, files, .. }, started) = (&server.persistence, Instant::now());
    record.lock().load_started_at = unix_millis();
    let mut loading = server.in_background(|server| {
        let Persistence { disk, log, progress, .. } = &server.persistence;
        let (config, on_stream) =
            (server.engine.config(), |bytes: &[u8], end| _ = server.replication.backlog.append(bytes, end));
        let mut loader = Loader::new(disk, &config, Dataset(&server.engine), progress);
        loader.on_stream = &on_stream;
        recover(loader, log)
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
    server.engine.outbox.set_offset(position.offset);
    let record = &mut *record.lock();
    (record.saved_at, record.saved_changes) = (unix_millis(), state.store.change_count());
    record.keys_loaded = key_count(&state.store);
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
    let (left, record) = (key_count(&turn.state_mut().store), &mut *server.persistence.record.lock());
    (record.keys_expired_on_load, record.keys_loaded) = (record.keys_loaded - left, left);
    Ok(())
}
