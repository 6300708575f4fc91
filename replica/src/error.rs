//! Why a link ends.

use std::io;

use moonwake_resp::ProtocolError;

/// Every error is final for its connection. Connect again, resuming from the last batch that was applied.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the primary refused {request}: {reply}")]
    Refused { request: &'static str, reply: String },
    #[error("expected {expected} from the primary, got \"{got}\"")]
    Unexpected { expected: &'static str, got: String },
    #[error("the primary broke the protocol: {0}")]
    Protocol(#[from] ProtocolError),
    #[error("the primary has been silent for too long")]
    Timeout,
    #[error("the primary closed the connection")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub(crate) fn refused(request: &'static str, reply: &[u8]) -> Self {
        Self::Refused { request, reply: printable(reply) }
    }

    pub(crate) fn unexpected(expected: &'static str, got: &[u8]) -> Self {
        Self::Unexpected { expected, got: printable(got) }
    }
}

/// A peer's bytes, made short and safe enough for a log line.
fn printable(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(400)]).replace(char::is_control, " ")
}
