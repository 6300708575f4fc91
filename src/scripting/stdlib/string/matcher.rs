//! Matches Lua 5.1 patterns by backtracking, with its choices in a list instead of on the native stack.
//!
//! As in Lua, a pattern is read while it is matched, so a fault in it shows only if the match gets that far.

use std::ops::Range;

use smallvec::SmallVec;

use super::class::Class;
use crate::scripting::luajit::{LuaError, LuaResult, Stack};
use crate::scripting::stdlib::arguments::before_zero;

const MOST_CAPTURES: usize = 32;
/// Each quantifier in a pattern can leave one choice. Redis runs out of stack before this.
const MOST_CHOICES: usize = 200_000;
/// In place of a capture's end, for `()`.
const POSITION: u32 = u32::MAX;

pub(super) enum Capture<'a> {
    Text(&'a [u8]),
    /// Counted from 1.
    Position(usize),
}

/// How far a match has got.
#[derive(Clone, Copy)]
struct Progress<'a> {
    pattern: &'a [u8],
    at: usize,
    captures: u32,
    /// A bit for each capture that is not yet closed.
    open_captures: u32,
}

/// Where to go on if what follows a quantifier fails.
#[derive(Clone, Copy)]
struct Choice<'a> {
    tried: Progress<'a>,
    next: Retry<'a>,
}

#[derive(Clone, Copy)]
enum Retry<'a> {
    Shorter { down_to: usize },
    Longer(Class<'a>),
}

pub(super) struct Matcher<'a> {
    stack: Stack<'a>,
    pub subject: &'a [u8],
    pattern: &'a [u8],
    pub anchored: bool,
    /// Starts and ends. Going back needs no undoing here, as each is set again before it is next used.
    spans: [(u32, u32); MOST_CAPTURES],
    matched: Progress<'a>,
    choices: SmallVec<[Choice<'a>; 8]>,
}

impl<'a> Matcher<'a> {
    /// Takes a leading `^` as an ordinary character until [`Self::honour_anchor`] is called.
    #[inline(always)]
    pub fn new(stack: Stack<'a>, subject: &'a [u8], pattern: &'a [u8]) -> Self {
        let pattern = before_zero(pattern);
        let matched = Progress { pattern, at: 0, captures: 0, open_captures: 0 };
        Self { stack, subject, pattern, anchored: false, spans: [(0, 0); _], matched, choices: SmallVec::new() }
    }

    #[inline]
    pub fn honour_anchor(&mut self) {
        if let Some(rest) = self.pattern.strip_prefix(b"^") {
            (self.pattern, self.anchored) = (rest, true);
        }
    }

    /// The first match that starts at `start` or later.
    pub fn find_from(&mut self, mut start: usize) -> LuaResult<Option<Range<usize>>> {
        let first = if self.anchored { None } else { class_of_first_byte(self.pattern) };
        while start <= self.subject.len() {
            if let Some(first) = first {
                start = self.end_of_run(start, |byte| !first.contains(byte))?;
            }
            if self.matches_at(start)? {
                return Ok(Some(start..self.matched.at));
            }
            if self.anchored {
                break;
            }
            start += 1;
        }
        Ok(None)
    }

    pub fn capture_count(&self) -> usize {
        self.matched.captures as usize
    }

