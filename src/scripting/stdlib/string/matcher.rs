//! Matches a [`Pattern`] by backtracking, with its choices in a list instead of on the native stack.

use std::ops::Range;

use smallvec::SmallVec;

use super::class::ByteClass;
use super::pattern::{MOST_CAPTURES, Pattern, PatternStep};
use crate::scripting::luajit::{LuaError, LuaResult, Stack};

/// Each quantifier in a pattern can leave one choice. Redis runs out of stack before this.
const MOST_CHOICES: usize = 200_000;
/// In place of a capture's end, for `()`.
const POSITION: u32 = u32::MAX;
/// Steps taken and bytes read between two polls for a kill.
const FUEL: usize = 4096;

pub(super) enum Capture<'a> {
    Text(&'a [u8]),
    /// Counted from 1.
    Position(usize),
}

/// Where a quantifier has stopped, in case what follows it fails.
#[derive(Clone, Copy)]
struct Choice {
    step: u32,
    at: u32,
    /// How far back a greedy one may go.
    floor: u32,
}

pub(super) struct Matcher<'a> {
    stack: Stack<'a>,
    pub subject: &'a [u8],
    pattern: &'a Pattern,
    /// Starts and ends. Going back needs no undoing here, as each is set again before it is next used.
    spans: [(u32, u32); MOST_CAPTURES],
    choices: SmallVec<[Choice; 8]>,
    fuel: usize,
    /// Running out of fuel is then an error, so that work which may never be wanted stays small.
    pub is_looking_ahead: bool,
}

impl<'a> Matcher<'a> {
    #[inline(always)]
    pub fn new(stack: Stack<'a>, subject: &'a [u8], pattern: &'a Pattern) -> Self {
        let (spans, choices) = ([(0, 0); _], SmallVec::new());
        Self { stack, subject, pattern, spans, choices, fuel: FUEL, is_looking_ahead: false }
    }

    /// The match that starts at `start`, or unless it is `anchored` the first one after that.
    pub fn find_from(&mut self, mut start: usize, anchored: bool) -> LuaResult<Option<Range<usize>>> {
        let first = &self.pattern.starts[0];
        while start <= self.subject.len() {
            if !anchored {
                start = self.end_of_run(start, |byte| !first.contains(byte))?;
            }
            if let Some(end) = self.match_at(start)? {
                return Ok(Some(start..end));
            }
            if anchored {
                break;
            }
            start += 1;
        }
        Ok(None)
    }

    pub fn capture_count(&self) -> usize {
        self.pattern.capture_count.into()
    }

