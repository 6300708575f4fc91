//! Cuts a stream into whole transactions.
//!
//! A transaction is one command, or everything from `MULTI` to `EXEC`. All that are whole at a given moment come out
//! as one [`Batch`], which points into the bytes received and allocates nothing per command.

use std::mem;
use std::ops::Range;

use bytes::{Bytes, BytesMut};

use crate::Error;
use moonwake_resp::{Limits, Parser, Span};

/// Whole transactions, in order.
#[derive(Debug)]
pub struct Batch {
    raw: Bytes,
    start_offset: u64,
    index: Index,
    pub(crate) wants_ack: bool,
}

#[derive(Debug, Default)]
struct Index {
    args: Vec<Span>,
    /// Ranges of `args`.
    commands: Vec<Range<usize>>,
    transactions: Vec<TransactionEnd>,
}

#[derive(Clone, Copy, Debug, Default)]
struct TransactionEnd {
    command: usize,
    byte: usize,
}

impl Batch {
    /// Takes the whole transactions from the front of a stream that was stored, as in a log.
    pub fn cut(input: &mut BytesMut, start_offset: u64) -> Result<Option<Self>, Error> {
        Cutter::default().cut(input, start_offset)
    }

    /// The bytes as the primary sent them.
    pub fn raw(&self) -> &[u8] {
        &self.raw
    }

    pub fn into_raw(self) -> Bytes {
        self.raw
    }

    pub fn start_offset(&self) -> u64 {
        self.start_offset
    }

    pub fn end_offset(&self) -> u64 {
        self.start_offset + self.raw.len() as u64
    }

    /// Together they cover [`Batch::raw`]. A heartbeat or a request for an ACK is a transaction with no commands.
    pub fn transactions(&self) -> impl DoubleEndedIterator<Item = Transaction<'_>> + ExactSizeIterator {
        let ends = &self.index.transactions;
        (0..ends.len()).map(move |at| {
            let start = at.checked_sub(1).map_or_else(TransactionEnd::default, |before| ends[before]);
            Transaction { batch: self, start, end: ends[at] }
        })
    }

    /// The commands of every transaction.
    pub fn commands(&self) -> impl ExactSizeIterator<Item = Command<'_>> {
        self.commands_in(0..self.index.commands.len())
    }

    fn commands_in(&self, range: Range<usize>) -> impl ExactSizeIterator<Item = Command<'_>> {
        self.index.commands[range].iter().map(|args| Command { raw: &self.raw, args: &self.index.args[args.clone()] })
    }
}

#[derive(Clone, Copy)]
pub struct Transaction<'a> {
    batch: &'a Batch,
    start: TransactionEnd,
    end: TransactionEnd,
}

impl<'a> Transaction<'a> {
    pub fn raw(self) -> &'a [u8] {
        &self.batch.raw[self.start.byte..self.end.byte]
    }

    pub fn end_offset(self) -> u64 {
        self.batch.start_offset + self.end.byte as u64
    }

    /// What there is to apply: `SELECT` is included, but not `MULTI`, `EXEC`, `PING` or `REPLCONF`.
    pub fn commands(self) -> impl ExactSizeIterator<Item = Command<'a>> {
        self.batch.commands_in(self.start.command..self.end.command)
    }
}

#[derive(Clone, Copy)]
pub struct Command<'a> {
    raw: &'a [u8],
    args: &'a [Span],
}

impl<'a> Command<'a> {
    /// Where it is in [`Batch::raw`].
    pub fn span(self) -> Range<usize> {
        let start = self.raw[..self.args[0].start].iter().rposition(|byte| *byte == b'*').unwrap_or(0);
        start..self.args[self.args.len() - 1].end + b"\r\n".len()
    }

    /// The name, then the arguments. Never empty.
    #[inline]
    pub fn args(self) -> impl ExactSizeIterator<Item = &'a [u8]> {
        self.args.iter().map(move |span| &self.raw[span.clone()])
    }
}

/// Remembers how far the input has been read, so that a transaction arriving in pieces is parsed at most twice.
#[derive(Default)]
pub struct Cutter {
    parser: Parser,
    index: Index,
    parsed_len: usize,
    in_multi: bool,
    wants_ack: bool,
}

impl Cutter {
    /// Takes the whole transactions from the front of `input`. The rest must still be there at the next call.
    pub fn cut(&mut self, input: &mut BytesMut, start_offset: u64) -> Result<Option<Batch>, Error> {
        let scanned = self.scan(input);
        // What came before a fault is still good. The fault is met again on the next call.
        let Some(end) = self.index.transactions.last().copied() else { return scanned.map(|()| None) };
        let Self { mut index, wants_ack, .. } = mem::take(self);
        index.commands.truncate(end.command);
        Ok(Some(Batch { raw: input.split_to(end.byte).freeze(), start_offset, index, wants_ack }))
    }

    fn scan(&mut self, input: &mut [u8]) -> Result<(), Error> {
        let Index { args, commands, transactions } = &mut self.index;
        if self.parsed_len == 0 {
            // Typical sizes, which spare a batch most of its regrowth.
            let len = input.len().min(1 << 20);
            args.reserve(len / 12);
            commands.reserve(len / 40);
            transactions.reserve(len / 40);
        }
        while let Some(first) = input.get(self.parsed_len) {
            if !matches!(first, b'*' | b'\n') {
                return Err(Error::unexpected("a command", &input[self.parsed_len..]));
            }
            let first_arg = args.len();
            let Some(end) = self.parser.parse(input, self.parsed_len, Limits::NONE, args)? else { break };
            let is = |at: usize, word: &[u8]| {
                args.get(first_arg + at).is_some_and(|arg| input[arg.clone()].eq_ignore_ascii_case(word))
            };
            if is(0, b"multi") || is(0, b"exec") {
                if is(0, b"multi") == self.in_multi {
                    return Err(Error::unexpected("MULTI and EXEC in pairs", &input[args[first_arg].clone()]));
                }
                self.in_multi = !self.in_multi;
            } else if is(0, b"replconf") {
                self.wants_ack |= is(1, b"getack");
            } else if args.len() > first_arg && !is(0, b"ping") {
                commands.push(first_arg..args.len());
            }
            self.parsed_len = end;
            if !self.in_multi {
                transactions.push(TransactionEnd { command: commands.len(), byte: end });
            }
        }
        Ok(())
    }
}
