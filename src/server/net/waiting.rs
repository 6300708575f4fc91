//! Waiting for the answer to a command that blocked or was suspended.

use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Sleep, sleep};

use super::peer::BoxFuture;
use super::{Answer, Job};
use crate::engine::{Signals, Waiting, unix_millis};
use crate::protocol::{Error, Reply};

pub enum Wait {
    /// With its timeout, once that has been started.
    Key(Waiting, Option<Pin<Box<Sleep>>>),
    /// It is leaving the line for its keys, which takes the lock. It may have been served by then.
    Leaving(JoinHandle<Option<Vec<u8>>>),
    Answer(BoxFuture<Answer>),
}

/// Adds the answer to the replies if it has come, and any mail behind it.
pub fn poll_with_mail(job: &mut Job, cx: &mut Context, takes_mail: bool) {
    // Taken first: mail that was written after the answer may invalidate it, and must not get ahead.
    let (client, mut mail) = (&job.session.client, Vec::new());
    let has_mail =
        takes_mail && !matches!(job.wait, Some(Wait::Leaving(_))) && client.signals().contains(Signals::MAIL);
    let position = if has_mail { client.collect_mail(&mut mail) } else { 0 };
    let _ = poll(job, cx);
    job.replies.bytes.append(&mut mail);
    job.unsettled.position = job.unsettled.position.max(position);
}

/// Ready once the job has nothing to wait for. The answer is then among its replies.
fn poll(job: &mut Job, cx: &mut Context) -> Poll<()> {
    let start = job.replies.bytes.len();
    match &mut job.wait {
        None => return Poll::Ready(()),
        Some(Wait::Answer(answer)) => {
            if let Err(error) = ready!(answer.as_mut().poll(cx))(&mut job.replies) {
                job.replies.error(&error);
            }
            if std::mem::take(&mut job.peer.will_have_written) {
                (job.unsettled.wrote, job.peer.write_offset) = (true, job.peer.server.engine.outbox.offset());
            }
            job.session.client.is_suspended.store(false, Ordering::Relaxed);
        }
        Some(Wait::Key(waiting, timer)) => match Pin::new(&mut waiting.answer).poll(cx) {
            Poll::Ready(answer) => unblock(job, answer.ok()),
            Poll::Pending => {
                if !job.session.client.signals().intersects(Signals::UNBLOCK | Signals::UNBLOCK_WITH_ERROR) {
                    let Some(deadline) = waiting.deadline else { return Poll::Pending };
                    let left = || Duration::from_millis(deadline.saturating_sub(unix_millis()));
                    ready!(timer.get_or_insert_with(|| Box::pin(sleep(left()))).as_mut().poll(cx));
                }
                leave_line(job);
                return poll(job, cx);
            }
        },
        Some(Wait::Leaving(leaving)) => {
            let answer = ready!(Pin::new(leaving).poll(cx));
            unblock(job, answer.ok().flatten());
        }
    }
    if job.replies.bytes.len() > start {
        job.session.filter_reply(&mut job.replies, start);
        job.answered += 1;
    }
    (job.wait, job.unsettled.position) = (None, job.peer.server.engine.outbox.position());
    Poll::Ready(())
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
    match answer {
        Some(answer) => job.replies.bytes.extend_from_slice(&answer),
        None if client.signals().contains(Signals::UNBLOCK_WITH_ERROR) => {
            job.replies.error(&Error::fixed("UNBLOCKED client unblocked via CLIENT UNBLOCK"));
        }
        None => job.replies.null_array(),
    }
    client.is_blocked.store(false, Ordering::Relaxed);
    client.clear(Signals::UNBLOCK | Signals::UNBLOCK_WITH_ERROR);
    job.peer.write_offset = job.peer.server.engine.outbox.offset();
}
