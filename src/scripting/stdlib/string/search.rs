//! `string.find`, `match` and `gsub`.

use std::ops::Range;

use super::bytes_through;
use super::matcher::{Capture, Matcher};
use super::pattern::Lent;
use crate::scripting::luajit::{Index, LuaError, LuaResult, LuaType, Stack};
use crate::scripting::stdlib::arguments::{int_or, long_or};
use crate::scripting::stdlib::buffer::{BYTES_PER_POLL, Buffer};

const REPLACEMENT: Index = 3;

/// The subject, the pattern, and the offset to search from.
#[inline]
fn arguments<'a>(stack: Stack<'a>) -> LuaResult<(&'a [u8], &'a [u8], usize)> {
    let (subject, pattern) = (stack.check_bytes(1)?, stack.check_bytes(2)?);
    Ok((subject, pattern, bytes_through(long_or(stack, 3, 1)?, subject).saturating_sub(1).min(subject.len())))
}

/// A pattern without its leading `^`, and whether it had one.
#[inline(always)]
fn compile<'a>(stack: Stack<'a>, source: &[u8]) -> LuaResult<(Lent<'a>, bool)> {
    let unanchored = source.strip_prefix(b"^");
    Ok((Lent::new(stack, unanchored.unwrap_or(source))?, unanchored.is_some()))
}

fn no_match(stack: Stack) -> LuaResult {
    stack.push_nil();
    Ok(1)
}

pub(super) fn find(stack: Stack) -> LuaResult {
    let (subject, pattern, start) = arguments(stack)?;
    let push_bounds = |found: Range<usize>| {
        stack.push_number((found.start + 1) as f64);
        stack.push_number(found.end as f64);
    };
    let is_special = |byte: &u8| matches!(byte, b'^' | b'$' | b'*' | b'+' | b'?' | b'.' | b'(' | b'[' | b'%' | b'-');
    if stack.truthy(4) || !pattern.iter().take_while(|&&byte| byte != 0).any(is_special) {
        let Some(found) = find_plain(stack, subject, pattern, start)? else { return no_match(stack) };
        push_bounds(found..found + pattern.len());
        return Ok(2);
    }
    let (pattern, anchored) = compile(stack, pattern)?;
    let mut matcher = Matcher::new(stack, subject, &pattern);
    let Some(found) = matcher.find_from(start, anchored)? else { return no_match(stack) };
    push_bounds(found.clone());
    Ok(2 + push_captures(stack, &matcher, &found, 0)?)
}

/// Takes linear time.
fn find_plain(stack: Stack, subject: &[u8], needle: &[u8], start: usize) -> LuaResult<Option<usize>> {
    if let Some(&byte) = needle.first().filter(|_| needle.len() == 1 && subject.len() <= BYTES_PER_POLL) {
        return Ok(memchr::memchr(byte, &subject[start..]).map(|offset| start + offset));
    }
    let stride = BYTES_PER_POLL.max(needle.len());
    for start in (start..=subject.len()).step_by(stride) {
        stack.interrupted()?;
        let window = &subject[start..subject.len().min(start + stride + needle.len())];
        if let Some(offset) = memchr::memmem::find(window, needle) {
            return Ok(Some(start + offset));
        }
    }
    Ok(None)
}

pub(super) fn match_first(stack: Stack) -> LuaResult {
    let (subject, pattern, start) = arguments(stack)?;
    let (pattern, anchored) = compile(stack, pattern)?;
    let mut matcher = Matcher::new(stack, subject, &pattern);
    match matcher.find_from(start, anchored)? {
        Some(found) => push_captures(stack, &matcher, &found, 1),
        None => no_match(stack),
    }
}

#[inline]
fn push_captures(stack: Stack, matcher: &Matcher, found: &Range<usize>, at_least: usize) -> LuaResult {
    let count = matcher.capture_count().max(at_least);
    if count > 8 && !stack.reserve(count) {
        return Err(LuaError::message("stack overflow (too many captures)"));
    }
    for number in 0..count {
        push_capture(stack, matcher.capture(number, found)?);
    }
    Ok(count)
}

#[inline(always)]
pub(super) fn push_capture(stack: Stack, capture: Capture) {
    match capture {
        Capture::Text(text) => stack.push_bytes(text),
        Capture::Position(position) => stack.push_number(position as f64),
    }
}

pub(super) fn gsub(stack: Stack) -> LuaResult {
    let (subject, pattern) = (stack.check_bytes(1)?, stack.check_bytes(2)?);
    let most = int_or(stack, 4, i32::MAX)?;
    let template = stack.to_bytes(REPLACEMENT);
    if template.is_none() && !matches!(stack.type_of(REPLACEMENT), LuaType::Function | LuaType::Table) {
        return Err(LuaError::argument(REPLACEMENT, "string/function/table expected"));
    }
    let (pattern, anchored) = compile(stack, pattern)?;
    let mut matcher = Matcher::new(stack, subject, &pattern);
    let mut output = Buffer::new(stack);
    let (mut count, mut copied, mut start) = (0, 0, 0);
    while count < most
        && let Some(found) = matcher.find_from(start, anchored)?
    {
        stack.interrupted()?;
        output.append(&subject[copied..found.start])?;
        match template {
            Some(template) => append_expanded(stack, &mut output, template, &matcher, &found)?,
            None => append_looked_up(stack, &mut output, &matcher, &found)?,
        }
        count += 1;
        (copied, start) = (found.end, found.end + usize::from(found.is_empty()));
        if anchored {
            break;
        }
    }
    if count == 0 {
        stack.push_copy(1);
    } else {
        output.append(&subject[copied..])?;
        output.finish()?;
    }
    stack.push_number(count.into());
    Ok(2)
}

#[inline]
fn append_expanded(
    stack: Stack,
    output: &mut Buffer,
    mut template: &[u8],
    matcher: &Matcher,
    found: &Range<usize>,
) -> LuaResult<()> {
    while let Some(percent) = template.iter().position(|&byte| byte == b'%') {
        stack.interrupted()?;
        output.append(&template[..percent])?;
        // After a last `%`, Lua reads the zero that ends its strings.
        match template.get(percent + 1).copied().unwrap_or(0) {
            b'0' => output.append(&matcher.subject[found.clone()])?,
            digit @ b'1'..=b'9' => match matcher.capture((digit - b'1').into(), found)? {
                Capture::Text(text) => output.append(text)?,
                Capture::Position(position) => output.append(itoa::Buffer::new().format(position).as_bytes())?,
            },
            other => output.push(other)?,
        }
        template = template.get(percent + 2..).unwrap_or_default();
    }
    output.append(template)
}

fn append_looked_up(stack: Stack, output: &mut Buffer, matcher: &Matcher, found: &Range<usize>) -> LuaResult<()> {
    if stack.type_of(REPLACEMENT) == LuaType::Function {
        stack.push_copy(REPLACEMENT);
        let count = push_captures(stack, matcher, found, 1)?;
        output.during_callback(|| stack.call(count as Index, 1))?;
    } else {
        push_capture(stack, matcher.capture(0, found)?);
        if stack.get_metatable(REPLACEMENT) {
            stack.pop(1);
            output.during_callback(|| stack.get(REPLACEMENT))?;
        } else {
            stack.raw_get(REPLACEMENT);
        }
    }
    if !stack.truthy(-1) {
        output.append(&matcher.subject[found.clone()])?;
    } else if !output.append_text_on_top()? {
        return Err(LuaError::message(format!("invalid replacement value (a {})", stack.type_of(-1).name())));
    }
    stack.pop(1);
    Ok(())
}
