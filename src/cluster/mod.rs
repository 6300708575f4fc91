//! What cluster clients see: the slot of a key, and the servers that hold the slots. Plain data, with no I/O.

mod slots;
mod topology;

pub use slots::{SLOTS, hash_tag, key_slot};
pub use topology::{Ports, ShardMember, Transport};
