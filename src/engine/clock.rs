//! The time within a turn: the system clock is read once, and the processor's counter from then on.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

fn unix_micros() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_micros() as u64)
}

pub fn unix_millis() -> u64 {
    unix_micros() / 1000
}

pub struct TurnClock {
    timer: quanta::Clock,
    start_ticks: u64,
    start_micros: u64,
    /// As of the latest reading.
    elapsed_nanos: u64,
}

impl TurnClock {
    pub fn new(timer: quanta::Clock) -> Self {
        Self { timer, start_ticks: 0, start_micros: 0, elapsed_nanos: 0 }
    }

    #[inline]
    pub fn restart(&mut self) {
        (self.start_ticks, self.start_micros, self.elapsed_nanos) = (self.timer.raw(), unix_micros(), 0);
    }

    /// Makes the turn begin at this time, whatever the system's clock says.
    pub fn pretend(&mut self, unix_micros: u64) {
        self.start_micros = unix_micros;
    }

    /// Takes a new reading, and returns the nanoseconds since the turn began.
    #[inline]
    pub fn read(&mut self) -> u64 {
        self.elapsed_nanos = self.elapsed_nanos.max(self.timer.delta_as_nanos(self.start_ticks, self.timer.raw()));
        self.elapsed_nanos
    }

    /// How long the running command has taken so far.
    pub fn since_last_reading(&self) -> Duration {
        let nanos = self.timer.delta_as_nanos(self.start_ticks, self.timer.raw());
        Duration::from_nanos(nanos.saturating_sub(self.elapsed_nanos))
    }

    #[inline]
    pub fn elapsed_nanos(&self) -> u64 {
        self.elapsed_nanos
    }

    #[inline]
    pub fn unix_micros(&self) -> u64 {
        self.start_micros + self.elapsed_nanos / 1000
    }
}
