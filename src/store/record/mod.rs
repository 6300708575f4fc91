//! A key, its value and its deadline in one allocation, shared by reference count and copied on write.
//!
//! ```text
//! header (10 bytes) | word | lengths | key | value bytes         a string or a packed collection
//! header (10 bytes) | word | lengths | key | padding | Outside   a long string or a large collection
//! ```
//!
//! The word is the deadline: 6 bytes, 8 if it needs them, and none if it is 0. The lengths are there only if they do
//! not fit in the header. The pieces of long strings and large collections are records too, with no key.
#![allow(unsafe_code)]

mod shape;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::{AtomicU8, AtomicU16, Ordering, fence};

use triomphe::Arc;

use self::shape::Shape;
use super::{Kind, Large, reclaim};
use crate::memory::slab::{self, Class};
use crate::memory::{prefetch, prefetch_range};

/// The longest key, and the longest string value.
pub const MAX_LEN: usize = u32::MAX as usize;

const HEADER_LEN: usize = size_of::<Header>();
const SHORT_WORD_LEN: usize = 6;
const FULL_WORD_LEN: usize = 8;
/// In the place of the key's length, it says that [`Lengths`] follow the word.
const LONG: u8 = u8::MAX;
/// The parts of the tag.
const LARGE: u8 = 0x01;
const WORD_LEN: u8 = 0x0e;
const KIND_SHIFT: u8 = 4;

#[repr(C)]
struct Header {
    /// Readers may race to set the two parts of the usage, which is only a hint.
    usage_low: AtomicU16,
    usage_high: AtomicU8,
    /// Where it would wrap, a clone is a copy.
    owners: AtomicU8,
    tag: u8,
    count: u8,
    /// [`Class::NONE`] if the record is too long for the slab.
    class: Class,
    key_len: u8,
    value_len: u16,
}

/// Of the key and the value.
type Lengths = [u32; 2];

#[derive(Clone)]
struct Outside {
    large: Arc<Large>,
    /// Its memory, as of the last [`Record::reweigh`].
    weight: usize,
}

pub struct Record(NonNull<Header>);

// SAFETY: a shared record is immutable apart from its atomics, and `Large` is `Send` and `Sync`.
unsafe impl Send for Record where Large: Send + Sync {}
// SAFETY: as above.
unsafe impl Sync for Record where Large: Send + Sync {}

impl Record {
    /// Bytes of a long string or a large collection.
    #[inline]
    pub(super) fn piece(bytes: &[u8]) -> Self {
        Self::packed(Kind::String, &[], bytes, 0)
    }

    /// A short string, or a packed collection of `count` items.
    #[inline]
    pub fn packed(kind: Kind, key: &[u8], value: &[u8], count: u8) -> Self {
        Self::packed_with_word(kind, key, value, count, 0)
    }

    #[inline]
    pub(super) fn packed_with_word(kind: Kind, key: &[u8], value: &[u8], count: u8, word: u64) -> Self {
        // SAFETY: the new record has room for the value, and nothing else refers to it.
        unsafe {
            let (record, start) = Self::allocate((kind as u8) << KIND_SHIFT, count, word, key, value.len());
            ptr::copy_nonoverlapping(value.as_ptr(), start, value.len());
            record
        }
    }

    /// `len` bytes of a string. `fill` gets each block's offset, and the block just zeroed and so still in the cache.
    #[inline(always)]
    pub fn string_by_blocks(key: &[u8], len: usize, block_len: usize, mut fill: impl FnMut(usize, &mut [u8])) -> Self {
        // SAFETY: the new record has room for the value, and the blocks initialise all of it before it is read.
        unsafe {
            let (record, value) = Self::allocate((Kind::String as u8) << KIND_SHIFT, 0, 0, key, len);
            for offset in (0..len).step_by(block_len) {
                let (start, len) = (value.add(offset), block_len.min(len - offset));
                start.write_bytes(0, len);
                fill(offset, slice::from_raw_parts_mut(start, len));
            }
            record
        }
    }

