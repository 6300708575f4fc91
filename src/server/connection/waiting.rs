//! Waiting for the answer to a command that blocked or was suspended.

use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::sleep;

use super::{Connection, Event};
use crate::engine::{Signals, unix_millis};
use crate::protocol::{Error, Reply};

impl Connection {
    pub(super) fn poll_answer(&mut self, cx: &mut Context, signals: Signals) -> Poll<Event> {
        if let Some(suspended) = &mut self.peer.suspended {
            let answer = ready!(suspended.as_mut().poll(cx));
            self.peer.suspended = None;
            self.session.client.is_suspended.store(false, Ordering::Relaxed);
            let start = self.output.bytes.len();
            if let Err(error) = answer(&mut self.output) {
                self.output.error(&error);
            }
            if self.output.bytes.len() > start {
                self.session.filter_reply(&mut self.output.bytes, start);
            }
        } else if let Some(waiting) = &mut self.waiting {
            let Poll::Ready(answer) = Pin::new(&mut waiting.answer).poll(cx) else {
                let timed_out = self.block_timer.as_mut().is_some_and(|timer| timer.as_mut().poll(cx).is_ready());
                let called_off = signals.intersects(Signals::UNBLOCK | Signals::UNBLOCK_WITH_ERROR);
                return if timed_out || called_off { Poll::Ready(Event::GaveUp(signals)) } else { Poll::Pending };
            };
            self.finish_waiting(answer.ok(), signals);
        }
        Poll::Ready(Event::Work)
    }

    #[inline]
    pub(super) fn start_block_timer(&mut self) {
        if let Some(waiting) = &self.waiting {
            let left = waiting.deadline.map(|deadline| Duration::from_millis(deadline.saturating_sub(unix_millis())));
            self.block_timer = left.map(|left| Box::pin(sleep(left)));
        }
    }

    pub(super) async fn give_up_waiting(&mut self, signals: Signals) {
        if let Some(waiting) = self.waiting.take() {
            let answer = waiting.cancel(&self.server.engine).await;
            self.finish_waiting(answer, signals);
        }
    }

    fn finish_waiting(&mut self, answer: Option<Vec<u8>>, signals: Signals) {
        (self.waiting, self.block_timer) = (None, None);
        self.session.client.is_blocked.store(false, Ordering::Relaxed);
        self.session.client.clear(Signals::UNBLOCK | Signals::UNBLOCK_WITH_ERROR);
        self.peer.write_offset = self.server.engine.outbox.offset();
        self.unsettled.wrote |= answer.is_some();
        let start = self.output.bytes.len();
        match answer {
            Some(answer) => self.output.bytes.extend_from_slice(&answer),
            None if signals.contains(Signals::UNBLOCK_WITH_ERROR) => {
                self.output.error(&Error::fixed("UNBLOCKED client unblocked via CLIENT UNBLOCK"));
            }
            None => self.output.null_array(),
        }
        self.session.filter_reply(&mut self.output.bytes, start);
    }
}
