//! Keeping from a stock replica what it cannot run. It would skip that in silence, and acknowledge it all the same.
//!
//! Handlers write effects that the attached replicas can run. This catches the rest: what was written before the replica
//! came, and what another primary wrote.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use moonwake_replica::Cutter;
use smallvec::SmallVec;

use crate::effects::StockServers;
use crate::protocol::{Args, Keyword};
use crate::rdb::{Dialect, payload};
use crate::text::parse_integer;

/// A transaction that must not go out.
#[derive(Debug, PartialEq, Eq)]
pub struct Unrunnable {
    pub command: String,
    pub end_offset: u64,
}

/// Stands between the stream and one stock replica.
pub struct Screen {
    server: StockServers,
    cutter: Cutter,
    /// The start of a transaction, and its offset.
    held: BytesMut,
    offset: u64,
}

impl Screen {
    pub fn new(server: StockServers, offset: u64) -> Self {
        Self { server, cutter: Cutter::default(), held: BytesMut::new(), offset }
    }

    /// Takes the next pieces of the stream, and leaves in their place the whole transactions that may go out.
    pub fn pass(&mut self, pieces: &mut VecDeque<Bytes>) -> Result<(), Unrunnable> {
        pieces.drain(..).for_each(|piece| self.held.extend_from_slice(&piece));
        let end_offset = self.offset + self.held.len() as u64;
        let cut = self.cutter.cut(&mut self.held, self.offset);
        let Some(batch) = cut.map_err(|error| Unrunnable { command: error.to_string(), end_offset })? else {
            return Ok(());
        };
        for command in batch.commands() {
            let args: SmallVec<[_; 16]> = command.args().collect();
            if !runs_on(&args).contains(self.server) {
                return Err(Unrunnable { command: args[0].escape_ascii().to_string(), end_offset: batch.end_offset() });
            }
        }
        self.offset = batch.end_offset();
        pieces.push_back(batch.into_raw());
        Ok(())
    }
}

/// The servers that are sure to run an effect. Redis 8 counts as 8.0, because the later ones look the same.
fn runs_on(args: Args) -> StockServers {
    const NONE: StockServers = StockServers::empty();
    const ALL: StockServers = StockServers::all();
    const VALKEY_9_ON: StockServers = StockServers::VALKEY_9.union(StockServers::VALKEY_9_1);
    const REDIS: StockServers = StockServers::REDIS;

    let from = |at: usize| args.get(at..).unwrap_or_default();
    let has = |options: Args, words: &[&[u8]]| options.iter().any(|it| words.contains(&&*Keyword::new(it)));
    // Only Redis 8.8 takes options after the fields.
    let options_before_fields = |width: i64| {
        let at = 2 + from(2).iter().position(|arg| arg.eq_ignore_ascii_case(b"FIELDS"))?;
        let count = parse_integer(args.get(at + 1)?)?;
        (count.checked_mul(width)? == from(at + 2).len() as i64).then_some(&args[2..at])
    };
    let reads = |payload: Option<&&[u8]>| match payload.and_then(|payload| payload::portable_dialect(payload)) {
        Some(Dialect::Common) => ALL,
        Some(Dialect::Redis) => REDIS,
        Some(Dialect::Valkey) => VALKEY_9_ON,
        None => NONE,
    };
    match &*Keyword::new(args[0]) {
        b"SET" if has(from(3), &[b"IFNE", b"IFDEQ", b"IFDNE"]) => NONE,
        b"SET" if has(from(3), &[b"IFEQ"]) => VALKEY_9_ON,
        b"DELIFEQ" => VALKEY_9_ON,
        b"MSETEX" => StockServers::VALKEY_9_1,
        b"BITOP" if !has(&args[..args.len().min(2)], &[b"AND", b"OR", b"XOR", b"NOT"]) => NONE,
        b"HEXPIRE" | b"HPEXPIRE" | b"HEXPIREAT" | b"HPEXPIREAT" | b"HPERSIST" => {
            options_before_fields(1).map_or(NONE, |_| REDIS | VALKEY_9_ON)
        }
        b"HSETEX" => match options_before_fields(2) {
            Some(options) if has(options, &[b"NX", b"XX"]) => StockServers::VALKEY_9_1,
            Some(_) => StockServers::REDIS_8 | VALKEY_9_ON,
            None => NONE,
        },
        b"HGETEX" | b"HGETDEL" => {
            options_before_fields(1).map_or(NONE, |_| StockServers::REDIS_8 | StockServers::VALKEY_9_1)
        }
        b"ZUNIONSTORE" | b"ZINTERSTORE" if from(3).windows(2).any(is_aggregate_count) => NONE,
        b"GEOSEARCHSTORE" if has(from(3), &[b"BYPOLYGON"]) => VALKEY_9_ON,
        b"XADD" | b"XTRIM" if has(stream_options(args), &[b"KEEPREF", b"DELREF", b"ACKED", b"IDMP", b"IDMPAUTO"]) => {
            NONE
        }
        b"RESTORE" | b"RESTORE-ASKING" => reads(args.get(3)),
        b"FUNCTION" if has(&args[..args.len().min(2)], &[b"RESTORE"]) => reads(args.get(2)),
        b"DELEX" | b"INCREX" | b"XACKDEL" | b"XDELEX" | b"XNACK" | b"XCFGSET" | b"XIDMPRECORD" => NONE,
        b"CLUSTER" | b"TRIMSLOTS" => NONE,
        _ => ALL,
    }
}

fn is_aggregate_count(pair: Args) -> bool {
    pair[0].eq_ignore_ascii_case(b"AGGREGATE") && pair[1].eq_ignore_ascii_case(b"COUNT")
}

/// What stands between the key and the id of `XADD`, after which any word is only data. For `XTRIM` it is all the rest.
fn stream_options(args: Args<'_>) -> Args<'_> {
    let rest = args.get(2..).unwrap_or_default();
    let takes_value = |option: &&[u8]| matches!(&*Keyword::new(option), b"MAXLEN" | b"MINID" | b"LIMIT" | b"=" | b"~");
    let is_id =
        |at: &usize| matches!(rest[*at], [b'0'..=b'9' | b'*', ..]) && !rest[..*at].last().is_some_and(takes_value);
    &rest[..(0..rest.len()).find(is_id).unwrap_or(rest.len())]
}
