//! Verifying a data directory, and repairing what can be repaired.

use std::io::Read;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::BytesMut;
use moonwake_replica::{Batch, Command};

use super::disk::Mode;
use super::error::InFile;
use super::foreign::{AppendOnly, SnapshotFile};
use super::frame::{FrameKind, HEADER_LEN};
use super::libraries::{self, read_libraries};
use super::load::read_snapshot_file;
use super::manifest::{self, Manifest, base_name, number_of, segment_name};
use super::recovery::read_manifest;
use super::scan::{Ending, scan};
use super::sealed::checksum;
use super::{Disk, Error, Progress, Result, Segment, Sink, Temporary};
use crate::config::Config;
use crate::store::Store;

/// What one file holds, or what is wrong with it.
pub type Finding = Result<String>;

/// Reads every file in full and changes none. Commands are parsed, but not run.
pub fn check(disk: &Arc<dyn Disk>, config: &Config) -> Vec<Finding> {
    let mut findings = Vec::new();
    match read_manifest(disk) {
        Ok(Some(Manifest { log: Some(numbers), .. })) => {
            findings.push(check_snapshot(disk, &base_name(*numbers.start()), config));
            findings.push(check_log(disk, numbers));
        }
        Ok(Some(_)) => findings.push(Ok(format!("{} (the log is off)", manifest::FORMAT.file))),
        Ok(None) => {}
        Err(error) => findings.push(Err(error)),
    }
    let describe = |sources: Vec<_>| format!("{} (libraries: {})", libraries::FORMAT.file, sources.len());
    findings.extend(read_libraries(disk).transpose().map(|sources| sources.map(describe)));
    let snapshot = SnapshotFile::find(disk, &config.dbfilename).transpose();
    findings.extend(snapshot.map(|snapshot| check_snapshot(disk, &snapshot?.name, config)));
    findings.extend(AppendOnly::find(disk, config).transpose().map(|files| {
        let (files, mut tally) = (files?, Tally::default());
        files.load(config, &mut tally, &Progress::default())?;
        Ok(format!("{} (keys in its base: {}, transactions: {})", files.name, tally.keys, tally.transactions))
    }));
    findings
}

fn key_count(store: &Store) -> usize {
    store.databases().iter().map(|database| database.table().len()).sum()
}

fn check_snapshot(disk: &Arc<dyn Disk>, name: &str, config: &Config) -> Finding {
    let loaded = read_snapshot_file(disk, name, config, &Progress::default())?;
    Ok(format!("{name} (keys: {}, libraries: {})", key_count(&loaded.store), loaded.libraries.len()))
}

/// Counts the transactions that write, which leaves out heartbeats and a lone `SELECT`.
fn writes_in(batch: &Batch) -> usize {
    let is_write = |command: Command| command.args().next().is_some_and(|name| !name.eq_ignore_ascii_case(b"select"));
    batch.transactions().filter(|transaction| transaction.commands().any(is_write)).count()
}

fn writes_in_frame(kind: FrameKind, payload: &[u8]) -> usize {
    let batch =
        matches!(kind, FrameKind::Stream | FrameKind::Local).then(|| Batch::cut(&mut BytesMut::from(payload), 0));
    batch.and_then(Result::ok).flatten().map_or(0, |batch| writes_in(&batch))
}

/// Also returns how many transactions are sound, and the replication offset after them.
fn survey(disk: &Arc<dyn Disk>, numbers: RangeInclusive<u64>) -> Result<(Ending, usize, u64)> {
    let (mut transactions, mut offset) = (0, 0);
    let ending = scan(disk, numbers, &mut |_, header, payload| {
        (transactions, offset) = (transactions + writes_in_frame(header.kind, payload), header.offset);
        Ok(())
    })?;
    Ok((ending, transactions, offset))
}

fn check_log(disk: &Arc<dyn Disk>, numbers: RangeInclusive<u64>) -> Finding {
    let names = numbers.clone().take(8).map(segment_name).collect::<Vec<_>>().join(", ");
    let (ending, transactions, offset) = survey(disk, numbers)?;
    let sound = format!("{names} (transactions: {transactions}, replication offset: {offset})");
    match (ending.damage, ending.bytes_after) {
        (Some(damage), _) => Err(damage),
        (None, 0) => Ok(sound),
        (None, torn) => Ok(format!("{sound}, then a torn tail of {torn} bytes, which start-up will cut")),
    }
}

