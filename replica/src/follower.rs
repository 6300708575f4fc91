//! The replica's side of one connection, as a state machine.
//!
//! An event counts as dealt with when [`Follower::poll`] is called again. Only then is it acknowledged, so the primary
//! never hears of an offset that the caller has not applied.

use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};

use crate::batch::Cutter;
use crate::handshake::{Handshake, Resync};
use crate::snapshot::{Piece, Transfer};
use crate::{Batch, Error, Options, Position};
use moonwake_resp::{Limits, Parser, write_request};

const HEARTBEAT_PERIOD: Duration = Duration::from_secs(1);
const MAX_LINE: usize = 64 * 1024;

/// They come in this order: `Preface`, perhaps; `Continue`, or `FullResync` and a snapshot; then batches.
#[derive(Debug)]
pub enum Event {
    /// An array sent ahead of the answer to `PSYNC`, and outside the offset. Only a capability can ask for one.
    Preface(Vec<Bytes>),
    /// The stream goes on from [`Options::resume`], perhaps under a new id.
    Continue(Position),
    /// A snapshot of this position will follow.
    FullResync(Position),
    SnapshotStart {
        len: Option<u64>,
    },
    /// The next bytes of an RDB file.
    SnapshotChunk(Bytes),
    SnapshotEnd,
    Batch(Batch),
}

enum Stage {
    Handshake(Box<Handshake>, Parser),
    AwaitingSnapshot,
    Snapshot(Transfer),
    Stream(Cutter),
}

pub struct Follower {
    stage: Stage,
    input: BytesMut,
    output: Vec<u8>,
    /// Where the events handed out so far end.
    delivered: u64,
    /// Where the events dealt with end. `None` until the caller holds the primary's data.
    applied: Option<u64>,
    durable: Option<u64>,
    ack_due: bool,
    timeout: Duration,
    last_heard: Instant,
    last_heartbeat: Instant,
}

impl Follower {
    pub fn new(options: Options, now: Instant) -> Self {
        let mut output = Vec::new();
        Self {
            timeout: options.timeout,
            stage: Stage::Handshake(Box::new(Handshake::start(options, &mut output)), Parser::default()),
            input: BytesMut::new(),
            output,
            delivered: 0,
            applied: None,
            durable: None,
            ack_due: false,
            last_heard: now,
            last_heartbeat: now,
        }
    }

    pub fn receive(&mut self, bytes: &[u8], now: Instant) {
        self.input.extend_from_slice(bytes);
        self.heard(now);
    }

    /// Lets the driver read from its socket without a copy.
    pub(crate) fn input(&mut self) -> &mut BytesMut {
        &mut self.input
    }

    pub(crate) fn heard(&mut self, now: Instant) {
        self.last_heard = now;
    }

    pub fn last_heard(&self) -> Instant {
        self.last_heard
    }

    /// What is waiting to be sent. Report progress with [`Follower::sent`].
    pub fn output(&self) -> &[u8] {
        &self.output
    }

