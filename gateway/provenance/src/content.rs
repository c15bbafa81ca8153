//! What the readers of a result share: finding the text inside its values, and putting changed text back.

use std::ops::Range;

use base64::{Engine, prelude::BASE64_STANDARD};
use warden_model::json::{Document, Json};

/// The object or array that a string spells, if it spells one.
pub fn embedded_json(text: &str) -> Option<Document> {
    text.trim_start().starts_with(['{', '[']).then(|| Document::parse(text).ok()).flatten()
}

/// Whether a block of content is a picture or a sound.
pub fn is_media(block: Json<'_>) -> bool {
    matches!(block.get("type").and_then(Json::as_str).as_deref(), Some("image" | "audio"))
}

pub fn base64_text(encoded: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], "")).ok()?).ok()
}

/// `part` is a slice of `whole`.
pub fn range_in(whole: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

/// `changed`, with the spaces that stood around `original`.
pub fn with_margins(original: &str, changed: &str) -> String {
    let before = &original[..original.len() - original.trim_start().len()];
    [before, changed, &original[original.trim_end().len()..]].concat()
}

/// Ranges that overlap are replaced as one. None if there are no replacements.
pub fn splice(text: &str, mut replacements: Vec<(Range<usize>, String)>) -> Option<String> {
    replacements.first()?;
    replacements.sort_by_key(|(range, _)| range.start);
    let (mut spliced, mut done) = (String::with_capacity(text.len()), 0);
    for (range, replacement) in replacements {
        if range.start >= done {
            spliced.extend([&text[done..range.start], &replacement]);
        }
        done = done.max(range.end);
    }
    Some(spliced + &text[done..])
}