    /// Of the last match. In a pattern without captures, number 0 is the whole match.
    #[inline(always)]
    pub fn capture(&self, number: usize, whole: &Range<usize>) -> LuaResult<Capture<'a>> {
        if number >= self.capture_count() {
            return match number {
                0 => Ok(Capture::Text(&self.subject[whole.clone()])),
                _ => Err(LuaError::message("invalid capture index")),
            };
        }
        match self.spans[number] {
            _ if self.pattern.unfinished & 1 << number != 0 => Err(LuaError::message("unfinished capture")),
            (start, POSITION) => Ok(Capture::Position(start as usize + 1)),
            (start, end) => Ok(Capture::Text(&self.subject[start as usize..end as usize])),
        }
    }

    /// Gives the end of the match.
    #[inline(always)]
    fn match_at(&mut self, mut at: usize) -> LuaResult<Option<usize>> {
        let (pattern, mut index) = (self.pattern, 0);
        self.choices.clear();
        while let Some(step) = pattern.steps.get(index) {
            self.spend(1)?;
            (index, at) = match self.take_step(step, index, at)? {
                Some(at) => (index + 1, at),
                None if self.choices.is_empty() => return Ok(None),
                None => {
                    let Some(retried) = self.go_back()? else { return Ok(None) };
                    retried
                }
            };
        }
        Ok(Some(at))
    }

    /// Gives where the next step starts.
    #[inline(always)]
    fn take_step(&mut self, step: &PatternStep, index: usize, at: usize) -> LuaResult<Option<usize>> {
        Ok(match step {
            PatternStep::Literal(part) => self.follows(&self.pattern.literals[part.clone()], at)?,
            PatternStep::One(class) => self.is_in(class, at).then_some(at + 1),
            PatternStep::Greedy { class, least, most, yields } => {
                let end = match most {
                    1 => at + usize::from(self.is_in(class, at)),
                    _ if *class == ByteClass::ALL => {
                        self.spend(self.subject.len() - at).map(|()| self.subject.len())?
                    }
                    _ => self.end_of_run(at, |byte| class.contains(byte))?,
                };
                let floor = at + usize::from(*least);
                if *yields && end > floor {
                    self.leave_choice(index, end, floor)?;
                }
                (end >= floor).then_some(end)
            }
            PatternStep::Lazy(class) => {
                let end = self.next_lazy_stop(class, index, at)?;
                self.leave_choice(index, end, 0)?;
                Some(end)
            }
            PatternStep::Open(number) => {
                self.spans[usize::from(*number)] = (at as u32, POSITION);
                Some(at)
            }
            PatternStep::Close(number) => {
                self.spans[usize::from(*number)].1 = at as u32;
                Some(at)
            }
            PatternStep::Again(number) => {
                let (start, end) = self.spans[usize::from(*number)];
                self.subject.get(start as usize..end as usize).map_or(Ok(None), |text| self.follows(text, at))?
            }
            PatternStep::Balanced(open, close) => self.balanced(at, *open, *close)?,
            PatternStep::Frontier(class) => {
                let is_member = |at: usize| class.contains(self.subject.get(at).copied().unwrap_or(0));
                (!is_member(at.wrapping_sub(1)) && is_member(at)).then_some(at)
            }
            PatternStep::End => (at == self.subject.len()).then_some(at),
            PatternStep::Fault(fault) => return Err(LuaError::message(*fault)),
        })
    }

    #[inline(always)]
    fn leave_choice(&mut self, step: usize, at: usize, floor: usize) -> LuaResult<()> {
        if self.choices.len() == MOST_CHOICES {
            return Err(LuaError::message("pattern too complex"));
        }
        self.choices.push(Choice { step: step as u32, at: at as u32, floor: floor as u32 });
        Ok(())
    }

    /// Takes the latest choice that is left, passing over places where what follows it cannot start.
    #[inline(always)]
    fn go_back(&mut self) -> LuaResult<Option<(usize, usize)>> {
        let pattern = self.pattern;
        while let Some(Choice { step, at, floor }) = self.choices.pop() {
            let (index, at, floor) = (step as usize, at as usize, floor as usize);
            let retried = match &pattern.steps[index] {
                PatternStep::Lazy(class) if self.is_in(class, at) => Some(self.next_lazy_stop(class, index, at + 1)?),
                PatternStep::Lazy(_) => None,
                _ => self.last_in(&pattern.starts[index + 1], floor..at)?,
            };
            if let Some(at) = retried {
                self.leave_choice(index, at, floor)?;
                return Ok(Some((index + 1, at)));
            }
        }
        Ok(None)
    }

    #[inline(always)]
    fn next_lazy_stop(&mut self, class: &ByteClass, index: usize, at: usize) -> LuaResult<usize> {
        let follower = &self.pattern.starts[index + 1];
        self.end_of_run(at, |byte| !follower.contains(byte) && class.contains(byte))
    }

    #[inline(always)]
    fn is_in(&self, class: &ByteClass, at: usize) -> bool {
        self.subject.get(at).is_some_and(|&byte| class.contains(byte))
    }

    #[inline(always)]
    fn follows(&mut self, text: &[u8], at: usize) -> LuaResult<Option<usize>> {
        let end = at + text.len();
        let is_there = match (text, self.subject.get(at..end)) {
            ([byte], Some([other])) => byte == other,
            (_, other) => self.spend(text.len() / 16).map(|()| other == Some(text))?,
        };
        Ok(is_there.then_some(end))
    }

    #[inline(always)]
    fn end_of_run(&mut self, mut at: usize, mut belongs: impl FnMut(u8) -> bool) -> LuaResult<usize> {
        loop {
            let piece = &self.subject[at..self.subject.len().min(at + FUEL)];
            let run = piece.iter().position(|&byte| !belongs(byte)).unwrap_or(piece.len());
            self.spend(run)?;
            at += run;
            if run < FUEL {
                return Ok(at);
            }
        }
    }

    fn last_in(&mut self, class: &ByteClass, mut range: Range<usize>) -> LuaResult<Option<usize>> {
        while !range.is_empty() {
            let start = range.start.max(range.end.saturating_sub(FUEL));
            let found = self.subject[start..range.end].iter().rposition(|&byte| class.contains(byte));
            self.spend(range.end - start - found.unwrap_or(0))?;
            if let Some(offset) = found {
                return Ok(Some(start + offset));
            }
            range.end = start;
        }
        Ok(None)
    }

    fn balanced(&mut self, at: usize, open: u8, close: u8) -> LuaResult<Option<usize>> {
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

    #[inline(always)]
    fn spend(&mut self, work: usize) -> LuaResult<()> {
        let is_spent;
        (self.fuel, is_spent) = self.fuel.overflowing_sub(work);
        if is_spent { self.refuel() } else { Ok(()) }
    }

    #[cold]
    fn refuel(&mut self) -> LuaResult<()> {
        self.fuel = FUEL;
        if self.is_looking_ahead { Err(LuaError::message("too far ahead")) } else { self.stack.interrupted() }
    }
}
