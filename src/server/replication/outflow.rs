//! Writing to one replica, while keeping what waits for it within bounds.
//!
//! A replica that is in step may fall behind by `client-output-buffer-limit`. One in a full sync must fall far behind,
//! and dropping it would only start the sync again. So until it has caught up, what waits for it overflows to a file.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, IoSlice, Write};
use std::time::Instant;

use bytes::{Buf, Bytes};
use smallvec::SmallVec;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::replica::Attachment;
use crate::config::BufferLimit;
use crate::replication::{Reader, Spool, SpoolWriter};

const WRITE_SIZE: u64 = 256 * 1024;
const MAX_IN_MEMORY: u64 = 8 << 20;
const MAX_IN_FILE: u64 = 16 << 30;

pub struct Outflow<'a, W> {
    socket: W,
    waiting: Waiting<'a>,
}

/// The stream that has yet to be sent: first the overflow, then the reader's.
struct Waiting<'a> {
    attachment: &'a Attachment,
    reader: Reader,
    overflow: Option<Overflow>,
    is_syncing: bool,
    over_soft_limit_since: Option<Instant>,
}

struct Overflow {
    spool: Spool,
    writer: SpoolWriter,
    written: u64,
    sent: u64,
}

impl<'a, W: AsyncWrite + Unpin> Outflow<'a, W> {
    pub fn resuming(attachment: &'a Attachment, socket: W, reader: Reader) -> Self {
        let waiting = Waiting { attachment, reader, overflow: None, is_syncing: false, over_soft_limit_since: None };
        Self { socket, waiting }
    }

    pub fn syncing(attachment: &'a Attachment, socket: W, reader: Reader) -> Self {
        let mut outflow = Self::resuming(attachment, socket, reader);
        outflow.waiting.is_syncing = true;
        outflow
    }

    /// Waits for something else than the stream.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> io::Result<T> {
        self.waiting.during(work).await
    }

    /// Writes what comes ahead of the stream.
    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let patience = self.waiting.attachment.server.engine.config().repl_timeout;
        for part in bytes.chunks(WRITE_SIZE as usize) {
            let write = async {
                self.socket.write_all(part).await?;
                self.socket.flush().await
            };
            let stalled = |_| io::Error::other("it has read nothing for longer than repl-timeout");
            self.waiting.during(timeout(patience, write)).await?.map_err(stalled)??;
        }
        Ok(())
    }

    pub async fn close(mut self) -> io::Result<()> {
        self.socket.shutdown().await
    }

    /// Writes the stream until something fails. A replica that stalls now is found out by its missing ACKs.
    pub async fn stream(mut self) -> io::Result<Infallible> {
        let mut pieces = VecDeque::new();
        loop {
            self.waiting.take(&mut pieces).await?;
            self.waiting.during(write_pieces(&mut self.socket, &mut pieces)).await??;
        }
    }
}

async fn write_pieces(socket: &mut (impl AsyncWrite + Unpin), pieces: &mut VecDeque<Bytes>) -> io::Result<()> {
    while !pieces.is_empty() {
        let slices: SmallVec<[_; 16]> = pieces.iter().take(1024).map(|piece| IoSlice::new(piece)).collect();
        let mut written = socket.write_vectored(&slices).await?;
        drop(slices);
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        while let Some(piece) = pieces.pop_front_if(|piece| piece.len() <= written) {
            written -= piece.len();
        }
        pieces.front_mut().into_iter().for_each(|piece| piece.advance(written));
    }
    socket.flush().await
}

impl Waiting<'_> {
    /// Waits for the next bytes to send.
    async fn take(&mut self, pieces: &mut VecDeque<Bytes>) -> io::Result<()> {
        self.overflow.take_if(|overflow| overflow.sent == overflow.written);
        if let Some(overflow) = &mut self.overflow {
            let bytes = overflow.spool.read(overflow.sent).await?;
            overflow.sent += bytes.len() as u64;
            pieces.push_back(bytes);
            return Ok(());
        }
        loop {
            self.reader.take(WRITE_SIZE, pieces).ok_or_else(replaced)?;
            if !pieces.is_empty() {
                return Ok(());
            }
            // Before its first ACK it may still be loading, with its socket's buffers taking the stream.
            let replica = &self.attachment.replica;
            self.is_syncing = self.is_syncing && replica.acknowledges && !replica.has_applied(0);
            self.over_soft_limit_since = None;
            self.reader.changed().await;
        }
    }

    async fn during<T>(&mut self, work: impl Future<Output = T>) -> io::Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return Ok(done),
                () = self.reader.changed() => {}
            }
            let behind = self.reader.behind().ok_or_else(replaced)?;
            if !self.is_syncing {
                self.check_limit(behind)?;
            } else if behind > self.overflow.as_ref().map_or(MAX_IN_MEMORY, |_| WRITE_SIZE) {
                self.move_to_file(behind)?;
            }
        }
    }

    fn check_limit(&mut self, behind: u64) -> io::Result<()> {
        let config = self.attachment.server.engine.config();
        // What the backlog holds anyway costs nothing, and a partial resync may start with all of it.
        let raise = |limit: usize| if limit == 0 { 0 } else { limit.max(config.repl_backlog_size) };
        let BufferLimit { hard, soft, soft_time } = config.client_output_buffer_limit.replica;
        let limit = BufferLimit { hard: raise(hard), soft: raise(soft), soft_time };
        match limit.is_exceeded(behind as usize, &mut self.over_soft_limit_since) {
            true => {
                Err(io::Error::other(format!("the {behind} bytes waiting for it exceed client-output-buffer-limit")))
            }
            false => Ok(()),
        }
    }

    fn move_to_file(&mut self, len: u64) -> io::Result<()> {
        let overflow = match &mut self.overflow {
            Some(overflow) => overflow,
            None => {
                let (spool, writer) = Spool::create_in(&self.attachment.server.engine.config().dir)?;
                self.overflow.insert(Overflow { spool, writer, written: 0, sent: 0 })
            }
        };
        let mut pieces = VecDeque::new();
        self.reader.take(len, &mut pieces).ok_or_else(replaced)?;
        for piece in pieces {
            overflow.writer.write_all(&piece)?;
            overflow.written += piece.len() as u64;
        }
        match overflow.written > MAX_IN_FILE {
            true => Err(io::Error::other("it has not caught up within 16 GB of writes after its snapshot")),
            false => Ok(()),
        }
    }
}

fn replaced() -> io::Error {
    io::Error::other("this server's own stream was replaced")
}
