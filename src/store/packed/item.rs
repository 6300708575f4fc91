//! The forms of one item. A text has one form under a given label, so items are compared without being spelled out.
//!
//! | Head | Item | Payload |
//! |---|---|---|
//! | 0 to 63 | Text of that length | The text |
//! | 64 to 123 | An integer from 0 to 59 | None |
//! | 124 to 126 | Longer text | Its length in 1, 2 or 4 bytes, the text, and the length again |
//! | 127 | Text in a record of its own | A byte of its hash |
//! | 128 + code | An integer, a UUID, hexadecimal or decimal digits | Its bytes, or two letters to a byte |
//! | 192 + code | The column's label, then one of those or a short text | The same |
//!
//! Items tend to be a label and an id, such as `user:42`, so the label of a column's first item is kept once.

use std::fmt;

use arrayvec::ArrayVec;
use smallvec::{Array, SmallVec};

use super::Member;
use super::nibbles::Alphabet;
use crate::store::Record;
use crate::text::{NumberText, copy_bytes, first_word, parse_integer, same_bytes, short_digits};

const TINY: u8 = 64;
const LONG: u8 = 124;
pub(super) const APART: u8 = 127;
const CODED: u8 = 128;
const LABELLED: u8 = 192;

/// The codes below this are those of integers of 1 to 8 bytes.
const UUID: u8 = 8;
/// From 8 to 40 letters, in fours.
const HEX: u8 = 9;
/// From 4 to 24 letters.
const DIGITS: u8 = 18;
/// Up to 24 bytes, after a label.
const REST: u8 = 39;

const MAX_LABEL_LEN: usize = 21;
const MAX_SPELLED_LEN: usize = 46;
const UUID_LEN: usize = 36;
const UUID_DASHES: [usize; 4] = [8, 13, 18, 23];

/// Items are spelled out so many at a time.
pub(super) const BATCH: usize = 16;

pub type Label = ArrayVec<u8, MAX_LABEL_LEN>;
/// Holds a spelled item, and the rest of the last word that was written.
pub type Room = [u8; MAX_SPELLED_LEN + 8];

/// Stands for the size of a payload that gives its own.
const VARIES: u8 = u8::MAX;
static SIZES: [u8; 256] = {
    let (mut sizes, mut head) = ([0; _], 0);
    while head < sizes.len() {
        sizes[head] = match (head as u8, head as u8 % 64) {
            (..TINY, len) => len,
            (TINY..LONG, _) => 0,
            (LONG..APART, _) => VARIES,
            (APART, _) => 1,
            (_, code @ ..UUID) => code + 1,
            (_, UUID) => 16,
            (_, code @ HEX..DIGITS) => 4 + 2 * (code - HEX),
            (_, code @ DIGITS..REST) => (4 + code - DIGITS).div_ceil(2),
            (_, code) => code - REST,
        };
        head += 1;
    }
    sizes
};

/// The bytes in which a long text's length is written.
#[inline]
fn edge(head: u8) -> usize {
    1 << (head - LONG)
}

#[inline]
fn long_size(head: u8, length: &[u8]) -> usize {
    first_word(&length[..edge(head)]) as usize + 2 * edge(head)
}

/// The size of the payload that starts at `offset`.
#[inline(always)]
pub(super) fn size_at(head: u8, bytes: &[u8], offset: usize) -> usize {
    match SIZES[usize::from(head)] {
        VARIES => long_size(head, &bytes[offset..]),
        size => size.into(),
    }
}

/// Where the payloads end that start at `offset`.
#[inline(always)]
pub(super) fn end_of<const N: usize>(heads: &[u8; N], bytes: &[u8], offset: usize) -> usize {
    match heads.iter().map(|head| usize::from(SIZES[usize::from(*head)])).sum::<usize>() {
        size if size < VARIES.into() => offset + size,
        _ => heads.iter().fold(offset, |offset, head| offset + size_at(*head, bytes, offset)),
    }
}

/// The size of the payload that ends at `offset`.
#[inline(always)]
pub(super) fn size_before(head: u8, bytes: &[u8], offset: usize) -> usize {
    match SIZES[usize::from(head)] {
        VARIES => long_size(head, &bytes[offset - edge(head)..]),
        size => size.into(),
    }
}

