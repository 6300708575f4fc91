//! The ways to write a stream id.

use crate::protocol::Error;
use crate::store::stream::StreamId;

pub const INVALID: Error = Error::fixed("ERR Invalid stream ID specified as stream command argument");

/// The id that `XADD` is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    /// `*`
    Any,
    /// `ms-*`
    InMillisecond(u64),
    Exactly(StreamId),
}

#[inline]
fn number(text: &[u8]) -> Result<u64, Error> {
    str::from_utf8(text.trim_ascii_start()).ok().and_then(|text| text.parse().ok()).ok_or(INVALID)
}

/// `ms-seq`, or `ms` alone with a default sequence number.
#[inline]
fn with_default(arg: &[u8], seq: u64) -> Result<StreamId, Error> {
    match arg.iter().position(|byte| *byte == b'-') {
        _ if arg.len() > 127 => Err(INVALID),
        Some(dash) => Ok(StreamId::new(number(&arg[..dash])?, number(&arg[dash + 1..])?)),
        None => Ok(StreamId::new(number(arg)?, seq)),
    }
}

#[inline]
pub fn exact(arg: &[u8]) -> Result<StreamId, Error> {
    with_default(arg, 0)
}

/// Checks every id before any is acted on.
#[inline]
pub fn all(args: &[&[u8]]) -> Result<smallvec::SmallVec<[StreamId; 16]>, Error> {
    args.iter().map(|arg| exact(arg)).collect()
}

#[inline]
pub fn wanted(arg: &[u8]) -> Result<Wanted, Error> {
    match arg {
        b"*" => Ok(Wanted::Any),
        [ms @ .., b'-', b'*'] => number(ms).map(Wanted::InMillisecond),
        _ => exact(arg).map(Wanted::Exactly),
    }
}

/// Also takes `-` and `+`, for the lowest and the highest id.
#[inline]
pub fn or_extreme(arg: &[u8], default_seq: u64) -> Result<StreamId, Error> {
    match arg {
        b"-" => Ok(StreamId::MIN),
        b"+" => Ok(StreamId::MAX),
        _ => with_default(arg, default_seq),
    }
}

/// The lowest id of an interval, which `(` makes exclusive.
#[inline]
pub fn start(arg: &[u8]) -> Result<StreamId, Error> {
    match arg {
        [b'(', id @ ..] => exact(id)?.next().ok_or(Error::fixed("ERR invalid start ID for the interval")),
        _ => or_extreme(arg, 0),
    }
}

#[inline]
pub fn end(arg: &[u8]) -> Result<StreamId, Error> {
    match arg {
        [b'(', id @ ..] => {
            with_default(id, u64::MAX)?.previous().ok_or(Error::fixed("ERR invalid end ID for the interval"))
        }
        _ => or_extreme(arg, u64::MAX),
    }
}
