//! Reads the log's frames, and tells a torn tail from damage.
//!
//! A process that dies leaves a frame cut short. A power cut can also leave sectors of zeros with whole frames after
//! them, but only in what had not been synced. Anything else is damage.

use std::io::{self, BufReader, Read};
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::disk::File;
use super::error::InFile;
use super::frame::{self, FIRST_FRAME, FrameHeader, FrameKind, FramePlace, HEADER_LEN};
use super::manifest::segment_name;
use super::sealed::checksum;
use super::{Disk, Error, Result};

const BUFFER_LEN: usize = 256 << 10;
const SECTOR: u64 = 512;

/// Where the sound part of the log ends, and what lies beyond.
pub struct Ending {
    pub place: FramePlace,
    pub bytes_after: u64,
    /// The frames beyond whose headers are intact.
    pub frames_after: Vec<(FramePlace, FrameHeader)>,
    /// Set unless what lies beyond is a torn tail.
    pub damage: Option<Error>,
}

struct SegmentFile {
    number: u64,
    name: String,
    file: Arc<dyn File>,
    size: u64,
}

/// Why reading a segment stopped.
enum ScanStop {
    Closed,
    /// The file ends at a frame's start, or inside the frame.
    Short,
    BadHeader,
    BadPayload {
        end: u64,
    },
}

pub type Visit<'a> = dyn FnMut(FramePlace, FrameHeader, &[u8]) -> Result<()> + 'a;

/// Visits each sound frame, in order.
pub fn scan(disk: &Arc<dyn Disk>, numbers: RangeInclusive<u64>, visit: &mut Visit) -> Result<Ending> {
    let (mut segments, mut unusable) = (Vec::new(), None);
    for number in numbers {
        match SegmentFile::open(disk, number) {
            Ok(segment) => segments.push(segment),
            Err(error) if error.is_damage && !segments.is_empty() => {
                unusable = Some(error);
                break;
            }
            Err(error) => return Err(error),
        }
    }
    for (index, segment) in segments.iter().enumerate() {
        let (at, stop) = segment.read(visit)?;
        let later = &segments[index + 1..];
        if matches!(stop, ScanStop::Closed) && !later.is_empty() {
            continue;
        }
        let unusable = unusable.filter(|_| matches!(stop, ScanStop::Closed));
        let mut ending = segment.ending(at, stop, later)?;
        if at == FIRST_FRAME && index == 0 {
            return Err(Error::damage(&segment.name, "the file is damaged: its first frame is unreadable").at(at));
        } else if at == FIRST_FRAME {
            // A segment that has not started adds nothing, and the one before it is reopened without its end.
            let before = &segments[index - 1];
            ending.place = FramePlace { segment: before.number, at: before.read(&mut |_, _, _| Ok(()))?.0 };
        }
        ending.damage = unusable.or(ending.damage);
        return Ok(ending);
    }
    Err(Error::damage(super::manifest::FORMAT.file, "it names no segment"))
}

impl SegmentFile {
    fn open(disk: &Arc<dyn Disk>, number: u64) -> Result<Self> {
        let name = segment_name(number);
        let file = disk.require(&name)?;
        let mut header = Vec::new();
        file.reader_at(0).take(FIRST_FRAME).read_to_end(&mut header).in_file(&name)?;
        let version = header.strip_prefix(frame::MAGIC).and_then(<[u8]>::first_chunk).copied().map(u32::from_le_bytes);
        match version {
            Some(version) if version > frame::VERSION => {
                Err(Error::newer(&name, version.into(), frame::VERSION.into()))
            }
            _ if header == frame::segment_header(number) => {
                Ok(Self { size: file.size().in_file(&name)?, number, name, file })
            }
            _ => Err(Error::damage(&name, "the file is damaged: it does not start as this segment should").at(0)),
        }
    }

    /// Returns the start of the frame at which it stopped.
    fn read(&self, visit: &mut Visit) -> Result<(u64, ScanStop)> {
        let mut input = BufReader::with_capacity(BUFFER_LEN, self.file.reader_at(FIRST_FRAME));
        let (mut at, mut bytes, mut payload) = (FIRST_FRAME, [0; HEADER_LEN], Vec::new());
        while self.size - at >= HEADER_LEN as u64 {
            let place = FramePlace { segment: self.number, at };
            input.read_exact(&mut bytes).in_file(&self.name)?;
            let Some(header) = FrameHeader::decode(&bytes, place) else { return Ok((at, ScanStop::BadHeader)) };
            let end = at + HEADER_LEN as u64 + header.len;
            if end > self.size {
                break;
            }
            payload.resize(header.len as usize, 0);
            input.read_exact(&mut payload).in_file(&self.name)?;
            if checksum(&payload) != header.checksum {
                return Ok((at, ScanStop::BadPayload { end }));
            } else if header.kind == FrameKind::End {
                return Ok((at, ScanStop::Closed));
            }
            visit(place, header, &payload)?;
            at = end;
        }
        Ok((at, ScanStop::Short))
    }

    fn ending(&self, at: u64, stop: ScanStop, later: &[Self]) -> Result<Ending> {
        let mut frames_after = Vec::new();
        self.search(at + 1, &mut frames_after).in_file(&self.name)?;
        let is_last_frame = frames_after.is_empty();
        for segment in later {
            segment.search(FIRST_FRAME, &mut frames_after).in_file(&segment.name)?;
        }
        let was_synced = frames_after
            .iter()
            .any(|(place, header)| header.synced.is_some_and(|synced| place.segment > self.number || synced > at));
        let has_hole = |end| self.has_hole(at, end).in_file(&self.name);
        let fault = match stop {
            ScanStop::Closed => Some("the segment that follows it is not in the manifest"),
            ScanStop::Short => was_synced.then_some("it ends too early"),
            ScanStop::BadHeader => (was_synced || !(is_last_frame || has_hole(at + HEADER_LEN as u64)?))
                .then_some("a frame's header is wrong"),
            ScanStop::BadPayload { end } => (was_synced || !has_hole(end)?).then_some("a frame's checksum is wrong"),
        };
        Ok(Ending {
            place: FramePlace { segment: self.number, at },
            bytes_after: self.size - at + later.iter().map(|segment| segment.size - FIRST_FRAME).sum::<u64>(),
            frames_after,
            damage: fault.map(|fault| Error::damage(&self.name, format!("the file is damaged: {fault}")).at(at)),
        })
    }

    /// Tries every position for an intact header.
    fn search(&self, mut from: u64, found: &mut Vec<(FramePlace, FrameHeader)>) -> io::Result<()> {
        let mut bytes = Vec::new();
        while from < self.size {
            bytes.clear();
            self.file.reader_at(from).take((BUFFER_LEN + HEADER_LEN - 1) as u64).read_to_end(&mut bytes)?;
            for (at, window) in (from..).zip(bytes.array_windows()) {
                let place = FramePlace { segment: self.number, at };
                found.extend(FrameHeader::decode(window, place).map(|header| (place, header)));
            }
            from += BUFFER_LEN as u64;
        }
        Ok(())
    }

    /// Whether a sector that holds some of these bytes is all zeros from `start` on.
    fn has_hole(&self, mut start: u64, end: u64) -> io::Result<bool> {
        let (mut input, mut sector) = (BufReader::new(self.file.reader_at(start)), Vec::new());
        while start < end {
            let len = SECTOR - start % SECTOR;
            sector.clear();
            input.by_ref().take(len).read_to_end(&mut sector)?;
            if sector.iter().all(|byte| *byte == 0) {
                return Ok(true);
            }
            start += len;
        }
        Ok(false)
    }
}
