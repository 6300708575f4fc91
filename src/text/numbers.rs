//! Numbers to and from text, without allocating.

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round, Status, StatusAnd};

use std::ops::Deref;

pub use moonwake_resp::parse_integer;

/// Reads a whole argument as a float. Infinity passes only when spelled out; NaN and underflow never do.
#[inline]
pub fn parse_float(text: &[u8]) -> Option<f64> {
    // Scores are mostly whole numbers.
    if let Some(whole) = parse_integer(text) {
        return Some(whole as f64);
    }
    let Ok(value) = fast_float2::parse::<f64, _>(text) else { return parse_hexadecimal(text) };
    let in_range = match value {
        0.0 => !text.iter().take_while(|byte| !b"eE".contains(byte)).any(|byte| matches!(byte, b'1'..=b'9')),
        _ if value.is_infinite() => !text.iter().any(u8::is_ascii_digit),
        _ => !value.is_nan(),
    };
    in_range.then_some(value)
}

fn parse_hexadecimal(text: &[u8]) -> Option<f64> {
    let (sign, unsigned) = match text {
        [b'-', rest @ ..] => (-1.0, rest),
        [b'+', rest @ ..] | rest => (1.0, rest),
    };
    let [b'0', b'x' | b'X', digits @ ..] = unsigned else { return None };
    let exponent = if digits.iter().any(|byte| b"pP".contains(byte)) { "" } else { "p0" };
    let text = format!("0x{}{exponent}", str::from_utf8(digits).ok()?);
    let StatusAnd { status, value } = Double::from_str_r(&text, Round::NearestTiesToEven).ok()?;
    let is_lost = value.is_infinite() || value.is_zero() && status != Status::OK;
    (!is_lost).then(|| sign * f64::from_bits(value.to_bits() as u64))
}

/// A number's text, held on the stack.
///
/// Whole words are stored where they can be, as reading back bytes that were written one by one stalls the processor.
#[derive(Clone, Copy, Default)]
pub struct NumberText {
    bytes: [u8; 32],
    len: usize,
}

impl NumberText {
    /// For integers of up to 64 bits. It takes 5 to 7 ns, where `itoa` and a copy from its buffer take 8 to 11.
    #[inline(always)]
    pub fn integer<I: itoa::Integer + TryInto<u64>>(value: I) -> Self {
        let Some((digits, len)) = value.try_into().ok().and_then(short_digits) else { return Self::any_integer(value) };
        let mut text = Self { len, ..Self::default() };
        text.bytes[..16].copy_from_slice(&digits.to_le_bytes());
        text
    }

    #[inline(never)]
    fn any_integer(value: impl itoa::Integer) -> Self {
        let mut text = Self::default();
        text.push(itoa::Buffer::new().format(value).as_bytes());
        text
    }

    /// Text that reads back as `value`, as Redis prints a score.
    #[inline(always)]
    pub fn float(value: f64) -> Self {
        let whole = value as i64;
        if (whole as f64).to_bits() == value.to_bits() && whole.unsigned_abs() <= 1 << 62 {
            return Self::integer(whole);
        }
        Self::fractional(value)
    }

    #[inline(never)]
    fn fractional(value: f64) -> Self {
        let mut text = Self::default();
        if value.is_sign_negative() && !value.is_nan() {
            text.push(b"-");
        }
        match value.abs() {
            0.0 => text.push(b"0"),
            f64::INFINITY => text.push(b"inf"),
            magnitude if magnitude.is_nan() => text.push(b"nan"),
            magnitude => text.push_magnitude(magnitude),
        }
        text
    }

    /// Copies a fixed size, which needs no call, and cuts off the excess.
    #[inline(always)]
    pub fn append_to(&self, out: &mut Vec<u8>) {
        let end = out.len() + self.len;
        out.extend_from_slice(&self.bytes);
        out.truncate(end);
    }

