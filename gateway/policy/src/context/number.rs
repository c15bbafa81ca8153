//! JSON's numbers as Cedar's, exactly or not at all. No float is involved.

use cedar_policy_core::{
    ast::{PartialValue, Value},
    extensions::Extensions,
};
use warden_model::number::{PLACES, scaled};

use crate::names::Names;

pub fn long(json_number: &str) -> Option<Value> {
    scaled(json_number, 0).map(Value::from)
}

pub fn exact_decimal(json_number: &str, names: &Names) -> Option<Value> {
    let units = scaled(json_number, PLACES)?;
    let (sign, size, one) = (if units < 0 { "-" } else { "" }, units.unsigned_abs(), 10_u64.pow(PLACES));
    decimal(&format!("{sign}{}.{:04}", size / one, size % one), names)
}

/// What `decimal("text")` gives in a policy.
pub fn decimal(text: &str, names: &Names) -> Option<Value> {
    match Extensions::all_available().func(&names.decimal).ok()?.call(&[text.into()]).ok()? {
        PartialValue::Value(value) => Some(value),
        PartialValue::Residual(_) => None,
    }
}
