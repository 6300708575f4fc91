//! Waiting on conditions.

use std::time::{Duration, Instant};

/// How long anything may take before a test fails. Generous, because test machines are busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value. `what` completes "timed out waiting until".
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
