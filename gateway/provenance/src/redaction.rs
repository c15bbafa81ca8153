//! Takes out of a server's message what a policy keeps from the agent. Everything else keeps its bytes.

mod text;

use std::{collections::BTreeMap, ops::Range};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;
use warden_model::{
    Redactable, Redaction,
    json::{Json, Kind, quoted},
};

use crate::Credentials;
use crate::content::{base64_text, embedded_json, is_media, range_in, splice, with_margins};

/// JSON inside this many strings is read as plain text.
const DEEPEST_EMBEDDING: usize = 4;
/// Members of MCP's own objects that a client acts on, and no model reads.
const MACHINERY: [&str; 9] =
    ["id", "jsonrpc", "method", "mimeType", "progressToken", "requestState", "resultType", "taskId", "type"];
pub const MARK: &str = "[redacted]";

/// How many places were redacted.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Redacted {
    #[serde(flatten)]
    pub kinds: BTreeMap<Redactable, usize>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub fields: BTreeMap<String, usize>,
}

/// None if there is nothing to take out of the message. Any `credentials` go too, and count as secrets.
pub fn redact(
    message: Json<'_>,
    redaction: &Redaction,
    credentials: Option<Credentials<'_>>,
) -> Option<(String, Redacted)> {
    let mut redactor = Redactor { redaction, credentials, redacted: Redacted::default() };
    let text = redactor.document(message.raw(), message, Place::default())?;
    Some((text, redactor.redacted))
}

struct Redactor<'a> {
    redaction: &'a Redaction,
    credentials: Option<Credentials<'a>>,
    redacted: Redacted,
}

/// One JSON text on its way through.
struct Walk<'a> {
    text: &'a str,
    /// Secrets that are known by their keys: where each starts in the text, with its length.
    keyed: BTreeMap<usize, (usize, Redactable)>,
    keys: Vec<String>,
    replacements: Vec<(Range<usize>, String)>,
}

#[derive(Clone, Copy, Default)]
struct Place {
    /// The tool's own data, rather than MCP's objects around it.
    is_data: bool,
    is_base64: bool,
    embedding: usize,
}

impl Redactor<'_> {
    /// `root` was parsed from `text`, which may have spaces around it.
    fn document(&mut self, text: &str, root: Json<'_>, place: Place) -> Option<String> {
        let keyed = self.sensitive(root.raw()).map(|(range, kind)| (range.start, (range.len(), kind))).collect();
        let mut walk = Walk { text: root.raw(), keyed, keys: Vec::new(), replacements: Vec::new() };
        self.value(&mut walk, root, place);
        Some(with_margins(text, &splice(walk.text, walk.replacements)?))
    }

    fn value(&mut self, walk: &mut Walk<'_>, value: Json<'_>, place: Place) {
        match value.kind() {
            Kind::Object => self.object(walk, value, place),
            Kind::Array => value.items().for_each(|item| self.value(walk, item, place)),
            Kind::Number if !place.is_data => {}
            Kind::String | Kind::Number => self.leaf(walk, value, place),
            Kind::Null | Kind::Bool => {}
        }
    }

    fn object(&mut self, walk: &mut Walk<'_>, object: Json<'_>, place: Place) {
        let is_media = is_media(object);
        for (key, value) in object.members() {
            let name = key.as_str().unwrap_or_default();
            let inside = match &*name {
                _ if place.is_data => {
                    self.leaf(walk, key, place);
                    place
                }
                name if MACHINERY.contains(&name) && !value.is_object() => continue,
                "blob" => Place { is_base64: true, ..place },
                "data" if is_media => Place { is_base64: true, ..place },
                "data" | "structuredContent" => Place { is_data: true, ..place },
                _ => place,
            };
            walk.keys.push(name.into_owned());
            match self.redaction.fields.iter().find(|field| place.is_data && walk.keys.ends_with(field)) {
                Some(field) => {
                    self.count_field(field);
                    walk.replacements.push((walk.range_of(value), quoted(MARK)));
                }
                None => self.value(walk, value, inside),
            }
            walk.keys.pop();
        }
    }

    fn leaf(&mut self, walk: &mut Walk<'_>, leaf: Json<'_>, place: Place) {
        let (range, text) = (walk.range_of(leaf), leaf.as_str().unwrap_or(leaf.raw().into()));
        let keyed = walk.keyed.get(&(range.start + usize::from(leaf.kind() == Kind::String))).copied();
        let redacted = if place.is_base64 {
            base64_text(&text).and_then(|text| self.string(&text, None, place)).map(|text| BASE64_STANDARD.encode(text))
        } else {
            self.string(&text, keyed.filter(|_| place.is_data), place)
        };
        walk.replacements.extend(redacted.map(|text| (range, quoted(&text))));
    }

    fn string(&mut self, text: &str, keyed: Option<(usize, Redactable)>, place: Place) -> Option<String> {
        let may_be_json = keyed.is_none() && place.embedding < DEEPEST_EMBEDDING;
        let inside = Place { is_data: true, is_base64: false, embedding: place.embedding + 1 };
        match may_be_json.then(|| embedded_json(text)).flatten() {
            Some(document) => self.document(text, document.root(), inside),
            None => self.text(text, keyed),
        }
    }

    fn count_field(&mut self, field: &[String]) {
        *self.redacted.fields.entry(field.join(".")).or_default() += 1;
    }
}

impl Walk<'_> {
    fn range_of(&self, value: Json<'_>) -> Range<usize> {
        range_in(self.text, value.raw())
    }
}
