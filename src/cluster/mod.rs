//! Key slots, the shards that own them, the decisions by which slots change hands, and the coordinator that records them.

pub mod coordinator;
pub mod etcd;
mod holding;
mod reconcile;
#[cfg(test)]
mod simulation;
mod slot_map;
mod slot_set;
mod slots;
mod topology;

pub use holding::{Holding, NO_ROOM, Stage, Transfer};
pub use reconcile::{Circumstances, CommitPoint, Correction, Resolution, commit, reconcile, recover};
pub use slot_map::{Allotment, SlotMap};
pub use slot_set::SlotSet;
pub use slots::{SLOTS, hash_tag, key_slot, pattern_slot};
pub use topology::{Ports, ShardMember, Transport};
