//! Moving bytes between the socket and the buffers, and cutting those back.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::AsyncWrite;
use tokio::time::sleep;

use super::input::Input;
use super::{Connection, Event, spare};

/// Buffers larger than this are cut back every so often, so that idle connections stay small.
const KEPT_BYTES: usize = 8 * 1024;
const TRIM_PERIOD: Duration = Duration::from_secs(1);

impl Connection {
    #[inline]
    pub(super) fn poll_send(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let Some(socket) = self.socket.as_mut().filter(|_| self.settled > 0) else { return Poll::Ready(Ok(())) };
        let mut socket = Pin::new(socket);
        while self.sent < self.settled {
            match socket.as_mut().poll_write(cx, &self.output.bytes[self.sent..self.settled])? {
                Poll::Ready(0) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                Poll::Ready(written) => {
                    self.sent += written;
                    self.session.client.traffic.sent.add(written as u64);
                }
                Poll::Pending => {
                    self.session.client.traffic.unsent.set((self.output.bytes.len() - self.sent) as u64);
                    if self.sent > self.output.bytes.len() / 2 {
                        self.forget_sent();
                    }
                    return Poll::Pending;
                }
            }
        }
        ready!(socket.poll_flush(cx))?;
        self.session.client.traffic.unsent.set(0);
        self.forget_sent();
        if self.owes_yield {
            spare::offer(&mut self.output.bytes);
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn forget_sent(&mut self) {
        self.output.bytes.drain(..self.sent);
        self.settled -= std::mem::take(&mut self.sent);
    }

    /// Ready when bytes have arrived.
    #[inline]
    pub(super) fn poll_receive(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let Some(socket) = self.socket.as_mut().filter(|_| !self.input_ended) else { return Poll::Pending };
        let read = ready!(self.input.fill(|buffer| tokio_util::io::poll_read_buf(Pin::new(socket), cx, buffer)))?;
        self.session.client.traffic.received.add(read as u64);
        self.input_ended = read == 0;
        self.owes_yield = self.input.was_filled();
        if self.input_ended { Poll::Pending } else { Poll::Ready(Ok(())) }
    }

    /// A client may still be writing the rest of its pipeline, and will read only afterwards.
    #[cold]
    pub(super) fn poll_discard_input(&mut self, cx: &mut Context) -> Poll<io::Result<Event>> {
        while self.peer.successor.is_none() && self.poll_receive(cx)?.is_ready() {
            self.input = Input::default();
        }
        Poll::Pending
    }

    #[inline]
    pub(super) fn poll_trim(&mut self, cx: &mut Context) {
        if self.input.capacity().max(self.output.bytes.capacity()) > KEPT_BYTES {
            let timer = self.trim_timer.get_or_insert_with(|| Box::pin(sleep(TRIM_PERIOD)));
            if timer.as_mut().poll(cx).is_ready() {
                self.trim_timer = None;
                self.input.trim();
                self.output.bytes.shrink_to(std::mem::replace(&mut self.peak_output, self.settled) * 2);
                self.session.client.traffic.buffers.set((self.input.capacity() + self.output.bytes.capacity()) as u64);
                self.poll_trim(cx);
            }
        }
    }
}
