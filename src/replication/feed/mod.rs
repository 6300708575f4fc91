//! One replica's link, from the primary's side: the snapshot and the stream go out, and feedback comes in.
//!
//! It moves bytes over any connection. What they mean for the replica is for [`Primary`](super::Primary) to say.

mod attach;
mod full_sync;
mod outflow;
mod spool;

use std::convert::Infallible;
use std::io::{self, Cursor};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use futures_util::TryStreamExt;
use moonwake_resp::{Limits, Parser};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::codec::{Decoder, FramedRead};
use tokio_util::io::InspectWriter;
use tracing::{info, warn};

use self::attach::Attachment;
pub use self::attach::SyncRequest;
pub use self::full_sync::Snapshots;
use self::full_sync::{Share, SharedSnapshot, Voucher};
use self::outflow::Outflow;
use super::backlog::BacklogReader;
use super::primary::{Feedback, Phase};
use super::{Duplex, ReplicationId, until};
use crate::effects::StockServers;
use crate::protocol::Keyword;
use crate::text::parse_integer;

const SECOND: Duration = Duration::from_secs(1);
const FEEDBACK_LIMITS: Limits = Limits { max_args: 16, max_bulk_len: 1024 };

/// A replica that is listed, and waits for its connection.
pub struct Feed {
    attachment: Attachment,
    opening: Vec<u8>,
    start: FeedStart,
}

enum FeedStart {
    Partial(BacklogReader),
    Full(Voucher),
}

impl Feed {
    /// `input` is what has been read from the connection already.
    pub async fn run(self, connection: impl Duplex, input: Vec<u8>) {
        let (Self { attachment, opening, start }, (incoming, outgoing)) = (self, tokio::io::split(connection));
        let sent = &attachment.replication.engine.clients.totals.replication_sent;
        let outgoing = InspectWriter::new(outgoing, |bytes| _ = sent.fetch_add(bytes.len() as u64, Relaxed));
        let outcome = tokio::select! {
            biased;
            () = attachment.dropped.cancelled() => return,
            outcome = send(&attachment, &opening, start, outgoing) => outcome,
            outcome = listen(&attachment, AsyncReadExt::chain(Cursor::new(input), incoming)) => outcome,
        };
        match outcome {
            Ok(()) => info!("Replica {} has left", attachment.profile.address),
            Err(error) => warn!("Dropping replica {}: {error}", attachment.profile.address),
        }
    }
}

async fn send(
    attachment: &Attachment,
    opening: &[u8],
    start: FeedStart,
    mut outgoing: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let Attachment { replication, profile, .. } = attachment;
    let (snapshot, reader) = match start {
        FeedStart::Partial(reader) => (None, reader),
        FeedStart::Full(voucher) => {
            redeem(voucher, &mut outgoing).await.map(|(snapshot, reader)| (Some(snapshot), reader))?
        }
    };
    let mut outflow = Outflow::new(attachment, outgoing, reader, snapshot.is_some())?;
    outflow.write(opening).await?;
    if let Some(snapshot) = snapshot {
        attachment.enter(Phase::AwaitingSnapshot);
        // The snapshot may hold writes that the log has not taken yet.
        replication.persistence.commit.flush_then(|| ()).map_err(io::Error::other)?;
        let is_marked = send_snapshot(attachment, &snapshot, &mut outflow).await?;
        drop(snapshot);
        if profile.introduction.snapshot_only {
            return outflow.close().await;
        }
        attachment.enter(Phase::Online);
        // A stock replica misses a closing mark that has commands right behind it.
        if is_marked && profile.acknowledges {
            outflow.during(until(&replication.acks, || attachment.has_acknowledged().then_some(()))).await?;
        }
    }
    outflow.stream().await.map(|never: Infallible| match never {})
}

async fn redeem(mut voucher: Voucher, outgoing: &mut (impl AsyncWrite + Unpin)) -> io::Result<Share> {
    loop {
        match timeout(SECOND, &mut voucher).await {
            Ok(share) => return share.map_err(|_| io::Error::other("its full sync was called off"))?,
            Err(_) => {
                outgoing.write_all(b"\n").await?;
                outgoing.flush().await?;
            }
        }
    }
}

/// Returns whether the snapshot ended in a mark. That form can go out while it is still being written.
async fn send_snapshot<W: AsyncWrite + Unpin>(
    attachment: &Attachment,
    snapshot: &SharedSnapshot,
    outflow: &mut Outflow<'_, W>,
) -> io::Result<bool> {
    let (profile, mut spool) = (&attachment.profile, snapshot.spool.clone());
    if profile.acknowledges {
        let preface = if profile.introduction.is_moonwake { &snapshot.preface[..] } else { &[] };
        let answer = format!("+FULLRESYNC {} {}\r\n", snapshot.id, snapshot.offset);
        outflow.write(&[preface, answer.as_bytes()].concat()).await?;
    }
    let mark = profile.introduction.takes_marked_snapshot.then(|| ReplicationId::random().to_string());
    let header = match &mark {
        Some(mark) => format!("$EOF:{mark}\r\n"),
        None => loop {
            match outflow.during(timeout(SECOND, spool.final_len())).await? {
                Ok(len) => break format!("${}\r\n", len?),
                Err(_) => outflow.write(b"\n").await?,
            }
        },
    };
    attachment.enter(Phase::ReceivingSnapshot);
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
    info!("Sent replica {} a snapshot of {sent} bytes", profile.address);
    Ok(mark.is_some())
}

/// Ends when the replica hangs up.
async fn listen(attachment: &Attachment, incoming: impl AsyncRead + Unpin) -> io::Result<()> {
    let (Attachment { replication, link, .. }, mut heard) =
        (attachment, FramedRead::new(incoming, FeedbackDecoder::default()));
    while let Some(feedback) = heard.try_next().await? {
        let standing = &mut *replication.standing.lock();
        if let Some(replica) = standing.primary.replica(*link) {
            replica.hear(feedback, replication.backlog.end(), Instant::now());
        }
        if let Some((failover, offset)) = replication.failover.as_ref().zip(standing.primary.confirmed()) {
            failover.confirmations.confirm(offset);
        }
        match feedback.feeds {
            Some(_) => replication.publish(standing),
            None => replication.acks.notify_waiters(),
        }
    }
    Ok(())
}

/// Reads `REPLCONF [ACK offset] [FACK offset] [FEEDS bits]`, and the empty lines of a replica that is loading.
#[derive(Default)]
struct FeedbackDecoder(Parser);

impl Decoder for FeedbackDecoder {
    type Item = Feedback;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Feedback>> {
        let (mut spans, mut feedback) = (Vec::new(), Feedback::default());
        let Some(end) = self.0.parse(input, 0, FEEDBACK_LIMITS, &mut spans).map_err(io::Error::other)? else {
            return Ok(None);
        };
        let mut args = spans.into_iter().map(|span| &input[span]);
        if let Some(name) = args.next().filter(|name| !name.eq_ignore_ascii_case(b"replconf")) {
            return Err(io::Error::other(format!("it sent the command '{}' on the link", name.escape_ascii())));
        }
        while let Some((option, value)) = args.next().zip(args.next()) {
            let number = parse_integer(value).and_then(|number| u64::try_from(number).ok());
            match &*Keyword::new(option) {
                b"ACK" => feedback.applied = number,
                b"FACK" => feedback.durable = number,
                b"FEEDS" => feedback.feeds = number.map(|bits| StockServers::from_bits_truncate(bits as u8)),
                _ => {}
            }
        }
        input.advance(end);
        Ok(Some(feedback))
    }
}
