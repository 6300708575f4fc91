//! The tasks that follow the slot map: they pass it on to the gate, and on a primary they keep it and the shard's
//! holding in agreement, and settle the moves that a fault has interrupted. While nothing changes they ask etcd nothing.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::link::ShardLink;
use super::{MapNews, ShardServer, StoredMap, switch};
use crate::cluster::etcd::{Condition, EtcdWrite};
use crate::cluster::{Circumstances, Correction, Holding, SlotMap, Stage, Transfer, reconcile};
use crate::engine::routing::{self, Routes};
use crate::engine::{State, unix_millis};

const TICK: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How often the target of a move asks whether the source is still at it.
const ASK_PERIOD: Duration = Duration::from_millis(500);
/// Part of a copy is dropped once its source has been out of reach for so long.
const SOURCE_PATIENCE: Duration = Duration::from_secs(3);
/// Where an older cluster may be about to refill etcd, a shard waits so long before it founds one. An empty shard waits
/// twice as long, so that of several that start together the one with data is the first.
const FOUNDING_PAUSE: Duration = Duration::from_secs(1);

pub fn start(node: ShardServer) {
    tokio::spawn(watch_map(node.clone()));
    tokio::spawn(keep_routes(node.clone()));
    tokio::spawn(Steward::default().run(node));
}

async fn watch_map(ShardServer { sharding, .. }: ShardServer) -> Infallible {
    let key = sharding.map_key();
    let mut watch = sharding.coordinator.etcd.watch(&key);
    loop {
        if watch.next().await.is_ok() {
            let map = watch.entries().get(&key).and_then(|entry| SlotMap::decode(&entry.value).ok()).map(Arc::new);
            sharding
                .news
                .send_modify(|news| *news = MapNews { is_in_etcd: map.is_some(), map: map.or(news.map.take()) });
        }
    }
}

async fn keep_routes(node: ShardServer) -> Infallible {
    let ShardServer { server, sharding } = &node;
    let (mut news, mut views) = (sharding.news.subscribe(), sharding.coordinator.views());
    loop {
        let (mut map, view) = (news.borrow_and_update().map.clone(), views.borrow_and_update().clone());
        let primaries =
            view.shards.iter().filter_map(|(name, shard)| Some((name.clone(), shard.last_primary()?.clone())));
        let (shard, primaries) = (sharding.shard.clone(), primaries.collect());
        let mut turn = server.engine.exclusive().await;
        let mut sole = turn.begin();
        // A cluster that is founded in an emptied etcd gives way to the one that was there.
        if let (Some(old), Some(new)) = (sole.state.routing.map(), &map)
            && old.cluster != new.cluster
            && let Correction::Publish(repaired) = correction(&node, sole.state, Some(new), false)
            && repaired.cluster == old.cluster
        {
            map = Some(old.clone());
        }
        routing::set_routes(&mut sole, Routes { shard, map, primaries });
        drop(turn);
        tokio::select! {
            _ = news.changed() => {}
            _ = views.changed() => {}
        }
    }
}

fn correction(node: &ShardServer, state: &State, map: Option<&SlotMap>, may_found: bool) -> Correction {
    let this = Circumstances {
        shard: &node.sharding.shard,
        has_keys: !state.store.databases()[0].table().is_empty(),
        wanted: node.sharding.wanted.as_ref(),
        may_found,
        has_been_member: node.sharding.holding_in(state).is_ok(),
        now: unix_millis(),
    };
    reconcile(map, state.store.holding().map(|holding| &**holding), &this)
}

/// Returns the map once it and the holding agree.
pub async fn reconcile_with_etcd(node: &ShardServer) -> anyhow::Result<StoredMap> {
    reconcile_or_found(node, false).await
}

async fn reconcile_or_found(node: &ShardServer, may_found: bool) -> anyhow::Result<StoredMap> {
    loop {
        // What the map is told of the holding must outlast a failover.
        let held = node.holding().await;
        node.until_confirmed().await?;
        let (stored, mut rest) = (node.sharding.read_map().await?, None);
        let decide = |state: &State| {
            Ok(match correction(node, state, stored.map.as_ref(), may_found) {
                _ if state.store.holding() != held.as_ref() => None,
                Correction::Record(record) => Some(*record),
                other => rest.replace(other).and(None),
            })
        };
        node.record(decide).await?;
        match rest {
            Some(Correction::None) => return Ok(stored),
            Some(Correction::Publish(map)) if node.sharding.swap_map(&stored, &map).await? => {
                info!("The slot map now gives this shard {} slots", map.slots_of(&node.sharding.shard).len());
            }
            Some(Correction::AwaitMap) => bail!("etcd has no slot map"),
            Some(Correction::Stray) => bail!(STRAY),
            _ => {}
        }
    }
}

const STRAY: &str = "it has keys, but would own no slots. They are kept and not served: FLUSHALL lets it join empty, \
                     and shard-slots claims slots that have no owner";

#[derive(Default)]
struct Steward {
    /// Since when this server has been a primary that finds no map.
    mapless_since: Option<Instant>,
    has_missed_etcd: bool,
    /// The incoming move, when its source was last asked about it, and when that last answered.
    incoming: Option<(String, Instant, Instant)>,
}

