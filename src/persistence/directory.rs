//! Changes to the set of files: compaction, snapshots, a full sync, and switching the log on or off.

use std::sync::Arc;

use super::error::InFile;
use super::foreign::fingerprint;
use super::manifest::{self, Manifest, base_name, segment_name};
use super::{Disk, Log, Position, Result, Segment, Temporary};

/// How many fingerprints are remembered beyond those of the files found at start.
const RECENT_SNAPSHOTS: usize = 4;

pub struct Directory {
    disk: Arc<dyn Disk>,
    log: Arc<Log>,
    manifest: Manifest,
    /// The fingerprints at the front of the manifest's list, which stay there.
    found_at_start: usize,
    next_number: u64,
    base_size: u64,
}

impl Directory {
    /// A new directory gets its manifest first, so that a base or segment without one is always a fault.
    pub(super) fn new(disk: Arc<dyn Disk>, log: Arc<Log>, found: Option<Manifest>, base_size: u64) -> Result<Self> {
        let manifest = found.clone().unwrap_or_default();
        match found {
            // The last process may have died before its manifest was safe from a power cut.
            Some(_) => disk.sync().in_file(manifest::FORMAT.file)?,
            None => manifest::FORMAT.write(&disk, &manifest)?,
        }
        let next_number = manifest.log.as_ref().map_or(1, |numbers| numbers.end() + 1);
        Ok(Self { found_at_start: manifest.known.len(), disk, log, manifest, next_number, base_size })
    }

    /// Records that the data now accounts for the files with these fingerprints, and for no others.
    pub(super) fn account_for(&mut self, fingerprints: Vec<u64>) -> Result<()> {
        if fingerprints.iter().any(|fingerprint| !self.manifest.known.contains(fingerprint)) {
            self.change_manifest(|manifest| manifest.known.clone_from(&fingerprints))?;
        }
        self.found_at_start = fingerprints.len();
        self.manifest.known = fingerprints;
        Ok(())
    }

    /// Starts a log on `base`, which accounts for the files with these fingerprints. Both take effect together.
    pub(super) fn start_log(&mut self, base: Temporary, position: &Position, fingerprints: Vec<u64>) -> Result<()> {
        let segment = self.prepare_first_segment()?;
        self.log.restart(Some(segment), position)?;
        self.manifest.known = fingerprints;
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
    pub fn prepare_first_segment(&mut self) -> Result<Segment> {
        self.next_number += 1;
        Segment::create(&*self.disk, self.next_number - 1)
    }

    /// The first step of compaction, and of switching the log on. Give the segment to [`Log::roll_over`] at the moment
    /// of a snapshot, and that snapshot to [`Directory::finish_base`].
    pub fn prepare_segment(&mut self) -> Result<Segment> {
        let (Some(numbers), Some(open), false) =
            (self.manifest.log.clone(), self.log.segment_number(), self.log.is_detached())
        else {
            return self.prepare_first_segment();
        };
        // After an attempt that did not get as far as rolling over, the same segment is prepared again.
        self.next_number = self.next_number.max(open + 2);
        let mut segment = Segment::create(&*self.disk, open + 1)?;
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

    /// Replaces the snapshot file.
    pub fn keep_snapshot(&mut self, snapshot: Temporary, name: &str) -> Result<()> {
        // Recovery prefers the log, so it must not be left older. The log itself remembers a failure.
        let _ = self.log.sync();
        let (new, lasting) = (fingerprint([snapshot.file()]).in_file(name)?, self.found_at_start);
        self.change_manifest(|Manifest { known, .. }| {
            known.push(new);
            known.drain(lasting..known.len().saturating_sub(RECENT_SNAPSHOTS).max(lasting));
        })?;
        snapshot.keep_as(name)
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
