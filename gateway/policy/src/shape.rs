//! What a value looks like to Cedar. A shape covers only the parts that policies read.

mod schema;

use std::{collections::BTreeMap, sync::Arc};

use cedar_policy_core::validator::types::{AttributeType, OpenTag, Type};
use smol_str::SmolStr;
use warden_model::json::Document;

pub use self::schema::arguments;
use crate::names::Names;

#[derive(Debug)]
pub enum Shape {
    Bool,
    Long,
    Decimal,
    /// With all the values that it can take, if they are few.
    String(Option<Vec<String>>),
    Set(Box<Shape>),
    Record(Record),
    /// Has no Cedar type and needs none, as policies only ask whether it is there.
    Opaque,
    /// Has no Cedar type, for this reason.
    Untyped(&'static str),
    /// Its schema does not list it, but lists these beside it.
    Undeclared(Vec<String>),
}

#[derive(Debug)]
pub struct Record {
    pub fields: BTreeMap<SmolStr, Field>,
    /// Whether it is read as one value, so that a key which is no field would be lost.
    pub whole: bool,
}

#[derive(Debug)]
pub struct Field {
    pub shape: Shape,
    /// Whether it can be omitted. A field with a default cannot: it takes that value.
    pub optional: bool,
    /// Whether `null` is allowed, and stands for absence.
    pub nullable: bool,
    pub default: Option<Document>,
}

impl Shape {
    /// Follows `path` as far as there are records, and says how many keys that took.
    pub fn follow(&self, path: &[SmolStr]) -> (&Self, usize) {
        let mut shape = self;
        for (taken, key) in path.iter().enumerate() {
            let Self::Record(record) = shape else { return (shape, taken) };
            let Some(field) = record.fields.get(key) else { return (shape, taken) };
            shape = &field.shape;
        }
        (shape, path.len())
    }

    pub fn field(&self, path: &[SmolStr]) -> Option<&Field> {
        let (key, parent) = path.split_last()?;
        match self.follow(parent) {
            (Self::Record(record), taken) if taken == parent.len() => record.fields.get(key),
            _ => None,
        }
    }

    pub fn cedar_type(&self, names: &Names) -> Option<Type> {
        Some(match self {
            Self::Bool | Self::Opaque => Type::primitive_boolean(),
            Self::Long => Type::Long,
            Self::Decimal => Type::ExtensionType { name: names.decimal.clone() },
            Self::String(_) => Type::String,
            Self::Set(item) => Type::set(Arc::new(item.cedar_type(names)?)),
            Self::Record(record) => {
                let attributes = record.fields.iter().filter_map(|(name, field)| {
                    let always_there = !field.optional && !field.nullable;
                    Some((name.clone(), AttributeType::new(Arc::new(field.shape.cedar_type(names)?), always_there)))
                });
                Type::record_with_attributes(attributes, OpenTag::ClosedAttributes)
            }
            Self::Untyped(_) | Self::Undeclared(_) => return None,
        })
    }
}

impl Field {
    pub fn required(shape: Shape) -> Self {
        Self { shape, optional: false, nullable: false, default: None }
    }

    pub fn optional(shape: Shape) -> Self {
        Self { optional: true, ..Self::required(shape) }
    }
}
