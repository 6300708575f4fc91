//! Giving the memory of deleted keys back to the system.

use crate::engine::Exclusive;
use crate::memory;
use crate::store::Looked;

const SLICE_NANOS: u64 = 1_000_000;

/// Call it a few times a second.
pub(super) fn consider(sole: &mut Exclusive) {
    memory::tidy_thread();
    sole.state.defragmenter.consider(&sole.state.store);
}

/// Does a slice of defragmenting, and returns whether the next should follow at once.
pub(super) fn carry_on(sole: &mut Exclusive) -> bool {
    let started = sole.worker.clock.read();
    while sole.state.defragmenter.is_running() && sole.worker.clock.read() - started < SLICE_NANOS {
        let Looked { moved, left } = sole.state.defragmenter.step(&mut sole.state.store);
        sole.stats().records_moved.add(moved);
        sole.stats().records_left.add(left);
    }
    sole.state.defragmenter.is_running()
}

/// Gives the free pages back now, and has the nearly empty ones follow.
pub fn purge(sole: &mut Exclusive) {
    memory::purge();
    sole.state.defragmenter.demand();
}
