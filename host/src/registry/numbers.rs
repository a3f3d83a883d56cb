//! Numbers between their JSON text and their binary types. None but a float passes through a float.

use std::ops::RangeInclusive;
use std::str::FromStr;

use num_bigint::BigInt;

use super::error::Fit;
use super::json::Json;

/// Converting a number takes time with the square of its length.
pub const MAX_DIGITS: usize = 1000;

/// Returns the number times ten to the `scale`, if that is whole.
pub fn unscaled(text: &str, scale: usize) -> Option<BigInt> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let shift = i64::from(exponent.parse::<i32>().ok()?) + scale as i64 - fraction.len() as i64;
    if text.len() > 2 * MAX_DIGITS || shift.unsigned_abs() > 2 * MAX_DIGITS as u64 || text.contains('_') {
        return None;
    }
    let digits: BigInt = format!("{whole}{fraction}").parse().ok()?;
    let factor = BigInt::from(10).pow(shift.unsigned_abs() as u32);
    if shift >= 0 { Some(digits * factor) } else { (&digits % &factor == BigInt::ZERO).then(|| digits / factor) }
}

/// The reverse of [`unscaled`], for the text of a whole number.
pub fn scaled(whole: &str, scale: usize) -> String {
    let (sign, digits) = whole.split_at(whole.starts_with('-').into());
    let mut text = format!("{sign}{digits:0>width$}", width = scale + 1);
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    text
}

pub fn integer(json: &Json, range: RangeInclusive<i128>) -> Fit<i128> {
    let number = if let Json::Number(text) = json { unscaled(text, 0) } else { None };
    let number = number.and_then(|number| i128::try_from(number).ok()).filter(|number| range.contains(number));
    number.ok_or_else(|| json.is_not(format_args!("a whole number from {} to {}", range.start(), range.end())))
}

pub fn signed(bits: u32) -> RangeInclusive<i128> {
    -(1 << (bits - 1))..=(1 << (bits - 1)) - 1
}

pub fn float<F: FromStr + Into<f64> + Copy>(json: &Json) -> Fit<F> {
    let number = match json {
        Json::Number(text) => text.parse().ok().filter(|number: &F| (*number).into().is_finite()),
        Json::Text(text) if ["NaN", "Infinity", "-Infinity"].contains(&text.as_str()) => text.parse().ok(),
        _ => None,
    };
    number.ok_or_else(|| json.is_not(format_args!("a number that fits in {} bits", 8 * size_of::<F>())))
}
