//! A row of blocks that grows and shrinks at its end, in which a hash picks one (linear hashing).

use crate::memory::prefetch;
use crate::store::packed::Block;
use crate::store::shared::Shared;

/// A clone shares pages, and a write copies one.
const PAGE_LEN: usize = 64;

#[derive(Clone)]
pub struct Buckets {
    pages: Vec<Shared<Block>>,
    len: usize,
}

/// The bits that choose a bucket, from the lowest up.
#[inline(always)]
pub fn bucket_bits(hash: u64) -> u32 {
    (hash >> 32) as u32
}

impl Buckets {
    pub(super) fn new(len: usize) -> Self {
        let page = |start: usize| vec![Block::default(); PAGE_LEN.min(len - start)].into();
        Self { pages: (0..len).step_by(PAGE_LEN).map(page).collect(), len }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Covers every index.
    #[inline(always)]
    pub(super) fn mask(&self) -> usize {
        usize::MAX.unbounded_shr((self.len - 1).leading_zeros())
    }

    /// A bucket that is yet to be split off is still part of its lower half.
    #[inline(always)]
    pub(super) fn index_for(&self, bits: u32) -> usize {
        let index = bits as usize & self.mask();
        if index < self.len { index } else { index & (self.mask() >> 1) }
    }

    /// How many bits all the names in a bucket have in common.
    pub(super) fn depth_of(&self, index: usize) -> u32 {
        let top = self.mask() - (self.mask() >> 1);
        self.mask().count_ones() - u32::from(index | top >= self.len)
    }

    /// The bucket that the last one was split from.
    pub(super) fn source_of_last(&self) -> usize {
        (self.len - 1) & (self.mask() >> 1)
    }

    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> &Block {
        &self.pages[index / PAGE_LEN][index % PAGE_LEN]
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, index: usize) -> &mut Block {
        &mut self.pages[index / PAGE_LEN].open()[index % PAGE_LEN]
    }

    /// Adds an empty bucket.
    pub(super) fn push(&mut self) {
        match self.pages.last_mut().filter(|page| page.len() < PAGE_LEN) {
            Some(page) => page.reshape(|blocks| blocks.push(Block::default())),
            None => self.pages.push(vec![Block::default()].into()),
        }
        self.len += 1;
    }

    pub(super) fn pop(&mut self) -> Block {
        let last = self.pages.last_mut().and_then(|page| page.reshape(Vec::pop));
        self.pages.pop_if(|page| page.is_empty());
        self.len -= 1;
        last.expect("there are buckets")
    }

    /// Relocates the blocks of one page, after which it shows each to `visit`. Returns the next page.
    pub(super) fn relocate(&mut self, page: usize, mut visit: impl FnMut(&Block)) -> Option<usize> {
        for block in self.pages.get_mut(page)?.moved().unwrap_or_default() {
            block.relocate();
            visit(block);
        }
        Some(page + 1)
    }

    /// Starts loading what leads to a name with this hash.
    #[inline(always)]
    pub fn prefetch_bucket(&self, hash: u64) {
        prefetch(std::ptr::from_ref(self.get(self.index_for(bucket_bits(hash)))).addr());
    }

    /// Starts loading the rows among which that name would be.
    #[inline(always)]
    pub fn guess(&self, hash: u64) {
        self.get(self.index_for(bucket_bits(hash))).prefetch();
    }
}
