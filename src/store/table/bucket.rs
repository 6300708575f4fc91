//! Seven records in one cache line, with a byte for each that tells most other keys from it.

use crate::store::Record;

pub const SLOTS: usize = 7;

const LOW_BITS: u64 = 0x007f_7f7f_7f7f_7f7f;
const TOP_BITS: u64 = 0x0080_8080_8080_8080;
const ONES: u64 = TOP_BITS >> 7;
const PASSED_SHIFT: usize = 8 * SLOTS;

/// Seven bits of a key's hash, never 0, and above them whether a deadline has been noted for its record.
#[derive(Clone, Copy)]
pub struct Tag(u8);

impl Tag {
    const TIMED: u8 = 0x80;

    #[inline(always)]
    pub fn of(hash: u64) -> Self {
        Self(((hash >> 57) as u8).max(1))
    }
}

/// Some of a bucket's slots: the top bit of a byte for each.
#[derive(Clone, Copy)]
pub struct Slots(u64);

impl Iterator for Slots {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let slot = (self.0 != 0).then(|| self.0.trailing_zeros() as usize / 8)?;
        self.0 &= self.0 - 1;
        Some(slot)
    }
}

#[derive(Clone, Default)]
#[repr(C, align(64))]
pub struct Bucket {
    /// A tag for each slot, 0 if it is empty. The last byte counts the records that found this bucket full and went on
    /// to the next; once at its highest, it stays there.
    tags: u64,
    pub records: [Option<Record>; SLOTS],
}

impl Bucket {
    /// The slots whose tag, the timed bit aside, is this.
    #[inline(always)]
    fn tagged(&self, tag: u8) -> u64 {
        !(((self.tags & LOW_BITS) ^ (ONES * u64::from(tag))) + LOW_BITS) & TOP_BITS
    }

    #[inline(always)]
    pub fn matching(&self, tag: Tag) -> Slots {
        Slots(self.tagged(tag.0))
    }

    #[inline(always)]
    pub fn vacant(&self) -> Slots {
        Slots(self.tagged(0))
    }

    #[inline(always)]
    pub fn occupied(&self) -> Slots {
        Slots(self.tagged(0) ^ TOP_BITS)
    }

    #[inline(always)]
    pub fn timed(&self) -> Slots {
        Slots(self.tags & TOP_BITS)
    }

    #[inline(always)]
    pub fn is_timed(&self, slot: usize) -> bool {
        (self.tags >> (8 * slot)) as u8 & Tag::TIMED != 0
    }

    #[inline(always)]
    pub fn set_timed(&mut self, slot: usize, is_timed: bool) {
        let bit = u64::from(Tag::TIMED) << (8 * slot);
        self.tags = if is_timed { self.tags | bit } else { self.tags & !bit };
    }

    /// The slot is vacant.
    #[inline(always)]
    pub fn put(&mut self, slot: usize, tag: Tag, record: Record) {
        self.tags |= u64::from(tag.0) << (8 * slot);
        std::mem::forget(self.records[slot].replace(record));
    }

    #[inline(always)]
    pub fn take(&mut self, slot: usize) -> Option<(Tag, Record)> {
        let tag = Tag((self.tags >> (8 * slot)) as u8);
        self.tags &= !(0xff << (8 * slot));
        Some((tag, self.records[slot].take()?))
    }

    /// Whether a search has to go on to the next bucket.
    #[inline(always)]
    pub fn was_passed(&self) -> bool {
        self.tags >> PASSED_SHIFT != 0
    }

    #[inline(always)]
    pub fn count_passed(&mut self, change: i64) {
        if (self.tags >> PASSED_SHIFT) as u8 != u8::MAX {
            self.tags = self.tags.wrapping_add_signed(change << PASSED_SHIFT);
        }
    }
}
