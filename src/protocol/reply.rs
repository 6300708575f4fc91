//! The sink that a handler answers into: RESP bytes for a socket, or Lua values for a script.

use bytes::Bytes;

use super::{Error, RespReply};
use crate::text::{NumberText, parse_float};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

/// An array whose length is not known yet. The number means something only to the sink that gave it.
#[must_use]
pub struct OpenArray(pub usize);

/// Handlers name RESP3 shapes, and the sink lowers them for RESP2. An aggregate is followed by exactly its items.
pub trait Reply {
    fn protocol(&self) -> Protocol;
    /// Takes effect from the next value.
    fn set_protocol(&mut self, protocol: Protocol);

    fn status(&mut self, text: &[u8]);
    fn error(&mut self, error: &Error);
    fn integer(&mut self, value: i64);
    fn bulk(&mut self, bytes: &[u8]);
    fn null(&mut self);
    fn null_array(&mut self);
    fn double(&mut self, value: f64);
    fn boolean(&mut self, value: bool);
    fn big_number(&mut self, digits: &[u8]);
    fn verbatim(&mut self, format: [u8; 3], text: &[u8]);

    fn array(&mut self, len: usize);
    fn map(&mut self, pairs: usize);
    fn set(&mut self, len: usize);
    /// A pub/sub message or confirmation.
    fn push(&mut self, len: usize);
    fn open_array(&mut self) -> OpenArray;
    fn close_array(&mut self, array: OpenArray, len: usize);

    /// For a caller that may have to take back part of a reply.
    fn as_resp(&mut self) -> Option<&mut RespReply> {
        None
    }

    /// A number with more digits than a double has.
    fn decimal(&mut self, text: &[u8]) {
        match parse_float(text).filter(|_| self.protocol() == Protocol::Resp3) {
            Some(value) => self.double(value),
            None => self.bulk(text),
        }
    }

    fn ok(&mut self) {
        self.status(b"OK");
    }

    fn count(&mut self, count: usize) {
        self.integer(count as i64);
    }

    /// A long bulk string of `len` bytes, in pieces that may be kept instead of copied.
    fn bulk_pieces(&mut self, len: usize, pieces: &mut dyn Iterator<Item = Bytes>) {
        let mut bytes = Vec::with_capacity(len);
        pieces.for_each(|piece| bytes.extend_from_slice(&piece));
        self.bulk(&bytes);
    }

    fn bulk_or_null(&mut self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => self.bulk(bytes),
            None => self.null(),
        }
    }

    /// Several bulk strings, such as the names and values of a map.
    fn texts(&mut self, texts: &[&str]) {
        texts.iter().for_each(|text| self.bulk(text.as_bytes()));
    }

    fn bulk_integer(&mut self, value: i64) {
        self.bulk(&NumberText::integer(value));
    }

    /// A list of pairs, such as members with scores: flat in RESP2, nested in RESP3. Start each with [`Reply::pair`].
    fn pairs(&mut self, len: usize) {
        self.array(if self.protocol() == Protocol::Resp2 { len * 2 } else { len });
    }

    fn pair(&mut self) {
        if self.protocol() == Protocol::Resp3 {
            self.array(2);
        }
    }
}

/// For callers that want no answer, such as a replica applying its stream.
pub struct Discard;

impl Reply for Discard {
    fn protocol(&self) -> Protocol {
        Protocol::Resp2
    }
    fn set_protocol(&mut self, _: Protocol) {}
    fn status(&mut self, _: &[u8]) {}
    fn error(&mut self, _: &Error) {}
    fn integer(&mut self, _: i64) {}
    fn bulk(&mut self, _: &[u8]) {}
    fn null(&mut self) {}
    fn null_array(&mut self) {}
    fn double(&mut self, _: f64) {}
    fn boolean(&mut self, _: bool) {}
    fn big_number(&mut self, _: &[u8]) {}
    fn verbatim(&mut self, _: [u8; 3], _: &[u8]) {}
    fn array(&mut self, _: usize) {}
    fn map(&mut self, _: usize) {}
    fn set(&mut self, _: usize) {}
    fn push(&mut self, _: usize) {}
    fn open_array(&mut self) -> OpenArray {
        OpenArray(0)
    }
    fn close_array(&mut self, _: OpenArray, _: usize) {}
}
