//! Carrying out a plan. The servers make each move by themselves, and the plan is made anew from the slot map before
//! each, so the tool keeps no state that an interruption could lose.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use redis::cmd;

use super::plan::PlannedMove;
use crate::cluster::{NO_ROOM, SlotMap};
use crate::tool::connection::{MapReply, NotPermitted, ServerConnection, Target};
use crate::tool::output::printable;
use crate::tool::shards::{Shard, is_sharded, shards};
use crate::tool::topology::connect_to_member;

/// A move that fails starts over, so none is large.
const SLOTS_PER_MOVE: usize = 1024;
const SWITCH_TIME: Duration = Duration::from_secs(3);
const JOIN_TIME: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(10);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub struct Mover {
    start: Target,
    pub map: SlotMap,
    shards: Vec<Shard>,
    /// How long the cluster may fail to get on, as during a failover.
    patience: Duration,
    pub progress: ProgressBar,
}

/// The shard's name. Waiting would not help.
#[derive(Debug, thiserror::Error)]
#[error(
    "the next slots do not fit under the maxmemory of shard {0}, so they stay where they are, and nothing is evicted for \
     them. Raise maxmemory on {0}'s servers or add a shard, and run the command again. In a cache, lower it again \
     afterwards, which evicts the excess"
)]
struct NoRoom(String);

/// What `CLUSTER MOVESTATUS` says.
struct MoveStatus {
    state: String,
    error: String,
    /// The part of the keys that has been sent.
    share: f64,
}

impl MoveStatus {
    fn of(server: &mut ServerConnection) -> Result<Self> {
        let mut status: MapReply = server.ask(cmd("CLUSTER").arg("MOVESTATUS"))?;
        let [sent, keys] = ["keys-sent", "keys"].map(|name| status.take::<f64>(name).unwrap_or(0.0));
        let [state, error] = ["state", "error"].map(|name| status.take(name).unwrap_or_default());
        Ok(Self { state, error, share: (sent / keys.max(1.0)).min(1.0) })
    }

    /// Waits until the server's move has ended. Copying may take any time, but a switch that lasts is stuck.
    fn at_end(server: &mut ServerConnection, show: impl Fn(f64)) -> Result<Self> {
        let mut deadline = None;
        loop {
            let status = Self::of(server)?;
            match &*status.state {
                "copying" => show(status.share),
                "switching" => ensure!(
                    Instant::now() < *deadline.get_or_insert(Instant::now() + SWITCH_TIME),
                    "{} cannot finish a move until the other shard and etcd answer",
                    server.target
                ),
                _ => return Ok(status),
            }
            std::thread::sleep(POLL);
        }
    }
}

fn slot_map(server: &mut ServerConnection) -> Result<SlotMap> {
    Ok(SlotMap::decode(&server.ask::<Vec<u8>>(cmd("CLUSTER").arg("SLOTMAP"))?)?)
}

impl Mover {
    pub fn new(start: &Target, patience: Duration) -> Result<Self> {
        let mut server = start.connect()?;
        ensure!(
            is_sharded(&server.info("default")?),
            "{start} is not in a cluster of shards: those run with --coordinator and --cluster-enabled yes"
        );
        // A shard that has only just started is about to be in the map.
        let deadline = Instant::now() + JOIN_TIME;
        let (map, shards) = loop {
            let (shards, map) = (shards(&mut server)?, slot_map(&mut server));
            let is_whole = |map: &SlotMap| shards.iter().all(|shard| map.shards.contains_key(&shard.name));
            if map.as_ref().is_ok_and(is_whole) || Instant::now() > deadline {
                break (map?, shards);
            }
            std::thread::sleep(POLL);
        };
        for Shard { name, .. } in shards.iter().filter(|shard| !map.shards.contains_key(&shard.name)) {
            anstream::eprintln!("Shard {} has not joined, and is left out: its log says why.", printable(name));
        }
        Ok(Self { start: start.clone(), map, shards, patience, progress: ProgressBar::hidden() })
    }

    /// Makes moves until the plan has none. Returns how many slots this run has seen moved.
    pub fn follow(&mut self, plan: impl Fn(&SlotMap) -> Vec<PlannedMove>) -> Result<usize> {
        let left = |map: &SlotMap| plan(map).iter().map(|it| it.slots.len()).sum::<usize>();
        let (total, mut is_settled) = (left(&self.map), false);
        self.progress.set_length(total as u64);
        let mut step = |mover: &mut Self| {
            if !std::mem::take(&mut is_settled) {
                mover.wait_for_moves()?;
            }
            mover.progress.set_position(total.saturating_sub(left(&mover.map)) as u64);
            let Some(next) = plan(&mover.map).into_iter().next() else { return Ok(false) };
            mover.make(&PlannedMove { slots: next.slots.iter().rev().take(SLOTS_PER_MOVE).collect(), ..next })?;
            is_settled = true;
            Ok(true)
        };
        while self.persist(&mut step)? {}
        // Whoever asks any server next should hear of the moves.
        let epoch = self.map.epoch;
        self.wait_until_known(|map| map.epoch >= epoch);
        Ok(total)
    }

