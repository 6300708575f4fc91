//! What a server keeps so that others can follow it: the recent stream, and the history that it belongs to.
//!
//! An offset counts stream bytes from the start of a history, so offset 100 lies between bytes 100 and 101.
//! Sockets, roles and commands are in `server::replication`.

mod backlog;
mod history;
mod spool;

pub use backlog::{Backlog, Reader};
pub use history::{History, ReplicationId, Token, Verdict};
pub use spool::{Spool, SpoolWriter};
