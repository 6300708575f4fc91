//! Sets. As in Redis, a small one is sorted if it has only ever held integers, and in order of insertion otherwise.

mod builder;
mod integers;

use std::cmp::Ordering;
use std::ops::{Deref, Range};

pub use builder::SetBuilder;
use integers::{Integers, MAX_INTEGERS};

use super::packed::{self, Items, MAX_BYTES, MAX_ITEMS};
use super::{Editor, Kind, Members, Record, Table, Type};
use crate::text::{NumberText, parse_integer};

pub struct Set;

impl Type for Set {
    const KIND: Kind = Kind::Set;
    type View<'a> = SetView<'a>;

    #[inline]
    fn view(record: &Record, _: u64) -> SetView<'_> {
        SetView(match (record.collection::<Members<Set>>(), record.count()) {
            (Some(large), _) => Form::Large(large.table()),
            (None, 0) => Form::Integers(Integers::read(record.value())),
            (None, count) => Form::Packed(record.value(), count),
        })
    }
}

/// A member's bytes: borrowed from the set, spelled out from an integer, or put together from two parts.
#[derive(Clone, Copy)]
pub enum Member<'a> {
    Bytes(&'a [u8]),
    Integer(NumberText),
    Joined { bytes: [u8; 31], len: u8 },
}

impl Member<'_> {
    #[inline]
    pub fn integer(value: i64) -> Self {
        Self::Integer(NumberText::integer(value))
    }
}

impl Deref for Member<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Integer(text) => text,
            Self::Joined { bytes, len } => &bytes[..usize::from(*len)],
        }
    }
}

impl PartialEq for Member<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Member<'_> {}

impl PartialOrd for Member<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Member<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(other)
    }
}

impl std::hash::Hash for Member<'_> {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write(self);
    }
}

#[derive(Clone, Copy)]
enum Form<'a> {
    Integers(Integers<'a>),
    Packed(&'a [u8], usize),
    Large(&'a Table),
}

/// The default is an empty set.
#[derive(Clone, Copy)]
pub struct SetView<'a>(Form<'a>);

impl Default for SetView<'_> {
    #[inline]
    fn default() -> Self {
        Self(Form::Integers(Integers::EMPTY))
    }
}

impl<'a> SetView<'a> {
    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Form::Integers(integers) => integers.len(),
            Form::Packed(_, count) => count,
            Form::Large(table) => table.len(),
        }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Whether it is stored as sorted integers.
    pub fn is_integers(self) -> bool {
        matches!(self.0, Form::Integers(_))
    }

    /// The members, if it is stored as packed strings, which a search has to walk.
    pub fn packed(self) -> Option<impl Iterator<Item = &'a [u8]>> {
        if let Form::Packed(bytes, _) = self.0 { Some(Items(bytes)) } else { None }
    }

    /// The members in ascending order, if it is stored as integers; otherwise none.
    #[inline]
    pub fn integers(self) -> impl Iterator<Item = i64> {
        (if let Form::Integers(integers) = self.0 { integers } else { Integers::EMPTY }).iter()
    }

    #[inline]
    pub fn contains(self, member: &[u8]) -> bool {
        match self.0 {
            Form::Integers(integers) => parse_integer(member).is_some_and(|value| integers.search(value).is_ok()),
            Form::Packed(bytes, _) => find(bytes, member).is_some(),
            Form::Large(table) => table.get(member).is_some(),
        }
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Member<'a>> {
        let (integers, packed, table) = match self.0 {
            Form::Integers(integers) => (integers, &[][..], None),
            Form::Packed(bytes, _) => (Integers::EMPTY, bytes, None),
            Form::Large(table) => (Integers::EMPTY, &[][..], Some(table)),
        };
        let strings = Items(packed).chain(table.into_iter().flat_map(Table::iter).map(Record::key));
        integers.iter().map(Member::integer).chain(strings.map(Member::Bytes))
    }

    /// As [`Table::scan`]. A small set is visited whole.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(Member<'a>)) -> u64 {
        if let Form::Large(table) = self.0 {
            return table.scan(cursor, count, |record| visit(Member::Bytes(record.key())));
        }
        self.iter().for_each(visit);
        0
    }

    /// Whether [`SetView::random`] takes constant time.
    pub fn picks_quickly(self) -> bool {
        !matches!(self.0, Form::Packed(..))
    }

    #[inline]
    pub fn random(self) -> Option<Member<'a>> {
        match self.0 {
            _ if self.is_empty() => None,
            Form::Integers(integers) => Some(Member::integer(integers.get(fastrand::usize(..integers.len())))),
            Form::Packed(bytes, count) => Items(bytes).nth(fastrand::usize(..count)).map(Member::Bytes),
            Form::Large(table) => table.random().map(|record| Member::Bytes(record.key())),
        }
    }
}

