//! Drives a [`Follower`] over a tokio stream.

use std::pin::{Pin, pin};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use crate::{Error, Event, Follower, Options};

/// The least room offered to a read, and so the usual upper size of a batch.
const READ_SIZE: usize = 128 * 1024;

pub struct Link<S> {
    stream: S,
    follower: Follower,
    /// Kept across reads: setting a timer costs more than applying a small batch.
    timer: Pin<Box<Sleep>>,
    write_timeout: Duration,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Link<S> {
    /// `stream` is a fresh connection to the primary, plain or encrypted.
    pub fn new(stream: S, options: Options) -> Self {
        let write_timeout = options.timeout;
        let follower = Follower::new(options, Instant::now().into_std());
        let timer = Box::pin(sleep_until(follower.deadline().into()));
        Self { stream, follower, timer, write_timeout }
    }

    pub fn follower(&mut self) -> &mut Follower {
        &mut self.follower
    }

    /// Acknowledges the last event and waits for the next. No event is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Event, Error> {
        loop {
            // The ACK goes out before the next event is taken, so that no await holds an event back from its caller.
            self.follower.settle();
            self.send().await?;
            if let Some(event) = self.follower.poll()? {
                return Ok(event);
            }
            self.send().await?;
            let input = self.follower.input();
            if input.capacity() - input.len() < READ_SIZE / 2 {
                input.reserve(READ_SIZE);
            }
            tokio::select! {
                biased;
                read = self.stream.read_buf(input) => {
                    if read? == 0 {
                        return Err(Error::Closed);
                    }
                    let now = Instant::now().into_std();
                    self.follower.heard(now);
                    self.follower.tick(now)?;
                }
                () = &mut self.timer => {
                    self.follower.tick(Instant::now().into_std())?;
                    self.timer.as_mut().reset(self.follower.deadline().into());
                }
            }
        }
    }

    /// Waits for slow `work` on the last event, such as loading a snapshot, while telling the primary that we live.
    pub async fn keep_alive_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return done,
                () = &mut self.timer => {
                    self.follower.tick_while_busy(Instant::now().into_std());
                    self.timer.as_mut().reset(self.follower.deadline().into());
                    // The work is worth finishing on a broken link, and `next` will meet the same error.
                    let _ = self.send().await;
                }
            }
        }
    }

    async fn send(&mut self) -> Result<(), Error> {
        if self.follower.output().is_empty() {
            return Ok(());
        }
        let write = async {
            while !self.follower.output().is_empty() {
                match self.stream.write(self.follower.output()).await? {
                    0 => return Err(Error::Closed),
                    len => self.follower.sent(len),
                }
            }
            Ok(self.stream.flush().await?)
        };
        timeout(self.write_timeout, write).await.unwrap_or(Err(Error::Timeout))
    }
}
