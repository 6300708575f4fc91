//! The bytes that a client has sent, and the next few requests found in them.

use std::ops::Range;

use moonwake_resp::{Limits, Parser, ProtocolError, Span};

/// Requests parsed, and keys prefetched, at a time.
const WINDOW: usize = 32;
const LIMITS_BEFORE_LOGIN: Limits = Limits { max_args: 10, max_bulk_len: 16 * 1024 };
const FIRST_CAPACITY: usize = 1024;
/// A buffer that reads keep filling grows up to this even if nothing is left over.
const READ_AHEAD: usize = 64 * 1024;

#[derive(Default)]
pub struct Input {
    buffer: Vec<u8>,
    /// Where the first request that has not been parsed starts.
    parsed_len: usize,
    parser: Parser,
    args: Vec<Span>,
    /// Ranges of `args`. Those before `done` have run.
    requests: Vec<Range<usize>>,
    done: usize,
    run_count: u64,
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

    /// Makes sure that there is a window of requests to run, if the buffer holds any. A fault is reported only once
    /// the requests before it have run.
    #[inline(never)]
    pub fn parse(&mut self, limits: Limits, needs_login: bool) -> Result<bool, ProtocolError> {
        // The limits change with a login, so nothing behind one is parsed ahead.
        let (limits, window) = if needs_login { (LIMITS_BEFORE_LOGIN, 1) } else { (limits, WINDOW) };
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
                self.requests.push(first_arg..self.args.len());
            }
        }
        if self.requests.is_empty() { self.fault.take().map_or(Ok(false), Err) } else { Ok(true) }
    }

    /// Every argument in the window.
    #[inline]
    pub fn args(&self) -> impl Iterator<Item = &[u8]> {
        self.args.iter().map(|span| &self.buffer[span.clone()])
    }

    /// The requests that have yet to run, as ranges of [`Input::args`].
    #[inline]
    pub fn requests(&self) -> &[Range<usize>] {
        &self.requests[self.done..]
    }

    #[inline]
    pub fn advance(&mut self, requests: usize) {
        self.done += requests;
        self.run_count += requests as u64;
    }

    /// How many requests have run so far.
    #[inline]
    pub fn run_count(&self) -> u64 {
        self.run_count
    }

    /// The size of the requests that have yet to run.
    #[inline]
    pub fn waiting_len(&self) -> usize {
        self.buffer.len() - self.requests().first().map_or(self.parsed_len, |request| self.args[request.start].start)
    }

    #[inline]
    pub fn unparsed(&self) -> &[u8] {
        &self.buffer[self.parsed_len..]
    }

    /// What is left to run, as bytes again, for whoever takes over the socket.
    pub fn remainder(&self) -> Vec<u8> {
        let (args, mut bytes) = (self.args().collect::<Vec<_>>(), Vec::new());
        for request in self.requests() {
            moonwake_resp::write_request(&mut bytes, &args[request.clone()]);
        }
        [&bytes, self.unparsed()].concat()
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.buffer.capacity() + self.args.capacity() * size_of::<Span>()
    }

    /// Lets go of the room that has not been needed since the last time.
    pub fn trim(&mut self) {
        if self.done == self.requests.len() {
            self.buffer.drain(..std::mem::take(&mut self.parsed_len));
            self.buffer.shrink_to(FIRST_CAPACITY.max(self.peak_len * 2));
            self.peak_len = self.buffer.len();
            self.args = Vec::new();
        }
    }
}
