//! A file that takes its real name only once it is whole and on the disk.

use std::io::{self, BufWriter, IoSlice, Write};
use std::sync::Arc;

use super::disk::{File, OpenMode};
use super::error::InFile;
use super::{Disk, Result};
use crate::config::RdbDialect;
use crate::rdb::{self, Image};

const PREFIX: &str = "moonwake-";
const SUFFIX: &str = ".tmp";
/// A big file is synced as it grows, so that the log's own fsync never queues behind much of it.
const SYNC_EVERY: u64 = 16 << 20;

/// Dropping it removes the file.
pub struct Temporary {
    disk: Arc<dyn Disk>,
    name: Option<String>,
    file: Arc<dyn File>,
    size: u64,
    synced: u64,
}

impl Temporary {
    pub fn create(disk: &Arc<dyn Disk>) -> io::Result<Self> {
        let name = format!("{PREFIX}{}{SUFFIX}", fastrand::u64(..));
        Ok(Self { file: disk.open(&name, OpenMode::Create)?, disk: disk.clone(), name: Some(name), size: 0, synced: 0 })
    }

    /// A snapshot of `image`, unless `is_cancelled` says to give up on the way.
    pub fn of_image(
        disk: &Arc<dyn Disk>,
        image: Image,
        dialect: RdbDialect,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Self> {
        let write = || {
            let mut file = Self::create(disk)?;
            rdb::write_snapshot(&mut Cancellable(&mut file, is_cancelled), image, dialect.into()).map(|()| file)
        };
        write().in_file("the new snapshot")
    }

    pub(super) fn copy_of(disk: &Arc<dyn Disk>, original: &dyn File) -> io::Result<Self> {
        let mut copy = BufWriter::with_capacity(1 << 20, Self::create(disk)?);
        io::copy(&mut original.reader_at(0), &mut copy)?;
        let mut copy = copy.into_inner()?;
        copy.sync().map(|()| copy)
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if self.synced < self.size {
            self.file.sync()?;
            self.synced = self.size;
        }
        Ok(())
    }

    pub(super) fn is_name(name: &str) -> bool {
        name.strip_prefix(PREFIX).and_then(|name| name.strip_suffix(SUFFIX)).is_some_and(|n| n.parse::<u64>().is_ok())
    }

    pub(super) fn file(&self) -> &Arc<dyn File> {
        &self.file
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    /// Replaces the file `name`, durably.
    pub fn keep_as(mut self, name: &str) -> Result<()> {
        self.sync().in_file(name)?;
        self.disk.rename(self.name.as_deref().unwrap_or_default(), name).in_file(name)?;
        self.name = None;
        self.disk.sync().in_file(name)
    }
}

impl Write for Temporary {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.size - self.synced >= SYNC_EVERY {
            self.sync()?;
        }
        self.file.write_at(&[IoSlice::new(bytes)], self.size).inspect(|written| self.size += *written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        // One that stays behind goes at the next start.
        let _ = self.name.take().map(|name| self.disk.remove(&name));
    }
}

struct Cancellable<'a>(&'a mut Temporary, &'a dyn Fn() -> bool);

impl Write for Cancellable<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.1() { Err(io::Error::other("it was cancelled")) } else { self.0.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
