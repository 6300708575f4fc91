//! The writes that replicas and the log need, encoded once in the format of the replication stream.

mod outbox;

use std::ops::Range;

use moonwake_replica::Batch;
use moonwake_resp::{write_bulk, write_header, write_request};
use smallvec::SmallVec;
use tokio::sync::watch;

pub use self::outbox::{Outbox, Room, Taken};
use crate::protocol::Args;
use crate::text::{NumberText, parse_integer};

const KEPT_BYTES: usize = 4 << 20;
const TRIMMED_BYTES: usize = 64 * 1024;
const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
const EXEC: &[u8] = b"*1\r\n$4\r\nEXEC\r\n";

bitflags::bitflags! {
    /// Who gets an effect. The bits are those of `redis.set_repl`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Targets: u8 {
        const DISK = 1;
        const REPLICAS = 2;
    }

    /// The kinds of Redis and Valkey that a handshake tells apart. The bits go over the wire, up a chain of replicas.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct StockServers: u8 {
        const REDIS_7 = 1;
        const REDIS_8 = 1 << 1;
        const REDIS = Self::REDIS_7.bits() | Self::REDIS_8.bits();
        const VALKEY_8 = 1 << 2;
        const VALKEY_9 = 1 << 3;
        const VALKEY_9_1 = 1 << 4;
    }
}

/// Whole transactions, as stream bytes.
#[derive(Debug, Default)]
pub struct Encoded {
    pub bytes: Vec<u8>,
    /// The rare ranges that are for one target only, in order.
    pub restricted: Vec<(Range<usize>, Targets)>,
    /// The most that it has held since it was last trimmed.
    pub peak_len: usize,
}

impl Encoded {
    /// The runs of bytes that `target` gets, in order.
    pub fn for_target(&self, target: Targets) -> impl Iterator<Item = &[u8]> {
        let skipped = self.restricted.iter().filter(move |(_, only)| *only != target).map(|(range, _)| range.clone());
        let end = self.bytes.len();
        skipped.chain(std::iter::once(end..end)).scan(0, |from, gap| {
            let run = &self.bytes[*from..gap.start];
            *from = gap.end;
            Some(run)
        })
    }

    /// Empties it for reuse, without keeping the room that a huge transaction took.
    pub fn clear(&mut self) {
        self.peak_len = self.peak_len.max(self.bytes.len());
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        self.restricted = Vec::new();
    }

    /// Lets go of the room that a burst took, which would count against `maxmemory` for good.
    pub fn trim(&mut self) {
        self.bytes.shrink_to(TRIMMED_BYTES.max(2 * std::mem::take(&mut self.peak_len)));
    }

    /// Moves everything in `other` to the end of this.
    pub fn append(&mut self, other: &mut Self) {
        if self.bytes.is_empty() {
            return std::mem::swap(self, other);
        }
        let shift = self.bytes.len();
        self.restricted.extend(other.restricted.drain(..).map(|(at, only)| (at.start + shift..at.end + shift, only)));
        self.bytes.extend_from_slice(&other.bytes);
        other.clear();
    }
}

/// A point within a transaction that effects can be cut back to.
#[derive(Clone, Copy)]
pub struct EffectsMark {
    len: usize,
    count: usize,
    restricted: usize,
    stream_db: Option<usize>,
}

pub struct Effects {
    pub encoded: Encoded,
    /// Who gets the effects that are named from now on.
    pub targets: Targets,
    /// Set during a replay, whose commands are effects already.
    pub is_muted: bool,
    /// The database that the stream last selected. `None` forces a `SELECT` before the next write.
    pub stream_db: Option<usize>,
    /// Those that get the stream. While there are any, effects keep to what they all can run.
    pub stock_replicas: watch::Sender<StockServers>,
    /// `FLUSHALL` has run in this turn.
    pub has_wiped: bool,
    transaction_start: usize,
    db_at_start: Option<usize>,
    count: usize,
    /// The running command has named its own effects.
    pub named: bool,
}

impl Default for Effects {
    fn default() -> Self {
        let (encoded, targets) = (Encoded::default(), Targets::all());
        Self {
            encoded,
            targets,
            is_muted: false,
            stream_db: None,
            stock_replicas: watch::Sender::default(),
            has_wiped: false,
            transaction_start: 0,
            db_at_start: None,
            count: 0,
            named: false,
        }
    }
}

impl Effects {
    /// The stock servers that would get an effect named now.
    pub fn stock_replicas(&self) -> StockServers {
        if self.targets.contains(Targets::REPLICAS) && !self.is_muted {
            *self.stock_replicas.borrow()
        } else {
            StockServers::empty()
        }
    }

    /// Adds a command to the open transaction. One that belongs to no database has `None`.
    #[inline(always)]
    pub fn add(&mut self, db: Option<usize>, args: Args) {
        self.encode(db, |out| write_request(out, args));
    }

