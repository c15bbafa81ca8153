//! Fills a template from a call's arguments.

use std::borrow::Cow;

use warden_model::{
    Piece, Template,
    json::{Json, Kind},
};

use super::{Fault, MOST_BYTES, MOST_TARGETS, path::LEAVES_ITS_FOLDER};

pub struct Arguments<'a> {
    given: Json<'a>,
    schema: Json<'a>,
    /// What the call's templates have come to so far.
    targets: usize,
    bytes: usize,
}

impl<'a> Arguments<'a> {
    pub fn new(given: Json<'a>, schema: Json<'a>) -> Self {
        Self { given, schema, targets: 0, bytes: 0 }
    }

    /// One text for each element of a list, and none if an argument is missing.
    pub(super) fn expand(&mut self, template: &Template) -> Result<Vec<String>, Fault> {
        let mut texts = vec![String::new()];
        for (place, piece) in template.pieces.iter().enumerate() {
            let values = match piece {
                Piece::Text(text) => vec![Cow::Borrowed(text.as_str())],
                Piece::Argument(keys) => self.values(keys, place > 0)?,
            };
            let bytes = size(&texts) * values.len() + size(&values) * texts.len();
            if self.targets + texts.len() * values.len() > MOST_TARGETS || self.bytes + bytes > MOST_BYTES {
                return Err(Fault::TooMuch);
            }
            texts = texts.iter().flat_map(|text| values.iter().map(move |value| text.clone() + value)).collect();
        }
        self.targets += texts.len();
        self.bytes += size(&texts);
        Ok(texts)
    }

    fn values(&self, keys: &[String], has_prefix: bool) -> Result<Vec<Cow<'a, str>>, Fault> {
        let Some((first, inner)) = keys.split_first() else { return Ok(Vec::new()) };
        let default = || self.schema.get("properties")?.get(first)?.get("default");
        let mut found = Vec::new();
        if let Some(outer) = self.given.get(first).or_else(default) {
            gather(outer, inner, &mut found)?;
        }
        match found.iter().find(|value| has_prefix && value.split('/').any(|step| step == "..")) {
            Some(value) => Err(Fault::Unclear(value.to_string(), LEAVES_ITS_FOLDER)),
            None => Ok(found),
        }
    }
}

fn gather<'a>(value: Json<'a>, keys: &[String], found: &mut Vec<Cow<'a, str>>) -> Result<(), Fault> {
    match (value.kind(), keys) {
        (Kind::Array, _) => return value.items().try_for_each(|item| gather(item, keys, found)),
        (_, [key, inner @ ..]) => return value.get(key).map_or(Ok(()), |value| gather(value, inner, found)),
        (Kind::Null, []) => {}
        (Kind::String, []) => found.extend(value.as_str()),
        (Kind::Number, []) => found.push(value.raw().into()),
        (Kind::Bool | Kind::Object, []) => {
            return Err(Fault::Unclear(value.raw().to_owned(), "stands where a path or a host is expected"));
        }
    }
    if found.len() > MOST_TARGETS { Err(Fault::TooMuch) } else { Ok(()) }
}

fn size(texts: &[impl AsRef<str>]) -> usize {
    texts.iter().map(|text| text.as_ref().len()).sum()
}
