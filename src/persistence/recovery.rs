//! Start-up: finds the newest data in the directory, loads it, and leaves the files as the settings want them.
//!
//! Nothing in the directory changes until all of the data has loaded.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::thread;

use tracing::{info, warn};

use super::disk::Mode;
use super::error::InFile;
use super::foreign::{AppendOnly, SnapshotFile};
use super::libraries::{self, read_libraries, write_libraries};
use super::load::{self, load_log};
use super::manifest::{self, Manifest, base_name, number_of, segment_name};
use super::scan::Ending;
use super::{Dataset, Directory, Disk, Error, Log, Position, Progress, Result, Segment, Temporary};
use crate::config::Config;

/// Where the data came from.
enum Source {
    Log(Ending),
    /// With a copy to serve as the log's base, if one is wanted and the snapshot holds all of the data.
    Snapshot(Option<Temporary>),
    AppendOnly,
    Nothing,
}

struct Recovery<'a> {
    disk: &'a Arc<dyn Disk>,
    config: &'a Config,
    dataset: &'a mut dyn Dataset,
    progress: &'a Progress,
    manifest: Option<Manifest>,
    saved_libraries: Option<Vec<Vec<u8>>>,
    snapshot: Option<SnapshotFile>,
    append_only: Option<AppendOnly>,
    position: Position,
}

/// Fills `dataset`, and opens `log` if `appendonly` is on.
pub fn recover(
    disk: &Arc<dyn Disk>,
    log: &Arc<Log>,
    config: &Config,
    dataset: &mut dyn Dataset,
    progress: &Progress,
) -> Result<(Directory, Position)> {
    let leftovers: Vec<_> = disk.list(".").in_file(".")?.into_iter().filter(|name| Temporary::is_name(name)).collect();
    let mut recovery = Recovery {
        manifest: read_manifest(disk)?,
        saved_libraries: read_libraries(disk)?,
        snapshot: SnapshotFile::find(disk, &config.dbfilename)?,
        append_only: AppendOnly::find(disk, config)?,
        position: Position::default(),
        disk,
        config,
        dataset,
        progress,
    };
    let source = recovery.load()?;
    leftovers.iter().try_for_each(|name| disk.remove(name).in_file(name))?;
    Ok((recovery.arrange_files(source, log)?, recovery.position))
}

pub fn read_manifest(disk: &Arc<dyn Disk>) -> Result<Option<Manifest>> {
    let manifest = manifest::FORMAT.read(disk)?;
    match disk.list(".").in_file(".")?.iter().find(|name| number_of(name).is_some()) {
        Some(name) if manifest.is_none() => {
            Err(Error::damage(manifest::FORMAT.file, format!("the file is missing, though {name} is there")))
        }
        _ => Ok(manifest),
    }
}

