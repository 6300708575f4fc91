//! Makes a whole sorted set at once, for loading and for commands that store a result.

use super::SortedSet;
use super::large::{LargeSortedSet, Scored};
use super::packed::{self, MAX_MEMBER_LEN, MAX_MEMBERS};
use crate::store::packed::Buffer;
use crate::store::{Kind, Record};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidSortedSet {
    #[error("a sorted set has a member twice")]
    Duplicate,
    #[error("a sorted set has a score that is not a number")]
    NotANumber,
}

/// Takes members in any order. Ascending or descending order is quickest.
#[derive(Default)]
pub struct SortedSetBuilder(Vec<Scored>);

impl SortedSetBuilder {
    #[inline]
    pub fn push(&mut self, member: &[u8], score: f64) {
        self.0.push(Scored::new(member, score));
    }

    pub fn pushed(&self) -> usize {
        self.0.len()
    }

    /// The set as a record for `key`, or `None` if it has no members.
    pub fn finish(self, key: &[u8]) -> Result<Option<Record>, InvalidSortedSet> {
        let mut items = self.0;
        if items.iter().any(|item| item.score.is_nan()) {
            return Err(InvalidSortedSet::NotANumber);
        }

        items.sort_unstable_by(|a, b| {
            SortedSet::compare_scores(a.score, b.score).then_with(|| a.member.key().cmp(b.member.key()))
        });
        if items.len() > MAX_MEMBERS || items.iter().any(|item| item.member.key().len() > MAX_MEMBER_LEN) {
            let set = LargeSortedSet::from_sorted(items.into_iter()).ok_or(InvalidSortedSet::Duplicate)?;
            return Ok(Some(Record::large(key, set)));
        }
        let mut seen = hashbrown::HashSet::with_capacity(items.len());
        let mut bytes = Buffer::new();
        packed::begin(&mut bytes, items.first().map_or(&[], |first| first.member.key()));
        for Scored { score, member } in &items {
            if !seen.insert(member.key()) {
                return Err(InvalidSortedSet::Duplicate);
            }
            packed::push(&mut bytes, member.key(), *score);
        }
        Ok((!items.is_empty()).then(|| Record::packed(Kind::SortedSet, key, &bytes, items.len() as u8)))
    }
}
