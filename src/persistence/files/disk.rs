//! The few file operations that persistence needs, behind traits so that tests can make them fail.

use std::fs::{self, TryLockError};
use std::io::{self, ErrorKind, IoSlice, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::error::InFile;
use super::{Error, Result};

/// One directory. Names are relative to it.
pub trait Disk: Send + Sync {
    fn open(&self, name: &str, mode: OpenMode) -> io::Result<Arc<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// Makes the creations, renames and removals so far survive a power cut.
    fn sync(&self) -> io::Result<()>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OpenMode {
    Read,
    Write,
    /// Starts the file afresh.
    Create,
}

pub trait File: Send + Sync + 'static {
    fn size(&self) -> io::Result<u64>;
    fn modified(&self) -> io::Result<SystemTime>;
    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<usize>;
    /// May write only a beginning.
    fn write_at(&self, parts: &[IoSlice], at: u64) -> io::Result<usize>;
    /// Sets space aside for later writes, without changing the size.
    fn reserve(&self, at: u64, len: u64) -> io::Result<()>;
    /// Also gives back the space that was set aside.
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

impl dyn Disk {
    pub(super) fn find(&self, name: &str) -> io::Result<Option<Arc<dyn File>>> {
        match self.open(name, OpenMode::Read) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some),
        }
    }

    pub(super) fn require(&self, name: &str) -> Result<Arc<dyn File>> {
        self.find(name).in_file(name)?.ok_or_else(|| Error::damage(name, "the file is missing"))
    }

    /// `NAME.LABEL-N`, with the first number that is free.
    pub(super) fn free_name(&self, name: &str, label: &str) -> Result<String> {
        let taken = self.list(".").in_file(".")?;
        Ok((1..)
            .map(|number| format!("{name}.{label}-{number}"))
            .find(|name| !taken.contains(name))
            .unwrap_or_default())
    }

    /// The whole of a small file, if it exists.
    pub(super) fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let Some(file) = self.find(name)? else { return Ok(None) };
        let mut bytes = Vec::new();
        file.reader_at(0).read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }
}

impl dyn File {
    pub(super) fn reader_at(&self, at: u64) -> FileReader<'_> {
        FileReader { file: self, at }
    }

    #[inline]
    pub(super) fn write_all_at(&self, mut parts: &mut [IoSlice], mut at: u64) -> io::Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            match self.write_at(parts, at) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => {
                    IoSlice::advance_slices(&mut parts, written);
                    at += written as u64;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

pub(super) struct FileReader<'a> {
    file: &'a dyn File,
    at: u64,
}

impl Read for FileReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.at).inspect(|count| self.at += *count as u64)
    }
}

/// A real directory, which no other process can lock for as long as this lives.
pub struct LocalDisk {
    path: PathBuf,
    handle: fs::File,
}

impl LocalDisk {
    pub fn lock(path: &Path) -> io::Result<Self> {
        let handle = fs::File::open(path)?;
        if !handle.metadata()?.is_dir() {
            return Err(ErrorKind::NotADirectory.into());
        }
        match handle.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), handle }),
            Err(TryLockError::WouldBlock) => Err(io::Error::other("it is locked, because another server is using it")),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Disk for LocalDisk {
    fn open(&self, name: &str, mode: OpenMode) -> io::Result<Arc<dyn File>> {
        let (writes, creates) = (mode != OpenMode::Read, mode == OpenMode::Create);
        let mut options = fs::File::options();
        Ok(Arc::new(options.read(true).write(writes).create(creates).truncate(creates).open(self.path.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        fs::read_dir(self.path.join(folder))?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn sync(&self) -> io::Result<()> {
        match rustix::fs::fsync(&self.handle) {
            // Some network and shared file systems have no such operation for a directory.
            Err(Errno::INVAL | Errno::BADF | Errno::OPNOTSUPP | Errno::NOSYS) => Ok(()),
            synced => Ok(synced?),
        }
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn modified(&self) -> io::Result<SystemTime> {
        self.metadata()?.modified()
    }

    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, at)
    }

    fn write_at(&self, parts: &[IoSlice], at: u64) -> io::Result<usize> {
        Ok(rustix::io::pwritev(self, parts, at)?)
    }

    fn reserve(&self, at: u64, len: u64) -> io::Result<()> {
        // The kernel applies this limit only to the write itself.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| at + len > limit) {
            return Err(Errno::FBIG.into());
        }
        #[cfg(target_os = "linux")]
        match rustix::fs::fallocate(self, rustix::fs::FallocateFlags::KEEP_SIZE, at, len) {
            Err(Errno::OPNOTSUPP) => {}
            reserved => return Ok(reserved?),
        }
        // Where nothing can be set aside, the next best thing is to stop while there is still room.
        let space = rustix::fs::fstatvfs(self)?;
        if space.f_bavail.saturating_mul(space.f_frsize) < 2 * len { Err(Errno::NOSPC.into()) } else { Ok(()) }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
