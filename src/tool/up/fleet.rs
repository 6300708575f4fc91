//! All the processes that `up` runs: starting them in order, and finding their primaries.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tokio::process::Child;

use super::POLL;
use super::etcd::EtcdProcess;
use super::layout::{Arrangement, FleetLayout};
use super::server::{ServerProcess, Setup};
use crate::tool::connection::Target;
use crate::tool::output::{BAD, say};

/// How long servers that have loaded their data may take to agree on a primary.
const ELECTION_TIME: Duration = Duration::from_secs(60);

pub struct Fleet {
    pub layout: FleetLayout,
    pub etcd: Option<EtcdProcess>,
    /// Those that have not ended.
    pub servers: Vec<ServerProcess>,
}

impl Fleet {
    pub fn new(layout: FleetLayout) -> Self {
        Self { layout, etcd: None, servers: Vec::new() }
    }

    /// Returns once every shard has a primary, its replicas and its share of the slots.
    pub async fn start(&mut self, setup: &Setup<'_>) -> Result<()> {
        let layout = self.layout;
        let is_first_run = !setup.root.join(layout.folder(0)).exists();
        if let Some(absent) = left_out(layout, setup.root) {
            bail!("{} holds a server that these options would not start: give those of the last run", absent.display());
        }
        if layout.has_coordinator() {
            self.etcd = Some(EtcdProcess::start(setup.root).await?);
        }
        for shard in 0..layout.shards() {
            for number in layout.members(shard) {
                let coordinator = self.etcd.as_ref().map(|etcd| etcd.url.as_str());
                self.servers
                    .push_mut(ServerProcess::spawn(setup, layout, number, coordinator)?)
                    .wait_until_ready()
                    .await?;
                // So the primary gets the shard's first port. Later, the one with the newest data must lead.
                if is_first_run && layout.has_coordinator() && number == layout.members(shard).start {
                    self.wait_for_primary(shard).await?;
                }
            }
        }
        for shard in (0..layout.shards()).filter(|_| layout.has_coordinator()) {
            self.wait_for_primary(shard).await?;
            while !self.is_whole(shard) {
                self.pause().await?;
            }
        }
        if let Arrangement::Cluster(_) = layout.arrangement {
            crate::tool::spread(&self.primary(0)?)?;
        }
        Ok(())
    }

    fn members(&self, shard: u16) -> impl Iterator<Item = &ServerProcess> {
        self.servers.iter().filter(move |server| server.shard == shard)
    }

    pub fn primary(&self, shard: u16) -> Result<Target> {
        let primary = self.members(shard).find(|server| server.is_primary());
        primary.map(|server| server.target.clone()).context("there is no primary just now")
    }

    fn is_whole(&self, shard: u16) -> bool {
        self.members(shard).all(|server| server.in_sync_count() == Some(self.layout.replicas + 1))
    }

    async fn wait_for_primary(&mut self, shard: u16) -> Result<()> {
        let start = Instant::now();
        while self.primary(shard).is_err() {
            if start.elapsed() > ELECTION_TIME {
                let why =
                    self.members(shard).find_map(ServerProcess::why_no_primary).unwrap_or("no server says why".into());
                bail!("the shard {} has no primary: {why}", self.layout.shard_name(shard));
            }
            self.pause().await?;
        }
        Ok(())
    }

    /// Between two looks at servers that are starting.
    async fn pause(&mut self) -> Result<()> {
        tokio::time::sleep(POLL).await;
        self.servers.iter_mut().try_for_each(ServerProcess::check_running)
    }

    /// Shows what the servers have logged, and which processes have ended.
    pub fn show_news(&mut self) {
        self.servers.retain_mut(ServerProcess::show_news);
        if self.etcd.take_if(|etcd| !matches!(etcd.process.try_wait(), Ok(None))).is_some() {
            say!("{BAD}etcd has ended{BAD:#}, so there can be no failover.");
        }
    }

    /// Replicas go first, so that no primary waits for them or hands over to one. etcd goes last.
    pub fn into_stopping_order(mut self) -> impl Iterator<Item = Child> {
        self.servers.sort_by_cached_key(ServerProcess::is_primary);
        self.servers.into_iter().map(|server| server.process).chain(self.etcd.map(|etcd| etcd.process))
    }
}

/// The folder of a node that ran here before and is not in `layout`. It alone may have some slots, or the last writes.
fn left_out(layout: FleetLayout, root: &Path) -> Option<PathBuf> {
    let wanted: Vec<_> = (0..layout.members(layout.shards() - 1).end).map(|it| root.join(layout.folder(it))).collect();
    let mut found = walkdir::WalkDir::new(root).min_depth(1).max_depth(2).into_iter().flatten();
    let is_node = |entry: &walkdir::DirEntry| {
        entry.file_type().is_dir() && entry.file_name().as_encoded_bytes().starts_with(b"node-")
    };
    found.find(|entry| is_node(entry) && !wanted.iter().any(|folder| folder == entry.path())).map(|it| it.into_path())
}
