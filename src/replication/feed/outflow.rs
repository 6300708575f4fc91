//! Writing to one replica, while keeping what waits for it within bounds.
//!
//! A replica that is in step may fall behind by `client-output-buffer-limit`. One in a full sync must fall far behind,
//! and dropping it would only start the sync again. So until it has caught up, what waits for it spills to a file.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bytes::Bytes;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::Attachment;
use super::spool::{Spool, SpoolWriter};
use crate::config::BufferLimit;
use crate::protocol::Pieces;
use crate::replication::backlog::BacklogReader;
use crate::replication::primary::Screen;

const WRITE_SIZE: u64 = 256 * 1024;
const MAX_IN_MEMORY: u64 = 8 << 20;
const MAX_IN_FILE: u64 = 16 << 30;

pub struct Outflow<'a, W> {
    outgoing: W,
    unsent: Unsent<'a>,
    screen: Option<Screen>,
}

/// The stream that has yet to be sent: first the spill, then the reader's.
struct Unsent<'a> {
    attachment: &'a Attachment,
    reader: BacklogReader,
    spill: Option<Spill>,
    is_syncing: bool,
    over_soft_limit_since: Option<Instant>,
}

struct Spill {
    spool: Spool,
    writer: SpoolWriter,
    written: u64,
    sent: u64,
}

impl<'a, W: AsyncWrite + Unpin> Outflow<'a, W> {
    pub fn new(attachment: &'a Attachment, outgoing: W, reader: BacklogReader, is_syncing: bool) -> io::Result<Self> {
        let offset = reader.offset().ok_or_else(replaced)?;
        let screen = attachment.profile.stock().map(|server| Screen::new(server, offset));
        let unsent = Unsent { attachment, reader, spill: None, is_syncing, over_soft_limit_since: None };
        Ok(Self { outgoing, unsent, screen })
    }

    /// Waits for something else than the stream.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> io::Result<T> {
        self.unsent.during(work).await
    }

    /// Writes what comes ahead of the stream.
    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let patience = self.unsent.attachment.replication.engine.config().repl_timeout;
        for part in bytes.chunks(WRITE_SIZE as usize) {
            let write = async {
                self.outgoing.write_all(part).await?;
                self.outgoing.flush().await
            };
            let stalled = |_| io::Error::other("it has read nothing for longer than repl-timeout");
            self.unsent.during(timeout(patience, write)).await?.map_err(stalled)??;
        }
        Ok(())
    }

    pub async fn close(mut self) -> io::Result<()> {
        self.outgoing.shutdown().await
    }

    /// Writes the stream until something fails. A replica that stalls now is found out by its missing ACKs.
    pub async fn stream(mut self) -> io::Result<Infallible> {
        let mut pieces = VecDeque::new();
        loop {
            self.unsent.take(&mut pieces).await?;
            self.screen(&mut pieces)?;
            self.unsent.during(write_pieces(&mut self.outgoing, &mut pieces)).await??;
        }
    }

    fn screen(&mut self, pieces: &mut VecDeque<Bytes>) -> io::Result<()> {
        let (Some(screen), attachment) = (&mut self.screen, self.unsent.attachment) else { return Ok(()) };
        // It is dropped before a library that it cannot load is added, perhaps by another thread.
        if attachment.dropped.is_cancelled() {
            return Err(io::Error::other("it cannot take the stream"));
        }
        screen.pass(pieces).map_err(|obstacle| {
            attachment.update(|primary| primary.bar_stock_replicas_before(obstacle.end_offset));
            io::Error::other(format!("it may not know this form of {}, so it needs a full sync", obstacle.command))
        })
    }
}

async fn write_pieces(outgoing: &mut (impl AsyncWrite + Unpin), pieces: &mut VecDeque<Bytes>) -> io::Result<()> {
    outgoing.write_all_buf(&mut Pieces(pieces)).await?;
    outgoing.flush().await
}

impl Unsent<'_> {
    /// Waits for the next bytes to send.
    async fn take(&mut self, pieces: &mut VecDeque<Bytes>) -> io::Result<()> {
        self.spill.take_if(|spill| spill.sent == spill.written);
        if let Some(spill) = &mut self.spill {
            let bytes = spill.spool.read(spill.sent).await?;
            spill.sent += bytes.len() as u64;
            pieces.push_back(bytes);
            return Ok(());
        }
        loop {
            self.reader.take(WRITE_SIZE, pieces).ok_or_else(replaced)?;
            if !pieces.is_empty() {
                return Ok(());
            }
            // Before its first ACK it may still be loading, with its socket's buffers taking the stream.
            let attachment = self.attachment;
            self.is_syncing = self.is_syncing && attachment.profile.acknowledges && !attachment.has_acknowledged();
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
            } else if behind > self.spill.as_ref().map_or(MAX_IN_MEMORY, |_| WRITE_SIZE) {
                self.move_to_file(behind)?;
            }
        }
    }

    fn check_limit(&mut self, behind: u64) -> io::Result<()> {
        let config = self.attachment.replication.engine.config();
        // What the backlog holds anyway costs nothing, and a partial resync may start with all of it.
        let raise = |limit: usize| if limit == 0 { 0 } else { limit.max(config.repl_backlog_size) };
        let BufferLimit { hard, soft, soft_time } = config.client_output_buffer_limit.replica;
        let limit = BufferLimit { hard: raise(hard), soft: raise(soft), soft_time };
        match limit.is_exceeded(behind as usize, &mut self.over_soft_limit_since) {
            true => {
                self.attachment.replication.engine.clients.totals.output_overflows.fetch_add(1, Relaxed);
                Err(io::Error::other(format!("the {behind} bytes waiting for it exceed client-output-buffer-limit")))
            }
            false => Ok(()),
        }
    }

    fn move_to_file(&mut self, len: u64) -> io::Result<()> {
        let spill = match &mut self.spill {
            Some(spill) => spill,
            None => {
                let (spool, writer) = Spool::create_in(&self.attachment.replication.engine.config().dir)?;
                self.spill.insert(Spill { spool, writer, written: 0, sent: 0 })
            }
        };
        let mut pieces = VecDeque::new();
        self.reader.take(len, &mut pieces).ok_or_else(replaced)?;
        for piece in pieces {
            spill.writer.write_all(&piece)?;
            spill.written += piece.len() as u64;
        }
        match spill.written > MAX_IN_FILE {
            true => Err(io::Error::other("it has not caught up within 16 GB of writes after its snapshot")),
            false => Ok(()),
        }
    }
}

pub fn replaced() -> io::Error {
    io::Error::other("this server's own stream was replaced")
}