impl Steward {
    async fn run(mut self, node: ShardServer) -> Infallible {
        let (mut news, mut known) = (node.sharding.news.subscribe(), None);
        loop {
            news.mark_unchanged();
            self.has_missed_etcd |= node.sharding.coordinator.view().etcd_error.is_some();
            let outcome = if node.is_primary() { self.tend(&node).await } else { Ok(()) };
            let trouble = outcome.err().map(|cause| format!("{cause:#}"));
            let before = std::mem::replace(&mut *node.sharding.trouble.lock(), trouble.clone());
            if let Some(trouble) = &trouble {
                (before.as_ref() != Some(trouble)).then(|| warn!("This shard's slots are not settled: {trouble}"));
                sleep(RETRY_PAUSE).await;
            }
            // A full sync brings a holding without a record of the change.
            let mut turn = node.server.engine.exclusive().await;
            let holding = turn.state_mut().store.holding().cloned();
            if std::mem::replace(&mut known, holding) != known {
                routing::follow_change(&mut turn.begin());
            }
            drop(turn);
            let _ = timeout(TICK, news.changed()).await;
        }
    }

    async fn tend(&mut self, node: &ShardServer) -> anyhow::Result<()> {
        let MapNews { map, is_in_etcd } = node.sharding.news.borrow().clone();
        let (suspected, has_keys) = {
            let mut turn = node.server.engine.exclusive().await;
            let state = &*turn.state_mut();
            let has_keys = !state.store.databases()[0].table().is_empty();
            (correction(node, state, map.as_deref().filter(|_| is_in_etcd), false), has_keys)
        };
        let agreed = match suspected {
            Correction::None => Ok(()),
            Correction::Stray => bail!(STRAY),
            Correction::AwaitMap if map.is_some() || !self.has_waited_to_found(node, has_keys) => return Ok(()),
            _ => reconcile_or_found(node, map.is_none()).await.map(drop),
        };
        // A move that has been committed is concluded even while etcd is down.
        let Some(transfer) = node.holding().await.and_then(|holding| holding.transfer.clone()) else {
            return agreed.and(forget_retired(node, map.as_deref()).await);
        };
        let settled = match transfer.stage {
            Stage::Receiving | Stage::Ready => self.check_on_source(node, &transfer).await,
            _ if node.sharding.outgoing.lock().is_driven => Ok(()),
            _ => switch::resume(node, &transfer).await,
        };
        agreed.and(settled.with_context(|| format!("a move with the shard {} was interrupted", transfer.peer)))
    }

    fn has_waited_to_found(&mut self, node: &ShardServer, has_keys: bool) -> bool {
        let is_alone = node.sharding.coordinator.view().shards.keys().all(|name| *name == node.sharding.shard);
        let waited = self.mapless_since.get_or_insert_with(Instant::now).elapsed();
        is_alone && !self.has_missed_etcd || waited >= FOUNDING_PAUSE * if has_keys { 1 } else { 2 }
    }

    /// Drops the copy of a move that its source has given up.
    async fn check_on_source(
        &mut self,
        node: &ShardServer,
        Transfer { id, peer, stage, .. }: &Transfer,
    ) -> anyhow::Result<()> {
        let now = Instant::now();
        self.incoming.take_if(|(known, ..)| known != id);
        let (_, asked, answered) = self.incoming.get_or_insert_with(|| (id.clone(), now, now));
        if now - *asked < ASK_PERIOD {
            return Ok(());
        }
        *asked = now;
        let asking = async { ShardLink::to(node, peer).await?.call(&[b"HANDOVER", b"PENDING", id.as_bytes()]).await };
        match timeout(SOURCE_PATIENCE, asking).await.context("its source does not answer").flatten() {
            Ok(answer) if answer != b"0" => {
                *answered = now;
                return Ok(());
            }
            // A source that has lost its files knows nothing of a swap, so the map is asked too.
            Ok(_) if *stage == Stage::Ready => drop(reconcile_with_etcd(node).await?),
            Err(cause) if *stage == Stage::Ready => return Err(cause),
            Err(_) if answered.elapsed() < SOURCE_PATIENCE => return Ok(()),
            Err(cause) => warn!("The source of a move cannot be asked about it: {cause:#}"),
            Ok(_) => {}
        }
        let discard = |holding: &Holding| {
            holding
                .transfer_at(*stage)
                .inspect(|_| info!("Dropping the keys of a move that the shard {peer} has given up"))?;
            Some(holding.with_transfer(None))
        };
        Ok(node.advance(id, discard).await?)
    }
}

/// Deletes the record of a removed shard whose servers have all stopped, so that new ones can take its name.
async fn forget_retired(ShardServer { sharding, .. }: &ShardServer, map: Option<&SlotMap>) -> anyhow::Result<()> {
    let Some(map) = map.filter(|map| map.owner(0) == Some(&sharding.shard)) else { return Ok(()) };
    let view = sharding.coordinator.view();
    for (name, _) in map.shards.iter().filter(|(_, allotment)| allotment.retired) {
        if view.shards.get(name).is_some_and(|shard| !shard.members.iter().any(|member| member.is_running)) {
            let (key, value, record) = (sharding.map_key(), map.encode(), sharding.coordinator.record_key(name));
            let unchanged = Condition::Holds(&key, &value);
            sharding.coordinator.etcd.transact(&[unchanged], &[EtcdWrite::Delete(&record)]).await?;
        }
    }
    Ok(())
}
