//! A disk in memory that fails on demand, and that keeps through a power cut only what a real one must.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::disk::{Disk, File, OpenMode};

const SECTOR: usize = 512;

/// What goes wrong. Change it at any time through [`SimulatedDisk::set`].
#[derive(Default)]
pub struct Troubles {
    /// The process dies at this change: a write gets part of the way, and nothing works after it.
    pub changes_left: Option<usize>,
    pub capacity: Option<usize>,
    pub longest_write: Option<usize>,
    /// Writes get part of the way and then fail, space or no space.
    pub fails_writes: bool,
    /// As on Linux, the data of a failed sync stays readable and is never written.
    pub fails_syncs: bool,
    pub holds_syncs: bool,
}

#[derive(Clone, Default)]
struct Content {
    bytes: Vec<u8>,
    reserved: usize,
    durable: Vec<u8>,
    dirty_sectors: BTreeSet<usize>,
}

/// Sets each name to a file or to none, in one step.
type Renaming = Vec<(String, Option<usize>)>;

#[derive(Default)]
struct DiskContents {
    troubles: Troubles,
    contents: Vec<Content>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    unsynced_renamings: Vec<Renaming>,
    held_syncs: usize,
}

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<(Mutex<DiskContents>, Condvar)>);

fn rename(names: &mut BTreeMap<String, usize>, renaming: &Renaming) {
    for (name, file) in renaming {
        match file {
            Some(file) => names.insert(name.clone(), *file),
            None => names.remove(name),
        };
    }
}

impl Content {
    fn persist(&mut self, size: usize, mut keeps: impl FnMut() -> bool) {
        self.durable.resize(size, 0);
        for sector in std::mem::take(&mut self.dirty_sectors) {
            let end = size.min(self.bytes.len());
            let range = end.min(sector * SECTOR)..end.min((sector + 1) * SECTOR);
            if keeps() {
                self.durable[range.clone()].copy_from_slice(&self.bytes[range]);
            }
        }
    }
}

impl DiskContents {
    fn rename(&mut self, renaming: Renaming) {
        rename(&mut self.names, &renaming);
        self.unsynced_renamings.push(renaming);
    }

    /// How big a file may become.
    fn room_for(&self, file: usize) -> usize {
        let taken = |file: &usize| self.contents[*file].bytes.len().max(self.contents[*file].reserved);
        let free =
            self.troubles.capacity.unwrap_or(usize::MAX / 2).saturating_sub(self.names.values().map(taken).sum());
        taken(&file) + free
    }
}

impl SimulatedDisk {
    pub fn shared(&self) -> Arc<dyn Disk> {
        Arc::new(self.clone())
    }

    pub fn set(&self, change: impl FnOnce(&mut Troubles)) {
        change(&mut self.0.0.lock().troubles);
        self.0.1.notify_all();
    }

