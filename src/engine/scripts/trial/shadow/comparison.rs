//! Whether the new code did what the live code did, and the record of that.

use std::time::Duration;

use hashbrown::HashMap;

use crate::commands::KeyAccess;
use crate::engine::Transaction;
use crate::engine::scripts::trial::Trial;
use crate::engine::scripts::trial::writes::{self, Words, abridged};
use crate::protocol::{Args, preview};
use crate::store::{Record, digest};

/// For each function: of differences, and as many of errors.
const EXAMPLES: usize = 3;
const WRITES_SHOWN: usize = 8;
const LONGEST_LINE: usize = 400;
/// Writes to a larger key are compared as commands, as reading all of it would hold clients up.
const LARGEST_RESULT: usize = 64 << 10;

/// What the live code did.
pub struct Live<'a> {
    pub reply: &'a [u8],
    pub effects: &'a [u8],
    pub time: Duration,
}

/// About one function.
#[derive(Default)]
pub struct Findings {
    pub allowance: Duration,
    pub was_called: bool,
    pub was_too_slow: bool,
    pub compared: u64,
    /// Calls in which the new code ran out of time, but the live code was slow too.
    pub undecided: u64,
    pub differences: u64,
    /// Calls in which the new code crashed, and the live code did not crash alike.
    pub errors: u64,
    pub live_time: Duration,
    pub new_time: Duration,
    pub examples: Vec<Example>,
}

/// Each pair is the live code's, and then the new code's.
pub struct Example {
    pub is_error: bool,
    pub call: String,
    pub replies: [String; 2],
    pub writes: [Vec<String>; 2],
    pub traceback: Vec<u32>,
}

impl Findings {
    /// `results_match` says whether writes that are spelt differently came to the same.
    pub fn add(&mut self, command: Args, db: usize, live: &Live, new: &Trial, results_match: impl FnOnce() -> bool) {
        (self.compared, self.live_time, self.new_time) =
            (self.compared + 1, self.live_time + live.time, self.new_time + new.time);
        let replies_match =
            live.reply == new.reply || new.failure.is_some() && without_lines(live.reply) == without_lines(&new.reply);
        if replies_match && (live.effects == new.effects || results_match()) {
            return;
        }
        let crash = new.failure.as_ref().filter(|failure| failure.is_crash && !replies_match);
        let count = if crash.is_some() { &mut self.errors } else { &mut self.differences };
        *count += 1;
        if self.examples.iter().filter(|example| example.is_error == crash.is_some()).count() == EXAMPLES {
            return;
        }
        let call = line(command);
        if self.examples.iter().all(|example| example.call != call) {
            self.examples.push(Example {
                is_error: crash.is_some(),
                call,
                replies: [live.reply, &new.reply].map(|reply| preview::reply(reply, LONGEST_LINE)),
                writes: shown_writes([live.effects, &new.effects], db),
                traceback: crash.map(|failure| failure.traceback.clone()).unwrap_or_default(),
            });
        }
    }
}

/// An error is the same though the code that raised it has moved.
fn without_lines(reply: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    for byte in reply {
        if !(byte.is_ascii_digit() && kept.ends_with(b"user_function:")) {
            kept.push(*byte);
        }
    }
    kept
}

fn line(words: Args) -> String {
    let line = preview::command(&abridged(words));
    if line.len() > LONGEST_LINE { format!("{}...", &line[..line.floor_char_boundary(LONGEST_LINE)]) } else { line }
}

/// Long lists are shown from where they part.
fn shown_writes(effects: [&[u8]; 2], db: usize) -> [Vec<String>; 2] {
    let lists = effects.map(|effects| {
        let mut lines = Vec::new();
        writes::for_each(effects, db, |words| lines.push(line(words)));
        lines
    });
    let shared = lists[0].iter().zip(&lists[1]).take_while(|(live, new)| live == new).count();
    let skipped = if shared < WRITES_SHOWN { 0 } else { shared };
    lists.map(|lines| {
        let note = |count: usize| (count > 0).then(|| format!("({count} more)"));
        let after = note(lines.len().saturating_sub(skipped + WRITES_SHOWN));
        note(skipped).into_iter().chain(lines.into_iter().skip(skipped).take(WRITES_SHOWN)).chain(after).collect()
    })
}

/// What a run left in the keys that it wrote, so that `INCR k` and `INCRBY k 1` need not count as different.
#[derive(Default)]
pub struct Results {
    db: usize,
    records: HashMap<Vec<u8>, Option<Record>>,
    /// Such as `PUBLISH`.
    keyless: Vec<Words>,
    /// Some result is too large, or in another database.
    is_partial: bool,
}

impl Results {
    pub fn of(tx: &Transaction, db: usize, effects: &[u8]) -> Self {
        let mut results = Self { db, ..Self::default() };
        writes::for_each(effects, db, |words| {
            let (Some(entry), mut has_keys) = (tx.engine.table.find(words), false) else { return };
            entry.spec.for_each_key(words, |at, access| {
                has_keys = true;
                if access != KeyAccess::Read {
                    let record = current(tx, db, words[at]);
                    results.is_partial |= record.is_some_and(|record| record.memory() > LARGEST_RESULT);
                    results.records.entry_ref(words[at]).insert(record.filter(|_| !results.is_partial).cloned());
                }
            });
            results.keyless.extend((!has_keys).then(|| words.iter().map(|word| word.to_vec()).collect()));
            results.is_partial |= matches!(entry.spec.name, "select" | "swapdb" | "move" | "copy");
        });
        results
    }

    /// Once the live code has run.
    pub fn match_live(&self, tx: &Transaction, live: &Live) -> bool {
        let live = Self::of(tx, self.db, live.effects);
        let content = |record: &Record| (record.deadline(), digest::of_value(record));
        let is_same = |(key, new): (&Vec<u8>, &Option<Record>)| {
            let now = current(tx, self.db, key);
            now.is_none_or(|now| now.memory() <= LARGEST_RESULT) && new.as_ref().map(content) == now.map(content)
        };
        !(self.is_partial || live.is_partial)
            && self.keyless == live.keyless
            && live.records.keys().all(|key| self.records.contains_key(key))
            && self.records.iter().all(is_same)
    }
}

fn current<'t>(tx: &'t Transaction, db: usize, key: &[u8]) -> Option<&'t Record> {
    let record = tx.state().ok()?.store.databases()[db].table().get(key);
    record.filter(|record| record.deadline().is_none_or(|deadline| deadline >= tx.moment().now))
}
