//! `ACL LOG`: the latest refusals, with repeats counted together.

use std::collections::VecDeque;

use super::{CallSite, Reason};

/// A refusal repeats one of this many latest entries...
const GROUPING_DEPTH: usize = 10;
/// ...if it comes within this many milliseconds of it.
const GROUPING_TIME: u64 = 60_000;
/// Names are cut to this length.
const MAX_NAME_LEN: usize = 1024;

#[derive(Clone)]
pub struct LogEntry {
    pub id: u64,
    pub count: u64,
    pub reason: Reason,
    pub place: CallSite,
    pub object: Vec<u8>,
    pub user: Vec<u8>,
    /// The latest client, as `CLIENT INFO` describes it.
    pub client: String,
    /// In milliseconds since the Unix epoch.
    pub first_seen: u64,
    pub last_seen: u64,
}

impl LogEntry {
    pub fn new(reason: Reason, place: CallSite, object: &[u8], user: &[u8], client: String, now: u64) -> Self {
        let [object, user] = [object, user].map(|name| name[..name.len().min(MAX_NAME_LEN)].to_vec());
        Self { id: 0, count: 1, reason, place, object, user, client, first_seen: now, last_seen: now }
    }

    fn subject(&self) -> impl PartialEq {
        (self.reason, self.place.name(), &self.object, &self.user)
    }
}

#[derive(Default)]
pub struct DenialLog {
    /// The latest first.
    pub entries: VecDeque<LogEntry>,
    /// Refusals of a login, a command, a key and a channel, whatever the log has kept.
    pub totals: [u64; 4],
    next_id: u64,
}

impl DenialLog {
    pub fn add(&mut self, mut entry: LogEntry, max_len: usize) {
        self.totals[match entry.reason {
            Reason::Auth => 0,
            Reason::Command => 1,
            Reason::Key | Reason::KeyPattern | Reason::Database => 2,
            Reason::Channel => 3,
        }] += 1;
        let repeats = |earlier: &LogEntry| {
            earlier.subject() == entry.subject() && earlier.last_seen.abs_diff(entry.last_seen) <= GROUPING_TIME
        };
        match self.entries.iter().take(GROUPING_DEPTH).position(repeats).and_then(|at| self.entries.remove(at)) {
            Some(earlier) => {
                (entry.id, entry.count, entry.first_seen) = (earlier.id, earlier.count + 1, earlier.first_seen)
            }
            None => (entry.id, self.next_id) = (self.next_id, self.next_id + 1),
        }
        self.entries.push_front(entry);
        self.entries.truncate(max_len);
    }
}
