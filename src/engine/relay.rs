//! The published messages that wait to go to a cluster's other servers.

use moonwake_resp::write_bulk;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Subscription, Transaction};
use crate::protocol::Outcome;

/// Past this, further messages are lost to the other servers. The same holds for the queue to each.
pub const MAX_RELAY_BYTES: usize = 64 << 20;
const BUNDLE_BYTES: usize = 64 << 10;

/// Who needs a message sent to them.
#[derive(Clone, Copy, PartialEq)]
pub enum Spread {
    /// The shard's own replicas find it in the stream.
    OtherShards,
    OtherServers,
}

/// Messages in a row.
pub struct Bundle {
    pub spread: Spread,
    pub count: usize,
    /// Each one's channel and payload, as arguments of a request.
    pub arguments: Vec<u8>,
}

#[derive(Default)]
pub struct RelayQueue {
    pub bundles: Vec<Bundle>,
    pub lost: usize,
    bytes: usize,
}

#[derive(Default)]
pub struct Relay {
    waiting: Mutex<RelayQueue>,
    arrivals: Notify,
}

impl Relay {
    pub(super) fn add(&self, spread: Spread, channel: &[u8], payload: &[u8]) {
        let waiting = &mut *self.waiting.lock();
        if waiting.bytes >= MAX_RELAY_BYTES {
            waiting.lost += 1;
            return;
        }
        let has_room = |last: &mut Bundle| last.spread == spread && last.arguments.len() < BUNDLE_BYTES;
        let mut bundle = waiting.bundles.pop_if(has_room).unwrap_or(Bundle { spread, count: 0, arguments: Vec::new() });
        let before = bundle.arguments.len();
        [channel, payload].iter().for_each(|part| write_bulk(&mut bundle.arguments, part));
        bundle.count += 1;
        waiting.bytes += bundle.arguments.len() - before;
        waiting.bundles.push(bundle);
        self.arrivals.notify_one();
    }

    /// For one taker.
    pub async fn take(&self) -> RelayQueue {
        self.arrivals.notified().await;
        std::mem::take(&mut self.waiting.lock())
    }
}

/// Gives a message from another server to the subscribers here, and to nobody else.
pub fn deliver_relayed(tx: &mut Transaction, channel: &[u8], payload: &[u8]) -> Outcome {
    if tx.state()?.channels.audience(Subscription::Channel, channel).next().is_some() {
        tx.worker.messages.hold(Subscription::Channel, [channel, payload], 0, None);
    }
    Ok(())
}