    pub fn large(key: &[u8], value: impl Into<Large>) -> Self {
        let large = Arc::new(value.into());
        Self::sharing(key, Outside { weight: weigh(&large), large }, 0)
    }

    fn sharing(key: &[u8], outside: Outside, word: u64) -> Self {
        // SAFETY: the new record has aligned room at that offset.
        unsafe {
            let (record, _) = Self::allocate((outside.large.kind() as u8) << KIND_SHIFT | LARGE, 0, word, key, 0);
            record.at(record.shape().outside_start()).cast::<Outside>().write(outside);
            record
        }
    }

    /// Also returns where the value starts.
    ///
    /// # Safety
    ///
    /// The caller initialises the value, or the [`Outside`] if the tag is [`LARGE`].
    #[inline(always)]
    unsafe fn allocate(tag: u8, count: u8, word: u64, key: &[u8], value_len: usize) -> (Self, *mut u8) {
        assert!(key.len() <= MAX_LEN && value_len <= MAX_LEN, "callers keep lengths within MAX_LEN");
        let shape = Shape::fitting(word, key.len(), value_len);
        let (block, class) = slab::allocate(shape.len(tag & LARGE != 0));
        let mut record = Self(block.cast());
        // SAFETY: the block is aligned, and has room for every part of the shape.
        unsafe {
            record.0.write(Header {
                usage_low: 0.into(),
                usage_high: 0.into(),
                owners: 1.into(),
                tag: tag | shape.word_len as u8,
                count,
                class,
                key_len: if shape.is_long { LONG } else { key.len() as u8 },
                value_len: 0,
            });
            record.write_word(word, shape);
            record.write_lengths(shape);
            ptr::copy_nonoverlapping(key.as_ptr(), record.at(shape.key_start()), key.len());
            let value = record.at(shape.value_start());
            (record, value)
        }
    }

    /// # Safety
    ///
    /// This is the sole owner, and has this shape.
    #[inline(always)]
    unsafe fn write_word(&mut self, word: u64, shape: Shape) {
        let (bytes, start) = (word.to_le_bytes(), self.at(HEADER_LEN));
        // SAFETY: the word follows the header.
        unsafe {
            match shape.word_len {
                0 => {}
                SHORT_WORD_LEN => ptr::copy_nonoverlapping(bytes.as_ptr(), start, SHORT_WORD_LEN),
                _ => ptr::copy_nonoverlapping(bytes.as_ptr(), start, FULL_WORD_LEN),
            }
        }
    }

    /// # Safety
    ///
    /// This is the sole owner, and has this shape once the value's length is set.
    #[inline(always)]
    unsafe fn write_lengths(&mut self, shape: Shape) {
        // SAFETY: a long record's lengths follow its word.
        unsafe {
            if shape.is_long {
                let lengths = [shape.key_len as u32, shape.value_len as u32];
                self.at(HEADER_LEN + shape.word_len).cast::<Lengths>().write_unaligned(lengths);
            } else {
                (*self.0.as_ptr()).value_len = shape.value_len as u16;
            }
        }
    }

    /// The same value and deadline under another name. What lies outside is shared until either side writes.
    pub fn renamed(&self, key: &[u8]) -> Self {
        self.copy(key, self.word())
    }

    fn copy(&self, key: &[u8], word: u64) -> Self {
        let copy = match self.outside() {
            Some(outside) => Self::sharing(key, outside.clone(), word),
            None => Self::packed_with_word(self.kind(), key, self.value(), self.header().count, word),
        };
        copy.set_usage(self.usage());
        copy
    }

