//! Writes lengths and strings, to memory or to a stream.
//!
//! Writing cannot fail at the call. A stream's first error is kept for [`Writer::check`], and later bytes are dropped.

use std::io::{self, Write};

use crc_fast::Digest;

use super::format::{self, prefix};
use crate::text::{copy_bytes, parse_integer};

const BUFFER_LEN: usize = 128 << 10;
/// The length of `-2147483648`.
const LONGEST_INTEGER: usize = 11;
/// Strings up to this long, whose length is one byte, are written without a call.
const SHORT: usize = 31;

pub struct Writer<'a> {
    buffer: Vec<u8>,
    sink: Option<&'a mut dyn Write>,
    /// The checksum of the bytes that have left the buffer.
    digest: Digest,
    failure: Option<io::Error>,
}

impl<'a> Writer<'a> {
    pub fn in_memory() -> Self {
        Self { buffer: Vec::new(), sink: None, digest: format::digest(), failure: None }
    }

    /// Spares the buffer from growing step by step.
    pub fn reserve(&mut self, len: usize) {
        self.buffer.reserve(len.min(BUFFER_LEN));
    }

    pub fn to_stream(sink: &'a mut dyn Write) -> Self {
        Self { buffer: Vec::with_capacity(BUFFER_LEN + 64), sink: Some(sink), ..Self::in_memory() }
    }

    #[inline]
    pub fn byte(&mut self, byte: u8) {
        self.buffer.push(byte);
    }

    /// Bytes as they are, with no length.
    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) {
        if self.buffer.len() + bytes.len() > BUFFER_LEN && self.sink.is_some() {
            return self.spill(bytes);
        }
        self.buffer.extend_from_slice(bytes);
    }

    /// Sends the buffer and then `more`, which is not copied if it is big.
    #[cold]
    fn spill(&mut self, more: &[u8]) {
        let Some(sink) = &mut self.sink else { return };
        let (direct, buffered) = if more.len() < BUFFER_LEN { (&[][..], more) } else { (more, &[][..]) };
        for bytes in [&self.buffer, direct] {
            if self.failure.is_none() {
                self.digest.update(bytes);
                self.failure = sink.write_all(bytes).err();
            }
        }
        self.buffer.clear();
        self.buffer.extend_from_slice(buffered);
    }

    /// Eight bytes, least significant first: a time in milliseconds, or the bits of a score.
    #[inline]
    pub fn word(&mut self, word: u64) {
        self.bytes(&word.to_le_bytes());
    }

    #[inline]
    pub fn length(&mut self, length: u64) {
        match length {
            ..0x40 => self.byte(length as u8),
            0x40..0x4000 => self.bytes(&[prefix::LEN_14 | (length >> 8) as u8, length as u8]),
            0x4000..=0xffff_ffff => self.prefixed(prefix::LEN_32, &(length as u32).to_be_bytes()),
            _ => self.prefixed(prefix::LEN_64, &length.to_be_bytes()),
        }
    }

    #[inline]
    pub fn string(&mut self, string: &[u8]) {
        let number = if string.len() <= LONGEST_INTEGER { parse_integer(string) } else { None };
        match number.map(i32::try_from) {
            Some(Ok(number)) => self.integer(number),
            _ if string.len() <= SHORT => self.short(1 + string.len(), |room| {
                room[0] = string.len() as u8;
                copy_bytes(&mut room[1..][..string.len()], string);
            }),
            _ => {
                self.length(string.len() as u64);
                self.bytes(string);
            }
        }
    }

    #[inline(always)]
    fn integer(&mut self, number: i32) {
        let (prefix, len) = match number {
            -0x80..0x80 => (prefix::INT_8, 1),
            -0x8000..0x8000 => (prefix::INT_16, 2),
            _ => (prefix::INT_32, 4),
        };
        self.short(1 + len, |room| {
            room[0] = prefix;
            room[1..5].copy_from_slice(&number.to_le_bytes());
        });
    }

    /// Writes the first `len` bytes of what `fill` makes.
    #[inline(always)]
    fn short(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        self.bytes(&[0; 1 + SHORT]);
        let start = self.buffer.len() - (1 + SHORT);
        fill(&mut self.buffer[start..]);
        self.buffer.truncate(start + len);
    }

    #[inline]
    fn prefixed(&mut self, prefix: u8, bytes: &[u8]) {
        self.byte(prefix);
        self.bytes(bytes);
    }

    /// Reports the stream's error, if there has been one. Stop writing after it.
    #[inline]
    pub fn check(&mut self) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Appends the checksum of everything written.
    pub fn checksum(&mut self) {
        let mut digest = self.digest;
        digest.update(&self.buffer);
        self.word(digest.finalize());
    }

    /// Sends a stream its last bytes.
    pub fn finish(mut self) -> io::Result<()> {
        self.spill(&[]);
        self.check()?;
        self.sink.map_or(Ok(()), Write::flush)
    }

    /// How much has been written to memory.
    pub fn buffered(&self) -> usize {
        self.buffer.len()
    }

    /// What was written to memory.
    pub fn into_bytes(self) -> Vec<u8> {
        self.buffer
    }
}
