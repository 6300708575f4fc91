//! Users, their passwords, and what they may run and touch, in Redis's rule language.
//!
//! A connection holds its [`User`], whose rules can be replaced under it: the next check sees the new ones. Checking a
//! user with no restrictions is one load and one branch. Only SHA-256 hashes of passwords are kept.

mod catalog;
mod databases;
mod denial;
mod log;
mod rules;
mod selector;
#[cfg(test)]
mod tests;
mod users;

pub use catalog::{ABSENT_COMMANDS, Catalog, Categories, is_absent};
pub use denial::{CallSite, Denial, Reason};
pub use log::{DenialLog, LogEntry};
pub use rules::{RuleError, Rules};
pub use selector::Selector;
pub use users::{DEFAULT_USER, User, Users};