    #[inline(always)]
    fn at(&self, offset: usize) -> *mut u8 {
        self.0.cast::<u8>().as_ptr().wrapping_add(offset)
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: the header lives as long as any owner, and is changed only through a sole owner's `&mut`.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    fn shape(&self) -> Shape {
        let (header, word_len) = (self.header(), usize::from(self.header().tag & WORD_LEN));
        if header.key_len != LONG {
            return Shape {
                word_len,
                is_long: false,
                key_len: header.key_len.into(),
                value_len: header.value_len.into(),
            };
        }
        std::hint::cold_path();
        // SAFETY: a long record's lengths follow its word.
        let [key_len, value_len] = unsafe { self.at(HEADER_LEN + word_len).cast::<Lengths>().read_unaligned() };
        Shape { word_len, is_long: true, key_len: key_len as usize, value_len: value_len as usize }
    }

    #[inline(always)]
    pub(super) fn is_shared(&self) -> bool {
        self.header().owners.load(Ordering::Acquire) != 1
    }

    #[inline(always)]
    fn is_large(&self) -> bool {
        self.header().tag & LARGE != 0
    }

    #[inline(always)]
    fn outside(&self) -> Option<&Outside> {
        // SAFETY: it is initialised for as long as a large record lives.
        self.is_large().then(|| unsafe { &*self.at(self.shape().outside_start()).cast() })
    }

    #[inline(always)]
    fn outside_mut(&mut self) -> Option<&mut Outside> {
        if self.is_shared() {
            self.replace_with_copy(self.word());
        }
        // SAFETY: as above, and this is now the sole owner.
        self.is_large().then(|| unsafe { &mut *self.at(self.shape().outside_start()).cast() })
    }

    #[inline(never)]
    fn replace_with_copy(&mut self, word: u64) {
        *self = self.copy(self.key(), word);
    }

    /// The size of this allocation, without what lies outside.
    #[inline(always)]
    pub fn allocated(&self) -> usize {
        match self.header().class {
            Class::NONE => self.allocated_beyond_slab(),
            class => class.size(),
        }
    }

    #[cold]
    fn allocated_beyond_slab(&self) -> usize {
        slab::block_size(self.shape().len(self.is_large()))
    }

    /// About how many bytes the key and its value take.
    #[inline(always)]
    pub fn memory(&self) -> usize {
        self.allocated() + self.outside().map_or(0, |outside| outside.weight)
    }

    /// Brings [`Record::memory`] up to date after [`Record::as_large_mut`].
    #[inline]
    pub(super) fn reweigh(&mut self) {
        if let Some(outside) = self.outside_mut() {
            outside.weight = weigh(&outside.large);
        }
    }

    #[inline(always)]
    pub fn key(&self) -> &[u8] {
        let shape = self.shape();
        // SAFETY: so many initialised bytes are at that offset.
        unsafe { slice::from_raw_parts(self.at(shape.key_start()), shape.key_len) }
    }

    /// The bytes of a short string or packed collection; empty for a large one.
    #[inline(always)]
    pub fn value(&self) -> &[u8] {
        let shape = self.shape();
        // SAFETY: so many initialised bytes are at that offset.
        unsafe { slice::from_raw_parts(self.at(shape.value_start()), shape.value_len) }
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        Kind::from_tag(self.header().tag >> KIND_SHIFT)
    }

    /// How many items a packed collection holds.
    #[inline]
    pub fn count(&self) -> usize {
        self.header().count.into()
    }

    /// The deadline, or 0.
    #[inline(always)]
    pub(super) fn word(&self) -> u64 {
        let (mut bytes, start) = ([0; FULL_WORD_LEN], self.at(HEADER_LEN));
        // SAFETY: the tag says how much of the word follows the header.
        unsafe {
            match usize::from(self.header().tag & WORD_LEN) {
                0 => {}
                SHORT_WORD_LEN => ptr::copy_nonoverlapping(start, bytes.as_mut_ptr(), SHORT_WORD_LEN),
                _ => ptr::copy_nonoverlapping(start, bytes.as_mut_ptr(), FULL_WORD_LEN),
            }
        }
        u64::from_le_bytes(bytes)
    }

