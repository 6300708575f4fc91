//! A copy of the keys under a prefix, kept up to date.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::gateway::Repeat;
use super::wire::{Response, encode, prefix_range};
use super::{Etcd, EtcdEntry, Result};

/// After this much silence, the endpoint is asked whether it still works.
const PROBE_PERIOD: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, PartialEq, Eq)]
pub enum Update {
    /// Everything was read anew. etcd may have been emptied or restored since the last update.
    Reloaded,
    /// These keys were written or deleted.
    Changed(Vec<String>),
}

/// Whenever the stream ends, for a lost connection or a compaction, it reads everything again. So it always arrives at
/// the present, but may skip states.
pub struct PrefixWatch {
    etcd: Etcd,
    prefix: String,
    entries: BTreeMap<String, EtcdEntry>,
    revision: i64,
    stream: Option<WatchStream>,
    next_attempt: Instant,
}

struct WatchStream {
    response: reqwest::Response,
    endpoint: usize,
    unread: Vec<u8>,
    next_probe: Instant,
}

impl PrefixWatch {
    pub(super) fn new(etcd: Etcd, prefix: &str) -> Self {
        let (prefix, entries) = (prefix.to_owned(), BTreeMap::new());
        Self { etcd, prefix, entries, revision: 0, stream: None, next_attempt: Instant::now() }
    }

    pub fn entries(&self) -> &BTreeMap<String, EtcdEntry> {
        &self.entries
    }

    /// The entries are as they were at this revision.
    pub fn revision(&self) -> i64 {
        self.revision
    }

    /// Waits until the entries have changed. After an error, call it again: it paces itself. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Update> {
        while let Some(stream) = &mut self.stream {
            let Some(response) = stream.next(&self.etcd, &self.prefix).await else { break };
            let mut keys = Vec::new();
            for event in response.events {
                let (is_deletion, entry) = (event.is_deletion(), EtcdEntry::from(event.kv));
                keys.push(entry.key.clone());
                self.revision = entry.revision;
                match is_deletion {
                    true => self.entries.remove(&entry.key),
                    false => self.entries.insert(entry.key.clone(), entry),
                };
            }
            if !keys.is_empty() {
                return Ok(Update::Changed(keys));
            }
        }
        self.stream = None;
        sleep_until(self.next_attempt).await;
        self.next_attempt = Instant::now() + RETRY_PAUSE.mul_f32(0.5 + fastrand::f32());
        self.reload().await.map(|()| Update::Reloaded)
    }

    async fn reload(&mut self) -> Result<()> {
        let (Etcd { gateway, timeout }, mut range) = (&self.etcd, prefix_range(&self.prefix));
        let (response, endpoint) = gateway.call("kv/range", &range, Repeat::Freely, *timeout).await?;
        let listing = response.listing();
        range["start_revision"] = (listing.revision + 1).into();
        let response = gateway.stream(endpoint, "watch", &json!({"create_request": range}), *timeout).await?;
        self.stream =
            Some(WatchStream { response, endpoint, unread: Vec::new(), next_probe: Instant::now() + PROBE_PERIOD });
        self.entries = listing.entries.into_iter().map(|entry| (entry.key.clone(), entry)).collect();
        self.revision = listing.revision;
        Ok(())
    }
}

impl WatchStream {
    /// `None` once the stream is of no more use.
    async fn next(&mut self, Etcd { gateway, timeout }: &Etcd, prefix: &str) -> Option<Response> {
        let (mut preferred, mut searched) = (gateway.preferred.subscribe(), 0);
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread[searched..]) {
                let response = Response::parse(self.unread.drain(..=searched + end).as_slice());
                return response?.ok().filter(|response| !response.canceled);
            }
            searched = self.unread.len();
            let probe = async {
                sleep_until(self.next_probe).await;
                let request = json!({"key": encode(prefix), "count_only": true});
                gateway.call("kv/range", &request, Repeat::Freely, *timeout).await
            };
            tokio::select! {
                chunk = self.response.chunk() => self.unread.extend_from_slice(&chunk.ok()??),
                probed = probe => drop(probed.ok()?),
                // Some other request has found this endpoint failing.
                _ = preferred.wait_for(|preferred| *preferred != self.endpoint) => return None,
            }
            self.next_probe = Instant::now() + PROBE_PERIOD;
        }
    }
}
