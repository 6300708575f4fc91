//! Pulse links: each server's second connection to the primary, for beats and echoes as lines of JSON.
//!
//! It opens with `REPLCONF PULSE id`. No write ever queues ahead of a beat, and no beat ends up in a log.

use std::convert::Infallible;
use std::io::{self, Cursor};
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use moonwake_resp::write_request;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};
use tracing::warn;

use super::machine::ToPrimary;
use super::{DriverEvent, Failover};
use crate::config::Address;
use crate::replication::{Duplex, Replication};

const MAX_LINE: usize = 64 * 1024;
/// Beyond so many, messages are dropped. Each is repeated or has a time limit.
pub const MAX_UNSENT: usize = 16;

struct Lines<R> {
    lines: FramedRead<R, LinesCodec>,
    patience: Duration,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    fn new(incoming: R, patience: Duration) -> Self {
        Self { lines: FramedRead::new(incoming, LinesCodec::new_with_max_length(MAX_LINE)), patience }
    }

    async fn next(&mut self) -> io::Result<String> {
        let line = timeout(self.patience, self.lines.try_next()).await.map_err(|_| io::Error::other("it is silent"))?;
        line.map_err(io::Error::other)?.ok_or_else(|| io::Error::other("it has closed the connection"))
    }
}

impl Failover {
    /// The primary's end. `input` is what has been read from the connection already.
    pub async fn serve_pulse(&self, id: String, connection: impl Duplex, input: Vec<u8>) {
        let ((incoming, outgoing), (sender, mut unsent)) = (tokio::io::split(connection), mpsc::channel(MAX_UNSENT));
        self.send(DriverEvent::PulseOpened(id, sender)).await;
        let incoming = Lines::new(AsyncReadExt::chain(Cursor::new(input), incoming), self.timeout * 2);
        // The other end reports it, and connects again.
        let _ = self.exchange(incoming, outgoing, &mut unsent, DriverEvent::FromReplica).await;
    }

    async fn exchange<In: DeserializeOwned>(
        &self,
        mut incoming: Lines<impl AsyncRead + Unpin>,
        mut outgoing: impl AsyncWrite + Unpin,
        unsent: &mut mpsc::Receiver<impl Serialize>,
        event: fn(In) -> DriverEvent,
    ) -> io::Result<Infallible> {
        let receive = async {
            loop {
                // A message that a later version has added means nothing here.
                if let Ok(message) = serde_json::from_str(&incoming.next().await?) {
                    self.send(event(message)).await;
                }
            }
        };
        let send = async {
            loop {
                let mut line = serde_json::to_vec(&unsent.recv().await.ok_or(io::ErrorKind::ConnectionAborted)?)?;
                line.push(b'\n');
                outgoing.write_all(&line).await?;
                outgoing.flush().await?;
            }
        };
        tokio::select! {
            outcome = receive => outcome,
            outcome = send => outcome,
        }
    }
}

/// Keeps a link to the server at `address`, until it is aborted.
pub async fn keep_link(replication: Arc<Replication>, address: Address, mut unsent: mpsc::Receiver<ToPrimary>) {
    let mut reported = None;
    loop {
        let Err(error) = connect(&replication, &address, &mut unsent).await;
        let cause = Some(error.to_string());
        if std::mem::replace(&mut reported, cause) != reported {
            warn!("No pulse from the primary {address}: {error}");
        }
        sleep(replication.coordinated().timeout / 20).await;
    }
}

async fn connect(
    replication: &Replication,
    address: &Address,
    unsent: &mut mpsc::Receiver<ToPrimary>,
) -> io::Result<Infallible> {
    let (failover, config) = (replication.coordinated(), replication.engine.config());
    let dialing = timeout(failover.timeout / 2, (replication.surroundings.dial)(address.clone(), config.clone()));
    let (incoming, mut outgoing) = tokio::io::split(dialing.await??);
    let (mut incoming, mut opening) = (Lines::new(incoming, failover.timeout), Vec::new());
    if let Some(password) = &config.masterauth {
        write_request(&mut opening, &[b"AUTH", config.masteruser.as_deref().unwrap_or(b"default"), password]);
    }
    write_request(&mut opening, &[b"REPLCONF", b"PULSE", replication.surroundings.node_id.as_bytes()]);
    outgoing.write_all(&opening).await?;
    outgoing.flush().await?;
    for _ in 0..=usize::from(config.masterauth.is_some()) {
        let reply = incoming.next().await?;
        if reply != "+OK" {
            return Err(io::Error::other(format!("it answers {}", reply.escape_debug())));
        }
    }
    // What was meant for an earlier connection is out of date.
    while unsent.try_recv().is_ok() {}
    failover.exchange(incoming, outgoing, unsent, DriverEvent::FromPrimary).await
}
