//! How recently or how often a key is used, for eviction.
//!
//! A record has 32 bits for this: the second of its last use, or the minute (24 bits) and a logarithmic counter.

use super::Record;

/// New keys start above zero, so that they are not the first to go.
const FIRST_COUNT: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracking {
    Recency,
    Frequency { log_factor: u32, decay_minutes: u32 },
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
        (self.now / 1000) as u32
    }

    fn minute(&self) -> u32 {
        (self.second() / 60) & 0xff_ffff
    }

    #[inline]
    pub fn touch(&self, record: &Record) {
        let usage = match self.tracking {
            _ if !self.touches => return,
            Tracking::Recency => self.second(),
            Tracking::Frequency { log_factor, .. } => self.counted_once_more(record, log_factor),
        };
        // Readers on other cores keep their copy of the cache line unless the value really changes.
        if record.usage() != usage {
            record.set_usage(usage);
        }
    }

    #[inline]
    pub(super) fn first_use(&self, record: &Record) {
        match self.tracking {
            Tracking::Recency => self.set_idle_seconds(record, 0),
            Tracking::Frequency { .. } => self.set_frequency(record, FIRST_COUNT),
        }
    }

    fn counted_once_more(&self, record: &Record, log_factor: u32) -> u32 {
        let count = self.frequency(record);
        let odds = u64::from(count.saturating_sub(FIRST_COUNT)) * u64::from(log_factor);
        self.minute() << 8 | u32::from(count.saturating_add(u8::from(fastrand::u64(..=odds) == 0)))
    }

    pub fn idle_seconds(&self, record: &Record) -> u32 {
        self.second().saturating_sub(record.usage())
    }

    #[inline]
    pub fn set_idle_seconds(&self, record: &Record, idle: u32) {
        record.set_usage(self.second().saturating_sub(idle));
    }

    pub fn frequency(&self, record: &Record) -> u8 {
        let Tracking::Frequency { decay_minutes, .. } = self.tracking else { return 0 };
        let idle_minutes = self.minute().wrapping_sub(record.usage() >> 8) & 0xff_ffff;
        (record.usage() & 0xff).saturating_sub(idle_minutes.checked_div(decay_minutes).unwrap_or(0)) as u8
    }

    pub fn set_frequency(&self, record: &Record, count: u8) {
        record.set_usage(self.minute() << 8 | u32::from(count));
    }
}
