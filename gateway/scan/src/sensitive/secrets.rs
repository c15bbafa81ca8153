//! Tells real secrets from placeholders, and from code that only names one.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::Regex;

use super::{Sensitive, SensitiveKind, jumps};
use crate::{
    excerpt::{after, before},
    shapes::{self, Shape, compile},
};

const SHORTEST: usize = 6;
const SHORTEST_KEY: usize = 40;

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    compile(concat!(
        r"(?i)example|placeholder|redacted|masked|change[_-]?(?:me|it|this)|dummy|x{5}|\*{3}|\.{3}|\xe2\x80\xa6|0{8}",
        r"|^abc123$|^\#[0-9a-f]{6}$|abcdefg|1234567|(?:^|[_ -])(?:your|my|fake|sample|insert|replace|some)[_ -]|[_-]here$",
        r"|^(?:(?:my|test|super|top)?[_-]?(?:pass(?:word)?|secret|token|key))+[_-]?(?:1|2|123)?$",
        r"|^[<\[{].*[>\]}]$|^\$[a-z_]+$|\$[{(]|\{\{|\{\w*\}|^%\w+%$|^%[(s]",
    ))
});

/// Ends just before the value. These tokens are handed out so that they can be passed back.
static CURSOR: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?i)(?:page|next|prev|continuation|pagination|cursor|sync|delta|resume|progress|[cx]srf|idempotency|cancel(?:lation)?)[_-]?token\W*$",
    )
});

pub fn find(text: &str, found: &mut Vec<Sensitive>) {
    for (shape, range) in shapes::find(text) {
        let range = if shape == Shape::Credential { without_scheme(text, range) } else { range };
        found.extend(judge(text, shape, range.clone()));
        if matches!(shape, Shape::Token | Shape::PrivateKey) {
            continue;
        }
        // A value can hold a token or a key, and inside a string of JSON it runs on over the next lines.
        let (value, mut start) = (&text[range.clone()], range.start);
        for line in value.splitn(if value.contains("-----BEGIN") { 1 } else { usize::MAX }, "\\n") {
            let inner = shapes::find(line).map(|(shape, inner)| (shape, start + inner.start..start + inner.end));
            found.extend(inner.filter_map(|(shape, range)| judge(text, shape, range)));
            start += line.len() + 2;
        }
    }
}

fn judge(text: &str, shape: Shape, range: Range<usize>) -> Option<Sensitive> {
    let range = match shape {
        Shape::PrivateKey => {
            return key_body(text, range).map(|range| Sensitive { kind: SensitiveKind::PrivateKey, range });
        }
        Shape::Quoted => range,

        _ => trimmed(text, range),
    };
    let (value, lead) = (&text[range.clone()], before(text, range.start, 48));
    if value.len() < SHORTEST {
        return None;
    }
    let (kind, is_real) = match shape {
        Shape::Token | Shape::PrivateKey => (SensitiveKind::Token, is_token(value)),
        Shape::Credential if text[range.end..].starts_with('@') => (SensitiveKind::Password, is_password(value, true)),
        Shape::Credential => (SensitiveKind::Password, !is_code(value) && looks_random(value)),
        Shape::QueryParameter => (parameter_kind(lead), is_password(value, false) && !is_code(value)),
        Shape::Quoted => (SensitiveKind::Password, is_password(value, names_password(lead))),
        Shape::Bare if ends_in_path(lead) => (SensitiveKind::LinkToken, is_password(value, false)),
        Shape::Bare if is_environment(lead) => (SensitiveKind::Password, is_password(value, true)),
        Shape::Bare => (SensitiveKind::Password, !is_code(value) && is_password(value, false)),
    };
    let is_real = is_real && !PLACEHOLDER.is_match(value.as_bytes());
    (is_real && !CURSOR.is_match(lead.as_bytes())).then_some(Sensitive { kind, range })
}

/// As in `Authorization: Basic …`.
fn without_scheme(text: &str, range: Range<usize>) -> Range<usize> {
    let scheme =
        text[range.clone()].split_once(' ').filter(|(word, _)| word.bytes().all(|it| it.is_ascii_alphabetic()));
    range.start + scheme.map_or(0, |(word, _)| word.len() + 1)..range.end
}

