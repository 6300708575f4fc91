//! Reading files into the server's data: snapshots, and the log.

use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::BytesMut;
use moonwake_replica::Batch;

use super::disk::File;
use super::error::InFile;
use super::frame::{FrameKind, HEADER_LEN, Place};
use super::manifest::{base_name, segment_name};
use super::scan::{Ending, scan};
use super::{Disk, Error, Position, Result};
use crate::config::Config;
use crate::engine::{tracking, unix_millis};
use crate::rdb::{self, Image, Loaded, Reader};
use crate::store::{Moment, Store};

/// Logged transactions are applied about this many bytes at a time.
pub const BATCH_LEN: usize = 64 << 10;

/// Takes what the files hold. Its errors are the reasons to show.
pub trait Sink {
    fn replace_keys(&mut self, store: Store);
    /// Loads libraries, in place of any with the same names.
    fn add_libraries(&mut self, sources: &[Vec<u8>]) -> Result<(), String>;
    /// `db` is the selected database, before and after.
    fn apply(&mut self, db: &mut usize, transactions: &Batch) -> Result<(), String>;
}

/// The server's data, as recovery sees it.
pub trait Dataset: Sink {
    /// Shows bytes of the replication stream that were applied. There may be gaps between calls.
    fn passed(&mut self, stream: &[u8], end_offset: u64);
    fn has_keys(&mut self) -> bool;
    /// The sources, in name order.
    fn libraries(&mut self) -> Vec<Vec<u8>>;
    fn image(&mut self) -> Image;
}

/// How many bytes there are to load, and how many have been.
#[derive(Default)]
pub struct Progress {
    pub total: AtomicU64,
    pub loaded: AtomicU64,
}

impl Progress {
    pub(super) fn expect(&self, bytes: u64) {
        self.total.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(super) fn advance(&self, bytes: usize) {
        self.loaded.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

struct Counted<'a, R>(R, &'a Progress);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.advance(*count))
    }
}

pub fn read_snapshot_file(disk: &Arc<dyn Disk>, name: &str, config: &Config, progress: &Progress) -> Result<Loaded> {
    let file = disk.find(name).in_file(name)?.ok_or_else(|| Error::damage(name, "the file is missing"))?;
    Ok(read_snapshot(&*file, name, config, progress)?.0)
}

/// Also returns where the snapshot ends.
pub fn read_snapshot(file: &dyn File, name: &str, config: &Config, progress: &Progress) -> Result<(Loaded, u64)> {
    let mut input = Counted(file.reader_at(0), progress);
    let mut reader = Reader::of_stream(&mut input);
    match rdb::read_snapshot(&mut reader, config.databases, &Moment::loading(unix_millis(), tracking(config))) {
        Ok(loaded) => Ok((loaded, reader.position())),
        Err(error) => Err(Error::new(name, error).at(reader.position())),
    }
}

pub fn install(dataset: &mut dyn Sink, loaded: Loaded, name: &str) -> Result<()> {
    dataset.add_libraries(&loaded.libraries).in_file(name)?;
    dataset.replace_keys(loaded.store);
    Ok(())
}

/// Applies `bytes`, which must be whole transactions, and leaves it empty.
pub fn apply_all(dataset: &mut dyn Sink, db: &mut usize, bytes: &mut BytesMut) -> Result<(), String> {
    while !bytes.is_empty() {
        let batch = Batch::cut(bytes, 0).map_err(|error| error.to_string())?;
        dataset.apply(db, &batch.ok_or("a transaction is incomplete")?)?;
    }
    Ok(())
}

/// Loads the base and replays the segments. Damage is an error, and a torn tail is left for the caller to cut.
pub fn load_log(
    disk: &Arc<dyn Disk>,
    numbers: RangeInclusive<u64>,
    config: &Config,
    dataset: &mut dyn Dataset,
    progress: &Progress,
) -> Result<(Position, Ending)> {
    let base = base_name(*numbers.start());
    install(dataset, read_snapshot_file(disk, &base, config, progress)?, &base)?;

    let (mut position, mut waiting) = (Position::default(), Waiting::default());
    let ending = scan(disk, numbers, &mut |place, header, payload| {
        progress.advance(HEADER_LEN + payload.len());
        if header.kind == FrameKind::Start || waiting.bytes.len() >= BATCH_LEN {
            waiting.apply(dataset, &mut position.stream_db)?;
        }
        position.offset = header.offset;
        match header.kind {
            FrameKind::Start => {
                let invalid = || Error::new(&segment_name(place.segment), "it selects a database beyond 'databases'");
                let (db, history) = payload.split_first_chunk().ok_or_else(invalid)?;
                let db = Some(u32::from_le_bytes(*db) as usize).filter(|db| *db < config.databases);
                (position.stream_db, position.history) = (db.ok_or_else(invalid)?, history.into());
            }
            FrameKind::History => position.history = payload.into(),
            FrameKind::Stream | FrameKind::Local => {
                waiting.start.get_or_insert(place);
                waiting.bytes.extend_from_slice(payload);
                if header.kind == FrameKind::Stream {
                    dataset.passed(payload, header.offset);
                }
            }
            FrameKind::Mark | FrameKind::End => {}
        }
        Ok(())
    })?;
    if let Some(damage) = ending.damage {
        return Err(damage);
    }
    waiting.apply(dataset, &mut position.stream_db)?;
    Ok((position, ending))
}

#[derive(Default)]
struct Waiting {
    bytes: BytesMut,
    start: Option<Place>,
}

impl Waiting {
    fn apply(&mut self, dataset: &mut dyn Dataset, db: &mut usize) -> Result<()> {
        let Some(start) = self.start.take() else { return Ok(()) };
        apply_all(dataset, db, &mut self.bytes).map_err(|why| {
            Error::new(&segment_name(start.segment), format!("a transaction from here on cannot be applied: {why}"))
                .at(start.at)
        })
    }
}
