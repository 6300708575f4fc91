//! A small sorted set as bytes in its key's record.
//!
//! ```text
//! set:   prefix length | prefix | entries in order
//! entry: score form (3 bits), length code (5 bits) | length, if the code cannot hold it | score (0 to 8 bytes) | rest
//! ```
//!
//! Members tend to be a label and a number, such as `user:42`, so the label of the first one is kept once, as the
//! prefix. The length code says whether an entry's member starts with it. The prefix never changes.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::precedes;
use crate::store::Member;
use crate::store::packed::Buffer;
use crate::text::copy_bytes;

pub const MAX_MEMBERS: usize = 128;
pub const MAX_MEMBER_LEN: usize = 128;

/// Length codes below this are the lengths of what follows the prefix. Those from it on are for whole members.
const WHOLE: usize = 11;
const LONG: usize = 31;
/// With the most that may follow it, this fills a [`Member::Joined`].
const MAX_PREFIX_LEN: usize = 21;
const JOINED_LEN: usize = MAX_PREFIX_LEN + WHOLE - 1;
/// The bytes of each score form. The first six are signed integers.
const WIDTHS: [u8; 8] = [0, 1, 2, 3, 4, 6, 4, 8];
const HUNDREDTHS: u8 = 6;
const DOUBLE: u8 = 7;

/// The start of a set whose first member is this.
#[inline]
pub fn begin(out: &mut Buffer, member: &[u8]) {
    let label = member.iter().position(u8::is_ascii_digit).filter(|len| *len <= MAX_PREFIX_LEN).unwrap_or(0);
    out.push(label as u8);
    out.extend_from_slice(&member[..label]);
}

#[inline]
fn prefix(set: &[u8]) -> &[u8] {
    set.first().map_or(&[], |len| &set[1..][..usize::from(*len)])
}

/// Starts with the set's prefix.
#[inline(always)]
fn joining_room(set: &[u8]) -> [u8; JOINED_LEN] {
    let mut room = [0; _];
    copy_roughly(&mut room[..MAX_PREFIX_LEN], set.get(1..).unwrap_or_default());
    room
}

/// A copy of a fixed size needs no call. What it takes past the end is overwritten or ignored.
#[inline(always)]
fn copy_roughly(to: &mut [u8], from: &[u8]) {
    #[cold]
    fn copy_end(to: &mut [u8], from: &[u8]) {
        copy_bytes(&mut to[..from.len()], from);
    }
    match from.get(..to.len()) {
        Some(from) => to.copy_from_slice(from),
        None => copy_end(to, from),
    }
}

/// Shows `visit` the member and score of each entry.
///
/// Members are put together a group at a time, since reading bytes that have just been written stalls the processor.
#[inline(always)]
pub fn visit<'a>(set: &'a [u8], mut entries: impl Iterator<Item = Entry<'a>>, mut visit: impl FnMut(&[u8], f64)) {
    const GROUP: usize = 8;
    let mut rooms = [joining_room(set); GROUP];
    loop {
        let mut group = ArrayVec::<_, GROUP>::new();
        for (room, entry) in rooms.iter_mut().zip(&mut entries) {
            let member = entry.join_into(room).map_or(entry.stored().rest, |len| &room[..len]);
            group.push((member, entry.score()));
        }
        group.iter().for_each(|(member, score)| visit(member, *score));
        if !group.is_full() {
            return;
        }
    }
}

/// A member as one set stores it.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub rest: &'a [u8],
    is_prefixed: bool,
}

impl<'a> Stored<'a> {
    #[inline]
    pub fn new(set: &[u8], member: &'a [u8]) -> Self {
        let rest = member.strip_prefix(prefix(set)).filter(|rest| rest.len() < WHOLE.min(member.len()));
        Self { rest: rest.unwrap_or(member), is_prefixed: rest.is_some() }
    }
}

#[inline]
pub fn push(out: &mut Buffer, member: &[u8], score: f64) {
    let member = Stored::new(out, member);
    out.extend_from_slice(Head::new(member, score).bytes());
    out.extend_from_slice(member.rest);
}

/// The start of an entry, ready to be written.
pub struct Head {
    bytes: [u8; 10],
    len: usize,
}

impl Head {
    #[inline]
    pub fn new(member: Stored, score: f64) -> Self {
        let (whole, hundredths) = (score as i64, (score * 100.0 + 0.5f64.copysign(score)) as i32);
        let bits = 65 - (whole ^ (whole >> 63)).leading_zeros();
        let (form, raw) = if whole as f64 == score && bits <= 48 {
            (if whole == 0 { 0 } else { bits.div_ceil(8).min(5) as u8 }, whole)
        } else if f64::from(hundredths) / 100.0 == score {
            (HUNDREDTHS, hundredths.into())
        } else {
            (DOUBLE, score.to_bits() as i64)
        };
        let code = (member.rest.len() + if member.is_prefixed { 0 } else { WHOLE }).min(LONG);
        let start = 1 + usize::from(code == LONG);
        let mut bytes = [0; 10];
        bytes[0] = form << 5 | code as u8;
        bytes[1] = member.rest.len() as u8;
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
    #[inline(always)]
    pub fn at(set: &'a [u8], start: usize) -> Option<Self> {
        let head = usize::from(*set.get(start)?);
        let after_score = start + 1 + usize::from(WIDTHS[head >> 5]);
        let (member_start, len) = match head & LONG {
            LONG => (after_score + 1, set[start + 1].into()),
            code @ WHOLE.. => (after_score, code - WHOLE),
            code => (after_score, code),
        };
        Some(Self { set, start, member_start, end: member_start + len })
    }

    #[inline]
    pub fn span(self) -> Range<usize> {
        self.start..self.end
    }

    #[inline(always)]
    fn stored(self) -> Stored<'a> {
        Stored {
            rest: &self.set[self.member_start..self.end],
            is_prefixed: usize::from(self.set[self.start]) & LONG < WHOLE,
        }
    }

    #[inline]
    pub fn member(self) -> Member<'a> {
        let mut bytes = joining_room(self.set);
        match self.join_into(&mut bytes) {
            Some(len) => Member::Joined { bytes, len: len as u8 },
            None => Member::Bytes(self.stored().rest),
        }
    }

    /// If the member has the prefix, puts its rest behind that in a [`joining_room`], and gives its whole length.
    #[inline(always)]
    fn join_into(self, room: &mut [u8; JOINED_LEN]) -> Option<usize> {
        let prefix_len = usize::from(self.set[0]);
        self.stored().is_prefixed.then(|| {
            copy_roughly(&mut room[prefix_len..][..WHOLE - 1], &self.set[self.member_start..]);
            prefix_len + self.end - self.member_start
        })
    }

    #[inline(always)]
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
    pub fn has_member(self, member: Stored) -> bool {
        let own = self.stored();
        (own.rest.len(), own.is_prefixed) == (member.rest.len(), member.is_prefixed)
            && match member.rest.last_chunk::<4>() {
                Some(end) => own.rest.last_chunk() == Some(end) && own.rest == member.rest,
                None => own.rest.iter().zip(member.rest).all(|(own, other)| own == other),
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
    Entries { set, offset: set.first().map_or(0, |prefix_len| 1 + usize::from(*prefix_len)) }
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
    let (member, mut last) = (Stored::new(set, member), set.len());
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
    let mut entries = entries(set);
    entries.offset = entries.offset.max(offset);
    entries.pass_while(|entry| entry.precedes(score, member));
    entries.offset
}
