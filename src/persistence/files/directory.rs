//! Changes to the set of files: compaction, snapshots, a full sync, and switching the log on or off.

use std::sync::Arc;

use tracing::warn;

use super::error::InFile;
use super::foreign::{SnapshotFile, fingerprint};
use super::manifest::{self, Manifest, base_name, segment_name};
use super::{Bookmark, Disk, Log, LogSegment, Result, Temporary};

pub struct DataDirectory {
    disk: Arc<dyn Disk>,
    log: Arc<Log>,
    manifest: Manifest,
    next_number: u64,
    base_size: u64,
}

impl DataDirectory {
    /// A new directory gets its manifest first, so that a base or segment without one is always a fault.
    pub(super) fn new(disk: Arc<dyn Disk>, log: Arc<Log>, found: Option<Manifest>, base_size: u64) -> Result<Self> {
        let manifest = found.clone().unwrap_or_default();
        match found {
            // The last process may have died before its manifest was safe from a power cut.
            Some(_) => disk.sync().in_file(manifest::FORMAT.file)?,
            None => manifest::FORMAT.write(&disk, &manifest)?,
        }
        let next_number = manifest.log.as_ref().map_or(1, |numbers| numbers.end() + 1);
        Ok(Self { disk, log, manifest, next_number, base_size })
    }

    /// Records which of the snapshots and Redis logs that are here now were written here, and which were not.
    pub(super) fn account_for(&mut self, written: Vec<u64>, found: Vec<u64>) -> Result<()> {
        if (&written, &found) == (&self.manifest.written, &self.manifest.found) {
            return Ok(());
        }
        self.change_manifest(|manifest| (manifest.written, manifest.found) = (written, found))
    }

    pub(super) fn written(&self) -> Vec<u64> {
        self.manifest.written.clone()
    }

    /// Starts a log on `base`, which accounts for the files with these fingerprints. Both take effect together.
    pub(super) fn start_log(&mut self, base: Temporary, bookmark: &Bookmark, found: Vec<u64>) -> Result<()> {
        let segment = self.prepare_first_segment()?;
        self.log.restart(Some(segment), bookmark)?;
        self.manifest.found = found;
        self.finish_base(base)
    }

    /// Lets go of the segments after `last`.
    pub(super) fn end_log_at(&mut self, last: u64) -> Result<()> {
        if let Some(numbers) = self.manifest.log.clone().filter(|numbers| *numbers.end() != last) {
            self.change_manifest(|manifest| manifest.log = Some(*numbers.start()..=last))?;
            self.tidy();
        }
        Ok(())
    }

    /// Whether the next start would recover from the log.
    pub fn has_log(&self) -> bool {
        self.manifest.log.is_some()
    }

    pub fn base_size(&self) -> u64 {
        self.base_size
    }

    fn change_manifest(&mut self, change: impl FnOnce(&mut Manifest)) -> Result<()> {
        let mut manifest = self.manifest.clone();
        change(&mut manifest);
        manifest::FORMAT.write(&self.disk, &manifest)?;
        self.manifest = manifest;
        Ok(())
    }

    /// Removes the bases and segments that hold no current data. Those that stay go at the next attempt.
    pub(super) fn tidy(&self) {
        for name in self.disk.list(".").unwrap_or_default().iter().filter(|name| self.manifest.disowns(name)) {
            let _ = self.disk.remove(name);
        }
    }

    /// A segment for [`Log::restart`], or for [`Log::roll_over`] while the log is off.
    pub fn prepare_first_segment(&mut self) -> Result<LogSegment> {
        self.next_number += 1;
        LogSegment::create(&*self.disk, self.next_number - 1)
    }

    /// The first step of compaction, and of switching the log on. Give the segment to [`Log::roll_over`] at the moment
    /// of a snapshot, and that snapshot to [`DataDirectory::finish_base`].
    pub fn prepare_segment(&mut self) -> Result<LogSegment> {
        let (Some(numbers), Some(open), false) =
            (self.manifest.log.clone(), self.log.segment_number(), self.log.is_detached())
        else {
            return self.prepare_first_segment();
        };
        // After an attempt that did not get as far as rolling over, the same segment is prepared again.
        self.next_number = self.next_number.max(open + 2);
        let mut segment = LogSegment::create(&*self.disk, open + 1)?;
        segment.reserve(0).in_file(&segment_name(open + 1))?;
        self.change_manifest(|manifest| manifest.log = Some(*numbers.start()..=open + 1))?;
        Ok(segment)
    }

    /// Makes `base` and the open segment the whole log.
    pub fn finish_base(&mut self, base: Temporary) -> Result<()> {
        let (number, size) = (self.log.segment_number().expect("a segment was opened for this base"), base.size());
        base.keep_as(&base_name(number))?;
        self.log.sync_open_segment().in_file(&segment_name(number))?;
        self.change_manifest(|manifest| manifest.log = Some(number..=number))?;
        self.log.forget_closed_segments();
        self.base_size = size;
        self.tidy();
        Ok(())
    }

    /// Replaces the snapshot file. One that was not the last to be written here is kept under another name.
    pub fn keep_snapshot(&mut self, mut snapshot: Temporary, name: &str) -> Result<()> {
        // Recovery prefers the log, so it must not be left older. The log itself remembers a failure.
        let _ = self.log.sync();
        snapshot.sync().in_file(name)?;
        let new = fingerprint([snapshot.file()]).in_file(name)?;
        let old = SnapshotFile::find(&self.disk, name)?.map(|old| old.fingerprint);
        if old.is_some_and(|old| !self.manifest.written.contains(&old)) {
            // It stays under both names until it is replaced, as it may be all the data that there is.
            let kept = keep_copy(&self.disk, name, "kept")?.unwrap_or_default();
            warn!("{name} is not the snapshot that this server wrote last, so it is kept as {kept}");
        }
        self.change_manifest(|manifest| manifest.written = old.into_iter().chain([new]).collect())?;
        snapshot.keep_as(name)?;
        self.change_manifest(|manifest| {
            manifest.written = vec![new];
            manifest.found.retain(|found| Some(*found) != old);
        })
    }

    /// Switches the log off. The snapshot file must hold everything that was logged while it was wanted.
    pub fn retire_log(&mut self) -> Result<()> {
        self.change_manifest(|manifest| manifest.log = None)?;
        self.log.switch_off();
        self.base_size = 0;
        self.tidy();
        Ok(())
    }
}

/// Copies a file, if it exists, to `NAME.LABEL-N`, and returns that name.
pub fn keep_copy(disk: &Arc<dyn Disk>, name: &str, label: &str) -> Result<Option<String>> {
    let Some(file) = disk.find(name).in_file(name)? else { return Ok(None) };
    let copy = disk.free_name(name, label)?;
    Temporary::copy_of(disk, &*file).in_file(&copy)?.keep_as(&copy)?;
    Ok(Some(copy))
}
