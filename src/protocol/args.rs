//! A command's arguments.

use std::ops::Deref;

use crate::text::{first_word, upper_case};

/// The command's name, then its arguments.
pub type Args<'a> = &'a [&'a [u8]];

/// Typed arguments, failing with Redis's errors.
pub mod parse {
    use crate::protocol::Error;
    use crate::text::{parse_float, parse_integer};

    #[inline]
    pub fn integer(arg: &[u8]) -> Result<i64, Error> {
        parse_integer(arg).ok_or(Error::NOT_AN_INTEGER)
    }

    #[inline]
    pub fn float(arg: &[u8]) -> Result<f64, Error> {
        parse_float(arg).ok_or(Error::NOT_A_FLOAT)
    }

    /// An integer of at least `least`; anything else gives `error`.
    #[inline]
    pub fn at_least(least: usize, arg: &[u8], error: Error) -> Result<usize, Error> {
        parse_integer(arg).and_then(|value| usize::try_from(value).ok()).filter(|value| *value >= least).ok_or(error)
    }

    /// The index of one of `count` databases.
    pub fn database(arg: &[u8], count: usize) -> Result<usize, Error> {
        let index = usize::try_from(short_integer(arg)?).ok().filter(|index| *index < count);
        index.ok_or(Error::fixed("ERR DB index is out of range"))
    }

    pub fn short_integer(arg: &[u8]) -> Result<i32, Error> {
        let error = Error::fixed("ERR value is out of range, value must between -2147483648 and 2147483647");
        integer(arg)?.try_into().or(Err(error))
    }

    /// Accepts `ASYNC`, `SYNC` or nothing. They mean the same here, as huge values are always freed in the background.
    pub fn flush_mode(options: super::Args, otherwise: Error) -> Result<(), Error> {
        match options {
            [] => Ok(()),
            [mode] if matches!(&*super::Keyword::new(mode), b"ASYNC" | b"SYNC") => Ok(()),
            _ => Err(otherwise),
        }
    }

    /// The value that must follow an option's name.
    #[inline]
    pub fn value<'a>(rest: &mut impl Iterator<Item = &'a &'a [u8]>) -> Result<&'a [u8], Error> {
        rest.next().copied().ok_or(Error::SYNTAX)
    }
}

/// An argument in upper case, to `match` against option names. One too long to be a name comes out empty.
#[derive(Clone, Copy)]
pub struct Keyword {
    bytes: [u8; 32],
    len: usize,
}

impl Keyword {
    #[inline(always)]
    pub fn new(arg: &[u8]) -> Self {
        let mut keyword = Self { bytes: [0; 32], len: if arg.len() <= 32 { arg.len() } else { 0 } };
        for (room, part) in keyword.bytes.as_chunks_mut().0.iter_mut().zip(arg.chunks(8)) {
            *room = upper_case(first_word(part)).to_le_bytes();
        }
        keyword
    }
}

impl Deref for Keyword {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}
