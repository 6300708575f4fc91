//! Loading the data while clients get `LOADING`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use tracing::info;

use super::Jobs;
use crate::engine::{Conditions, unix_millis, upkeep};
use crate::persistence::files::{Bookmark, Dataset, FileLoader, key_count, recover};

const PROGRESS_PERIOD: Duration = Duration::from_secs(1);

impl Jobs {
    /// Sets `LOADING`, loads the data, and returns where it stands in the stream. For `on_stream`, see [`FileLoader`].
    pub async fn load(
        self: &Arc<Self>,
        on_stream: impl Fn(&[u8], u64) + Send + Sync + 'static,
    ) -> anyhow::Result<Bookmark> {
        let (Self { progress, ledger, .. }, started) = (&**self, Instant::now());
        self.engine.status.set(Conditions::LOADING, true);
        ledger.lock().load_started_at = unix_millis();
        let mut loading = self.spawn(move |jobs| {
            let config = jobs.engine.config();
            let mut loader = FileLoader::new(&jobs.disk, &config, Dataset(&jobs.engine), &jobs.progress);
            loader.on_stream = &on_stream;
            recover(loader, &jobs.commit.log)
        });
        let recovered = loop {
            match tokio::time::timeout(PROGRESS_PERIOD, &mut loading).await {
                Ok(recovered) => break recovered?,
                Err(_) => info!("Loaded {} of {} bytes", progress.loaded.load(Relaxed), progress.total.load(Relaxed)),
            }
        };
        let (directory, bookmark) = recovered.map_err(|error| {
            let advice = if error.is_damage { ". Nothing was changed; see `moonwake check-data --help`" } else { "" };
            anyhow!("cannot start from the data in {}: {error}{advice}", self.engine.config().dir.display())
        })?;
        ledger.lock().note_files(&directory);
        *self.directory.lock().await = Some(directory);

        let mut turn = self.engine.exclusive().await;
        let state = turn.state_mut();
        self.engine.outbox.set_offset(bookmark.offset);
        let ledger = &mut *ledger.lock();
        (ledger.saved_at, ledger.saved.changes) = (unix_millis(), state.store.change_count());
        ledger.keys_loaded = key_count(&state.store);
        let (keys, libraries) = (ledger.keys_loaded, state.catalogue.libraries.iter().len());
        info!("Loaded {keys} keys and {libraries} libraries in {:.3} seconds", started.elapsed().as_secs_f64());
        Ok(bookmark)
    }

    /// Ends `LOADING`, once the server knows its role.
    pub async fn finish_start(self: &Arc<Self>) -> anyhow::Result<()> {
        self.commit.start()?;
        tokio::spawn(self.clone().keep_schedule());

        let mut turn = self.engine.exclusive().await;
        self.engine.status.set(Conditions::LOADING, false);
        // A primary deletes the keys that expired while it was down, in a way that its replicas hear of.
        upkeep::expire_all(&mut turn.begin());
        let (left, ledger) = (key_count(&turn.state_mut().store), &mut *self.ledger.lock());
        (ledger.keys_expired_on_load, ledger.keys_loaded) = (ledger.keys_loaded - left, left);
        Ok(())
    }
}
