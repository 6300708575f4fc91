//! Reading files into the data: snapshots, commands, and the log.

use std::fmt::Display;
use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::BytesMut;
use moonwake_replica::{Batch, Command};
use tracing::warn;

use super::dataset::{Dataset, key_count, merged};
use super::error::InFile;
use super::frame::{FrameKind, FramePlace, HEADER_LEN};
use super::manifest::{base_name, segment_name};
use super::scan::{Ending, scan};
use super::sealed::checksum;
use super::{Bookmark, Disk, Error, Result};
use crate::config::Config;
use crate::engine::{ReplayError, tracking, unix_millis};
use crate::protocol;
use crate::rdb::{self, Loaded, Reader};
use crate::scripting::Libraries;
use crate::store::Moment;

/// Commands are applied about this many bytes at a time.
pub const BATCH_LEN: usize = 64 << 10;
/// Further commands that are left out are only counted.
pub const MAX_NAMED_COMMANDS: usize = 100;

/// How many bytes there are to load, and how many have been.
#[derive(Default)]
pub struct LoadProgress {
    pub total: AtomicU64,
    pub loaded: AtomicU64,
}

impl LoadProgress {
    pub(super) fn expect(&self, bytes: u64) {
        self.total.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(super) fn advance(&self, bytes: usize) {
        self.loaded.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

struct Counted<'a, R>(R, &'a LoadProgress);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.advance(*count))
    }
}

pub fn read_snapshot_file(disk: &Arc<dyn Disk>, name: &str, config: &Config) -> Result<Loaded> {
    let (loaded, end) = read_snapshot(disk, name, config, &LoadProgress::default());
    end.map(|_| loaded)
}

/// Gives as much as could be read, and where the snapshot ends.
fn read_snapshot(disk: &Arc<dyn Disk>, name: &str, config: &Config, progress: &LoadProgress) -> (Loaded, Result<u64>) {
    let (mut loaded, moment) = (Loaded::empty(config), Moment::loading(unix_millis(), tracking(config)));
    let end = disk.require(name).and_then(|file| {
        let mut input = Counted(file.reader_at(0), progress);
        let mut reader = Reader::of_stream(&mut input);
        let error = match loaded.read(&mut reader, &moment) {
            Ok(()) => return Ok(reader.position()),
            Err(error @ (rdb::Error::Io(_) | rdb::Error::Version(_) | rdb::Error::Database(_))) => {
                Error::new(name, error)
            }
            Err(error) => Error::damage(name, error),
        };
        Err(error.at(reader.position()))
    });
    (loaded, end)
}

/// Commands from one file that wait to be applied.
#[derive(Default)]
pub struct Unapplied {
    pub file: String,
    pub bytes: BytesMut,
    /// Where each stretch starts, in `bytes` and in the file.
    origins: Vec<(usize, u64)>,
    /// The selected database.
    db: usize,
    /// Tells the failures that come of writes which `redis.set_repl` kept out of the file. Redis passes over them too.
    pub is_excused: Option<fn(&protocol::Error) -> bool>,
}

impl Unapplied {
    pub fn push(&mut self, bytes: &[u8], offset: u64) {
        self.origins.push((self.bytes.len(), offset));
        self.bytes.extend_from_slice(bytes);
    }

    fn error_at(&self, index: usize, cause: impl Display) -> Error {
        let (start, offset) = self.origins[self.origins.partition_point(|(start, _)| *start <= index) - 1];
        Error::damage(&self.file, cause).at(offset + (index - start) as u64)
    }
}

pub struct FileLoader<'a> {
    pub disk: &'a Arc<dyn Disk>,
    pub config: &'a Config,
    pub dataset: Dataset<'a>,
    pub progress: &'a LoadProgress,
    /// Is shown the bytes of the replication stream that the log holds, and the offset after them. There may be gaps.
    pub on_stream: &'a (dyn Fn(&[u8], u64) + Sync),
    /// In a repair: what has been dropped in order to go on.
    pub(super) losses: Option<Vec<String>>,
    pub(super) failed_commands: usize,
    /// Counts the transactions, which only a check has time for.
    pub(super) writes: Option<usize>,
}

impl<'a> FileLoader<'a> {
    pub fn new(disk: &'a Arc<dyn Disk>, config: &'a Config, dataset: Dataset<'a>, progress: &'a LoadProgress) -> Self {
        Self { disk, config, dataset, progress, on_stream: &|_, _| {}, losses: None, failed_commands: 0, writes: None }
    }

