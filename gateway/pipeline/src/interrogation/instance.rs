//! Lets the schema validator read arguments where they were parsed, with no second parse.
//!
//! Each reading is paid for. Once the meter is spent, values have nothing in them, so the validator soon returns.

use std::{borrow::Cow, ops::ControlFlow};

use jsonschema::{
    JsonType,
    json::{self, NodeIdentity},
};
use serde_json::{Number, Value};
use warden_model::json::{Children, Document, Json, Kind, Members, quoted};

use super::meter::Meter;

/// Of the bytes or the keys that are read, this many take a step.
const READ_IN_A_STEP: usize = 16;
const STEPS_TO_COPY: usize = 8;

pub(super) struct Parsed;

#[derive(Clone, Copy)]
pub(super) struct Instance<'a> {
    pub json: Json<'a>,
    meter: Option<&'a Meter>,
}

/// The items or the members of an instance.
pub(super) struct Inside<'a, I>(Instance<'a>, I);

impl json::Json for Parsed {
    type Node<'a> = Instance<'a>;
    type PreparedKey = String;
    type StringBuffer = Document;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>(buffer: &mut Document, string: &str, read: impl FnOnce(Instance<'_>) -> T) -> T {
        *buffer = Document::parse(quoted(string)).unwrap_or_default();
        read(Instance { json: buffer.root(), meter: None })
    }
}

impl<'a> json::Node<'a, Parsed> for Instance<'a> {
    type Object = Self;
    type Array = Self;
    type Number = Self;

    fn as_object(&self) -> Option<Self> {
        self.of_kind(Kind::Object)
    }

    fn as_array(&self) -> Option<Self> {
        self.of_kind(Kind::Array)
    }

    fn as_number(&self) -> Option<Self> {
        self.of_kind(Kind::Number).filter(|_| self.spend(self.json.raw().len() / READ_IN_A_STEP))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.of_kind(Kind::String).filter(|_| self.spend(self.json.raw().len() / READ_IN_A_STEP))?.json.as_str()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.json.as_bool()
    }

    fn is_null(&self) -> bool {
        self.json.is_null()
    }

    fn json_type(&self) -> JsonType {
        self.spend(1);
        match self.json.kind() {
            Kind::Null => JsonType::Null,
            Kind::Bool => JsonType::Boolean,
            Kind::Number => JsonType::Number,
            Kind::String => JsonType::String,
            Kind::Array => JsonType::Array,
            Kind::Object => JsonType::Object,
        }
    }

    fn equals_value(&self, expected: &Value) -> bool {
        let is_container = matches!(self.json.kind(), Kind::Array | Kind::Object);
        self.spend(1)
            && is_container == (expected.is_array() || expected.is_object())
            && json::cmp::equal(&self.to_value(), expected)
    }

    fn to_value(&self) -> Cow<'a, Value> {
        let is_paid_for = self.spend(STEPS_TO_COPY * self.json.size() + self.json.raw().len() / READ_IN_A_STEP);
        Cow::Owned(if is_paid_for { to_value(self.json) } else { Value::Null })
    }

    fn identity(&self) -> Option<NodeIdentity> {
        // No two values start at the same byte.
        Some(NodeIdentity::new(self.json.raw().as_ptr().addr()))
    }
}

impl<'a> json::Object<'a, Parsed> for Instance<'a> {
    type Node = Self;
    type MemberName = Cow<'a, str>;
    type MembersIter = Inside<'a, Members<'a>>;

    fn len(&self) -> usize {
        self.pay_for_search();
        self.json.members().count()
    }

    fn get(&self, key: &String) -> Option<Self> {
        self.pay_for_search().then(|| self.inner(self.json.get(key)?))?
    }

    fn members(&self) -> Self::MembersIter {
        Inside(*self, self.json.members())
    }

    fn try_for_each_name_node<B>(
        &self,
        _: &mut Document,
        read: impl FnMut(Instance<'_>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        self.json.members().map_while(|(key, _)| self.inner(key)).try_for_each(read)
    }
}

impl<'a> json::Array<'a, Parsed> for Instance<'a> {
    type Node = Self;
    type ElementsIter = Inside<'a, Children<'a>>;

    fn len(&self) -> usize {
        self.pay_for_search();
        self.json.items().count()
    }

    fn elements(&self) -> Self::ElementsIter {
        Inside(*self, self.json.items())
    }
}

impl<'a> Iterator for Inside<'a, Children<'a>> {
    type Item = Instance<'a>;

    fn next(&mut self) -> Option<Instance<'a>> {
        self.0.inner(self.1.next()?)
    }
}

impl<'a> Iterator for Inside<'a, Members<'a>> {
    type Item = (Cow<'a, str>, Instance<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let (object, (key, value)) = (self.0, self.1.next()?);
        let bytes = key.raw().len();
        let matching = object.meter.map_or(0, |Meter { per_key, per_value, .. }| {
            per_key.patterns.saturating_mul(*per_value).saturating_add(per_key.steps(bytes))
        });
        object.spend(matching.saturating_add(bytes / READ_IN_A_STEP));
        let value = object.inner(value)?;
        Some((key.as_str()?, value))
    }
}

impl json::JsonNumber for Instance<'_> {
    fn as_u64(&self) -> Option<u64> {
        self.json.raw().parse().ok()
    }

    fn as_i64(&self) -> Option<i64> {
        self.json.as_i64()
    }

    fn as_f64(&self) -> Option<f64> {
        number(self.json).as_f64()
    }

    fn as_str(&self) -> Cow<'_, str> {
        self.json.raw().into()
    }

    fn to_number(&self) -> Cow<'_, Number> {
        Cow::Owned(number(self.json))
    }
}

impl<'a> Instance<'a> {
    pub fn new(json: Json<'a>, meter: &'a Meter) -> Self {
        Self { json, meter: Some(meter) }
    }

    #[inline]
    pub fn spend(self, steps: usize) -> bool {
        self.meter.is_none_or(|meter| meter.spend(steps))
    }

    fn pay_for_search(self) -> bool {
        self.spend(1 + self.json.size() / READ_IN_A_STEP)
    }

    fn inner(self, json: Json<'a>) -> Option<Self> {
        self.meter.is_none_or(|meter| meter.spend(meter.per_value)).then_some(Self { json, ..self })
    }

    fn of_kind(self, kind: Kind) -> Option<Self> {
        (self.spend(1) && self.json.kind() == kind).then_some(self)
    }
}

pub(super) fn to_value(json: Json<'_>) -> Value {
    match json.kind() {
        Kind::Null => Value::Null,
        Kind::Bool => json.as_bool().into(),
        Kind::Number => number(json).into(),
        Kind::String => json.as_str().into(),
        Kind::Array => json.items().map(to_value).collect(),
        Kind::Object => json.entries().map(|(key, value)| (key, to_value(value))).collect(),
    }
}

/// A number too large for a float compares as the largest one.
fn number(json: Json<'_>) -> Number {
    let extreme = || Number::from_f64(if json.raw().starts_with('-') { f64::MIN } else { f64::MAX });
    json.raw().parse().ok().or_else(extreme).unwrap_or(0.into())
}

#[cfg(test)]
mod tests {
    use jsonschema::json::conformance;

    use super::*;

    #[test]
    fn keeps_the_validators_contract() {
        let document = Document::parse(conformance::document().to_string()).unwrap();
        conformance::assert_conformance::<Parsed>(&Instance { json: document.root(), meter: None });
    }
}
