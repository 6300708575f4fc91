//! A command's arguments.

use std::ops::Deref;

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
    bytes: [u8; 31],
    len: u8,
}

impl Keyword {
    #[inline]
    pub fn new(arg: &[u8]) -> Self {
        let mut keyword = Self { bytes: [0; 31], len: 0 };
        if let Some(room) = keyword.bytes.get_mut(..arg.len()) {
            room.copy_from_slice(arg);
            keyword.bytes.make_ascii_uppercase();
            keyword.len = arg.len() as u8;
        }
        keyword
    }
}

impl Deref for Keyword {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }
}