    fn push_magnitude(&mut self, magnitude: f64) {
        let (digits, scale) = super::grisu::digits_of(magnitude);
        let digits = Self::integer(digits);
        let count = digits.len() as i32;
        let exponent = scale + count - 1;
        if (0..8).contains(&scale) {
            self.push(&digits);
            self.push(&b"0000000"[..scale as usize]);
        } else if scale < 0 && (scale > -7 || exponent.abs() < 4) {
            let (whole, fraction) = digits.split_at((exponent + 1).max(0) as usize);
            self.push(if whole.is_empty() { b"0" } else { whole });
            self.push(&b".00000"[..(-exponent).max(1) as usize]);
            self.push(fraction);
        } else {
            self.push(&digits[..1]);
            if count > 1 {
                self.push(b".");
                self.push(&digits[1..]);
            }
            self.push(if exponent < 0 { b"e-" } else { b"e+" });
            self.push(&Self::integer(exponent.abs()));
        }
    }

    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        super::copy_bytes(&mut self.bytes[self.len..][..bytes.len()], bytes);
        self.len += bytes.len();
    }
}

/// The text of a number of up to sixteen digits, with the first lowest, and its length.
#[inline(always)]
pub fn short_digits(value: u64) -> Option<(u128, usize)> {
    const ZEROS: u128 = u128::from_le_bytes([b'0'; 16]);
    let (digits, len) = match value {
        ..10 => (value.into(), 1),
        10..100_000_000 => {
            let digits = eight_digits(value);
            let zeros = (digits | 1 << 56).trailing_zeros() & !7;
            ((digits >> zeros).into(), 8 - zeros / 8)
        }
        100_000_000..10_000_000_000_000_000 => {
            let (high, low) = (eight_digits(value / 100_000_000), eight_digits(value % 100_000_000));
            let zeros = high.trailing_zeros() & 56;
            ((u128::from(high) | u128::from(low) << 64) >> zeros, 16 - zeros / 8)
        }
        _ => return None,
    };
    Some((digits | ZEROS, len as usize))
}

/// The digits of a number under 100,000,000, a byte each and the first lowest. Each step halves every group at once.
#[inline]
fn eight_digits(value: u64) -> u64 {
    let fours = (value / 10_000) | ((value % 10_000) << 32);
    let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let twos = hundreds | ((fours - hundreds * 100) << 16);
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | ((twos - tens * 10) << 8)
}

impl Deref for NumberText {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl AsRef<[u8]> for NumberText {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_print_as_in_redis() {
        for (value, expected) in [
            (-0.0, "-0"),
            (1e17, "100000000000000000"),
            (1e19, "1e+19"),
            (-2.5, "-2.5"),
            (0.007, "0.007"),
            (0.000001, "0.000001"),
            (1e-7, "1e-7"),
            (1.0 / 3.0, "0.3333333333333333"),
            (1798883596.2800343, "1.7988835962800343e+9"),
            (-0.2585300803184509, "-0.25853008031845093"),
            (f64::NEG_INFINITY, "-inf"),
        ] {
            assert_eq!(&*NumberText::float(value), expected.as_bytes(), "{expected}");
        }
    }

    #[test]
    fn integers_of_every_length_print_and_read_as_usual() {
        let [mut random, mut spoiler] = [1, 2].map(fastrand::Rng::with_seed);
        let edges = (0..19).flat_map(|power| [10i64.pow(power) - 1, 10i64.pow(power)]);
        for value in edges.chain(0..20_000).chain((0..20_000).map(|_| random.i64(..) >> random.u32(..64))) {
            assert_eq!(&*NumberText::integer(value), value.to_string().as_bytes());
            let mut text = value.to_string().into_bytes();
            assert_eq!(parse_integer(&text), Some(value));
            let (place, stranger) = (spoiler.usize(..text.len()), spoiler.u8(..));
            text[place] = if stranger.is_ascii_digit() || stranger == b'-' { b':' } else { stranger };
            assert_eq!(parse_integer(&text), None);
        }
    }

    #[test]
    fn every_float_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let value = f64::from_bits(random.u64(..));
            assert_eq!(parse_float(&NumberText::float(value)), (!value.is_nan()).then_some(value));
        }
    }

    #[test]
    fn floats_out_of_range_or_padded_are_refused() {
        for text in ["", " 1", "1 ", "nan", "1e999", "1e-999", "1e", "0x"] {
            assert_eq!(parse_float(text.as_bytes()), None, "{text}");
        }
        assert_eq!(parse_float(b"+inf"), Some(f64::INFINITY));
        assert_eq!(parse_float(b"-0x10"), Some(-16.0));
    }
}
