//! From a JSON Schema to a [`Shape`]. The schema is followed only where policies read, so its size, and its cycles,
//! matter only inside a value that is read whole.

use std::{borrow::Cow, collections::BTreeMap};

use smol_str::SmolStr;
use warden_model::json::{Document, Json, Kind};

use super::{Field, Record, Shape};
use crate::reads::Wanted;

const MAX_DEPTH: usize = 32;
/// For each value that a policy reads.
const MAX_SUBSCHEMAS: usize = 2_000;
/// A longer `enum` is not searched for misspellings.
const MAX_CHOICES: usize = 256;

const TOO_DEEP: Why = "its schema refers to itself, or nests more than 32 levels deep";
const TOO_LARGE: Why = "its schema has more than 2,000 parts";
const NO_TYPE: Why = "its schema does not give every part of it a type";
const MANY_TYPES: Why = "its schema allows more than one type";
const BAD_REFERENCE: Why = "its schema has a `$ref` that leads to nothing in the same schema";

static WHOLE: Wanted = Wanted { whole: true, fields: BTreeMap::new() };

type Why = &'static str;

/// The shape of `context.args`, which is always a record.
pub fn arguments(input_schema: Json, wanted: &Wanted) -> Shape {
    let mut walk = Walk { root: input_schema, budget: MAX_SUBSCHEMAS };
    let mut found = Resolved::default();
    let object = match (walk.resolve(input_schema, 0, &mut found), found.forms.as_slice()) {
        (Ok(()), &[(Form::Object, object)]) => object,
        _ => input_schema,
    };
    walk.record(object, wanted, 0).unwrap_or_else(Shape::Untyped)
}

struct Walk<'a> {
    root: Json<'a>,
    budget: usize,
}

/// What a schema allows, with its references and unions flattened.
#[derive(Default)]
struct Resolved<'a> {
    /// Each with the subschema that describes it.
    forms: Vec<(Form, Json<'a>)>,
    nullable: bool,
    default: Option<Json<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Boolean,
    Integer,
    Number,
    String,
    Array,
    Object,
}

impl<'a> Walk<'a> {
    fn record(&mut self, object: Json<'a>, wanted: &Wanted, depth: usize) -> Result<Shape, Why> {
        let properties = object.get("properties");
        let declared = || properties.into_iter().flat_map(Json::entries);
        let mut fields = BTreeMap::new();
        if wanted.whole {
            for (name, schema) in declared() {
                let (field, typed) = self.field(object, &name, schema, &WHOLE, depth);
                fields.insert(SmolStr::new(name), Field { shape: typed?, ..field });
            }
        }
        for (name, inside) in &wanted.fields {
            // In a map, such as one of headers, every key has the same type.
            let map_value = || object.get("additionalProperties").filter(|schema| schema.get("type").is_some());
            let Some(schema) = properties.and_then(|all| all.get(name)).or_else(map_value) else {
                let siblings = declared().map(|(name, _)| name.into_owned()).collect();
                fields.insert(name.clone(), Field::optional(Shape::Undeclared(siblings)));
                continue;
            };
            let inside = if wanted.whole { &WHOLE } else { inside };
            let mut walk = Walk { root: self.root, budget: MAX_SUBSCHEMAS };
            let (field, typed) = walk.field(object, name, schema, inside, depth);
            let only_tested = !inside.whole && inside.fields.is_empty();
            let field = match typed {
                Ok(shape) => Field { shape, ..field },
                Err(_) if only_tested => Field { nullable: true, ..field },
                Err(why) => Field::required(Shape::Untyped(why)),
            };
            fields.insert(name.clone(), field);
        }
        Ok(Shape::Record(Record { fields, whole: wanted.whole }))
    }

    /// The field as an opaque one, and its true shape if it has one.
    fn field(
        &mut self,
        object: Json<'a>,
        name: &str,
        schema: Json<'a>,
        wanted: &Wanted,
        depth: usize,
    ) -> (Field, Result<Shape, Why>) {
        let mut found = Resolved::default();
        let typed = self.resolve(schema, depth, &mut found).and_then(|()| self.shape(&found.forms, wanted, depth + 1));
        let required = strings(object.get("required")).any(|required| required == name);
        let default = found.default.filter(|value| !required && !value.is_null());
        let default = default.and_then(|value| Document::parse(value.raw()).ok());
        let optional = !required && default.is_none();
        (Field { shape: Shape::Opaque, optional, nullable: found.nullable, default }, typed)
    }

