//! What a command receives and what it answers, whoever calls it.

mod args;
mod error;
mod reply;
mod resp_reply;

pub use args::{Args, Keyword, parse};
pub use error::{Error, Outcome};
pub use reply::{Discard, OpenArray, Protocol, Reply};
pub use resp_reply::RespReply;
