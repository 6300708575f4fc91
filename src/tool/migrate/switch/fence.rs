//! The switch from Redis Cluster, or to a server with a coordinator. `FAILOVER` works for neither, so the old servers
//! are made to refuse writes instead.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use redis::cmd;

use crate::cluster::SlotSet;
use crate::tool::connection::{ServerConnection, Target};
use crate::tool::migrate::pairing::{Pairing, claimed_slots, is_resharding, pairings};
use crate::tool::migrate::stream;
use crate::tool::output::{GOOD, complain, say};
use crate::tool::shards::{Shard, is_coordinated, shards};

/// More replicas than any primary has. Unlike a pause, this outlasts the tool and tells clients at once.
const FENCE: [(&str, &str); 2] = [("min-replicas-to-write", "9999"), ("min-replicas-max-lag", "10")];
const JOIN_TIME: Duration = Duration::from_secs(30);

/// A server of the old cluster, and the settings that it had.
type Fenced = (ServerConnection, Vec<String>);

pub fn switch(source: &mut ServerConnection, target: &Target) -> Result<()> {
    let all = pairings(&source.target, target)?;
    let old_shards =
        if source.info("default")?.is_cluster() { shards(source)? } else { vec![Shard::whole(&source.target)] };
    let mut pending = Vec::new();
    for pairing in &all {
        pending.extend(prepare(pairing)?);
    }
    // A second run finds the new cluster through the server that it is given.
    pending.sort_by_key(|(_, follower)| follower.target.host_and_port() != target.host_and_port());
    catch_up(&mut pending)?;
    let mut fenced = Vec::new();
    if let Err(error) = fence(&old_shards, &mut fenced).and_then(|()| catch_up(&mut pending)) {
        if pending.len() == all.len() {
            fenced.into_iter().for_each(lift_fence);
        }
        return Err(error);
    }
    let unfinished = "the old servers refuse writes, and the new ones do not all serve: run the switch again";
    for (_, follower) in &mut pending {
        follower.ask::<()>(cmd("REPLICAOF").arg("NO").arg("ONE")).context(unfinished)?;
    }
    let slots = all.iter().fold(SlotSet::NONE, |slots, pairing| &slots | &pairing.slots);
    for Pairing { source, target, .. } in &all {
        let target = target.as_ref().context(unfinished)?;
        wait_until_served(target, &slots).context(unfinished)?;
        say!("{target} has taken over from {source}.");
    }
    say!("{GOOD}Switched{GOOD:#}, and the old servers refuse writes. Point the clients at {target}.");
    Ok(())
}

/// The shard's primary and its follower, unless that has taken over already.
fn prepare(Pairing { shard, slots, source, target }: &Pairing) -> Result<Option<(ServerConnection, ServerConnection)>> {
    let target = target.as_ref().with_context(|| format!("no moonwake server follows {source}, which is {shard}"))?;
    let (mut primary, mut follower) = (source.connect()?, target.connect()?);
    let (old, new) = (primary.info("default")?, follower.info("default")?);
    ensure!(!old.is_cluster() || !is_resharding(&mut primary)?, "{source} is moving a slot: let that end first");
    ensure!(is_coordinated(&new), "{target} needs --coordinator");
    ensure!(claimed_slots(&mut follower)? == *slots, "{target} needs --shard-slots {slots}");
    if new.text("role") == Some("master") {
        let is_fenced =
            primary.ask::<Vec<String>>(cmd("CONFIG").arg("GET").arg(FENCE[0].0))? == [FENCE[0].0, FENCE[0].1];
        ensure!(is_fenced, "{target} does not follow {source}, which still takes writes: see `moonwake migrate check`");
        return Ok(None);
    }
    ensure!(stream::is_shared(&old, &new), "{target} is not following {source}: see `moonwake migrate check`");
    ensure!(new.text("coordinator_status") == Some("up"), "{target} cannot reach its coordinator");
    Ok(Some((primary, follower)))
}

fn catch_up(pending: &mut [(ServerConnection, ServerConnection)]) -> Result<()> {
    pending.iter_mut().try_for_each(|(primary, follower)| {
        let info = primary.info("replication")?;
        ensure!(info.text("role") == Some("master"), "{} is no longer a primary", primary.target);
        stream::wait_for(follower, stream::offset(&info).unwrap_or(0))
    })
}

/// Replicas too, where they answer, since the old cluster may yet promote them.
fn fence(shards: &[Shard], fenced: &mut Vec<Fenced>) -> Result<()> {
    let mut fence = |target: &Target| {
        let mut server = target.connect()?;
        let before = server.ask(cmd("CONFIG").arg("GET").arg(&FENCE.map(|(name, _)| name)))?;
        server.ask::<()>(cmd("CONFIG").arg("SET").arg(&FENCE))?;
        fenced.push((server, before));
        anyhow::Ok(())
    };
    shards.iter().flat_map(|shard| &shard.others).for_each(|replica| drop(fence(replica)));
    shards.iter().filter_map(|shard| shard.primary.as_ref()).try_for_each(fence)
}

fn lift_fence((mut server, before): Fenced) {
    if let Err(error) = server.ask::<()>(cmd("CONFIG").arg("SET").arg(before)) {
        complain(&error.context(format!("{} still refuses writes: set min-replicas-to-write back", server.target)));
    }
}

fn wait_until_served(target: &Target, slots: &SlotSet) -> Result<()> {
    let deadline = Instant::now() + JOIN_TIME;
    let serves = || {
        let mut server = target.connect()?;
        let info = server.info("default")?;
        let shards = if info.is_cluster() { shards(&mut server)? } else { vec![Shard::whole(target)] };
        let led = shards.iter().filter(|shard| shard.primary.is_some()).fold(SlotSet::NONE, |all, it| &all | &it.slots);
        anyhow::Ok(
            info.text("role") == Some("master") && info.text("shard_has_primary") == Some("1") && led.covers(slots),
        )
    };
    while !serves().unwrap_or(false) {
        ensure!(Instant::now() < deadline, "{target} is not serving yet: see `moonwake status`");
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
