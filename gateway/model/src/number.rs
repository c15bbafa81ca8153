//! JSON's numbers as integers, exactly or not at all. No float is involved.

use crate::json::{Json, Kind};

/// The decimal places that policies and budgets keep.
pub const PLACES: u32 = 4;

/// How to write a number that was scaled by [`PLACES`].
pub fn unscaled(units: u64) -> String {
    let one = 10_u64.pow(PLACES);
    format!("{}.{:04}", units / one, units % one).trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// The value scaled by [`PLACES`], if it is a number that fits.
pub fn exact(value: Json<'_>) -> Option<i64> {
    (value.kind() == Kind::Number).then(|| scaled(value.raw(), PLACES))?
}

/// The number times 10^`places`, if that is whole and fits.
pub fn scaled(json_number: &str, places: u32) -> Option<i64> {
    let (mantissa, exponent) = json_number.split_once(['e', 'E']).unwrap_or((json_number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let significant = digits.trim_end_matches('0');
    if matches!(significant, "" | "-") {
        return Some(0);
    }
    let zeros = digits.len() - significant.len();
    let shift = i128::from(exponent.parse::<i64>().ok()?) + i128::from(places) + zeros as i128 - fraction.len() as i128;
    significant.parse::<i64>().ok()?.checked_mul(10_i64.checked_pow(shift.try_into().ok()?)?)
}
