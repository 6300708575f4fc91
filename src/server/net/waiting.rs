//! Waiting for the answer to a command that blocked or was suspended.

use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Sleep, sleep};

use super::peer::BoxFuture;
use super::release::proof_of_data;
use super::{Answer, Job};
use crate::engine::{CountedAs, Signals, Waiting, unix_millis};
use crate::protocol::{Error, Reply};

pub enum Wait {
    /// With its timeout, once that has been started.
    Key(Waiting, Option<Pin<Box<Sleep>>>),
    /// It is leaving the line for its keys, which takes the lock. It may have been served by then.
    Leaving(JoinHandle<Option<Vec<u8>>>),
    Answer(BoxFuture<Answer>),
}

/// How a wait has ended.
enum WaitEnd {
    Answered(Answer),
    /// With the encoded reply, if the command was served.
    Unblocked(Option<Vec<u8>>),
}

/// Adds to the replies the mail so far, and then the answer if it has come.
pub fn poll_with_mail(job: &mut Job, cx: &mut Context, takes_mail: bool) {
    // Polled first, so that the answer overtakes no invalidation that was written before it.
    let (end, client) = (poll(job, cx), &job.session.client);
    if (takes_mail || end.is_ready()) && client.signals().contains(Signals::MAIL) {
        job.collect_mail();
    }
    let Poll::Ready(end) = end else { return };
    let start = job.replies.bytes.len();
    match end {
        WaitEnd::Answered(answer) => resume(job, answer),
        WaitEnd::Unblocked(answer) => unblock(job, answer),
    }
    if job.replies.bytes.len() > start {
        job.session.filter_reply(&mut job.replies, start);
        job.answered += 1;
    }
    (job.wait, job.unsettled.position) = (None, job.peer.server.engine.outbox.position());
}

fn poll(job: &mut Job, cx: &mut Context) -> Poll<WaitEnd> {
    match &mut job.wait {
        None => Poll::Pending,
        Some(Wait::Answer(answer)) => answer.as_mut().poll(cx).map(WaitEnd::Answered),
        Some(Wait::Key(waiting, timer)) => {
            if let Poll::Ready(answer) = Pin::new(&mut waiting.answer).poll(cx) {
                return Poll::Ready(WaitEnd::Unblocked(answer.ok()));
            }
            if !job.session.client.signals().intersects(Signals::UNBLOCK | Signals::UNBLOCK_WITH_ERROR) {
                let Some(deadline) = waiting.deadline else { return Poll::Pending };
                let left = || Duration::from_millis(deadline.saturating_sub(unix_millis()));
                ready!(timer.get_or_insert_with(|| Box::pin(sleep(left()))).as_mut().poll(cx));
            }
            leave_line(job);
            poll(job, cx)
        }
        Some(Wait::Leaving(leaving)) => {
            Pin::new(leaving).poll(cx).map(|answer| WaitEnd::Unblocked(answer.ok().flatten()))
        }
    }
}

fn resume(job: &mut Job, answer: Answer) {
    if let Err(error) = answer(&mut job.replies) {
        job.peer.server.engine.count_error(&error);
        job.replies.error(&error);
    }
    if std::mem::take(&mut job.peer.will_have_written) {
        (job.unsettled.wrote, job.peer.write_offset) = (true, job.peer.server.engine.outbox.offset());
    }
    job.session.client.membership.set(CountedAs::Suspended, false);
}

fn leave_line(job: &mut Job) {
    if let Some(Wait::Key(waiting, _)) = job.wait.take() {
        let server = job.peer.server.clone();
        job.wait = Some(Wait::Leaving(tokio::spawn(async move { waiting.cancel(&server.engine).await })));
    }
}

fn unblock(job: &mut Job, answer: Option<Vec<u8>>) {
    let client = &job.session.client;
    job.unsettled.wrote |= answer.is_some();
    if job.peer.server.replication.failover.is_some() {
        let conditions = job.peer.server.engine.status.conditions();
        job.unsettled.proof = job.unsettled.proof.max(proof_of_data(conditions));
    }
    match answer {
        Some(answer) => job.replies.bytes.extend_from_slice(&answer),
        None if client.signals().contains(Signals::UNBLOCK_WITH_ERROR) => {
            let error = Error::fixed("UNBLOCKED client unblocked via CLIENT UNBLOCK");
            job.peer.server.engine.count_error(&error);
            job.replies.error(&error);
        }
        None => job.replies.null_array(),
    }
    client.release_place_for_answer();
    client.is_blocked.store(false, Ordering::Relaxed);
    client.clear(Signals::UNBLOCK | Signals::UNBLOCK_WITH_ERROR);
    job.peer.write_offset = job.peer.server.engine.outbox.offset();
}