    /// Fails, unless this is a repair and `error` is damage.
    pub(super) fn give_up(&mut self, error: Error, dropped: impl Display) -> Result<()> {
        let Some(losses) = self.losses.as_mut().filter(|_| error.is_damage) else { return Err(error) };
        losses.push(format!("{error}. Dropped {dropped}"));
        Ok(())
    }

    /// Also returns where the snapshot ends, if it is whole.
    pub(super) fn read_snapshot(&mut self, name: &str) -> Result<(Loaded, Option<u64>)> {
        match read_snapshot(self.disk, name, self.config, self.progress) {
            (loaded, Ok(end)) => Ok((loaded, Some(end))),
            (loaded, Err(error)) => {
                let kept = key_count(&loaded.store);
                self.give_up(error, format!("all but the {kept} keys before that, which no checksum vouches for"))?;
                Ok((loaded, None))
            }
        }
    }

    /// Returns where the snapshot ends, if it is whole.
    pub(super) fn load_base(&mut self, name: &str) -> Result<Option<u64>> {
        let (loaded, end) = self.read_snapshot(name)?;
        self.add_libraries(&loaded.libraries, name)?;
        self.dataset.replace_keys(loaded.store);
        Ok(end)
    }

    /// Loads libraries, in place of any with the same names.
    pub(super) fn add_libraries(&mut self, sources: &[Vec<u8>], file: &str) -> Result<()> {
        match (Libraries::from_sources(sources).and_then(|added| merged(&self.dataset.libraries(), added)), sources) {
            (Ok(all), _) => self.dataset.set_libraries(all),
            (Err(error), [source]) => {
                let first_line = source.split(|byte| *byte == b'\n').next().unwrap_or_default().escape_ascii();
                let cause = format!("the function library \"{first_line}\" does not load: {error}");
                self.give_up(Error::damage(file, cause), "that library")?;
            }
            (Err(_), _) => sources.chunks(1).try_for_each(|source| self.add_libraries(source, file))?,
        }
        Ok(())
    }

    /// Applies what waits, which must be whole transactions.
    pub(super) fn apply(&mut self, commands: &mut Unapplied) -> Result<()> {
        // Last first, each with its place among the commands.
        let mut pieces = vec![(commands.bytes.split(), 0)];
        while let Some((mut bytes, start)) = pieces.pop() {
            let batch = match Batch::cut(&mut bytes, start as u64) {
                Ok(Some(batch)) => batch,
                Ok(None) if bytes.is_empty() => continue,
                cut => {
                    let cause = cut.err().map_or("a transaction is incomplete".into(), |error| error.to_string());
                    self.give_up(commands.error_at(start, cause), format!("{} bytes from there on", bytes.len()))?;
                    continue;
                }
            };
            pieces.push((bytes, batch.end_offset() as usize));
            self.writes = self.writes.map(|count| count + writes_in(&batch));
            let Err(failure) = self.dataset.apply(&mut commands.db, &batch) else { continue };
            self.leave_out(commands, start, &failure)?;
            // The rest go one by one, so that many failures do not each cost a whole batch.
            for transaction in batch.transactions().rev() {
                let (raw, end) = (batch.raw(), transaction.end_offset() as usize - start);
                let rest: BytesMut = match end - transaction.raw().len() {
                    from if from > failure.applied_len => transaction.raw().into(),
                    from if from < failure.applied_len => break,
                    from => raw[from..failure.span.start].iter().chain(&raw[failure.span.end..end]).collect(),
                };
                let rest_start = start + end - rest.len();
                self.writes = self.writes.map(|count| count.saturating_sub(1));
                pieces.push((rest, rest_start));
            }
        }
        commands.origins.clear();
        Ok(())
    }

    fn leave_out(&mut self, commands: &Unapplied, start: usize, failure: &ReplayError) -> Result<()> {
        let error = commands.error_at(start + failure.span.start, failure);
        if failure.error.text().ends_with(b"DB index is out of range") {
            return Err(Error { is_damage: false, cause: "it uses a database beyond 'databases'".into(), ..error });
        }
        if commands.is_excused.is_some_and(|is_excused| is_excused(&failure.error)) {
            warn!("Leaving out a command that depends on a write which was not logged: {error}");
            return Ok(());
        }
        self.failed_commands += 1;
        if self.failed_commands > MAX_NAMED_COMMANDS { Ok(()) } else { self.give_up(error, "that command") }
    }

