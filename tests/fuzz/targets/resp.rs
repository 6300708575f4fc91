#![no_main]

use moonwake_resp::{Limits, Parser};

const LIMITS: Limits = Limits { max_args: 1 << 20, max_bulk_len: 1 << 20 };

/// The requests in `input` when it arrives `piece_len` bytes at a time, and whether a fault follows them.
fn requests(input: &[u8], piece_len: usize) -> (Vec<Vec<Vec<u8>>>, bool) {
    let (mut parser, mut buffer, mut start, mut found) = (Parser::default(), Vec::new(), 0, Vec::new());
    for piece in input.chunks(piece_len) {
        buffer.extend_from_slice(piece);
        loop {
            let mut args = Vec::new();
            match parser.parse(&mut buffer, start, LIMITS, &mut args) {
                Ok(Some(end)) => start = end,
                Ok(None) => break,
                Err(_) => return (found, true),
            }
            found.push(args.into_iter().map(|arg| buffer[arg].to_vec()).collect());
        }
    }
    (found, false)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_eq!(requests(input, usize::MAX), requests(input, 1 + input.len() % 7));
});
