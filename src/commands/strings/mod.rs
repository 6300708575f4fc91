//! Commands on strings.

mod counters;
mod get;
mod lcs;
mod ranges;
mod set;

use std::ops::Range;

use super::Family;
use crate::protocol::Reply;
use crate::store::StrView;

pub const FAMILIES: &[Family] = &[get::FAMILY, set::FAMILY, counters::FAMILY, ranges::FAMILY, lcs::FAMILY];

/// Answers with a string, or with null if it is missing.
#[inline(always)]
fn answer(reply: &mut dyn Reply, string: Option<StrView>) {
    match string {
        Some(StrView::Short(bytes)) => reply.bulk(bytes),
        Some(long) => answer_part(reply, long, 0..long.len()),
        None => reply.null(),
    }
}

/// The range lies within the string, or is empty.
fn answer_part(reply: &mut dyn Reply, string: StrView, range: Range<usize>) {
    match string.run_at(range.start).get(..range.len()) {
        Some(bytes) => reply.bulk(bytes),
        None => reply.bulk_runs(range.len(), &mut string.runs(range)),
    }
}
