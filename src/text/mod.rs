//! Numbers and patterns, spelled as Redis spells them.

mod bytes;
mod glob;
mod grisu;
mod long_double;
mod numbers;
mod slot;

pub use bytes::{copy_bytes, leading_bytes, same_bytes};
pub use glob::{glob_matches, glob_matches_ignoring_case};
pub use long_double::LongDouble;
pub use numbers::{NumberText, parse_float, parse_integer};
pub use slot::{SLOTS, hash_tag, key_slot};
