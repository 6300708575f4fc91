//! Commands on strings.

mod bounded;
mod counters;
mod get;
mod lcs;
mod ranges;
mod set;

use std::ops::Range;

use super::Family;
use crate::protocol::Reply;
use crate::store::StrView;

pub const FAMILIES: &[Family] =
    &[get::FAMILY, set::FAMILY, counters::FAMILY, bounded::FAMILY, ranges::FAMILY, lcs::FAMILY];

/// Answers with a string, or with null if it is missing.
#[inline(always)]
fn answer(reply: &mut dyn Reply, string: Option<StrView>) {
    match string {
        Some(StrView::Short(bytes)) => reply.bulk(bytes),
        Some(long) => answer_part(reply, long, 0..long.len()),
        None => reply.null(),
    }
}

/// Less than this is quicker to copy into a reply than to send from where it lies.
const WORTH_SHARING: usize = 16 * 1024;

/// The range lies within the string, or is empty.
fn answer_part(reply: &mut dyn Reply, string: StrView, range: Range<usize>) {
    match string {
        StrView::Long(long) if range.len() > WORTH_SHARING => reply.bulk_pieces(range.len(), &mut long.share(range)),
        _ => reply.bulk(&string.part(range)),
    }
}
