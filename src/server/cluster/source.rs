//! The source's side of a move, up to its commit: copy the slots, catch up with their writes, freeze them, and swap.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::link::{ShardLink, ShardRefusal};
use super::moves::MovePhase;
use super::switch::{self, MapSwap};
use super::tail::Tail;
use super::{MOVING, Record, ShardServer, StoredMap};
use crate::cluster::{Holding, SlotSet, Stage, Transfer};
use crate::engine::State;
use crate::engine::handover::{Freight, pack};
use crate::protocol::Error;
use crate::server::libraries;

/// The target may be settling the move before this one.
const BEGIN_PATIENCE: Duration = Duration::from_secs(5);
/// Loads that may be packed ahead of the link.
const PACKED_AHEAD: usize = 16;
/// The slots freeze once a round of catching up is this short. Each round allows a little more, so that one is the last.
const LAST_ROUND: Duration = Duration::from_millis(3);
const LEEWAY_PER_ROUND: Duration = Duration::from_micros(250);
/// If the target is not ready so long after the freeze, the slots thaw and stay.
const READY_PATIENCE: Duration = Duration::from_secs(2);

pub struct Move {
    pub node: ShardServer,
    /// As it will be recorded.
    pub frozen: Transfer,
}

/// A move whose target has begun to receive it.
struct Copying<'m> {
    of: &'m Move,
    link: ShardLink,
    tail: Tail,
    sent_scripts: HashSet<String>,
    /// Of the libraries that the target is known to have.
    edition: u64,
}

impl Move {
    /// What it leaves frozen or given, the steward settles.
    pub async fn run(&self, cancelled: &CancellationToken) -> anyhow::Result<()> {
        let Self { node, frozen } = self;
        let (mut copying, stored) = cancelled.run_until_cancelled(self.copy()).await.context("it was cancelled")??;
        node.sharding.outgoing.lock().phase = MovePhase::Switching;
        let offset = node.record(|state| self.freeze(state)).await?;
        node.sharding.pass("frozen").await;
        let ready = async { tokio::try_join!(copying.finish(offset), async { Ok(node.until_confirmed().await?) }) };
        let failure = match timeout(READY_PATIENCE, ready).await.context("the target was not ready in time").flatten() {
            Ok((target, ())) => {
                node.sharding.pass("ready").await;
                match switch::swap(node, &frozen.id, &target, stored).await? {
                    MapSwap::Unsent(cause) => cause,
                    MapSwap::Made => {
                        node.sharding.pass("swapped").await;
                        return switch::conclude(node, &frozen.id, &mut copying.link).await;
                    }
                }
            }
            Err(cause) => cause,
        };
        switch::thaw(node, &frozen.id).await?;
        Err(failure)
    }

    fn freeze(&self, state: &State) -> Result<Option<Record>, Error> {
        let holding = self.node.sharding.holding_in(state)?;
        if holding.transfer.is_some() || !holding.slots.covers(&self.frozen.slots) {
            return Err(MOVING);
        }
        Ok(Some((holding.with_transfer(Some(Transfer { stage: Stage::Frozen, ..self.frozen.clone() })), SlotSet::NONE)))
    }

    /// Ends with the target close behind, and with the map as it was a moment ago.
    async fn copy(&self) -> anyhow::Result<(Copying<'_>, StoredMap)> {
        let (ShardServer { server, sharding }, Transfer { slots, .. }) = (&self.node, &self.frozen);
        let link = self.begin().await?;
        let (copy, reader) = {
            let mut turn = server.engine.exclusive().await;
            let mut sole = turn.begin();
            server.replication.backlog.keep(sole.config().repl_backlog_size as u64);
            (sole.state.store.copy_of_slots(slots), server.replication.backlog.reader(sole.publish_effects()))
        };
        sharding.outgoing.lock().keys = copy.table().len();
        let tail = Tail::new(reader.context("the backlog is not being kept")?);
        let mut copying = Copying { of: self, link, tail, sent_scripts: HashSet::new(), edition: 0 };
        let ((packed, mut loads), slots) = (mpsc::channel(PACKED_AHEAD), slots.clone());
        let packing =
            tokio::task::spawn_blocking(move || pack(copy, &slots, |load| packed.blocking_send(load).is_ok()));
        while let Some(load) = loads.recv().await {
            copying.send(load).await?;
            copying.collect().await?;
        }
        packing.await.context("a value could not be packed")?;
        copying.catch_up().await?;
        copying.sync().await?;
        sharding.pass("copied").await;
        let mut allowed = LAST_ROUND;
        loop {
            let started = Instant::now();
            let (stored, _) = tokio::try_join!(sharding.read_map(), copying.catch_up())?;
            if started.elapsed() <= allowed {
                return Ok((copying, stored));
            }
            allowed += LEEWAY_PER_ROUND;
        }
    }

