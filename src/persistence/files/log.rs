//! Appends to the log, and syncs it.
//!
//! An append is one write call. It never waits for a sync, which holds the lock only before and after the disk works.
//! Space is set aside ahead of the writes, so a full disk is found while the writes under way still fit.

use std::io::{self, IoSlice};
use std::sync::Arc;

use parking_lot::Mutex;

use super::disk::{File, OpenMode};
use super::error::InFile;
use super::frame::{self, FrameHeader, FrameKind, FramePlace, HEADER_LEN};
use super::manifest::segment_name;
use super::sealed::checksum;
use super::{Bookmark, Disk, Result};
use crate::effects::{Encoded, Targets};

/// The space that is kept set aside. It is topped up by as much again.
const HEADROOM: u64 = 2 << 20;
/// On a disk that is too small for that, a small log gets by with less, down to this.
const LEAST_HEADROOM: u64 = 32 << 10;

/// One file of the log.
pub struct LogSegment {
    file: Arc<dyn File>,
    number: u64,
    size: u64,
    reserved: u64,
    /// The full headroom could not be had.
    is_tight: bool,
    /// What the next frame may claim.
    synced: Option<u64>,
    /// The size after the last frame that was not a mark.
    data_size: u64,
    /// The size after its first frame.
    empty_size: u64,
}

impl LogSegment {
    /// A new, empty segment that will survive a power cut.
    pub(super) fn create(disk: &dyn Disk, number: u64) -> Result<Self> {
        let create = || {
            let file = disk.open(&segment_name(number), OpenMode::Create)?;
            file.write_all_at(&mut [IoSlice::new(&frame::segment_header(number))], 0)?;
            file.sync()?;
            disk.sync().map(|()| file)
        };
        Ok(Self::new(create().in_file(&segment_name(number))?, number, frame::FIRST_FRAME))
    }

    /// An existing segment, cut to `size` and synced.
    pub(super) fn reopen(disk: &dyn Disk, number: u64, size: u64) -> Result<Self> {
        let reopen = || {
            let file = disk.open(&segment_name(number), OpenMode::Write)?;
            file.truncate(size)?;
            file.sync().map(|()| file)
        };
        Ok(Self::new(reopen().in_file(&segment_name(number))?, number, size))
    }

    fn new(file: Arc<dyn File>, number: u64, size: u64) -> Self {
        Self {
            file,
            number,
            size,
            reserved: size,
            is_tight: false,
            synced: None,
            data_size: size,
            empty_size: frame::FIRST_FRAME,
        }
    }

    fn start(&mut self, history: &[u8], offset: u64, stream_db: usize) -> Result<()> {
        let payload = [&(stream_db as u32).to_le_bytes()[..], history].concat();
        self.append(FrameKind::Start, &payload, offset).in_file(&segment_name(self.number))?;
        self.empty_size = self.size;
        Ok(())
    }