impl Recovery<'_> {
    fn log_numbers(&self) -> Option<RangeInclusive<u64>> {
        self.manifest.as_ref()?.log.clone()
    }

    fn is_new(&self, fingerprint: u64) -> bool {
        self.manifest.as_ref().is_none_or(|manifest| !manifest.known.contains(&fingerprint))
    }

    fn size_of(&self, name: &str) -> u64 {
        self.disk.open(name, Mode::Read).and_then(|file| file.size()).unwrap_or(0)
    }

    fn load(&mut self) -> Result<Source> {
        let new_snapshot = self.snapshot.as_ref().filter(|snapshot| self.is_new(snapshot.fingerprint));
        let new_append_only = self.append_only.as_ref().filter(|files| {
            self.is_new(files.fingerprint) && !self.snapshot.as_ref().is_some_and(|dump| files.is_older_than(dump))
        });

        if let Some(numbers) = self.log_numbers() {
            let names = numbers.clone().map(segment_name).chain([base_name(*numbers.start())]);
            self.progress.expect(names.take_while(|name| self.size_of(name) > 0).map(|name| self.size_of(&name)).sum());
            let (position, ending) = load_log(self.disk, numbers, self.config, self.dataset, self.progress)?;
            let stranger = new_append_only.map(|files| (&files.name, false));
            match stranger.or(new_snapshot.map(|snapshot| (&snapshot.name, snapshot.is_ours))) {
                // A server that was only tried out here does not stand in the way of moving in.
                Some(_) if !self.dataset.has_keys() => {}
                Some((name, false)) => return Err(Error::new(name, RIVALS)),
                stranger => {
                    if let Some((name, _)) = stranger {
                        warn!("{name} was not saved here and is left alone: restore a backup into an empty directory");
                    }
                    self.position = position;
                    return Ok(Source::Log(ending));
                }
            }
        } else if let Some(sources) = &self.saved_libraries {
            self.dataset.add_libraries(sources).in_file(libraries::FORMAT.file)?;
        }

        if let Some(files) = new_append_only {
            info!("Importing {}", files.name);
            files.load(self.config, self.dataset, self.progress)?;
            return Ok(Source::AppendOnly);
        }
        let Some(snapshot) = &self.snapshot else { return Ok(Source::Nothing) };
        info!("Loading {}", snapshot.name);
        self.progress.expect(self.size_of(&snapshot.name));
        let (loaded, copy) = thread::scope(|scope| {
            let (disk, config, progress) = (self.disk, self.config, self.progress);
            let copy = config.appendonly.then(|| scope.spawn(|| Temporary::copy_of(disk, &*snapshot.file)));
            let loaded = load::read_snapshot(&*snapshot.file, &snapshot.name, config, progress);
            (loaded, copy.and_then(|copy| copy.join().ok()?.ok()))
        });
        let (mut loaded, _) = loaded?;
        // `functions.cbor` is newer than a snapshot that was saved beside it, and knows of deletions.
        let was_saved_here = new_snapshot.is_none() || snapshot.is_ours && self.manifest.is_none();
        if !(was_saved_here && self.saved_libraries.is_some()) {
            self.dataset.add_libraries(&loaded.libraries).in_file(&snapshot.name)?;
        }
        self.dataset.replace_keys(loaded.store);
        let mut libraries = self.dataset.libraries();
        libraries.sort();
        loaded.libraries.sort();
        if libraries != loaded.libraries {
            return Ok(Source::Snapshot(None));
        }
        self.position = Position::of_aux(&loaded.aux, self.config.databases).unwrap_or_default();
        Ok(Source::Snapshot(copy))
    }

    fn arrange_files(&mut self, source: Source, log: &Arc<Log>) -> Result<Directory> {
        let (disk, numbers) = (self.disk, self.log_numbers());
        let base_size = numbers.as_ref().map_or(0, |numbers| self.size_of(&base_name(*numbers.start())));
        let mut directory = Directory::new(disk.clone(), log.clone(), self.manifest.clone(), base_size)?;
        directory.tidy();
        log.resume(None, 0, &self.position);

        // Reopening the log gives back the space that it had set aside, which on a full disk is all there is.
        let keeps_log = self.config.appendonly && matches!(source, Source::Log(_));
        if !keeps_log {
            self.update_libraries()?;
        }

        let is_only_in_a_log = matches!(source, Source::Log(_) | Source::AppendOnly);
        match (source, numbers) {
            (Source::Log(ending), Some(numbers)) if self.config.appendonly => {
                let (first, last) = (*numbers.start(), ending.place.segment);
                let mut closed_size = 0;
                for name in (first..last).map(segment_name) {
                    disk.open(&name, Mode::Write).and_then(|file| file.sync()).in_file(&name)?;
                    closed_size += self.size_of(&name);
                }
                report_tear(&ending);
                log.resume(Some(Segment::reopen(&**disk, last, ending.place.at)?), closed_size, &self.position);
                directory.end_log_at(last)?;
                self.update_libraries()?;
            }
            (source, _) if self.config.appendonly => {
                let base = if let Source::Snapshot(Some(copy)) = source { copy } else { self.write_image()? };
                directory.start_log(base, &self.position, self.fingerprints()?)?;
            }
            (source, numbers) => {
                if let Source::Log(ending) = &source {
                    report_tear(ending);
                }
                if is_only_in_a_log {
                    directory.keep_snapshot(self.write_image()?, &self.config.dbfilename)?;
                }
                if numbers.is_some() {
                    directory.retire_log()?;
                }
            }
        }
        directory.account_for(self.fingerprints()?)?;
        Ok(directory)
    }

    fn update_libraries(&mut self) -> Result<()> {
        let libraries = self.dataset.libraries();
        if self.saved_libraries.as_deref().unwrap_or_default() == libraries {
            return Ok(());
        }
        write_libraries(self.disk, libraries.iter(), self.position.offset)
    }

    /// Of the snapshot and the Redis log that are in the directory now.
    fn fingerprints(&self) -> Result<Vec<u64>> {
        let snapshot = SnapshotFile::find(self.disk, &self.config.dbfilename)?.map(|snapshot| snapshot.fingerprint);
        Ok(self.append_only.iter().map(|files| files.fingerprint).chain(snapshot).collect())
    }

    fn write_image(&mut self) -> Result<Temporary> {
        let mut image = self.dataset.image();
        image.aux = self.position.to_aux();
        Temporary::of_image(self.disk, image, &|| false)
    }
}

const RIVALS: &str = "another server has written it since this directory's log was started, and both hold data. \
    To keep the log's data, move it away; to load it instead, move manifest.cbor, functions.cbor and moonwake-* away";

fn report_tear(Ending { place, bytes_after, .. }: &Ending) {
    if *bytes_after > 0 {
        let (name, at) = (segment_name(place.segment), place.at);
        warn!(
            "The log has a torn tail: cut {bytes_after} bytes after the last whole transaction, at offset {at} of {name}"
        );
    }
}
