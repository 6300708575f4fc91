//! A key, its value and its deadline in one allocation, shared by reference count and copied on write.
//!
//! ```text
//! header (24 bytes) | key | value bytes            a string or a packed collection
//! header (24 bytes) | key | padding | Arc<Large>   a large collection
//! ```
//!
//! The capacity follows from the lengths, so it is not stored. Members of large collections are records too.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering, fence};

use triomphe::Arc;

use super::{Kind, Large, reclaim};

/// The longest key, and the longest string value.
pub const MAX_LEN: usize = u32::MAX as usize;

const HEADER_LEN: usize = size_of::<Header>();
const LARGE: u8 = 0x80;
/// Past this many owners a clone is a copy, so the count cannot wrap.
const MAX_OWNERS: u16 = u16::MAX / 2;

#[repr(C)]
struct Header {
    word: u64,
    key_len: u32,
    value_len: u32,
    usage: AtomicU32,
    owners: AtomicU16,
    tag: u8,
    count: u8,
}

pub struct Record(NonNull<Header>);

// SAFETY: a shared record is immutable apart from its atomics, and `Large` is `Send` and `Sync`.
unsafe impl Send for Record where Large: Send + Sync {}
// SAFETY: as above.
unsafe impl Sync for Record where Large: Send + Sync {}

/// Rounds up to the allocator's size classes, which also makes repeated growth cheap.
#[inline]
fn layout(used: usize) -> Layout {
    let step = (1 << (used.ilog2() - 2)).max(16);
    Layout::from_size_align((used + step - 1) & !(step - 1), align_of::<Header>()).expect("lengths fit in 32 bits")
}

#[inline]
fn short(len: usize) -> u32 {
    u32::try_from(len).expect("callers keep lengths within MAX_LEN")
}

#[inline]
fn large_offset(key_len: usize) -> usize {
    (HEADER_LEN + key_len).next_multiple_of(align_of::<Arc<Large>>())
}

impl Record {
    /// A string, a packed collection of `count` items, or a member of a large collection.
    #[inline]
    pub fn packed(kind: Kind, key: &[u8], value: &[u8], count: u8) -> Self {
        let value_len = short(value.len());
        let header = Self::allocate(kind as u8, key, HEADER_LEN + key.len() + value.len());
        // SAFETY: the new allocation has room for the value after the key, and nothing else refers to it.
        unsafe {
            let start = header.cast::<u8>().as_ptr().add(HEADER_LEN + key.len());
            ptr::copy_nonoverlapping(value.as_ptr(), start, value.len());
            (*header.as_ptr()).value_len = value_len;
            (*header.as_ptr()).count = count;
        }
        Self(header)
    }

    #[inline]
    pub fn string(key: &[u8], value: &[u8]) -> Self {
        Self::packed(Kind::String, key, value, 0)
    }

    /// A string of `len` bytes. `fill` gets each block's offset, and the block just zeroed and so still in the cache.
    #[inline(always)]
    pub fn string_by_blocks(key: &[u8], len: usize, block_len: usize, mut fill: impl FnMut(usize, &mut [u8])) -> Self {
        let value_len = short(len);
        let record = Self(Self::allocate(Kind::String as u8, key, HEADER_LEN + key.len() + len));
        // SAFETY: the new allocation has room for the value, and the blocks initialise all of it before it is read.
        unsafe {
            (*record.0.as_ptr()).value_len = value_len;
            for offset in (0..len).step_by(block_len) {
                let (start, len) = (record.value_pointer().add(offset), block_len.min(len - offset));
                start.write_bytes(0, len);
                fill(offset, slice::from_raw_parts_mut(start, len));
            }
        }
        record
    }

    pub fn large(key: &[u8], value: impl Into<Large>) -> Self {
        Self::sharing(key, Arc::new(value.into()))
    }

    fn sharing(key: &[u8], value: Arc<Large>) -> Self {
        let offset = large_offset(key.len());
        let header = Self::allocate(value.kind() as u8 | LARGE, key, offset + size_of::<Arc<Large>>());
        // SAFETY: the new allocation has aligned room for the pointer at that offset.
        unsafe { header.byte_add(offset).cast::<Arc<Large>>().write(value) };
        Self(header)
    }

