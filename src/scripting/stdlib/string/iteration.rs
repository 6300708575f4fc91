//! The native side of `gmatch`, which finds several matches at a time: each call into Rust ends a compiled trace.
//!
//! A search is a Lua list that `string.lua` reads too. A match that would take long or fail is never looked for early.

use super::matcher::Matcher;
use super::pattern::Lent;
use super::search::push_capture;
use crate::scripting::luajit::{LuaError, LuaResult, Stack};

/// The places in a search. From `VALUES` on come the captures that have been found, `WIDTH` for each match.
const NEXT: i32 = 1;
const LAST: i32 = 2;
const WIDTH: i32 = 3;
/// Where to go on in the subject, or false.
const OFFSET: i32 = 4;
const SUBJECT: i32 = 5;
const PATTERN: i32 = 6;
const VALUES: i32 = 7;

/// A loop may well end at one of the first matches.
const FIRST_VALUES: usize = 12;
const LATER_VALUES: usize = 64;

/// Takes the subject and the pattern, and gives a search.
pub(super) fn start(stack: Stack) -> LuaResult {
    let (subject, source) = (stack.check_bytes(1)?, stack.check_bytes(2)?);
    let pattern = Lent::new(stack, source)?;
    let mut matcher = Matcher::new(stack, subject, &pattern);
    stack.set_top(2);
    matcher.is_looking_ahead = true;
    let offset = push_matches(stack, &mut matcher, 0, FIRST_VALUES)?;
    let room = if offset.is_some() { LATER_VALUES } else { stack.top() as usize - 2 };
    stack.push_table(VALUES as usize - 1 + room, 0);
    for (argument, place) in [(1, SUBJECT), (2, PATTERN)] {
        stack.push_copy(argument);
        stack.set_item(-2, place);
    }
    stack.push_number(width(&matcher) as f64);
    stack.set_item(-2, WIDTH);
    stack.replace(1);
    store(stack, 2, offset);
    stack.set_top(1);
    Ok(1)
}

/// Takes a search whose values are used up, and gives the next match.
pub(super) fn go_on(stack: Stack) -> LuaResult {
    [SUBJECT, PATTERN, OFFSET].into_iter().for_each(|place| stack.get_item(1, place));
    let (Some(subject), Some(source), Some(offset)) = (stack.bytes(2), stack.bytes(3), stack.number(4)) else {
        unreachable!("only `gmatch` calls this")
    };
    let pattern = Lent::new(stack, source)?;
    let mut matcher = Matcher::new(stack, subject, &pattern);
    let offset = push_matches(stack, &mut matcher, offset as usize, LATER_VALUES)?;
    let results = width(&matcher).min(stack.top() as usize - 4);
    store(stack, 4 + results as i32, offset);
    Ok(results)
}

fn width(matcher: &Matcher) -> usize {
    matcher.capture_count().max(1)
}

/// Pushes the captures of whole matches until there are about `most`. Gives where to go on, unless that was all.
#[inline(always)]
fn push_matches(stack: Stack, matcher: &mut Matcher, mut offset: usize, most: usize) -> LuaResult<Option<usize>> {
    let bottom = stack.top();
    if !stack.reserve(most + width(matcher)) {
        return Err(LuaError::message("stack overflow (too many captures)"));
    }
    while ((stack.top() - bottom) as usize) < most {
        let top = stack.top();
        match push_match(stack, matcher, offset) {
            Ok(Some(next)) => offset = next,
            Ok(None) => return Ok(None),
            Err(error) if !matcher.is_looking_ahead => return Err(error),
            Err(_) => {
                stack.set_top(top);
                break;
            }
        }
        matcher.is_looking_ahead = true;
    }
    Ok(Some(offset))
}

#[inline(always)]
fn push_match(stack: Stack, matcher: &mut Matcher, offset: usize) -> LuaResult<Option<usize>> {
    let Some(found) = matcher.find_from(offset, false)? else { return Ok(None) };
    for number in 0..width(matcher) {
        push_capture(stack, matcher.capture(number, &found)?);
    }
    Ok(Some(found.end + usize::from(found.is_empty())))
}

/// Moves the values above `kept` into the search at the bottom of the stack.
#[inline(always)]
fn store(stack: Stack, kept: i32, offset: Option<usize>) {
    let last = VALUES - 1 + stack.top() - kept;
    (VALUES..=last).rev().for_each(|place| stack.set_item(1, place));
    for (place, number) in [(NEXT, VALUES), (LAST, last)] {
        stack.push_number(number.into());
        stack.set_item(1, place);
    }
    offset.map_or_else(|| stack.push_boolean(false), |offset| stack.push_number(offset as f64));
    stack.set_item(1, OFFSET);
}
