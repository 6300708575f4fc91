//! Start-up: finds the newest data in the directory, loads it, and leaves the files as the settings want them.
//!
//! Nothing in the directory changes until all of the data has loaded.

use std::sync::Arc;
use std::thread;

use tracing::{info, warn};

use super::dataset::{are_sources_of, image_of};
use super::directory::keep_copy;
use super::disk::OpenMode;
use super::error::InFile;
use super::foreign::{AppendOnly, SnapshotFile};
use super::libraries::{self, read_libraries, write_libraries};
use super::manifest::{self, Manifest, base_name, number_of, segment_name};
use super::scan::Ending;
use super::{Bookmark, DataDirectory, Disk, Error, FileLoader, Log, LogSegment, Result, Temporary};
use crate::scripting::Libraries;
use crate::store::Store;

/// Where the data came from.
pub enum Origin {
    Log(Ending),
    /// With a copy to serve as the log's base, if one is wanted and the snapshot holds all of the data.
    Snapshot(Option<Temporary>),
    AppendOnly(String),
    Nothing,
}

pub struct Recovery<'a> {
    pub loader: FileLoader<'a>,
    pub bookmark: Bookmark,
    manifest: Option<Manifest>,
    saved_libraries: Option<Vec<Vec<u8>>>,
    snapshot: Option<SnapshotFile>,
    append_only: Option<AppendOnly>,
    /// The log holds data, and a backup is loaded in its place.
    displaces_log: bool,
}

