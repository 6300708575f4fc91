//! How recently or how often a key is used, for eviction.
//!
//! A record has 24 bits for this: the second of its last use, or the minute (16 bits) and a logarithmic counter.

use super::Record;

/// New keys start above zero, so that they are not the first to go.
const FIRST_COUNT: u8 = 5;
/// As in Redis, idle times wrap after about half a year.
const SECONDS: u32 = 1 << 24;
/// A use that seems longer ago than this is one in the future, of a clock that has been set back.
const LONGEST_IDLE: u32 = SECONDS - 24 * 60 * 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracking {
    Recency,
    /// As `Recency`, but only a change is a use.
    Modification,
    Frequency {
        log_factor: u32,
        decay_minutes: u32,
    },
}

/// The frozen time of a transaction, and how it treats the keys it meets.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// Milliseconds since the Unix epoch.
    pub now: u64,
    /// Deadlines before this are overdue: `now`, or 0 while applying a primary's or the log's writes.
    pub horizon: u64,
    pub tracking: Tracking,
    /// Whether a lookup counts as a use.
    pub touches: bool,
}

impl Moment {
    /// For loading data: nothing is overdue.
    pub fn loading(now: u64, tracking: Tracking) -> Self {
        Self { now, horizon: 0, tracking, touches: true }
    }

    #[inline]
    fn second(&self) -> u32 {
        (self.now / 1000) as u32 % SECONDS
    }

    fn minute(&self) -> u32 {
        u32::from((self.now / 60_000) as u16)
    }

    #[inline]
    pub fn touch(&self, record: &Record) {
        let usage = match self.tracking {
            _ if !self.touches => return,
            Tracking::Modification => return,
            Tracking::Recency => self.second(),
            Tracking::Frequency { log_factor, .. } => self.counted_once_more(record, log_factor),
        };
        // Readers on other cores keep their copy of the cache line unless the value really changes.
        if record.usage() != usage {
            record.set_usage(usage);
        }
    }

    #[inline(always)]
    pub(super) fn note_change(&self, record: &Record) {
        if matches!(self.tracking, Tracking::Modification) {
            record.set_usage(self.second());
        }
    }

    #[inline]
    pub(super) fn first_use(&self, record: &Record) {
        match self.tracking {
            Tracking::Recency | Tracking::Modification => record.set_usage(self.second()),
            Tracking::Frequency { .. } => self.set_frequency(record, FIRST_COUNT),
        }
    }

    fn counted_once_more(&self, record: &Record, log_factor: u32) -> u32 {
        let count = self.frequency(record);
        let odds = u64::from(count.saturating_sub(FIRST_COUNT)) * u64::from(log_factor);
        self.minute() << 8 | u32::from(count.saturating_add(u8::from(fastrand::u64(..=odds) == 0)))
    }

    #[inline]
    pub fn idle_seconds(&self, record: &Record) -> u32 {
        Some(self.second().wrapping_sub(record.usage()) % SECONDS).filter(|idle| *idle <= LONGEST_IDLE).unwrap_or(0)
    }

    #[inline]
    pub fn set_idle_seconds(&self, record: &Record, idle: u32) {
        record.set_usage(self.second().wrapping_sub(idle.min(LONGEST_IDLE / 2)));
    }

    pub fn frequency(&self, record: &Record) -> u8 {
        let Tracking::Frequency { decay_minutes, .. } = self.tracking else { return 0 };
        let idle_minutes = self.minute().wrapping_sub(record.usage() >> 8) & 0xffff;
        (record.usage() & 0xff).saturating_sub(idle_minutes.checked_div(decay_minutes).unwrap_or(0)) as u8
    }

    pub fn set_frequency(&self, record: &Record, count: u8) {
        record.set_usage(self.minute() << 8 | u32::from(count));
    }
}
