//! What cluster clients see: the slot of a key, and the servers that hold the slots, and the coordinator that records them.

pub mod coordinator;
pub mod etcd;
mod slots;
mod topology;

pub use slots::{SLOTS, hash_tag, key_slot};
pub use topology::{Ports, ShardMember, Transport};