/// The label for a column whose first item is this. It may be empty.
#[inline]
pub fn label_of(text: &[u8]) -> &[u8] {
    let start = &text[..text.len().min(MAX_LABEL_LEN + 1)];
    let wordy = &start[..start.iter().position(u8::is_ascii_digit).unwrap_or(start.len())];
    let is_mark = |byte: &u8| matches!(byte, b':' | b'/') || wordy.len() < start.len() && matches!(byte, b'-' | b'_');
    let is_before_number = || parse_integer(&text[wordy.len()..]).is_some();
    let len = match wordy.iter().rposition(is_mark) {
        _ if wordy.len() < start.len() && is_before_number() => wordy.len(),
        Some(mark) => mark + 1,
        None => 0,
    };
    let helps = (1..=MAX_LABEL_LEN).contains(&len) && Coded::labelled(text, &text[..len]).is_some();
    if helps && text[0] != b'-' { &text[..len] } else { &[] }
}

/// Gives the code of a UUID, or of hexadecimal or decimal digits.
#[inline(never)]
fn pack_nibbles(text: &[u8], packed: &mut [u64; 3]) -> Option<u8> {
    #[inline(always)]
    fn pack(text: &[u8], alphabet: Alphabet, packed: &mut [u64; 3]) -> Option<()> {
        for (word, letters) in packed.iter_mut().zip(text.chunks(16)) {
            let (low, high) = letters.split_at(letters.len().min(8));
            *word = alphabet.pack(low)? | if high.is_empty() { 0 } else { alphabet.pack(high)? << 32 };
        }
        Some(())
    }
    let len = text.len();
    if len == UUID_LEN && UUID_DASHES.iter().all(|dash| text[*dash] == b'-') {
        let fours = [0, 4, 9, 14, 19, 24, 28, 32].map(|at| [text[at], text[at + 1], text[at + 2], text[at + 3]]);
        pack(fours.as_flattened(), Alphabet::Hex, packed).map(|()| UUID)
    } else if (4..=24).contains(&len) && pack(text, Alphabet::Digits, packed).is_some() {
        Some(DIGITS + (len - 4) as u8)
    } else if (8..=40).contains(&len) && len.is_multiple_of(4) {
        pack(text, Alphabet::Hex, packed).map(|()| HEX + (len / 4 - 2) as u8)
    } else {
        None
    }
}

/// An item that is ready to be written or searched for.
#[derive(Clone, Copy)]
pub struct Coded<'a> {
    /// The payload's first `packed_len` bytes, then zeros. As words they can stay in registers.
    packed: [u64; 3],
    text: &'a [u8],
    /// The record that holds the text already, if it is kept apart.
    shared: Option<&'a Record>,
    packed_len: u8,
    pub(super) head: u8,
}

impl<'a> Coded<'a> {
    const EMPTY: Self = Self { packed: [0; _], text: &[], shared: None, packed_len: 0, head: 0 };

    #[inline(always)]
    pub fn new(text: &'a [u8], label: &[u8]) -> Self {
        // No closures here: they are not inlined, and their results then pass through memory.
        if !label.is_empty()
            && let Some(labelled) = Self::labelled(text, label)
        {
            return labelled;
        }
        if let Some(compact) = Self::compact(text, CODED) { compact } else { Self::plain(text) }
    }

    /// Bytes as they are, for a column that is never searched.
    #[inline(always)]
    pub fn plain(text: &'a [u8]) -> Self {
        match text.len() {
            len if len < TINY.into() => Self { head: len as u8, text, ..Self::EMPTY },
            len => {
                let head = LONG + u8::from(len > 0xff) + u8::from(len > 0xffff);
                Self { text, ..Self::word(head, len as u64, edge(head)) }
            }
        }
    }

    #[inline(always)]
    pub fn integer(value: i64) -> Self {
        Self::integer_under(value, CODED)
    }

    /// A word that reads back only through [`Item::word`].
    #[inline(always)]
    pub fn raw(word: u64, len: usize) -> Self {
        Self::word(len as u8, word, len)
    }

    #[inline(always)]
    fn word(head: u8, word: u64, len: usize) -> Self {
        Self { head, packed: [word & u64::MAX >> (64 - 8 * len), 0, 0], packed_len: len as u8, ..Self::EMPTY }
    }

