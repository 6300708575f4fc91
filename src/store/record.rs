//! A key, its value and its deadline in one allocation, shared by reference count and copied on write.
//!
//! ```text
//! header (16 bytes) | word (8 bytes) | key | value bytes            a string or a packed collection
//! header (16 bytes) | word (8 bytes) | key | padding | Arc<Large>   a large collection
//! ```
//!
//! A short record whose word is 0 leaves it out where that saves memory, and is copied when it first needs one.
//! The capacity follows from the lengths, so it is not stored. Members of large collections are records too.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering, fence};

use triomphe::Arc;

use super::{Kind, Large, reclaim};
use crate::memory::{prefetch, prefetch_range};

/// The longest key, and the longest string value.
pub const MAX_LEN: usize = u32::MAX as usize;

const HEADER_LEN: usize = size_of::<Header>();
const WORD_LEN: usize = size_of::<u64>();
/// From this size on a record always has its word, so that giving it a deadline copies little.
const ALWAYS_WORDED: usize = 256;
/// Bits of the tag, beside the kind. The second is also the offset that it causes.
const LARGE: u8 = 0x80;
const WORDED: u8 = WORD_LEN as u8;
/// Past this many owners a clone is a copy, so the count cannot wrap.
const MAX_OWNERS: u16 = u16::MAX / 2;

#[repr(C, align(8))]
struct Header {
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
    (HEADER_LEN + WORD_LEN + key_len).next_multiple_of(align_of::<Arc<Large>>())
}

impl Record {
    /// A string, a packed collection of `count` items, or a member of a large collection.
    #[inline]
    pub fn packed(kind: Kind, key: &[u8], value: &[u8], count: u8) -> Self {
        Self::packed_with_word(kind, key, value, count, 0)
    }

    #[inline]
    pub fn packed_with_word(kind: Kind, key: &[u8], value: &[u8], count: u8, word: u64) -> Self {
        let (value_len, bare) = (short(value.len()), HEADER_LEN + key.len() + value.len());
        let is_worded = word != 0 || bare >= ALWAYS_WORDED || layout(bare) == layout(bare + WORD_LEN);
        let word_len = if is_worded { WORD_LEN } else { 0 };
        let record = Self(Self::allocate(kind as u8 | word_len as u8, word, key, bare + word_len));
        // SAFETY: the new allocation has room for the value after the key, and nothing else refers to it.
        unsafe {
            ptr::copy_nonoverlapping(value.as_ptr(), record.value_pointer(), value.len());
            (*record.0.as_ptr()).value_len = value_len;
            (*record.0.as_ptr()).count = count;
        }
        record
    }

    #[inline]
    pub fn string(key: &[u8], value: &[u8]) -> Self {
        Self::packed(Kind::String, key, value, 0)
    }

    /// A string of `len` bytes. `fill` gets each block's offset, and the block just zeroed and so still in the cache.
    #[inline(always)]
    pub fn string_by_blocks(key: &[u8], len: usize, block_len: usize, mut fill: impl FnMut(usize, &mut [u8])) -> Self {
        let value_len = short(len);
        let record = Self(Self::allocate(Kind::String as u8 | WORDED, 0, key, HEADER_LEN + WORD_LEN + key.len() + len));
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
        let header = Self::allocate(value.kind() as u8 | LARGE | WORDED, 0, key, offset + size_of::<Arc<Large>>());
        // SAFETY: the new allocation has aligned room for the pointer at that offset.
        unsafe { header.byte_add(offset).cast::<Arc<Large>>().write(value) };
        Self(header)
    }

    #[inline]
    fn allocate(tag: u8, word: u64, key: &[u8], used: usize) -> NonNull<Header> {
        let (key_len, layout) = (short(key.len()), layout(used));
        // SAFETY: the layout is not empty, and `used` covers the header, the word if the tag has one, and the key.
        unsafe {
            let Some(header) = NonNull::new(alloc::alloc(layout).cast::<Header>()) else {
                alloc::handle_alloc_error(layout)
            };
            header.write(Header { key_len, value_len: 0, usage: 0.into(), owners: 1.into(), tag, count: 0 });
            if tag & WORDED != 0 {
                header.add(1).cast().write(word);
            }
            ptr::copy_nonoverlapping(
                key.as_ptr(),
                header.add(1).byte_add((tag & WORDED).into()).cast().as_ptr(),
                key.len(),
            );
            header
        }
    }

    /// The same value and deadline under another name. A large collection is shared until either side writes.
    pub fn renamed(&self, key: &[u8]) -> Self {
        self.copy(key, self.word())
    }

