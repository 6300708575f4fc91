//! Reads lengths and strings, from a slice or a stream, without copying them.

use std::borrow::Cow;
use std::io::{ErrorKind, Read};

use crc_fast::Digest;

use super::format::{self, prefix};
use super::{Error, Result, lzf};
use crate::store::MAX_LEN;
use crate::text::NumberText;

const BUFFER_LEN: usize = 256 << 10;

pub struct Reader<'a> {
    buffer: Cow<'a, [u8]>,
    /// The unread bytes are `buffer[start..end]`.
    start: usize,
    end: usize,
    source: Option<&'a mut dyn Read>,
    /// The count and checksum of the bytes that came before the buffer's.
    passed: u64,
    digest: Digest,
    /// The last string, if it was stored as a number or compressed.
    expanded: Vec<u8>,
}

impl<'a> Reader<'a> {
    pub fn of_slice(bytes: &'a [u8]) -> Self {
        let (buffer, digest) = (Cow::Borrowed(bytes), format::digest());
        Self { buffer, start: 0, end: bytes.len(), source: None, passed: 0, digest, expanded: Vec::new() }
    }

    /// Reads ahead, but waits only for bytes that it needs.
    pub fn of_stream(source: &'a mut dyn Read) -> Self {
        Self { source: Some(source), ..Self::of_slice(&[]) }
    }

    /// How many bytes have been consumed.
    pub fn position(&self) -> u64 {
        self.passed + self.start as u64
    }

    /// The checksum of the bytes consumed.
    pub fn checksum(&self) -> u64 {
        let mut digest = self.digest;
        digest.update(&self.buffer[..self.start]);
        digest.finalize()
    }

    /// What is left of a slice, or what has been read ahead from a stream.
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Consumes `len` bytes and returns where they start in the buffer.
    #[inline]
    fn advance(&mut self, len: usize) -> Result<usize> {
        if self.end - self.start < len {
            self.fill(len)?;
        }
        self.start += len;
        Ok(self.start - len)
    }

    #[cold]
    fn fill(&mut self, len: usize) -> Result<()> {
        let source = self.source.as_mut().ok_or(Error::Truncated)?;
        let buffer = self.buffer.to_mut();
        self.digest.update(&buffer[..self.start]);
        self.passed += self.start as u64;
        buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        while self.end < len {
            if self.end == buffer.len() {
                buffer.resize((self.end * 2).min(len).max(BUFFER_LEN), 0);
            }
            match source.read(&mut buffer[self.end..]) {
                Ok(0) => return Err(Error::Truncated),
                Ok(count) => self.end += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    #[inline]
    pub fn bytes(&mut self, len: usize) -> Result<&[u8]> {
        let start = self.advance(len)?;
        Ok(&self.buffer[start..start + len])
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N)?.try_into().map_err(|_| Error::Truncated)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        self.array().map(|[byte]| byte)
    }

    /// Eight bytes, least significant first: a time in milliseconds, or the bits of a score.
    #[inline]
    pub fn word(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// A length-coded number. Never size an allocation by it.
    #[inline]
    pub fn length(&mut self) -> Result<u64> {
        let first = self.byte()?;
        self.length_from(first)
    }

    #[inline]
    fn length_from(&mut self, first: u8) -> Result<u64> {
        match first {
            ..prefix::LEN_14 => Ok(first.into()),
            prefix::LEN_14..prefix::LEN_32 => Ok(u16::from_be_bytes([first - prefix::LEN_14, self.byte()?]).into()),
            prefix::LEN_32 => Ok(u32::from_be_bytes(self.array()?).into()),
            prefix::LEN_64 => Ok(u64::from_be_bytes(self.array()?)),
            _ => Err(Error::Damaged("a length has an unknown form")),
        }
    }

    /// A string in any of its forms, of at most [`MAX_LEN`] bytes.
    #[inline]
    pub fn string(&mut self) -> Result<&[u8]> {
        let first = self.byte()?;
        if first >= prefix::INT_8 {
            return self.encoded_string(first);
        }
        let len = string_len(self.length_from(first)?)?;
        self.bytes(len)
    }

    /// Replaces `out` with the next string, for a caller that needs it while reading on.
    #[inline]
    pub fn string_into(&mut self, out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        out.extend_from_slice(self.string()?);
        Ok(())
    }

    fn encoded_string(&mut self, first: u8) -> Result<&[u8]> {
        let number = match first {
            prefix::INT_8 => i8::from_le_bytes(self.array()?).into(),
            prefix::INT_16 => i16::from_le_bytes(self.array()?).into(),
            prefix::INT_32 => i32::from_le_bytes(self.array()?),
            prefix::LZF => {
                let (packed_len, len) = (string_len(self.length()?)?, string_len(self.length()?)?);
                let start = self.advance(packed_len)?;
                lzf::expand(&self.buffer[start..self.start], len as u64, &mut self.expanded)?;
                return Ok(&self.expanded);
            }
            _ => return Err(Error::Damaged("a string has an unknown form")),
        };
        self.expanded.clear();
        self.expanded.extend_from_slice(&NumberText::integer(number));
        Ok(&self.expanded)
    }
}

#[inline]
fn string_len(len: u64) -> Result<usize> {
    if len <= MAX_LEN as u64 { Ok(len as usize) } else { Err(Error::Unsupported("a string of 4 GiB or more")) }
}