    #[inline(always)]
    fn packed_bytes(&self) -> [[u8; 8]; 3] {
        let [first, second, third] = self.packed;
        [first.to_le_bytes(), second.to_le_bytes(), third.to_le_bytes()]
    }

    #[inline(always)]
    fn integer_under(value: i64, base: u8) -> Self {
        if base == CODED && (0..i64::from(LONG - TINY)).contains(&value) {
            return Self { head: TINY + value as u8, ..Self::EMPTY };
        }
        let len = (72 - (value ^ value >> 63).leading_zeros() as usize) / 8;
        Self::word(base + len as u8 - 1, value as u64, len)
    }

    #[inline(always)]
    fn labelled(text: &'a [u8], label: &[u8]) -> Option<Self> {
        let (start, rest) = text.split_at_checked(label.len()).filter(|_| text.len() <= MAX_SPELLED_LEN)?;
        if !same_bytes(start, label) {
            return None;
        }
        match Self::compact(rest, LABELLED) {
            None if rest.len() < usize::from(64 - REST) => {
                Some(Self { head: LABELLED + REST + rest.len() as u8, text: rest, ..Self::EMPTY })
            }
            compact => compact,
        }
    }

    #[inline(always)]
    fn compact(text: &[u8], base: u8) -> Option<Self> {
        match text.first()? {
            b'0'..=b'9' | b'-' => match parse_integer(text) {
                Some(value) => Some(Self::integer_under(value, base)),
                None => Self::in_nibbles(text, base),
            },
            b'a'..=b'f' if text.len() >= 8 && text.len().is_multiple_of(4) => Self::in_nibbles(text, base),
            _ => None,
        }
    }

    #[inline(always)]
    fn in_nibbles(text: &[u8], base: u8) -> Option<Self> {
        let mut packed = [0; 3];
        let head = base + pack_nibbles(text, &mut packed)?;
        Some(Self { head, packed, packed_len: SIZES[usize::from(head)], ..Self::EMPTY })
    }

    /// Puts a text of more than `limit` bytes in a record of its own. `tag` spares a search most of those records.
    #[inline(always)]
    pub fn apart_over(self, limit: usize, tag: u8) -> Self {
        if self.text.len() > limit { Self { text: self.text, ..Self::word(APART, tag.into(), 1) } } else { self }
    }

    /// Has an item that is kept apart use this record, which holds its text, in place of a new one.
    #[inline(always)]
    pub fn sharing(self, record: Option<&'a Record>) -> Self {
        Self { shared: record, ..self }
    }

    /// The record for an item that is kept apart.
    #[inline]
    pub fn record(&self) -> Option<Record> {
        (self.head == APART).then(|| self.shared.cloned().unwrap_or_else(|| Record::piece(self.text)))
    }

    /// The size of the payload.
    #[inline(always)]
    pub fn size(&self) -> usize {
        match SIZES[usize::from(self.head)] {
            VARIES => self.text.len() + 2 * edge(self.head),
            size => size.into(),
        }
    }

