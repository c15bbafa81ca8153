//! Valid JSON that two parsers could still read differently.

use std::{borrow::Cow, collections::HashSet};

use serde::{Deserialize, de::Error as _};

use super::{Document, Escapes, Json};

/// Up to this many keys, comparing each pair is quicker than hashing.
const FEW_KEYS: usize = 12;

/// serde_json takes an object with such a key for the JSON inside its string, and reads that with a fresh limit on depth.
const SERDE_PREFIX: &str = "$serde_json::private::";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ambiguity {
    #[error("the key {0:?} appears twice")]
    DuplicateKey(String),
    #[error("the key {found:?} differs from {known:?} only by case")]
    CaseTwin { found: String, known: String },
    #[error("a key contains NUL")]
    NulInKey,
    #[error("a string contains half of a surrogate pair")]
    LoneSurrogate,
    #[error("a key starts with `{SERDE_PREFIX}`, which serde_json reserves")]
    ReservedKey,
}

/// `serde_json::from_slice` for untrusted bytes: a `Value` in the result is what was written, and no deeper than a [`Document`].
pub fn deserialize<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> serde_json::Result<T> {
    let document = Document::parse(bytes).map_err(serde_json::Error::custom)?;
    if document.root().descendants().flat_map(Json::entries).any(|(key, _)| key.starts_with(SERDE_PREFIX)) {
        return Err(serde_json::Error::custom(Ambiguity::ReservedKey));
    }
    serde_json::from_slice(bytes)
}

impl Json<'_> {
    /// The first ambiguity anywhere inside this value.
    pub fn ambiguity(self) -> Option<Ambiguity> {
        self.descendants().find_map(|value| match value.node().escapes {
            Escapes::LoneSurrogate => Some(Ambiguity::LoneSurrogate),
            _ if value.is_object() => value.key_ambiguity(),
            _ => None,
        })
    }

    /// The first ambiguity among this object's own keys.
    pub fn key_ambiguity(self) -> Option<Ambiguity> {
        let keys = || self.entries().map(|(key, _)| key);
        for key in keys() {
            match key {
                Cow::Owned(unescaped) if unescaped.contains('\0') => return Some(Ambiguity::NulInKey),
                key if key.starts_with(SERDE_PREFIX) => return Some(Ambiguity::ReservedKey),
                _ => {}
            }
        }
        let repeated = if self.members().nth(FEW_KEYS).is_none() {
            let earlier = |count| self.members().take(count).map(|(key, _)| key);
            keys()
                .enumerate()
                .find_map(|(index, key)| earlier(index).any(|earlier| earlier.spells(&key)).then_some(key))
        } else {
            let mut seen = HashSet::new();
            keys().find_map(|key| seen.replace(key))
        };
        repeated.map(|key| Ambiguity::DuplicateKey(excerpt(&key)))
    }

    /// A key of this object that a parser which ignores case, as Go's does, would take for one of `known`.
    pub fn case_twin(self, known: &[impl AsRef<str>]) -> Option<Ambiguity> {
        let known = || known.iter().map(AsRef::as_ref);
        self.entries().filter(|(key, _)| !known().any(|name| name == key)).find_map(|(key, _)| {
            let is_ascii = key.is_ascii();
            let is_twin = |name: &&str| {
                if is_ascii && name.is_ascii() {
                    name.eq_ignore_ascii_case(&key)
                } else {
                    folded(name).eq(folded(&key))
                }
            };
            let twin = known().find(is_twin)?;
            Some(Ambiguity::CaseTwin { found: excerpt(&key), known: twin.to_owned() })
        })
    }
}

/// Upper case and back, so that the long s and the Kelvin sign meet their ASCII twins.
fn folded(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

fn excerpt(key: &str) -> String {
    key.chars().take(80).collect()
}