/// Mends the manifest, the log and `functions.cbor`, and says what it did. A damaged snapshot is beyond it.
pub fn repair(disk: &Arc<dyn Disk>, say: &mut dyn FnMut(String)) -> Result<()> {
    let manifest = match read_manifest(disk) {
        Err(error) if error.is_damage => Some(rebuild_manifest(disk, say)?),
        manifest => manifest?,
    };
    let numbers = manifest.as_ref().and_then(|manifest| manifest.log.clone());
    if read_libraries(disk).is_err_and(|error| error.is_damage) {
        keep_copy(disk, libraries::FORMAT.file, say)?;
        disk.remove(libraries::FORMAT.file).in_file(libraries::FORMAT.file)?;
        say(format!(
            "Dropped {}: {}",
            libraries::FORMAT.file,
            match numbers {
                Some(_) => "nothing is lost, as the log holds the libraries too",
                None => "the libraries go back to those in the snapshot, if there is one",
            }
        ));
    }
    match (manifest, numbers) {
        (Some(manifest), Some(numbers)) => cut_log(disk, manifest, numbers, say),
        _ => Ok(()),
    }
}

/// Takes the newest base, and the segments that follow it without a gap.
fn rebuild_manifest(disk: &Arc<dyn Disk>, say: &mut dyn FnMut(String)) -> Result<Manifest> {
    let names = disk.list(".").in_file(".")?;
    let numbers = || names.iter().filter_map(|name| number_of(name));
    let first = numbers().filter(|number| names.contains(&base_name(*number))).max();
    if first.is_none() && numbers().next().is_some() {
        return Err(Error::new(manifest::FORMAT.file, "it cannot be rebuilt, because the log has no base"));
    }
    let last = |first: u64| (first + 1..).take_while(|number| names.contains(&segment_name(*number))).last();
    let manifest = Manifest { log: first.map(|first| first..=last(first).unwrap_or(first)), known: Vec::new() };
    keep_copy(disk, manifest::FORMAT.file, say)?;
    manifest::FORMAT.write(disk, &manifest)?;
    say(format!("Rebuilt {} from the files that are there", manifest::FORMAT.file));
    Ok(manifest)
}

/// Drops everything from the first damaged frame on: a later write may depend on the one that is lost.
fn cut_log(
    disk: &Arc<dyn Disk>,
    manifest: Manifest,
    numbers: RangeInclusive<u64>,
    say: &mut dyn FnMut(String),
) -> Result<()> {
    let (Ending { place, bytes_after, frames_after, damage: Some(_) }, kept, offset) = survey(disk, numbers.clone())?
    else {
        return Ok(());
    };
    let mut dropped = 0;
    for (place, header) in &frames_after {
        let (name, mut payload) = (segment_name(place.segment), Vec::new());
        let file = disk.open(&name, Mode::Read).in_file(&name)?;
        file.reader_at(place.at + HEADER_LEN as u64).take(header.len).read_to_end(&mut payload).in_file(&name)?;
        dropped += if checksum(&payload) == header.checksum { writes_in_frame(header.kind, &payload) } else { 0 };
    }
    for number in place.segment..=*numbers.end() {
        keep_copy(disk, &segment_name(number), say)?;
    }
    // In this order, a repair that is interrupted leaves damage that the next one finds.
    manifest::FORMAT.write(disk, &Manifest { log: Some(*numbers.start()..=place.segment), ..manifest })?;
    Segment::reopen(&**disk, place.segment, place.at)?;
    let (name, end) = (segment_name(place.segment), frames_after.last().map_or(offset, |(_, header)| header.offset));
    say(format!(
        "Dropped {bytes_after} bytes from offset {} of {name} on: the damaged frame and {dropped} sound transactions \
         after it, which took the replication offset from {offset} to {end} or more",
        place.at
    ));
    say(format!("Kept the base and the {kept} transactions before that"));
    Ok(())
}

fn keep_copy(disk: &Arc<dyn Disk>, name: &str, say: &mut dyn FnMut(String)) -> Result<()> {
    let Some(file) = disk.find(name).in_file(name)? else { return Ok(()) };
    let names = disk.list(".").in_file(".")?;
    let copy = (1..).map(|attempt| format!("{name}.before-repair-{attempt}")).find(|copy| !names.contains(copy));
    let copy = copy.unwrap_or_default();
    Temporary::copy_of(disk, &*file).in_file(&copy)?.keep_as(&copy)?;
    say(format!("Kept a copy of {name} as {copy}"));
    Ok(())
}

/// Counts what a load would apply.
#[derive(Default)]
struct Tally {
    keys: usize,
    transactions: usize,
}

impl Sink for Tally {
    fn replace_keys(&mut self, store: Store) {
        self.keys = key_count(&store);
    }

    fn add_libraries(&mut self, _: &[Vec<u8>]) -> Result<(), String> {
        Ok(())
    }

    fn apply(&mut self, _: &mut usize, transactions: &Batch) -> Result<(), String> {
        self.transactions += writes_in(transactions);
        Ok(())
    }
}
