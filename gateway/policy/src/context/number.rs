//! JSON's numbers as Cedar's, exactly or not at all. No float is involved.

use cedar_policy_core::{
    ast::{PartialValue, Value},
    extensions::Extensions,
};

use crate::names::Names;

const DECIMAL_PLACES: u32 = 4;

pub fn long(json_number: &str) -> Option<Value> {
    scaled(json_number, 0).map(Value::from)
}

pub fn exact_decimal(json_number: &str, names: &Names) -> Option<Value> {
    let units = scaled(json_number, DECIMAL_PLACES)?;
    let (sign, size, one) = (if units < 0 { "-" } else { "" }, units.unsigned_abs(), 10_u64.pow(DECIMAL_PLACES));
    decimal(&format!("{sign}{}.{:04}", size / one, size % one), names)
}

/// What `decimal("text")` gives in a policy.
pub fn decimal(text: &str, names: &Names) -> Option<Value> {
    match Extensions::all_available().func(&names.decimal).ok()?.call(&[text.into()]).ok()? {
        PartialValue::Value(value) => Some(value),
        PartialValue::Residual(_) => None,
    }
}

/// The number times 10^`places`, if that is whole and fits.
fn scaled(json_number: &str, places: u32) -> Option<i64> {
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