    fn shape(&mut self, forms: &[(Form, Json<'a>)], wanted: &Wanted, depth: usize) -> Result<Shape, Why> {
        let all = |allowed: &[Form]| forms.iter().all(|(form, _)| allowed.contains(form));
        match *forms {
            [] => Err(NO_TYPE),
            [(Form::Object, object)] => self.record(object, wanted, depth),
            [(Form::Array, array)] => {
                let items = array.get("items").filter(|_| array.get("prefixItems").is_none()).ok_or(NO_TYPE)?;
                let mut found = Resolved::default();
                self.resolve(items, depth, &mut found)?;
                Ok(Shape::Set(Box::new(self.shape(&found.forms, &WHOLE, depth + 1)?)))
            }
            _ if all(&[Form::Boolean]) => Ok(Shape::Bool),
            _ if all(&[Form::Integer]) => Ok(Shape::Long),
            _ if all(&[Form::Integer, Form::Number]) => Ok(Shape::Decimal),
            _ if all(&[Form::String]) => Ok(Shape::String(choices(forms))),
            _ => Err(MANY_TYPES),
        }
    }

    fn resolve(&mut self, schema: Json<'a>, depth: usize, found: &mut Resolved<'a>) -> Result<(), Why> {
        if depth > MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        self.budget = self.budget.checked_sub(1).ok_or(TOO_LARGE)?;
        found.default = found.default.or(schema.get("default"));
        found.nullable |= schema.get("nullable").and_then(Json::as_bool) == Some(true);

        let has_properties = schema.get("properties").is_some();
        if let Some(reference) = schema.get("$ref").filter(|_| !has_properties) {
            let target = reference.as_str().and_then(|reference| self.root.resolve(&reference));
            return self.resolve(target.ok_or(BAD_REFERENCE)?, depth + 1, found);
        }
        if let Some(types) = schema.get("type") {
            return strings(Some(types)).try_for_each(|name| found.allow(&name, schema));
        }
        if has_properties {
            return found.allow("object", schema);
        }
        if let Some(mut values) = constants(schema) {
            return values.try_for_each(|value| found.allow(type_name(value), schema));
        }
        let lone_part = schema.get("allOf").filter(|parts| parts.items().count() == 1);
        let union = schema.get("anyOf").or(schema.get("oneOf")).or(lone_part).ok_or(NO_TYPE)?;
        union.items().try_for_each(|alternative| self.resolve(alternative, depth + 1, found))
    }
}

impl<'a> Resolved<'a> {
    fn allow(&mut self, type_name: &str, schema: Json<'a>) -> Result<(), Why> {
        let form = match type_name {
            "null" => {
                self.nullable = true;
                return Ok(());
            }
            "boolean" => Form::Boolean,
            "integer" => Form::Integer,
            "number" => Form::Number,
            "string" => Form::String,
            "array" => Form::Array,
            "object" => Form::Object,
            _ => return Err(NO_TYPE),
        };
        if self
            .forms
            .last()
            .is_none_or(|&(last, its_schema)| last != form || its_schema.position() != schema.position())
        {
            self.forms.push((form, schema));
        }
        Ok(())
    }
}

fn type_name(value: Json) -> &'static str {
    match value.kind() {
        Kind::Null => "null",
        Kind::Bool => "boolean",
        Kind::Number if value.as_i64().is_some() => "integer",
        Kind::Number => "number",
        Kind::String => "string",
        Kind::Array => "array",
        Kind::Object => "object",
    }
}

/// A keyword's value that is one string or a list of them.
fn strings(value: Option<Json<'_>>) -> impl Iterator<Item = Cow<'_, str>> {
    value.into_iter().flat_map(|value| value.items().chain([value])).filter_map(Json::as_str)
}

fn constants(schema: Json<'_>) -> Option<impl Iterator<Item = Json<'_>>> {
    let (one, many) = (schema.get("const"), schema.get("enum"));
    one.or(many).map(|_| many.into_iter().flat_map(Json::items).chain(one))
}

fn choices(forms: &[(Form, Json)]) -> Option<Vec<String>> {
    let lists: Vec<_> = forms.iter().map(|&(_, schema)| constants(schema)).collect::<Option<_>>()?;
    let choices: Vec<_> = lists.into_iter().flatten().filter_map(Json::as_str).take(MAX_CHOICES + 1).collect();
    (choices.len() <= MAX_CHOICES).then(|| choices.into_iter().map(Cow::into_owned).collect())
}