    #[inline]
    pub(super) fn set_word(&mut self, word: u64) {
        let shape = self.shape();
        if self.is_shared() || Shape::fitting(word, 0, 0).word_len > shape.word_len {
            return self.replace_with_copy(word);
        }
        // SAFETY: this is the sole owner.
        unsafe { self.write_word(word, shape) }
    }

    #[inline]
    pub(super) fn with_word(mut self, word: u64) -> Self {
        self.set_word(word);
        self
    }

    /// It has 24 bits.
    #[inline]
    pub(super) fn usage(&self) -> u32 {
        let Header { usage_low, usage_high, .. } = self.header();
        u32::from(usage_high.load(Ordering::Relaxed)) << 16 | u32::from(usage_low.load(Ordering::Relaxed))
    }

    #[inline]
    pub(super) fn set_usage(&self, usage: u32) {
        self.header().usage_low.store(usage as u16, Ordering::Relaxed);
        self.header().usage_high.store((usage >> 16) as u8, Ordering::Relaxed);
    }

    #[inline]
    pub fn as_large(&self) -> Option<&Large> {
        self.outside().map(|outside| &*outside.large)
    }

    #[inline]
    pub(super) fn as_large_mut(&mut self) -> Option<&mut Large> {
        self.outside_mut().map(|outside| Arc::make_mut(&mut outside.large))
    }

    /// What lies outside, unless this record is shared.
    #[inline]
    pub(super) fn own_large(&mut self) -> Option<&mut Arc<Large>> {
        if self.is_shared() { None } else { Some(&mut self.outside_mut()?.large) }
    }

    /// Whether this record keeps a page from being freed: see [`slab::Evacuation`].
    #[inline]
    pub(super) fn should_move(&self) -> bool {
        // SAFETY: the record was allocated with its class.
        unsafe { slab::should_move(self.0.cast(), self.header().class) }
    }

    /// The same record in another block of the same size.
    fn moved(&self) -> Self {
        let Header { tag, count, key_len, value_len, .. } = *self.header();
        let len = self.shape().len(self.is_large());
        let (block, class) = slab::allocate(self.allocated());
        let copy = Self(block.cast());
        let (usage_low, usage_high, owners) = (0.into(), 0.into(), 1.into());
        // SAFETY: the blocks are of one size, and the copy gets its own reference to what lies outside.
        unsafe {
            copy.0.write(Header { usage_low, usage_high, owners, tag, count, class, key_len, value_len });
            ptr::copy_nonoverlapping(self.at(HEADER_LEN), copy.at(HEADER_LEN), len - HEADER_LEN);
            std::mem::forget(self.outside().cloned());
        }
        copy.set_usage(self.usage());
        copy
    }

    /// Moves the record if it should move, unless another owner would keep the old one alive.
    #[inline]
    pub(super) fn relocate(&mut self) -> bool {
        let moves = self.should_move() && !self.is_shared();
        if moves {
            *self = self.moved();
        }
        moves
    }

    /// Makes `range` of the value `len` bytes long and returns it to be filled. Bytes past the old end start as zero.
    #[inline(always)]
    pub fn resize(&mut self, range: Range<usize>, len: usize, count: u8) -> &mut [u8] {
        let mut shape = self.shape();
        assert!(range.start <= range.end && range.end <= shape.value_len && len <= MAX_LEN && !self.is_large());
        if len != range.len() || self.is_shared() {
            self.move_tail(range.clone(), range.start + len);
            shape = self.shape();
        }
        // SAFETY: this is the sole owner, and the value now reaches at least to the end of this range.
        unsafe {
            (*self.0.as_ptr()).count = count;
            slice::from_raw_parts_mut(self.at(shape.value_start() + range.start), len)
        }
    }