    pub fn retire(&mut self, name: &str) -> Result<()> {
        self.persist(|mover| {
            let staying = mover.shards.iter().filter(|shard| shard.name != name);
            let primary = staying.filter_map(|shard| connect_to_member(shard.primary.as_ref()?).ok()).next();
            primary.context("no other shard has a primary")?.ask::<()>(cmd("CLUSTER").arg("RETIRESHARD").arg(name))
        })?;
        self.wait_until_known(|map| map.shards.get(name).is_none_or(|it| it.retired));
        Ok(())
    }

    /// Tries again, from a new look at the cluster, until patience is at an end.
    fn persist<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let mut deadline = None;
        loop {
            let error = match self.refresh().and_then(|()| attempt(self)) {
                Ok(done) => return Ok(done),
                Err(error) if error.is::<NoRoom>() => return Err(error),
                Err(error) => error,
            };
            if error.is::<NotPermitted>() || Instant::now() > *deadline.get_or_insert(Instant::now() + self.patience) {
                bail!("{error:#}. No key is lost: run the command again to go on");
            }
            self.progress.set_message(printable(&format!("slots (waiting: {error:#})")));
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    /// From the first server that answers.
    fn refresh(&mut self) -> Result<()> {
        let look = |target: &Target| {
            let mut server = connect_to_member(target)?;
            anyhow::Ok((slot_map(&mut server)?, shards(&mut server)?))
        };
        let others = || self.shards.iter().flat_map(Shard::members).find_map(|member| look(member).ok());
        let (map, shards) = look(&self.start).or_else(|error| others().ok_or(error))?;
        self.learn(map);
        self.shards = shards;
        Ok(())
    }

    fn learn(&mut self, map: SlotMap) {
        if map.epoch >= self.map.epoch {
            self.map = map;
        }
    }

    /// An earlier run may have left one going. A shard that cannot be asked holds up only the moves that need it.
    fn wait_for_moves(&mut self) -> Result<()> {
        let primaries = Vec::from_iter(self.shards.iter().filter_map(|shard| shard.primary.clone()));
        for mut server in primaries.iter().filter_map(|primary| connect_to_member(primary).ok()) {
            if MoveStatus::of(&mut server).is_ok() {
                MoveStatus::at_end(&mut server, |_| ())?;
            }
            slot_map(&mut server).into_iter().for_each(|map| self.learn(map));
        }
        Ok(())
    }

    fn make(&mut self, PlannedMove { from, to, slots }: &PlannedMove) -> Result<()> {
        let shard = |name: &str| self.shards.iter().find(|shard| shard.name == name);
        let primary =
            |name| shard(name).with_context(|| format!("shard {} is not running", printable(name)))?.primary();
        let mut source = primary(to).and(primary(from))?.connect()?;
        source.ask::<()>(cmd("CLUSTER").arg("MOVESLOTS").arg(to).arg(slots.to_string()))?;
        self.progress.set_message("slots");
        let before = self.progress.position();
        let show = |share| self.progress.set_position(before + (share * slots.len() as f64) as u64);
        let MoveStatus { state, error, .. } = MoveStatus::at_end(&mut source, show)?;
        ensure!(!error.contains(NO_ROOM), NoRoom(printable(to)));
        ensure!(state != "failed", "the move from {from} to {to} failed: {error}");
        let deadline = Instant::now() + SWITCH_TIME;
        loop {
            self.learn(slot_map(&mut source)?);
            if self.map.slots_of(to).covers(slots) {
                return Ok(());
            }
            ensure!(state == "done" && Instant::now() < deadline, "the move from {from} to {to} was cut short");
            std::thread::sleep(POLL);
        }
    }

    fn wait_until_known(&self, is_current: impl Fn(&SlotMap) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(2);
        for mut server in self.shards.iter().flat_map(Shard::members).filter_map(|it| connect_to_member(it).ok()) {
            while slot_map(&mut server).is_ok_and(|map| !is_current(&map)) && Instant::now() < deadline {
                std::thread::sleep(POLL);
            }
        }
    }
}
