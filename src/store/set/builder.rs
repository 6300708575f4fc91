//! Makes a set in bulk. Every choice between a set's forms is made here.

use smallvec::SmallVec;

use super::integers::{self, MAX_INTEGERS};
use super::{LargeSet, fits};
use crate::store::packed::{Coded, PackingFlags, SmallBuilder};
use crate::store::{Duplicate, Kind, Member, Record};
use crate::text::parse_integer;

/// Members are kept in `large` if it is there, or else in `small` if that has any, or else in `integers`.
#[derive(Default)]
pub struct SetBuilder {
    integers: SmallVec<[i64; 32]>,
    small: SmallBuilder,
    large: Option<LargeSet>,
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
        self.push(member, true)
    }

    /// Without `checks`, a duplicate among packed strings goes unnoticed.
    #[inline]
    fn push(&mut self, member: &[u8], checks: bool) -> Result<(), Duplicate> {
        let integer = (self.large.is_none() && !self.small.has_begun()).then(|| parse_integer(member)).flatten();
        match integer.map(|value| (value, self.integers.binary_search(&value))) {
            Some((_, Ok(_))) => return Err(Duplicate),
            Some((value, Err(index))) if self.len < MAX_INTEGERS => self.integers.insert(index, value),
            _ => self.add_string(member, checks)?,
        }
        self.len += 1;
        Ok(())
    }

    fn add_string(&mut self, member: &[u8], checks: bool) -> Result<(), Duplicate> {
        if let Some(large) = &mut self.large {
            return if large.set_present(member, true) { Ok(()) } else { Err(Duplicate) };
        }
        if !self.small.has_begun() {
            self.small.begin(PackingFlags::empty(), &[member]);
            self.integers.drain(..).for_each(|value| self.small.push(&Coded::integer(value)));
        }
        let (rows, len) = (self.small.rows(1), self.expected.max(self.len + 1));
        let coded = rows.code(member, 0);
        if checks && rows.find(&coded).is_some() {
            return Err(Duplicate);
        }
        if fits(len, rows.size() + coded.size()) {
            self.small.push(&coded);
            self.small.mark(PackingFlags::for_items([member]));
        } else {
            let large = self.large.insert(LargeSet::expecting(len, &[member]));
            rows.starts().for_each(|row| _ = large.set_present(&rows.item(row, 0).text(), true));
            large.set_present(member, true);
        }
        Ok(())
    }

    /// `None` if nothing was added.
    #[inline]
    pub fn finish(&mut self, key: &[u8]) -> Option<Record> {
        match self.large.take() {
            Some(mut large) => {
                large.settle();
                Some(Record::large(key, large))
            }
            None if self.integers.is_empty() => self.small.finish(Kind::Set, key, 1),
            None => Some(Record::packed(Kind::Set, key, &integers::encode(&self.integers), 0)),
        }
    }

    /// A set of members that are known to differ.
    pub fn of_distinct(key: &[u8], members: &[Member]) -> Option<Record> {
        let is_integers =
            || members.len() <= MAX_INTEGERS && members.iter().all(|member| parse_integer(member).is_some());
        if !fits(members.len(), 0) && !is_integers() {
            return Self::large_of(key, members);
        }
        let mut set = Self::expecting(members.len());
        members.iter().for_each(|member| _ = set.push(member, false));
        set.finish(key)
    }

    /// The same in the large form.
    pub(super) fn large_of(key: &[u8], members: &[Member]) -> Option<Record> {
        LargeSet::from_rows(members.len(), |index| &members[index], |_, name| [name]).map(|set| Record::large(key, set))
    }

    /// For a copy of a set of integers that is to get `more` members.
    pub(super) fn of_integers(sorted: impl Iterator<Item = i64>, more: usize) -> Self {
        let integers = SmallVec::from_iter(sorted);
        Self { len: integers.len(), expected: integers.len() + more, integers, ..Self::default() }
    }
}
