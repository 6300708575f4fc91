//! A Lua 5.1 pattern as a list of steps, and the cache that keeps the latest ones.
//!
//! Lua reads a pattern while it matches, so a fault shows only if a match gets that far. Here a fault is the last step.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::ops::{Deref, Range};

use foldhash::fast::FixedState;

use super::class::ByteClass;
use crate::scripting::luajit::{LuaResult, Stack};
use crate::scripting::stdlib::arguments::before_zero;
use crate::text::same_bytes;

pub(super) const MOST_CAPTURES: usize = 32;
const CACHED: usize = 256;
const LONGEST_CACHED: usize = 128;

pub(super) enum PatternStep {
    /// A part of [`Pattern::literals`].
    Literal(Range<usize>),
    One(ByteClass),
    /// `*`, `+` or `?`. It `yields` if what follows might match only once it has given some bytes back.
    Greedy {
        class: ByteClass,
        least: u8,
        most: u32,
        yields: bool,
    },
    Lazy(ByteClass),
    /// Starts a capture, or is a whole `()`.
    Open(u8),
    Close(u8),
    /// The text of an earlier capture.
    Again(u8),
    Balanced(u8, u8),
    Frontier(ByteClass),
    End,
    Fault(&'static str),
}

#[derive(Default)]
pub(super) struct Pattern {
    source: Vec<u8>,
    pub steps: Vec<PatternStep>,
    /// For each step and for the end: the bytes before which a match from there on can do more than fail.
    pub starts: Vec<ByteClass>,
    pub literals: Vec<u8>,
    pub capture_count: u8,
    /// A bit for each capture that is never closed.
    pub unfinished: u32,
}

impl Pattern {
    fn compile(&mut self, stack: Stack, source: &[u8]) -> LuaResult<()> {
        self.steps.clear();
        self.literals.clear();
        (self.capture_count, self.unfinished) = (0, 0);
        let mut rest = before_zero(source);
        while !rest.is_empty() {
            stack.interrupted()?;
            if self.steps.len() == self.steps.capacity() {
                stack.check_memory(self.steps.len() * 2 * size_of::<(PatternStep, ByteClass)>())?;
            }
            rest = self.add_step(rest).unwrap_or_else(|fault| {
                self.steps.push(PatternStep::Fault(fault));
                &[]
            });
        }
        self.find_starts();
        Ok(())
    }

    /// Gives the rest of the source.
    fn add_step<'a>(&mut self, source: &'a [u8]) -> Result<&'a [u8], &'static str> {
        let (step, rest) = match source {
            [b'(', b')', rest @ ..] => (PatternStep::Open(self.new_capture()?), rest),
            [b'(', rest @ ..] => {
                let number = self.new_capture()?;
                self.unfinished |= 1 << number;
                (PatternStep::Open(number), rest)
            }
            [b')', rest @ ..] => {
                let innermost = self.unfinished.checked_ilog2().ok_or("invalid pattern capture")?;
                self.unfinished ^= 1 << innermost;
                (PatternStep::Close(innermost as u8), rest)
            }
            [b'$'] => (PatternStep::End, &[][..]),
            [b'%', b'b', open, close, rest @ ..] => (PatternStep::Balanced(*open, *close), rest),
            [b'%', b'b', ..] => return Err("unbalanced pattern"),
            [b'%', b'f', b'[', ..] => {
                ByteClass::take(&source[2..]).map(|(class, rest)| (PatternStep::Frontier(class), rest))?
            }
            [b'%', b'f', ..] => return Err("missing '[' after '%f' in pattern"),
            [b'%', digit @ b'0'..=b'9', rest @ ..] => {
                let is_closed = |number: &u8| *number < self.capture_count && self.unfinished & 1 << number == 0;
                (PatternStep::Again(digit.checked_sub(b'1').filter(is_closed).ok_or("invalid capture index")?), rest)
            }
            _ => match ByteClass::take(source)? {
                (class, [b'-', rest @ ..]) => (PatternStep::Lazy(class), rest),
                (class, [quantifier @ (b'*' | b'+' | b'?'), rest @ ..]) => {
                    let (least, most) = ((*quantifier == b'+').into(), if *quantifier == b'?' { 1 } else { u32::MAX });
                    (PatternStep::Greedy { class, least, most, yields: true }, rest)
                }
                (class, rest) => {
                    (class.sole_byte().map_or(PatternStep::One(class), |byte| self.literal_ending_in(byte)), rest)
                }
            },
        };
        self.steps.push(step);
        Ok(rest)
    }

