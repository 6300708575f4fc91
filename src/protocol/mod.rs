//! What a command receives and what it answers, whoever calls it.

mod args;
mod error;
mod pieces;
pub mod preview;
mod reply;
mod resp_reply;

pub use args::{Args, Keyword, parse};
pub use error::{Error, Outcome};
pub use pieces::Pieces;
pub use reply::{Discard, OpenArray, Protocol, Reply};
pub use resp_reply::RespReply;

/// The release whose commands are implemented. Clients parse it and choose features by it.
pub const REDIS_VERSION: &str = "7.4.0";