    /// Of the last match. In a pattern without captures, number 0 is the whole match.
    #[inline]
    pub fn capture(&self, number: usize, whole: &Range<usize>) -> LuaResult<Capture<'a>> {
        if number >= self.capture_count() {
            return match number {
                0 => Ok(Capture::Text(&self.subject[whole.clone()])),
                _ => Err(LuaError::message("invalid capture index")),
            };
        }
        match self.spans[number] {
            _ if self.matched.open_captures & 1 << number != 0 => Err(LuaError::message("unfinished capture")),
            (start, POSITION) => Ok(Capture::Position(start as usize + 1)),
            (start, end) => Ok(Capture::Text(&self.subject[start as usize..end as usize])),
        }
    }

    #[inline]
    fn matches_at(&mut self, at: usize) -> LuaResult<bool> {
        let mut progress = Progress { pattern: self.pattern, at, captures: 0, open_captures: 0 };
        self.choices.clear();
        while !progress.pattern.is_empty() {
            self.stack.interrupted()?;
            if !self.step(&mut progress)? {
                let Some(retried) = self.go_back()? else { return Ok(false) };
                progress = retried;
            }
        }
        self.matched = progress;
        Ok(true)
    }

    /// Takes the latest choice that is left, passing over places where what follows it cannot start.
    #[inline(always)]
    fn go_back(&mut self) -> LuaResult<Option<Progress<'a>>> {
        let is_in = |class: Class, at: usize| self.subject.get(at).is_some_and(|&byte| class.contains(byte));
        while let Some(Choice { tried, next }) = self.choices.last_mut() {
            let follower = class_of_first_byte(tried.pattern);
            loop {
                self.stack.interrupted()?;
                match *next {
                    Retry::Shorter { down_to } if tried.at > down_to => tried.at -= 1,
                    Retry::Longer(class) if is_in(class, tried.at) => tried.at += 1,
                    _ => break,
                }
                if follower.is_none_or(|follower| is_in(follower, tried.at)) {
                    return Ok(Some(*tried));
                }
            }
            self.choices.pop();
        }
        Ok(None)
    }

    /// Matches the pattern's next item.
    #[inline(always)]
    fn step(&mut self, progress: &mut Progress<'a>) -> LuaResult<bool> {
        let at = progress.at;
        let (end, rest) = match progress.pattern {
            [b'(', b')', rest @ ..] => (Some(self.start_capture(progress, false)?), rest),
            [b'(', rest @ ..] => (Some(self.start_capture(progress, true)?), rest),
            [b')', rest @ ..] => (Some(self.end_capture(progress)?), rest),
            [b'$'] => ((at == self.subject.len()).then_some(at), &[][..]),
            [b'%', b'b', open, close, rest @ ..] => (self.balanced(at, *open, *close)?, rest),
            [b'%', b'b', ..] => return Err(LuaError::message("unbalanced pattern")),
            [b'%', b'f', set @ ..] => self.frontier(at, set)?,
            [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.repeated_capture(*progress, digit - b'0')?, rest),
            _ => return self.class_item(progress),
        };
        (progress.pattern, progress.at) = (rest, end.unwrap_or(at));
        Ok(end.is_some())
    }

    #[inline(always)]
    fn class_item(&mut self, progress: &mut Progress<'a>) -> LuaResult<bool> {
        let (class, rest) = Class::take(progress.pattern)?;
        let at = progress.at;
        let fits = self.subject.get(at).is_some_and(|&byte| class.contains(byte));
        let [quantifier @ (b'?' | b'*' | b'+' | b'-'), rest @ ..] = rest else {
            (progress.pattern, progress.at) = (rest, at + 1);
            return Ok(fits);
        };
        progress.pattern = rest;
        if !fits {
            return Ok(*quantifier != b'+');
        }
        progress.at = match (quantifier, class) {
            (b'-', _) => at,
            (b'?', _) => at + 1,
            (_, Class::Any) => self.subject.len(),
            (_, Class::AllBut(unwanted)) => self.end_of_run(at + 1, |byte| byte != unwanted)?,
            _ => self.end_of_run(at + 1, |byte| class.contains(byte))?,
        };
        if rest.is_empty() {
            return Ok(true);
        }
        let next = match quantifier {
            b'-' => Retry::Longer(class),
            _ => Retry::Shorter { down_to: at + usize::from(*quantifier == b'+') },
        };
        if self.choices.len() == MOST_CHOICES {
            return Err(LuaError::message("pattern too complex"));
        }
        self.choices.push(Choice { tried: *progress, next });
        Ok(true)
    }

    #[inline(always)]
    fn end_of_run(&self, mut at: usize, mut belongs: impl FnMut(u8) -> bool) -> LuaResult<usize> {
        while self.subject.get(at).is_some_and(|&byte| belongs(byte)) {
            self.stack.interrupted()?;
            at += 1;
        }
        Ok(at)
    }

    #[inline]
    fn start_capture(&mut self, progress: &mut Progress, stays_open: bool) -> LuaResult<usize> {
        let span = self.spans.get_mut(progress.captures as usize);
        *span.ok_or_else(|| LuaError::message("too many captures"))? = (progress.at as u32, POSITION);
        progress.open_captures |= u32::from(stays_open) << progress.captures;
        progress.captures += 1;
        Ok(progress.at)
    }

    #[inline]
    fn end_capture(&mut self, progress: &mut Progress) -> LuaResult<usize> {
        let innermost = progress.open_captures.checked_ilog2();
        let number = innermost.ok_or_else(|| LuaError::message("invalid pattern capture"))?;
        progress.open_captures ^= 1 << number;
        self.spans[number as usize].1 = progress.at as u32;
        Ok(progress.at)
    }

    fn balanced(&self, at: usize, open: u8, close: u8) -> LuaResult<Option<usize>> {
        if self.subject.get(at) != Some(&open) {
            return Ok(None);
        }
        let mut depth = 1;
        let last = self.end_of_run(at + 1, |byte| {
            depth += if byte == close { -1 } else { i64::from(byte == open) };
            depth > 0
        })?;
        Ok((depth == 0).then_some(last + 1))
    }

    fn frontier(&self, at: usize, set: &'a [u8]) -> LuaResult<(Option<usize>, &'a [u8])> {
        if !set.starts_with(b"[") {
            return Err(LuaError::message("missing '[' after '%f' in pattern"));
        }
        let (class, rest) = Class::take(set)?;
        let is_member = |at: usize| class.contains(self.subject.get(at).copied().unwrap_or(0));
        Ok(((!is_member(at.wrapping_sub(1)) && is_member(at)).then_some(at), rest))
    }

    fn repeated_capture(&self, progress: Progress, digit: u8) -> LuaResult<Option<usize>> {
        let is_closed = |number: &u32| *number < progress.captures && progress.open_captures & 1 << number == 0;
        let number = u32::from(digit).checked_sub(1).filter(is_closed);
        let (start, end) = self.spans[number.ok_or_else(|| LuaError::message("invalid capture index"))? as usize];
        let text = self.subject.get(start as usize..end as usize);
        Ok(text.filter(|text| self.subject[progress.at..].starts_with(text)).map(|text| progress.at + text.len()))
    }
}

/// What every match of `pattern` must start with, if that is plain to see.
#[inline(always)]
fn class_of_first_byte(mut pattern: &[u8]) -> Option<Class<'_>> {
    while let [b'(' | b')', rest @ ..] = pattern {
        pattern = rest;
    }
    if let [] | [b'$'] | [b'%', b'b' | b'f' | b'0'..=b'9', ..] = pattern {
        return None;
    }
    match Class::take(pattern).ok()? {
        (_, [b'*' | b'?' | b'-', ..]) => None,
        (class, _) => Some(class),
    }
}
