//! Which calls a shadow samples: all of them while that is cheap, and otherwise as many as its share of time allows.
//!
//! Each function has a budget of its own, so that a busy one cannot crowd a rare one out.

use std::time::Duration;

use crate::scripting::Prepared;

/// A function may save up its share for this long, so that a short burst of calls is sampled whole.
const SAVED_MICROS: u64 = 250_000;

/// One worker's.
#[derive(Default)]
pub struct Schedule {
    shadow: u64,
    /// When each function is next to be sampled, in microseconds since the Unix epoch, by [`Prepared::place`].
    due: Vec<u64>,
}

impl Schedule {
    #[inline]
    pub fn is_due(&mut self, shadow: u64, function: Prepared, now: u64) -> bool {
        if self.shadow != shadow {
            *self = Self { shadow, due: Vec::new() };
        }
        self.due.get(function.place()).is_none_or(|due| *due <= now)
    }

    pub fn put_off(&mut self, function: Prepared, now: u64, pause: Duration) {
        let due = self.due_of(function);
        *due = now.saturating_sub(SAVED_MICROS).max(*due).saturating_add(pause.as_micros() as u64);
    }

    pub fn never(&mut self, function: Prepared) {
        *self.due_of(function) = u64::MAX;
    }

    fn due_of(&mut self, function: Prepared) -> &mut u64 {
        self.due.resize(self.due.len().max(function.place() + 1), 0);
        &mut self.due[function.place()]
    }
}
