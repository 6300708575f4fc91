//! The bytes that a client has sent, and the next requests found in them.

use std::ops::Range;

use moonwake_resp::{Limits, Parser, ProtocolError, Span};
use smallvec::SmallVec;

use crate::engine::{CommandTable, Entry};
use crate::memory::prefetch;

/// Requests parsed at a time.
const PARSED_AHEAD: usize = 2048;
const LIMITS_BEFORE_LOGIN: Limits = Limits { max_args: 10, max_bulk_len: 16 * 1024 };
const FIRST_CAPACITY: usize = 1024;
/// A buffer that reads keep filling grows up to this even if nothing is left over.
const READ_AHEAD: usize = 64 * 1024;

pub struct Request {
    /// A range of [`Input::args`].
    pub args: Range<usize>,
    entry: Option<u16>,
}

impl Request {
    #[inline]
    pub fn entry<'t>(&self, table: &'t CommandTable) -> Option<&'t Entry> {
        self.entry.map(|id| &table.entries()[usize::from(id)])
    }
}

#[derive(Default)]
pub struct Input {
    buffer: Vec<u8>,
    /// Where the first request that has not been parsed starts.
    parsed_len: usize,
    parser: Parser,
    args: Vec<Span>,
    /// Those before `done` have run.
    requests: Vec<Request>,
    done: usize,
    /// Bytes have arrived that the parser has not seen.
    is_fresh: bool,
    was_filled: bool,
    /// The most that the buffer has held since it was last trimmed.
    peak_len: usize,
    fault: Option<ProtocolError>,
}

impl Input {
    /// Lends the buffer, with room at its end, to a read.
    #[inline]
    pub fn fill<R>(&mut self, read: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        if self.done == self.requests.len() && self.parsed_len * 2 >= self.buffer.len() {
            self.buffer.drain(..std::mem::take(&mut self.parsed_len));
        }
        let (len, capacity) = (self.buffer.len(), self.buffer.capacity());
        if len == capacity || self.was_filled && capacity < READ_AHEAD {
            self.buffer.reserve_exact((capacity * 2).max(FIRST_CAPACITY) - len);
        }
        let result = read(&mut self.buffer);
        self.is_fresh |= self.buffer.len() > len;
        self.peak_len = self.peak_len.max(self.buffer.len());
        self.was_filled = self.buffer.len() == self.buffer.capacity();
        result
    }

    /// Whether the latest read may have left more behind.
    #[inline]
    pub fn was_filled(&self) -> bool {
        self.was_filled
    }

    /// Whether [`Input::parse`] could have anything to give.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.is_fresh || self.done < self.requests.len()
    }

    /// Makes sure that there are some requests to run, if the buffer holds any. A fault is reported only once
    /// the requests before it have run.
    #[inline(never)]
    pub fn parse(&mut self, limits: Limits, needs_login: bool, table: &CommandTable) -> Result<bool, ProtocolError> {
        // The limits change with a login, so nothing behind one is parsed ahead.
        let (limits, window) = if needs_login { (LIMITS_BEFORE_LOGIN, 1) } else { (limits, PARSED_AHEAD) };
        if self.done < self.requests.len() {
            return Ok(true);
        }
        self.args.clear();
        self.requests.clear();
        self.done = 0;
        while self.is_fresh && self.fault.is_none() && self.requests.len() < window {
            let first_arg = self.args.len();
            match self.parser.parse(&mut self.buffer, self.parsed_len, limits, &mut self.args) {
                Ok(Some(end)) => self.parsed_len = end,
                Ok(None) => self.is_fresh = false,
                Err(error) => self.fault = Some(error),
            }
            if self.args.len() > first_arg {
                let args = first_arg..self.args.len();
                let name: SmallVec<[_; 2]> = self.args(args.clone()).take(2).collect();
                let entry = table.find(&name).map(|entry| entry.id as u16);
                drop(name);
                self.requests.push(Request { args, entry });
            }
        }
        if self.requests.is_empty() { self.fault.take().map_or(Ok(false), Err) } else { Ok(true) }
    }

    #[inline]
    pub fn args(&self, range: Range<usize>) -> impl Iterator<Item = &[u8]> {
        self.args[range].iter().map(|span| &self.buffer[span.clone()])
    }

    /// The requests that have yet to run.
    #[inline]
    pub fn requests(&self) -> &[Request] {
        &self.requests[self.done..]
    }

    #[inline]
    pub fn advance(&mut self, requests: usize) {
        self.done += requests;
    }

    /// The size of the requests that have yet to run.
    #[inline]
    pub fn waiting_len(&self) -> usize {
        self.buffer.len()
            - self.requests().first().map_or(self.parsed_len, |request| self.args[request.args.start].start)
    }

    /// Starts loading a short request.
    #[inline]
    pub fn prefetch(&self) {
        let (buffer, args) = (self.buffer.as_ptr().addr(), self.args.as_ptr().addr());
        [buffer, buffer + 64, args, args + 64, self.requests.as_ptr().addr()].into_iter().for_each(prefetch);
    }

    /// What is left to run, as bytes again, for whoever takes over the socket.
    pub fn remainder(&self) -> Vec<u8> {
        let (args, mut bytes) = (self.args(0..self.args.len()).collect::<Vec<_>>(), Vec::new());
        for request in self.requests() {
            moonwake_resp::write_request(&mut bytes, &args[request.args.clone()]);
        }
        [&bytes[..], &self.buffer[self.parsed_len..]].concat()
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.buffer.capacity()
            + self.args.capacity() * size_of::<Span>()
            + self.requests.capacity() * size_of::<Request>()
    }

    /// Lets go of the room that has not been needed since the last time.
    pub fn trim(&mut self) {
        if self.done == self.requests.len() {
            self.buffer.drain(..std::mem::take(&mut self.parsed_len));
            self.buffer.shrink_to(FIRST_CAPACITY.max(self.peak_len * 2));
            self.peak_len = self.buffer.len();
            (self.args, self.requests, self.done) = (Vec::new(), Vec::new(), 0);
        }
    }
}
