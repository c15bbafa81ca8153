//! Keeps secrets out of receipts and log lines.

mod known;
mod leased;
mod spellings;

use std::{borrow::Cow, ops::Range};

use warden_model::{
    Secret,
    json::{Document, Json, Kind, push_string},
};
use warden_scan::shapes;

use self::known::Known;
pub use self::leased::mask_leased;

const MASK: &str = "[masked]";
const CUT: char = '…';
/// `\u0041` is the longest way to write one byte.
const LONGEST_ESCAPE: usize = 6;

pub struct Masked {
    /// One line of valid JSON.
    pub json: String,
    pub truncated: bool,
}

/// The exact values to mask, besides whatever looks like a secret.
#[derive(Default)]
pub struct Secrets(Known);

/// `arguments` with secrets masked, in at most 32 bytes more than `limit`. What lies well past the limit is not read.
pub fn mask(arguments: Json<'_>, known: &Secrets, limit: usize) -> Masked {
    let json = String::with_capacity(arguments.raw().len().min(limit) + 32);
    let mut masker = Masker { known, room: limit, masked: Masked { json, truncated: false } };
    masker.value(arguments, false);
    masker.masked
}

impl Secrets {
    /// Each is also known escaped. Values under 8 bytes are ignored: they would match ordinary text.
    pub fn new<'a>(values: impl IntoIterator<Item = &'a Secret>) -> Self {
        Self(Known::new(values))
    }

    /// Where these values and the leased ones are. The spans may overlap.
    pub fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = self.0.find(text);
        found.extend(leased::find(text));
        found
    }

    pub fn mask_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.mask_start(text, text.len())
    }

    /// Only the exact values, for text that is mostly Warden's own.
    pub fn mask_values<'a>(&self, text: &'a str) -> Cow<'a, str> {
        with_masks(text, text.len(), self.find(text))
    }

    /// Masks `text[..end]`. The rest is read only to recognise a secret that starts before `end`.
    fn mask_start<'a>(&self, text: &'a str, end: usize) -> Cow<'a, str> {
        let found = self.find(text).into_iter().chain(shapes::find(text).map(|(_, span)| span));
        with_masks(text, end, found.filter(|span| span.start < end).collect())
    }

    fn lookahead(&self) -> usize {
        self.0.longest().max(leased::longest()).max(shapes::LOOKAHEAD)
    }
}

fn with_masks(text: &str, end: usize, mut spans: Vec<Range<usize>>) -> Cow<'_, str> {
    if spans.is_empty() {
        return Cow::Borrowed(&text[..end]);
    }
    spans.sort_unstable_by_key(|span| span.start);
    let (mut masked, mut done) = (String::with_capacity(end), 0);
    for span in spans {
        if span.start >= done {
            masked.extend([&text[done..span.start], MASK]);
        }
        done = done.max(span.end);
    }
    Cow::Owned(masked + &text[done.min(end)..end])
}

struct Masker<'a> {
    known: &'a Secrets,
    /// Spent on the longer of what is read and what is written, so that it bounds time as well as size.
    room: usize,
    masked: Masked,
}

impl Masker<'_> {
    fn value(&mut self, value: Json<'_>, is_secret: bool) {
        match value.kind() {
            Kind::Null | Kind::Bool => self.push(value.raw()),
            _ if is_secret => self.string(MASK),
            Kind::String => self.string(&self.text(value)),
            Kind::Number => self.number(value.raw()),
            Kind::Array => self.array(value),
            Kind::Object => self.object(value),
        }
    }

    fn number(&mut self, digits: &str) {
        if digits.len() > self.room || !self.known.find(digits).is_empty() {
            self.string(digits);
        } else {
            self.push(digits);
        }
    }

    fn array(&mut self, array: Json<'_>) {
        // As in `["--password", "hunter2"]`.
        let mut after_flag = false;
        self.list(["[", "]"], array.items(), |masker, item| {
            masker.value(item, after_flag);
            after_flag = item.raw().starts_with("\"-") && names_secret(item);
        });
    }

    fn object(&mut self, object: Json<'_>) {
        // As in `{"name": "API_KEY", "value": "hunter2"}`.
        let is_named_secret = || {
            let is_label = |key: Json<'_>| ["\"name\"", "\"key\""].iter().any(|it| it.eq_ignore_ascii_case(key.raw()));
            object.members().take(8).any(|(key, name)| is_label(key) && names_secret(name))
        };
        self.list(["{", "}"], object.members(), |masker, (key, value)| {
            let key = masker.text(key);
            masker.string(&key);
            masker.push(":");
            if masker.masked.truncated {
                return masker.push("null");
            }
            masker.value(value, shapes::names_secret(&key) || key.eq_ignore_ascii_case("value") && is_named_secret());
        });
    }

    fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        items: impl Iterator<Item = T>,
        mut push: impl FnMut(&mut Self, T),
    ) {
        self.push(open);
        self.spend(close.len());
        for (index, item) in items.enumerate() {
            if self.room == 0 {
                self.masked.truncated = true;
                break;
            }
            if index > 0 {
                self.push(",");
            }
            push(self, item);
        }
        self.masked.json.push_str(close);
    }

    fn string(&mut self, text: &str) {
        let end = text.floor_char_boundary(self.room);
        let masked = self.known.mask_start(&text[..text.ceil_char_boundary(self.window())], end);
        let (json, room) = (&mut self.masked.json, self.room);
        if end == text.len() {
            let start = json.len();
            push_string(json, &masked);
            let written = json.len() - start;
            if written - 2 <= room {
                return self.spend(written.max(end));
            }
            json.truncate(start);
        }
        push_string(json, &format!("{}{CUT}", fitting(&masked, room)));
        (self.room, self.masked.truncated) = (0, true);
    }

    /// The content of a string: all of it, or at least the window.
    fn text<'a>(&self, string: Json<'a>) -> Cow<'a, str> {
        let (raw, enough) = (string.raw(), self.window().saturating_add(4).saturating_mul(LONGEST_ESCAPE));
        if raw.len() <= enough {
            return string.as_str().unwrap_or_default();
        }
        // One of these cuts falls between escapes.
        let mut starts = (enough - LONGEST_ESCAPE..=enough).filter_map(|end| raw.get(..end));
        let start = starts.find_map(|start| Document::parse([start, "\""].concat()).ok());
        start.and_then(|start| start.root().as_str().map(Cow::into_owned)).unwrap_or_default().into()
    }

    /// How much of a string has to be read.
    fn window(&self) -> usize {
        self.room.saturating_add(self.known.lookahead())
    }

    fn push(&mut self, json: &str) {
        self.masked.json.push_str(json);
        self.spend(json.len());
    }

    fn spend(&mut self, bytes: usize) {
        self.room = self.room.saturating_sub(bytes);
    }
}

fn names_secret(name: Json<'_>) -> bool {
    name.raw().len() <= shapes::LOOKAHEAD && name.as_str().is_some_and(|name| shapes::names_secret(&name))
}

/// The start of `text` that is sure to take no more than `room` bytes once escaped.
fn fitting(text: &str, room: usize) -> &str {
    let mut used = 0;
    let overflow = text.bytes().position(|byte| {
        used += match byte {
            b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
            ..b' ' => LONGEST_ESCAPE,
            _ => 1,
        };
        used > room
    });
    &text[..text.floor_char_boundary(overflow.unwrap_or(text.len()))]
}
