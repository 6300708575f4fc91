//! The allocator for records, and for the tables that find them.
//!
//! Its blocks fit more closely than mimalloc's, which waste a tenth on average. It also knows which of its pages are
//! nearly empty, so that their records can be moved and the pages given back: see [`Evacuation`].
//! Each thread keeps a few free blocks of each class, so that it seldom takes the heap's lock.
#![allow(unsafe_code)]

mod class;
mod free_list;
mod heap;
mod pool;
mod shared;

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

pub use self::class::Class;
use self::class::SMALL_END;
use self::free_list::FreeList;
use self::heap::Heap;
pub use self::shared::SharedSlice;

/// What a thread may keep of each small class. It takes or gives back half of that at a time.
const CACHED_BYTES: usize = 8 * 1024;
/// A block is aligned to the highest power of two, from 4 up to this, that divides the length that was asked for.
const MAX_ALIGN: usize = 64;

static HEAP: Mutex<Heap> = Mutex::new(Heap::new());
/// A copy of the heap's figure, for reading without its lock.
static LIVE: AtomicUsize = AtomicUsize::new(0);
static IS_EVACUATING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static CACHE: ThreadCache = const { ThreadCache([const { Cell::new(Cached::EMPTY) }; _]) };
}

/// By class: as many as a byte can name, so that looking one up needs no check.
struct ThreadCache([Cell<Cached>; 256]);

#[derive(Clone, Copy)]
struct Cached {
    blocks: FreeList,
    bytes: u32,
    /// Since the heap last had to grow.
    was_used: bool,
}

impl Cached {
    const EMPTY: Self = Self { blocks: FreeList::EMPTY, bytes: 0, was_used: false };

    #[inline(always)]
    fn used(blocks: FreeList, bytes: usize) -> Self {
        Self { blocks, bytes: bytes as u32, was_used: true }
    }
}

impl ThreadCache {
    #[inline(always)]
    fn take(&self, class: Class) -> NonNull<u8> {
        let Cached { mut blocks, bytes, .. } = self.0[class.index()].get();
        let Some(block) = blocks.pop() else { return self.refill(class) };
        self.0[class.index()].set(Cached::used(blocks, bytes as usize - class.size()));
        block
    }

    /// # Safety
    ///
    /// As for [`free`].
    #[inline(always)]
    unsafe fn put(&self, block: NonNull<u8>, class: Class) {
        let Cached { mut blocks, bytes, .. } = self.0[class.index()].get();
        // SAFETY: the caller has given the block up.
        unsafe { blocks.push(block) };
        self.0[class.index()].set(Cached::used(blocks, bytes as usize + class.size()));
        if bytes as usize + class.size() > CACHED_BYTES {
            self.halve(class);
        }
    }

    /// Fills an empty list, and returns one block more.
    #[inline(never)]
    fn refill(&self, class: Class) -> NonNull<u8> {
        let (mut blocks, count) = (FreeList::EMPTY, if is_cached(class) { CACHED_BYTES / 2 / class.size() } else { 0 });
        with_heap(|heap| {
            if heap.must_grow_for(class, count + 1) {
                self.flush_unused(heap);
            }
            // SAFETY: each block is new.
            (0..count).for_each(|_| unsafe { blocks.push(heap.take(class)) });
            self.0[class.index()].set(Cached::used(blocks, count * class.size()));
            heap.take(class)
        })
    }

    #[inline(never)]
    fn halve(&self, class: Class) {
        with_heap(|heap| self.shrink(heap, class, CACHED_BYTES / 2));
    }

    fn shrink(&self, heap: &mut Heap, class: Class, kept_bytes: usize) {
        while self.0[class.index()].get().bytes as usize > kept_bytes {
            // SAFETY: the cache holds only free blocks of this class.
            unsafe { heap.give_back(self.take(class), class) }
        }
    }

    /// Keys that grow pass through many classes, and the few blocks left here would keep pages of each in use.
    #[cold]
    fn flush_unused(&self, heap: &mut Heap) {
        for class in Class::all().take_while(|class| is_cached(*class)) {
            if !self.0[class.index()].get().was_used {
                self.shrink(heap, class, 0);
            }
            self.0[class.index()].update(|cached| Cached { was_used: false, ..cached });
        }
    }

    fn flush(&self) {
        with_heap(|heap| Class::all().for_each(|class| self.shrink(heap, class, 0)));
    }
}

impl Drop for ThreadCache {
    fn drop(&mut self) {
        self.flush();
    }
}

