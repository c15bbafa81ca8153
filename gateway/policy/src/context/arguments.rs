//! From a call's JSON to Cedar's values.

use std::{collections::BTreeMap, fmt, sync::Arc};

use cedar_policy_core::ast::Value;
use smol_str::SmolStr;
use warden_model::json::{Document, Json, Kind};

use super::number;
use crate::{
    names::Names,
    reads::{Path, spell},
    shape::{Field, Record, Shape},
};

/// A value that Cedar cannot be shown as it is.
pub struct Fault {
    pub path: Path,
    problem: Problem,
}

#[derive(Clone, Copy)]
pub enum Problem {
    Missing,
    Expected(&'static str),
    NotLong,
    NotDecimal,
    Undeclared,
    /// An undeclared key that the caller chose, and no policy names.
    StrayKey,
    Untyped(&'static str),
    BadItem,
}

pub struct Converter<'a> {
    pub faults: Vec<Fault>,
    names: &'a Names,
}

impl<'a> Converter<'a> {
    pub fn new(names: &'a Names) -> Self {
        Self { faults: Vec::new(), names }
    }

    pub fn arguments(&mut self, shape: &Shape, args: Option<Json>) -> Result<Value, Problem> {
        match (shape, args.filter(|args| !args.is_null())) {
            (_, Some(args)) => self.value(shape, args),
            (Shape::Record(record), None) => Ok(self.record(record, None)),
            (_, None) => Err(Problem::Missing),
        }
    }

    /// Converts one member of a record, and files any faults in it under its name.
    pub fn member(
        &mut self,
        name: &SmolStr,
        convert: impl FnOnce(&mut Self) -> Result<Option<Value>, Problem>,
    ) -> Option<(SmolStr, Value)> {
        let earlier = self.faults.len();
        let value = convert(self).unwrap_or_else(|problem| {
            self.faults.push(Fault { path: Path::new(), problem });
            None
        });
        self.faults[earlier..].iter_mut().for_each(|fault| fault.path.insert(0, name.clone()));
        Some((name.clone(), value?))
    }

    fn record(&mut self, record: &Record, object: Option<Json>) -> Value {
        if let Some(object) = object.filter(|_| record.whole)
            && let Some((key, _)) = object.entries().find(|(key, _)| !record.fields.contains_key(key.as_ref()))
        {
            self.faults.push(Fault { path: vec![key.into()], problem: Problem::StrayKey });
        }
        let members = record.fields.iter().filter_map(|(name, field)| {
            self.member(name, |converter| converter.field(field, object.and_then(|object| object.get(name))))
        });
        Value::record_arc(Arc::new(members.collect::<BTreeMap<_, _>>()), None)
    }

    fn field(&mut self, field: &Field, given: Option<Json>) -> Result<Option<Value>, Problem> {
        match given.or(field.default.as_ref().map(Document::root)) {
            Some(json) if json.is_null() && field.nullable => Ok(None),
            Some(json) => self.value(&field.shape, json).map(Some),
            None if field.optional => Ok(None),
            None => Err(Problem::Missing),
        }
    }

    fn value(&mut self, shape: &Shape, json: Json) -> Result<Value, Problem> {
        let of_kind = |kind, noun| if json.kind() == kind { Ok(json) } else { Err(Problem::Expected(noun)) };
        match shape {
            Shape::Bool => json.as_bool().map(Value::from).ok_or(Problem::Expected("a boolean")),
            Shape::String(_) => json.as_str().map(|text| text.as_ref().into()).ok_or(Problem::Expected("a string")),
            Shape::Long => number::long(of_kind(Kind::Number, "an integer")?.raw()).ok_or(Problem::NotLong),
            Shape::Decimal => {
                number::exact_decimal(of_kind(Kind::Number, "a number")?.raw(), self.names).ok_or(Problem::NotDecimal)
            }
            Shape::Set(item) => self.set(item, of_kind(Kind::Array, "an array")?),
            Shape::Record(record) => Ok(self.record(record, Some(of_kind(Kind::Object, "an object")?))),
            Shape::Opaque => Ok(true.into()),
            Shape::Untyped(why) => Err(Problem::Untyped(why)),
            Shape::Undeclared(_) => Err(Problem::Undeclared),
        }
    }

    /// No path leads into a set, so a fault in any item is the whole set's.
    fn set(&self, shape: &Shape, array: Json) -> Result<Value, Problem> {
        let mut inside = Converter::new(self.names);
        let items = array.items().map(|item| inside.value(shape, item).ok().filter(|_| inside.faults.is_empty()));
        Ok(Value::set(items.collect::<Option<Vec<_>>>().ok_or(Problem::BadItem)?, None))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The caller's own text stays out of reasons, which are logged.
        let shown = self.path.len() - usize::from(matches!(self.problem, Problem::StrayKey));
        write!(f, "`{}` ", spell(&self.path[..shown]))?;
        match self.problem {
            Problem::Missing => write!(f, "is missing"),
            Problem::Expected(noun) => write!(f, "is not {noun}"),
            Problem::NotLong => write!(f, "is not a whole number that fits in 64 bits"),
            Problem::NotDecimal => write!(f, "is not a number below 9.2e14 with at most four decimal places"),
            Problem::Undeclared => write!(f, "is not in the tool's schema"),
            Problem::StrayKey => write!(f, "has a key that is not in the tool's schema"),
            Problem::Untyped(why) => write!(f, "cannot be read, as {why}"),
            Problem::BadItem => write!(f, "has an item that does not fit its schema, or a number that is out of range"),
        }
    }
}
