//! The pages that are in use, which all threads share under one lock.
//!
//! ```text
//! header (64 bytes) | blocks of one class, in use or free | not yet carved
//! ```

use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::class::{CLASSES, Class, SMALL_END};
use super::free_list::FreeList;
use super::pool::{HUGE_PAGE, Pool};
use crate::memory::huge_pages;

const PAGE_LENS: [usize; TIERS] = [64 << 10, 256 << 10, HUGE_PAGE];
pub const TIERS: usize = 3;
/// Growing collections pass through every class up to this one, and would leave a huge page half used in each.
const MIDDLE_END: usize = (8 << 10) + 64;
const HEADER_LEN: usize = 64;

/// Which of [`PAGE_LENS`] a class uses.
#[inline(always)]
fn tier(class: Class) -> usize {
    usize::from(class.size() > SMALL_END) + usize::from(class.size() > MIDDLE_END)
}

fn blocks_per_page(class: Class) -> usize {
    (PAGE_LENS[tier(class)] - HEADER_LEN) / class.size()
}

/// A page that reads as zeros has a valid header.
#[repr(C)]
struct PageHeader {
    /// Read without the lock.
    is_evacuating: AtomicBool,
    ledger: Ledger,
}

struct Ledger {
    free: FreeList,
    /// Blocks that have been given out, and not back.
    live: usize,
    carved: usize,
    /// The bytes that may be resident. It outlasts the page's use for one class.
    touched: usize,
    /// In its bin's `with_room` or `evacuating`. A full page is in neither.
    position: usize,
}

const _: () = assert!(size_of::<PageHeader>() <= HEADER_LEN);

#[derive(Clone, Copy)]
struct Page(usize);

impl Page {
    #[inline(always)]
    fn of(block: NonNull<u8>, class: Class) -> Self {
        Self(block.addr().get() & !(PAGE_LENS[tier(class)] - 1))
    }

    #[inline(always)]
    fn header(self) -> *mut PageHeader {
        ptr::with_exposed_provenance_mut(self.0)
    }

    #[inline(always)]
    fn is_evacuating(self) -> &'static AtomicBool {
        // SAFETY: pages are never unmapped, and the flag is only ever used as an atomic.
        unsafe { &(*self.header()).is_evacuating }
    }

    /// For the holder of the heap, one use at a time.
    fn with<R>(self, work: impl FnOnce(&mut Ledger) -> R) -> R {
        // SAFETY: the page is mapped, only its heap reaches its ledger, and no use of this module nests.
        work(unsafe { &mut (*self.header()).ledger })
    }

    fn live(self) -> usize {
        self.with(|ledger| ledger.live)
    }
}

/// Whether the block's page is being emptied.
///
/// # Safety
///
/// The block is a heap's, and of this class.
#[inline(always)]
pub unsafe fn is_evacuating(block: NonNull<u8>, class: Class) -> bool {
    Page::of(block, class).is_evacuating().load(Relaxed)
}

/// Pages that know their place in it.
#[derive(Default)]
struct PageList(Vec<Page>);

impl PageList {
    fn add(&mut self, page: Page) {
        page.with(|ledger| ledger.position = self.0.len());
        self.0.push(page);
    }

    fn remove(&mut self, page: Page) {
        let position = page.with(|ledger| ledger.position);
        self.0.swap_remove(position);
        self.0.get(position).inspect(|moved| moved.with(|ledger| ledger.position = position));
    }
}

/// The pages of one class.
struct Bin {
    /// The last is used first. That is the one which was full most lately, so emptier ones get the chance to drain.
    with_room: PageList,
    evacuating: PageList,
    pages: usize,
}

pub struct Heap {
    bins: [Bin; CLASSES],
    pub pools: [Pool; TIERS],
    /// The bytes of the blocks that are given out.
    pub live: usize,
    /// The bytes of the pages in use that may be resident.
    pub touched: usize,
}

