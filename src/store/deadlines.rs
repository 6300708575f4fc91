//! The fields of one hash that expire, ordered by deadline and then by name.

use super::{Record, Tree};

/// The deadline is repeated beside each field, so that a search seldom has to follow the pointer.
#[derive(Clone, Default)]
pub(super) struct Deadlines(Tree<(u64, Record)>);

impl Deadlines {
    fn rank(&self, field: &Record) -> usize {
        let is_before = |(deadline, other): &(u64, Record)| {
            deadline.cmp(&field.word()).then_with(|| other.key().cmp(field.key())).is_lt()
        };
        self.0.seek(is_before).0
    }

    pub fn insert(&mut self, field: Record) {
        self.0.insert(self.rank(&field), (field.word(), field));
    }

    pub fn remove(&mut self, field: &Record) {
        self.0.remove(self.rank(field));
    }

    #[inline]
    pub fn first(&self) -> Option<u64> {
        self.0.first().map(|(deadline, _)| *deadline)
    }

    pub fn count_before(&self, horizon: u64) -> usize {
        self.0.seek(|(deadline, _)| *deadline < horizon).0
    }

    pub fn iter(&self) -> impl Iterator<Item = &Record> {
        self.0.iter().map(|(_, field)| field)
    }

    pub fn memory(&self) -> usize {
        self.0.overhead()
    }
}
