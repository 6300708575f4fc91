//! Finds requests in a buffer without copying them.
//!
//! Nothing is allocated for a declared length, and a request that arrives in pieces is read at most twice.

use super::{parse_integer, split_words};

/// Where an argument lies in the buffer.
pub type Span = std::ops::Range<usize>;

/// The longest inline request or length line.
const MAX_LINE: usize = 64 * 1024;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_args: usize,
    pub max_bulk_len: usize,
}

impl Limits {
    /// For a trusted source: a primary, or a log.
    pub const NONE: Self = Self { max_args: i32::MAX as usize, max_bulk_len: isize::MAX as usize / 2 };
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    ArgumentCount,
    #[error("invalid bulk length")]
    BulkLength,
    #[error("too big mbulk count string")]
    ArgumentCountLine,
    #[error("too big bulk count string")]
    BulkLengthLine,
    #[error("expected '$', got '{}'", .0.escape_ascii())]
    NotBulk(u8),
    #[error("expected CRLF after a bulk string")]
    BulkEnd,
    #[error("too big inline request")]
    InlineTooLong,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
}

/// How far an unfinished request has been checked.
#[derive(Clone, Copy, Debug)]
struct Progress {
    checked_len: usize,
    args_left: usize,
}

#[derive(Debug, Default)]
pub struct Parser {
    unfinished: Option<Progress>,
}

impl Parser {
    /// Parses the request at `buffer[start..]`, appends its arguments to `args` and returns where it ends.
    ///
    /// After `None`, call again with the same request at `start` and more bytes behind it; the buffer may have moved.
    /// An empty request has no arguments. An inline request is unquoted in place.
    #[inline(always)]
    pub fn parse(
        &mut self,
        buffer: &mut [u8],
        start: usize,
        limits: Limits,
        args: &mut Vec<Span>,
    ) -> Result<Option<usize>, ProtocolError> {
        let first_arg = args.len();
        let end = match buffer.get(start) {
            None => Ok(None),
            Some(b'*') => self.parse_array(buffer, start, limits, args),
            Some(_) => parse_inline(buffer, start, args),
        };
        if !matches!(end, Ok(Some(_))) {
            args.truncate(first_arg);
        }
        end
    }

    #[inline(always)]
    fn parse_array(
        &mut self,
        buffer: &[u8],
        start: usize,
        limits: Limits,
        args: &mut Vec<Span>,
    ) -> Result<Option<usize>, ProtocolError> {
        if let Some(Progress { checked_len, args_left }) = self.unfinished.take()
            && self.walk_bulks(buffer, start, start + checked_len, args_left, limits, |_| ())?.is_none()
        {
            return Ok(None);
        }
        let header = match short_length_line(&buffer[start..], b'*') {
            Some((count, len)) => Some((Some(count as i64), start + len)),
            None => length_line(buffer, start + 1, ProtocolError::ArgumentCountLine)?,
        };
        let Some((count, first)) = header else { return Ok(None) };
        let count = count.map(|count| count.max(0) as usize).filter(|count| *count <= limits.max_args);
        self.walk_bulks(buffer, start, first, count.ok_or(ProtocolError::ArgumentCount)?, limits, |arg| args.push(arg))
    }

    #[inline(always)]
    fn walk_bulks(
        &mut self,
        buffer: &[u8],
        start: usize,
        mut at: usize,
        count: usize,
        limits: Limits,
        mut found: impl FnMut(Span),
    ) -> Result<Option<usize>, ProtocolError> {
        for args_left in (1..count + 1).rev() {
            let arg = match short_bulk(buffer, at).filter(|arg| arg.end - arg.start <= limits.max_bulk_len) {
                Some(arg) => arg,
                None => match bulk(buffer, at, limits)? {
                    Some(arg) => arg,
                    None => {
                        self.unfinished = Some(Progress { checked_len: at - start, args_left });
                        return Ok(None);
                    }
                },
            };
            at = arg.end + 2;
            found(arg);
        }
        Ok(Some(at))
    }
}

/// The usual argument: whole, well formed and under 100 bytes long.
#[inline(always)]
fn short_bulk(buffer: &[u8], at: usize) -> Option<Span> {
    let rest = buffer.get(at..)?;
    let (len, header_len) = short_length_line(rest, b'$')?;
    (rest.get(header_len + len..header_len + len + 2)? == b"\r\n").then(|| at + header_len..at + header_len + len)
}

/// The number on a line of one or two digits that starts with `kind`, and the line's length.
#[inline(always)]
fn short_length_line(line: &[u8], kind: u8) -> Option<(usize, usize)> {
    let word = u32::from_le_bytes(*line.first_chunk()?);
    // Nothing but the digit's value is left of a line with one digit.
    let ones = (word ^ u32::from_le_bytes([kind, b'0', b'\r', b'\n'])).rotate_right(8);
    if ones < 10 {
        return Some((ones as usize, 4));
    }
    let [tens, ones, end, first] = (word ^ u32::from_le_bytes([kind, b'0', b'0', b'\r'])).rotate_right(8).to_le_bytes();
    ((1..10).contains(&tens) && ones < 10 && (end, first) == (0, 0) && line.get(4) == Some(&b'\n'))
        .then(|| (usize::from(tens * 10 + ones), 5))
}

#[inline(never)]
fn bulk(buffer: &[u8], at: usize, limits: Limits) -> Result<Option<Span>, ProtocolError> {
    match buffer.get(at) {
        None => return Ok(None),
        Some(b'$') => {}
        Some(other) => return Err(ProtocolError::NotBulk(*other)),
    }
    let Some((len, start)) = length_line(buffer, at + 1, ProtocolError::BulkLengthLine)? else { return Ok(None) };
    let len = len.and_then(|len| usize::try_from(len).ok()).filter(|len| *len <= limits.max_bulk_len);
    let end = start + len.ok_or(ProtocolError::BulkLength)?;
    match buffer.get(end..end + 2) {
        None => Ok(None),
        Some(b"\r\n") => Ok(Some(start..end)),
        Some(_) => Err(ProtocolError::BulkEnd),
    }
}

/// The number on the line at `at`, if it holds one, and where the next line starts.
#[inline(never)]
fn length_line(
    buffer: &[u8],
    at: usize,
    too_long: ProtocolError,
) -> Result<Option<(Option<i64>, usize)>, ProtocolError> {
    let rest = &buffer[at..];
    Ok(match memchr::memchr(b'\r', rest) {
        None if rest.len() > MAX_LINE => return Err(too_long),
        None => None,
        Some(len) => rest.get(len + 1).map(|end| (parse_integer(&rest[..len]).filter(|_| *end == b'\n'), at + len + 2)),
    })
}

#[inline(never)]
fn parse_inline(buffer: &mut [u8], start: usize, args: &mut Vec<Span>) -> Result<Option<usize>, ProtocolError> {
    let Some(len) = memchr::memchr(b'\n', &buffer[start..]) else {
        return if buffer.len() - start > MAX_LINE { Err(ProtocolError::InlineTooLong) } else { Ok(None) };
    };
    split_words(buffer, start..start + len, args).map_err(|_| ProtocolError::UnbalancedQuotes)?;
    Ok(Some(start + len + 1))
}
