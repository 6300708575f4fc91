//! Follows a Redis-compatible primary: moonwake, Redis or Valkey.
//!
//! [`Follower`] is the replica's side of `PSYNC` with no I/O and no clock of its own: bytes and the time go in, and
//! [`Event`]s and bytes to send come out. [`Link`] drives one over any tokio stream. Neither knows what a command
//! means, so any program can use them to watch a primary's writes; see `examples/print_effects.rs`.

mod batch;
mod error;
mod follower;
mod handshake;
mod link;
mod snapshot;

pub use batch::{Batch, Command, Cutter, Transaction};
pub use error::Error;
pub use follower::{Event, Follower};
pub use handshake::{Credentials, Options, Position};
pub use link::Link;
