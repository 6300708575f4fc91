//! One replica's link, from the primary's side: the snapshot and the stream go out, and ACKs come in.

use std::convert::Infallible;
use std::io;
use std::time::{Duration, Instant};

use moonwake_resp::{Limits, Parser};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tracing::{info, warn};

use super::full_sync::{Share, Snapshot, Ticket};
use super::outflow::Outflow;
use super::replica::{Attachment, Phase};
use crate::protocol::Keyword;
use crate::replication::{Reader, ReplicationId};
use crate::server::net::Socket;
use crate::text::parse_integer;

const SECOND: Duration = Duration::from_secs(1);
const ACK_LIMITS: Limits = Limits { max_args: 16, max_bulk_len: 1024 };

pub enum Start {
    Partial { opening: Vec<u8>, reader: Reader },
    Full(Ticket),
}

pub async fn run(attachment: Attachment, start: Start, socket: Box<dyn Socket>, input: Vec<u8>) {
    let (incoming, outgoing) = tokio::io::split(socket);
    let outcome = tokio::select! {
        biased;
        outcome = send(&attachment, start, outgoing) => outcome,
        outcome = listen(&attachment, incoming, input) => outcome,
    };
    match outcome {
        Ok(()) => info!("Replica {} has left", attachment.replica.address),
        Err(error) => warn!("Dropping replica {}: {error}", attachment.replica.address),
    }
}

async fn send(attachment: &Attachment, start: Start, mut socket: impl AsyncWrite + Unpin) -> io::Result<()> {
    let outflow = match start {
        Start::Partial { opening, reader } => {
            let mut outflow = Outflow::resuming(attachment, socket, reader);
            outflow.write(&opening).await?;
            outflow
        }
        Start::Full(ticket) => {
            let (snapshot, reader) = receive_share(ticket, &mut socket).await?;
            let mut outflow = Outflow::syncing(attachment, socket, reader);
            // The snapshot may hold writes that the log has not taken yet.
            attachment.server.flush_then(|| ()).map_err(io::Error::other)?;
            let is_marked = send_snapshot(attachment, &snapshot, &mut outflow).await?;
            drop(snapshot);
            if attachment.replica.introduction.snapshot_only {
                return outflow.close().await;
            }
            attachment.go_online();
            // A stock replica misses a closing mark that has commands right behind it.
            if is_marked && attachment.replica.acknowledges {
                outflow.during(attachment.replica.first_ack.notified()).await?;
            }
            outflow
        }
    };
    outflow.stream().await.map(|never: Infallible| match never {})
}

async fn receive_share(mut ticket: Ticket, socket: &mut (impl AsyncWrite + Unpin)) -> io::Result<Share> {
    loop {
        match timeout(SECOND, &mut ticket).await {
            Ok(share) => return share.map_err(|_| io::Error::other("its full sync was called off"))?,
            Err(_) => {
                socket.write_all(b"\n").await?;
                socket.flush().await?;
            }
        }
    }
}

/// Returns whether the snapshot ended in a mark. That form can go out while it is still being written.
async fn send_snapshot<W: AsyncWrite + Unpin>(
    attachment: &Attachment,
    snapshot: &Snapshot,
    outflow: &mut Outflow<'_, W>,
) -> io::Result<bool> {
    let (replica, mut spool) = (&attachment.replica, snapshot.spool.clone());
    if replica.acknowledges {
        let preface = if replica.introduction.is_moonwake { &snapshot.preface[..] } else { &[] };
        let answer = format!("+FULLRESYNC {} {}\r\n", snapshot.id, snapshot.offset);
        outflow.write(&[preface, answer.as_bytes()].concat()).await?;
    }
    let mark = replica.introduction.takes_marked_snapshot.then(|| ReplicationId::random().to_string());
    let header = match &mark {
        Some(mark) => format!("$EOF:{mark}\r\n"),
        None => loop {
            match outflow.during(timeout(SECOND, spool.final_len())).await? {
                Ok(len) => break format!("${}\r\n", len?),
                Err(_) => outflow.write(b"\n").await?,
            }
        },
    };
    replica.enter(Phase::ReceivingSnapshot);
    outflow.write(header.as_bytes()).await?;
    let mut sent = 0;
    loop {
        let bytes = outflow.during(spool.read(sent)).await??;
        if bytes.is_empty() {
            break;
        }
        outflow.write(&bytes).await?;
        sent += bytes.len() as u64;
    }
    outflow.write(mark.as_deref().unwrap_or_default().as_bytes()).await?;
    info!("Sent replica {} a snapshot of {sent} bytes", replica.address);
    Ok(mark.is_some())
}

/// Ends when the replica hangs up.
async fn listen(attachment: &Attachment, mut socket: impl AsyncRead + Unpin, mut input: Vec<u8>) -> io::Result<()> {
    let Attachment { server, replica } = attachment;
    let (mut parser, mut spans) = (Parser::default(), Vec::new());
    loop {
        let mut start = 0;
        while let Some(end) = parser.parse(&mut input, start, ACK_LIMITS, &mut spans).map_err(io::Error::other)? {
            hear(attachment, &spans.drain(..).map(|span| &input[span]).collect::<Vec<_>>())?;
            start = end;
        }
        input.drain(..start);
        input.reserve(512);
        match timeout(SECOND, socket.read_buf(&mut input)).await {
            Ok(Ok(0)) => return Ok(()),
            Ok(read) => drop(read?),
            Err(_) => {
                let is_silent = replica.progress.lock().last_heard.elapsed() > server.engine.config().repl_timeout;
                if is_silent && replica.acknowledges && replica.is_online() {
                    return Err(io::Error::other("it has been silent for longer than repl-timeout"));
                }
            }
        }
    }
}

/// Takes `REPLCONF ACK offset [FACK offset]`, or the empty line of a replica that is loading.
fn hear(Attachment { server, replica }: &Attachment, request: &[&[u8]]) -> io::Result<()> {
    let mut progress = replica.progress.lock();
    progress.last_heard = Instant::now();
    let Some((name, options)) = request.split_first() else { return Ok(()) };
    if !name.eq_ignore_ascii_case(b"replconf") {
        return Err(io::Error::other(format!("it sent the command '{}' on the link", name.escape_ascii())));
    }
    for [option, value] in options.as_chunks().0 {
        let offset = parse_integer(value).and_then(|offset| u64::try_from(offset).ok());
        match &*Keyword::new(option) {
            b"ACK" if progress.applied.is_none() => {
                progress.applied = offset;
                replica.first_ack.notify_one();
            }
            b"ACK" => progress.applied = progress.applied.max(offset),
            b"FACK" => progress.durable = progress.durable.max(offset),
            _ => {}
        }
    }
    drop(progress);
    server.replication.acks.notify_waiters();
    Ok(())
}
