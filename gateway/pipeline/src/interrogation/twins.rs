//! Keys that differ only by case from ones that the schema knows.
//!
//! A server whose parser ignores case would read `Path` as `path`, while the schema and the policy checked only `path`.

use std::collections::BTreeMap;

use warden_model::json::{Ambiguity, Json, Kind};

use super::meter::Meter;

/// It gives up once the meter is spent.
pub(super) fn find(arguments: Json<'_>, schema: Json<'_>, meter: &Meter) -> Option<Ambiguity> {
    search(&[arguments], vec![schema], schema, meter)
}

/// Looks at all the values that stand at one place in the schema together, so that it is read once for a whole array.
fn search<'s>(values: &[Json<'_>], schemas: Vec<Json<'s>>, root: Json<'s>, meter: &Meter) -> Option<Ambiguity> {
    if values.is_empty() || schemas.is_empty() || meter.is_spent() {
        return None;
    }
    let schemas = with_alternatives(schemas, root, meter);
    let keyword = |name: &'static str| schemas.iter().filter_map(move |schema| schema.get(name));
    let properties: Vec<_> = keyword("properties").flat_map(Json::entries).collect();
    let known: Vec<_> = properties.iter().map(|property| &property.0).collect();
    let keys: usize = values.iter().map(|value| value.members().count()).sum();
    if !meter.spend(known.len() + known.len().saturating_mul(keys) / 8) {
        return None;
    }
    if let Some(twin) = values.iter().find_map(|value| value.case_twin(&known)) {
        return Some(twin);
    }

    let is_container = |value: &Json<'_>| matches!(value.kind(), Kind::Array | Kind::Object);
    let mut by_property: BTreeMap<Option<_>, Vec<_>> = BTreeMap::new();
    for (key, value) in values.iter().flat_map(|value| value.entries()).filter(|(_, value)| is_container(value)) {
        by_property.entry(known.iter().find(|name| ***name == key).copied()).or_default().push(value);
    }
    let in_members = by_property.into_iter().find_map(|(name, values)| {
        let schemas = match name {
            Some(name) => properties.iter().filter(|property| property.0 == *name).map(|property| property.1).collect(),
            None => keyword("additionalProperties")
                .chain(keyword("patternProperties").flat_map(Json::members).map(|member| member.1))
                .collect(),
        };
        search(&values, schemas, root, meter)
    });
    in_members.or_else(|| {
        let items: Vec<_> = values.iter().flat_map(|value| value.items()).filter(is_container).collect();
        let schemas = keyword("items").chain(keyword("prefixItems")).flat_map(|schema| schema.items().chain([schema]));
        search(&items, schemas.collect(), root, meter)
    })
}

/// Adds every schema that applies to the same value as these.
fn with_alternatives<'s>(mut schemas: Vec<Json<'s>>, root: Json<'s>, meter: &Meter) -> Vec<Json<'s>> {
    let follow = |reference: &str| {
        // An anchor is looked for everywhere, and a pointer only along its way.
        let steps = if reference.starts_with("#/") { root.size() / 256 } else { root.size() };
        meter.spend(steps).then(|| root.resolve(reference))?
    };
    let mut next = 0;
    while let Some(&schema) = schemas.get(next) {
        for (keyword, value) in schema.entries().take_while(|_| meter.spend(1)) {
            let more = match &*keyword {
                "allOf" | "anyOf" | "oneOf" => value.items().collect(),
                "if" | "then" | "else" => vec![value],
                "$ref" => value.as_str().and_then(|reference| follow(&reference)).into_iter().collect(),
                _ => Vec::new(),
            };
            for found in more {
                if meter.spend(schemas.len() / 64) && schemas.iter().all(|seen| seen.position() != found.position()) {
                    schemas.push(found);
                }
            }
        }
        next += 1;
    }
    schemas
}
