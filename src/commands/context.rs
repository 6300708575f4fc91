//! What a handler knows about the call it serves, and what it leaves for the engine to do.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use crate::config::Config;
use crate::protocol::{Error, Outcome, parse};
use crate::store::{KeyName, Kind, MAX_LEN, Moment};
use crate::text::{parse_float, parse_integer};

pub struct Context<'a> {
    pub db: usize,
    /// In cluster mode, the slot of all the command's keys, if the gate has worked it out.
    pub slot: Option<u16>,
    pub moment: Moment,
    /// False inside `MULTI` and scripts, where a blocking command answers at once.
    pub may_block: bool,
    /// The command comes from a primary or the log, so it has succeeded once already.
    pub replaying: bool,
    pub config: &'a Config,
    pub notes: &'a Notes,
}

/// A worker's scratch space. Reads have only `&` access to the data, so what they find is noted here.
#[derive(Default)]
pub struct Notes {
    pub hits: Cell<u64>,
    pub misses: Cell<u64>,
    pub expired_keys: Cell<u64>,
    pub expired_fields: Cell<u64>,
    /// Keys that were hidden because they are overdue.
    pub overdue: RefCell<Vec<KeyName>>,
    /// What `PFCOUNT` worked out for the key that it added to `overdue`.
    pub fresh_count: Cell<Option<u64>>,
    /// Keys for `keymiss` events, while those are on.
    pub missed: RefCell<Vec<KeyName>>,
    /// While a client caches the reply: the keys that `SORT_RO` reads through its patterns.
    pub derived_keys: RefCell<Option<Vec<Box<[u8]>>>>,
    pub block: Cell<Option<Box<KeyWait>>>,
}

impl Notes {
    /// Whether a read has left nothing to follow up.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.overdue.borrow().is_empty() && self.missed.borrow().is_empty()
    }
}

/// A command that found nothing, and is to run again when one of its keys is written.
pub struct KeyWait {
    /// Positions in the arguments.
    pub keys: Range<usize>,
    /// It runs again only when a written key holds this kind...
    pub kind: Kind,
    /// ...or, with this set, whatever has become of the key.
    pub wakes_on_loss: bool,
    /// When to give up and answer with a null array, in milliseconds since the Unix epoch.
    pub deadline: Option<u64>,
    /// When to run it again, though no key has been written.
    pub retry_at: Option<u64>,
    /// The arguments to run again with, if not the original ones. The keys keep their positions.
    pub retry_with: Option<Vec<Vec<u8>>>,
}

impl KeyWait {
    pub fn on(keys: Range<usize>, kind: Kind, deadline: Option<u64>) -> Self {
        Self { keys, kind, wakes_on_loss: false, deadline, retry_at: None, retry_with: None }
    }
}

impl Context<'_> {
    /// Milliseconds since the Unix epoch, frozen for the transaction.
    #[inline]
    pub fn now(&self) -> u64 {
        self.moment.now
    }

    /// Whether something given this deadline should be deleted instead. A replica stores it and waits for its primary.
    #[inline]
    pub fn is_past(&self, deadline: i64) -> bool {
        !self.replaying && deadline <= self.now() as i64
    }

    /// Blocks the client and returns true, in which case the handler must not reply; or returns false where it cannot.
    #[must_use]
    pub fn block(&self, block: KeyWait) -> bool {
        if self.may_block {
            self.notes.block.set(Some(Box::new(block)));
        }
        self.may_block
    }

    /// The deadline for a blocking command's timeout in seconds, where 0 means none.
    pub fn timeout_in_seconds(&self, arg: &[u8]) -> Result<Option<u64>, Error> {
        let seconds = parse_float(arg).ok_or(Error::fixed("ERR timeout is not a float or out of range"))?;
        self.deadline_after((seconds * 1000.0).ceil() as i64)
    }

    pub fn timeout_in_millis(&self, arg: &[u8]) -> Result<Option<u64>, Error> {
        self.deadline_after(parse_integer(arg).ok_or(Error::fixed("ERR timeout is not an integer or out of range"))?)
    }

    fn deadline_after(&self, millis: i64) -> Result<Option<u64>, Error> {
        match (millis, millis.checked_add_unsigned(self.now())) {
            (..0, _) => Err(Error::fixed("ERR timeout is negative")),
            (0, _) => Ok(None),
            (_, Some(deadline)) => Ok(Some(deadline as u64)),
            (_, None) => Err(Error::fixed("ERR timeout is out of range")),
        }
    }

    /// Refuses to grow a string past `proto-max-bulk-len`.
    #[inline]
    pub fn check_string_len(&self, len: u64) -> Outcome {
        let limit = if self.replaying { MAX_LEN } else { self.config.proto_max_bulk_len.min(MAX_LEN) };
        match len <= limit as u64 {
            true => Ok(()),
            false => Err(Error::fixed("ERR string exceeds maximum allowed size (proto-max-bulk-len)")),
        }
    }

    /// A database index.
    pub fn database(&self, arg: &[u8]) -> Result<usize, Error> {
        parse::database(arg, self.config.databases)
    }
}
