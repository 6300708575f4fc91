//! Loitsch's Grisu2, which is how Redis finds a float's digits.
//!
//! About one float in a thousand gets a digit more than it needs, or another last digit than a newer method picks.
//! Scripts store and compare such texts, so they have to match.

use std::sync::LazyLock;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::X87DoubleExtended as Extended;

const FIRST_POWER: i32 = -348;
const POWER_STEP: i32 = 8;

/// Every eighth power of ten, as a rounded 64-bit fraction and a binary exponent.
static POWERS: LazyLock<[(u64, i32); 87]> = LazyLock::new(|| {
    std::array::from_fn(|index| {
        let power: Extended = format!("1e{}", FIRST_POWER + index as i32 * POWER_STEP).parse().expect("a float");
        (power.to_bits() as u64, (power.to_bits() >> 64) as i32 - 16383 - 63)
    })
});

/// Digits that read back as `magnitude`, which is positive and finite, and the power of ten that scales them.
pub(super) fn digits_of(magnitude: f64) -> (u64, i32) {
    const HIDDEN_BIT: u64 = 1 << 52;
    let (stored, biased) = (magnitude.to_bits() % HIDDEN_BIT, (magnitude.to_bits() / HIDDEN_BIT) as i32);
    let (fraction, exponent) = if biased == 0 { (stored, -1074) } else { (stored | HIDDEN_BIT, biased - 1075) };

    // The value and the midpoints to its neighbours. Below a power of two the neighbour is twice as near.
    let shift = fraction.leading_zeros();
    let (value, half_gap) = (fraction << shift, 1 << (shift - 1));
    let bounds = [value - if fraction == HIDDEN_BIT { half_gap / 2 } else { half_gap }, value, value + half_gap];
    let exponent = exponent - shift as i32;

    let estimate = (f64::from(-exponent - POWERS.len() as i32) * std::f64::consts::LOG10_2) as i32;
    let mut index = ((estimate - FIRST_POWER) / POWER_STEP) as usize;
    let point = loop {
        match -(exponent + POWERS[index].1 + 64) {
            ..32 => index -= 1,
            61.. => index += 1,
            point => break point as u32,
        }
    };
    let [low, value, high] = bounds.map(|x| ((u128::from(x) * u128::from(POWERS[index].0) + (1 << 63)) >> 64) as u64);
    let (digits, scale) = shortest_within(low + 1, value, high - 1, point);
    (digits, scale - FIRST_POWER - index as i32 * POWER_STEP)
}

/// The first prefix of `high`'s digits that is not below `low`, moved towards `value`. All have `point` fraction bits.
fn shortest_within(low: u64, value: u64, high: u64, point: u32) -> (u64, i32) {
    let one = 1u64 << point;
    let (mut slack, mut excess) = (high - low, high - value);
    let (mut digits, mut rest, mut unit, mut scale) = (high >> point, high % one, one, 0);
    if rest <= slack {
        while digits >= 10 && rest + digits % 10 * unit <= slack {
            (digits, rest, unit, scale) = (digits / 10, rest + digits % 10 * unit, unit * 10, scale + 1);
        }
    } else {
        while rest >= slack {
            (digits, rest) = (digits * 10 + ((rest * 10) >> point), rest * 10 % one);
            (slack, excess, scale) = (slack * 10, excess.wrapping_mul(10), scale - 1);
        }
    }
    while rest < excess && slack - rest >= unit && (rest + unit < excess || excess - rest > rest + unit - excess) {
        (digits, rest) = (digits - 1, rest + unit);
    }
    (digits, scale)
}
