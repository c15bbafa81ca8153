//! Lets the schema validator read arguments where they were parsed, with no second parse.

use std::{borrow::Cow, iter::Map};

use jsonschema::{
    JsonType,
    json::{self, NodeIdentity},
};
use serde_json::{Number, Value};
use warden_model::json::{Children, Document, Json, Kind, Members, quoted};

pub(super) struct Parsed;

#[derive(Clone, Copy)]
pub(super) struct Instance<'a>(pub Json<'a>);

type Member<'a> = (Cow<'a, str>, Instance<'a>);

impl json::Json for Parsed {
    type Node<'a> = Instance<'a>;
    type PreparedKey = String;
    type StringBuffer = Document;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>(buffer: &mut Document, string: &str, read: impl FnOnce(Instance<'_>) -> T) -> T {
        *buffer = Document::parse(quoted(string)).unwrap_or_default();
        read(Instance(buffer.root()))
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
        self.of_kind(Kind::Number)
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.0.as_str()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.0.as_bool()
    }

    fn is_null(&self) -> bool {
        self.0.is_null()
    }

    fn json_type(&self) -> JsonType {
        match self.0.kind() {
            Kind::Null => JsonType::Null,
            Kind::Bool => JsonType::Boolean,
            Kind::Number => JsonType::Number,
            Kind::String => JsonType::String,
            Kind::Array => JsonType::Array,
            Kind::Object => JsonType::Object,
        }
    }

    fn to_value(&self) -> Cow<'a, Value> {
        Cow::Owned(to_value(self.0))
    }

    fn identity(&self) -> Option<NodeIdentity> {
        // No two values start at the same byte.
        Some(NodeIdentity::new(self.0.raw().as_ptr().addr()))
    }
}

impl<'a> json::Object<'a, Parsed> for Instance<'a> {
    type Node = Self;
    type MemberName = Cow<'a, str>;
    type MembersIter = Map<Members<'a>, fn((Json<'a>, Json<'a>)) -> Member<'a>>;

    fn len(&self) -> usize {
        self.0.members().count()
    }

    fn get(&self, key: &String) -> Option<Self> {
        self.0.get(key).map(Self)
    }

    fn members(&self) -> Self::MembersIter {
        self.0.members().map(|(key, value)| (key.as_str().unwrap_or_default(), Self(value)))
    }
}

impl<'a> json::Array<'a, Parsed> for Instance<'a> {
    type Node = Self;
    type ElementsIter = Map<Children<'a>, fn(Json<'a>) -> Self>;

    fn len(&self) -> usize {
        self.0.items().count()
    }

    fn elements(&self) -> Self::ElementsIter {
        self.0.items().map(Self)
    }
}

impl json::JsonNumber for Instance<'_> {
    fn as_u64(&self) -> Option<u64> {
        self.0.raw().parse().ok()
    }

    fn as_i64(&self) -> Option<i64> {
        self.0.as_i64()
    }

    fn as_f64(&self) -> Option<f64> {
        number(self.0).as_f64()
    }

    fn as_str(&self) -> Cow<'_, str> {
        self.0.raw().into()
    }

    fn to_number(&self) -> Cow<'_, Number> {
        Cow::Owned(number(self.0))
    }
}

impl Instance<'_> {
    fn of_kind(self, kind: Kind) -> Option<Self> {
        (self.0.kind() == kind).then_some(self)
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
        conformance::assert_conformance::<Parsed>(&Instance(document.root()));
    }
}
