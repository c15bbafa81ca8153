//! Keys that differ only by case from ones that the schema knows.
//!
//! A server whose parser ignores case would read `Path` as `path`, while the schema and the policy checked only `path`.

use std::collections::BTreeMap;

use warden_model::json::{Ambiguity, Json, Kind};

pub(super) fn find(arguments: Json<'_>, schema: Json<'_>) -> Option<Ambiguity> {
    search(&[arguments], vec![schema], schema)
}

/// Looks at all the values that stand at one place in the schema together, so that it is read once for a whole array.
fn search<'s>(values: &[Json<'_>], schemas: Vec<Json<'s>>, root: Json<'s>) -> Option<Ambiguity> {
    if values.is_empty() || schemas.is_empty() {
        return None;
    }
    let schemas = with_alternatives(schemas, root);
    let keyword = |name: &'static str| schemas.iter().filter_map(move |schema| schema.get(name));
    let properties: Vec<_> = keyword("properties").flat_map(Json::entries).collect();
    let known: Vec<_> = properties.iter().map(|property| &property.0).collect();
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
        search(&values, schemas, root)
    });
    in_members.or_else(|| {
        let items: Vec<_> = values.iter().flat_map(|value| value.items()).filter(is_container).collect();
        let schemas = keyword("items").chain(keyword("prefixItems")).flat_map(|schema| schema.items().chain([schema]));
        search(&items, schemas.collect(), root)
    })
}

/// Adds every schema that applies to the same value as these.
fn with_alternatives<'s>(mut schemas: Vec<Json<'s>>, root: Json<'s>) -> Vec<Json<'s>> {
    let mut next = 0;
    while let Some(&schema) = schemas.get(next) {
        for (keyword, value) in schema.entries() {
            let more = match &*keyword {
                "allOf" | "anyOf" | "oneOf" => value.items().collect(),
                "if" | "then" | "else" => vec![value],
                "$ref" => value.as_str().and_then(|reference| resolve(&reference, root)).into_iter().collect(),
                _ => Vec::new(),
            };
            for found in more {
                if schemas.iter().all(|seen| seen.position() != found.position()) {
                    schemas.push(found);
                }
            }
        }
        next += 1;
    }
    schemas
}

fn resolve<'s>(reference: &str, root: Json<'s>) -> Option<Json<'s>> {
    let fragment = reference.strip_prefix('#')?;
    if !fragment.is_empty() && !fragment.starts_with('/') {
        return root
            .descendants()
            .find(|schema| schema.get("$anchor").and_then(Json::as_str).as_deref() == Some(fragment));
    }
    fragment.split('/').skip(1).try_fold(root, |at, step| {
        at.get(&step.replace("~1", "/").replace("~0", "~")).or_else(|| at.items().nth(step.parse().ok()?))
    })
}