impl Heap {
    pub const fn new() -> Self {
        Self {
            bins: [const { Bin { with_room: PageList(Vec::new()), evacuating: PageList(Vec::new()), pages: 0 } }; _],
            pools: [Pool::new(PAGE_LENS[0]), Pool::new(PAGE_LENS[1]), Pool::new(PAGE_LENS[2])],
            live: 0,
            touched: 0,
        }
    }

    /// Whether so many blocks would probably take a page that is not resident.
    pub fn must_grow_for(&self, class: Class, blocks: usize) -> bool {
        let is_short = |page: &Page| HEADER_LEN + (page.live() + blocks) * class.size() > PAGE_LENS[tier(class)];
        !self.pools[tier(class)].has_dirty()
            && match &self.bins[class.index()].with_room.0[..] {
                [page] => is_short(page),
                pages => pages.is_empty(),
            }
    }

    pub fn take(&mut self, class: Class) -> NonNull<u8> {
        let page = self.bins[class.index()].with_room.0.last().copied().unwrap_or_else(|| self.add_page(class));
        self.live += class.size();
        let (block, is_full) = page.with(|ledger| {
            ledger.live += 1;
            let block = ledger.free.pop().unwrap_or_else(|| {
                let start = HEADER_LEN + ledger.carved * class.size();
                let more = (start + class.size()).saturating_sub(ledger.touched);
                (ledger.carved, ledger.touched, self.touched) =
                    (ledger.carved + 1, ledger.touched + more, self.touched + more);
                NonNull::new(ptr::with_exposed_provenance_mut(page.0 + start)).expect("it is past the header")
            });
            (block, is_full(ledger.live, class))
        });
        if is_full {
            self.bins[class.index()].with_room.0.pop();
        }
        block
    }

    #[cold]
    fn add_page(&mut self, class: Class) -> Page {
        let (bin, pool) = (&mut self.bins[class.index()], &mut self.pools[tier(class)]);
        let page_len = PAGE_LENS[tier(class)];
        // A huge page is resident as a whole. All small pages fill one together, but a large one is its class's alone.
        let is_huge = huge_pages::WORTHWHILE <= if page_len < HUGE_PAGE { self.touched } else { bin.pages * page_len };
        if is_huge {
            huge_pages::allow();
        }
        // The few blocks of an evacuated page would fill a dirty one no better.
        let dirty = bin.evacuating.0.is_empty().then(|| pool.take_dirty()).flatten();
        let page = Page(dirty.unwrap_or_else(|| pool.take_clean(is_huge)));
        page.with(|ledger| {
            let touched = if is_huge && dirty.is_none() { page_len } else { ledger.touched };
            *ledger = Ledger { free: FreeList::EMPTY, live: 0, carved: 0, touched, position: 0 };
            self.touched += touched;
        });
        bin.pages += 1;
        bin.with_room.add(page);
        page
    }

    /// # Safety
    ///
    /// The block was taken from this heap for this class, and is no longer used.
    pub unsafe fn give_back(&mut self, block: NonNull<u8>, class: Class) {
        let (page, bin) = (Page::of(block, class), &mut self.bins[class.index()]);
        self.live -= class.size();
        let (live, touched) = page.with(|ledger| {
            // SAFETY: the caller has given the block up.
            unsafe { ledger.free.push(block) };
            ledger.live -= 1;
            (ledger.live, ledger.touched)
        });
        if is_full(live + 1, class) {
            bin.with_room.add(page);
        } else if live == 0 {
            match page.is_evacuating().swap(false, Relaxed) {
                true => bin.evacuating.remove(page),
                false => bin.with_room.remove(page),
            }
            bin.pages -= 1;
            self.touched -= touched;
            self.pools[tier(class)].put(page.0);
        }
    }

