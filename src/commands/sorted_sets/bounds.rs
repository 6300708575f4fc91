//! The three ways to name a range of a sorted set.

use std::ops::Range;

use crate::protocol::{Error, parse};
use crate::store::SortedSetView;
use crate::text::parse_float;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Rank,
    Score,
    Lex,
}

#[derive(Clone, Copy)]
pub enum Bounds<'a> {
    Rank(i64, i64),
    /// Both are inclusive. NaN stands for a bound that nothing meets.
    Score(f64, f64),
    Lex(LexBound<'a>, LexBound<'a>),
}

#[derive(Clone, Copy)]
pub enum LexBound<'a> {
    Least,
    Greatest,
    Inclusive(&'a [u8]),
    Exclusive(&'a [u8]),
}

impl<'a> Bounds<'a> {
    #[inline]
    pub fn parse(by: By, min: &'a [u8], max: &'a [u8]) -> Result<Self, Error> {
        Ok(match by {
            By::Rank => Self::Rank(parse::integer(min)?, parse::integer(max)?),
            By::Score => Self::Score(score_bound(min, f64::next_up)?, score_bound(max, f64::next_down)?),
            By::Lex => Self::Lex(lex_bound(min)?, lex_bound(max)?),
        })
    }

    /// The ranks, counted from the lowest. With `descending`, bounds by rank count from the highest.
    ///
    /// It may leave out those after the first `enough`.
    #[inline]
    pub fn ranks(self, set: SortedSetView, descending: bool, enough: usize) -> Range<usize> {
        match self {
            Self::Rank(start, stop) => {
                let len = set.len() as i64;
                let resolve = |index: i64| if index < 0 { index + len } else { index };
                let start = resolve(start).clamp(0, len);
                let end = resolve(stop).saturating_add(1).clamp(start, len);
                let (start, end) = if descending { (len - end, len - start) } else { (start, end) };
                start as usize..end as usize
            }
            Self::Score(min, max) if min <= max => set.ranks_by_score(|score| score < min, |score| score > max, enough),
            Self::Score(..) => 0..0,
            Self::Lex(min, max) => set.ranks_by_member(|member| min.is_above(member), |member| max.is_below(member)),
        }
    }
}

impl LexBound<'_> {
    fn is_above(self, member: &[u8]) -> bool {
        match self {
            Self::Least => false,
            Self::Greatest => true,
            Self::Inclusive(bound) => member < bound,
            Self::Exclusive(bound) => member <= bound,
        }
    }

    fn is_below(self, member: &[u8]) -> bool {
        match self {
            Self::Least => true,
            Self::Greatest => false,
            Self::Inclusive(bound) => member > bound,
            Self::Exclusive(bound) => member >= bound,
        }
    }
}

/// An exclusive bound becomes the inclusive one a step `inward`.
#[inline]
fn score_bound(arg: &[u8], inward: impl Fn(f64) -> f64) -> Result<f64, Error> {
    let (exclusive, text) = arg.strip_prefix(b"(").map_or((false, arg), |text| (true, text));
    let score = parse_float(text).or_else(|| lenient_float(text));
    match score.ok_or(Error::fixed("ERR min or max is not a float"))? {
        score if !exclusive => Ok(score),
        score if inward(score) == score => Ok(f64::NAN),
        score => Ok(inward(score)),
    }
}

/// Unlike a score, a bound may be empty, start with spaces, or be too great or small for a float.
#[cold]
fn lenient_float(text: &[u8]) -> Option<f64> {
    if text.is_empty() {
        return Some(0.0);
    }
    fast_float2::parse(text.trim_ascii_start()).ok().filter(|score: &f64| !score.is_nan())
}

fn lex_bound(arg: &[u8]) -> Result<LexBound<'_>, Error> {
    match arg {
        b"-" => Ok(LexBound::Least),
        b"+" => Ok(LexBound::Greatest),
        [b'[', bound @ ..] => Ok(LexBound::Inclusive(bound)),
        [b'(', bound @ ..] => Ok(LexBound::Exclusive(bound)),
        _ => Err(Error::fixed("ERR min or max not valid string range item")),
    }
}
