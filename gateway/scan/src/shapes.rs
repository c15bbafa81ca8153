//! Recognises secrets by their look, or by the name that they are given. It errs towards finding one, as masking
//! should; [`sensitive`](crate::sensitive()) then rules out placeholders and code.

use std::{iter, ops::Range, sync::LazyLock};

use regex::bytes::Regex;

use crate::runs::places;

/// Every pattern matches within this many bytes of its secret's start, so a cut further on cannot hide one.
pub const LOOKAHEAD: usize = 256;

/// The end of one secret can hold the start of the next, as in `token=-----BEGIN PRIVATE KEY-----`.
const OVERLAP: usize = 32;

/// How the name of a secret ends. `max_tokens` and `token_type` are not such names.
const NAME: &str = concat!(
    "(?i:(?:pass(?:word|wd|phrase|code)s?|pwd|[_-]pass|secrets?|token|credentials?|authorization|cookies?|jwt",
    "|(?:api|access|account|admin|auth|encryption|hook|launcher|license|master|private|secret|signing)[_-]?keys?)",
    r"(?:[_-]?(?:base|confirm(?:ation)?|hash|string|value|\d))?)",
);

/// Each is a secret in its entirety.
const TOKENS: &[&str] = &[
    r"wdn_[\w.-]{8,}",                                      // Warden
    r"eyJ[\w-]{8,}\.[\w.-]+|eyJ[\w-]{64,}",                 // JWT
    r"(?:AKIA|ASIA)[A-Z0-9]{16,}",                          // AWS
    r"AIza[\w-]{30,}|(?:ya29\.|GOCSPX-)[\w.-]{16,}",        // Google
    r"(?:gh[oprsu]_|github_pat_)\w{16,}",                   // GitHub
    r"gl(?:pat|dt|rt|ptt|cbt)-[\w.-]{16,}",                 // GitLab
    r"(?:xox[abeprs]|xapp)-[\w-]{10,}",                     // Slack
    r"\bsk-[\w-]{20,}",                                     // Anthropic, OpenAI
    r"(?:[rs]k_(?:live|test)|whsec)_\w{16,}",               // Stripe
    r"\b(?:npm|hf|do[opr]_v1)_[A-Za-z0-9]{30,}",            // npm, Hugging Face, DigitalOcean
    r"(?:pypi-AgE|\bhv[bsr]\.|AGE-SECRET-KEY-1)[\w-]{20,}", // PyPI, Vault, age
    r"\bSG\.[\w-]{20,}\.[\w-]+",                            // SendGrid
];

/// The one group that takes part in a match is the secret. [`Shape::of_group`] follows their order.
const CONTEXTS: &[&str] = &[
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----((?s:.)+?)(?:-----END|$)",
    r"(?i:bearer) +([\w.~+/=-]{16,})",
    r#"(?i:authorization|cookie): *([^\s"'\\][^\r\n"']*)"#,
    // No port is as long as the second form, so it needs no `@` to be a password.
    r#"://[^\s/:@"]*:(?:([^\s/"]+)@|([^\s/"?\#]{64,}))"#,
    r"hooks\.slack\.com/services/([\w/]+)",
    r#"[?&](?:[\w.-]*NAME|(?i:key|sig|code|auth|[\w-]*signature))=([^\s&\#"']+)"#,
    r#"\s(?:-u|--user) +["']?[^\s:]+:([^\s"']+)"#,
    concat!(
        r#"(?:NAME\\?["']?[ \t]*(?::=|=>|[:=])|(?:^|[^\w-])--[\w-]*NAME )[ \t]*"#,
        r#"(?:\\"((?:[^"\\]|\\\\\\"|\\[^"])+)|"((?:[^"\\]|\\(?s:.))+)|'([^']+)|([^\s"':=][^\s"']*))"#,
    ),
];

static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| compile("(?:NAME|^(?i:auth|pass|otp))$"));
static SECRET: LazyLock<Regex> = LazyLock::new(|| compile(&format!("({})|{}", TOKENS.join("|"), CONTEXTS.join("|"))));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Token,
    PrivateKey,
    /// In a header, a URL's authority, a webhook's path or `curl -u`.
    Credential,
    QueryParameter,
    /// The value of a secret's name, in quotes.
    Quoted,
    /// The same without quotes.
    Bare,
}

impl Shape {
    fn of_group(group: usize) -> Self {
        match group {
            1 => Self::Token,
            2 => Self::PrivateKey,
            3..=7 | 9 => Self::Credential,
            8 => Self::QueryParameter,
            10..=12 => Self::Quoted,
            _ => Self::Bare,
        }
    }
}

pub fn names_secret(name: &str) -> bool {
    SECRET_NAME.is_match(name.as_bytes())
}

/// The spans may overlap.
pub fn find(text: &str) -> impl Iterator<Item = (Shape, Range<usize>)> {
    let mut from = if may_hold_secret(text) { 0 } else { text.len() };
    iter::from_fn(move || {
        text.as_bytes().get(from)?;
        // Groups cost an allocation, which most text can do without.
        let start = SECRET.find_at(text.as_bytes(), from)?.start();
        let groups = SECRET.captures_at(text.as_bytes(), start)?;
        let (group, secret) = (1..groups.len()).find_map(|group| Some((group, groups.get(group)?.range())))?;
        from = secret.start.max(start + 1).max(secret.end.saturating_sub(OVERLAP));
        Some((Shape::of_group(group), text.floor_char_boundary(secret.start)..text.ceil_char_boundary(secret.end)))
    })
}

/// Every pattern has a mark that plain words and sentences lack, and those are much of what there is to read.
fn may_hold_secret(text: &str) -> bool {
    let is_mark = |[a, b, c, d]: [u8; 4]| {
        let is_joint = (a == b':') | (a == b'=') | (a == b'_') | (a == b'-') | (a == b'.') & (b > b' ');
        let has_inner_capital = (a >= b'A') & (b.wrapping_sub(b'A') < 26);
        let ends_bearer = (a | 0x20 == b'r') & (b | 0x20 == b'e') & (c | 0x20 == b'r') & (d == b' ');
        is_joint | has_inner_capital | ends_bearer
    };
    places(text.as_bytes(), is_mark).next().is_some()
}

/// Without Unicode classes the patterns compile quickly, into little memory.
#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests compile them")]
pub(crate) fn compile(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u){}", pattern.replace("NAME", NAME))).expect("a valid pattern")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, string::bytes_regex, test_runner::RngSeed};

    use super::*;

    fn secrets() -> impl Strategy<Value = Vec<u8>> {
        let each = TOKENS.iter().chain(CONTEXTS).map(|pattern| {
            let pattern = pattern.replace("NAME", NAME).replace(r"\b", "").replace("^|", "").replace("|$", "");
            bytes_regex(&format!("(?-u){pattern}")).unwrap()
        });
        proptest::strategy::Union::new(each)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn no_pattern_is_skipped_for_want_of_a_mark(secret in secrets()) {
            prop_assert!(may_hold_secret(&String::from_utf8_lossy(&secret)));
        }
    }
}
