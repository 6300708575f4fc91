//! Requests in the Redis protocol, as clients and primaries send them.

mod parser;
mod words;

pub use parser::{Limits, Parser, ProtocolError, Span};
pub use words::{UnbalancedQuotes, split_words};

/// Appends a type byte, a number and a line end, such as `*3\r\n`.
#[inline(always)]
pub fn write_header(out: &mut Vec<u8>, kind: u8, number: usize) {
    match number {
        0..10 => out.extend_from_slice(&[kind, b'0' + number as u8, b'\r', b'\n']),
        10..100 => out.extend_from_slice(&[kind, b'0' + number as u8 / 10, b'0' + number as u8 % 10, b'\r', b'\n']),
        100..1000 => {
            let [hundreds, tens, ones] = [100, 10, 1].map(|unit| b'0' + (number / unit % 10) as u8);
            out.extend_from_slice(&[kind, hundreds, tens, ones, b'\r', b'\n']);
        }
        _ => write_long_header(out, kind, number),
    }
}

fn write_long_header(out: &mut Vec<u8>, kind: u8, number: usize) {
    out.push(kind);
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    out.extend_from_slice(b"\r\n");
}

/// Appends a bulk string.
#[inline(always)]
pub fn write_bulk(out: &mut Vec<u8>, bytes: &[u8]) {
    const SHORT: usize = 32;
    static HEADERS: [[u8; 8]; SHORT + 1] = {
        let (mut headers, mut len) = ([[0; _]; _], 0);
        while len <= SHORT {
            let [tens, ones] = [b'0' + len as u8 / 10, b'0' + len as u8 % 10];
            headers[len] = if len < 10 {
                [b'$', ones, b'\r', b'\n', 0, 0, 0, 0]
            } else {
                [b'$', tens, ones, b'\r', b'\n', 0, 0, 0]
            };
            len += 1;
        }
        headers
    };
    let Some(header) = HEADERS.get(bytes.len()) else { return write_long_bulk(out, bytes) };
    // Room of a fixed size is checked once, filled without a call, and then cut to length.
    let (start, header_len) = (out.len(), if bytes.len() < 10 { 4 } else { 5 });
    out.extend_from_slice(&[0; SHORT + 8]);
    let room = &mut out[start..][..SHORT + 8];
    room[..8].copy_from_slice(header);
    copy_bytes(&mut room[header_len..][..bytes.len()], bytes);
    room[header_len + bytes.len()..][..2].copy_from_slice(b"\r\n");
    out.truncate(start + header_len + bytes.len() + 2);
}

#[inline(never)]
fn write_long_bulk(out: &mut Vec<u8>, bytes: &[u8]) {
    // All at once, or the line end alone could double a huge buffer.
    out.reserve(bytes.len() + 32);
    write_header(out, b'$', bytes.len());
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}

/// `to.copy_from_slice(from)`, without the call that costs more than a short copy.
#[inline(always)]
pub fn copy_bytes(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn ends<const N: usize>(to: &mut [u8], from: &[u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..last + N].copy_from_slice(&from[last..last + N]);
    }
    assert_eq!(to.len(), from.len());
    match from.len() {
        len @ 1..4 => [0, len / 2, len - 1].into_iter().for_each(|at| to[at] = from[at]),
        4..8 => ends::<4>(to, from),
        8..=16 => ends::<8>(to, from),
        17..=32 => ends::<16>(to, from),
        _ => to.copy_from_slice(from),
    }
}

/// Appends a request.
pub fn write_request(out: &mut Vec<u8>, args: &[&[u8]]) {
    write_header(out, b'*', args.len());
    for arg in args {
        write_bulk(out, arg);
    }
}

/// Reads an integer in its one canonical spelling: no plus sign, spaces, leading zeros or `-0`.
#[inline]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        [digit @ b'0'..=b'9'] => return Some(i64::from(digit - b'0')),
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    // Nineteen digits cannot overflow a u64.
    if digits.len() > 19 || !matches!(digits.first(), Some(b'1'..=b'9')) {
        return None;
    }
    let (eights, digits) = digits.as_chunks();
    let mut magnitude = 0u64;
    for eight in eights {
        magnitude = magnitude * 100_000_000 + parse_eight_digits(*eight)?;
    }
    for digit in digits {
        if !digit.is_ascii_digit() {
            return None;
        }
        magnitude = magnitude * 10 + u64::from(digit - b'0');
    }
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { i64::try_from(magnitude).ok() }
}

/// Each step joins every two neighbouring groups of digits at once.
#[inline]
fn parse_eight_digits(text: [u8; 8]) -> Option<u64> {
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    let ones = u64::from_le_bytes(text) ^ (0x30 * EACH);
    if (ones | ones.wrapping_add(6 * EACH)) & (0xf0 * EACH) != 0 {
        return None;
    }
    let twos = (ones * 10 + (ones >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos * 100 + (twos >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours & 0xffff) * 10_000 + (fours >> 32))
}
