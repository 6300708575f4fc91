//! A small sorted set as bytes in its key's record: entries in order, with nothing before or between them.
//!
//! ```text
//! head: score form (3 bits), member length (5 bits) | length, if 31 or more | score (0 to 8 bytes) | member
//! ```

use std::ops::Range;

use super::precedes;

pub const MAX_MEMBERS: usize = 128;
pub const MAX_MEMBER_LEN: usize = 128;

const LONG: usize = 31;
/// The bytes of each score form. The first six are signed integers.
const WIDTHS: [u8; 8] = [0, 1, 2, 3, 4, 6, 4, 8];
const HUNDREDTHS: u8 = 6;
const DOUBLE: u8 = 7;

/// The start of an entry, ready to be written.
pub struct Head {
    bytes: [u8; 10],
    len: usize,
}

impl Head {
    #[inline]
    pub fn new(member: &[u8], score: f64) -> Self {
        let (whole, hundredths) = (score as i64, (score * 100.0 + 0.5f64.copysign(score)) as i32);
        let bits = 65 - (whole ^ (whole >> 63)).leading_zeros();
        let (form, raw) = if whole as f64 == score && bits <= 48 {
            (if whole == 0 { 0 } else { bits.div_ceil(8).min(5) as u8 }, whole)
        } else if f64::from(hundredths) / 100.0 == score {
            (HUNDREDTHS, hundredths.into())
        } else {
            (DOUBLE, score.to_bits() as i64)
        };
        let start = 1 + usize::from(member.len() >= LONG);
        let mut bytes = [0; 10];
        bytes[0] = form << 5 | member.len().min(LONG) as u8;
        bytes[1] = member.len() as u8;
        bytes[start..start + 8].copy_from_slice(&raw.to_le_bytes());
        Self { bytes, len: start + usize::from(WIDTHS[usize::from(form)]) }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// Where an entry lies. Its score and member are decoded only on demand.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    set: &'a [u8],
    pub start: usize,
    member_start: usize,
    pub end: usize,
}

impl<'a> Entry<'a> {
    #[inline]
    pub fn at(set: &'a [u8], start: usize) -> Option<Self> {
        let head = usize::from(*set.get(start)?);
        let (mut member_start, mut len) = (start + 1 + usize::from(WIDTHS[head >> 5]), head & LONG);
        if len == LONG {
            len = set[start + 1].into();
            member_start += 1;
        }
        Some(Self { set, start, member_start, end: member_start + len })
    }

    #[inline]
    pub fn span(self) -> Range<usize> {
        self.start..self.end
    }

    #[inline]
    pub fn member(self) -> &'a [u8] {
        &self.set[self.member_start..self.end]
    }

    #[inline]
    pub fn score(self) -> f64 {
        let form = self.set[self.start] >> 5;
        if form == 0 {
            return 0.0;
        }
        // The eight bytes that end with the score, shifted down to it.
        let before = &self.set[..self.member_start];
        let word = match before.last_chunk() {
            Some(word) => i64::from_le_bytes(*word),
            None => before.iter().fold(0, |word, byte| word >> 8 | u64::from(*byte) << 56) as i64,
        };
        let raw = word >> (64 - 8 * WIDTHS[usize::from(form)]);
        match form {
            HUNDREDTHS => raw as f64 / 100.0,
            DOUBLE => f64::from_bits(raw as u64),
            _ => raw as f64,
        }
    }

    #[inline]
    pub fn precedes(self, score: f64, member: &[u8]) -> bool {
        precedes(self.score(), || self.member(), score, member)
    }

    /// Members tend to share a prefix, so their ends are compared first.
    #[inline]
    pub fn has_member(self, member: &[u8]) -> bool {
        self.end - self.member_start == member.len()
            && match member.last_chunk::<4>() {
                Some(end) => self.member().last_chunk() == Some(end) && self.member() == member,
                None => self.member().iter().zip(member).all(|(own, other)| own == other),
            }
    }
}

#[derive(Clone)]
pub struct Entries<'a> {
    set: &'a [u8],
    /// Where the next entry starts.
    pub offset: usize,
}

#[inline]
pub fn entries(set: &[u8]) -> Entries<'_> {
    Entries { set, offset: 0 }
}

impl<'a> Entries<'a> {
    /// Moves past up to `count` entries.
    #[inline]
    pub fn pass(mut self, count: usize) -> Self {
        self.by_ref().take(count).for_each(drop);
        self
    }

    /// Moves past the entries that pass a test, and counts them.
    #[inline]
    pub fn pass_while(&mut self, test: impl Fn(Entry<'a>) -> bool) -> usize {
        let mut count = 0;
        while let Some(entry) = Entry::at(self.set, self.offset).filter(|entry| test(*entry)) {
            self.offset = entry.end;
            count += 1;
        }
        count
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    #[inline]
    fn next(&mut self) -> Option<Entry<'a>> {
        Entry::at(self.set, self.offset).inspect(|entry| self.offset = entry.end)
    }
}

/// Finds a member's entry, or else returns the last entry.
#[inline]
pub fn find<'a>(set: &'a [u8], member: &[u8]) -> Result<Entry<'a>, Option<Entry<'a>>> {
    let mut last = 0;
    for entry in entries(set) {
        if entry.has_member(member) {
            return Ok(entry);
        }
        last = entry.start;
    }
    Err(Entry::at(set, last))
}

/// Where an entry belongs, given that it follows all those before `offset`.
#[inline]
pub fn place(set: &[u8], offset: usize, score: f64, member: &[u8]) -> usize {
    let mut entries = Entries { set, offset };
    entries.pass_while(|entry| entry.precedes(score, member));
    entries.offset
}
