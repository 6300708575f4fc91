//! Sets. As in Redis, a small one is sorted if it has only ever held integers, and in order of insertion otherwise.

mod builder;
mod integers;
mod large;

pub use builder::SetBuilder;
use integers::{Integers, MAX_INTEGERS};
pub use large::LargeSet;

use super::members::scan_small;
use super::packed::{Item, PackingFlags, Rows, Small};
use super::{Editor, Kind, Member, Record, Type};
use crate::text::{copy_bytes, parse_integer};

const MAX_PACKED_MEMBERS: usize = 128;
/// Room for that many of the longest members that Redis keeps in order.
const MAX_PACKED_BYTES: usize = 9 * 1024;

pub struct Set;

impl Type for Set {
    const KIND: Kind = Kind::Set;
    type View<'a> = SetView<'a>;

    #[inline]
    fn view(record: &Record, _: u64) -> SetView<'_> {
        SetView(Some(record))
    }
}

#[derive(Clone, Copy)]
enum SetForm<'a> {
    Integers(Integers<'a>),
    Packed(&'a Record),
    Large(&'a LargeSet),
}

/// The default is an empty set.
#[derive(Clone, Copy, Default)]
pub struct SetView<'a>(Option<&'a Record>);

#[inline(always)]
fn rows_of(record: &Record) -> Rows<'_> {
    Small::rows(Some(record), 1)
}

#[inline]
fn fits(count: usize, bytes: usize) -> bool {
    count <= MAX_PACKED_MEMBERS && bytes <= MAX_PACKED_BYTES
}

