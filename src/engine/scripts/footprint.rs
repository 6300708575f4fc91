//! How much of what a script does to the keyspace counts against `lua-memory-limit`.
//!
//! What it stores counts, even if it is deleted again, and so do the effects that wait for its commit. Commands that
//! cannot add data, such as `DEL` and `RENAME`, are excused, so that a script may do any amount of that. Their effects
//! are excused only up to the memory that was in use, which still stops an endless loop of them.

use crate::engine::savepoint::Usage;
use crate::memory;

#[derive(Default)]
pub(super) struct Footprint {
    excused: Usage,
    /// The memory that was in use at the first excused command.
    allowance: usize,
}

impl Footprint {
    /// Takes the usage before and after a write that cannot add data.
    #[inline]
    pub fn excuse(&mut self, before: Usage, after: Usage) {
        if self.allowance == 0 {
            self.allowance = memory::used();
        }
        self.excused.values += after.values - before.values;
        self.excused.notices = self.allowance.min(self.excused.notices + after.notices - before.notices);
    }

    /// Most stored values are spelled out in an effect too, and count once.
    #[inline]
    pub fn bytes(&self, usage: Usage) -> usize {
        (usage.values - self.excused.values).max(usage.notices - self.excused.notices)
    }
}
