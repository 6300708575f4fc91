//! Finds the end of a snapshot, which is announced by its length or by a closing mark.

use bytes::{Buf, Bytes, BytesMut};
use memchr::memmem;

use crate::Error;
use moonwake_resp::parse_integer;

const MARK_LEN: usize = 40;

pub(crate) enum Transfer {
    Sized { left: u64 },
    Marked { mark: [u8; MARK_LEN] },
}

pub(crate) enum Piece {
    Chunk(Bytes),
    End,
}

impl Transfer {
    /// Reads `$length` or `$EOF:mark`.
    pub fn announced_by(line: &[u8]) -> Result<Self, Error> {
        let transfer = match line {
            [b'-', error @ ..] => return Err(Error::refused("the snapshot", error)),
            [b'$', b'E', b'O', b'F', b':', mark @ ..] => mark.try_into().ok().map(|mark| Self::Marked { mark }),
            [b'$', len @ ..] => parse_integer(len).and_then(|len| len.try_into().ok()).map(|left| Self::Sized { left }),
            _ => None,
        };
        transfer.ok_or_else(|| Error::unexpected("a snapshot", line))
    }

    pub fn bytes_left(&self) -> Option<u64> {
        match self {
            Self::Sized { left } => Some(*left),
            Self::Marked { .. } => None,
        }
    }

    /// Takes what surely belongs to the snapshot, and leaves the stream that may follow it.
    pub fn take(&mut self, input: &mut BytesMut) -> Option<Piece> {
        let len = match self {
            Self::Sized { left: 0 } => return Some(Piece::End),
            Self::Sized { left } => {
                let len = (*left).min(input.len() as u64);
                *left -= len;
                len as usize
            }
            Self::Marked { mark } => match memmem::find(input, mark) {
                Some(0) => {
                    input.advance(MARK_LEN);
                    return Some(Piece::End);
                }
                Some(len) => len,
                None => input.len().saturating_sub(MARK_LEN - 1),
            },
        };
        (len > 0).then(|| Piece::Chunk(input.split_to(len).freeze()))
    }
}