/// A large block in a cache would keep a large page in use.
#[inline(always)]
fn is_cached(class: Class) -> bool {
    class.size() <= SMALL_END
}

fn with_heap<R>(work: impl FnOnce(&mut Heap) -> R) -> R {
    let mut heap = HEAP.lock();
    let result = work(&mut heap);
    LIVE.store(heap.live, Relaxed);
    result
}

/// An uninitialised block of at least `len` bytes. One that is too long for the slab comes from the global allocator.
#[inline(always)]
pub fn allocate(len: usize) -> (NonNull<u8>, Class) {
    let Some(class) = Class::holding(len) else { return (allocate_beyond_slab(len), Class::NONE) };
    (CACHE.try_with(|cache| cache.take(class)).unwrap_or_else(|_| allocate_uncached(class)), class)
}

/// The size of the block that [`allocate`] gives.
#[inline]
pub fn block_size(len: usize) -> usize {
    Class::holding(len).map_or_else(|| layout_beyond_slab(len).size(), Class::size)
}

/// Rounding up makes repeated growth cheap.
fn layout_beyond_slab(len: usize) -> Layout {
    Layout::from_size_align(len.next_multiple_of(1 << (len.ilog2() - 4)), MAX_ALIGN).expect("blocks are under 16 GiB")
}

#[cold]
fn allocate_beyond_slab(len: usize) -> NonNull<u8> {
    let layout = layout_beyond_slab(len);
    // SAFETY: the layout is not empty.
    NonNull::new(unsafe { alloc::alloc(layout) }).unwrap_or_else(|| alloc::handle_alloc_error(layout))
}

#[cold]
fn allocate_uncached(class: Class) -> NonNull<u8> {
    with_heap(|heap| heap.take(class))
}

/// # Safety
///
/// The block was allocated with this class, for a length of the same [`block_size`], and is no longer used.
#[inline(always)]
pub unsafe fn free(block: NonNull<u8>, class: Class, len: impl FnOnce() -> usize) {
    // SAFETY: the caller upholds the same contract.
    unsafe {
        if class == Class::NONE {
            std::hint::cold_path();
            alloc::dealloc(block.as_ptr(), layout_beyond_slab(len()));
        } else if !is_cached(class)
            || should_move(block, class)
            || CACHE.try_with(|cache| cache.put(block, class)).is_err()
        {
            free_uncached(block, class);
        }
    }
}

#[cold]
unsafe fn free_uncached(block: NonNull<u8>, class: Class) {
    // SAFETY: the caller upholds the contract of `free`.
    with_heap(|heap| unsafe { heap.give_back(block, class) });
}

/// Whether an [`Evacuation`] is waiting for this block to be freed.
///
/// # Safety
///
/// The block was allocated with this class.
#[inline(always)]
pub unsafe fn should_move(block: NonNull<u8>, class: Class) -> bool {
    // SAFETY: the caller upholds the same contract.
    IS_EVACUATING.load(Relaxed) && class != Class::NONE && unsafe { heap::is_evacuating(block, class) }
}

/// The bytes of the blocks in use, and of the few that threads keep at hand.
pub fn used() -> usize {
    LIVE.load(Relaxed)
}

/// The resident bytes that lie free between blocks in use.
pub fn wasted() -> usize {
    with_heap(|heap| heap.touched - heap.live)
}

pub(super) fn flush_cache() {
    CACHE.with(ThreadCache::flush);
}

/// Gives free pages back to the system: all, or those that have not been wanted since the last call.
pub(super) fn return_pages(all: bool) {
    for tier in 0..heap::TIERS {
        let idle = HEAP.lock().pools[tier].take_idle(all);
        for pages in idle.return_to_system().chunks(256) {
            HEAP.lock().pools[tier].put_clean(pages);
        }
    }
}

/// While it lasts, the emptiest pages give out no blocks. Copying each block that [`should_move`] then frees them.
pub struct Evacuation(());

impl Evacuation {
    /// `None` if no page could be freed, or an evacuation is under way.
    pub fn begin() -> Option<Self> {
        let evacuation = (!IS_EVACUATING.swap(true, Relaxed)).then(|| Self(()))?;
        flush_cache();
        let classes = Class::all().filter(|class| HEAP.lock().begin_evacuation(*class)).count();
        (classes > 0).then_some(evacuation)
    }
}

impl Drop for Evacuation {
    fn drop(&mut self) {
        Class::all().for_each(|class| HEAP.lock().end_evacuation(class));
        IS_EVACUATING.store(false, Relaxed);
    }
}