    #[inline]
    fn append(&mut self, kind: FrameKind, payload: &[u8], offset: u64) -> io::Result<()> {
        let header =
            FrameHeader { kind, len: payload.len() as u64, offset, checksum: checksum(payload), synced: self.synced };
        let header = header.encode(FramePlace { segment: self.number, at: self.size });
        if let Err(error) = self.file.write_all_at(&mut [IoSlice::new(&header), IoSlice::new(payload)], self.size) {
            // Should this fail too, the next frame overwrites the remains, or recovery cuts them off.
            let _ = self.file.truncate(self.size);
            self.reserved = self.size;
            return Err(error);
        }
        self.size += (HEADER_LEN + payload.len()) as u64;
        if kind != FrameKind::Mark {
            self.data_size = self.size;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn reserve(&mut self, bytes: u64) -> io::Result<u64> {
        let (end, least) = (self.size + bytes, (self.size / 8).clamp(LEAST_HEADROOM, HEADROOM));
        if end + if self.is_tight { least } else { HEADROOM } > self.reserved {
            self.is_tight = self.reserve_to(end + 2 * HEADROOM).is_err();
        }
        if end + least > self.reserved {
            self.reserve_to(end + least + LEAST_HEADROOM)?;
        }
        Ok(self.reserved - least - self.size)
    }

    fn reserve_to(&mut self, end: u64) -> io::Result<()> {
        let from = self.reserved.max(self.size);
        self.file.reserve(from, end - from).map(|()| self.reserved = end)
    }
}

/// How far the log reaches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reach {
    /// The outbox's position.
    pub position: u64,
    pub offset: u64,
}

/// While it is off it writes nothing, but still follows the stream's position.
#[derive(Default)]
pub struct Log {
    tail: Mutex<LogEnd>,
    /// Syncs take turns, as a failure may be reported to only one of them.
    syncing: Mutex<()>,
}

#[derive(Default)]
struct LogEnd {
    segment: Option<LogSegment>,
    /// Closed segments that have yet to be synced, and the size of all those since the base.
    closed: Vec<LogSegment>,
    closed_size: u64,
    written: Reach,
    history: Vec<u8>,
    is_history_logged: bool,
    /// Recovery would not find the open segment, because it follows from no other and has no base yet.
    is_detached: bool,
    /// A sync failed while this segment was open. The kernel may have dropped the data and will not say so again, so
    /// nothing counts as synced until a later segment's base has made that data needless.
    failed_in: Option<u64>,
}

impl LogEnd {
    #[inline]
    fn log_history(&mut self) -> io::Result<()> {
        if let Some(segment) = self.segment.as_mut().filter(|_| !self.is_history_logged) {
            segment.append(FrameKind::History, &self.history, self.written.offset)?;
            self.is_history_logged = true;
        }
        Ok(())
    }
}

impl Log {
    /// Appends a round of transactions, whole or not at all.
    #[inline]
    pub fn append(&self, effects: &Encoded, end: Reach) -> io::Result<()> {
        let mut tail = self.tail.lock();
        tail.log_history()?;
        match &mut tail.segment {
            Some(segment) if effects.restricted.is_empty() => {
                segment.append(FrameKind::Stream, &effects.bytes, end.offset)?
            }
            Some(segment) => {
                let payload = effects.for_target(Targets::DISK).collect::<Vec<_>>().concat();
                segment.append(FrameKind::Local, &payload, end.offset)?;
            }
            None => {}
        }
        tail.written = end;
        Ok(())
    }

    /// Makes sure of space for `bytes` and the headroom. Returns how many bytes now fit, the headroom apart.
    #[inline]
    pub fn reserve(&self, bytes: u64) -> io::Result<u64> {
        self.tail.lock().segment.as_mut().map_or(Ok(bytes + HEADROOM), |segment| segment.reserve(bytes))
    }

    /// If the history cannot be logged now, nothing else is before it has been.
    pub fn set_history(&self, history: &[u8]) {
        let mut tail = self.tail.lock();
        (tail.history, tail.is_history_logged) = (history.into(), false);
        let _ = tail.log_history();
    }

    pub fn history(&self) -> Vec<u8> {
        self.tail.lock().history.clone()
    }

    /// The number of the open segment, unless the log is off.
    pub fn segment_number(&self) -> Option<u64> {
        self.tail.lock().segment.as_ref().map(|segment| segment.number)
    }

    /// The bytes logged since the base.
    pub fn size(&self) -> u64 {
        let tail = self.tail.lock();
        tail.closed_size + tail.segment.as_ref().map_or(0, |segment| segment.data_size - segment.empty_size)
    }

    pub fn is_detached(&self) -> bool {
        self.tail.lock().is_detached
    }

    /// Whether only a new base can make the log safe to recover from.
    pub fn needs_base(&self) -> bool {
        let tail = self.tail.lock();
        tail.is_detached || tail.failed_in.is_some()
    }

    /// Takes up the stream at `position`, in a recovered segment if there is one.
    pub(super) fn resume(&self, segment: Option<LogSegment>, closed_size: u64, bookmark: &Bookmark) {
        let mut tail = self.tail.lock();
        let (history, written) = (bookmark.history.clone(), Reach { offset: bookmark.offset, ..tail.written });
        *tail = LogEnd { segment, closed_size, written, history, is_history_logged: true, ..LogEnd::default() };
    }

