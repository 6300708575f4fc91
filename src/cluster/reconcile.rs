//! What a shard's primary does about the slot map: joining, following it, repairing it, and committing a move in it.
//!
//! Both the map and a [`Holding`] can go back in time: etcd may be emptied or restored, and a machine may lose the end
//! of its log. Whichever has the higher epoch for the shard is right, and the other is brought up to it.

use super::{Holding, SlotMap, SlotSet, Stage};

const RECENT_MILLIS: u64 = 30_000;

/// What matters about a shard besides its holding.
pub struct Circumstances<'a> {
    pub shard: &'a str,
    pub has_keys: bool,
    /// The slots to claim when it first joins, in place of all or none.
    pub wanted: Option<&'a SlotSet>,
    /// There is no reason to wait for an older cluster to show itself.
    pub may_found: bool,
    /// This server has known the map of its holding's cluster since it started.
    pub has_been_member: bool,
    /// In milliseconds since the Unix epoch.
    pub now: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Correction {
    None,
    /// Swap this in, unless the map has changed meanwhile.
    Publish(SlotMap),
    /// Record the holding, and drop the keys of these slots.
    Record(Box<(Holding, SlotSet)>),
    AwaitMap,
    /// It has keys, and would own no slot. They stay as they are, and it stays out.
    Stray,
}

pub fn reconcile(map: Option<&SlotMap>, holding: Option<&Holding>, this: &Circumstances) -> Correction {
    // A copy of another shard's files does not bring that shard's slots along.
    match (map, holding.filter(|holding| holding.shard == this.shard)) {
        (Some(map), Some(holding)) if map.cluster == holding.cluster => follow(map, holding),
        (map, Some(holding)) if map.is_none_or(|map| is_founded_by_mistake(map, holding, this)) => {
            Correction::Publish(SlotMap::new(holding.cluster).claimed_by(holding))
        }
        (Some(map), _) => join(map, this),
        (None, _) if this.may_found => {
            Correction::Publish(SlotMap::new(this.now).joined_by(this.shard, this.wanted.unwrap_or(&SlotSet::ALL)))
        }
        (None, _) => Correction::AwaitMap,
    }
}

/// A new shard has found etcd empty before the old ones could refill it. Files from a cluster that is long gone
/// must not do the same to one that is in use.
fn is_founded_by_mistake(map: &SlotMap, holding: &Holding, this: &Circumstances) -> bool {
    let is_recent = this.now.abs_diff(map.cluster) < RECENT_MILLIS && !holding.slots.is_empty();
    let is_founders = |shard: &super::Allotment| shard.epoch == 1 || shard.slots.is_empty();
    holding.cluster < map.cluster && (is_recent || this.has_been_member) && map.shards.values().all(is_founders)
}

fn join(map: &SlotMap, this: &Circumstances) -> Correction {
    let wanted = this.wanted.unwrap_or(&SlotSet::NONE);
    let finds_free_slots = !map.assigned().covers(wanted);
    match map.shards.get(this.shard).filter(|own| !own.retired) {
        Some(own) if !own.slots.is_empty() || !this.has_keys && !finds_free_slots => {
            let (cluster, shard, slots) = (map.cluster, this.shard.into(), own.slots.clone());
            let holding = Holding { cluster, shard, epoch: own.epoch, slots, transfer: None, adopted: [].into() };
            Correction::Record(Box::new((holding, SlotSet::NONE)))
        }
        _ if this.has_keys && !finds_free_slots => Correction::Stray,
        _ => Correction::Publish(map.clone().joined_by(this.shard, wanted)),
    }
}

fn follow(map: &SlotMap, holding: &Holding) -> Correction {
    let (epoch, slots) = (map.epoch_of(&holding.shard), map.slots_of(&holding.shard));
    if epoch < holding.epoch || epoch == holding.epoch && !holding.slots.covers(slots) {
        return Correction::Publish(map.clone().claimed_by(holding));
    }
    if epoch == holding.epoch && *slots == holding.slots {
        return Correction::None;
    }
    let is_committed = holding.transfer.as_ref().is_some_and(|transfer| match transfer.stage {
        Stage::Receiving | Stage::Ready => slots.covers(&transfer.slots),
        Stage::Frozen => !slots.overlaps(&transfer.slots),
        Stage::Given => false,
    });
    let next = if is_committed { holding.after_commit(epoch) } else { holding.clone() };
    // Keys go only where a move is known to have taken them elsewhere. Another shard's word is not enough.
    let dropped = &holding.slots - if epoch > holding.epoch { slots } else { &next.slots };
    Correction::Record(Box::new((Holding { epoch, slots: slots.clone(), ..next }, dropped)))
}

/// How a frozen source stands towards the one commit point.
#[derive(Debug, PartialEq, Eq)]
pub enum CommitPoint {
    /// Swap this in, unless the map has changed meanwhile.
    Swap(SlotMap),
    /// The map has moved on, or is another cluster's: [`reconcile`] with it first.
    Overtaken,
}

/// `source` has recorded that it is frozen, and `target` that it is ready.
pub fn commit(map: Option<&SlotMap>, source: &Holding, target: &Holding) -> CommitPoint {
    let map = map.cloned().unwrap_or(SlotMap::new(source.cluster)).claimed_by(source).claimed_by(target);
    let is_current = map.cluster == source.cluster && map.epoch_of(&source.shard) == source.epoch;
    match source.transfer_at(Stage::Frozen) {
        Some(frozen) if is_current && map.slots_of(&source.shard).covers(&frozen.slots) => {
            CommitPoint::Swap(map.with_move(&frozen.slots, &source.shard, &target.shard))
        }
        _ => CommitPoint::Overtaken,
    }
}

/// What a frozen source learns from the target's holding, once the target can no longer become ready.
#[derive(Debug, PartialEq, Eq)]
pub enum Resolution {
    /// The swap may have been sent, so the move goes ahead.
    Commit,
    /// It was committed at this epoch.
    Committed(u64),
    /// No swap was sent, or ever will be.
    Thaw,
}

pub fn recover(source: &str, id: &str, target: &Holding) -> Resolution {
    match target.adopted.get(source).filter(|adoption| adoption.id == id) {
        Some(adoption) => Resolution::Committed(adoption.epoch),
        None if target.transfer_at(Stage::Ready).is_some_and(|ready| ready.id == id) => Resolution::Commit,
        None => Resolution::Thaw,
    }
}
