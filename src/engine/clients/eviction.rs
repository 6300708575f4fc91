//! Closing clients for the memory that they hold: the largest at `maxmemory-clients`, and any past a soft limit.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{Clients, Role, Signals};
use crate::config::Config;

/// Under a lower limit nobody could connect to raise it.
const LEAST_LIMIT: usize = 128 * 1024;

/// About what the tables of the session and the server take for a name, beyond its bytes.
const NAME_OVERHEAD: usize = 128;

/// The memory for a client's watches, subscriptions and prefixes.
#[derive(Default)]
pub struct HeldNames(AtomicUsize);

impl HeldNames {
    pub fn add(&self, name: &[u8]) {
        self.0.fetch_add(name.len() + NAME_OVERHEAD, Relaxed);
    }

    pub fn remove(&self, name: &[u8]) {
        self.0.fetch_sub(name.len() + NAME_OVERHEAD, Relaxed);
    }

    /// For a client that has given them all up.
    pub(super) fn clear(&self) {
        self.0.store(0, Relaxed);
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }
}

fn limit(config: &Config) -> Option<usize> {
    config.maxmemory_clients.of(config.maxmemory).map(|limit| limit.max(LEAST_LIMIT))
}

impl Clients {
    /// Hears that a client's buffers have grown, and counts afresh if all clients together may now be over the limit.
    #[inline]
    pub fn note_growth(&self, bytes: usize, config: &Config) {
        if bytes > 0 && limit(config).is_some_and(|limit| self.memory_bound.fetch_add(bytes, Relaxed) + bytes > limit) {
            self.evict(config);
        }
    }

    /// Call it now and then: a soft limit's time can run out while nothing more is sent.
    pub fn check_soft_limits(&self, config: &Config) {
        let limits = &config.client_output_buffer_limit;
        for client in self.all() {
            if client.signals().contains(Signals::MAIL) {
                // It writes nothing, but judges the mailbox.
                client.send(&limits.pubsub, 0, |_| {});
            }
            if (1..=client.traffic.unsent.get() as usize).contains(&limits.normal.soft) {
                // Its connection judges its replies.
                client.wake();
            }
        }
    }

    /// Closes the largest clients until the rest fit. Call it now and then too, since mail grows unannounced.
    pub fn evict(&self, config: &Config) {
        let Some(limit) = limit(config) else { return };
        let mut clients = self.all();
        clients.retain(|client| {
            let details = client.details.lock();
            details.role == Role::Normal && !details.no_evict
        });
        let mut sizes: Vec<_> = clients.iter().map(|client| (client.memory(), client)).collect();
        let mut total: usize = sizes.iter().map(|(size, _)| size).sum();
        if total > limit {
            sizes.sort_unstable_by_key(|(size, _)| *size);
        }
        while let Some((size, client)) = sizes.pop().filter(|_| total > limit) {
            tracing::warn!("Closing client {}: it holds {size} of {total} bytes, over maxmemory-clients", client.id);
            client.signal(Signals::KILL);
            self.totals.evicted.fetch_add(1, Relaxed);
            total -= size;
        }
        self.memory_bound.store(total, Relaxed);
    }
}
