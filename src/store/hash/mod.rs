//! Hashes, whose fields may expire.

mod builder;
mod edit;
mod small;

pub use builder::HashBuilder;
use small::Small;

use super::{Collection, Kind, Members, Record, Type};

pub struct Hash;

impl Type for Hash {
    const KIND: Kind = Kind::Hash;
    type View<'a> = HashView<'a>;

    #[inline]
    fn view(record: &Record, horizon: u64) -> HashView<'_> {
        HashView { small: Small::of(record), large: record.collection(), horizon }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    pub deadline: Option<u64>,
}

impl<'a> Field<'a> {
    #[inline]
    fn of(record: &'a Record) -> Self {
        Self { name: record.key(), value: record.value(), deadline: record.deadline() }
    }

    #[inline]
    fn to_record(self) -> Record {
        Record::expiring(Kind::Hash, self.name, self.value, self.deadline)
    }

    #[inline]
    pub fn is_overdue(self, horizon: u64) -> bool {
        self.deadline.is_some_and(|deadline| deadline < horizon)
    }
}

/// A hash without its overdue fields. The default is an empty one.
#[derive(Clone, Copy, Default)]
pub struct HashView<'a> {
    small: Small<'a>,
    large: Option<&'a Members<Hash>>,
    horizon: u64,
}

impl<'a> HashView<'a> {
    #[inline]
    pub fn len(self) -> usize {
        match self.large {
            Some(large) if self.has_overdue() => {
                large.table().len() - large.deadlines().map_or(0, |deadlines| deadlines.count_before(self.horizon))
            }
            Some(large) => large.table().len(),
            None if self.has_overdue() => self.iter().count(),
            None => self.small.len,
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The earliest deadline of any field, overdue or not.
    #[inline]
    pub fn next_deadline(self) -> Option<u64> {
        self.large.map_or(self.small.earliest(), Members::next_deadline)
    }

    #[inline]
    pub fn has_overdue(self) -> bool {
        self.next_deadline().is_some_and(|deadline| deadline < self.horizon)
    }

    /// The hidden fields.
    pub fn overdue(self) -> impl Iterator<Item = Field<'a>> {
        let is_overdue = move |field: &Field| field.is_overdue(self.horizon);
        let by_deadline = self.large.and_then(Members::deadlines).into_iter().flat_map(|deadlines| deadlines.iter());
        self.small.iter().filter(is_overdue).chain(by_deadline.map(Field::of).take_while(is_overdue))
    }

    /// The same hash with nothing hidden.
    pub fn unhidden(self) -> Self {
        Self { horizon: 0, ..self }
    }

    #[inline]
    fn live(self, field: Field<'a>) -> Option<Field<'a>> {
        (!field.is_overdue(self.horizon)).then_some(field)
    }

    #[inline(always)]
    pub fn get(self, name: &[u8]) -> Option<Field<'a>> {
        self.live(match self.large {
            Some(large) => Field::of(large.table().get(name)?),
            None => self.small.find(name)?.0,
        })
    }

    #[inline(always)]
    pub fn value(self, name: &[u8]) -> Option<&'a [u8]> {
        Some(self.get(name)?.value)
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Field<'a>> {
        let records = self.large.into_iter().flat_map(|large| large.table().iter());
        self.small.iter().chain(records.map(Field::of)).filter_map(move |field| self.live(field))
    }

    /// As [`Table::scan`](super::Table::scan). A packed hash is visited whole.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(Field<'a>)) -> u64 {
        let Some(large) = self.large else {
            self.iter().for_each(visit);
            return 0;
        };
        large.table().scan(cursor, count, |record| self.live(Field::of(record)).into_iter().for_each(&mut visit))
    }

    /// Whether [`HashView::random`] takes about constant time.
    pub fn picks_quickly(self) -> bool {
        self.large.is_some_and(|large| self.len() >= large.table().len() / 16)
    }

    pub fn random(self) -> Option<Field<'a>> {
        match (self.large, self.len()) {
            (_, 0) => None,
            (Some(large), _) if self.picks_quickly() => {
                std::iter::from_fn(|| large.table().random()).find_map(|record| self.live(Field::of(record)))
            }
            (_, len) => self.iter().nth(fastrand::usize(..len)),
        }
    }
}
