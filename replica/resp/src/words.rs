//! The quoting rules shared by inline requests and config files.

use super::Span;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("unbalanced quotes")]
pub struct UnbalancedQuotes;

fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

/// Splits `buffer[line]` into words and appends their positions to `words`.
///
/// Quotes and escapes are resolved in place, so a line can be split only once.
pub fn split_words(buffer: &mut [u8], line: Span, words: &mut Vec<Span>) -> Result<(), UnbalancedQuotes> {
    let text = &mut buffer[..line.end];
    let mut read = line.start;
    while read < text.len() {
        if is_space(text[read]) {
            read += 1;
            continue;
        }
        let (start, mut write, mut quote) = (read, read, None);
        loop {
            let (byte, width) = match (quote, &text[read..]) {
                (None, []) => break,
                (None, [byte, ..]) if is_space(*byte) => break,
                (None, [byte @ (b'"' | b'\''), ..]) => {
                    quote = Some(*byte);
                    read += 1;
                    continue;
                }
                (Some(_), []) => return Err(UnbalancedQuotes),
                (Some(open), [close, rest @ ..]) if open == *close => {
                    if rest.first().is_some_and(|next| !is_space(*next)) {
                        return Err(UnbalancedQuotes);
                    }
                    read += 1;
                    break;
                }
                (Some(b'"'), [b'\\', escaped, rest @ ..]) => unescape(*escaped, rest),
                (Some(b'\''), [b'\\', b'\'', ..]) => (b'\'', 2),
                (_, [byte, ..]) => (*byte, 1),
            };
            text[write] = byte;
            write += 1;
            read += width;
        }
        words.push(start..write);
    }
    Ok(())
}

/// The byte that an escape stands for, and the escape's length.
fn unescape(escaped: u8, rest: &[u8]) -> (u8, usize) {
    let digit = |at: usize| char::from(*rest.get(at)?).to_digit(16);
    match (escaped, digit(0), digit(1)) {
        (b'x', Some(high), Some(low)) => ((high * 16 + low) as u8, 4),
        (b'n', ..) => (b'\n', 2),
        (b'r', ..) => (b'\r', 2),
        (b't', ..) => (b'\t', 2),
        (b'b', ..) => (0x08, 2),
        (b'a', ..) => (0x07, 2),
        (other, ..) => (other, 2),
    }
}