    /// Writes the payload at the start of `out`, and returns what is left of that.
    #[inline(always)]
    pub fn write<'o>(&self, out: &'o mut [u8]) -> &'o mut [u8] {
        let ((room, rest), packed) = (out.split_at_mut(self.size()), self.packed_bytes());
        let packed = &packed.as_flattened()[..self.packed_len.into()];
        if packed.is_empty() {
            copy_bytes(room, self.text);
        } else if packed.len() == room.len() {
            copy_bytes(room, packed);
        } else {
            let (first, room) = room.split_at_mut(packed.len());
            let (text, last) = room.split_at_mut(self.text.len());
            text.copy_from_slice(self.text);
            [first, last].into_iter().for_each(|length| copy_bytes(length, packed));
        }
        rest
    }

    #[inline(always)]
    pub(super) fn append_to<A: Array<Item = u8>>(&self, bytes: &mut SmallVec<A>) {
        let start = bytes.len();
        if self.text.is_empty() {
            // A copy of a fixed size needs no call.
            bytes.extend_from_slice(self.packed_bytes().as_flattened());
            bytes.truncate(start + self.size());
        } else if self.packed_len == 0 {
            bytes.extend_from_slice(self.text);
        } else {
            bytes.resize(start + self.size(), 0);
            self.write(&mut bytes[start..]);
        }
    }

    /// Writes the head and then the payload, as [`Item::take`] reads it.
    #[inline(always)]
    pub fn write_after_head<'o>(&self, out: &'o mut [u8]) -> &'o mut [u8] {
        out[0] = self.head;
        self.write(&mut out[1..])
    }

    /// Up to eight bytes of the payload that tell most others from it: their offset, their value and a mask.
    #[inline(always)]
    pub(super) fn sample(&self) -> (usize, u64, u64) {
        let packed_len = usize::from(self.packed_len);
        if self.text.is_empty() || self.head == APART {
            return (0, self.packed[0], u64::MAX.unbounded_shr(64 - 8 * packed_len.min(8) as u32));
        }
        // Texts in one collection tend to start alike.
        let start = self.text.len().saturating_sub(8);
        (packed_len + start, first_word(&self.text[start..]), u64::MAX >> (64 - 8 * (self.text.len() - start)))
    }

    /// Whether this is an item that has the same head and sample, and whose payload starts `bytes`.
    #[inline(always)]
    pub(super) fn confirms<'r>(&self, bytes: &[u8], record: impl FnOnce() -> &'r Record) -> bool {
        match self.head {
            APART => record().value() == self.text,
            LONG..APART => Item::read(self.head, bytes, &[]).bytes == self.text,
            _ if self.size() <= 8 => true,
            _ if self.text.is_empty() => {
                same_bytes(&bytes[..self.size()], &self.packed_bytes().as_flattened()[..self.size()])
            }
            _ => same_bytes(&bytes[..self.size()], self.text),
        }
    }
}

/// An item where it lies. It is spelled out only on demand.
#[derive(Clone, Copy, Default)]
pub struct Item<'a> {
    /// 0 for plain text of any length.
    head: u8,
    /// The text; or else the payload with whatever follows it, so that whole words can be read.
    bytes: &'a [u8],
    label: &'a [u8],
}

impl<'a> From<&'a [u8]> for Item<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8]) -> Self {
        Self { head: 0, bytes, label: &[] }
    }
}

impl<'a> Item<'a> {
    /// For any item that is not kept apart. Its payload starts `bytes`.
    #[inline(always)]
    pub(super) fn read(head: u8, bytes: &'a [u8], label: &'a [u8]) -> Self {
        match head {
            ..TINY => bytes[..head.into()].into(),
            LONG..APART => bytes[edge(head)..long_size(head, bytes) - edge(head)].into(),
            _ => Self { head, bytes, label },
        }
    }

    /// Takes an item from the front of `bytes`, where each payload follows its head.
    #[inline(always)]
    pub fn take(bytes: &mut &'a [u8]) -> Self {
        let (head, rest) = (bytes[0], &bytes[1..]);
        *bytes = &rest[size_at(head, rest, 0)..];
        Self::read(head, rest, &[])
    }

    /// The bytes of a [`Coded::raw`] word, and how many they are.
    #[inline(always)]
    pub fn word(self) -> (u64, usize) {
        (first_word(self.bytes), self.bytes.len())
    }

    #[inline(always)]
    fn number(self) -> i64 {
        let unused = 56 - 8 * u32::from(self.head % 8);
        (first_word(self.bytes) as i64) << unused >> unused
    }

    /// Its value, if its text is that of an integer.
    #[inline(always)]
    pub fn integer(self) -> Option<i64> {
        match self.head {
            head if head.wrapping_sub(CODED) < UUID => Some(self.number()),
            head @ TINY..LONG => Some((head - TINY).into()),
            _ => None,
        }
    }

    /// Shows `visit` the text. This is quicker than [`Item::text`].
    #[inline(always)]
    pub fn with<R>(self, visit: impl FnOnce(&[u8]) -> R) -> R {
        let mut room;
        visit(if self.head == 0 {
            self.bytes
        } else {
            room = [0; _];
            let len = self.spell(&mut room);
            &room[..len]
        })
    }

