//! Replies that have been released, on their way into the socket.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;

use super::Socket;
use crate::engine::Traffic;

/// A buffer of this size does not stay with its connection.
pub const LARGE_BUFFER: usize = 32 * 1024;
const LARGEST_SPARE: usize = 4 << 20;
const MOST_SPARES: usize = 8;

/// Large buffers that connections take turns to use, so that they stay in the processor's cache.
#[derive(Default)]
pub struct SpareBuffers(Mutex<Vec<Vec<u8>>>);

impl SpareBuffers {
    pub fn take(&self) -> Vec<u8> {
        self.0.lock().pop().unwrap_or_default()
    }

    pub fn offer(&self, buffer: Vec<u8>) {
        let mut spares = self.0.lock();
        if buffer.capacity() <= LARGEST_SPARE && spares.len() < MOST_SPARES {
            spares.push(buffer);
        }
    }
}

/// What the socket has not taken yet.
#[derive(Default)]
pub struct Output {
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first chunk is sent.
    sent: usize,
    len: usize,
    /// TLS may be holding bytes back.
    needs_flush: bool,
    /// The client has hung up, so replies are dropped.
    is_unheard: bool,
}

/// Where output goes, and where it is counted.
pub struct Outlet<'a> {
    pub socket: &'a mut dyn Socket,
    pub traffic: &'a Traffic,
    /// Over all clients.
    pub total_unsent: &'a AtomicUsize,
}

impl Outlet<'_> {
    /// Writes as much as the socket takes, and returns how much that was.
    #[inline]
    fn write(&mut self, cx: &mut Context, bytes: &[u8]) -> io::Result<usize> {
        let mut sent = 0;
        while sent < bytes.len() {
            match Pin::new(&mut *self.socket).poll_write(cx, &bytes[sent..])? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(written) => sent += written,
                Poll::Pending => break,
            }
        }
        self.traffic.sent.add(sent as u64);
        Ok(sent)
    }
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_sent(&self) -> bool {
        self.len == 0 && !self.needs_flush
    }

    /// Sends what it can of `bytes` and queues the rest, leaving them empty.
    #[inline]
    pub fn send(&mut self, cx: &mut Context, mut outlet: Outlet, bytes: &mut Vec<u8>) {
        let sent = match self.len == 0 && !self.is_unheard {
            true => outlet.write(cx, bytes).inspect_err(|_| self.is_unheard = true).unwrap_or(0),
            false => 0,
        };
        if sent < bytes.len() && !self.is_unheard {
            self.queue(bytes, sent, &outlet);
        }
        bytes.clear();
        self.needs_flush = true;
        self.carry_on(cx, outlet);
    }

    /// Only the first chunk can have a part that is `sent`.
    fn queue(&mut self, bytes: &mut Vec<u8>, sent: usize, outlet: &Outlet) {
        let rest = &bytes[sent..];
        self.set_len(self.len + rest.len(), outlet.traffic, outlet.total_unsent);
        match self.chunks.back_mut() {
            Some(last) if last.len() + rest.len() <= LARGE_BUFFER => last.extend_from_slice(rest),
            _ if rest.len() < bytes.capacity() / 2 => self.chunks.push_back(rest.to_vec()),
            _ => {
                self.sent += sent;
                self.chunks.push_back(std::mem::take(bytes));
            }
        }
    }

    /// Sends what it can of the queue.
    #[inline]
    pub fn carry_on(&mut self, cx: &mut Context, mut outlet: Outlet) {
        if !self.is_sent() && (self.is_unheard || matches!(self.poll_drain(cx, &mut outlet), Poll::Ready(Err(_)))) {
            self.give_up(outlet.traffic, outlet.total_unsent);
        }
    }

    #[inline]
    fn poll_drain(&mut self, cx: &mut Context, outlet: &mut Outlet) -> Poll<io::Result<()>> {
        while let Some(chunk) = self.chunks.front() {
            let (written, chunk_len) = (outlet.write(cx, &chunk[self.sent..])?, chunk.len());
            self.sent += written;
            self.set_len(self.len - written, outlet.traffic, outlet.total_unsent);
            if self.sent < chunk_len {
                return Poll::Pending;
            }
            self.chunks.pop_front();
            self.sent = 0;
        }
        ready!(Pin::new(&mut *outlet.socket).poll_flush(cx))?;
        self.needs_flush = false;
        Poll::Ready(Ok(()))
    }

    /// Drops what is queued, and whatever is sent from now on.
    pub fn give_up(&mut self, traffic: &Traffic, total_unsent: &AtomicUsize) {
        self.set_len(0, traffic, total_unsent);
        *self = Self { is_unheard: true, ..Self::default() };
    }

    fn set_len(&mut self, len: usize, traffic: &Traffic, total_unsent: &AtomicUsize) {
        total_unsent.fetch_add(len.wrapping_sub(self.len), Relaxed);
        traffic.unsent.set(len as u64);
        self.len = len;
    }
}
