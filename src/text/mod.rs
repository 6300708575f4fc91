//! Numbers and patterns, spelled as Redis spells them.

mod bytes;
mod glob;
mod grisu;
mod long_double;
mod numbers;
mod slim_cow;
mod user_data;

pub use bytes::{copy_bytes, first_word, leading_bytes, same_bytes, upper_case, without_byte_order_mark};
pub use glob::{Glob, glob_matches, glob_matches_ignoring_case};
pub use long_double::{DecimalText, LongDouble};
pub use numbers::{NumberText, parse_float, parse_integer, short_digits};
pub use slim_cow::SlimCow;
pub use user_data::{UserData, hide_user_data};