    #[inline]
    fn allocate(tag: u8, key: &[u8], used: usize) -> NonNull<Header> {
        let (key_len, layout) = (short(key.len()), layout(used));
        // SAFETY: the layout is not empty, and `used` covers the header and the key.
        unsafe {
            let Some(header) = NonNull::new(alloc::alloc(layout).cast::<Header>()) else {
                alloc::handle_alloc_error(layout)
            };
            header.write(Header { word: 0, key_len, value_len: 0, usage: 0.into(), owners: 1.into(), tag, count: 0 });
            ptr::copy_nonoverlapping(key.as_ptr(), header.add(1).cast::<u8>().as_ptr(), key.len());
            header
        }
    }

    /// The same value and deadline under another name. A large collection is shared until either side writes.
    pub fn renamed(&self, key: &[u8]) -> Self {
        let copy = match self.large_pointer() {
            // SAFETY: the pointer is initialised for as long as the record lives.
            Some(large) => Self::sharing(key, unsafe { large.as_ref() }.clone()),
            None => Self::packed(self.kind(), key, self.value(), self.header().count),
        };
        copy.set_usage(self.usage());
        copy.with_word(self.word())
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the header lives as long as any owner, and is changed only through a sole owner's `&mut`.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn header_mut(&mut self) -> &mut Header {
        if self.header().owners.load(Ordering::Acquire) != 1 {
            self.unshare();
        }
        // SAFETY: this is now the sole owner, and it is borrowed mutably.
        unsafe { self.0.as_mut() }
    }

    #[cold]
    fn unshare(&mut self) {
        *self = self.renamed(self.key());
    }

    #[inline]
    fn large_pointer(&self) -> Option<NonNull<Arc<Large>>> {
        // SAFETY: a large record's allocation extends past this offset.
        (self.header().tag & LARGE != 0).then(|| unsafe { self.0.byte_add(large_offset(self.key().len())).cast() })
    }

    #[inline]
    fn value_pointer(&self) -> *mut u8 {
        // SAFETY: the key lies within the allocation.
        unsafe { self.0.cast::<u8>().as_ptr().add(HEADER_LEN + self.header().key_len as usize) }
    }

    #[inline]
    fn used(&self) -> usize {
        match self.large_pointer() {
            Some(_) => large_offset(self.key().len()) + size_of::<Arc<Large>>(),
            None => HEADER_LEN + self.key().len() + self.value().len(),
        }
    }

    /// The size of this allocation, without a large collection behind it.
    #[inline]
    pub fn allocated(&self) -> usize {
        layout(self.used()).size()
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        // SAFETY: `key_len` initialised bytes follow the header.
        unsafe { slice::from_raw_parts(self.0.add(1).cast().as_ptr(), self.header().key_len as usize) }
    }

    /// The bytes of a string or packed collection; empty for a large one.
    #[inline]
    pub fn value(&self) -> &[u8] {
        // SAFETY: `value_len` initialised bytes follow the key.
        unsafe { slice::from_raw_parts(self.value_pointer(), self.header().value_len as usize) }
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        Kind::from_tag(self.header().tag & !LARGE)
    }

    /// How many items a packed collection holds.
    #[inline]
    pub fn count(&self) -> usize {
        self.header().count.into()
    }

    /// A key's or field's deadline, or whatever else the owning collection keeps here, such as a score.
    #[inline]
    pub fn word(&self) -> u64 {
        self.header().word
    }

    #[inline]
    pub fn set_word(&mut self, word: u64) {
        self.header_mut().word = word;
    }

    #[inline]
    pub fn with_word(mut self, word: u64) -> Self {
        self.set_word(word);
        self
    }

