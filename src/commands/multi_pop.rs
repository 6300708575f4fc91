//! The arguments that `LMPOP`, `ZMPOP` and their blocking forms share.

use std::ops::Range;

use crate::protocol::{Args, Error, parse};

pub const NO_KEYS: Error = Error::fixed("ERR numkeys should be greater than 0");

pub struct MultiPop<End> {
    /// Positions in the arguments.
    pub keys: Range<usize>,
    pub end: End,
    pub count: usize,
}

impl<End> MultiPop<End> {
    /// Parses `numkeys key [key ...] end [COUNT count]`, which starts at position `at`.
    pub fn parse(args: Args, at: usize, parse_end: fn(&[u8]) -> Result<End, Error>) -> Result<Self, Error> {
        let keys = at + 1..(at + 1).saturating_add(parse::at_least(1, args[at], NO_KEYS)?);
        let end = parse_end(args.get(keys.end).ok_or(Error::SYNTAX)?)?;
        let (count, rest) = match &args[keys.end + 1..] {
            [option, count, rest @ ..] if option.eq_ignore_ascii_case(b"COUNT") => {
                (parse::at_least(1, count, Error::fixed("ERR count should be greater than 0"))?, rest)
            }
            rest => (1, rest),
        };
        if rest.is_empty() { Ok(Self { keys, end, count }) } else { Err(Error::SYNTAX) }
    }
}
