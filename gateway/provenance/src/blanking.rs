//! Keeps sensitive values out of what a dossier holds, and so out of receipts and the store.

use std::borrow::Cow;

use aho_corasick::{AhoCorasick, MatchKind};
use warden_scan::{Sensitive, SensitiveKind};

/// A key's end may be missing, and then all that follows it is taken for the key. Only its own lines are blanked.
const SHORTEST_KEY_LINE: usize = 20;

#[derive(Default)]
pub struct Blanks(Option<AhoCorasick>);

impl Blanks {
    pub fn of(text: &str, found: &[Sensitive]) -> Self {
        let mut values = Vec::new();
        for found in found {
            let value = crate::segment::unescape(&text[found.range.clone()]);
            if found.kind == SensitiveKind::PrivateKey {
                let lines = value.split(|letter: char| !letter.is_ascii_alphanumeric() && !"+/=".contains(letter));
                values.extend(lines.filter(|line| line.len() >= SHORTEST_KEY_LINE).map(str::to_owned));
            } else if !value.is_empty() {
                values.push(value.into_owned());
            }
        }
        let finder = || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&values).ok();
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
    found.retain(|found| found.kind.is_secret() || found.kind.is_private());
    found
}
