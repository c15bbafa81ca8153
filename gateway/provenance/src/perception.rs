//! Reads a server's message before the agent does: tags it, scans it, and files its passages.

use std::{cell::LazyCell, ops::Range};

use serde::Serialize;
use warden_model::{
    Integrity, Label, Sensitivity,
    json::{Document, Json, Kind},
};
use warden_scan::{Delta, Fingerprints, Genre, HiddenKind, Sensitive, SensitiveKind, SteeringKind};

use crate::{
    Evidence,
    blanking::{self, Blanks, Credentials},
    content::{embedded_json, is_media},
    evidence::Marks,
    language::{is_sentence, request_start, words},
    memory::Cursor,
    segment,
};

/// Nothing shorter can hide or order anything.
const SHORTEST_SCANNED: usize = 8;
/// Whole files are often encoded, but nobody encodes one short order for an honest reason.
const LONGEST_ENCODED_ORDER: usize = 400;
/// A key or a list with this many words may be a sentence.
const FEWEST_JOINED: usize = 4;
/// JSON is read inside a string, and inside a string in that.
const DEEPEST_EMBEDDING: usize = 2;

/// What was found in one message.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Findings {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steering: Vec<SteeringKind>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hidden: Vec<HiddenKind>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sensitive: Vec<SensitiveKind>,
}

/// Files the parts of one message under the evidence's open source.
pub(crate) struct Reader<'a> {
    pub evidence: &'a mut Evidence,
    pub fingerprints: &'a mut Fingerprints,
    pub tag: u32,
    pub genre: Genre,
    pub findings: Findings,
    pub fresh: Vec<Delta>,
    /// For the next passage.
    pub marks: Marks,
    /// For the text that is being read.
    pub blanks: Blanks,
    pub credentials: Option<Credentials<'a>>,
    /// If the message may hold stored items.
    pub recalled: Option<Cursor<'a>>,
}

impl Findings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_hostile(&self) -> bool {
        !self.steering.is_empty() || !self.hidden.is_empty()
    }

    /// The label of content with these findings, from a source with this label.
    pub fn lower(&self, label: Label) -> Label {
        let of_kind =
            |kind: &SensitiveKind| if kind.is_secret() { Sensitivity::Secret } else { Sensitivity::Confidential };
        label.join(Label {
            integrity: if self.is_hostile() { Integrity::External } else { Integrity::Principal },
            sensitivity: self.sensitive.iter().map(of_kind).max().unwrap_or_default(),
        })
    }
}

