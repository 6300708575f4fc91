//! Free blocks, each of which holds the address of the next.

use std::ptr::NonNull;

#[derive(Clone, Copy, Default)]
pub struct FreeList(Option<NonNull<u8>>);

impl FreeList {
    pub const EMPTY: Self = Self(None);

    /// # Safety
    ///
    /// The block is the slab's, and nothing else uses it until it is popped. Only one copy of a list is used.
    #[inline(always)]
    pub unsafe fn push(&mut self, block: NonNull<u8>) {
        // SAFETY: every block has room for a pointer.
        unsafe { block.cast().write_unaligned(self.0.replace(block)) }
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<NonNull<u8>> {
        let block = self.0?;
        // SAFETY: `push` wrote this.
        self.0 = unsafe { block.cast().read_unaligned() };
        Some(block)
    }
}