    /// Adds a command of `head` followed by `count` more arguments.
    pub fn add_with<T: AsRef<[u8]>>(&mut self, db: usize, head: Args, count: usize, tail: impl IntoIterator<Item = T>) {
        self.encode(Some(db), |out| {
            write_header(out, b'*', head.len() + count);
            head.iter().for_each(|arg| write_bulk(out, arg));
            let written = tail.into_iter().map(|arg| write_bulk(out, arg.as_ref())).count();
            assert_eq!(written, count, "a wrong count would corrupt the stream");
        });
    }

    #[inline(always)]
    fn encode(&mut self, db: Option<usize>, write: impl FnOnce(&mut Vec<u8>)) {
        self.named = true;
        if self.is_muted {
            return;
        }
        let bytes = &mut self.encoded.bytes;
        if self.count == 0 {
            (self.transaction_start, self.db_at_start) = (bytes.len(), self.stream_db);
        }
        self.count += 1;
        if let Some(db) = db.filter(|db| self.stream_db != Some(*db)) {
            self.stream_db = Some(db);
            write_request(bytes, &[b"SELECT", &NumberText::integer(db)]);
        }
        let start = bytes.len();
        write(bytes);
        if !self.targets.is_all() {
            self.encoded.restricted.push((start..bytes.len(), self.targets));
        }
    }

    /// Whether the open transaction, which has effects, has one that is not for every target.
    #[inline]
    pub fn is_restricted(&self) -> bool {
        self.encoded.restricted.last().is_some_and(|(range, _)| range.start >= self.transaction_start)
    }

    /// Shows each effect of the open transaction, with its database and targets, and keeps it for those returned.
    pub fn rewrite(&mut self, mut retarget: impl FnMut(Option<usize>, Args, Targets) -> Targets) {
        let (Encoded { bytes, restricted, .. }, start) = (&mut self.encoded, self.transaction_start);
        let first_restricted = restricted.partition_point(|(range, _)| range.start < start);
        let mut restricted = restricted.split_off(first_restricted).into_iter().peekable();
        let batch = Batch::cut(&mut bytes[start..].into(), 0).ok().flatten().expect("effects are whole commands");
        bytes.truncate(start);
        let mut db = self.db_at_start;
        (self.count, self.stream_db) = (0, db);
        for command in batch.commands() {
            let args: SmallVec<[_; 8]> = command.args().collect();
            if let [b"SELECT", index] = args[..] {
                db = parse_integer(index).map(|index| index as usize);
                continue;
            }
            let only = restricted.next_if(|(range, _)| range.end == start + command.span().end);
            self.targets = retarget(db, &args, only.map_or(Targets::all(), |(_, only)| only));
            if !self.targets.is_empty() {
                self.add(db, &args);
            }
        }
        self.targets = Targets::all();
    }

    /// Closes the open transaction, wrapping it in `MULTI` and `EXEC` if it has several effects.
    #[inline]
    pub fn commit(&mut self) {
        if std::mem::take(&mut self.count) < 2 {
            return;
        }
        let (Encoded { bytes, restricted, .. }, start) = (&mut self.encoded, self.transaction_start);
        let end = bytes.len();
        bytes.extend_from_slice(MULTI);
        bytes.copy_within(start..end, start + MULTI.len());
        bytes[start..start + MULTI.len()].copy_from_slice(MULTI);
        bytes.extend_from_slice(EXEC);
        for (range, _) in restricted.iter_mut().rev().take_while(|(range, _)| range.start >= start) {
            *range = range.start + MULTI.len()..range.end + MULTI.len();
        }
    }

    /// Closes a writable replica's own transaction. Its replicas must get only its primary's bytes, in their database.
    pub fn commit_for_disk_only(&mut self) {
        let start = self.transaction_start;
        self.commit();
        let Encoded { bytes, restricted, .. } = &mut self.encoded;
        if let Some(db) = self.db_at_start.filter(|db| self.stream_db != Some(*db)) {
            write_request(bytes, &[b"SELECT", &NumberText::integer(db)]);
        }
        self.stream_db = self.db_at_start;
        restricted.retain(|(range, _)| range.start < start);
        restricted.push((start..bytes.len(), Targets::DISK));
    }

    /// Whether the open transaction has any effect yet.
    #[inline]
    pub fn any(&self) -> bool {
        self.count > 0
    }

    #[inline]
    pub fn mark(&self) -> EffectsMark {
        let Encoded { bytes, restricted, .. } = &self.encoded;
        EffectsMark { len: bytes.len(), count: self.count, restricted: restricted.len(), stream_db: self.stream_db }
    }

    #[inline]
    pub fn bytes_since(&self, mark: &EffectsMark) -> usize {
        self.encoded.bytes.len() - mark.len
    }

    pub fn since(&self, mark: &EffectsMark) -> &[u8] {
        &self.encoded.bytes[mark.len..]
    }

    pub fn roll_back(&mut self, mark: EffectsMark) {
        self.encoded.bytes.truncate(mark.len);
        self.encoded.bytes.shrink_to(KEPT_BYTES);
        self.encoded.restricted.truncate(mark.restricted);
        self.count = mark.count;
        self.stream_db = mark.stream_db;
    }
}
