//! An effect inside the argument of an `ECHO`, which a stock replica runs to no effect and moonwake unwraps.

use moonwake_resp::{Limits, Parser, write_request};

use crate::protocol::Args;

const MARK: &[u8] = b"moonwake-effect-1\n";

pub(super) fn wrap(args: Args) -> Vec<u8> {
    let mut text = MARK.to_vec();
    write_request(&mut text, args);
    text
}

/// The command that the argument of an `ECHO` holds, if it holds one.
pub fn unwrap_effect(text: &[u8]) -> Option<Vec<Vec<u8>>> {
    let (mut request, mut args) = (text.strip_prefix(MARK)?.to_vec(), Vec::new());
    Parser::default().parse(&mut request, 0, Limits::NONE, &mut args).ok()??;
    Some(args.into_iter().map(|arg| request[arg].to_vec()).collect())
}
