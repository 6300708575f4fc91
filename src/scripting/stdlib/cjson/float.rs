//! C's `%.14g`, without the cost of `printf`.

use crate::scripting::luajit::LuaResult;
use crate::scripting::luajit::c_library::{self, Printable};
use crate::scripting::stdlib::buffer::Buffer;

const fn power_of_ten(exponent: usize) -> u64 {
    const POWERS: [u64; 20] = {
        let mut powers = [1; 20];
        let mut index = 1;
        while index < powers.len() {
            powers[index] = powers[index - 1] * 10;
            index += 1;
        }
        powers
    };
    POWERS[exponent]
}

/// `precision` is from 1 to 14.
#[inline]
pub(super) fn append(output: &mut Buffer, value: f64, precision: usize) -> LuaResult<()> {
    let whole = value as i64;
    if (whole as f64).to_bits() == value.to_bits() && whole.unsigned_abs() < power_of_ten(precision) {
        return output.append(itoa::Buffer::new().format(whole).as_bytes());
    }
    let Some((mut digits, mut decimals)) = rounded(value.abs(), precision) else {
        let options = [b'.', b'0' + precision as u8 / 10, b'0' + precision as u8 % 10];
        return output.append(c_library::print(&mut [0; _], &options, b'g', Printable::Double(value)));
    };
    for zeros in [8, 4, 2, 1] {
        if decimals >= zeros && digits.is_multiple_of(power_of_ten(zeros)) {
            (digits, decimals) = (digits / power_of_ten(zeros), decimals - zeros);
        }
    }
    let mut printer = itoa::Buffer::new();
    let digits = printer.format(digits).as_bytes();
    let (before, after) = digits.split_at(digits.len().saturating_sub(decimals));
    if value < 0.0 {
        output.push(b'-')?;
    }
    output.append(if before.is_empty() { b"0" } else { before })?;
    if decimals > 0 {
        output.append(&b".000"[..1 + decimals - after.len()])?;
    }
    output.append(after)
}

/// Exactly `precision` digits, and how many decimal places they reach, unless the number needs an exponent.
fn rounded(magnitude: f64, precision: usize) -> Option<(u64, usize)> {
    if !(1e-4..power_of_ten(precision) as f64).contains(&magnitude) {
        return None;
    }
    let decimals = match (magnitude as u64).checked_ilog10() {
        Some(exponent) => precision - 1 - exponent as usize,
        None => precision + [0.1, 0.01, 0.001].iter().filter(|&&bound| magnitude < bound).count(),
    };
    // The magnitude is `mantissa / 2^shift`, so this is exact. A tie goes to the even digit.
    let bits = magnitude.to_bits();
    let (mantissa, shift) = (bits & ((1 << 52) - 1) | 1 << 52, 1075 - (bits >> 52));
    let scaled = u128::from(mantissa) * u128::from(power_of_ten(decimals));
    let digits = ((scaled + (1 << (shift - 1)) - 1 + (scaled >> shift & 1)) >> shift) as u64;
    (digits < power_of_ten(precision)).then_some((digits, decimals))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scripting::luajit::Lua;

    #[test]
    fn numbers_print_as_in_c() {
        let mut lua = Lua::new();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let digits = (random.i64(..) >> random.u32(..64)) as f64;
            let value = match random.u8(..3) {
                0 => digits / 10f64.powi(random.i32(0..20)),
                1 => digits / 2f64.powi(random.i32(0..40)),
                _ => f64::from_bits(10f64.powi(random.i32(-6..17)).to_bits() + random.u64(..60) - 50),
            };
            let precision = random.usize(1..=20).min(14);
            let mut output = Buffer::new(lua.stack());
            append(&mut output, value, precision).unwrap();
            let mut room = [0; _];
            let expected =
                c_library::print(&mut room, format!(".{precision}").as_bytes(), b'g', Printable::Double(value));
            assert_eq!(str::from_utf8(&output), str::from_utf8(expected), "{value:e} to {precision} digits");
        }
    }
}
