//! A server that echoes the primary's beats, and whether it keeps up.
//!
//! It is *behind* while a beat or a write has waited a tenth of the timeout for it. Time spent behind is its debt, and
//! at four tenths it is *late*. So one that dies holds replies up for half the timeout, and one that is always slow is
//! soon late too.

use std::time::Duration;

use super::records::Echo;
use super::{Local, Time};
use crate::cluster::ShardMember;

/// After being dropped again and again, it has to keep up for at most so many half timeouts to be let back in.
const LONGEST_PROBATION: u32 = 32;

pub struct ReplicaPulse {
    pub node: ShardMember,
    pub echo: Option<Echo>,
    pub promised_until: Time,
    pub late_since: Option<Time>,
    /// When the first beat that it has not echoed was due.
    owes_echo_since: Time,
    /// An offset that it has not confirmed, and when that was seen.
    owes: Option<(u64, Time)>,
    debt: Duration,
    in_step_since: Option<Time>,
    /// In half timeouts.
    probation: u32,
}

impl ReplicaPulse {
    pub fn new(node: ShardMember, now: Time) -> Self {
        Self {
            node,
            echo: None,
            promised_until: Time::ZERO,
            late_since: None,
            owes_echo_since: now,
            owes: None,
            debt: Duration::ZERO,
            in_step_since: None,
            probation: 0,
        }
    }

    pub fn hear(&mut self, echo: Echo, timeout: Duration) {
        // A restart is no sign of being slow.
        if self.echo.as_ref().is_some_and(|earlier| earlier.run != echo.run) {
            self.probation = 0;
        }
        // The two clocks may run at different rates.
        let promised_until = echo.beat.sent + echo.promise.min(timeout) * 9 / 10;
        self.promised_until = self.promised_until.max(promised_until);
        self.owes_echo_since = self.owes_echo_since.max(echo.beat.sent + timeout / 10);
        (self.node, self.echo) = (echo.node.clone(), Some(echo));
    }

    pub fn judge(&mut self, local: &Local, now: Time, elapsed: Duration, timeout: Duration) {
        let (ack, tenth) = (local.ack_of(&self.node.id), timeout / 10);
        self.owes.take_if(|(offset, _)| ack >= Some(*offset));
        if ack < Some(local.logged) {
            self.owes.get_or_insert((local.logged, now));
        }
        let owes_since = self.owes.map_or(now, |(_, since)| since).min(self.owes_echo_since);
        let is_behind = now > owes_since + tenth;
        // It is not to blame for a time in which the primary itself stood still.
        let elapsed = elapsed.min(tenth);
        self.debt =
            if is_behind { (self.debt + elapsed).min(tenth * 4) } else { self.debt.saturating_sub(elapsed / 2) };
        self.late_since = (is_behind && self.debt == tenth * 4).then(|| self.late_since.unwrap_or(now));
        self.in_step_since = (!is_behind && ack.is_some()).then(|| self.in_step_since.unwrap_or(now));
        if self.has_kept_up(LONGEST_PROBATION, now, timeout) {
            self.probation = 0;
        }
    }

    fn has_kept_up(&self, halves: u32, now: Time, timeout: Duration) -> bool {
        self.in_step_since.is_some_and(|since| now >= since + timeout * halves / 2)
    }

    pub fn is_leaving(&self) -> bool {
        self.echo.as_ref().is_some_and(|echo| echo.is_leaving)
    }

    /// Whether the set is better off without it.
    pub fn is_unwanted(&self) -> bool {
        self.late_since.is_some() || self.is_leaving()
    }

    pub fn may_join(&self, now: Time, timeout: Duration) -> bool {
        let is_fit = self.echo.as_ref().is_some_and(|echo| echo.is_intact && !echo.is_leaving);
        is_fit && self.promised_until > now + timeout / 2 && self.has_kept_up(self.probation, now, timeout)
    }

    /// It is about to join. The next time, it has to keep up for longer first.
    pub fn note_joining(&mut self) {
        (self.debt, self.probation) = (Duration::ZERO, (self.probation * 2).clamp(1, LONGEST_PROBATION));
    }

    /// Whether it still took this server for the primary at that time.
    pub fn has_echoed_since(&self, time: Time) -> bool {
        self.echo.as_ref().is_some_and(|echo| echo.beat.sent > time)
    }

    pub fn is_forgotten(&self, now: Time, timeout: Duration) -> bool {
        now > self.owes_echo_since + timeout * LONGEST_PROBATION
    }
}