    #[inline]
    pub(super) fn usage(&self) -> u32 {
        self.header().usage.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn set_usage(&self, usage: u32) {
        self.header().usage.store(usage, Ordering::Relaxed);
    }

    #[inline]
    pub fn as_large(&self) -> Option<&Large> {
        // SAFETY: the pointer is initialised for as long as the record lives.
        self.large_pointer().map(|large| &**unsafe { large.as_ref() })
    }

    #[inline]
    pub(super) fn as_large_mut(&mut self) -> Option<&mut Large> {
        self.header_mut();
        // SAFETY: as above, and `header_mut` has made this the sole owner.
        self.large_pointer().map(|mut large| Arc::make_mut(unsafe { large.as_mut() }))
    }

    /// Makes `range` of the value `len` bytes long and returns it to be filled. Bytes past the old end start as zero.
    #[inline]
    pub fn resize(&mut self, range: Range<usize>, len: usize, count: u8) -> &mut [u8] {
        self.header_mut().count = count;
        let old_len = self.value().len();
        assert!(range.start <= range.end && range.end <= old_len && self.large_pointer().is_none());
        if len != range.len() {
            self.move_tail(range.end, range.start.checked_add(len).expect("callers keep lengths within MAX_LEN"));
        }
        // SAFETY: this is the sole owner, and the value now reaches at least to the end of this range.
        unsafe { slice::from_raw_parts_mut(self.value_pointer().add(range.start), len) }
    }

    /// Moves the value's bytes from `from` onwards to `to`. The caller is the sole owner and has checked `from`.
    fn move_tail(&mut self, from: usize, to: usize) {
        let old_len = self.value().len();
        let tail = old_len - from;
        let new_len = short(to.saturating_add(tail));
        let (old, new) = (layout(self.used()), layout(self.used() - old_len + new_len as usize));
        // SAFETY: a shrinking value moves before the allocation shrinks and a growing one after it has grown, so both
        // ranges are inside it. Every byte below the new length is then initialised.
        unsafe {
            if to < from {
                ptr::copy(self.value_pointer().add(from), self.value_pointer().add(to), tail);
            }
            if old != new {
                let moved = alloc::realloc(self.0.as_ptr().cast(), old, new.size());
                self.0 = NonNull::new(moved.cast()).unwrap_or_else(|| alloc::handle_alloc_error(new));
            }
            if to > from {
                ptr::copy(self.value_pointer().add(from), self.value_pointer().add(to), tail);
                if to > old_len {
                    self.value_pointer().add(old_len).write_bytes(0, to - old_len);
                }
            }
            self.0.as_mut().value_len = new_len;
        }
    }

    /// Starts loading the record into the cache.
    #[inline]
    pub fn prefetch(&self) {
        self.prefetch_at([0, 63]);
    }

    /// The same, reaching far enough for a typical packed collection.
    #[inline]
    pub(super) fn prefetch_with_value(&self) {
        self.prefetch_at([0, 64, 127]);
    }

    #[inline]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    fn prefetch_at<const N: usize>(&self, offsets: [usize; N]) {
        #[cfg(target_arch = "x86_64")]
        for offset in offsets {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: a prefetch is a hint, and is harmless at any address.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(self.0.as_ptr().cast::<i8>().wrapping_add(offset)) };
        }
    }
}

impl Clone for Record {
    #[inline]
    fn clone(&self) -> Self {
        if self.header().owners.load(Ordering::Relaxed) >= MAX_OWNERS {
            return self.renamed(self.key());
        }
        self.header().owners.fetch_add(1, Ordering::Relaxed);
        Self(self.0)
    }
}

impl Drop for Record {
    #[inline]
    fn drop(&mut self) {
        let owners = &self.header().owners;
        // A sole owner cannot race with a clone, so it skips the locked instruction.
        if owners.load(Ordering::Acquire) != 1 {
            if owners.fetch_sub(1, Ordering::Release) != 1 {
                return;
            }
            fence(Ordering::Acquire);
        }
        // SAFETY: this was the last owner. The pointer is read once, and the layout is the one allocated.
        unsafe {
            if let Some(large) = self.large_pointer() {
                let large = large.read();
                reclaim::release(large.allocations(), large);
            }
            alloc::dealloc(self.0.as_ptr().cast(), layout(self.used()));
        }
    }
}
