//! Showing commands to operators: `MONITOR`, `HOTKEYS`, `SLOWLOG` and `LATENCY`. Passwords are taken out first.

pub mod hot_keys;
mod monitor;
mod slow;

pub use monitor::Monitors;
pub use slow::SlowCalls;
pub(super) use slow::threshold_nanos;

use super::Entry;
use crate::config::{Setting, Traits};
use crate::protocol::Args;

/// The arguments, without any that is a password or could be one in a mistyped command.
fn redacted<'a>(entry: &Entry, args: Args<'a>) -> impl Iterator<Item = &'a [u8]> {
    let name = entry.spec.name;
    args.iter().enumerate().map(move |(at, arg)| {
        let follows = |word: &[u8], distance| at > distance && args[at - distance].eq_ignore_ascii_case(word);
        let is_harmless = |name| Setting::named(name).is_some_and(|it| !it.traits.contains(Traits::SECRET));
        let is_secret = match name {
            "auth" => at > 0,
            "hello" => follows(b"auth", 1) || follows(b"auth", 2),
            "migrate" => at > 6 && (follows(b"auth", 1) || follows(b"auth2", 1) || follows(b"auth2", 2)),
            "acl|setuser" | "acl|getuser" | "acl|deluser" | "acl|dryrun" => at > 1,
            "config|set" if at % 2 == 0 => at > 1 && Setting::named(arg).is_none(),
            "config|set" => at > 1 && !is_harmless(args[at - 1]),
            _ => false,
        };
        if is_secret { b"(redacted)" } else { *arg }
    })
}
