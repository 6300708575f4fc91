//! Replies that have been released, on their way into the socket.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio_util::io::poll_write_buf;

use super::Socket;
use crate::engine::{Flow, Traffic};
use crate::memory::ExemptBuffer;
use crate::protocol::{Pieces, RespReply};

/// A buffer of this size does not stay with its connection.
pub const LARGE_BUFFER: usize = 32 * 1024;
const LARGEST_SPARE: usize = 4 << 20;
const MOST_SPARES: usize = 8;

/// Large buffers that connections take turns to use, so that they stay in the processor's cache.
#[derive(Default)]
pub struct SpareBuffers(Mutex<Vec<ExemptBuffer>>);

impl SpareBuffers {
    pub fn take(&self) -> Vec<u8> {
        self.0.lock().pop().unwrap_or_default().into_vec()
    }

    pub fn offer(&self, buffer: Vec<u8>) {
        let mut spares = self.0.lock();
        if buffer.capacity() <= LARGEST_SPARE && spares.len() < MOST_SPARES {
            spares.push(ExemptBuffer::new(buffer, 0));
        }
    }
}

/// What the socket has not taken yet.
#[derive(Default)]
pub struct Output {
    pieces: VecDeque<Bytes>,
    /// Short replies gather here, behind the pieces.
    tail: ExemptBuffer,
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
    pub flow: &'a Flow,
    /// Over all clients.
    pub total_unsent: &'a AtomicUsize,
}

impl Outlet<'_> {
    #[inline]
    fn count_write(&self, len: usize) {
        self.traffic.sent.add(len as u64);
        self.flow.sent.add(len as u64);
        self.flow.writes.add(1);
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

    /// Sends what it can of `replies` and queues the rest, leaving them empty.
    #[inline]
    pub fn send(&mut self, cx: &mut Context, outlet: Outlet, replies: &mut RespReply) {
        let (size, mut sent) = (replies.size(), 0);
        if self.len == 0 && !self.is_unheard && size == replies.bytes.len() {
            match Pin::new(&mut *outlet.socket).poll_write(cx, &replies.bytes) {
                Poll::Ready(Ok(written)) => sent = written,
                Poll::Ready(Err(_)) => self.is_unheard = true,
                Poll::Pending => {}
            }
            outlet.count_write(sent);
        }
        if sent < size && !self.is_unheard {
            self.set_len(self.len + size - sent, outlet.traffic, outlet.total_unsent);
            self.queue(replies, sent);
        }
        replies.truncate(0);
        self.needs_flush = true;
        self.carry_on(cx, outlet);
    }

    fn queue(&mut self, replies: &mut RespReply, sent: usize) {
        let is_whole = replies.size() == replies.bytes.len();
        if !is_whole || self.tail.as_ref().len() + replies.size() - sent > LARGE_BUFFER {
            self.close_tail();
        }
        if !is_whole {
            replies.take_pieces(|piece| self.pieces.push_back(piece));
        } else if replies.bytes.len() - sent > LARGE_BUFFER.max(replies.bytes.capacity() / 2) {
            self.pieces.push_back(ExemptBuffer::new(std::mem::take(&mut replies.bytes), 0).share().slice(sent..));
        } else {
            self.tail.extend(&replies.bytes[sent..]);
        }
    }

    fn close_tail(&mut self) {
        if !self.tail.as_ref().is_empty() {
            self.pieces.push_back(std::mem::take(&mut self.tail).share());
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
        while self.len > 0 {
            if self.pieces.is_empty() {
                self.close_tail();
            }
            let written = ready!(poll_write_buf(Pin::new(&mut *outlet.socket), cx, &mut Pieces(&mut self.pieces)))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            outlet.count_write(written);
            self.set_len(self.len - written, outlet.traffic, outlet.total_unsent);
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
