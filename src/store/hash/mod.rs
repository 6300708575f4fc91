//! Hashes, whose fields may expire.

mod builder;
mod edit;
mod large;
mod small;

use std::ops::Range;

pub use builder::HashBuilder;
pub use large::LargeHash;

use super::members::scan_small;
use super::order::pairs::Weight;
use super::packed::{At, Coded, Item, Member, PackingFlags, Rows, Small};
use super::{Collection, Kind, Record, Type};

pub struct Hash;

impl Type for Hash {
    const KIND: Kind = Kind::Hash;
    type View<'a> = HashView<'a>;

    #[inline]
    fn view(record: &Record, horizon: u64) -> HashView<'_> {
        HashView { record: Some(record), large: record.collection(), horizon }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    pub name: Item<'a>,
    pub value: Item<'a>,
    pub deadline: Option<u64>,
}

/// What a field can be set to: bytes, or a [`Count`], which need not be spelled out.
pub trait FieldValue {
    fn code(&self, label: &[u8]) -> Coded<'_>;
    fn text(&self) -> Member<'_>;
}

impl<T: AsRef<[u8]>> FieldValue for T {
    #[inline(always)]
    fn code(&self, label: &[u8]) -> Coded<'_> {
        Coded::new(self.as_ref(), label)
    }

    #[inline(always)]
    fn text(&self) -> Member<'_> {
        Member::Bytes(self.as_ref())
    }
}

#[derive(Clone, Copy)]
pub struct Count(pub i64);

impl FieldValue for Count {
    /// No label starts as a number does.
    #[inline(always)]
    fn code(&self, _: &[u8]) -> Coded<'_> {
        Coded::integer(self.0)
    }

    #[inline(always)]
    fn text(&self) -> Member<'_> {
        Member::integer(self.0)
    }
}

/// 0 stands for none.
#[inline(always)]
fn code_deadline(deadline: Option<u64>) -> Coded<'static> {
    deadline.map_or(0, |deadline| deadline.max(1)).code()
}

#[inline(always)]
fn take_deadline(rows: &Rows, at: &mut At) -> Option<u64> {
    (rows.width() > 2).then(|| u64::of(rows.take(at, 2))).filter(|deadline| *deadline != 0)
}

fn earliest_in(rows: Rows) -> Option<u64> {
    let (mut at, mut earliest) = (rows.start(), None);
    while at != rows.end() {
        at = rows.skip(at, 2);
        if let Some(deadline) = take_deadline(&rows, &mut at) {
            earliest = Some(deadline.min(earliest.unwrap_or(u64::MAX)));
        }
    }
    earliest
}

impl<'a> Field<'a> {
    #[inline(always)]
    fn at(rows: &Rows<'a>, mut row: At) -> Self {
        Self::take(rows, &mut row)
    }

    #[inline(always)]
    fn take(rows: &Rows<'a>, at: &mut At) -> Self {
        Self { name: rows.take(at, 0), value: rows.take(at, 1), deadline: take_deadline(rows, at) }
    }

    #[inline]
    pub fn is_overdue(self, horizon: u64) -> bool {
        self.deadline.is_some_and(|deadline| deadline < horizon)
    }
}

#[inline(always)]
fn fields_of(rows: Rows<'_>) -> impl Iterator<Item = Field<'_>> {
    let mut at = rows.start();
    std::iter::from_fn(move || (at != rows.end()).then(|| Field::take(&rows, &mut at)))
}

/// A hash without its overdue fields. The default is an empty one.
#[derive(Clone, Copy, Default)]
pub struct HashView<'a> {
    record: Option<&'a Record>,
    large: Option<&'a LargeHash>,
    horizon: u64,
}

impl<'a> HashView<'a> {
    #[inline]
    pub fn len(self) -> usize {
        match self.large {
            Some(large) => large.fields.len() - self.overdue_in(large),
            None if self.has_overdue() => self.iter().count(),
            None => self.record.map_or(0, Small::len),
        }
    }

