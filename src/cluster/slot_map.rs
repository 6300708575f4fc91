//! Which shard owns which slots: the one record of a cluster in etcd. No slot is ever in two of its entries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::coordinator::{self, Unreadable};
use super::{Holding, SlotSet};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotMap {
    /// When the cluster was founded, in milliseconds since the Unix epoch. It tells one cluster from another.
    pub cluster: u64,
    /// No shard's is higher.
    pub epoch: u64,
    pub shards: BTreeMap<String, Allotment>,
}

/// One shard's part of the map.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allotment {
    pub slots: SlotSet,
    /// That of the map when the shard last joined, gave or took slots.
    pub epoch: u64,
    /// It has been removed from the cluster, so clients and tools are not told of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retired: bool,
}

impl SlotMap {
    pub fn new(cluster: u64) -> Self {
        Self { cluster, ..Self::default() }
    }

    pub fn encode(&self) -> Vec<u8> {
        coordinator::encode(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        coordinator::decode(bytes)
    }

    pub fn owner(&self, slot: u16) -> Option<&str> {
        self.shards.iter().find(|(_, allotment)| allotment.slots.contains(slot)).map(|(name, _)| &**name)
    }

    pub fn slots_of(&self, shard: &str) -> &SlotSet {
        self.shards.get(shard).map_or(&SlotSet::NONE, |allotment| &allotment.slots)
    }

    pub fn epoch_of(&self, shard: &str) -> u64 {
        self.shards.get(shard).map_or(0, |allotment| allotment.epoch)
    }

    pub fn assigned(&self) -> SlotSet {
        self.shards.values().fold(SlotSet::NONE, |all, allotment| &all | &allotment.slots)
    }

    /// Adds a shard, with those of `wanted` that have no owner.
    pub(super) fn joined_by(mut self, shard: &str, wanted: &SlotSet) -> Self {
        self.epoch += 1;
        let slots = wanted - &self.assigned();
        self.shards.insert(shard.into(), Allotment { slots, epoch: self.epoch, retired: false });
        self
    }

    /// Brings a shard's entry up to what the shard itself has recorded, for a map that has gone back in time.
    ///
    /// Each move has a higher epoch than both its shards had, so of two that claim a slot the later is right.
    pub(super) fn claimed_by(mut self, holding: &Holding) -> Self {
        if self.epoch_of(&holding.shard) > holding.epoch {
            return self;
        }
        let mut slots = holding.slots.clone();
        for (_, other) in self.shards.iter_mut().filter(|(name, _)| **name != holding.shard) {
            if other.epoch < holding.epoch {
                other.slots = &other.slots - &slots;
            } else {
                slots = &slots - &other.slots;
            }
        }
        let own = self.shards.entry(holding.shard.clone()).or_default();
        *own = Allotment { retired: own.retired && slots.is_empty(), slots, epoch: holding.epoch };
        self.epoch = self.epoch.max(holding.epoch);
        self
    }

    /// Commits a move. The source owns the slots.
    pub(super) fn with_move(mut self, slots: &SlotSet, source: &str, target: &str) -> Self {
        self.epoch += 1;
        for (shard, slots) in [(source, self.slots_of(source) - slots), (target, self.slots_of(target) | slots)] {
            self.shards.insert(shard.into(), Allotment { slots, epoch: self.epoch, retired: false });
        }
        self
    }
}
