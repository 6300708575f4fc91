//! A client of etcd 3.4 and later, through its JSON gateway.
//!
//! Keys are text and values are bytes. Reads are linearizable. Every call has a time limit, and moves on to the next
//! endpoint when one fails, except that a write is never sent twice.

mod client;
mod gateway;
mod watch;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

pub use self::gateway::EtcdAccess;
use self::gateway::{Gateway, Repeat};
pub use self::watch::{PrefixWatch, Update};
use self::wire::{Response, encode, prefix_range};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was changed.
    #[error("cannot reach etcd at {0}")]
    Unreachable(String),
    /// The write may have taken effect, or may yet.
    #[error("a write got no answer from etcd at {0}")]
    Unanswered(String),
    /// The user, the password or a certificate is wrong, so trying again will not help.
    #[error("etcd denies access: {0}")]
    Denied(String),
    #[error("etcd refuses the request: {0}")]
    Refused(String),
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdEntry {
    pub key: String,
    pub value: Vec<u8>,
    /// The revision of its latest change.
    pub revision: i64,
}

/// Entries in order of key, as they all were at one revision.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub entries: Vec<EtcdEntry>,
    pub revision: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease(i64);

/// What must hold for a transaction to take effect.
#[derive(Clone, Copy)]
pub enum Condition<'a> {
    Absent(&'a str),
    /// Unlike a revision, a value means the same after etcd has been emptied or restored.
    Holds(&'a str, &'a [u8]),
    ChangedAt(&'a str, i64),
}

impl<'a> Condition<'a> {
    /// The key still has the value that was read from it, or still has none.
    pub fn unchanged(key: &'a str, value: Option<&'a [u8]>) -> Self {
        value.map_or(Self::Absent(key), |value| Self::Holds(key, value))
    }

    fn to_json(self) -> Value {
        match self {
            Self::Absent(key) => Self::ChangedAt(key, 0).to_json(),
            Self::Holds(key, value) => json!({"key": encode(key), "target": "VALUE", "value": encode(value)}),
            Self::ChangedAt(key, revision) => json!({"key": encode(key), "target": "MOD", "mod_revision": revision}),
        }
    }
}

#[derive(Clone, Copy)]
pub enum EtcdWrite<'a> {
    Put(&'a str, &'a [u8]),
    /// The key goes when the lease ends.
    PutLeased(&'a str, &'a [u8], Lease),
    Delete(&'a str),
    DeletePrefix(&'a str),
}

impl EtcdWrite<'_> {
    fn to_json(self) -> Value {
        match self {
            Self::Put(key, value) => Self::PutLeased(key, value, Lease(0)).to_json(),
            Self::PutLeased(key, value, Lease(id)) => {
                json!({"request_put": {"key": encode(key), "value": encode(value), "lease": id.to_string()}})
            }
            Self::Delete(key) => json!({"request_delete_range": {"key": encode(key)}}),
            Self::DeletePrefix(prefix) => json!({"request_delete_range": prefix_range(prefix)}),
        }
    }
}

/// How far etcd's Raft log has come. A restore from a snapshot starts the log anew, but keeps the revision.
#[derive(Clone, Copy, Debug)]
pub struct LogPosition {
    pub cluster: u64,
    pub index: i64,
}

/// Clones share their connections, their login and their choice of endpoint.
#[derive(Clone)]
pub struct Etcd {
    gateway: Arc<Gateway>,
    timeout: Duration,
}

impl Etcd {
    /// Reads the certificates, but connects only when first used.
    pub fn new(access: EtcdAccess) -> anyhow::Result<Self> {
        Ok(Self { gateway: Arc::new(Gateway::new(access)?), timeout: DEFAULT_TIMEOUT })
    }

    /// The same client, with another time limit for each endpoint's answer.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { gateway: self.gateway.clone(), timeout }
    }

    async fn call(&self, path: &str, request: Value, repeat: Repeat) -> Result<Response> {
        Ok(self.gateway.call(path, &request, repeat, self.timeout).await?.0)
    }

    pub async fn get(&self, key: &str) -> Result<Option<EtcdEntry>> {
        Ok(self.call("kv/range", json!({"key": encode(key)}), Repeat::Freely).await?.listing().entries.pop())
    }

    pub async fn list(&self, prefix: &str) -> Result<Listing> {
        Ok(self.call("kv/range", prefix_range(prefix), Repeat::Freely).await?.listing())
    }

    /// Makes all the changes if all the conditions hold, and gives their revision. Otherwise it gives `None`.
    pub async fn transact(&self, conditions: &[Condition<'_>], changes: &[EtcdWrite<'_>]) -> Result<Option<i64>> {
        let compare: Vec<_> = conditions.iter().map(|it| it.to_json()).collect();
        let success: Vec<_> = changes.iter().map(|it| it.to_json()).collect();
        let response = self.call("kv/txn", json!({"compare": compare, "success": success}), Repeat::IfUnsent).await?;
        Ok(response.succeeded.then_some(response.header.revision))
    }

    /// Follows every key that starts with `prefix`.
    pub fn watch(&self, prefix: &str) -> PrefixWatch {
        PrefixWatch::new(self.clone(), prefix)
    }

    pub async fn grant(&self, time_to_live: Duration) -> Result<Lease> {
        Ok(Lease(self.call("lease/grant", json!({"TTL": time_to_live.as_secs()}), Repeat::Freely).await?.lease))
    }

    /// Returns whether the lease still exists.
    pub async fn renew(&self, Lease(id): Lease) -> Result<bool> {
        Ok(self.call("lease/keepalive", json!({"ID": id.to_string()}), Repeat::Freely).await?.time_to_live > 0)
    }

    pub async fn revoke(&self, Lease(id): Lease) -> Result<()> {
        self.call("lease/revoke", json!({"ID": id.to_string()}), Repeat::IfUnsent).await.map(drop)
    }

    /// A listing, and a position that the log had reached by then or later, unless the user may not ask for that.
    pub async fn list_with_position(&self, prefix: &str) -> Result<(Listing, Option<LogPosition>)> {
        let call = async |path, request| self.gateway.call(path, &request, Repeat::Freely, self.timeout).await;
        loop {
            let (range, endpoint) = call("kv/range", prefix_range(prefix)).await?;
            let position = match call("maintenance/status", json!({})).await {
                // That member may lag behind the listing.
                Ok((_, other)) if other != endpoint => continue,
                Ok((status, _)) => Some(LogPosition { cluster: status.header.cluster_id, index: status.raft_index }),
                Err(Error::Denied(_)) => None,
                Err(error) => return Err(error),
            };
            return Ok((range.listing(), position));
        }
    }

    /// The IP address from which this machine reaches etcd.
    pub async fn local_address(&self) -> Option<std::net::IpAddr> {
        self.gateway.local_address().await
    }
}
