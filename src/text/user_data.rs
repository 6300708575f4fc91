//! `hide-user-data-from-log`.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_HIDDEN: AtomicBool = AtomicBool::new(false);

pub fn hide_user_data(is_hidden: bool) {
    IS_HIDDEN.store(is_hidden, Relaxed);
}

/// A key, or text that may quote a key or a value, in a message that may reach the log.
pub struct UserData<T>(pub T);

impl<T: fmt::Display> fmt::Display for UserData<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if IS_HIDDEN.load(Relaxed) { f.write_str("*redacted*") } else { self.0.fmt(f) }
    }
}
