//! Counters for `INFO`. Each worker has its own set, written only by the holder of its seat.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::commands::Notes;
use crate::protocol::{Error, Reply};

/// Scripts can invent error codes. Further ones count only in the total.
const MAX_ERROR_CODES: usize = 128;
const MAX_CODE_LEN: usize = 32;

/// One writer at a time, so adding needs no locked instruction.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.get() + amount, Ordering::Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    pub fn reset(&self) {
        self.set(0);
    }
}

#[derive(Default)]
pub struct CommandStats {
    pub calls: Counter,
    /// Calls from scripts are not timed: their time counts for the script.
    pub nanos: Counter,
    pub rejected: Counter,
    pub failed: Counter,
}

#[derive(Default)]
pub struct Stats {
    /// Most workers are spares that never run, and need not be added up.
    pub(super) is_used: AtomicBool,
    /// By [`Entry::id`](super::Entry::id).
    pub commands: Box<[CommandStats]>,
    pub hits: Counter,
    pub misses: Counter,
    pub expired_keys: Counter,
    pub expired_fields: Counter,
    pub evicted_keys: Counter,
    pub error_replies: Counter,
    pub errors_by_code: Mutex<BTreeMap<Vec<u8>, u64>>,
}

impl Stats {
    pub(super) fn new(commands: usize) -> Self {
        Self { commands: (0..commands).map(|_| CommandStats::default()).collect(), ..Self::default() }
    }

    #[inline]
    pub(super) fn absorb(&self, notes: &Notes) {
        self.hits.add(notes.hits.take());
        self.misses.add(notes.misses.take());
        self.expired_keys.add(notes.expired_keys.take());
        self.expired_fields.add(notes.expired_fields.take());
    }

    #[cold]
    pub fn answer_error(&self, error: &Error, reply: &mut dyn Reply) {
        self.count_error(error);
        reply.error(error);
    }

    pub fn count_error(&self, error: &Error) {
        self.error_replies.add(1);
        let has_code = error.code().len() < error.text().len().min(MAX_CODE_LEN);
        let code = if has_code { error.code() } else { b"ERR" };
        let mut codes = self.errors_by_code.lock();
        if let Some(count) = codes.get_mut(code) {
            *count += 1;
        } else if codes.len() < MAX_ERROR_CODES {
            codes.insert(code.to_vec(), 1);
        }
    }

    pub fn reset(&self) {
        let totals = [
            &self.hits,
            &self.misses,
            &self.expired_keys,
            &self.expired_fields,
            &self.evicted_keys,
            &self.error_replies,
        ];
        let commands = self.commands.iter().flat_map(|each| [&each.calls, &each.nanos, &each.rejected, &each.failed]);
        commands.chain(totals).for_each(Counter::reset);
        self.errors_by_code.lock().clear();
    }
}
