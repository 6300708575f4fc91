//! `maxmemory-clients`: closing the clients whose buffers take the most.

use std::sync::atomic::Ordering::Relaxed;

use super::{Clients, Role, Signals};
use crate::config::Config;

/// Under a lower limit nobody could connect to raise it.
const LEAST_LIMIT: usize = 128 * 1024;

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
            self.register.lock().base.evicted += 1;
            total -= size;
        }
        self.memory_bound.store(total, Relaxed);
    }
}
