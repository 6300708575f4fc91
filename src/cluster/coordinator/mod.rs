//! What a deployment keeps in etcd, and a read-only view of it.
//!
//! | Key under `/NAME/` | Value |
//! |---|---|
//! | `shards/SHARD/record` | The [`ShardRecord`]. It changes only by compare-and-swap |
//! | `shards/SHARD/nodes/ID` | A running server's [`NodeReport`], under a lease |
//!
//! Values are JSON with a `format` number. Nothing is written while nothing changes.

mod records;
mod view;

use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::watch;

pub use self::records::{NodeReport, ShardRecord, Unreadable, decode, encode};
pub use self::view::{ClusterView, MemberView, ShardEntries, ShardView};
use super::etcd::{self, Etcd, EtcdAccess, Update};
use crate::config::{Config, CoordinatorUrl};

/// Clones share everything.
#[derive(Clone)]
pub struct Coordinator {
    pub etcd: Etcd,
    pub url: CoordinatorUrl,
    /// The one shard that the view covers, or `None` for all.
    only_shard: Option<String>,
    view: watch::Sender<Arc<ClusterView>>,
}

impl Coordinator {
    /// It connects only when first used.
    pub fn new(access: EtcdAccess) -> anyhow::Result<Self> {
        Ok(Self { url: access.url.clone(), etcd: Etcd::new(access)?, only_shard: None, view: watch::Sender::default() })
    }

    /// A server's coordinator. Outside cluster mode, its view has only the server's own shard.
    pub fn of(config: &Config) -> anyhow::Result<Option<Self>> {
        let only_shard = (!config.cluster_enabled).then(|| config.shard.clone());
        EtcdAccess::of(config).map(|access| Ok(Self { only_shard, ..Self::new(access)? })).transpose()
    }

    /// The full key for a path such as `slots`.
    pub fn key(&self, path: &str) -> String {
        format!("/{}/{path}", self.url.name)
    }

    pub fn shard_prefix(&self, shard: &str) -> String {
        self.key(&format!("shards/{shard}/"))
    }

    pub fn record_key(&self, shard: &str) -> String {
        self.shard_prefix(shard) + "record"
    }

    pub fn node_key(&self, shard: &str, id: &str) -> String {
        self.shard_prefix(shard) + "nodes/" + id
    }

    /// The latest view. It stays as it is while etcd is down.
    pub fn view(&self) -> Arc<ClusterView> {
        self.view.borrow().clone()
    }

    pub fn views(&self) -> watch::Receiver<Arc<ClusterView>> {
        self.view.subscribe()
    }

    /// Reads every shard from etcd now.
    pub async fn read(&self) -> etcd::Result<ClusterView> {
        let (prefix, mut view) = (self.key("shards/"), ClusterView::default());
        view.reload(&prefix, &self.etcd.list(&prefix).await?.entries);
        Ok(view)
    }

    /// Keeps [`Coordinator::view`] up to date. A server runs this by itself.
    pub async fn keep_view(&self) -> Infallible {
        let shards = self.key("shards/");
        let mut watch = self.etcd.watch(&self.only_shard.as_ref().map_or(shards.clone(), |it| self.shard_prefix(it)));
        loop {
            let update = watch.next().await;
            self.view.send_if_modified(|view| {
                let mut new = ClusterView::clone(view);
                match update {
                    Ok(Update::Reloaded) => new.reload(&shards, watch.entries().values()),
                    Ok(Update::Changed(keys)) => new.update(&shards, watch.entries(), &keys),
                    Err(error) => new.etcd_error = Some(error.to_string()),
                }
                let is_news = new != **view;
                *view = Arc::new(new);
                is_news
            });
        }
    }
}