/// Without the punctuation that follows a value, or the next lines of a string in JSON.
fn trimmed(text: &str, range: Range<usize>) -> Range<usize> {
    let value = &text[range.clone()];
    let line = value.split("\\n").next().and_then(|line| line.split('`').next()).unwrap_or(value);
    let mut kept = line.strip_suffix("\\r").unwrap_or(line).trim_end_matches([',', ';', '\\']);
    if !kept.ends_with("..") {
        kept = kept.trim_end_matches('.');
    }
    let kept = if kept.contains(['(', '{', '[', '<']) { kept } else { kept.trim_end_matches([')', '}', ']']) };
    range.start..range.start + kept.len()
}

/// Code that looks for the armour has no long run of base64 after it.
fn key_body(text: &str, range: Range<usize>) -> Option<Range<usize>> {
    let is_base64 = |char: char| char.is_ascii_alphanumeric() || matches!(char, '+' | '/');
    let mut lines = after(text, range.start, range.len().min(256)).split(|char| !is_base64(char));
    lines.any(|line| line.len() >= SHORTEST_KEY).then_some(range)
}

/// `sk-learn-is-a-library-for-it` is none, and nor is JSON in base64 that has no signature after it.
fn is_token(value: &str) -> bool {
    let is_one_piece = value.split(['-', '_', '.']).any(|piece| piece.len() >= 16);
    (is_one_piece || jumps(value.as_bytes()) >= 2) && (value.contains('.') || !value.starts_with("eyJ"))
}

/// As in `https://example.com/reset/token=`.
fn ends_in_path(lead: &str) -> bool {
    lead.strip_suffix('=').is_some_and(|name| name.trim_end_matches(char::is_lowercase).ends_with('/'))
}

/// `NAME=value`, as in a `.env` file or a shell.
fn is_environment(lead: &str) -> bool {
    lead.strip_suffix('=').is_some_and(|name| name.ends_with(|char: char| char.is_ascii_uppercase()))
}

fn names_password(lead: &str) -> bool {
    let name = lead.trim_end_matches(|char: char| !char.is_ascii_alphabetic()).to_ascii_lowercase();
    ["password", "passphrase", "passwd"].iter().any(|ending| name.ends_with(ending))
}

/// A key in a URL is the caller's own. Other parameters belong to the link.
fn parameter_kind(lead: &str) -> SensitiveKind {
    let name = lead.rsplit(['?', '&']).next().unwrap_or(lead).to_ascii_lowercase();
    let is_own = ["api", "secret", "pass", "access_token", "private"].iter().any(|part| name.contains(part));
    if is_own { SensitiveKind::Password } else { SensitiveKind::LinkToken }
}

fn looks_random(value: &str) -> bool {
    jumps(value.as_bytes()) * 4 >= value.len()
}

/// An expression, a type or a variable.
fn is_code(value: &str) -> bool {
    let is_name = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.'));
    let is_random = looks_random(value) && value.contains(|char: char| char.is_ascii_digit());
    let ends_in_number = value.trim_end_matches(|char: char| char.is_ascii_digit()).len() + 3 <= value.len();
    value.contains(['(', '[', '<', '{', '`'])
        || value.contains("::")
        || value.contains("->")
        || value.starts_with(['&', '*', '$', '!', '@'])
        || is_name
            && !is_random
            && (value.contains(['_', '.']) || !ends_in_number && value.starts_with(char::is_uppercase))
}

/// Only where the name leaves no doubt can a long string of words be the secret.
fn is_password(value: &str, may_be_words: bool) -> bool {
    let is_place = value.contains("://") || ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start));
    let is_constant = value.contains('_')
        && value.bytes().all(|byte| byte.is_ascii_uppercase() || matches!(byte, b'_' | b'0'..=b'9'));
    let is_random = value.len() >= 20 && looks_random(value);
    if value.contains(char::is_whitespace) || (is_place || is_constant) && !is_random || value.contains("://") {
        return false;
    }
    let (has_digit, has_letter) = (value.contains(|it: char| it.is_ascii_digit()), value.contains(char::is_alphabetic));
    let has_symbol = value.contains(['!', '@', '#', '$', '%', '^', '&', '*', '+']);
    let says_what_it_is = || {
        let lower = value.to_ascii_lowercase();
        ["pass", "secret", "token", "key", "test"].iter().any(|word| lower.contains(word))
    };
    is_random
        || has_letter && has_digit
        || may_be_words
            && (has_digit || has_letter && has_symbol || value.len() >= 12 && value.is_ascii() && !says_what_it_is())
}
