//! A large set.

use crate::store::Collection;
use crate::store::members::{Buckets, Members};

/// Longer members are kept apart, so that a change to a bucket moves little.
const LONGEST_INLINE: usize = 255;

pub type LargeSet = Members<1, LONGEST_INLINE>;

impl LargeSet {
    /// Adds or removes a member, and returns whether that changed anything.
    #[inline(always)]
    pub(super) fn set_present(&mut self, member: &[u8], is_present: bool) -> bool {
        let (_, lookup) = self.find(member);
        match (lookup.row.is_some(), is_present) {
            (false, true) => self.insert(&lookup, &[lookup.name]),
            (true, false) => self.remove(&lookup),
            _ => return false,
        }
        true
    }
}

impl Collection for LargeSet {
    /// Whether the member in the step's bytes was there.
    type Undo = bool;

    fn undo(&mut self, was_present: bool, member: &[u8]) {
        self.set_present(member, was_present);
    }

    fn relocate(&mut self, from: usize) -> Option<usize> {
        self.relocate_showing(from, |_| {})
    }

    fn allocations(&self) -> usize {
        Members::allocations(self)
    }

    #[inline]
    fn memory(&self) -> usize {
        Members::memory(self)
    }

    #[inline]
    fn by_name(&self) -> Option<&Buckets> {
        Some(self.buckets())
    }
}