    pub fn held_syncs(&self) -> usize {
        self.0.0.lock().held_syncs
    }

    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.0.0.lock();
        state.names.iter().map(|(name, file)| (name.clone(), state.contents[*file].bytes.clone())).collect()
    }

    pub fn holding(files: BTreeMap<String, Vec<u8>>) -> Self {
        let names: BTreeMap<_, _> = files.keys().cloned().zip(0..).collect();
        let content = |bytes: Vec<u8>| Content { durable: bytes.clone(), bytes, ..Content::default() };
        let contents = files.into_values().map(content).collect();
        Self::of(DiskContents { contents, durable_names: names.clone(), names, ..DiskContents::default() })
    }

    fn of(state: DiskContents) -> Self {
        Self(Arc::new((Mutex::new(state), Condvar::new())))
    }

    /// The disk as the next process finds it. What is unsynced stays so.
    pub fn after_crash(&self) -> Self {
        let DiskContents { contents, names, durable_names, unsynced_renamings, .. } = &*self.0.0.lock();
        Self::of(DiskContents {
            contents: contents.clone(),
            names: names.clone(),
            durable_names: durable_names.clone(),
            unsynced_renamings: unsynced_renamings.clone(),
            ..DiskContents::default()
        })
    }

    /// Each unsynced sector, size and change of name survives by chance. With seed 0, none does.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        let (state, mut random) = (self.0.0.lock(), fastrand::Rng::with_seed(seed));
        let mut survives = || seed != 0 && random.u8(..3) != 0;
        let mut names = state.durable_names.clone();
        state.unsynced_renamings.iter().filter(|_| survives()).for_each(|renaming| rename(&mut names, renaming));
        let survivor = |(name, file): (String, usize)| {
            let mut content = state.contents[file].clone();
            content.persist(if survives() { content.bytes.len() } else { content.durable.len() }, &mut survives);
            (name, content.durable)
        };
        Self::holding(names.into_iter().map(survivor).collect())
    }

    fn change(&self) -> io::Result<MutexGuard<'_, DiskContents>> {
        let mut state = self.0.0.lock();
        match &mut state.troubles.changes_left {
            Some(0) => return Err(io::Error::other("the process has died")),
            Some(left) => *left -= 1,
            None => {}
        }
        Ok(state)
    }

    fn syncing(&self) -> io::Result<MutexGuard<'_, DiskContents>> {
        let mut state = self.change()?;
        state.held_syncs += 1;
        self.0.1.wait_while(&mut state, |state| state.troubles.holds_syncs);
        state.held_syncs -= 1;
        Ok(state)
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, name: &str, mode: OpenMode) -> io::Result<Arc<dyn File>> {
        if mode == OpenMode::Create {
            let mut state = self.change()?;
            let file = state.contents.len();
            state.contents.push(Content::default());
            state.rename(vec![(name.into(), Some(file))]);
        }
        Ok(Arc::new(SimulatedFile(self.clone(), *self.0.0.lock().names.get(name).ok_or(ErrorKind::NotFound)?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.change()?;
        let file = *state.names.get(from).ok_or(ErrorKind::NotFound)?;
        state.rename(vec![(from.into(), None), (to.into(), Some(file))]);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change().map(|mut state| state.rename(vec![(name.into(), None)]))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let prefix = if folder == "." { String::new() } else { format!("{folder}/") };
        Ok(self.0.0.lock().names.keys().filter_map(|name| name.strip_prefix(&prefix)).map(Into::into).collect())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.syncing()?;
        (state.durable_names, state.unsynced_renamings) = (state.names.clone(), Vec::new());
        Ok(())
    }
}

struct SimulatedFile(SimulatedDisk, usize);

impl File for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.0.0.lock().contents[self.1].bytes.len() as u64)
    }

    fn modified(&self) -> io::Result<SystemTime> {
        Ok(SystemTime::now())
    }

    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<usize> {
        io::Read::read(&mut self.0.0.0.lock().contents[self.1].bytes.get(at as usize..).unwrap_or_default(), buffer)
    }

    fn write_at(&self, parts: &[IoSlice], at: u64) -> io::Result<usize> {
        let (mut state, at) = (self.0.change()?, at as usize);
        let (bytes, troubles) =
            (parts.iter().flat_map(|part| part.iter().copied()).collect::<Vec<_>>(), &state.troubles);
        let fails = troubles.fails_writes || troubles.changes_left == Some(0);
        let limits = [troubles.longest_write.unwrap_or(usize::MAX), state.room_for(self.1).saturating_sub(at)];
        let len = limits.into_iter().fold(if fails { bytes.len() * 2 / 3 } else { bytes.len() }, usize::min);
        let content = &mut state.contents[self.1];
        content.bytes.resize(content.bytes.len().max(at + len), 0);
        content.bytes[at..at + len].copy_from_slice(&bytes[..len]);
        content.dirty_sectors.extend(at / SECTOR..=(at + len) / SECTOR);
        match len {
            _ if fails => Err(io::Error::other("input/output error")),
            0 => Err(ErrorKind::StorageFull.into()),
            len => Ok(len),
        }
    }

    fn reserve(&self, at: u64, len: u64) -> io::Result<()> {
        let (mut state, end) = (self.0.change()?, (at + len) as usize);
        if end > state.room_for(self.1) {
            return Err(ErrorKind::StorageFull.into());
        }
        state.contents[self.1].reserved = end;
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let content = &mut self.0.change()?.contents[self.1];
        content.bytes.truncate(size as usize);
        content.reserved = 0;
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.0.syncing()?;
        let (fails, content) = (state.troubles.fails_syncs, &mut state.contents[self.1]);
        content.persist(content.bytes.len(), || !fails);
        if fails { Err(io::Error::other("input/output error")) } else { Ok(()) }
    }
}
