//! The bytes of a log segment. Numbers are little-endian, and checksums are CRC-64/XZ.
//!
//! ```text
//! segment: "MOONWAKE" | version (4) | segment number (8) | frames
//! frame:   kind (1) | payload length (7) | stream offset (8) | payload checksum (8) | unsynced (4) | check (4) | payload
//! ```
//!
//! `check` covers the rest of the header, the segment's number and the frame's place in it. So a length is trusted only
//! when it is right, and a frame that a client stored inside a value is never taken for one.

use super::sealed::checksum;

pub const MAGIC: &[u8; 8] = b"MOONWAKE";
pub const VERSION: u32 = 1;
pub const FIRST_FRAME: u64 = 20;
pub const HEADER_LEN: usize = 32;

const NO_CLAIM: u32 = u32::MAX;

pub fn segment_header(number: u64) -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes(), &number.to_le_bytes()].concat()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    /// Opens a segment: the stream's database (4 bytes), then its history.
    Start = 1,
    /// Whole transactions, exactly as replicas get them.
    Stream,
    /// Whole transactions that differ from what replicas get.
    Local,
    /// The stream goes on under another history.
    History,
    /// Has no payload: it is there for what its header says is synced.
    Mark,
    /// Closes a segment.
    End,
}

/// Where a frame is.
#[derive(Clone, Copy)]
pub struct FramePlace {
    pub segment: u64,
    pub at: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct FrameHeader {
    pub kind: FrameKind,
    pub len: u64,
    /// The replication offset after this frame.
    pub offset: u64,
    pub checksum: u64,
    /// When this was written, the segment had been synced up to here, and all earlier segments in full.
    pub synced: Option<u64>,
}

impl FrameHeader {
    #[inline]
    pub fn encode(&self, place: FramePlace) -> [u8; HEADER_LEN] {
        let unsynced = self.synced.and_then(|synced| u32::try_from(place.at - synced).ok()).unwrap_or(NO_CLAIM);
        let mut words = [self.kind as u64 | self.len << 8, self.offset, self.checksum, unsynced.into()];
        words[3] |= check(words, place) << 32;
        let mut bytes = [0; HEADER_LEN];
        bytes.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        bytes
    }

    #[inline]
    pub fn decode(bytes: &[u8; HEADER_LEN], place: FramePlace) -> Option<Self> {
        use FrameKind::*;
        let kind = *[Start, Stream, Local, History, Mark, End].get(usize::from(bytes[0]).checked_sub(1)?)?;
        let [first, offset, checksum, last] = std::array::from_fn(|at| u64::from_le_bytes(bytes.as_chunks().0[at]));
        let unsynced = last as u32;
        let synced = place.at.checked_sub(unsynced.into()).filter(|_| unsynced != NO_CLAIM);
        let is_intact = check([first, offset, checksum, unsynced.into()], place) == last >> 32;
        is_intact.then_some(Self { kind, len: first >> 8, offset, checksum, synced })
    }
}

#[inline]
fn check([a, b, c, d]: [u64; 4], place: FramePlace) -> u64 {
    checksum([a, b, c, d, place.segment, place.at].map(u64::to_le_bytes).as_flattened()) & 0xffff_ffff
}
