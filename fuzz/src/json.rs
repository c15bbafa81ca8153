use serde::de::IgnoredAny;
use serde_json::{Number, Value};
use warden_model::json::{Document, Json, Kind};

/// Accepts what serde_json does, and finds the same in it unless it reports an ambiguity.
pub fn json(data: &[u8]) {
    let is_json = str::from_utf8(data).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    let document = match Document::parse(data) {
        Ok(document) => document,
        Err(error) => return assert!(!is_json || error.problem.starts_with("nesting"), "{error}"),
    };
    assert!(is_json);
    let ours = document.root();
    let canonical = Document::parse(ours.canonical()).unwrap();
    assert_eq!(canonical.root().canonical(), canonical.root().raw());
    if ours.ambiguity().is_some() {
        return;
    }
    match serde_json::from_slice::<Value>(data) {
        Ok(theirs) => assert!(agree(ours, &theirs) && agree(canonical.root(), &theirs), "{theirs}"),
        Err(error) => assert!(["out of range", "recursion limit"].iter().any(|it| error.to_string().contains(it))),
    }
}

fn agree(ours: Json<'_>, theirs: &Value) -> bool {
    match theirs {
        Value::Null => ours.is_null(),
        Value::Bool(flag) => ours.as_bool() == Some(*flag),
        Value::Number(number) => ours.raw().parse::<Number>().ok().as_ref() == Some(number),
        Value::String(text) => ours.as_str().is_some_and(|own| own == *text),
        Value::Array(items) => {
            (ours.kind(), ours.items().count()) == (Kind::Array, items.len())
                && ours.items().zip(items).all(|(own, item)| agree(own, item))
        }
        Value::Object(members) => {
            (ours.kind(), ours.members().count()) == (Kind::Object, members.len())
                && members.iter().all(|(key, value)| ours.get(key).is_some_and(|own| agree(own, value)))
        }
    }
}
