//! A slice in the slab, shared by reference count and copied on write.

use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering, fence};

use super::Class;

/// The count of owners stands before the items, in the room of one.
pub struct SharedSlice<T> {
    items: NonNull<T>,
    len: u32,
    class: Class,
    owned: PhantomData<T>,
}

// SAFETY: it is used as an `Arc<[T]>` is.
unsafe impl<T: Send + Sync> Send for SharedSlice<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for SharedSlice<T> {}

impl<T> SharedSlice<T> {
    pub fn from_fn(len: usize, mut item: impl FnMut(usize) -> T) -> Self {
        const { assert!(size_of::<T>().is_multiple_of(super::MAX_ALIGN) && align_of::<T>() == super::MAX_ALIGN) };
        let short_len = u32::try_from(len).expect("the slices are short");
        let (block, class) = super::allocate(Self::block_len(len));
        // SAFETY: the block is aligned, since its length is a multiple of the alignment, and has room for it all.
        unsafe {
            block.cast().write(AtomicUsize::new(1));
            let items = block.cast::<T>().add(1);
            (0..len).for_each(|index| items.add(index).write(item(index)));
            Self { items, len: short_len, class, owned: PhantomData }
        }
    }

    fn block_len(len: usize) -> usize {
        (len + 1) * size_of::<T>()
    }

    #[inline(always)]
    fn block(&self) -> NonNull<u8> {
        // SAFETY: the block starts one item before the first.
        unsafe { self.items.sub(1).cast() }
    }

    #[inline(always)]
    fn owners(&self) -> &AtomicUsize {
        // SAFETY: the count lives as long as any owner.
        unsafe { self.block().cast().as_ref() }
    }

    /// Starts loading what a write will look at first.
    #[inline(always)]
    pub fn prefetch_owners(&self) {
        crate::memory::prefetch(self.block().addr().get());
    }

    #[inline(always)]
    pub fn get_mut(&mut self) -> Option<&mut [T]> {
        // SAFETY: a sole owner that is borrowed mutably cannot gain another.
        (!self.is_shared()).then(|| unsafe { std::slice::from_raw_parts_mut(self.items.as_ptr(), self.len as usize) })
    }

    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.owners().load(Ordering::Acquire) != 1
    }

    /// See [`should_move`](super::should_move).
    pub fn should_move(&self) -> bool {
        // SAFETY: the block was allocated with this class.
        unsafe { super::should_move(self.block(), self.class) }
    }
}

impl<T> Deref for SharedSlice<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the items live as long as any owner, and are changed only through a sole owner's `&mut`.
        unsafe { std::slice::from_raw_parts(self.items.as_ptr(), self.len as usize) }
    }
}

impl<T> Clone for SharedSlice<T> {
    fn clone(&self) -> Self {
        self.owners().fetch_add(1, Ordering::Relaxed);
        Self { ..*self }
    }
}

impl<T> Drop for SharedSlice<T> {
    fn drop(&mut self) {
        if self.owners().fetch_sub(1, Ordering::Release) == 1 {
            fence(Ordering::Acquire);
            // SAFETY: this was the last owner, and the block was allocated with this class and length.
            unsafe {
                ptr::drop_in_place(ptr::slice_from_raw_parts_mut(self.items.as_ptr(), self.len as usize));
                super::free(self.block(), self.class, || Self::block_len(self.len as usize));
            }
        }
    }
}