/// Fills the loader's data, and opens `log` if `appendonly` is on.
pub fn recover(loader: FileLoader, log: &Arc<Log>) -> Result<(DataDirectory, Bookmark)> {
    let (disk, config) = (loader.disk, loader.config);
    let leftovers: Vec<_> = disk.list(".").in_file(".")?.into_iter().filter(|name| Temporary::is_name(name)).collect();
    let mut recovery = Recovery::new(loader)?;
    let source = recovery.load(config.appendonly)?;
    leftovers.iter().try_for_each(|name| disk.remove(name).in_file(name))?;
    Ok((recovery.arrange_files(source, log, config.appendonly)?, recovery.bookmark))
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

impl<'a> Recovery<'a> {
    pub fn new(mut loader: FileLoader<'a>) -> Result<Self> {
        let FileLoader { disk, config, .. } = loader;
        let (manifest, snapshot) = (read_manifest(disk)?, SnapshotFile::find(disk, &config.dbfilename)?);
        let has_log = manifest.as_ref().is_some_and(|manifest| manifest.log.is_some());
        let append_only = AppendOnly::find(disk, config).or_else(|error| {
            match has_log || !config.appendonly && snapshot.is_some() {
                true => warn!("Passing over {error}"),
                false => loader.give_up(error, "all that only Redis's log holds")?,
            }
            Ok(None)
        })?;
        let (saved_libraries, bookmark) = (read_libraries(disk)?, Bookmark::default());
        Ok(Self { loader, bookmark, manifest, saved_libraries, snapshot, append_only, displaces_log: false })
    }

    fn was_written_here(&self, fingerprint: u64) -> bool {
        self.manifest.as_ref().is_some_and(|manifest| manifest.written.contains(&fingerprint))
    }

    fn is_new(&self, fingerprint: u64) -> bool {
        !self.was_written_here(fingerprint)
            && self.manifest.as_ref().is_none_or(|manifest| !manifest.found.contains(&fingerprint))
    }

    fn size_of(&self, name: &str) -> u64 {
        self.loader.disk.open(name, OpenMode::Read).and_then(|file| file.size()).unwrap_or(0)
    }

    /// Changes no file. With `copies`, a snapshot is copied as it loads, to be the log's base.
    pub fn load(&mut self, copies: bool) -> Result<Origin> {
        let FileLoader { config, dataset, .. } = self.loader;
        let has_new_snapshot = self.snapshot.as_ref().is_some_and(|snapshot| self.is_new(snapshot.fingerprint));
        let mut imports = self.append_only.as_ref().is_some_and(|files| self.is_new(files.fingerprint));
        if let (true, false, Some(files), Some(dump)) = (imports, config.appendonly, &self.append_only, &self.snapshot)
        {
            warn!("Passing over {} for {}, because appendonly is no", files.name, dump.name);
            imports = false;
        }

        let numbers = self.manifest.as_ref().and_then(|manifest| manifest.log.clone());
        if let Some(numbers) = numbers.clone() {
            let sizes = self.manifest.iter().flat_map(Manifest::log_files).map(|name| self.size_of(&name));
            self.loader.progress.expect(sizes.take_while(|size| *size > 0).sum());
            let (bookmark, ending) = self.loader.load_log(numbers)?;
            if self.prefers_log(imports, has_new_snapshot)? {
                self.bookmark = bookmark;
                return Ok(Origin::Log(ending));
            }
        } else if let Some(sources) = &self.saved_libraries {
            self.loader.add_libraries(sources, libraries::FORMAT.file)?;
        }

        if let Some(files) = self.append_only.as_ref().filter(|_| imports) {
            info!("Importing {}", files.name);
            let rival = self.snapshot.as_ref().filter(|_| has_new_snapshot || numbers.is_none());
            let libraries = dataset.libraries();
            if files.load(&mut self.loader, rival)? {
                rival.inspect(|rival| info!("Passing over {}, which is no newer than {}", rival.name, files.name));
                return Ok(Origin::AppendOnly(files.name.clone()));
            }
            info!("Passing over {}, which is no newer than {}", files.name, config.dbfilename);
            self.clear(libraries);
        }
        self.load_snapshot(has_new_snapshot, copies)
    }

    fn clear(&self, libraries: Libraries) {
        self.loader.dataset.replace_keys(Store::new(self.loader.config));
        self.loader.dataset.set_libraries(libraries);
    }

    /// Chooses between the log, which has loaded, and the files that have been put beside it.
    fn prefers_log(&mut self, imports: bool, has_new_snapshot: bool) -> Result<bool> {
        let append_only = self.append_only.as_ref().filter(|_| imports).map(|files| (&files.name, false));
        let snapshot = self.snapshot.as_ref().filter(|_| has_new_snapshot).map(|dump| (&dump.name, dump.is_ours));
        match append_only.or(snapshot) {
            None => {}
            // A server that was only tried out here does not stand in the way of moving in.
            Some(_) if self.loader.dataset.key_count() == 0 => return Ok(false),
            Some((name, false)) => self.loader.give_up(Error::damage(name, RIVALS), "what only that holds")?,
            Some((name, true)) if self.loader.config.appendonly => warn!("{name} {BACKUP_PASSED_OVER}"),
            Some(_) => {
                self.clear(Libraries::default());
                self.displaces_log = true;
            }
        }
        Ok(!self.displaces_log)
    }

    fn load_snapshot(&mut self, is_new: bool, copies: bool) -> Result<Origin> {
        let Some(snapshot) = &self.snapshot else { return Ok(Origin::Nothing) };
        let FileLoader { disk, config, dataset, progress, .. } = self.loader;
        info!("Loading {}", snapshot.name);
        progress.expect(self.size_of(&snapshot.name));
        let (loaded, copy) = thread::scope(|scope| {
            let copy = copies.then(|| scope.spawn(|| Temporary::copy_of(disk, &*snapshot.file)));
            (self.loader.read_snapshot(&snapshot.name), copy.and_then(|copy| copy.join().ok()?.ok()))
        });
        let (loaded, _) = loaded?;
        // `functions.cbor` is newer than a snapshot that was saved beside it, and knows of deletions.
        let was_saved_here = !is_new || snapshot.is_ours && self.manifest.is_none();
        if !(was_saved_here && self.saved_libraries.is_some()) {
            self.loader.add_libraries(&loaded.libraries, &snapshot.name)?;
        }
        dataset.replace_keys(loaded.store);
        if !are_sources_of(&dataset.libraries(), &loaded.libraries) {
            return Ok(Origin::Snapshot(None));
        }
        self.bookmark = Bookmark::of_aux(&loaded.aux, config.databases).unwrap_or_default();
        Ok(Origin::Snapshot(copy))
    }

    pub fn arrange_files(&mut self, source: Origin, log: &Arc<Log>, wants_log: bool) -> Result<DataDirectory> {
        let FileLoader { disk, config, .. } = self.loader;
        let numbers = self.manifest.as_ref().and_then(|manifest| manifest.log.clone());
        if self.displaces_log {
            let kept = keep_log(disk, &self.manifest.clone().unwrap_or_default(), "kept")?.join(", ");
            warn!("Loaded {} in place of the log, because appendonly is no. Kept {kept}", config.dbfilename);
        }
        let base_size = numbers.as_ref().map_or(0, |numbers| self.size_of(&base_name(*numbers.start())));
        let mut directory = DataDirectory::new(disk.clone(), log.clone(), self.manifest.clone(), base_size)?;
        directory.tidy();
        log.resume(None, 0, &self.bookmark);

        // A snapshot that an import displaces holds what no other file does.
        let is_import = matches!(source, Origin::AppendOnly(_));
        let snapshot = self.snapshot.iter().map(|snapshot| snapshot.fingerprint);
        let (mut written, mut found): (Vec<_>, Vec<_>) =
            snapshot.partition(|it| self.was_written_here(*it) && !is_import);
        found.extend(self.append_only.iter().map(|files| files.fingerprint));

        match (&source, &numbers) {
            (Origin::Log(ending), _) => report_tear(ending),
            _ => self.update_libraries()?,
        }
        match (source, numbers) {
            (Origin::Log(ending), Some(numbers)) if wants_log => {
                let (first, last) = (*numbers.start(), ending.place.segment);
                let mut closed_size = 0;
                for name in (first..last).map(segment_name) {
                    disk.open(&name, OpenMode::Write).and_then(|file| file.sync()).in_file(&name)?;
                    closed_size += self.size_of(&name);
                }
                log.resume(Some(LogSegment::reopen(&**disk, last, ending.place.at)?), closed_size, &self.bookmark);
                directory.end_log_at(last)?;
                // Only now: reopening the log gives back the space that it had set aside, which may be all there is.
                self.update_libraries()?;
            }
            (source, _) if wants_log => {
                let base = if let Origin::Snapshot(Some(copy)) = source { copy } else { self.write_image()? };
                directory.start_log(base, &self.bookmark, found.clone())?;
            }
            (source, numbers) => {
                if let Origin::Log(_) = source {
                    self.update_libraries()?;
                }
                if let Origin::Log(_) | Origin::AppendOnly(_) = source {
                    directory.keep_snapshot(self.write_image()?, &config.dbfilename)?;
                    written = directory.written();
                    found = self.append_only.iter().map(|files| files.fingerprint).collect();
                }
                if numbers.is_some() {
                    directory.retire_log()?;
                }
            }
        }
        directory.account_for(written, found)?;
        Ok(directory)
    }

    fn update_libraries(&self) -> Result<()> {
        let libraries = self.loader.dataset.libraries();
        if are_sources_of(&libraries, self.saved_libraries.as_deref().unwrap_or_default()) {
            return Ok(());
        }
        write_libraries(self.loader.disk, libraries.sources(), self.bookmark.offset)
    }

    fn write_image(&self) -> Result<Temporary> {
        let mut image = self.loader.dataset.with_state(|state| image_of(state));
        image.aux = self.bookmark.to_aux();
        Temporary::of_image(self.loader.disk, image, self.loader.config.rdb_dialect, &|| false)
    }
}

/// Copies the log's files to names with this label, and returns those.
pub fn keep_log(disk: &Arc<dyn Disk>, manifest: &Manifest, label: &str) -> Result<Vec<String>> {
    let names = manifest.log_files().chain([manifest::FORMAT.file, libraries::FORMAT.file].map(String::from));
    names.filter_map(|name| keep_copy(disk, &name, label).transpose()).collect()
}

const RIVALS: &str = "another server has written it since this directory's log was started, and both hold data. \
    To keep the log's data, move it away; to load it instead, move manifest.cbor, functions.cbor and moonwake-* away";

const BACKUP_PASSED_OVER: &str = "is not the snapshot that this server wrote last, and is NOT loaded, because the log \
    holds data. The next snapshot keeps it under another name. To restore it, start on it in an empty directory";

fn report_tear(Ending { place, bytes_after, .. }: &Ending) {
    if *bytes_after > 0 {
        let (name, at) = (segment_name(place.segment), place.at);
        warn!(
            "The log has a torn tail: cut {bytes_after} bytes after the last whole transaction, at offset {at} of {name}"
        );
    }
}