impl<'a> SetView<'a> {
    #[inline(always)]
    fn form(self) -> SetForm<'a> {
        let Some(record) = self.0 else { return SetForm::Integers(Integers::EMPTY) };
        match record.collection() {
            Some(large) => SetForm::Large(large),
            None if Small::flags_of(self.0).contains(PackingFlags::INTEGERS) => {
                SetForm::Integers(Integers::read(record.value()))
            }
            None => SetForm::Packed(record),
        }
    }

    #[inline]
    pub fn len(self) -> usize {
        match self.form() {
            SetForm::Integers(integers) => integers.len(),
            SetForm::Packed(record) => Small::len(record),
            SetForm::Large(large) => large.len(),
        }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Whether it is stored as sorted integers.
    pub fn is_integers(self) -> bool {
        matches!(self.form(), SetForm::Integers(_))
    }

    /// Whether it is stored as packed strings, which a search has to walk.
    pub fn is_packed(self) -> bool {
        matches!(self.form(), SetForm::Packed(_))
    }

    /// The members in ascending order, if it is stored as integers; otherwise none.
    #[inline]
    pub fn integers(self) -> impl Iterator<Item = i64> {
        (if let SetForm::Integers(integers) = self.form() { integers } else { Integers::EMPTY }).iter()
    }

    #[inline]
    pub fn contains(self, member: &[u8]) -> bool {
        match self.form() {
            SetForm::Integers(integers) => parse_integer(member).is_some_and(|value| integers.search(value).is_ok()),
            SetForm::Packed(record) => rows_of(record).find(&rows_of(record).code(member, 0)).is_some(),
            SetForm::Large(large) => large.get(member).is_some(),
        }
    }

    /// None if it is stored as integers.
    #[inline]
    fn runs(self) -> impl Iterator<Item = Rows<'a>> {
        let (packed, large) = match self.form() {
            SetForm::Integers(_) => (None, None),
            SetForm::Packed(record) => (Some(rows_of(record)), None),
            SetForm::Large(large) => (None, Some(large)),
        };
        packed.into_iter().chain(large.into_iter().flat_map(LargeSet::runs))
    }

    pub fn iter(self) -> impl Iterator<Item = Member<'a>> {
        self.integers().map(Member::integer).chain(self.runs().flat_map(Rows::names).map(Item::text))
    }

    /// Quicker than [`SetView::iter`].
    #[inline]
    pub fn visit(self, mut visit: impl FnMut(&Member<'a>)) {
        self.visit_while(|member| {
            visit(member);
            true
        });
    }

    /// Stops once `visit` returns false.
    #[inline]
    pub fn visit_while(self, mut visit: impl FnMut(&Member<'a>) -> bool) {
        let mut goes_on = true;
        let mut visit = |member: &Member<'a>, goes_on: &mut bool| *goes_on = *goes_on && visit(member);
        Member::visit_integers(self.integers(), |member| visit(member, &mut goes_on));
        self.runs().all(|rows| {
            rows.visit_items(rows.all(), false, |member| visit(member, &mut goes_on));
            goes_on
        });
    }

    /// One step of `SSCAN`. Returns the next cursor.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(&Member<'a>)) -> u64 {
        let mut visit_span = |rows: &Rows<'a>, span| rows.visit_items(span, false, &mut visit);
        match self.form() {
            SetForm::Packed(record) => {
                scan_small(rows_of(record), record.is_outgrown(), cursor, count, &mut visit_span)
            }
            SetForm::Large(large) => large.scan(cursor, count, &mut visit_span),
            SetForm::Integers(_) => {
                self.visit(visit);
                0
            }
        }
    }

    #[inline]
    pub fn random(self) -> Option<Member<'a>> {
        let (rows, row) = match self.form() {
            _ if self.is_empty() => return None,
            SetForm::Integers(integers) => {
                return Some(Member::integer(integers.get(fastrand::usize(..integers.len()))));
            }
            SetForm::Packed(record) => (rows_of(record), rows_of(record).row(fastrand::usize(..self.len()))),
            SetForm::Large(large) => large.random()?,
        };
        Some(rows.item(row, 0).text())
    }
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
        match self.view().unwrap_or_default().form() {
            SetForm::Large(_) => self.change_presence(member, true),
            SetForm::Packed(record) => {
                let rows = rows_of(record);
                let row = [rows.code(member, 0)];
                if rows.find(&row[0]).is_some() {
                    return false;
                }
                if !fits(rows.len() + 1, rows.size() + row[0].size()) {
                    self.outgrow(member);
                    return true;
                }
                let edit = rows.edit(rows.end()..rows.end(), &row);
                self.edit_rows(&edit);
                self.mark_rows(PackingFlags::for_items([member]));
                true
            }
            SetForm::Integers(integers) => {
                let has_room = (1..MAX_INTEGERS).contains(&integers.len());
                match parse_integer(member).map(|value| (integers.code(value), integers.search(value))) {
                    Some((_, Ok(_))) => false,
                    Some((Some((bytes, width)), Err(index))) if has_room => {
                        let at = integers.offset(index);
                        copy_bytes(self.splice(at..at, width, 0), &bytes[..width]);
                        true
                    }
                    _ => self.rebuild_with(&[member]) == 1,
                }
            }
        }
    }

    #[inline(always)]
    fn change_presence(&mut self, member: &[u8], is_present: bool) -> bool {
        let is_changed = self.change_large(|large: &mut LargeSet, changed| {
            large.set_present(member, is_present).then(|| changed.report(!is_present, member))
        });
        is_changed.flatten().is_some()
    }

    /// Turns a packed set into a large one that has a new member too.
    #[inline(never)]
    fn outgrow(&mut self, member: &[u8]) {
        let mut members = vec![Member::Bytes(member)];
        self.view().unwrap_or_default().visit(|member| members.push(*member));
        let record = SetBuilder::large_of(self.key(), &members).expect("the member is new");
        self.put_value(record);
    }

    /// Stores a missing set, or one of integers, afresh, with more members. Returns how many of those are new.
    #[inline(never)]
    fn rebuild_with(&mut self, members: &[&[u8]]) -> usize {
        let old = self.view().unwrap_or_default();
        let mut set = SetBuilder::of_integers(old.integers(), members.len());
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
        let removed = match view.form() {
            SetForm::Large(_) => self.change_presence(member, false),
            SetForm::Packed(record) => {
                let rows = rows_of(record);
                let edit = rows.find(&rows.code(member, 0)).map(|row| rows.edit(rows.whole(row), &[]));
                edit.inspect(|edit| self.edit_rows(edit)).is_some()
            }
            SetForm::Integers(integers) => {
                let index = parse_integer(member).and_then(|value| integers.search(value).ok());
                let bytes = index.map(|index| integers.offset(index)..integers.offset(index + 1));
                bytes.map(|bytes| _ = self.splice(bytes, 0, 0)).is_some()
            }
        };
        if removed && was_last {
            self.remove_emptied();
        }
        removed
    }

    /// Removes every member.
    pub fn clear(&mut self) {
        self.remove_emptied();
    }
}
