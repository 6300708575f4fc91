//! Putting a primary's snapshot in the place of the data on disk, for a full sync.
//!
//! Until the new files are complete, a crash recovers the old data at its old position.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::OwnedMutexGuard;

use super::{Fault, Interruption};
use crate::engine::unix_millis;
use crate::persistence::{Directory, Position, Segment, Temporary};
use crate::server::Server;

/// A snapshot that is on the disk, ready to become the data. Dropping it changes nothing.
pub struct Replacement {
    server: Arc<Server>,
    files: OwnedMutexGuard<Option<Directory>>,
    snapshot: Temporary,
    segment: Option<Segment>,
}

impl Server {
    /// Call it before taking the turn in which the data is swapped.
    pub async fn prepare_replacement(self: &Arc<Self>, mut snapshot: Temporary) -> anyhow::Result<Replacement> {
        let prepare = self.in_background(|server| {
            snapshot.sync()?;
            let interruption = Interruption::new(server);
            let mut files = server.persistence.files.clone().blocking_lock_owned();
            drop(interruption);
            let directory = files.as_mut().filter(|_| server.persistence.log.segment_number().is_some());
            let segment = directory.map(Directory::prepare_first_segment).transpose()?;
            Ok(Replacement { server: server.clone(), files, snapshot, segment })
        });
        prepare.await?
    }
}

impl Replacement {
    /// Call it in the turn in which the data is swapped. It sets the outbox's offset. The job puts the files in place.
    pub fn commit(self, position: &Position) -> tokio::task::JoinHandle<()> {
        let Self { server, mut files, snapshot, segment } = self;
        let has_log = segment.is_some();
        server.persistence.is_replacing.store(has_log, Ordering::Relaxed);
        let restarted = server.restart_stream(position.offset, || server.persistence.log.restart(segment, position));
        server.persistence.record.lock().outdate_captures();
        server.in_background(move |server| {
            let Some(directory) = files.as_mut() else { return };
            if has_log {
                // After a failure the log is detached, so the schedule writes it a base from memory.
                server.note(Fault::Sync, &restarted.and_then(|()| directory.finish_base(snapshot)));
            } else if let Err(error) = directory.keep_snapshot(snapshot, &server.engine.config().dbfilename) {
                tracing::warn!("Cannot keep the primary's snapshot: {error}");
            } else {
                server.persistence.record.lock().saved_at = unix_millis();
            }
            server.persistence.note_files(directory);
            server.persistence.is_replacing.store(false, Ordering::Relaxed);
            server.persistence.sync_soon();
        })
    }
}
