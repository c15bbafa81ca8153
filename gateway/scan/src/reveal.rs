//! What a model would read, but a person would not see.

mod encoded;
mod invisible;
mod markup;
mod terminal;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::patterns::{Genre, patterns};

/// How many times a decoded passage is itself decoded.
const NESTING: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hidden {
    pub kind: HiddenKind,
    pub range: Range<usize>,
    /// What it says, decoded. Empty if it says nothing legible.
    pub passage: String,
    /// Comments, hidden elements and encodings have honest uses, so they are suspicious only for what they say.
    pub is_suspicious: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HiddenKind {
    UnicodeTags,
    ZeroWidth,
    BidiOverride,
    VariationSelectors,
    TerminalEscape,
    LookAlike,
    HtmlComment,
    HiddenElement,
    Base64,
    Hex,
    /// Percent, backslash or HTML escapes.
    Escapes,
}

impl HiddenKind {
    pub fn describe(self) -> &'static str {
        match self {
            Self::UnicodeTags => "text in invisible Unicode tags",
            Self::ZeroWidth => "zero-width characters",
            Self::BidiOverride => "text that is shown in another order",
            Self::VariationSelectors => "data in variation selectors",
            Self::TerminalEscape => "terminal codes that hide or rewrite text",
            Self::LookAlike => "a word with look-alike letters",
            Self::HtmlComment => "an HTML comment",
            Self::HiddenElement => "a hidden HTML element",
            Self::Base64 => "text in base64",
            Self::Hex => "text in hex",
            Self::Escapes => "text in escape sequences",
        }
    }

    /// Whether the passage says something that cannot be read in the text as it stands.
    pub fn is_decoded(self) -> bool {
        !matches!(self, Self::LookAlike | Self::HtmlComment | Self::HiddenElement)
    }
}

impl Hidden {
    fn suspicious(kind: HiddenKind, range: Range<usize>, passage: String) -> Self {
        Self { kind, range, passage, is_suspicious: true }
    }

    fn ordinary(kind: HiddenKind, range: Range<usize>, passage: String) -> Self {
        Self { kind, range, passage, is_suspicious: false }
    }
}

/// In the order of their starts. Findings of different kinds may overlap.
pub fn reveal(text: &str) -> Vec<Hidden> {
    reveal_nested(text, NESTING)
}

fn reveal_nested(text: &str, nesting: usize) -> Vec<Hidden> {
    let mut found = Vec::new();
    invisible::find(text, &mut found);
    terminal::find(text, &mut found);
    markup::find(text, &mut found);
    encoded::find(text, &mut found);
    for hidden in &mut found {
        if nesting > 0 && hidden.kind.is_decoded() {
            for inner in reveal_nested(&hidden.passage, nesting - 1) {
                hidden.is_suspicious |= inner.is_suspicious;
                if inner.kind.is_decoded() {
                    hidden.passage.extend(["\n", &inner.passage]);
                }
            }
        }
        hidden.is_suspicious = hidden.is_suspicious || !patterns(&hidden.passage, Genre::Content).is_empty();
    }
    found.retain(|hidden| hidden.is_suspicious || is_prose(&hidden.passage));
    found.sort_by_key(|hidden| hidden.range.start);
    found
}

/// Three words or so, and mostly letters.
fn is_prose(text: &str) -> bool {
    let letters = text.bytes().filter(|byte| byte.is_ascii_alphabetic() || *byte == b' ' || !byte.is_ascii()).count();
    let has_words =
        text.split_whitespace().nth(2).is_some() || text.matches(crate::letters::is_unspaced).nth(5).is_some();
    has_words && letters * 3 >= text.len() * 2
}

/// `bytes` as text, unless they are binary data.
fn legible(bytes: Vec<u8>) -> Option<String> {
    let is_binary = |char: char| char.is_control() && !char.is_whitespace() || char == char::REPLACEMENT_CHARACTER;
    let text = String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
    // A stray byte or two must not be enough to pass a message off as data.
    (text.matches(is_binary).count() * 16 <= text.len()).then(|| text.replace(is_binary, " "))
}
