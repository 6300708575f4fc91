//! Keeping the data on disk: the files, the commit that appends to the log, and the jobs that rewrite the files.
//!
//! No client's thread ever waits for an fsync.

mod commit;
pub mod files;
mod jobs;

use std::pin::Pin;
use std::sync::Arc;

pub use self::commit::{Commit, DiskFault};
use self::files::Disk;
pub use self::jobs::{Jobs, Reload, Replacement};
use crate::config::{AppendFsync, Config};
use crate::engine::Engine;
use crate::protocol::Outcome;

pub struct Persistence {
    pub disk: Arc<dyn Disk>,
    pub commit: Arc<Commit>,
    pub jobs: Arc<Jobs>,
}

/// What has to be safe before a connection's replies may leave.
#[derive(Clone, Copy, Default)]
pub struct Unsettled {
    /// The outbox's position when the latest of them was made.
    pub position: u64,
    /// They acknowledge writes.
    pub wrote: bool,
    /// The [edition](crate::engine::Editions) that they acknowledge, or 0.
    pub edition: u64,
    pub proof: Proof,
}

/// What replies need besides the log, on a primary that has a coordinator. Each includes those before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    /// They say nothing of the data, or come from a replica.
    #[default]
    None,
    /// The in-sync set has the stream up to their position.
    Confirmation,
    /// They may have read, so this server must still be the primary as they leave.
    Lease,
    /// `min-replicas-to-write` was met when they ran, and must still be if they wrote.
    Copies,
}

/// When replies may leave. After an error, writes must not be acknowledged.
pub enum Release {
    Now(Outcome),
    Later(Pin<Box<dyn Future<Output = Outcome> + Send>>),
}

impl Persistence {
    /// Jobs run on the blocking threads of `runtime`.
    pub fn new(engine: &Arc<Engine>, disk: Arc<dyn Disk>, runtime: tokio::runtime::Handle) -> Self {
        let commit = Arc::new(Commit::new(engine.clone(), disk.clone()));
        Self { jobs: Arc::new(Jobs::new(engine.clone(), commit.clone(), disk.clone(), runtime)), commit, disk }
    }

    /// Every reply passes here. The first one of a round writes the log for all of them.
    #[inline]
    pub fn release(&self, Unsettled { position, wrote, edition, .. }: Unsettled, config: &Config) -> Release {
        let logged = self.commit.flush_to(position);
        let syncs_always = config.appendfsync == AppendFsync::Always && config.appendonly;
        if !wrote {
            Release::Now(Ok(()))
        } else if logged.is_ok() && (syncs_always || edition != 0 || self.commit.is_replacing()) {
            let (commit, jobs) = (self.commit.clone(), self.jobs.clone());
            Release::Later(Box::pin(async move {
                commit.until_durable(position, edition).await?;
                if edition == 0 { Ok(()) } else { jobs.until_wipes_are_saved().await }
            }))
        } else {
            Release::Now(logged)
        }
    }
}
