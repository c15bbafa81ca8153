//! Values that remember where they stand, and whose variables are not yet read.

use std::{borrow::Cow, collections::BTreeMap, fmt, marker::PhantomData, ops::Deref};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{self, value::MapAccessDeserializer, value::SeqAccessDeserializer},
};

use super::parse::restore_braces;
use crate::error::Span;

/// Ordered as in the file.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Located<T> {
    pub span: Span,
    pub value: T,
}

/// Any scalar as it was typed, so that `1.10` and `no` stay what they are.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Written(String);

pub type Text = Located<Written>;

pub type Entries<T> = BTreeMap<Text, T>;

/// Text that must spell a variant of `T`.
pub type Choice<T> = Located<Word<T>>;

pub struct Word<T>(pub Written, PhantomData<T>);

/// A variant of `W`, or a list or mapping `T`.
pub enum WordOr<W, T> {
    Word(Word<W>),
    Full(T),
}

/// Without this, Serde would fill a struct's fields from a list, in order.
pub trait Shape {
    const IS_LIST: bool = false;
}

impl<T> Shape for Vec<T> {
    const IS_LIST: bool = true;
}

/// For a block whose lines may all be commented out.
pub fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

impl Deref for Written {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = serde_saphyr::Spanned::deserialize(deserializer)?;
        Ok(Self { span: spanned.referenced.into(), value: spanned.value })
    }
}

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| Self(restore_braces(&text)))
    }
}

impl<'de, T> Deserialize<'de> for Word<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Written::deserialize(deserializer).map(|text| Self(text, PhantomData))
    }
}

// Serde's untagged enums buffer their input, which loses both the spans and the reason for a failure.
impl<'de, W, T: Deserialize<'de> + Shape> Deserialize<'de> for WordOr<W, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(WordOrVisitor(PhantomData))
    }
}

struct WordOrVisitor<W, T>(PhantomData<(W, T)>);

impl<'de, W, T: Deserialize<'de> + Shape> de::Visitor<'de> for WordOrVisitor<W, T> {
    type Value = WordOr<W, T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a word such as `none`, or the things to allow")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Word::deserialize(de::value::StrDeserializer::new(text)).map(WordOr::Word)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        if !T::IS_LIST {
            return Err(de::Error::invalid_type(de::Unexpected::Seq, &"keys and values, not a list"));
        }
        T::deserialize(SeqAccessDeserializer::new(items)).map(WordOr::Full)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(entries)).map(WordOr::Full)
    }
}

macro_rules! inline_schema {
    ($name:ident $(<$($parameter:ident),+>)?, $schema:expr) => {
        impl $(<$($parameter: JsonSchema),+>)? JsonSchema for $name $(<$($parameter),+>)? {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                let schema: fn(&mut SchemaGenerator) -> Schema = $schema;
                schema(generator)
            }
        }
    };
}

inline_schema!(Located<T>, |generator| generator.subschema_for::<T>());
inline_schema!(Written, |_| json_schema!({"type": ["string", "number", "boolean"]}));
inline_schema!(Word<T>, |generator| {
    json_schema!({"anyOf": [generator.subschema_for::<T>(), {"type": "string", "pattern": r"\$\{"}]})
});
inline_schema!(WordOr<W, T>, |generator| {
    json_schema!({"anyOf": [generator.subschema_for::<Word<W>>(), generator.subschema_for::<T>()]})
});
