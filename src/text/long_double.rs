//! The 80-bit arithmetic behind Redis's `INCRBYFLOAT`, whose rounding shows in the stored text.

use std::ops::{Add, Sub};

use rustc_apfloat::ieee::X87DoubleExtended as Extended;
use rustc_apfloat::{Float, Round, Status};
use smallvec::SmallVec;

use super::{NumberText, parse_float};

/// Redis's limit.
const MAX_TEXT: usize = 5 * 1024 - 1;
const DECIMALS: usize = 17;
const SCALE: u128 = 10u128.pow(DECIMALS as u32);

pub type DecimalText = SmallVec<[u8; 48]>;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct LongDouble(Extended);

impl Add for LongDouble {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self((self.0 + other.0).value)
    }
}

impl Sub for LongDouble {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self((self.0 - other.0).value)
    }
}

impl LongDouble {
    pub const ZERO: Self = Self(Extended::ZERO);

    pub fn largest() -> Self {
        Self(Extended::largest())
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        if let Some(value) = parse_short_decimal(text) {
            return Some(Self(value));
        }
        let exact = match fast_float2::parse::<f64, _>(text) {
            _ if text.len() > MAX_TEXT => return None,
            Ok(_) if text.iter().any(u8::is_ascii_digit) => str::from_utf8(text).ok()?,
            // Infinity and hexadecimal forms.
            _ => &parse_float(text)?.to_string(),
        };
        let parsed = Extended::from_str_r(exact, Round::NearestTiesToEven).ok()?;
        let lost = parsed.status.contains(Status::OVERFLOW) || parsed.value.is_zero() && parsed.status != Status::OK;
        (!lost).then_some(Self(parsed.value))
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// With 17 decimals, less trailing zeros; `None` if it is not finite.
    pub fn as_text(self) -> Option<DecimalText> {
        let bits = self.is_finite().then(|| self.0.to_bits())?;
        let (mantissa, exponent) = (u128::from(bits as u64), (bits >> 64 & 0x7fff) as i32 - 16383 - 63);
        let shift = exponent.min(0).unsigned_abs();
        let whole = mantissa.unbounded_shr(shift);
        let (whole, fraction) = match shift_right_rounding((mantissa - whole.unbounded_shl(shift)) * SCALE, shift) {
            SCALE => (whole + 1, 0),
            fraction => (whole, fraction),
        };
        let mut text = DecimalText::from_slice(&NumberText::integer(whole as u64));
        (0..exponent).for_each(|_| double_digits(&mut text));
        if fraction != 0 {
            let padded = NumberText::integer((fraction + SCALE) as u64);
            let end = padded.iter().rposition(|digit| *digit != b'0').unwrap_or(0);
            text.push(b'.');
            text.extend_from_slice(&padded[1..=end]);
        }
        if self.0.is_negative() && whole | fraction != 0 {
            text.insert(0, b'-');
        }
        Some(text)
    }
}

/// Up to 38 digits and 27 decimals, which covers the sums that are stored. One integer division rounds correctly.
fn parse_short_decimal(text: &[u8]) -> Option<Extended> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let point = unsigned.iter().position(|byte| *byte == b'.').unwrap_or(unsigned.len());
    let (whole, fraction) = (&unsigned[..point], unsigned.get(point + 1..).unwrap_or_default());
    if whole.is_empty() || whole.len() + fraction.len() > 38 || fraction.len() > 27 {
        return None;
    }
    let add_digits = |sum, digits: &[u8]| {
        digits.chunks(19).try_fold(sum, |sum: u128, chunk| {
            let add = |sum: u64, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0'));
            Some(sum * u128::from(10u64.pow(chunk.len() as u32)) + u128::from(chunk.iter().try_fold(0, add)?))
        })
    };
    let value = match add_digits(add_digits(0, whole)?, fraction)? {
        0 => Extended::ZERO,
        digits if fraction.is_empty() => scaled(digits, 0),
        digits => {
            // The quotient has more bits than are kept, and one more is added to say whether it was exact.
            let (shift, divisor) = (digits.leading_zeros(), u128::from(5u64.pow(fraction.len() as u32)));
            let (quotient, remainder) = ((digits << shift) / divisor, (digits << shift) % divisor);
            scaled(quotient << 1 | u128::from(remainder != 0), -1 - shift as i32 - fraction.len() as i32)
        }
    };
    Some(if unsigned.len() < text.len() { -value } else { value })
}

/// `bits * 2^exponent`, which is neither 0 nor near the ends of the range. The library's way is several times slower.
fn scaled(bits: u128, exponent: i32) -> Extended {
    let excess = 64 - bits.leading_zeros() as i32;
    let mantissa = if excess > 0 { shift_right_rounding(bits, excess as u32) } else { bits << -excess };
    let carry = (mantissa >> 64) as i32;
    Extended::from_bits(((exponent + excess + carry + 16383 + 63) as u128) << 64 | mantissa >> carry)
}

/// Ties go to the even neighbour.
fn shift_right_rounding(value: u128, shift: u32) -> u128 {
    match shift {
        0 => value,
        1..128 => {
            let (kept, dropped) = (value >> shift, value & ((1 << shift) - 1));
            kept + u128::from(dropped + (kept & 1) > 1 << (shift - 1))
        }
        _ => 0,
    }
}

fn double_digits(digits: &mut DecimalText) {
    let mut carry = 0;
    for digit in digits.iter_mut().rev() {
        let doubled = (*digit - b'0') * 2 + carry;
        (*digit, carry) = (b'0' + doubled % 10, doubled / 10);
    }
    if carry > 0 {
        digits.insert(0, b'1');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_decimals_round_as_any_other() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5_000 {
            let (whole, decimals) = (random.usize(1..12), random.usize(0..28));
            let mut digits = |count| {
                (0..count)
                    .map(|_| random.choice("0005123456789".chars().collect::<Vec<_>>()).unwrap())
                    .collect::<String>()
            };
            let text = format!("-{}.{}", digits(whole), digits(decimals));
            let exact = Extended::from_str_r(&text, Round::NearestTiesToEven).unwrap().value;
            assert_eq!(parse_short_decimal(text.as_bytes()).map(Float::to_bits), Some(exact.to_bits()), "{text}");
        }
    }

    #[test]
    fn sums_print_as_in_redis() {
        for (a, b, expected) in [
            ("1.1", "1e3", "1001.09999999999999998"),
            ("10.5", "0.1", "10.6"),
            ("0.1", "-0.1", "0"),
            ("-3", "+.5", "-2.5"),
            ("1e20", "0", "100000000000000000000"),
            ("-1e-30", "0", "0"),
        ] {
            let [a, b] = [a, b].map(|text| LongDouble::parse(text.as_bytes()).unwrap());
            assert_eq!(str::from_utf8(&(a + b).as_text().unwrap()), Ok(expected));
        }
        for refused in ["", "-", ".", " 1", "1 ", "nan", "1e5000", "1e-5000", "1e"] {
            assert!(LongDouble::parse(refused.as_bytes()).is_none(), "{refused}");
        }
        assert!(!LongDouble::parse(b"-inf").unwrap().is_finite());
    }
}