    /// Stops using the emptiest pages of a class, as many as the others have room for. Returns whether there are any.
    pub fn begin_evacuation(&mut self, class: Class) -> bool {
        let bin = &mut self.bins[class.index()];
        let mut pages = std::mem::take(&mut bin.with_room.0);
        pages.sort_by_cached_key(|page| page.live());
        let mut room: usize = pages.iter().map(|page| blocks_per_page(class) - page.live()).sum();
        for page in pages {
            let (live, touched) = page.with(|ledger| (ledger.live * class.size(), ledger.touched));
            // Its own room is lost, and its blocks take up some of the rest: together, a whole page's.
            let fits = room.checked_sub(blocks_per_page(class)).inspect(|rest| room = *rest).is_some();
            let is_worth_a_new_page = touched - live > live.max(PAGE_LENS[0]);
            if fits || is_worth_a_new_page {
                page.is_evacuating().store(true, Relaxed);
                bin.evacuating.add(page);
            } else {
                bin.with_room.add(page);
            }
        }
        !bin.evacuating.0.is_empty()
    }

    /// Uses the pages that could not be emptied again.
    pub fn end_evacuation(&mut self, class: Class) {
        let bin = &mut self.bins[class.index()];
        for page in std::mem::take(&mut bin.evacuating.0) {
            page.is_evacuating().store(false, Relaxed);
            bin.with_room.add(page);
        }
    }
}

#[inline(always)]
fn is_full(live: usize, class: Class) -> bool {
    HEADER_LEN + (live + 1) * class.size() > PAGE_LENS[tier(class)]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A block that is filled with one byte, which shows if another block overlaps it.
    struct Marked(NonNull<u8>, Class, u8);

    impl Marked {
        fn new(heap: &mut Heap, class: Class, mark: u8) -> Self {
            let block = heap.take(class);
            // SAFETY: the block is new, and of this size.
            unsafe { block.write_bytes(mark, class.size()) };
            Self(block, class, mark)
        }

        fn free(self, heap: &mut Heap) {
            // SAFETY: the block is live, of this class, and consumed.
            unsafe {
                let bytes = std::slice::from_raw_parts(self.0.as_ptr(), self.1.size());
                assert!(bytes == vec![self.2; bytes.len()]);
                heap.give_back(self.0, self.1);
            }
        }
    }

    #[test]
    fn blocks_never_overlap_and_an_evacuation_frees_the_sparse_pages() {
        let (mut heap, mut random, mut blocks) = (Heap::new(), fastrand::Rng::with_seed(1), Vec::new());
        for lens in [[24, 100, 2000], [100, 2100, 5000], [8, 24, 9000]] {
            for _ in 0..15_000 {
                let class = Class::holding(lens[random.usize(..3)]).unwrap();
                blocks.push(Marked::new(&mut heap, class, random.u8(..)));
            }
            random.shuffle(&mut blocks);
            blocks.drain(blocks.len() / 10..).for_each(|block| block.free(&mut heap));
            assert!(heap.touched > 2 * heap.live);

            Class::all().for_each(|class| _ = heap.begin_evacuation(class));
            // SAFETY: the blocks are live.
            for block in blocks.iter_mut().filter(|block| unsafe { is_evacuating(block.0, block.1) }) {
                let moved = Marked::new(&mut heap, block.1, block.2);
                std::mem::replace(block, moved).free(&mut heap);
            }
            assert!(heap.bins.iter().all(|bin| bin.evacuating.0.is_empty()));
            assert!(heap.touched < 2 * heap.live, "{} bytes hold {}", heap.touched, heap.live);
            assert_eq!(heap.live, blocks.iter().map(|block| block.1.size()).sum::<usize>());
            for pool in &mut heap.pools {
                let pages = pool.take_idle(true).return_to_system();
                pool.put_clean(&pages);
            }
        }
        blocks.into_iter().for_each(|block| block.free(&mut heap));
        assert_eq!((heap.live, heap.touched), (0, 0));
    }
}
