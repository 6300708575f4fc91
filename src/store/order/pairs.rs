//! Rows of a name and a number, sorted by the number and then by the name's bytes.

use crate::store::packed::{At, Coded, Item, Member, Rows};

/// A search looks at every so many rows first, as passing a row is quicker than reading it.
const STRIDE: usize = 6;

/// A number that rows are sorted by.
pub trait Weight: Copy + Default + PartialOrd {
    fn code(self) -> Coded<'static>;
    fn of(item: Item) -> Self;
}

/// A deadline, or what stands for one.
impl Weight for u64 {
    #[inline(always)]
    fn code(self) -> Coded<'static> {
        Coded::integer(self as i64)
    }

    #[inline(always)]
    fn of(item: Item) -> Self {
        item.integer().unwrap_or(0) as u64
    }
}

/// A score: an integer, four bytes of hundredths, or else its own eight bytes.
impl Weight for f64 {
    #[inline(always)]
    fn code(self) -> Coded<'static> {
        if (self as i64 as Self).to_bits() == self.to_bits() {
            return Coded::integer(self as i64);
        }
        let hundredths = (self * 100.0 + 0.5f64.copysign(self)) as i32;
        if (f64::from(hundredths) / 100.0).to_bits() == self.to_bits() {
            Coded::raw(hundredths as u64, 4)
        } else {
            Coded::raw(self.to_bits(), 8)
        }
    }

    #[inline(always)]
    fn of(item: Item) -> Self {
        match item.integer().ok_or_else(|| item.word()) {
            Ok(whole) => whole as f64,
            Err((hundredths, 4)) => f64::from(hundredths as i32) / 100.0,
            Err((bits, _)) => f64::from_bits(bits),
        }
    }
}

/// Fetches a row's name, for a search that needs it.
pub type Name<'n, 'a> = &'n dyn Fn() -> Member<'a>;

/// The test for the rows that sort before this one.
#[inline(always)]
pub fn before<W: Weight>(weight: W, name: &[u8]) -> impl Fn(W, Name) -> bool + Copy {
    #[inline(always)]
    move |other, other_name| if other == weight { *other_name() < *name } else { other < weight }
}

#[inline(always)]
pub fn weight_at<W: Weight>(rows: &Rows, row: At) -> W {
    W::of(rows.item(rows.skip(row, 1), 1))
}

#[inline(always)]
pub fn passes<W: Weight>(rows: &Rows, row: At, test: impl Fn(W, Name) -> bool) -> bool {
    test(weight_at(rows, row), &|| rows.item(row, 0).text())
}

/// The first row from `row` on that fails `is_before`, or the end. All the rows that pass must come first.
#[inline(always)]
pub fn partition<W: Weight>(rows: &Rows, mut row: At, is_before: impl Fn(W, Name) -> bool) -> At {
    while rows.index(row) + STRIDE <= rows.len()
        && let probe = rows.skip(row, 2 * (STRIDE - 1))
        && passes(rows, probe, &is_before)
    {
        row = rows.next_row(probe);
    }
    pass_while(rows, row, is_before)
}

/// The same for rows in any order.
#[inline(always)]
pub fn pass_while<W: Weight>(rows: &Rows, mut row: At, test: impl Fn(W, Name) -> bool) -> At {
    while rows.index(row) < rows.len() && passes(rows, row, &test) {
        row = rows.next_row(row);
    }
    row
}

/// Where a row belongs. Numbers are often times, so it tends to go last.
#[inline(always)]
pub fn place<W: Weight>(rows: &Rows, weight: W, name: &[u8]) -> At {
    match rows.is_empty() || passes(rows, rows.back(rows.end(), 2), before(weight, name)) {
        true => rows.end(),
        false => partition(rows, rows.start(), before(weight, name)),
    }
}
