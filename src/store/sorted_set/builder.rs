//! Makes a whole sorted set at once, for loading and for commands that store a result.

use std::ops::Range;

use super::large::LargeSortedSet;
use super::{MAX_MEMBER_LEN, MAX_MEMBERS, SortedSet, small_record};
use crate::store::Record;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidSortedSet {
    #[error("a sorted set has a member twice")]
    Duplicate,
    #[error("a sorted set has a score that is not a number")]
    NotANumber,
}

/// Takes members in any order. Ascending or descending order is quickest.
#[derive(Default)]
pub struct SortedSetBuilder {
    texts: Vec<u8>,
    members: Vec<(Range<usize>, f64)>,
}

impl SortedSetBuilder {
    #[inline]
    pub fn push(&mut self, member: &[u8], score: f64) {
        self.members.push((self.texts.len()..self.texts.len() + member.len(), score));
        self.texts.extend_from_slice(member);
    }

    pub fn pushed(&self) -> usize {
        self.members.len()
    }

    /// The set as a record for `key`, or `None` if it has no members.
    pub fn finish(self, key: &[u8]) -> Result<Option<Record>, InvalidSortedSet> {
        let (mut members, text) = (self.members, |range: &Range<usize>| &self.texts[range.clone()]);
        if members.iter().any(|(_, score)| score.is_nan()) {
            return Err(InvalidSortedSet::NotANumber);
        }
        members.sort_unstable_by(|a, b| SortedSet::compare_scores(a.1, b.1).then_with(|| text(&a.0).cmp(text(&b.0))));
        let (len, pairs) = (members.len(), members.iter().map(|(range, score)| (text(range), *score)));
        if len > MAX_MEMBERS || members.iter().any(|(range, _)| range.len() > MAX_MEMBER_LEN) {
            let set = LargeSortedSet::from_sorted(len, |rank| (text(&members[rank].0), members[rank].1));
            return Ok(Some(Record::large(key, set.ok_or(InvalidSortedSet::Duplicate)?)));
        }
        let mut seen = hashbrown::HashSet::with_capacity(len);
        match pairs.clone().all(|(member, _)| seen.insert(member)) {
            true => Ok(small_record(key, pairs)),
            false => Err(InvalidSortedSet::Duplicate),
        }
    }
}
