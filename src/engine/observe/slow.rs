//! The record of commands that took long.

use std::collections::{BTreeMap, VecDeque};

use super::redacted;
use crate::commands::Flags;
use crate::config::Config;
use crate::engine::{Entry, Transaction};
use crate::protocol::Args;

const MAX_ARGS: usize = 32;
const MAX_ARG_LEN: usize = 128;
const MAX_SPIKES: usize = 160;

pub struct SlowCall {
    pub id: u64,
    pub unix_seconds: u64,
    pub micros: u64,
    pub args: Vec<Vec<u8>>,
    pub address: String,
    pub client_name: Vec<u8>,
}

#[derive(Default)]
pub struct Spikes {
    /// The worst milliseconds of each Unix second, oldest first.
    pub history: VecDeque<(u64, u64)>,
    pub worst: u64,
}

#[derive(Default)]
pub struct SlowCalls {
    /// The latest first.
    pub log: VecDeque<SlowCall>,
    /// By `LATENCY`'s name for the event.
    pub spikes: BTreeMap<&'static str, Spikes>,
    next_id: u64,
}

/// The thresholds of `SLOWLOG` and `LATENCY` in nanoseconds; one that is off is out of reach.
fn thresholds(config: &Config) -> [u64; 2] {
    let millis = Some(config.latency_monitor_threshold.as_millis() as u64).filter(|millis| *millis != 0);
    [
        u64::try_from(config.slowlog_log_slower_than).unwrap_or(u64::MAX).saturating_mul(1000),
        millis.unwrap_or(u64::MAX).saturating_mul(1_000_000),
    ]
}

/// A command that takes less than this is of no interest.
#[inline]
pub fn threshold_nanos(config: &Config) -> u64 {
    let [log, spikes] = thresholds(config);
    log.min(spikes)
}

impl SlowCalls {
    #[cold]
    pub(in crate::engine) fn record(&mut self, tx: &Transaction, entry: &Entry, args: Args, nanos: u64) {
        let ([log_from, spikes_from], unix_seconds) = (thresholds(tx.config()), tx.moment().now / 1000);
        if nanos >= spikes_from {
            let event = if entry.spec.flags.contains(Flags::FAST) { "fast-command" } else { "command" };
            self.spikes.entry(event).or_default().add(unix_seconds, nanos / 1_000_000);
        }
        if nanos >= log_from && !entry.spec.flags.contains(Flags::SKIP_SLOWLOG) {
            let kept = if args.len() > MAX_ARGS { MAX_ARGS - 1 } else { args.len() };
            let mut shown: Vec<_> = redacted(entry, args).take(kept).map(shortened).collect();
            shown.extend((kept < args.len()).then(|| format!("... ({} more arguments)", args.len() - kept).into()));
            let (client, id, micros) = (&tx.session.client, self.next_id, nanos / 1000);
            let (address, client_name) = (client.details.lock().address.clone(), client.name.lock().clone());
            self.next_id += 1;
            self.log.push_front(SlowCall { id, unix_seconds, micros, args: shown, address, client_name });
            self.log.truncate(tx.config().slowlog_max_len);
        }
    }
}

impl Spikes {
    fn add(&mut self, second: u64, millis: u64) {
        let earlier = self.history.pop_back_if(|(latest, _)| *latest == second).map_or(0, |(_, millis)| millis);
        self.history.push_back((second, millis.max(earlier)));
        self.history.drain(..self.history.len().saturating_sub(MAX_SPIKES));
        self.worst = self.worst.max(millis);
    }
}

fn shortened(arg: &[u8]) -> Vec<u8> {
    match arg.split_at_checked(MAX_ARG_LEN) {
        Some((start, rest @ [_, ..])) => [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat(),
        _ => arg.to_vec(),
    }
}