    /// Carries on in a new segment, whose base will be the data as it is now. This switches the log on if it was off.
    pub fn roll_over(&self, mut next: LogSegment, stream_db: usize) -> Result<()> {
        let tail = &mut *self.tail.lock();
        // In this order, a segment that has ended always has a successor that has started.
        next.start(&tail.history, tail.written.offset, stream_db)?;
        match &mut tail.segment {
            Some(segment) if !tail.is_detached => {
                segment.append(FrameKind::End, &[], tail.written.offset).in_file(&segment_name(segment.number))?;
                tail.closed_size += segment.size;
            }
            _ => tail.is_detached = true,
        }
        tail.closed.extend(tail.segment.replace(next));
        tail.is_history_logged = true;
        Ok(())
    }

    /// Jumps to another stream, as after a full sync. `next` is its first segment, if the log is on.
    pub fn restart(&self, next: Option<LogSegment>, bookmark: &Bookmark) -> Result<()> {
        let tail = &mut *self.tail.lock();
        (tail.history, tail.written.offset, tail.is_history_logged) = (bookmark.history.clone(), bookmark.offset, true);
        let Some(next) = next else { return Ok(()) };
        tail.is_detached = true;
        tail.closed.extend(tail.segment.take());
        tail.segment.insert(next).start(&bookmark.history, bookmark.offset, bookmark.stream_db)
    }

    pub(super) fn switch_off(&self) {
        let mut tail = self.tail.lock();
        let fresh = LogEnd { history: tail.history.clone(), written: tail.written, ..LogEnd::default() };
        let old = std::mem::replace(&mut *tail, fresh);
        drop((tail, old));
    }

    /// Syncs the open segment alone, before its base is made the start of the log.
    pub(super) fn sync_open_segment(&self) -> io::Result<()> {
        let _turn = self.syncing.lock();
        let tail = self.tail.lock();
        let Some((file, number)) = tail.segment.as_ref().map(|open| (open.file.clone(), open.number)) else {
            return Ok(());
        };
        if tail.failed_in == Some(number) {
            return Err(earlier_failure());
        }
        drop(tail);
        file.sync().inspect_err(|_| self.tail.lock().failed_in = Some(number))
    }

    /// The open segment's base is now the start of the log.
    pub(super) fn forget_closed_segments(&self) {
        let mut tail = self.tail.lock();
        let number = tail.segment.as_ref().map(|segment| segment.number);
        tail.failed_in = tail.failed_in.filter(|failed| Some(*failed) == number);
        (tail.is_detached, tail.closed_size) = (false, 0);
        let closed = std::mem::take(&mut tail.closed);
        drop((tail, closed));
    }

    /// Forces everything appended so far to the disk. `None` means that the log first needs its base.
    pub fn sync(&self) -> io::Result<Option<Reach>> {
        let _turn = self.syncing.lock();
        let mut tail = self.tail.lock();
        let written = tail.written;
        let (open, number, size) = match &tail.segment {
            _ if tail.failed_in.is_some() => return Err(earlier_failure()),
            _ if tail.is_detached => return Ok(None),
            Some(open) if open.synced < Some(open.data_size) => (open.file.clone(), open.number, open.size),
            _ => return Ok(Some(written)),
        };
        let closed = std::mem::take(&mut tail.closed);
        drop(tail);

        let outcome = closed.into_iter().map(|segment| segment.file).chain([open]).try_for_each(|file| file.sync());

        let mut tail = self.tail.lock();
        if let Some(segment) = tail.segment.as_mut().filter(|segment| segment.number == number) {
            segment.synced = outcome.is_ok().then_some(size);
        }
        tail.failed_in = outcome.is_err().then_some(number);
        outcome.map(|()| Some(written))
    }

    /// Notes in the log that all of it is synced, if that is so. Damage to its last frames then cannot pass for a tear.
    pub fn mark(&self) {
        let tail = &mut *self.tail.lock();
        if let Some(segment) = tail.segment.as_mut().filter(|s| s.synced == Some(s.size) && s.size == s.data_size) {
            // The log is just as valid without it.
            let _ = segment.append(FrameKind::Mark, &[], tail.written.offset);
        }
    }

    /// Syncs and marks the log for a clean stop, and gives back the space that was set aside.
    pub fn close(&self) -> io::Result<()> {
        self.sync()?;
        self.mark();
        let mut tail = self.tail.lock();
        let Some(segment) = &mut tail.segment else { return Ok(()) };
        segment.reserved = segment.size;
        segment.file.truncate(segment.size)
    }
}

fn earlier_failure() -> io::Error {
    io::Error::other("an earlier fsync failed")
}