    /// Part of the value, to be changed in place.
    #[inline(always)]
    pub(super) fn value_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        self.resize(range.clone(), range.len(), self.header().count)
    }

    /// Moves the value's bytes after `range`, which the caller has checked, to `to`, and makes this the sole owner.
    fn move_tail(&mut self, range: Range<usize>, to: usize) {
        let (old, from) = (self.shape(), range.end);
        let tail = old.value_len - from;
        let new = Shape { value_len: to + tail, ..old };
        // SAFETY: both blocks have room for their values, and every byte below the new length is initialised.
        unsafe {
            let mut value = self.at(old.value_start());
            if !self.is_shared() && self.keeps_its_block(new) {
                ptr::copy(value.add(from), value.add(to), tail);
                self.write_lengths(new);
            } else {
                let (copy, copied) =
                    Self::allocate(self.header().tag & !WORD_LEN, 0, self.word(), self.key(), new.value_len);
                ptr::copy_nonoverlapping(value, copied, to.min(old.value_len));
                ptr::copy_nonoverlapping(value.add(from), copied.add(to), tail);
                copy.set_usage(self.usage());
                (*self, value) = (copy, copied);
            }
            if to > old.value_len {
                value.add(old.value_len).write_bytes(0, to - old.value_len);
            }
        }
    }

    /// A record that shrinks a little stays where it is, so that a push and a pop do not move it each time.
    #[inline(always)]
    fn keeps_its_block(&self, new: Shape) -> bool {
        let (len, size) = (new.len(false), self.allocated());
        let fits = match self.header().class {
            Class::NONE => slab::block_size(len) == size,
            _ => len <= size && size - len <= 32 + size / 8,
        };
        fits && (new.is_long || new.value_len <= u16::MAX.into()) && new.value_len <= MAX_LEN
    }

    /// Starts loading the record into the cache.
    #[inline]
    pub fn prefetch(&self) {
        self.prefetch_at([0, 63]);
    }

    #[inline]
    pub(super) fn prefetch_header(&self) {
        self.prefetch_at([0, HEADER_LEN + SHORT_WORD_LEN - 1]);
    }

    /// As [`Record::prefetch`], reaching far enough for a typical packed collection.
    #[inline]
    pub(super) fn prefetch_with_value(&self) {
        self.prefetch_at([0, 64, 127]);
    }

    /// Starts loading part of the value of a record that has no key, without waiting for its header.
    #[inline(always)]
    pub(super) fn prefetch_value(&self, range: Range<usize>) {
        prefetch_range(self.0.addr().get() + range.start..self.0.addr().get() + HEADER_LEN + range.end);
    }

    /// Goes on where [`Record::prefetch_with_value`] ends, unless the record is over `limit` bytes long.
    #[inline]
    pub fn prefetch_rest(&self, limit: usize) {
        let (start, len) = (self.0.addr().get(), self.shape().len(false));
        if (129..=limit).contains(&len) {
            prefetch_range(start + 128..start + len);
        }
    }

    #[inline]
    fn prefetch_at<const N: usize>(&self, offsets: [usize; N]) {
        offsets.into_iter().for_each(|offset| prefetch(self.0.addr().get() + offset));
    }
}

fn weigh(large: &Large) -> usize {
    size_of::<Large>() + large.memory()
}

impl Clone for Record {
    #[inline]
    fn clone(&self) -> Self {
        match self.header().owners.try_update(Ordering::Relaxed, Ordering::Relaxed, |owners| owners.checked_add(1)) {
            Ok(_) => Self(self.0),
            Err(_) => self.moved(),
        }
    }
}

impl Drop for Record {
    #[inline]
    fn drop(&mut self) {
        // A sole owner cannot race with a clone, so it skips the locked instruction.
        if self.is_shared() {
            if self.header().owners.fetch_sub(1, Ordering::Release) != 1 {
                return;
            }
            fence(Ordering::Acquire);
        }
        // SAFETY: this was the last owner. What lies outside is read once, and the block goes back whence it came.
        unsafe {
            if let Some(outside) = self.outside() {
                let large = ptr::read(&outside.large);
                reclaim::release(if large.is_unique() { large.allocations() } else { 0 }, large);
            }
            slab::free(self.0.cast(), self.header().class, || self.shape().len(self.is_large()));
        }
    }
}