    #[inline(always)]
    pub fn text(self) -> Member<'a> {
        if self.head == 0 {
            return Member::Bytes(self.bytes);
        }
        let mut room = [0; _];
        let len = self.spell(&mut room) as u8;
        Member::Spelled { room, len }
    }

    #[inline(always)]
    pub(super) fn push_to(self, texts: &mut ArrayVec<Member<'a>, BATCH>) {
        if self.head == 0 {
            return texts.push(Member::Bytes(self.bytes));
        }
        push_spelled(
            texts,
            #[inline(always)]
            |room| self.spell(room),
        );
    }

    #[inline(always)]
    fn spell(self, room: &mut Room) -> usize {
        let mut start = 0;
        if self.head >= LABELLED {
            start = self.label.len().min(MAX_LABEL_LEN);
            copy_bytes(&mut room[..start], self.label);
        }
        start
            + match (self.head, self.head % 64) {
                (..CODED, value) => spell_integer(room, value.into()),
                (_, ..UUID) => spell_integer(&mut room[start..], self.number()),
                (_, code) => spell_letters(&mut room[start..], code, self.bytes),
            }
    }
}

/// Spells a text in its place, as moving bytes that have just been written stalls the processor.
#[inline(always)]
fn push_spelled(texts: &mut ArrayVec<Member, BATCH>, spell: impl FnOnce(&mut Room) -> usize) {
    texts.push(Member::Spelled { room: [0; _], len: 0 });
    if let Some(Member::Spelled { room, len }) = texts.last_mut() {
        *len = spell(room) as u8;
    }
}

fn spell_letters(room: &mut [u8], code: u8, payload: &[u8]) -> usize {
    #[inline(always)]
    fn unpack(room: &mut [u8], alphabet: Alphabet, payload: &[u8], len: usize) -> usize {
        for (index, letters) in room[..len.next_multiple_of(8)].as_chunks_mut().0.iter_mut().enumerate() {
            *letters = alphabet.unpack(&payload[4 * index..]);
        }
        len
    }
    match code {
        UUID => {
            let (room, payload) = (&mut room[..UUID_LEN], &payload[..16]);
            let [first, second, third, last] =
                std::array::from_fn(|index| Alphabet::Hex.unpack(&payload[4 * index..][..4]));
            let parts = [(0, &first[..]), (9, &second[..4]), (14, &second[4..]), (19, &third[..4]), (24, &third[4..])];
            parts.into_iter().for_each(|(at, part)| room[at..at + part.len()].copy_from_slice(part));
            room[28..].copy_from_slice(&last);
            UUID_DASHES.into_iter().for_each(|at| room[at] = b'-');
            UUID_LEN
        }
        HEX..DIGITS => unpack(room, Alphabet::Hex, payload, usize::from(8 + 4 * (code - HEX))),
        DIGITS..REST => unpack(room, Alphabet::Digits, payload, usize::from(4 + code - DIGITS)),
        _ => {
            let len = usize::from(code - REST);
            copy_bytes(&mut room[..len], &payload[..len]);
            len
        }
    }
}

#[inline(always)]
fn spell_integer(room: &mut [u8], value: i64) -> usize {
    #[inline(never)]
    fn spell_any(room: &mut [u8], value: i64) -> usize {
        let text = NumberText::integer(value);
        copy_bytes(&mut room[..text.len()], &text);
        text.len()
    }
    let Some((digits, len)) = short_digits(value as u64) else { return spell_any(room, value) };
    room[..16].copy_from_slice(&digits.to_le_bytes());
    len
}

impl Member<'_> {
    /// As [`Rows::visit`](super::Rows::visit).
    #[inline(always)]
    pub fn visit_integers(mut values: impl Iterator<Item = i64>, mut visit: impl FnMut(&Self)) {
        let mut texts = ArrayVec::<_, BATCH>::new();
        loop {
            for value in values.by_ref().take(BATCH) {
                push_spelled(&mut texts, |room| spell_integer(room, value));
            }
            texts.iter().for_each(&mut visit);
            if !texts.is_full() {
                return;
            }
            texts.clear();
        }
    }

    #[inline]
    pub fn integer(value: i64) -> Self {
        let mut room = [0; _];
        let len = spell_integer(&mut room, value) as u8;
        Self::Spelled { room, len }
    }
}

impl fmt::Debug for Item<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.text().escape_ascii())
    }
}
