//! When to log why there is no primary.

use std::time::Duration;

use super::machine::{FORCE, Time};

#[derive(Default)]
pub struct TroubleLog {
    trouble: Option<String>,
    /// `None` once it has been logged.
    due: Option<Time>,
}

impl TroubleLog {
    /// Gives each trouble once. Advice that can lose writes must last for `patience` first: while ballots are on their
    /// way, a sound election looks as if it needed force.
    pub fn news<'t>(&mut self, trouble: Option<&'t str>, now: Time, patience: Duration) -> Option<&'t str> {
        if trouble != self.trouble.as_deref() {
            let due = trouble.map(|trouble| if trouble.contains(FORCE) { now + patience } else { now });
            *self = Self { trouble: trouble.map(str::to_owned), due };
        }
        self.due.take_if(|due| now >= *due).and(trouble)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn force_is_advised_only_once_the_trouble_has_lasted() {
        let (advice, mut log) = (format!("use {FORCE}"), TroubleLog::default());
        let (advice, plain) = (Some(&*advice), Some("a primary is being chosen"));
        for (millis, trouble, logged) in [
            (0, advice, None),
            (5, plain, plain),
            (6, plain, None),
            (10, None, None),
            (3000, advice, None),
            (4999, advice, None),
            (5000, advice, advice),
            (9000, advice, None),
        ] {
            assert_eq!(log.news(trouble, Time::from_millis(millis), Duration::from_secs(2)), logged, "at {millis}");
        }
    }
}