/// Where a packed member lies.
#[inline]
fn find(bytes: &[u8], member: &[u8]) -> Option<Range<usize>> {
    let mut items = Items(bytes);
    items.find(|item| packed::same(item, member))?;
    let end = bytes.len() - items.0.len();
    Some(end - packed::size(member.len())..end)
}

#[inline]
fn fits(count: usize, bytes: usize) -> bool {
    count <= MAX_ITEMS && bytes <= MAX_BYTES / 2
}

#[inline]
fn member_record(member: &[u8]) -> Record {
    Record::packed(Kind::Set, member, &[], 0)
}

impl Editor<'_, Set> {
    /// Returns how many of the members are new.
    #[inline]
    pub fn add_all(&mut self, members: &[&[u8]]) -> usize {
        match self.exists() {
            true => members.iter().filter(|member| self.add(member)).count(),
            false => self.rebuild_with(members),
        }
    }

    /// Returns whether the member is new.
    #[inline]
    pub fn add(&mut self, member: &[u8]) -> bool {
        match self.view().unwrap_or_default().0 {
            Form::Large(_) => {
                let decide = |old: Option<&Record>| old.is_none().then(|| member_record(member));
                self.change_large(|large: &mut Members<Set>, changed| large.update(member, changed, decide))
                    == Some(true)
            }
            Form::Packed(bytes, _) if find(bytes, member).is_some() => false,
            Form::Packed(bytes, count) if fits(count + 1, bytes.len() + packed::size(member.len())) => {
                let end = bytes.len();
                packed::write(self.splice(end..end, packed::size(member.len()), count as u8 + 1), member);
                true
            }
            Form::Packed(..) => self.rebuild_with(&[member]) == 1,
            Form::Integers(integers) => {
                let (width, has_room) = (integers.width(), (1..MAX_INTEGERS).contains(&integers.len()));
                match parse_integer(member).map(|value| (value, integers.search(value))) {
                    Some((_, Ok(_))) => false,
                    Some((value, Err(index))) if has_room && integers::width_of(value) <= width => {
                        let at = integers.offset(index);
                        integers::write(self.splice(at..at, width, 0), value);
                        true
                    }
                    _ => self.rebuild_with(&[member]) == 1,
                }
            }
        }
    }

    /// Stores a missing or small set afresh, with more members. Returns how many of those are new.
    fn rebuild_with(&mut self, members: &[&[u8]]) -> usize {
        let old = self.view().unwrap_or_default();
        let mut set = SetBuilder::expecting(old.len() + members.len());
        old.iter().for_each(|member| set.add_distinct(&member));
        let added = members.iter().filter(|member| set.add(member).is_ok()).count();
        if let Some(record) = set.finish(self.key()) {
            self.put_value(record);
        }
        added
    }

    #[inline]
    pub fn remove_member(&mut self, member: &[u8]) -> bool {
        let view = self.view().unwrap_or_default();
        let was_last = view.len() == 1;
        let removed = match view.0 {
            Form::Large(_) => self.change_large(|large: &mut Members<Set>, changed| large.remove(member, changed)),
            Form::Packed(bytes, count) => find(bytes, member).map(|at| self.cut(at, count - 1)),
            Form::Integers(integers) => {
                let index = parse_integer(member).and_then(|value| integers.search(value).ok());
                index.map(|index| integers.offset(index)..integers.offset(index + 1)).map(|at| self.cut(at, 0))
            }
        };
        if removed == Some(true) && was_last {
            self.remove_emptied();
        }
        removed == Some(true)
    }

    #[inline]
    fn cut(&mut self, bytes: Range<usize>, count: usize) -> bool {
        self.splice(bytes, 0, count as u8);
        true
    }

    /// Removes every member.
    pub fn clear(&mut self) {
        self.remove_emptied();
    }
}