    async fn begin(&self) -> anyhow::Result<ShardLink> {
        let (ShardServer { server, sharding }, Transfer { id, peer, slots, .. }) = (&self.node, &self.frozen);
        let (cluster, bytes) = {
            let mut turn = server.engine.exclusive().await;
            let state = &*turn.state_mut();
            (sharding.holding_in(state)?.cluster, state.store.databases()[0].table().bytes_in(slots))
        };
        let words = [id, &cluster.to_string(), &sharding.shard, peer, &slots.to_string(), &bytes.to_string()];
        let request: Vec<_> =
            ["HANDOVER", "BEGIN"].into_iter().chain(words.map(String::as_str)).map(str::as_bytes).collect();
        let (mut link, started) = (ShardLink::to(&self.node, peer).await?, Instant::now());
        while let Err(cause) = link.call(&request).await {
            let is_busy =
                cause.downcast_ref::<ShardRefusal>().is_some_and(|refusal| refusal.text.starts_with("MOVING"));
            if !is_busy || started.elapsed() > BEGIN_PATIENCE {
                bail!(cause);
            }
            sleep(BEGIN_PATIENCE / 100).await;
        }
        Ok(link)
    }
}

impl Copying<'_> {
    async fn send(&mut self, load: Freight) -> anyhow::Result<()> {
        let (command, payload) = match load {
            Freight::Keys(parcel, so_far) => {
                self.of.node.sharding.outgoing.lock().keys_sent = so_far;
                ("KEYS", parcel)
            }
            Freight::Effects(effects) => ("EFFECTS", effects),
        };
        self.link.send(&[b"HANDOVER", command.as_bytes(), self.of.frozen.id.as_bytes(), &payload]).await
    }

    async fn collect(&mut self) -> anyhow::Result<u64> {
        let Move { node, frozen } = self.of;
        ensure!(node.is_primary(), "this server is no longer the primary");
        self.tail.collect(&node.server.engine.table, &frozen.slots).await
    }

    /// Gives the target the scripts and the writes so far, and returns the offset that it then has.
    async fn catch_up(&mut self) -> anyhow::Result<u64> {
        self.send_scripts().await?;
        self.of.node.server.persistence.commit.flush();
        let offset = self.collect().await?;
        while let Some(effects) = self.tail.next_load() {
            self.send(Freight::Effects(effects)).await?;
        }
        self.link.drain().await.map(|()| offset)
    }

    /// Waits until the target has this shard's libraries, and the copy so far on its disk.
    async fn sync(&mut self) -> anyhow::Result<()> {
        self.edition = libraries::edition(&self.of.node.server);
        let (id, edition) = (self.of.frozen.id.as_bytes(), self.edition.to_string());
        self.link.call(&[b"HANDOVER", b"SYNC", id, edition.as_bytes()]).await.map(drop)
    }

    /// A client that has loaded a script here goes on calling it by its digest there.
    async fn send_scripts(&mut self) -> anyhow::Result<()> {
        let unsent: Vec<_> = {
            let mut turn = self.of.node.server.engine.exclusive().await;
            let cache = turn.state_mut().catalogue.scripts();
            let unsent = cache.all().filter(|(script, _)| !self.sent_scripts.contains(&*script.name));
            unsent.map(|(script, is_kept)| (script.clone(), is_kept)).collect()
        };
        for (script, is_kept) in unsent {
            self.link
                .send(&[b"HANDOVER", b"SCRIPT", if is_kept { b"KEPT" } else { b"CACHED" }, script.source()])
                .await?;
            self.sent_scripts.insert(script.name.to_string());
        }
        Ok(())
    }

    /// Sends what came before the freeze at `offset`, and returns the holding in which the target is ready.
    async fn finish(&mut self, offset: u64) -> anyhow::Result<Holding> {
        ensure!(self.catch_up().await? >= offset, "the log has not taken the latest writes");
        if libraries::edition(&self.of.node.server) != self.edition {
            self.sync().await?;
        }
        Ok(Holding::decode(&self.link.call(&[b"HANDOVER", b"READY", self.of.frozen.id.as_bytes()]).await?)?)
    }
}
