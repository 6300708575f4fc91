//! A nameless file that one thread writes while any number of replicas read it, each at its own pace.
//!
//! It keeps a snapshot out of memory, and lets a slow replica delay neither the others nor the snapshot's release.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::watch;

const READ_SIZE: u64 = 256 * 1024;

#[derive(Default)]
struct Written {
    len: u64,
    outcome: Option<Result<(), String>>,
}

#[derive(Clone)]
pub struct Spool {
    file: Arc<File>,
    written: watch::Receiver<Written>,
}

pub struct SpoolWriter {
    file: Arc<File>,
    written: watch::Sender<Written>,
}

impl Spool {
    pub fn create_in(dir: &Path) -> io::Result<(Self, SpoolWriter)> {
        let file = Arc::new(tempfile::tempfile_in(dir)?);
        let (sender, written) = watch::channel(Written::default());
        Ok((Self { file: file.clone(), written }, SpoolWriter { file, written: sender }))
    }

    /// Waits for the writer to finish.
    pub async fn final_len(&mut self) -> io::Result<u64> {
        self.len_past(u64::MAX).await
    }

    /// Waits for bytes at `offset`. There are none only at the very end.
    pub async fn read(&mut self, offset: u64) -> io::Result<Bytes> {
        let len = (self.len_past(offset).await? - offset).min(READ_SIZE);
        let file = self.file.clone();
        let read = move || {
            let mut bytes = vec![0; len as usize];
            file.read_exact_at(&mut bytes, offset).map(|()| bytes.into())
        };
        tokio::task::spawn_blocking(read).await?
    }

    async fn len_past(&mut self, offset: u64) -> io::Result<u64> {
        let written = self.written.wait_for(|written| written.len > offset || written.outcome.is_some()).await;
        match &*written.map_err(|_| io::Error::other("its writer stopped"))? {
            Written { outcome: Some(Err(cause)), .. } => Err(io::Error::other(cause.clone())),
            Written { len, .. } => Ok(*len),
        }
    }
}

impl SpoolWriter {
    pub fn finish(self, outcome: Result<(), String>) {
        self.written.send_modify(|written| written.outcome = Some(outcome));
    }
}

impl Write for SpoolWriter {
    /// Fails when no reader is left, which stops work that nobody wants.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.written.is_closed() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let len = self.file.write(bytes)?;
        self.written.send_modify(|written| written.len += len as u64);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
