//! Error replies.

use std::fmt;

use crate::text::SlimCow;

/// How a command ended. After an error it has written nothing to its reply.
pub type Outcome = Result<(), Error>;

/// The text of an error reply, starting with its code, as in `ERR syntax error`.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(SlimCow);

const _: () = assert!(size_of::<Outcome>() == 2 * size_of::<usize>());

impl Error {
    pub const SYNTAX: Self = Self::fixed("ERR syntax error");
    pub const WRONG_TYPE: Self = Self::fixed("WRONGTYPE Operation against a key holding the wrong kind of value");
    pub const NOT_AN_INTEGER: Self = Self::fixed("ERR value is not an integer or out of range");
    pub const NOT_A_FLOAT: Self = Self::fixed("ERR value is not a valid float");
    pub const NOT_POSITIVE: Self = Self::fixed("ERR value is out of range, must be positive");
    pub const OVERFLOW: Self = Self::fixed("ERR increment or decrement would overflow");
    pub const NO_SUCH_KEY: Self = Self::fixed("ERR no such key");

    pub const fn fixed(text: &'static str) -> Self {
        Self(SlimCow::borrowed(text.as_bytes()))
    }

    pub fn new(text: impl Into<Vec<u8>>) -> Self {
        Self(SlimCow::owned(text.into().into()))
    }

    /// `before`, a user's bytes, then `after`.
    pub fn quoting(before: &str, bytes: &[u8], after: &str) -> Self {
        Self::new([before.as_bytes(), bytes, after.as_bytes()].concat())
    }

    pub fn wrong_arity(command: &str) -> Self {
        Self::new(format!("ERR wrong number of arguments for '{command}' command"))
    }

    pub fn text(&self) -> &[u8] {
        &self.0
    }

    /// The first word.
    pub fn code(&self) -> &[u8] {
        self.0.split(|byte| *byte == b' ').next().unwrap_or_default()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
