//! Properties of the request parser.

use moonwake_resp::{Limits, Parser, ProtocolError, parse_integer, write_request};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

type Request = Vec<Vec<u8>>;

/// Parses `input` as it arrives in pieces of `step` bytes, dropping each request from the buffer as a server would.
fn parse_in_steps(input: &[u8], step: usize, limits: Limits) -> (Vec<Request>, Option<ProtocolError>) {
    let (mut parser, mut buffer, mut args, mut requests) = (Parser::default(), Vec::new(), Vec::new(), Vec::new());
    for piece in input.chunks(step) {
        buffer.extend_from_slice(piece);
        loop {
            match parser.parse(&mut buffer, 0, limits, &mut args) {
                Ok(Some(end)) => {
                    requests.push(args.drain(..).map(|arg| buffer[arg].to_vec()).collect());
                    buffer.drain(..end);
                }
                Ok(None) => break,
                Err(error) => return (requests, Some(error)),
            }
        }
        assert!(args.is_empty(), "an unfinished request leaves no arguments");
    }
    (requests, None)
}

fn encode(requests: &[Request]) -> Vec<u8> {
    let mut out = Vec::new();
    for request in requests {
        write_request(&mut out, &request.iter().map(Vec::as_slice).collect::<Vec<_>>());
    }
    out
}

/// Mostly the bytes that mean something to the parser.
fn byte() -> impl Strategy<Value = u8> {
    prop_oneof![4 => proptest::sample::select(&b"*$\r\n-0123456789\"'\\x "[..]), 1 => any::<u8>()]
}

fn request() -> impl Strategy<Value = Request> {
    vec(prop_oneof![9 => vec(byte(), 0..12), 1 => vec(byte(), 95..105)], 0..12)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_was_written_is_read_back_in_any_pieces(requests in vec(request(), 0..5), step in 1..200usize) {
        prop_assert_eq!(parse_in_steps(&encode(&requests), step, Limits::NONE), (requests, None));
    }

    #[test]
    fn damaged_input_gives_one_result_however_it_is_split(
        requests in vec(request(), 1..4),
        damage in vec((any::<proptest::sample::Index>(), byte()), 1..6),
        step in 1..20usize,
    ) {
        let mut input = encode(&requests);
        for (at, byte) in damage {
            *at.get_mut(&mut input) = byte;
        }
        prop_assert_eq!(parse_in_steps(&input, step, Limits::NONE), parse_in_steps(&input, usize::MAX, Limits::NONE));
    }

    #[test]
    fn a_quoted_inline_request_equals_its_array_form(request in request(), step in 1..20usize) {
        let quote = |arg: &Vec<u8>| format!("\"{}\" ", arg.escape_ascii());
        let line = request.iter().map(quote).collect::<String>() + "\r\n";
        prop_assert_eq!(parse_in_steps(line.as_bytes(), step, Limits::NONE), (vec![request], None));
    }

    #[test]
    fn a_request_is_refused_exactly_when_it_passes_a_limit(request in request(), max_args in 0..14usize, max_bulk_len in 0..110usize) {
        let fits = request.len() <= max_args && request.iter().all(|arg| arg.len() <= max_bulk_len);
        let (_, error) = parse_in_steps(&encode(&[request]), 7, Limits { max_args, max_bulk_len });
        prop_assert_eq!(error.is_none(), fits);
    }

    #[test]
    fn an_integer_has_one_spelling(text in "[-+ 0]?[0-9]{0,20}|-?922337203685477580[0-9]") {
        let canonical = text.parse::<i64>().ok().filter(|number| number.to_string() == text);
        prop_assert_eq!(parse_integer(text.as_bytes()), canonical);
    }
}