    fn copy(&self, key: &[u8], word: u64) -> Self {
        let copy = match self.large_pointer() {
            // SAFETY: the pointer is initialised for as long as the record lives.
            Some(large) => Self::sharing(key, unsafe { large.as_ref() }.clone()).with_word(word),
            None => Self::packed_with_word(self.kind(), key, self.value(), self.header().count, word),
        };
        copy.set_usage(self.usage());
        copy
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
    fn key_offset(&self) -> usize {
        HEADER_LEN + usize::from(self.header().tag & WORDED)
    }

    #[inline]
    fn value_pointer(&self) -> *mut u8 {
        // SAFETY: the key lies within the allocation.
        unsafe { self.0.cast::<u8>().as_ptr().add(self.key_offset() + self.header().key_len as usize) }
    }

    #[inline]
    fn used(&self) -> usize {
        match self.large_pointer() {
            Some(_) => large_offset(self.key().len()) + size_of::<Arc<Large>>(),
            None => self.key_offset() + self.key().len() + self.value().len(),
        }
    }

    /// The size of this allocation, without a large collection behind it.
    #[inline]
    pub fn allocated(&self) -> usize {
        layout(self.used()).size()
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        // SAFETY: `key_len` initialised bytes are at that offset.
        unsafe {
            slice::from_raw_parts(self.0.byte_add(self.key_offset()).cast().as_ptr(), self.header().key_len as usize)
        }
    }

    /// The bytes of a string or packed collection; empty for a large one.
    #[inline]
    pub fn value(&self) -> &[u8] {
        // SAFETY: `value_len` initialised bytes follow the key.
        unsafe { slice::from_raw_parts(self.value_pointer(), self.header().value_len as usize) }
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        Kind::from_tag(self.header().tag & !(LARGE | WORDED))
    }

    /// How many items a packed collection holds.
    #[inline]
    pub fn count(&self) -> usize {
        self.header().count.into()
    }

    /// A key's or field's deadline, or whatever else the owning collection keeps here, such as a score.
    #[inline]
    pub fn word(&self) -> u64 {
        // SAFETY: the tag says that the word follows the header.
        if self.has_word() { unsafe { self.0.add(1).cast().read() } } else { 0 }
    }

    #[inline]
    fn has_word(&self) -> bool {
        self.header().tag & WORDED != 0
    }

    #[inline]
    pub fn set_word(&mut self, word: u64) {
        // First, as the copy of a shared record may leave its word out.
        self.header_mut();
        if self.has_word() {
            // SAFETY: the word follows the header, and this is the sole owner.
            unsafe { self.0.add(1).cast().write(word) }
        } else if word != 0 {
            *self = self.copy(self.key(), word);
        }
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
    #[inline(always)]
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
        if !self.has_word() && self.used() - old_len + new_len as usize >= ALWAYS_WORDED {
            *self = self.copy(self.key(), 1).with_word(0);
        }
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

    /// Goes on where [`Record::prefetch_with_value`] ends, unless the record is over `limit` bytes long.
    #[inline]
    pub fn prefetch_rest(&self, limit: usize) {
        let (start, len) =
            (self.0.addr().get(), self.value_pointer().addr() - self.0.addr().get() + self.value().len());
        if (129..=limit).contains(&len) {
            prefetch_range(start + 128..start + len);
        }
    }

    #[inline]
    fn prefetch_at<const N: usize>(&self, offsets: [usize; N]) {
        offsets.into_iter().for_each(|offset| prefetch(self.0.addr().get() + offset));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_comes_and_goes_without_disturbing_the_rest() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let (key, mut value, mut word) = (vec![b'k'; random.usize(..40)], vec![7; random.usize(..40)], 0);
            let mut record = Record::packed(Kind::List, &key, &value, 3);
            for _ in 0..8 {
                let before = random.bool().then(|| (record.clone(), value.clone(), word));
                if random.bool() {
                    word = random.u64(..3);
                    record.set_word(word);
                } else {
                    let (start, len, byte) = (random.usize(..=value.len()), random.usize(..150), random.u8(..));
                    let range = start..random.usize(start..=value.len());
                    record.resize(range.clone(), len, 3).fill(byte);
                    value.splice(range, vec![byte; len]);
                }
                assert_eq!((record.key(), record.value(), record.word()), (&key[..], &value[..], word));
                assert_eq!((record.kind(), record.count()), (Kind::List, 3));
                before.inspect(|(clone, value, word)| assert_eq!((clone.value(), clone.word()), (&value[..], *word)));
            }
        }
    }
}
