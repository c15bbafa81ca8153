//! Goes through a result's JSON. What is not withheld keeps its bytes.

use std::collections::{HashMap, HashSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use warden_model::{
    Label,
    json::{Document, Json, Kind, quoted},
};

use super::{
    Parts,
    finder::{Finder, Lookup, Sifted},
};
use crate::{
    content::{base64_text, is_media, range_in, splice, with_margins},
    language::words,
    memory::items::is_name,
    perception::json_at,
};

const LONGEST_CATEGORY: usize = 32;

pub struct Walk<'w, 'a> {
    finder: &'w mut Finder<'a>,
    /// Results often have each text twice.
    texts: HashMap<String, Sifted>,
    label: Option<Label>,
    /// Of the items in encoded text, which Perception reads as the rest.
    encoded: Label,
    /// How often another caller's text has been met.
    private: usize,
    /// For each of the call's arguments that has text, that text in lower case.
    wanted: Vec<Vec<String>>,
    /// Of the records that are staying.
    names: HashSet<String>,
}

enum Edit {
    Same,
    /// JSON.
    To(String),
    Gone,
}

#[derive(Clone, Copy, Default)]
struct Place {
    /// The tool's own data, rather than MCP's objects around it.
    is_data: bool,
    /// In one of the data's lists, which can do without it.
    is_listed: bool,
    role: Role,
    embedding: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Role {
    #[default]
    Text,
    /// Such as a MIME type or a URI. It is read only if it has a space.
    Machinery,
    /// Such as `person`, which many records share whoever stored them.
    Category,
    Base64,
}

impl<'w, 'a> Walk<'w, 'a> {
    pub fn new(finder: &'w mut Finder<'a>) -> Self {
        let arguments = finder.query.arguments.filter(|_| finder.query.is_recall).into_iter().flat_map(Json::members);
        // A resource such as `memory://graph` is read whole, and searches for nothing.
        let is_whole = |uri: &str| uri.split_once("://").is_some_and(|(_, rest)| !rest.contains(['/', '?']));
        let arguments = arguments.filter(|(key, value)| key.raw() != r#""uri""# || !is_whole(value.raw()));
        let wanted = arguments.map(|(_, value)| lower_texts(value)).filter(|texts| !texts.is_empty()).collect();
        let (texts, names, encoded) = Default::default();
        Self { finder, texts, label: None, encoded, private: 0, wanted, names }
    }

    /// The result's new text, if anything is withheld.
    pub fn result(&mut self, result: Json<'_>) -> Option<String> {
        match self.value(result, Place::default()) {
            Edit::To(text) => Some(text),
            Edit::Same | Edit::Gone => None,
        }
    }

    /// The labels of the whole and of the rest, and the texts that have parts.
    pub fn finish(self) -> (Label, Label, HashMap<String, Parts>) {
        let parts = self.texts.into_iter().map(|(text, sifted)| (text, sifted.parts));
        let parts = parts.filter(|(_, parts)| parts.iter().any(|part| part.1.is_some())).collect();
        (self.label.unwrap_or(self.finder.query.label), self.finder.rest.join(self.encoded), parts)
    }

    fn value(&mut self, value: Json<'_>, place: Place) -> Edit {
        match value.kind() {
            Kind::Object => self.object(value, place),
            Kind::Array => self.array(value, Place { is_listed: place.is_data, ..place }),
            Kind::String => self.string(&value.as_str().unwrap_or_default(), place),
            Kind::Null | Kind::Bool | Kind::Number => Edit::Same,
        }
    }

    fn object(&mut self, object: Json<'_>, place: Place) -> Edit {
        let is_media = is_media(object);
        let (mut replacements, mut is_gone) = (Vec::new(), false);
        for (key, value) in object.members() {
            let name = key.as_str().unwrap_or_default();
            let (is_data, role) = match &*name {
                "blob" => (place.is_data, Role::Base64),
                "data" if is_media => (place.is_data, Role::Base64),
                name if place.is_data && (name.ends_with("type") || name.ends_with("Type")) => (true, Role::Category),
                _ if place.is_data => (true, Role::Text),
                name if name.starts_with("io.modelcontextprotocol/") => continue,
                "data" | "structuredContent" => (true, Role::Text),
                "message" | "text" => (false, Role::Text),
                _ => (false, Role::Machinery),
            };
            let embedding = place.embedding.max(usize::from(name == "structuredContent"));
            let told = (place.is_data && !is_name(&name)).then_some((key, Place { role: Role::Text, ..place }));
            for (part, place) in told.into_iter().chain([(value, Place { is_data, role, embedding, ..place })]) {
                match self.value(part, place) {
                    Edit::Same => {}
                    Edit::To(text) => replacements.push((range_in(object.raw(), part.raw()), text)),
                    Edit::Gone => is_gone = true,
                }
            }
        }
        if is_gone { Edit::Gone } else { splice(object.raw(), replacements).map_or(Edit::Same, Edit::To) }
    }

    /// What is left is laid out as the server would have done it, so that no gap shows.
    fn array(&mut self, array: Json<'_>, place: Place) -> Edit {
        let edits: Vec<_> = array.items().map(|item| (item, self.element(item, place))).collect();
        if edits.iter().all(|(_, edit)| matches!(edit, Edit::Same)) {
            return Edit::Same;
        }
        let kept = edits.iter().filter_map(|(item, edit)| match edit {
            Edit::Same => Some(item.raw()),
            Edit::To(text) => Some(text.as_str()),
            Edit::Gone => None,
        });
        let (kept, text) = (kept.collect::<Vec<_>>(), array.raw());
        if kept.is_empty() {
            return Edit::To("[]".into());
        }
        let range = |at: usize| range_in(text, edits[at].0.raw());
        let separator = if edits.len() > 1 { &text[range(0).end..range(1).start] } else { "" };
        Edit::To([&text[..range(0).start], &kept.join(separator), &text[range(edits.len() - 1).end..]].concat())
    }

    /// A record that a search found only through another caller's text would show what that text holds.
    fn element(&mut self, item: Json<'_>, place: Place) -> Edit {
        let before = self.private;
        let edit = self.value(item, place);
        if !place.is_data || !item.is_object() || self.wanted.is_empty() {
            return edit;
        }
        let text = |key| item.get(key).and_then(Json::as_str);
        let is_found_anyway = match (&edit, text("from").zip(text("to"))) {
            (Edit::Gone, _) => false,
            // A link comes with the record at either end.
            (_, Some((from, to))) => self.private == 0 || self.names.contains(&*from) || self.names.contains(&*to),
            (Edit::To(rest), _) if self.private > before => Document::parse(rest.as_str()).is_ok_and(|rest| {
                let texts = lower_texts(rest.root());
                self.wanted
                    .iter()
                    .all(|any| any.iter().any(|part| texts.iter().any(|text| text.contains(part.as_str()))))
            }),
            _ => true,
        };
        if !is_found_anyway {
            return Edit::Gone;
        }
        self.names.extend(text("name").or_else(|| text("id")).map(Into::into));
        edit
    }

    fn string(&mut self, text: &str, place: Place) -> Edit {
        match place.role {
            Role::Machinery if !text.contains(' ') => return Edit::Same,
            Role::Base64 if !text.contains(' ') => return self.base64(text),
            Role::Category if text.len() <= LONGEST_CATEGORY && words(text).nth(2).is_none() => {
                return if matches!(self.finder.item(text), Lookup::Private) {
                    Edit::To(quoted(""))
                } else {
                    Edit::Same
                };
            }
            _ => {}
        }
        let (rest, had_private) = match json_at(text, place.embedding) {
            Some(document) => self.json(text, document.root(), place),
            None => self.text(text),
        };
        self.private += usize::from(had_private);
        match rest {
            Some(rest) if had_private && place.is_listed && !rest.contains(char::is_alphanumeric) => Edit::Gone,
            Some(rest) => Edit::To(quoted(&rest)),
            None => Edit::Same,
        }
    }

    /// Gives what is left of it, if that is not all, and whether it had another caller's text.
    fn text(&mut self, text: &str) -> (Option<String>, bool) {
        if !self.texts.contains_key(text) {
            self.texts.insert(text.to_owned(), self.finder.sift(text));
        }
        let Sifted { rewritten, had_private, label, .. } = &self.texts[text];
        self.label = self.label.into_iter().chain(*label).reduce(Label::join);
        (rewritten.clone(), *had_private)
    }

    /// As [`Self::text`]. A note that is JSON goes whole, with its keys and numbers.
    fn json(&mut self, text: &str, root: Json<'_>, place: Place) -> (Option<String>, bool) {
        let is_note = !self.finder.query.shelf.is_workspace && text.contains(char::is_alphanumeric);
        let whole = if is_note { self.finder.item(text) } else { Lookup::Unknown };
        if let Some(mark) = self.finder.withhold(&whole) {
            return (Some(mark.to_owned()), matches!(whole, Lookup::Private));
        }
        match self.value(root, Place { is_data: true, role: Role::Text, embedding: place.embedding + 1, ..place }) {
            Edit::Same => (None, false),
            Edit::To(rest) => (Some(with_margins(text, &rest)), false),
            Edit::Gone => (Some(String::new()), true),
        }
    }

    fn base64(&mut self, text: &str) -> Edit {
        let sifted = base64_text(text).map(|decoded| self.finder.sift(&decoded)).unwrap_or_default();
        self.encoded = self.encoded.join(sifted.label.unwrap_or_default());
        self.label = Some(self.label.unwrap_or_default().join(self.finder.rest).join(self.encoded));
        sifted.rewritten.map_or(Edit::Same, |rest| Edit::To(quoted(&BASE64_STANDARD.encode(rest))))
    }
}

/// A value's strings, without its keys.
fn lower_texts(value: Json<'_>) -> Vec<String> {
    value.as_str().map(|text| text.to_lowercase()).into_iter().chain(value.values().flat_map(lower_texts)).collect()
}
