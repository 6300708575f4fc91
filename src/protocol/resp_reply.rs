//! Replies as RESP2 or RESP3 bytes.

use bytes::Bytes;
use moonwake_resp::{write_bulk, write_header};

use super::{Error, OpenArray, Protocol, Reply};
use crate::memory::ExemptBuffer;
use crate::text::NumberText;

#[derive(Debug)]
pub struct RespReply {
    pub bytes: Vec<u8>,
    /// From this length on strings are left out, so bytes that have reached it must never be sent.
    pub limit: usize,
    protocol: Protocol,
    /// `None` unless the owner takes the reply with [`RespReply::take_pieces`].
    borrowed: Option<Borrowed>,
}

/// Pieces of long strings that belong in the reply, each after so many of its bytes.
#[derive(Debug, Default)]
struct Borrowed {
    pieces: Vec<(usize, Bytes)>,
    len: usize,
}

impl Default for RespReply {
    fn default() -> Self {
        Self::new(Protocol::default())
    }
}

impl RespReply {
    pub fn new(protocol: Protocol) -> Self {
        Self { bytes: Vec::new(), limit: usize::MAX, protocol, borrowed: None }
    }

    /// A reply that leaves long strings where they lie, so `bytes` alone may not be all of it.
    pub fn borrowing() -> Self {
        Self { borrowed: Some(Borrowed::default()), ..Self::default() }
    }

    /// The length of the whole reply.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len() + self.borrowed.as_ref().map_or(0, |borrowed| borrowed.len)
    }

    /// Takes back what was written since `bytes` had this length.
    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
        while let Some(borrowed) = &mut self.borrowed
            && let Some((_, piece)) = borrowed.pieces.pop_if(|(after, _)| *after > len)
        {
            borrowed.len -= piece.len();
        }
    }

    /// Empties it into `take`.
    pub fn take_pieces(&mut self, mut take: impl FnMut(Bytes)) {
        // The last piece is of its own bytes, so the borrowed ones, which may outlive their keys, are exempt as long.
        let (own, mut taken) = (ExemptBuffer::new(self.bytes.clone(), self.size() - self.bytes.len()).share(), 0);
        for (after, piece) in self.borrowed.iter_mut().flat_map(|borrowed| std::mem::take(borrowed).pieces) {
            if after > taken {
                take(own.slice(std::mem::replace(&mut taken, after)..after));
            }
            take(piece);
        }
        take(own.slice(taken..));
        self.bytes.clear();
    }

    #[inline]
    fn pick<T>(&self, resp2: T, resp3: T) -> T {
        if self.protocol == Protocol::Resp2 { resp2 } else { resp3 }
    }

    /// Line breaks become spaces, so that a user's text cannot pose as a second reply.
    fn line(&mut self, kind: u8, text: &[u8]) {
        self.bytes.push(kind);
        self.bytes.extend(text.iter().map(|byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte }));
        self.bytes.extend_from_slice(b"\r\n");
    }

    fn line_or_bulk(&mut self, kind: u8, text: &[u8]) {
        match self.protocol {
            Protocol::Resp2 => self.bulk(text),
            Protocol::Resp3 => self.line(kind, text),
        }
    }
}

impl Reply for RespReply {
    fn protocol(&self) -> Protocol {
        self.protocol
    }

    fn set_protocol(&mut self, protocol: Protocol) {
        self.protocol = protocol;
    }

    fn as_resp(&mut self) -> Option<&mut RespReply> {
        Some(self)
    }

    fn ok(&mut self) {
        self.bytes.extend_from_slice(b"+OK\r\n");
    }

    fn status(&mut self, text: &[u8]) {
        self.line(b'+', text);
    }

    fn error(&mut self, error: &Error) {
        self.line(b'-', error.text());
    }

    fn integer(&mut self, value: i64) {
        if let Ok(small @ ..100) = usize::try_from(value) {
            return write_header(&mut self.bytes, b':', small);
        }
        self.bytes.push(b':');
        NumberText::integer(value).append_to(&mut self.bytes);
        self.bytes.extend_from_slice(b"\r\n");
    }

    fn bulk(&mut self, bytes: &[u8]) {
        if self.bytes.len() < self.limit {
            write_bulk(&mut self.bytes, bytes);
        }
    }

    fn bulk_pieces(&mut self, len: usize, pieces: &mut dyn Iterator<Item = Bytes>) {
        if self.size() < self.limit {
            write_header(&mut self.bytes, b'$', len);
            match &mut self.borrowed {
                Some(borrowed) => {
                    borrowed.pieces.extend(pieces.map(|piece| (self.bytes.len(), piece)));
                    borrowed.len += len;
                }
                None => pieces.for_each(|piece| self.bytes.extend_from_slice(&piece)),
            }
            self.bytes.extend_from_slice(b"\r\n");
        }
    }

    fn null(&mut self) {
        self.bytes.extend_from_slice(self.pick::<&[u8]>(b"$-1\r\n", b"_\r\n"));
    }

    fn null_array(&mut self) {
        self.bytes.extend_from_slice(self.pick::<&[u8]>(b"*-1\r\n", b"_\r\n"));
    }

    fn double(&mut self, value: f64) {
        self.line_or_bulk(b',', &NumberText::float(value));
    }

    fn decimal(&mut self, text: &[u8]) {
        self.line_or_bulk(b',', text);
    }

    fn boolean(&mut self, value: bool) {
        self.bytes.extend_from_slice(if value {
            self.pick(b":1\r\n", b"#t\r\n")
        } else {
            self.pick(b":0\r\n", b"#f\r\n")
        });
    }

    fn big_number(&mut self, digits: &[u8]) {
        self.line_or_bulk(b'(', digits);
    }

    fn verbatim(&mut self, format: [u8; 3], text: &[u8]) {
        if self.protocol == Protocol::Resp2 {
            return self.bulk(text);
        }
        write_header(&mut self.bytes, b'=', text.len() + 4);
        for part in [&format, &b":"[..], text, b"\r\n"] {
            self.bytes.extend_from_slice(part);
        }
    }

    fn array(&mut self, len: usize) {
        write_header(&mut self.bytes, b'*', len);
    }

    fn map(&mut self, pairs: usize) {
        let (kind, len) = self.pick((b'*', pairs * 2), (b'%', pairs));
        write_header(&mut self.bytes, kind, len);
    }

    fn set(&mut self, len: usize) {
        let kind = self.pick(b'*', b'~');
        write_header(&mut self.bytes, kind, len);
    }

    fn push(&mut self, len: usize) {
        let kind = self.pick(b'*', b'>');
        write_header(&mut self.bytes, kind, len);
    }

    fn open_array(&mut self) -> OpenArray {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(b"*0\r\n");
        OpenArray(start)
    }

    fn close_array(&mut self, OpenArray(start): OpenArray, len: usize) {
        self.bytes.splice(start + 1..start + 2, NumberText::integer(len).iter().copied());
    }
}
