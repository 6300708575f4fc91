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
        let scaled = shift_right_rounding(mantissa * SCALE, exponent.min(0).unsigned_abs());
        let mut text = DecimalText::from_slice(&NumberText::integer((scaled / SCALE) as u64));
        (0..exponent).for_each(|_| double_digits(&mut text));
        if !scaled.is_multiple_of(SCALE) {
            let padded = NumberText::integer((scaled % SCALE + SCALE) as u64);
            let end = padded.iter().rposition(|digit| *digit != b'0').unwrap_or(0);
            text.push(b'.');
            text.extend_from_slice(&padded[1..=end]);
        }
        if self.0.is_negative() && scaled != 0 {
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
        digits
            .iter()
            .try_fold(sum, |sum: u128, digit| digit.is_ascii_digit().then(|| sum * 10 + u128::from(digit - b'0')))
    };
    let digits = add_digits(add_digits(0, whole)?, fraction)?;
    let value = if fraction.is_empty() || digits == 0 {
        Extended::from_u128(digits).value
    } else {
        // The quotient has more bits than are kept, and one more is added to say whether it was exact.
        let (shift, divisor) = (digits.leading_zeros(), u128::from(5u64.pow(fraction.len() as u32)));
        let (quotient, remainder) = ((digits << shift) / divisor, (digits << shift) % divisor);
        let bits = quotient << 1 | u128::from(remainder != 0);
        Extended::from_u128(bits).value.scalbn(-1 - shift as i32 - fraction.len() as i32)
    };
    Some(if unsigned.len() < text.len() { -value } else { value })
}

/// Ties go to the even neighbour.
fn shift_right_rounding(value: u128, shift: u32) -> u128 {
    match shift {
        0 => value,
        1..128 => (value + (1 << (shift - 1)) - 1 + (value >> shift & 1)) >> shift,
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