    /// Loads the base and replays the segments. A torn tail is left for the caller to cut.
    pub(super) fn load_log(&mut self, numbers: RangeInclusive<u64>) -> Result<(Bookmark, Ending)> {
        let (disk, first) = (self.disk, *numbers.start());
        self.load_base(&base_name(first))?;

        let (mut bookmark, mut commands) = (Bookmark::default(), Unapplied::default());
        let scanned = scan(disk, numbers, &mut |place, header, payload| {
            self.progress.advance(HEADER_LEN + payload.len());
            if header.kind == FrameKind::Start || commands.bytes.len() >= BATCH_LEN {
                self.apply(&mut commands)?;
            }
            bookmark.offset = header.offset;
            match header.kind {
                FrameKind::Start => {
                    commands.file = segment_name(place.segment);
                    let invalid = || Error::new(&commands.file, "it selects a database beyond 'databases'");
                    let (db, history) = payload.split_first_chunk().ok_or_else(invalid)?;
                    let db = Some(u32::from_le_bytes(*db) as usize).filter(|db| *db < self.config.databases);
                    (commands.db, bookmark.history) = (db.ok_or_else(invalid)?, history.into());
                }
                FrameKind::History => bookmark.history = payload.into(),
                FrameKind::Stream => {
                    commands.push(payload, place.at + HEADER_LEN as u64);
                    (self.on_stream)(payload, header.offset);
                }
                FrameKind::Local => {
                    commands.push(payload, place.at + HEADER_LEN as u64);
                    commands.is_excused = Some(is_about_the_data);
                }
                FrameKind::Mark | FrameKind::End => {}
            }
            Ok(())
        });
        self.apply(&mut commands)?;
        bookmark.stream_db = commands.db;
        let ending = scanned.or_else(|error| {
            self.give_up(error, "all that was logged after the base")?;
            let place = FramePlace { segment: first, at: 0 };
            Ok(Ending { place, bytes_after: 0, frames_after: Vec::new(), damage: None })
        })?;
        if let Some(damage) = ending.damage.clone() {
            // A later write may depend on the one that is lost.
            let (bytes, at, name) = (ending.bytes_after, ending.place.at, segment_name(ending.place.segment));
            let sound = sound_writes_after(disk, &ending)?;
            let what = format!("the damaged frame and {sound} sound transactions after it");
            self.give_up(damage, format!("{bytes} bytes from offset {at} of {name} on: {what}"))?;
        }
        Ok((bookmark, ending))
    }
}

/// Whether a command failed for what it found, and not because this server lacks something that it needs.
pub fn is_about_the_data(error: &protocol::Error) -> bool {
    const CAUSES: &[&str] = &[
        "ERR no such key",
        "ERR index out of range",
        "not an integer",
        "would overflow",
        "requires the key to exist",
        "The ID specified in X",
    ];
    matches!(error.code(), b"WRONGTYPE" | b"NOGROUP" | b"BUSYGROUP" | b"BUSYKEY")
        || CAUSES.iter().any(|cause| memchr::memmem::find(error.text(), cause.as_bytes()).is_some())
}

/// Counts the transactions that write, which leaves out heartbeats and a lone `SELECT`.
fn writes_in(batch: &Batch) -> usize {
    let is_write = |command: Command| command.args().next().is_some_and(|name| !name.eq_ignore_ascii_case(b"select"));
    batch.transactions().filter(|transaction| transaction.commands().any(is_write)).count()
}

fn sound_writes_after(disk: &Arc<dyn Disk>, ending: &Ending) -> Result<usize> {
    let mut count = 0;
    for (place, header) in &ending.frames_after {
        let (name, mut payload) = (segment_name(place.segment), Vec::new());
        let file = disk.require(&name)?;
        file.reader_at(place.at + HEADER_LEN as u64).take(header.len).read_to_end(&mut payload).in_file(&name)?;
        if matches!(header.kind, FrameKind::Stream | FrameKind::Local) && checksum(&payload) == header.checksum {
            count += Batch::cut(&mut payload[..].into(), 0).ok().flatten().map_or(0, |batch| writes_in(&batch));
        }
    }
    Ok(count)
}