    pub fn sent(&mut self, len: usize) {
        self.output.drain(..len);
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// Says how much of the stream is safe on disk, for the primary's `WAITAOF`. News goes out with an ACK of its own.
    pub fn set_durable(&mut self, offset: Option<u64>) {
        self.ack_due |= offset > self.durable;
        self.durable = offset;
    }

    /// Acknowledges the latest batch as soon as it is dealt with, though the primary has not asked.
    pub fn acknowledge_promptly(&mut self) {
        self.ack_due = true;
    }

    /// Sends `REPLCONF option value` on a link that is up. Only for a primary that is known to take it without a reply.
    pub fn report(&mut self, option: &str, value: &str) {
        write_request(&mut self.output, &[b"REPLCONF", option.as_bytes(), value.as_bytes()]);
    }

    /// Counts the last event as dealt with.
    pub(crate) fn settle(&mut self) {
        if let Stage::Stream(_) = self.stage {
            let is_first = self.applied.replace(self.delivered).is_none();
            if is_first || self.ack_due {
                self.write_ack(self.delivered);
            }
        }
    }

    /// The next event, or `None` when more input is needed.
    pub fn poll(&mut self) -> Result<Option<Event>, Error> {
        self.settle();
        loop {
            match &mut self.stage {
                Stage::Handshake(handshake, parser) => {
                    if handshake.awaits_psync() && skip_keep_alives(&mut self.input) == Some(b'*') {
                        return take_preface(parser, &mut self.input);
                    }
                    let Some(line) = take_line(&mut self.input)? else { return Ok(None) };
                    if let Some(resync) = handshake.on_reply(&line, &mut self.output)? {
                        return Ok(Some(self.begin(resync)));
                    }
                }
                Stage::AwaitingSnapshot => {
                    let Some(line) = take_line(&mut self.input)? else { return Ok(None) };
                    let transfer = Transfer::announced_by(&line)?;
                    let len = transfer.bytes_left();
                    self.stage = Stage::Snapshot(transfer);
                    return Ok(Some(Event::SnapshotStart { len }));
                }
                Stage::Snapshot(transfer) => {
                    return Ok(transfer.take(&mut self.input).map(|piece| match piece {
                        Piece::Chunk(bytes) => Event::SnapshotChunk(bytes),
                        Piece::End => {
                            self.stage = Stage::Stream(Cutter::default());
                            Event::SnapshotEnd
                        }
                    }));
                }
                Stage::Stream(cutter) => {
                    let Some(batch) = cutter.cut(&mut self.input, self.delivered)? else {
                        return Ok(None);
                    };
                    self.delivered = batch.end_offset();
                    self.ack_due |= batch.wants_ack;
                    return Ok(Some(Event::Batch(batch)));
                }
            }
        }
    }

    /// When [`Follower::tick`] is next due.
    pub fn deadline(&self) -> Instant {
        self.last_heartbeat + HEARTBEAT_PERIOD
    }

    /// Sends a heartbeat if one is due, and fails if the primary has been silent for too long.
    pub fn tick(&mut self, now: Instant) -> Result<(), Error> {
        if now.saturating_duration_since(self.last_heard) > self.timeout {
            return Err(Error::Timeout);
        }
        self.heartbeat(now);
        Ok(())
    }

    /// Takes the place of [`Follower::tick`] while the caller is too busy to read, when silence proves nothing.
    pub fn tick_while_busy(&mut self, now: Instant) {
        self.heard(now);
        self.heartbeat(now);
    }

    fn heartbeat(&mut self, now: Instant) {
        if now < self.deadline() {
            return;
        }
        self.last_heartbeat = now;
        match (&self.stage, self.applied) {
            // Nothing piles up for a primary that does not read.
            _ if !self.output.is_empty() => {}
            (Stage::Handshake(..) | Stage::AwaitingSnapshot, _) => {}
            (_, None) => self.output.push(b'\n'),
            (_, Some(applied)) => self.write_ack(applied),
        }
    }

    fn begin(&mut self, resync: Resync) -> Event {
        let (Resync::Full(position) | Resync::Partial(position)) = &resync;
        self.delivered = position.offset;
        match resync {
            Resync::Full(position) => {
                self.stage = Stage::AwaitingSnapshot;
                Event::FullResync(position)
            }
            Resync::Partial(position) => {
                self.stage = Stage::Stream(Cutter::default());
                Event::Continue(position)
            }
        }
    }

    fn write_ack(&mut self, applied: u64) {
        // A request for an ACK is answered only by one that covers it.
        self.ack_due &= applied < self.delivered;
        let (mut applied_text, mut durable_text) = (itoa::Buffer::new(), itoa::Buffer::new());
        let args: [&[u8]; 5] = [
            b"REPLCONF",
            b"ACK",
            applied_text.format(applied).as_bytes(),
            b"FACK",
            durable_text.format(self.durable.unwrap_or(0).min(applied)).as_bytes(),
        ];
        write_request(&mut self.output, &args[..if self.durable.is_some() { 5 } else { 3 }]);
    }
}

/// Drops the lone line feeds that a waiting primary sends, and returns the byte after them.
fn skip_keep_alives(input: &mut BytesMut) -> Option<u8> {
    input.advance(input.iter().take_while(|byte| **byte == b'\n').count());
    input.first().copied()
}

fn take_line(input: &mut BytesMut) -> Result<Option<BytesMut>, Error> {
    skip_keep_alives(input);
    let Some(len) = memchr::memchr(b'\n', input) else {
        return if input.len() > MAX_LINE { Err(Error::unexpected("a line end", input)) } else { Ok(None) };
    };
    let mut line = input.split_to(len + 1);
    line.truncate(line.trim_ascii_end().len());
    Ok(Some(line))
}

fn take_preface(parser: &mut Parser, input: &mut BytesMut) -> Result<Option<Event>, Error> {
    let mut items = Vec::new();
    Ok(parser.parse(input, 0, Limits::NONE, &mut items)?.map(|end| {
        let raw = input.split_to(end).freeze();
        Event::Preface(items.into_iter().map(|item| raw.slice(item)).collect())
    }))
}
