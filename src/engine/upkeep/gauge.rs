//! The memory that counts against `maxmemory`: the data, and what the server lastingly needs besides.
//!
//! The allocators' total is no measure of that. It has too much: what a snapshot keeps alive, what is about to be freed,
//! and the buffers that one large request passes through. Evicting keys would free none of those. And it has too little
//! where `COPY` has shared a value, which a restart will load twice.

use crate::engine::Exclusive;
use crate::memory;
use crate::store::Store;

/// A large buffer counts once it has lasted for one or two of these.
pub const WINDOW_MILLIS: u64 = 3000;

pub struct Gauge {
    /// What is not data, as of the last time that could be told.
    overhead: usize,
    /// The least that was in large blocks, in the current window and the one before.
    least_in_large_blocks: [usize; 2],
    window: u64,
    /// When memory was last seen over `maxmemory`, unless it has been seen under since, and for how long it had been.
    seen_over_limit_at: Option<u64>,
    pub millis_over_limit: u64,
}

impl Default for Gauge {
    fn default() -> Self {
        Self {
            overhead: 0,
            least_in_large_blocks: [usize::MAX; 2],
            window: 0,
            seen_over_limit_at: None,
            millis_over_limit: 0,
        }
    }
}

/// With the keys of an incoming move, which become data all at once.
#[inline]
fn data_bytes(store: &Store) -> usize {
    store.data_bytes() + store.incoming_bytes()
}

impl Gauge {
    #[inline]
    pub fn read(&self, store: &Store) -> usize {
        if store.is_holding_more() {
            return data_bytes(store) + self.overhead;
        }
        let ([lately, before], liable) = (self.least_in_large_blocks, memory::liable());
        (liable.in_small_blocks + liable.in_large_blocks.min(lately).min(before)).max(data_bytes(store))
    }
}

/// Takes the reading by which keys are evicted and writes refused, and notes the overhead for when it cannot be told.
#[inline]
pub(super) fn measure(sole: &mut Exclusive) -> usize {
    // A move may yet fail, so neither its copy nor its buffers may cost a key. It checks for itself that it fits.
    if sole.state.store.incoming().is_some() {
        return sole.state.store.data_bytes() + sole.state.gauge.overhead;
    }
    let counted = sole.state.gauge.read(&sole.state.store);
    sole.state.gauge.overhead = counted - sole.state.store.data_bytes();
    counted
}

/// Call it a few times a second, with or without a limit, since one may be set at any time.
pub(super) fn observe(sole: &mut Exclusive) {
    let (gauge, window) = (&mut sole.state.gauge, sole.worker.moment.now / WINDOW_MILLIS);
    if std::mem::replace(&mut gauge.window, window) != window {
        gauge.least_in_large_blocks = [usize::MAX, gauge.least_in_large_blocks[0]];
    }
    gauge.least_in_large_blocks[0] = gauge.least_in_large_blocks[0].min(memory::liable().in_large_blocks);
    let (limit, now) = (sole.config().maxmemory, sole.worker.moment.now);
    let is_over = measure(sole) > limit && limit != 0;
    let gauge = &mut sole.state.gauge;
    let earlier = std::mem::replace(&mut gauge.seen_over_limit_at, is_over.then_some(now));
    let since = earlier.filter(|_| is_over).map_or(0, |earlier| now.saturating_sub(earlier));
    gauge.millis_over_limit = if is_over { gauge.millis_over_limit + since } else { 0 };
    sole.stats().millis_over_maxmemory.add(since);
}
