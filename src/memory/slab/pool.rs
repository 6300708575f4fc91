//! Free pages of one size, which come from the system and go back to it.

use std::alloc::{Layout, handle_alloc_error};
use std::collections::BTreeSet;
use std::ops::Range;
use std::ptr;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::memory::huge_pages;

/// What the kernel can map as one huge page. Lookups in a large keyspace are quicker for it.
pub const HUGE_PAGE: usize = 2 << 20;
/// Addresses are reserved this many at a time, and kept for good.
const REGION: usize = 32 * HUGE_PAGE;

/// Pages are named by their addresses, which are multiples of their length.
pub struct Pool {
    page_len: usize,
    /// They are still resident, and hold what was last written. The latest is last.
    dirty: Vec<usize>,
    /// How many of the first `dirty` have not been wanted since pages were last returned.
    idle: usize,
    /// They read as zeros.
    clean: BTreeSet<usize>,
}

impl Pool {
    pub const fn new(page_len: usize) -> Self {
        Self { page_len, dirty: Vec::new(), idle: 0, clean: BTreeSet::new() }
    }

    pub fn has_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub fn take_dirty(&mut self) -> Option<usize> {
        let page = self.dirty.pop();
        self.idle = self.idle.min(self.dirty.len());
        page
    }

    /// With `huge`, the whole page may be resident before it is written to.
    pub fn take_clean(&mut self, huge: bool) -> usize {
        let page = self.clean.pop_first().unwrap_or_else(|| self.reserve());
        // Beside pages that have gone back to the system, a huge page would make them resident again.
        let around = huge_page_around(page);
        let clean_neighbours = self.clean.range(around.clone()).count();
        if huge && (clean_neighbours == 0 || clean_neighbours == HUGE_PAGE / self.page_len - 1) {
            huge_pages::advise(around, true);
        }
        page
    }

    /// Adds a region, and returns its first page.
    fn reserve(&mut self) -> usize {
        let (len, access) = (REGION + HUGE_PAGE, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses addresses that nothing else uses.
        let mapped = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE) };
        let Ok(mapped) = mapped else { handle_alloc_error(Layout::new::<[u8; REGION]>()) };
        let start = mapped.expose_provenance().next_multiple_of(HUGE_PAGE);
        huge_pages::advise(start..start + REGION, false);
        self.clean.extend((start..start + REGION).step_by(self.page_len).skip(1));
        start
    }

    pub fn put(&mut self, page: usize) {
        self.dirty.push(page);
    }

    /// Takes out the dirty pages: all, or those that have not been wanted since the last call.
    pub fn take_idle(&mut self, all: bool) -> IdlePages {
        let pages = self.dirty.drain(..if all { self.dirty.len() } else { self.idle }).collect();
        self.idle = self.dirty.len();
        IdlePages { pages, page_len: self.page_len }
    }

    pub fn put_clean(&mut self, pages: &[usize]) {
        self.clean.extend(pages);
    }
}

/// Out of their pool, so that it need not be locked while the kernel takes them back.
pub struct IdlePages {
    pages: Vec<usize>,
    page_len: usize,
}

impl IdlePages {
    /// Returns the pages, which are now clean.
    pub fn return_to_system(mut self) -> Vec<usize> {
        self.pages.sort_unstable();
        // One call covers at most a huge page, since it holds up other threads' page faults.
        let is_run = |page: &usize, next: &usize| page + self.page_len == *next && !next.is_multiple_of(HUGE_PAGE);
        for run in self.pages.chunk_by(is_run) {
            huge_pages::advise(huge_page_around(run[0]), false);
            let (start, len) = (ptr::with_exposed_provenance_mut(run[0]), run.len() * self.page_len);
            // SAFETY: the pages are a pool's, and free. A refusal costs only memory.
            let _ = unsafe { mm::madvise(start, len, Advice::LinuxDontNeed) };
        }
        self.pages
    }
}

fn huge_page_around(address: usize) -> Range<usize> {
    let start = address - address % HUGE_PAGE;
    start..start + HUGE_PAGE
}
