//! The keys that the open transaction has changed, in order, for the clients that cache values.

use std::ops::Range;

/// A longer trail ends in [`Mark::Everything`].
const MAX_BYTES: usize = 64 << 20;
/// Buffers that have grown past this are let go at the commit.
const KEPT_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Changed,
    /// Its author has read the key, and so has seen the changes before this one but not those after.
    Read,
    /// Any key may have changed. Nothing is recorded after it.
    Everything,
}

struct TrailStep {
    mark: Mark,
    author: u64,
    key: Range<usize>,
}

/// It knows keys by name alone, as clients' caches do.
#[derive(Default)]
pub struct Trail {
    /// Off while no client caches.
    pub is_kept: bool,
    /// The client that is making changes, or 0.
    pub author: u64,
    steps: Vec<TrailStep>,
    keys: Vec<u8>,
}

impl Trail {
    #[inline(always)]
    pub fn add(&mut self, mark: Mark, key: &[u8]) {
        if self.is_kept {
            self.record(mark, self.author, key);
        }
    }

    #[inline(always)]
    pub fn add_by(&mut self, author: u64, mark: Mark, key: &[u8]) {
        if self.is_kept {
            self.record(mark, author, key);
        }
    }

    #[inline(never)]
    fn record(&mut self, mark: Mark, author: u64, key: &[u8]) {
        let step = (mark, author, key);
        if self.steps().next_back().is_some_and(|last| last.0 == Mark::Everything || last == step) {
            return;
        }
        let (mark, key) =
            if self.held_bytes() + key.len() > MAX_BYTES { (Mark::Everything, &[][..]) } else { (mark, key) };
        self.steps.push(TrailStep { mark, author, key: self.keys.len()..self.keys.len() + key.len() });
        self.keys.extend_from_slice(key);
    }

    fn held_bytes(&self) -> usize {
        self.keys.len() + size_of_val(&*self.steps)
    }

    /// Each with its author and its key.
    pub fn steps(&self) -> impl DoubleEndedIterator<Item = (Mark, u64, &[u8])> {
        self.steps.iter().map(|step| (step.mark, step.author, &self.keys[step.key.clone()]))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.steps.len()
    }

    pub fn truncate(&mut self, len: usize) {
        self.steps.truncate(len);
        self.keys.truncate(self.steps.last().map_or(0, |step| step.key.end));
        if len == 0 {
            self.steps.shrink_to(KEPT_BYTES / size_of::<TrailStep>());
            self.keys.shrink_to(KEPT_BYTES);
        }
    }
}
