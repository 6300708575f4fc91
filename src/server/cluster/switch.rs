//! The source's side of a move from its freeze on, for the task that froze it or for whoever is primary after a fault.

use anyhow::{Context, bail};
use tracing::info;

use super::link::ShardLink;
use super::{ShardServer, StoredMap, steward};
use crate::cluster::{CommitPoint, Holding, Resolution, Stage, Transfer, commit, etcd, recover};

pub enum MapSwap {
    Made,
    /// etcd has certainly not got this one.
    Unsent(anyhow::Error),
}

/// The commit point. After an error nobody here knows the outcome, so the slots stay frozen.
pub async fn swap(node: &ShardServer, id: &str, target: &Holding, mut stored: StoredMap) -> anyhow::Result<MapSwap> {
    loop {
        let source = node.holding().await.filter(|it| it.transfer.as_ref().is_some_and(|transfer| transfer.id == id));
        let source = source.context("the move has been settled meanwhile")?;
        if source.transfer_at(Stage::Given).is_some() {
            return Ok(MapSwap::Made);
        }
        let CommitPoint::Swap(map) = commit(stored.map.as_ref(), &source, target) else {
            bail!("the slot map has changed under the move");
        };
        let reread = match node.sharding.swap_map(&stored, &map).await {
            Ok(true) => return give(node, id, map.epoch).await.map(|()| MapSwap::Made),
            Ok(false) => node.sharding.read_map().await,
            Err(cause @ (etcd::Error::Unreachable(_) | etcd::Error::Denied(_))) => Err(cause.into()),
            Err(cause) => return Err(cause.into()),
        };
        stored = match reread {
            Ok(stored) => stored,
            Err(cause) => return Ok(MapSwap::Unsent(cause)),
        };
    }
}

async fn give(node: &ShardServer, id: &str, epoch: u64) -> anyhow::Result<()> {
    Ok(node.advance(id, |holding| holding.transfer_at(Stage::Frozen).map(|_| holding.after_commit(epoch))).await?)
}

/// Only if no swap has been sent.
pub async fn thaw(node: &ShardServer, id: &str) -> anyhow::Result<()> {
    Ok(node.advance(id, |holding| holding.transfer_at(Stage::Frozen).map(|_| holding.with_transfer(None))).await?)
}

/// Has the target adopt the slots that have been given, and then forgets the move.
pub async fn conclude(node: &ShardServer, id: &str, link: &mut ShardLink) -> anyhow::Result<()> {
    let holding = node.holding().await.context("the shard has lost its slots")?;
    let Some(Transfer { peer, slots, .. }) = holding.transfer_at(Stage::Given).filter(|given| given.id == id) else {
        bail!("the move has been settled meanwhile");
    };
    let map = node.sharding.news.borrow().map.as_ref().map(|map| map.encode()).unwrap_or_default();
    link.call(&[b"HANDOVER", b"ADOPT", id.as_bytes(), holding.epoch.to_string().as_bytes(), &map]).await?;
    node.advance(id, |holding| Some(holding.with_transfer(None))).await?;
    info!("Moved {} slots to the shard {peer}", slots.len());
    node.sharding.outgoing.lock().end(id, Ok(()));
    Ok(())
}

/// Takes up a frozen or given move that no task is driving.
pub async fn resume(node: &ShardServer, Transfer { id, peer, stage, .. }: &Transfer) -> anyhow::Result<()> {
    let mut link = ShardLink::to(node, peer).await?;
    if *stage == Stage::Frozen {
        // The freeze may be one that the task before did not see confirmed.
        node.until_confirmed().await?;
        let target = Holding::decode(&link.call(&[b"HANDOVER", b"RESOLVE", id.as_bytes()]).await?)?;
        // A target that has lost its files knows nothing of a swap, so the map is asked too.
        let stored = steward::reconcile_with_etcd(node).await?;
        match recover(&node.sharding.shard, id, &target) {
            Resolution::Committed(epoch) => give(node, id, epoch).await?,
            Resolution::Commit => match swap(node, id, &target, stored).await? {
                MapSwap::Made => {}
                MapSwap::Unsent(cause) => return Err(cause),
            },
            Resolution::Thaw => thaw(node, id).await?,
        }
        if node.holding().await.is_some_and(|holding| holding.transfer.is_none()) {
            info!("The slots that were frozen for the shard {peer} stay here");
            node.sharding.outgoing.lock().end(id, Err("the target did not become ready".into()));
            return Ok(());
        }
    }
    conclude(node, id, &mut link).await
}