    #[inline]
    fn overdue_in(self, large: &LargeHash) -> usize {
        let order = large.deadlines.as_ref().filter(|_| self.has_overdue());
        order.map_or(0, |order| order.seek(&[], |turn, _| large::deadline_of(turn) < self.horizon).0)
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Whether it is packed, and has had a field with a deadline.
    pub fn is_timed(self) -> bool {
        Small::flags_of(self.record).contains(PackingFlags::TIMED)
    }

    /// The earliest deadline of any field, overdue or not.
    #[inline]
    pub fn next_deadline(self) -> Option<u64> {
        self.large.map_or_else(|| small::earliest(self.record), LargeHash::next_deadline)
    }

    #[inline]
    pub fn has_overdue(self) -> bool {
        self.next_deadline().is_some_and(|deadline| deadline < self.horizon)
    }

    /// The names of the hidden fields.
    pub fn overdue(self) -> impl Iterator<Item = Item<'a>> {
        let packed = fields_of(small::rows(self.record)).filter(move |field| field.is_overdue(self.horizon));
        let mut ranks = 0..self.large.map_or(0, |large| self.overdue_in(large));
        let runs = std::iter::from_fn(move || {
            let large = self.large.filter(|_| !ranks.is_empty())?;
            Some(large.deadlines.as_ref()?.take_run(large.fields.label(), &mut ranks, false))
        });
        let by_deadline = runs.flat_map(|(rows, span)| rows.starts_in(span).map(move |row| rows.item(row, 0)));
        packed.map(|field| field.name).chain(by_deadline)
    }

    /// The same hash with nothing hidden.
    pub fn unhidden(self) -> Self {
        Self { horizon: 0, ..self }
    }

    #[inline(always)]
    fn live(self, field: Field<'a>) -> Option<Field<'a>> {
        (!field.is_overdue(self.horizon)).then_some(field)
    }

    #[inline(always)]
    pub fn get(self, name: &[u8]) -> Option<Field<'a>> {
        self.live(match self.large {
            Some(large) => large.fields.get(name).map(|(rows, row)| Field::at(&rows, row))?,
            None => {
                let rows = small::rows(self.record);
                Field::at(&rows, rows.find(&rows.code(name, 0))?)
            }
        })
    }

    #[inline]
    pub fn value(self, name: &[u8]) -> Option<Item<'a>> {
        Some(self.get(name)?.value)
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Field<'a>> {
        let large = self.large.into_iter().flat_map(|large| large.fields.runs()).flat_map(fields_of);
        fields_of(small::rows(self.record)).chain(large).filter_map(move |field| self.live(field))
    }

    #[inline(always)]
    fn visit_span(self, rows: &Rows<'a>, span: Range<At>, mut visit: impl FnMut(&[Member<'a>; 2], Option<u64>)) {
        rows.visit(
            span,
            false,
            |at| take_deadline(rows, at),
            |pair, deadline| {
                if deadline.is_none_or(|deadline| deadline >= self.horizon) {
                    visit(pair, deadline);
                }
            },
        );
    }

    /// Shows `visit` each name and value, and the deadline. This is quicker than [`HashView::iter`].
    #[inline]
    pub fn visit(self, mut visit: impl FnMut(&[Member<'a>; 2], Option<u64>)) {
        match self.large {
            Some(large) => large.fields.runs().for_each(|rows| self.visit_span(&rows, rows.all(), &mut visit)),
            None => self.visit_span(&small::rows(self.record), small::rows(self.record).all(), visit),
        }
    }

    /// One step of `HSCAN`. Returns the next cursor.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(&[Member<'a>; 2])) -> u64 {
        let visit = |rows: &Rows<'a>, span| self.visit_span(rows, span, |pair, _| visit(pair));
        match self.large {
            Some(large) => large.fields.scan(cursor, count, visit),
            None => {
                scan_small(small::rows(self.record), self.record.is_some_and(Record::is_outgrown), cursor, count, visit)
            }
        }
    }

    /// Whether [`HashView::random`] is much quicker than a walk through the fields.
    pub fn picks_quickly(self) -> bool {
        self.large.map_or(!self.has_overdue(), |large| self.len() >= large.fields.len() / 16)
    }

    pub fn random(self) -> Option<Field<'a>> {
        match (self.large, self.len()) {
            (_, 0) => None,
            (_, len) if !self.picks_quickly() => self.iter().nth(fastrand::usize(..len)),
            (Some(large), _) => {
                std::iter::from_fn(|| large.fields.random()).find_map(|(rows, row)| self.live(Field::at(&rows, row)))
            }
            (None, len) => {
                let rows = small::rows(self.record);
                Some(Field::at(&rows, rows.row(fastrand::usize(..len))))
            }
        }
    }
}