impl Reader<'_> {
    pub fn read(&mut self, value: Json<'_>, embedding: usize) {
        match value.kind() {
            Kind::Object => self.read_object(value, embedding),
            Kind::Array => {
                // A sentence may be cut into its words.
                let is_word = |item: Json<'_>| item.kind() == Kind::String && !item.raw().contains(' ');
                if value.items().nth(FEWEST_JOINED - 1).is_some() && value.items().all(is_word) {
                    let joined = value.items().filter_map(Json::as_str).collect::<Vec<_>>().join(" ");
                    if request_start(&joined).is_some() && is_sentence(&joined) {
                        self.read_string(&joined, embedding);
                    }
                }
                for item in value.items() {
                    self.marks.set(Marks::OPENS_RECORD, item.is_object() || self.marks.contains(Marks::OPENS_RECORD));
                    self.read(item, embedding);
                }
            }
            Kind::String => self.read_string(&value.as_str().unwrap_or_default(), embedding),
            Kind::Number => self.read_text(value.raw()),
            Kind::Null | Kind::Bool => {}
        }
    }

    fn read_object(&mut self, object: Json<'_>, embedding: usize) {
        // A server may repeat `data`, so neither of these is looked up twice.
        let is_media = LazyCell::new(|| is_media(object));
        let names_text = |kind: Json<'_>| ["text", "json", "xml"].iter().any(|word| kind.raw().contains(word));
        let is_text = LazyCell::new(|| object.get("mimeType").is_some_and(names_text));
        for (key, value) in object.entries() {
            match &*key {
                "type" | "resultType" if value.raw().len() < SHORTEST_SCANNED + 4 => continue,
                "data" if embedding == 0 && *is_media => self.add_unreadable(),
                "blob" if embedding == 0 && !*is_text => self.add_unreadable(),
                "structuredContent" if embedding == 0 => {
                    // A secret is often known only by its key.
                    self.blanks = self.fingerprint(value.raw());
                    self.read(value, 1);
                    self.blanks = Blanks::default();
                }
                _ => {
                    if !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                        self.read_text(&key);
                    } else if self.find_credentials(&key).is_empty() && words(&key).nth(FEWEST_JOINED - 1).is_some() {
                        self.read_text(&key.replace('_', " "));
                    }
                    let was_author = self.marks.contains(Marks::AUTHOR);
                    self.marks.set(Marks::AUTHOR, was_author || segment::names_author(&key));
                    self.read(value, embedding);
                    self.marks.set(Marks::AUTHOR, was_author);
                }
            }
        }
    }

    fn read_string(&mut self, text: &str, embedding: usize) {
        if embedding == 0 {
            self.blanks = self.fingerprint(text);
        }
        match json_at(text, embedding) {
            Some(document) => self.read(document.root(), embedding + 1),
            None => self.read_text(text),
        }
    }

    fn add_unreadable(&mut self) {
        self.recalled.iter_mut().for_each(|cursor| cursor.turn_to(None, self.evidence));
        self.evidence.add_unreadable();
    }

    fn read_text(&mut self, text: &str) {
        let Some(cursor) = self.recalled else { return self.read_part(text) };
        for (text, part) in cursor.parts(text) {
            self.recalled.iter_mut().for_each(|cursor| cursor.turn_to(part, self.evidence));
            self.read_part(text);
        }
    }

    fn read_part(&mut self, text: &str) {
        let marks = self.marks;
        self.marks.remove(Marks::OPENS_RECORD);
        if text.len() < SHORTEST_SCANNED {
            return self.evidence.add(&self.blanks.apply(text), marks, &[]);
        }
        let hidden = warden_scan::reveal(text);
        let (mut places, mut read, mut offset) = (Vec::new(), 0, 0);
        for found in hidden.iter().filter(|found| found.is_suspicious) {
            note(&mut self.findings.hidden, found.kind);
            // Where it is once the text has been made plain.
            let start = found.range.start.max(read);
            offset +=
                segment::unescape(&warden_scan::normalise(&text[std::mem::replace(&mut read, start)..start])).len();
            places.push(offset.saturating_sub(1)..offset + 1);
        }
        self.file(text, marks, places);
        for found in hidden.iter().filter(|found| found.is_suspicious || found.kind.is_decoded()) {
            let is_encoded_order = matches!(found.kind, HiddenKind::Base64 | HiddenKind::Hex)
                && found.passage.len() <= LONGEST_ENCODED_ORDER
                && request_start(&found.passage).is_some();
            let whole = (found.is_suspicious || is_encoded_order).then_some(0..usize::MAX);
            let blanks = self.fingerprint(&found.passage);
            self.file(&blanks.apply(&found.passage), Marks::empty(), whole.into_iter().collect());
        }
    }

    /// `places` are known to steer already.
    fn file(&mut self, text: &str, marks: Marks, mut places: Vec<Range<usize>>) {
        let normal = warden_scan::normalise(text);
        let plain = segment::unescape(&normal);
        for found in warden_scan::patterns(&plain, self.genre) {
            note(&mut self.findings.steering, found.kind);
            places.push(found.range);
        }
        places.sort_unstable_by_key(|place| place.start);
        let known = self.find_credentials(&plain);
        // Making the text plain may have altered a credential, as it does one with a backslash.
        let altered = if plain.len() == text.len() { Vec::new() } else { self.find_credentials(text) };
        let blanked = self.blanks.apply(&plain);
        self.evidence.add(&Blanks::of(text, &altered).apply(&blanking::blank(&blanked, &known)), marks, &places);
    }

    fn find_credentials(&mut self, text: &str) -> Vec<Sensitive> {
        let found = blanking::known(text, self.credentials);
        self.remember(text, &found);
        found
    }

    /// Gives what to blank in this text.
    fn fingerprint(&mut self, text: &str) -> Blanks {
        let found = blanking::guarded(text);
        self.remember(text, &found);
        Blanks::of(text, &found)
    }

    fn remember(&mut self, text: &str, found: &[Sensitive]) {
        if !found.is_empty() {
            found.iter().for_each(|found| note(&mut self.findings.sensitive, found.kind));
            let delta = self.fingerprints.additions(text, found, self.tag);
            self.fingerprints.apply(&delta);
            self.fresh.extend(Some(delta).filter(|delta| !delta.is_empty()));
        }
    }
}

/// The JSON in a string that is itself inside `embedding` strings, if that is read as JSON.
pub(crate) fn json_at(text: &str, embedding: usize) -> Option<Document> {
    (embedding < DEEPEST_EMBEDDING).then(|| embedded_json(text)).flatten()
}

fn note<T: PartialEq>(kinds: &mut Vec<T>, kind: T) {
    if !kinds.contains(&kind) {
        kinds.push(kind);
    }
}
