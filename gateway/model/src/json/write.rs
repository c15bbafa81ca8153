//! Builds JSON around pieces that are already JSON, without reading them again.

use std::fmt::{Display, Write};

use serde::Serialize;

use super::Json;

/// Appends an object to a string, and closes it when dropped.
pub struct ObjectWriter<'a> {
    out: &'a mut String,
    empty: bool,
}

impl<'a> ObjectWriter<'a> {
    pub fn new(out: &'a mut String) -> Self {
        out.push('{');
        Self { out, empty: true }
    }

    /// The text of the object that `fill` writes.
    pub fn build(capacity: usize, fill: impl FnOnce(&mut ObjectWriter<'_>)) -> String {
        let mut text = String::with_capacity(capacity);
        fill(&mut ObjectWriter::new(&mut text));
        text
    }

    /// `json` must be a JSON value.
    #[inline]
    pub fn raw(&mut self, key: &str, json: &str) -> &mut Self {
        self.key(key).push_str(json);
        self
    }

    #[inline]
    pub fn string(&mut self, key: &str, text: &str) -> &mut Self {
        push_string(self.key(key), text);
        self
    }

    /// A string with nothing in it to escape, such as a digest or an id.
    pub fn plain(&mut self, key: &str, text: impl Display) -> &mut Self {
        let _ = write!(self.key(key), "\"{text}\"");
        self
    }

    /// A value that cannot be serialised is written as null.
    pub fn value(&mut self, key: &str, value: &impl Serialize) -> &mut Self {
        self.raw(key, serde_json::to_string(value).as_deref().unwrap_or("null"))
    }

    pub fn object(&mut self, key: &str) -> ObjectWriter<'_> {
        ObjectWriter::new(self.key(key))
    }

    /// Copies the members of `source` whose keys pass `keep`, byte for byte.
    pub fn copy(&mut self, source: Json<'_>, keep: impl Fn(&str) -> bool) -> &mut Self {
        for (key, value) in source.members().filter(|(key, _)| keep(&key.text())) {
            self.separate();
            self.out.extend([key.raw(), ":", value.raw()]);
        }
        self
    }

    /// Writes a key. The caller appends exactly one value.
    #[inline]
    pub fn key(&mut self, key: &str) -> &mut String {
        self.separate();
        push_string(self.out, key);
        self.out.push(':');
        self.out
    }

    #[inline]
    fn separate(&mut self) {
        if !std::mem::take(&mut self.empty) {
            self.out.push(',');
        }
    }
}

impl Drop for ObjectWriter<'_> {
    fn drop(&mut self) {
        self.out.push('}');
    }
}

#[inline]
pub fn push_string(out: &mut String, text: &str) {
    if text.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        out.push_str(&quoted(text));
    } else {
        out.reserve(text.len() + 3);
        out.push('"');
        out.push_str(text);
        out.push('"');
    }
}

pub fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}
