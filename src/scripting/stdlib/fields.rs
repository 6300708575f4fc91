//! A table's fields in an order that depends on nothing but their keys, so that equal tables encode alike.

use std::cmp::Ordering;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use smallvec::SmallVec;

use crate::scripting::luajit::{LuaResult, Stack, TableView, ValueRef, View};
use crate::text::leading_bytes;

/// So few are sorted before a kill could matter.
const FEW_FIELDS: usize = 16;

pub(super) type Fields<'a> = SmallVec<[Field<'a>; 32]>;

#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    /// Settles most comparisons without following a pointer.
    rank: u64,
    pub key: ValueRef<'a>,
    pub value: ValueRef<'a>,
}

impl<'a> Field<'a> {
    #[inline(always)]
    pub fn new(key: ValueRef<'a>, value: ValueRef<'a>) -> Self {
        let (group, leading_bits) = match key.view() {
            View::Number(number) if number < 0.0 => (0, !number.to_bits()),
            View::Number(number) => (0, number.to_bits() | 1 << 63),
            View::String(text) => (1, leading_bytes(text)),
            View::Boolean(value) => (2, u64::from(value) << 63),
            _ => (3, 0),
        };
        Self { rank: group << 62 | leading_bits >> 2, key, value }
    }

    #[inline(always)]
    pub fn compare(&self, other: &Self) -> Ordering {
        self.rank.cmp(&other.rank).then_with(|| self.break_tie(other))
    }

    #[inline(never)]
    fn break_tie(&self, other: &Self) -> Ordering {
        match (self.key.view(), other.key.view()) {
            (View::Number(left), View::Number(right)) => left.total_cmp(&right),
            (View::String(left), View::String(right)) => left.cmp(right),
            _ => Ordering::Equal,
        }
    }
}

/// Appends the table's fields: numbers, strings and booleans, each in rising order, then the rest in none.
#[inline]
pub(super) fn append_sorted<'a>(stack: Stack, table: TableView<'a>, fields: &mut Fields<'a>) -> LuaResult<()> {
    let start = fields.len();
    for (key, value) in table.listed() {
        fields.push(Field::new(key, value));
        stack.interrupted()?;
    }
    for (key, value) in table.hashed() {
        fields.push(Field::new(key, value));
        stack.interrupted()?;
    }
    if fields.len() - start <= FEW_FIELDS {
        fields[start..].sort_unstable_by(Field::compare);
        return Ok(());
    }
    stack.check_memory(size_of_val(&fields[..]))?;
    sort_by(stack, &mut fields[start..], Field::compare)
}

/// Stops if the script is ended. Unwinding is the one way out of the standard sort, which is safe against it.
pub(super) fn sort_by<T>(stack: Stack, items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) -> LuaResult<()> {
    let polling = |left: &T, right: &T| match stack.interrupted() {
        Ok(()) => compare(left, right),
        Err(error) => resume_unwind(Box::new(error)),
    };
    catch_unwind(AssertUnwindSafe(|| items.sort_unstable_by(polling)))
        .map_err(|payload| *payload.downcast().unwrap_or_else(|panic| resume_unwind(panic)))
}

/// A table whose keys are all whole numbers from 1 up.
pub(super) struct List<'a> {
    pub count: usize,
    pub last_key: usize,
    /// The values up to the last key, with nil for gaps, unless some are outside the table's array part.
    pub items: Option<&'a [ValueRef<'a>]>,
}

impl<'a> List<'a> {
    #[inline]
    pub fn of(table: TableView<'a>) -> Option<Self> {
        let (mut hashed, mut last_hashed) = (0, 0);
        for (key, _) in table.hashed() {
            let View::Number(key @ 1.0..) = key.view() else { return None };
            if key as u32 as f64 != key && key.floor() != key {
                return None;
            }
            hashed += 1;
            last_hashed = last_hashed.max(key as usize);
        }
        let items = match table.array() {
            [zeroth, items @ ..] => zeroth.is_nil().then_some(items)?,
            none => none,
        };
        let items = &items[..items.iter().rposition(|item| !item.is_nil()).map_or(0, |last| last + 1)];
        Some(Self {
            count: hashed + items.iter().filter(|item| !item.is_nil()).count(),
            last_key: last_hashed.max(items.len()),
            items: (hashed == 0).then_some(items),
        })
    }
}
