//! Makes a set in bulk. Every choice between a set's forms is made here.

use smallvec::SmallVec;

use super::integers::{self, MAX_INTEGERS};
use super::{Set, find, fits, member_record};
use crate::store::packed::{self, Buffer, Items};
use crate::store::{Duplicate, Kind, Members, Record};
use crate::text::{NumberText, parse_integer};

/// Members are kept in `large` if it is there, or else in `packed` if that has any, or else in `integers`.
#[derive(Default)]
pub struct SetBuilder {
    integers: SmallVec<[i64; 32]>,
    packed: Buffer,
    large: Option<Members<Set>>,
    len: usize,
    expected: usize,
}

impl SetBuilder {
    /// `len` is only a hint, and may come from untrusted input.
    #[inline]
    pub fn expecting(len: usize) -> Self {
        Self { expected: len, ..Self::default() }
    }

    /// A duplicate is left out, and the builder stays usable.
    #[inline]
    pub fn add(&mut self, member: &[u8]) -> Result<(), Duplicate> {
        if find(&self.packed, member).is_some() { Err(Duplicate) } else { self.push(member) }
    }

    /// Quicker than [`SetBuilder::add`], for a member that is known to be new.
    #[inline]
    pub fn add_distinct(&mut self, member: &[u8]) {
        let outcome = self.push(member);
        debug_assert_eq!(outcome, Ok(()));
    }

    /// Adds a member that is not among the packed ones.
    #[inline]
    fn push(&mut self, member: &[u8]) -> Result<(), Duplicate> {
        let integer = (self.large.is_none() && self.packed.is_empty()).then(|| parse_integer(member)).flatten();
        match integer.map(|value| (value, self.integers.binary_search(&value))) {
            Some((_, Ok(_))) => return Err(Duplicate),
            Some((value, Err(index))) if self.len < MAX_INTEGERS => self.integers.insert(index, value),
            _ => self.add_string(member)?,
        }
        self.len += 1;
        Ok(())
    }

    #[inline]
    fn add_string(&mut self, member: &[u8]) -> Result<(), Duplicate> {
        for value in self.integers.drain(..) {
            let text = NumberText::integer(value);
            packed::write(packed::grow(&mut self.packed, packed::size(text.len())), &text);
        }
        let (len, size) = (self.expected.max(self.len + 1), packed::size(member.len()));
        if self.large.is_none() && fits(len, self.packed.len() + size) {
            packed::write(packed::grow(&mut self.packed, size), member);
            return Ok(());
        }
        let large = self.large.get_or_insert_with(|| {
            let mut large = Members::expecting(len);
            for member in Items(&std::mem::take(&mut self.packed)) {
                large.load(member, || member_record(member));
            }
            large
        });
        if large.load(member, || member_record(member)) { Ok(()) } else { Err(Duplicate) }
    }

    /// `None` if nothing was added.
    #[inline]
    pub fn finish(self, key: &[u8]) -> Option<Record> {
        match self.large {
            Some(large) => Some(Record::large(key, large)),
            None if self.len == 0 => None,
            None if self.packed.is_empty() => {
                Some(Record::packed(Kind::Set, key, &integers::encode(&self.integers), 0))
            }
            None => Some(Record::packed(Kind::Set, key, &self.packed, self.len as u8)),
        }
    }
}