    fn new_capture(&mut self) -> Result<u8, &'static str> {
        if usize::from(self.capture_count) == MOST_CAPTURES {
            return Err("too many captures");
        }
        self.capture_count += 1;
        Ok(self.capture_count - 1)
    }

    /// Takes in the step before, if that is a literal.
    fn literal_ending_in(&mut self, byte: u8) -> PatternStep {
        let start = match self.steps.pop_if(|step| matches!(step, PatternStep::Literal(_))) {
            Some(PatternStep::Literal(earlier)) => earlier.start,
            _ => self.literals.len(),
        };
        self.literals.push(byte);
        PatternStep::Literal(start..self.literals.len())
    }

    fn find_starts(&mut self) {
        self.starts.clear();
        self.starts.resize(self.steps.len() + 1, ByteClass::ALL);
        let mut rest_may_fail = false;
        for (index, step) in self.steps.iter_mut().enumerate().rev() {
            let after = self.starts[index + 1];
            let may_fail;
            (self.starts[index], may_fail) = match step {
                PatternStep::Literal(part) => (ByteClass::of(self.literals[part.start]), true),
                PatternStep::One(class) => (*class, true),
                PatternStep::Greedy { class, least, yields, .. } => {
                    *yields = rest_may_fail && class.overlaps(&after);
                    if *least > 0 { (*class, true) } else { (class.union(after), false) }
                }
                PatternStep::Lazy(class) => (class.union(after), false),
                PatternStep::Open(_) | PatternStep::Close(_) => (after, false),
                PatternStep::Balanced(open, _) => (ByteClass::of(*open), true),
                PatternStep::Frontier(class) => (*class, true),
                PatternStep::End => (ByteClass::NONE, true),
                PatternStep::Again(_) | PatternStep::Fault(_) => (ByteClass::ALL, true),
            };
            rest_may_fail |= may_fail;
        }
    }
}

type Place = Cell<Option<Box<Pattern>>>;

struct PatternCache([Place; CACHED]);

impl Default for PatternCache {
    fn default() -> Self {
        Self([const { Cell::new(None) }; _])
    }
}

/// A pattern that is out of the cache while it is in use, as a callback of `gsub` may want the same place.
pub(super) struct Lent<'a> {
    pattern: Option<Box<Pattern>>,
    place: Option<&'a Place>,
}

impl<'a> Lent<'a> {
    #[inline(always)]
    pub fn new(stack: Stack<'a>, source: &[u8]) -> LuaResult<Self> {
        let place = (source.len() <= LONGEST_CACHED)
            .then(|| &stack.attached::<PatternCache>().0[FixedState::default().hash_one(source) as usize % CACHED]);
        let pattern = match place.and_then(Cell::take) {
            Some(known) if same_bytes(&known.source, source) => known,
            other => Self::compile(stack, other.unwrap_or_default(), source, place.is_some())?,
        };
        Ok(Self { pattern: Some(pattern), place })
    }

    #[inline(never)]
    fn compile(stack: Stack, mut pattern: Box<Pattern>, source: &[u8], is_kept: bool) -> LuaResult<Box<Pattern>> {
        pattern.compile(stack, source)?;
        if is_kept {
            source.clone_into(&mut pattern.source);
        }
        Ok(pattern)
    }
}

impl Deref for Lent<'_> {
    type Target = Pattern;

    #[inline(always)]
    fn deref(&self) -> &Pattern {
        self.pattern.as_deref().expect("it is here until the drop")
    }
}

impl Drop for Lent<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.place.inspect(|place| place.set(self.pattern.take()));
    }
}
