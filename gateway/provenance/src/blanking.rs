//! Keeps sensitive values out of what a dossier holds, and so out of receipts and the store.

use std::{borrow::Cow, ops::Range};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use warden_model::json::Document;
use warden_scan::{Sensitive, SensitiveKind};

use crate::segment;

/// A key's end may be missing, and then all that follows it is taken for the key. Only its own lines are blanked.
const SHORTEST_KEY_LINE: usize = 20;

/// A shorter password that is only letters, such as `postgres`, cannot be told from the word.
const SHORTEST_WORDLIKE: usize = 12;

/// Finds values that are known to be credentials, whatever they look like.
pub type Credentials<'a> = &'a (dyn Fn(&str) -> Vec<Range<usize>> + Sync);

#[derive(Default)]
pub struct Blanks(Option<AhoCorasick>);

impl Blanks {
    pub fn of(text: &str, found: &[Sensitive]) -> Self {
        let mut values = Vec::new();
        for found in found {
            let written = &text[found.range.clone()];
            if found.kind == SensitiveKind::PrivateKey {
                let value = segment::unescape(written);
                let lines = value.split(|letter: char| !letter.is_ascii_alphanumeric() && !"+/=".contains(letter));
                values.extend(lines.filter(|line| line.len() >= SHORTEST_KEY_LINE).map(str::to_owned));
                continue;
            }
            // It may be found in JSON, and then blanked in a string that has been decoded, or also made plain.
            let parsed = written.contains('\\').then(|| Document::parse(format!("\"{written}\"")).ok()).flatten();
            let decoded = parsed.as_ref().and_then(|string| string.root().as_str());
            for spelling in decoded.as_deref().into_iter().chain([written]) {
                values.extend([spelling.to_owned(), segment::unescape(&warden_scan::normalise(spelling)).into_owned()]);
            }
        }
        values.retain(|value| !value.is_empty());
        values.sort_unstable();
        values.dedup();
        // Left to choose, it builds a table with a row for each byte of a few values, however long they are.
        let kind = Some(AhoCorasickKind::NoncontiguousNFA);
        let finder = || AhoCorasick::builder().kind(kind).match_kind(MatchKind::LeftmostLongest).build(&values).ok();
        Self((!values.is_empty()).then(finder).flatten())
    }

    /// The text keeps its length.
    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let Some(finder) = &self.0 else { return text.into() };
        let mut blanked = String::with_capacity(text.len());
        finder.replace_all_with(text, &mut blanked, |found, _, blanked| {
            blanked.extend(std::iter::repeat_n('*', found.len()));
            true
        });
        blanked.into()
    }
}

/// Secrets and private data. Honest work passes addresses, account numbers and one-time codes along.
pub fn guarded(text: &str) -> Vec<Sensitive> {
    let mut found = warden_scan::sensitive(text);
    found.retain(|found| found.kind.is_guarded());
    found
}

pub fn known(text: &str, credentials: Option<Credentials<'_>>) -> Vec<Sensitive> {
    let is_word = |value: &str| value.len() < SHORTEST_WORDLIKE && value.bytes().all(|byte| byte.is_ascii_alphabetic());
    let spans = credentials.map(|find| find(text)).unwrap_or_default().into_iter();
    let spans = spans.filter(|span| text.get(span.clone()).is_some_and(|value| !is_word(value)));
    spans.map(|range| Sensitive { kind: SensitiveKind::Password, range }).collect()
}

/// For an objective or a prompt, which is stored and shown to reviewers.
pub fn without_secrets(text: &str, credentials: Credentials<'_>) -> String {
    let mut found = known(text, Some(credentials));
    found.extend(warden_scan::sensitive(text).into_iter().filter(|found| found.kind.is_secret()));
    blank(text, &found).into_owned()
}

/// `found` is by place, in this text or in one that was blanked to make it.
pub fn blank<'a>(text: &'a str, found: &[Sensitive]) -> Cow<'a, str> {
    if found.is_empty() {
        return text.into();
    }
    let mut bytes = text.as_bytes().to_vec();
    for found in found {
        bytes.get_mut(found.range.clone()).unwrap_or_default().fill(b'*');
    }
    String::from_utf8_lossy(&bytes).into_owned().into()
}

#[cfg(test)]
mod tests {
    use warden_model::{Label, json::quoted};

    use super::*;
    use crate::{Arrival, Dossier};

    #[test]
    fn a_password_with_an_escape_is_not_stored() {
        let data = r#"{"password":"Xk7\u0026mQ92vLp4","host":"db7.example.com"}"#;
        for result in [format!(r#"{{"structuredContent":{data}}}"#), format!(r#"{{"text":{}}}"#, quoted(data))] {
            let (mut dossier, result) = (Dossier::new([0; 16]), Document::parse(result).unwrap());
            dossier.perceive(Arrival {
                server: "s",
                name: "s/t",
                receipt: None,
                label: Label::default(),
                arguments: None,
                content: result.root(),
                credentials: None,
            });
            dossier.report_prompt(r#"Use PASSWORD="Xk7\$mQ92vLp4" there."#);
            let stored = serde_json::to_string(&(dossier.excerpts(), dossier.ledger())).unwrap();
            assert!(stored.contains("db7.example.com") && !stored.contains("mQ92vLp4"), "{stored}");
        }
    }
}
