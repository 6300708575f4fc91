//! The values in etcd.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cluster::ShardMember;

const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u64,
    #[serde(flatten)]
    content: T,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("a value in etcd has format {0}, from a newer version of moonwake")]
    Newer(u64),
    #[error("a value in etcd is not moonwake's: {0}")]
    Foreign(String),
}

/// A struct as JSON, with the version of the format.
pub fn encode(content: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned { format: FORMAT, content }).expect("records are structs with text for keys")
}

pub fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T, Unreadable> {
    let foreign = |error: serde_json::Error| Unreadable::Foreign(error.to_string().replace(char::is_control, " "));
    match serde_json::from_slice::<Versioned<()>>(value).map_err(foreign)?.format {
        ..=FORMAT => serde_json::from_slice(value).map_err(foreign),
        newer => Err(Unreadable::Newer(newer)),
    }
}

/// Who leads a shard, and who has every write that was acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardRecord {
    /// Grows with every change of primary.
    pub epoch: u64,
    pub primary: ShardMember,
    /// The rest of the in-sync set.
    pub replicas: Vec<ShardMember>,
}

impl ShardRecord {
    /// The in-sync set, with the primary first.
    pub fn members(&self) -> impl Iterator<Item = &ShardMember> {
        [&self.primary].into_iter().chain(&self.replicas)
    }

    pub fn has(&self, id: &str) -> bool {
        self.members().any(|member| member.id == id)
    }
}

/// What a running server says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeReport {
    pub node: ShardMember,
    /// The epoch in which it is the primary, or hears from the primary.
    pub active_in: Option<u64>,
    /// Why it has no primary.
    pub trouble: Option<String>,
}
